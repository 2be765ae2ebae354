use std::time::Duration;

use skillrt_host::diagnostics::status::{ActuatorState, Status};
use skillrt_host::fronts::control::Request;
use skillrt_host::home::Home;
use skillrt_host::skills::Setup;

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::{homes, output, session};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Cancel runs, which stops what they have armed
///
/// The exit code is 1 if an actuator has not confirmed its stop.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  skillrt cancel 01a4e5c2-7b10-7c3e-9f52-3d8a61b0c7e4\n  skillrt cancel --all"
)]
#[group(required = true, multiple = false)]
pub(crate) struct Args {
    /// The run, as `skillrt status` lists it
    run_id: Option<String>,
    /// Every run that waits or runs
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    output::never_block();
    let home = Home::locate()?;
    let answer: Option<Vec<String>> =
        session::order(&home, &Request::Cancel { run_id: args.run_id.clone() })?;
    let reached_owner = answer.is_some();
    let cancelled = answer.unwrap_or_default();
    if let Some(run_id) = args.run_id.filter(|_| cancelled.is_empty()) {
        let mut message = format!("no run {run_id} is under way; `skillrt status` lists those that are");
        if !reached_owner {
            message = homes::failure(&home, message).message().to_owned();
        }
        return Err(Exit::NotFound.because(message));
    }
    if !reached_owner {
        check_idle(&home)?;
    }
    let failed = settled_status(&home)?.and_then(|status| status.check_no_stop_failed().err());
    let mut json = serde_json::json!({ "cancelled": cancelled });
    failed.iter().for_each(|moving| json["error"] = moving.to_string().into());
    context.print(&json, |_| match cancelled.as_slice() {
        [] => output::line("No run was under way."),
        runs => runs.iter().for_each(|run_id| output::line(format!("cancelled {run_id}"))),
    });
    failed.iter().for_each(output::error);
    Ok(Exit::success_if(failed.is_none()))
}

/// The owner's status, once no stop is inside its budget. The stop that ends a hold has no run to wait for it.
fn settled_status(home: &Home) -> Result<Option<Status>, Failure> {
    loop {
        let status: Option<Status> = session::order(home, &Request::Status)?;
        let connectors = status.iter().flat_map(|status| &status.connectors);
        if connectors
            .flat_map(|each| &each.actuator)
            .all(|it| it.state != ActuatorState::Stopping || it.has_late_command)
        {
            return Ok(status);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// With no runtime, nothing is moving only if this is the right home and its last runtime ended in good order.
fn check_idle(home: &Home) -> Result<(), Failure> {
    homes::check_is_meant(home, "nothing was cancelled")?;
    if Setup::load_to_stop(home)?.0.needs_recovery() {
        return Err(Exit::Failed.because("the runtime has died; `skillrt stop` stops every actuator"));
    }
    Ok(())
}
