use std::path::PathBuf;

use skillrt_host::contracts::text::strip_bom;
use skillrt_host::skills::authoring::Provenance;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Tone};
use crate::skills::read_text;

/// Check whether the data skills in a compiled skill have changed since. Exits with 1 if they have
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt audit dock.provenance.json")]
pub(crate) struct Args {
    /// The provenance that `compile` wrote
    file: PathBuf,
}

pub(crate) fn run(Args { file }: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let text = read_text(&file, setup.settings.limits.value_bytes, "maxValueBytes")?;
    let provenance: Provenance = serde_json::from_str(strip_bom(&text)).map_err(|error| {
        Exit::Failed
            .because(format!("{}: {error}; give the provenance that `skillrt compile` wrote", file.display()))
    })?;
    let audit = provenance.audit(&**setup.catalog.store()).map_err(|error| Exit::Failed.because(error))?;
    context.print(&audit, |audit| {
        for finding in &audit.findings {
            output::spans([Tone::Warning.on(finding.rule), format!(": {}", finding.message).into()]);
        }
        output::line(format!("{}: {}", file.display(), if audit.is_stale { "stale" } else { "up to date" }));
    });
    Ok(Exit::success_if(!audit.is_stale))
}
