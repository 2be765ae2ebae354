use skillrt_host::store::traces::{Health, HealthFilter};

use crate::context::Context;
use crate::exit::Outcome;
use crate::output::{self, Span, Table, Tone};
use crate::traces::{Reading, local_time, read_traces};

/// Count the last day's runs by skill, and its calls by connector
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt health --human")]
pub(crate) struct Args {
    /// Only this skill; may be repeated
    #[arg(long = "skill", value_name = "NAME")]
    skills: Vec<String>,
    /// Only this connector; may be repeated
    #[arg(long = "connector", value_name = "NAME")]
    connectors: Vec<String>,
    /// Count from this moment, in milliseconds of Unix time
    #[arg(long, value_name = "N")]
    since_ms: Option<u64>,
    /// Print tables in place of JSON
    #[arg(long)]
    human: bool,
}

pub(crate) fn run(Args { skills, connectors, since_ms, human }: Args, context: &Context) -> Outcome {
    let filter = HealthFilter { skills, connectors, since_ms, until_ms: None };
    let Reading { found: health, exit, .. } =
        read_traces(&context.setup()?, async |traces| traces.health(filter).await)?;
    if !human || context.json {
        output::json(&health);
        return Ok(exit);
    }
    output::line(format_args!(
        "Traced runs since {}: {}",
        local_time(health.window_start_ms),
        health.total_fires
    ));
    for (table, rows) in [
        (skill_table(&health), health.per_skill.len()),
        (connector_table(&health), health.per_connector.len()),
    ] {
        if rows > 0 {
            output::line("");
            table.print();
        }
    }
    Ok(exit)
}

fn skill_table(health: &Health) -> Table {
    let mut table = Table::with_header(["SKILL", "RUNS", "ERRORED", "DEADLINE", "UNCERTAIN", "LAST FAILURE"]);
    for (name, skill) in &health.per_skill {
        table.row([
            name.into(),
            skill.fire_count.into(),
            count(skill.error_count, Tone::Warning),
            count(skill.deadline_exceeded_count, Tone::Warning),
            count(skill.uncertain_effect_count, Tone::Bad),
            moment(skill.last_failure_ms),
        ]);
    }
    table
}

fn connector_table(health: &Health) -> Table {
    let mut table = Table::with_header(["CONNECTOR", "CALLS", "ERRORS", "P50", "P95", "P99", "LAST SUCCESS"]);
    for (name, connector) in &health.per_connector {
        let latency = connector.latency_ms;
        let [p50, p95, p99] = [latency.p50, latency.p95, latency.p99].map(|ms| format!("{ms} ms").into());
        let (calls, errors) = (connector.call_count.into(), count(connector.error_count, Tone::Warning));
        table.row([name.into(), calls, errors, p50, p95, p99, moment(connector.last_success_ms)]);
    }
    table
}

fn count(count: u64, tone: Tone) -> Span {
    if count == 0 { Tone::Faint } else { tone }.on(count)
}

fn moment(unix_ms: Option<u64>) -> Span {
    unix_ms.map_or_else(|| Tone::Faint.on("-"), |unix_ms| local_time(unix_ms).into())
}
