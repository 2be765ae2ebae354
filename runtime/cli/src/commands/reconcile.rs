use serde_json::json;
use skillrt_host::contracts::trace::TraceRecord;
use skillrt_host::store::traces::{FiresFilter, Selection};

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Table, Tone};
use crate::traces::{Reading, find_run, local_time, read_traces, with_traces};

/// List the effects that may or may not have happened, or close a run's once you have looked
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  skillrt reconcile\n  skillrt reconcile RUN_ID --note 'The gantry had not moved.'"
)]
pub(crate) struct Args {
    /// The run whose uncertain effects to close
    #[arg(requires = "note")]
    run_id: Option<String>,
    /// What you found, which is kept with the trace
    #[arg(long, requires = "run_id", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    note: Option<String>,
}

pub(crate) fn run(Args { run_id, note }: Args, context: &Context) -> Outcome {
    match run_id.zip(note) {
        Some((run_id, note)) => close(&run_id, &note, context),
        None => list(context),
    }
}

fn list(context: &Context) -> Outcome {
    let filter = FiresFilter { selection: Selection::Open, ..FiresFilter::latest(None, u32::MAX) };
    let Reading { found: mut open, gaps, exit } =
        read_traces(&context.setup()?, async |traces| traces.fires(filter).await)?;
    for run in gaps.waiting.into_iter().filter(|run| !run.uncertain_effects.is_empty()) {
        if open.iter().all(|stored| stored.trace_id != run.trace_id) {
            open.insert(0, run);
        }
    }
    let is_whole = exit == Exit::Success && !gaps.has_unknown;
    let summary = |run: &TraceRecord| {
        json!({
            "run_id": run.trace_id, "skill_name": run.skill_name, "fired_at_ms": run.fired_at_ms,
            "uncertain_effects": run.uncertain_effects,
        })
    };
    context.print(&open.iter().map(summary).collect::<Vec<_>>(), |_| match (&open[..], is_whole) {
        ([], true) => output::line("No uncertain effect is open."),
        ([], false) => {
            output::line("Not every run can be read, so it is not known whether an uncertain effect is open.")
        }
        (open, _) => print(open),
    });
    Ok(Exit::success_if(is_whole))
}

fn print(open: &[TraceRecord]) {
    let mut table = Table::with_header(["FIRED", "SKILL", "RUN", "OP", "WHY"]);
    for run in open {
        for effect in &run.uncertain_effects {
            let (fired, skill, id) = (local_time(run.fired_at_ms), &run.skill_name, &run.trace_id);
            table.row([
                fired.into(),
                skill.into(),
                id.into(),
                Tone::Bad.on(&effect.op),
                (&effect.reason).into(),
            ]);
        }
    }
    table.print();
    output::line("\nLook at the machine, then: skillrt reconcile RUN_ID --note 'what you found'");
}

fn close(run_id: &str, note: &str, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let run = find_run(&setup, run_id)?;
    if !with_traces(&setup, async |traces| traces.reconcile(&run.trace_id, note).await)? {
        return Err(Exit::Failed.because(match run.reconciled {
            Some(earlier) => {
                format!("this run was reconciled on {}: {}", local_time(earlier.at_ms), earlier.note)
            }
            None => "this run has no uncertain effect".to_owned(),
        }));
    }
    let closed =
        json!({ "run_id": run.trace_id, "reconciled": true, "uncertain_effects": run.uncertain_effects });
    context.print(&closed, |_| {
        output::line(format_args!("Reconciled the run {} of {}.", run.trace_id, run.skill_name))
    });
    Ok(Exit::Success)
}
