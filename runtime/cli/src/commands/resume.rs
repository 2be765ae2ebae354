use skillrt_host::fronts::control::Request;
use skillrt_host::home::Home;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::{output, session};

/// Let triggers fire again after a pause
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt resume")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    let home = Home::locate()?;
    let resumed = session::release(&home, &Request::Resume, &home.pause_latch())?;
    context.print(&serde_json::json!({ "paused": false }), |_| match resumed {
        true => output::line("Triggers fire again. What came during the pause never runs."),
        false => output::line("Triggers were not paused."),
    });
    Ok(Exit::Success)
}
