use serde_json::json;
use skillrt_host::runs::Execute;
use skillrt_host::skills::SkillRef;

use crate::context::{Context, collect_inputs, parse_input};
use crate::exit::{Exit, Outcome};
use crate::traces::find_run;
use crate::{output, session};

/// Preview a traced run's skill as it is now. This touches no device, file or program
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt replay RUN_ID --input SPEED=0.2")]
pub(crate) struct Args {
    /// The run, as `fires` names it
    run_id: String,
    /// A value for one of the skill's variables; a trace does not keep them
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_input)]
    input: Vec<(String, String)>,
    /// Accepted as in the reference, which has no other value either.
    #[arg(long, hide = true, value_parser = ["current"])]
    connectors: Option<String>,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let inputs = collect_inputs(args.input)?;
    let setup = context.setup()?;
    let trace = find_run(&setup, &args.run_id)?;
    let skill = setup.catalog.store().load(&trace.skill_name)?;
    let source = SkillRef::Source { text: skill.source, origin: format!("{}.skill.md", skill.name) };
    let result = session::execute(setup, Execute { inputs, mechanical: true, ..Execute::new(source) })?
        .value
        .result
        .clone();
    let details = result.details.unwrap_or_default();
    output::json(&json!({
        "replayed_trace_id": trace.trace_id,
        "replay_skill_version": skill.version,
        "original_skill_version": trace.skill_version,
        "result": {
            "finalVars": result.final_vars, "emissions": result.transcript, "outputs": result.outputs,
            "errors": result.errors, "fallbacks": details.fallbacks, "targetOrder": result.target_order,
            "agentDeliveryReceipts": details.agent_delivery_receipts,
            "agentWakeReceipts": details.agent_wake_receipts,
        },
    }));
    Ok(Exit::success_if(result.errors.is_empty()))
}
