use skillrt_host::fronts::control::{ControlError, Request};
use skillrt_host::home::Home;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::{homes, output, session};

/// Hold all triggers, even after a restart, while someone works on the machine
///
/// Agents cannot move the machine either. A run that has started goes on: `skillrt stop` ends it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt pause && skillrt stop")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args, context: &Context) -> Outcome {
    output::never_block();
    let home = Home::locate()?;
    homes::check_is_home(&home)?;
    let latch = || skillrt_host::runs::store_latch(&home, &home.pause_latch());
    match session::order(&home, &Request::Pause) {
        Ok(Some(())) => {}
        Ok(None) => {
            latch().map_err(|error| homes::failure(&home, format!("the pause cannot be stored: {error}")))?;
            homes::check_is_meant(&home, "only that home is paused")?;
        }
        Err(refused @ ControlError::Refused(_)) => return Err(refused.into()),
        Err(error) => {
            // A runtime that no socket reaches still obeys the file.
            let done =
                if latch().is_ok() { "the pause is stored, but not confirmed" } else { "the pause failed" };
            return Err(Exit::Failed.because(format!("{done}: {error}")));
        }
    }
    context.print(&serde_json::json!({ "paused": true }), |_| {
        output::line("Triggers are paused until `skillrt resume`. A run that has started goes on.");
    });
    Ok(Exit::Success)
}
