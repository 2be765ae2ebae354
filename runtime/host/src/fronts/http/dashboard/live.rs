//! The state now, the e-stop, and what needs a person's attention.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use futures_util::{Stream, stream};
use serde_json::{Value, json};
use skillrt_connectors::Entry;
use skillrt_contracts::trace::TraceRecord;
use skillrt_store::traces::{FiresFilter, Selection};
use tokio::time::sleep;

use super::{Answer, runs, skills};
use crate::fronts::Host;
use crate::fronts::http::load::Slot;
use crate::fronts::http::{Refusal, Shared};

/// The shortest time between two reports, and the usual one while a run is under way.
const BUSY_PACE: Duration = Duration::from_millis(100);
/// The longest, by which the page tells a quiet runtime from a lost one.
const IDLE_PACE: Duration = Duration::from_secs(1);
/// How many of the latest runs the overview draws on.
const RECENT_RUNS: u32 = 200;
const LATEST_SHOWN: usize = 6;

/// Reports the status for as long as a page is looking. `changed` says that its lists are out of date.
pub(super) async fn follow(State(state): Shared) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let watched = (state.host.runs.changes(), state.host.triggers.changes());
    Sse::new(stream::unfold((watched, None), move |((mut runs, mut skills), pace)| {
        let host = state.host.clone();
        async move {
            let changed = match pace {
                None => true,
                Some(pace) => {
                    sleep(BUSY_PACE).await;
                    tokio::select! {
                        biased;
                        _ = runs.changed() => true,
                        _ = skills.changed() => true,
                        () = sleep(pace - BUSY_PACE) => false,
                    }
                }
            };
            let status = host.status();
            let pace = if status.runs.is_empty() { IDLE_PACE } else { BUSY_PACE };
            let report = Event::default().data(json!({ "status": status, "changed": changed }).to_string());
            Some((Ok(report), ((runs, skills), Some(pace))))
        }
    }))
}

/// Takes no slot and reads no body, so that no load can refuse it.
pub(super) async fn estop(State(state): Shared) -> Answer {
    let latched = state.host.operator.estop().await;
    let status = state.host.status();
    let unconfirmed =
        |moving| Refusal::new(StatusCode::BAD_GATEWAY, format!("the e-stop is engaged, but {moving}"));
    status.check_stopped().map_err(unconfirmed)?;
    latched.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(Json(json!(status)))
}

pub(super) async fn overview(State(state): Shared, _slot: Slot) -> Answer {
    let (host, latest) = (&state.host, FiresFilter::latest(None, RECENT_RUNS));
    let open = host.traces().fires(FiresFilter { selection: Selection::Open, ..latest.clone() }).await?;
    let recent = host.traces().fires(latest).await?;
    let stops: Vec<_> = host.wiring().entries().iter().filter_map(|entry| stops_of(entry, &recent)).collect();
    Ok(Json(json!({
        "open": open.iter().map(runs::summary).collect::<Value>(),
        "latest": recent.iter().take(LATEST_SHOWN).map(runs::summary).collect::<Value>(),
        "stops": stops,
        "supervisor": supervisor(host).await?,
    })))
}

/// An actuator's stops, oldest first.
fn stops_of(entry: &Entry, recent: &[TraceRecord]) -> Option<Value> {
    let budget_ms = entry.motion().filter(|motion| !motion.keeps_on_abort)?.stop_budget.as_secs_f64() * 1e3;
    let stops = recent.iter().rev().flat_map(|run| {
        run.safety_stops.iter().filter(|stop| stop.connector == entry.name()).map(|stop| {
            json!({
                "run_id": run.trace_id, "skill_name": run.skill_name, "reason": stop.reason,
                "confirmed": stop.confirmed, "latency_ms": stop.latency_ms,
            })
        })
    });
    Some(json!({ "connector": entry.name(), "budget_ms": budget_ms, "stops": stops.collect::<Value>() }))
}

async fn supervisor(host: &Host) -> Result<Value, Refusal> {
    let Some(name) = host.settings().supervisor_skill.clone() else { return Ok(Value::Null) };
    let waiting = host.traces().unalerted(RECENT_RUNS).await?.len();
    let described = host.blocking(move |host| {
        let problem = match host.catalog().store().load(&name) {
            Ok(skill) => skills::why_it_cannot_run(host, &skill),
            Err(error) => Some(error.to_string()),
        };
        json!({ "skill": name, "agent": host.settings().supervisor_agent, "problem": problem, "waiting": waiting })
    });
    Ok(described.await)
}
