use serde_json::{Value, json};
use skillrt_host::Mode;
use skillrt_host::fronts::control::Request;
use skillrt_host::home::Home;
use skillrt_host::runs::{Event, Executed, Params};

use crate::context::{Context, collect_inputs, parse_input};
use crate::exit::{Exit, Outcome};
use crate::output::{self, Tone};
use crate::{report, session};

/// Fire an event
///
/// A daemon answers with the run's id as soon as it has admitted the run. With no daemon, the run is this command's,
/// and is waited for.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt event dock --input BAY=2 --id order-17 --wait")]
pub(crate) struct Args {
    /// The name in a skill's `# Triggers: event: NAME`
    name: String,
    /// A value for one of the skill's variables
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_input)]
    input: Vec<(String, String)>,
    /// An id of your choosing, with which a repeat of this event runs nothing
    #[arg(long)]
    id: Option<String>,
    /// Wait for the run, and exit as `execute` does. Ctrl-C then cancels it
    #[arg(long)]
    wait: bool,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let params = collect_inputs(args.input)?;
    let event =
        Event { name: args.name, params, matching: Params::Declared, id: args.id, ..Event::default() };
    let request = Request::Event { event, wait: args.wait };
    let mut accepted = Value::Null;
    let on_accepted = |item: Value| {
        let repeat = if item["duplicate"] == true { "a repeat of " } else { "accepted as " };
        let line =
            [repeat.into(), Tone::Strong.on(format!("run {}", item["run_id"].as_str().unwrap_or_default()))];
        match (context.json, args.wait) {
            (true, _) => {}
            (false, true) => output::aside(line),
            (false, false) => output::spans(line),
        }
        accepted = item;
    };
    let answer =
        session::ask::<Option<Executed>>(&Home::locate()?, &request, on_accepted, |ownership, on_item| {
            session::start(context.setup()?, Mode::Command(ownership), &request, on_item)
        })?;
    let Some(executed) = &answer.value else {
        context.print(&accepted, |_| {});
        return Ok(Exit::Success);
    };
    if !context.json {
        return Ok(report::run(executed, context));
    }
    accepted["result"] = json!(executed.result);
    output::json(&accepted);
    Ok(Exit::success_if(executed.result.is_clean()))
}
