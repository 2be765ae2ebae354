use std::time::Duration;

use skillrt_host::contracts::run::StopReason;
use skillrt_host::parse_duration;
use skillrt_host::runs::{CallError, ToolCall};

use crate::context::{Context, collect_inputs, parse_input};
use crate::exit::{Exit, Outcome};
use crate::output::{self, Tone};
use crate::progress::Progress;
use crate::{report, session};

/// Send one command to a device, to jog it or to read it
///
/// The call is a traced run under the ceiling, and ends with a stop like any other. Ctrl-C ends it early. `skillrt
/// doctor` lists each connector's tools. The exit code is 0 for a clean run.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  skillrt call base.drive speed=0.1 --for 500ms\n  skillrt call base.position"
)]
pub(crate) struct Args {
    /// The tool
    #[arg(value_name = "CONNECTOR.TOOL", value_parser = parse_tool)]
    tool: (String, String),
    /// Its arguments. `timeout=20s` gives a slow device longer to answer
    #[arg(value_name = "NAME=VALUE", value_parser = parse_input)]
    arguments: Vec<(String, String)>,
    /// Keep moving for this long, as in 500ms or 2s. Without it, the stop follows the device's answer at once
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
}

fn parse_tool(text: &str) -> Result<(String, String), &'static str> {
    let (connector, tool) =
        text.split_once('.').ok_or("write it as CONNECTOR.TOOL; `skillrt doctor` lists them")?;
    Ok((connector.to_owned(), tool.to_owned()))
}

pub(crate) fn run(Args { tool: (connector, tool), arguments, duration }: Args, context: &Context) -> Outcome {
    let call = ToolCall { connector, tool, arguments: collect_inputs(arguments)?, duration };
    let setup = context.setup()?;
    let execute = call.to_execute(&setup).map_err(|error| match error {
        CallError::BadName(_) => Exit::Usage.because(error),
        _ => Exit::Failed.because(error),
    })?;
    let progress = Progress::start(format!("{}.{} (Ctrl-C stops it)", call.connector, call.tool));
    let answer = session::execute(setup, execute)?;
    drop(progress);

    let (exit, stops) = (report::run(&answer.value, context), &answer.value.result.safety_stops);
    if exit == Exit::Success && !context.json {
        stops.iter().for_each(report::stop);
        if duration.is_none() && stops.iter().any(|stop| stop.reason == StopReason::RunEnd) {
            output::aside([Tone::Faint.on("It was stopped at once. Add `--for 500ms` to let it move.")]);
        }
    }
    Ok(exit)
}
