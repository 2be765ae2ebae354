use crate::context::Context;
use crate::exit::{Exit, Outcome};

/// Be an editor's language server for skills: lint, completion and hover. It touches no device
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt lsp    # the editor starts this; see docs/editors.md")]
pub(crate) struct Args {
    /// Talk on standard input and output, which is the default. Some editors pass this
    #[arg(long)]
    stdio: bool,
}

pub(crate) fn run(_: Args, _: &Context) -> Outcome {
    skillrt_host::fronts::lsp::serve().map_err(|error| Exit::Failed.because(error))?;
    Ok(Exit::Success)
}
