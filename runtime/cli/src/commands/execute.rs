use skillrt_host::home::settings::TraceMode;
use skillrt_host::runs::Execute;

use crate::context::{Context, collect_inputs, parse_input};
use crate::exit::Outcome;
use crate::session;
use crate::{report, skills};

/// Run a skill, and stop whatever it moves
///
/// While a daemon runs, the run is the daemon's, under the daemon's settings. Ctrl-C cancels it either way. The exit
/// code is 0 for a clean run: no error, no exceeded deadline and no uncertain effect.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  skillrt execute nudge --input SPEED=0.2\n  skillrt execute ./dock.skill.md --json"
)]
pub(crate) struct Args {
    /// A skill's file, or the name of a stored skill
    #[arg(value_name = "REF")]
    skill: String,
    /// A value for one of the skill's variables
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_input)]
    input: Vec<(String, String)>,
    /// Preview the run, touching nothing
    #[arg(long)]
    mechanical: bool,
    /// Whether to trace a clean run that moves nothing: on, off or sample. Every other run is traced
    #[arg(long, value_name = "MODE", default_value = "off")]
    trace: TraceMode,
    /// Accepted as in the reference, where it changes nothing either.
    #[arg(long, hide = true, value_parser = ["prompt", "prose"])]
    format: Option<String>,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let inputs = collect_inputs(args.input)?;
    let setup = context.setup()?;
    let skill = skills::find(&setup, args.skill)?;
    let ceiling = setup.settings.ceiling;
    let execute =
        Execute { inputs, mechanical: args.mechanical, trace: args.trace, ceiling, ..Execute::new(skill) };
    Ok(report::run(&session::execute(setup, execute)?.value, context))
}
