use serde_json::json;
use skillrt_host::skills::authoring;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output;
use crate::skills::SkillText;

/// Print a skill's targets as a Mermaid flowchart
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt diagram dock >> README.md")]
pub(crate) struct Args {
    /// A file, or the name of a stored skill
    #[arg(value_name = "REF")]
    skill: String,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let skill = SkillText::read(&setup, &args.skill, Exit::NotFound)?;
    let diagram = authoring::diagram(&setup, &skill.source).map_err(|faults| {
        skill.show(&faults, output::aside);
        Exit::Failed.because(format!("{} has errors", skill.origin))
    })?;
    context.print(&json!({ "diagram": diagram }), |_| output::line(&diagram));
    Ok(Exit::Success)
}
