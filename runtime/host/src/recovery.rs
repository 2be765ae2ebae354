//! After a crash: stop everything, then record each run that was interrupted (S9). Nothing resumes.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillrt_contracts::run::{RunError, SafetyStop, StopReason, UncertainEffect, class};
use skillrt_contracts::trace::TraceRecord;
use skillrt_safety::{ActuatorState, IdleStop, Interrupted, JournalEntry, Recovery};
use skillrt_store::Followup;

use crate::admission::{HOLD, Job, fired};
use crate::{Host, clock, records, supervisor};

const NOTE_VERSION: u32 = 1;
/// Names are cut to this, so that a note fits its place in the journal.
const NOTE_NAME_BYTES: usize = 128;
/// The `skill_name` of a record that concerns no skill.
const RUNTIME: &str = "(runtime)";

/// What the journal keeps of a run that has commanded a device.
#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    trace: TraceRecord,
    event_id: Option<String>,
}

pub(crate) fn note_of(job: &Job) -> String {
    note_of_trace(job.blank_trace(), job.event_id.clone())
}

pub(crate) fn note_of_trace(mut trace: TraceRecord, event_id: Option<String>) -> String {
    let names = [&mut trace.skill_name, &mut trace.trigger.name].into_iter();
    for name in names.chain(&mut trace.trigger.trigger_id).chain(&mut trace.identity.agent_id) {
        name.truncate(name.floor_char_boundary(NOTE_NAME_BYTES));
        name.retain(|c| !c.is_control());
    }
    let note = Note { version: NOTE_VERSION, trace, event_id };
    serde_json::to_string(&note).expect("a note has only text keys")
}

/// Runs before anything is admitted. The links have been started, and each sends a stop as it opens.
pub(crate) async fn recover(host: &Host, recovery: Recovery) {
    if host.journal().is_some() {
        records::take_charge(host).await;
    }
    if let Some(kept) = &recovery.damaged {
        host.faults()
            .set("journal at start", Some(format!("it was damaged, and is kept as {}", kept.display())));
    }
    if !recovery.unclean {
        return;
    }
    let stopping = std::time::Instant::now();
    host.until_stopped().await;
    // These were moving, so they need the stop that their entries skip for a device at rest.
    let was_armed = |name: &String| recovery.interrupted.iter().any(|run| run.armed.contains(name));
    let skipped =
        host.connectors().iter().filter(|it| it.motion.is_some_and(|motion| motion.idle == IdleStop::Skip));
    for wired in skipped.filter(|wired| was_armed(&wired.name)) {
        host.safety().doubt(&wired.name);
        host.safety().settled().await;
    }
    let stopped_within = stopping.elapsed();
    let (mut found, left) = (0, recovery.interrupted.len());
    for Interrupted { note, armed, unanswered, entry } in recovery.interrupted {
        if records::resume(host, &entry) {
            continue;
        }
        let (mut trace, event_id) = match serde_json::from_slice(note.as_bytes()) {
            Ok(Note { trace, event_id, .. }) => (trace, event_id),
            Err(_) => (runtime_trace(), None),
        };
        // The event's id may not have reached the disk before the crash.
        if let (Some(event_id), Ok(run_id)) = (&event_id, trace.trace_id.parse()) {
            host.traces().claim_event_id(event_id, run_id, None);
        }
        found += usize::from(!matches!(host.traces().get(&trace.trace_id).await, Ok(Some(_))));
        trace.uncertain_effects.extend(unanswered.into_iter().map(|op| UncertainEffect::issued("$", op)));
        for actuator in armed {
            let reason = "armed when the runtime died, outcome uncertain".to_owned();
            trace
                .uncertain_effects
                .push(UncertainEffect { reason, ..UncertainEffect::issued("$", &actuator) });
            trace.safety_stops.push(stop_of(host, actuator, stopped_within));
        }
        let what = if trace.trigger.source == HOLD { "hold" } else { "run" };
        record(host, trace, event_id, &format!("the runtime died during this {what}"), Some(entry));
    }
    if found == 0 && (recovery.incomplete || recovery.damaged.is_some()) {
        let message = "the runtime lost power or was not shut down; a run of its last second may be missing";
        record(host, runtime_trace(), None, message, None);
    }
    if found == 0 && left > 0 {
        tracing::warn!("the last runtime ended before it had stored all of its records");
    } else {
        tracing::warn!(
            "the last runtime did not shut down cleanly, and {found} of its runs were interrupted"
        );
    }
}

pub(crate) fn runtime_trace() -> TraceRecord {
    TraceRecord::new(
        skillrt_store::new_run_id().to_string(),
        RUNTIME.to_owned(),
        fired("recovery", String::new(), None),
    )
}

/// How the stop that its link sent on opening has fared.
fn stop_of(host: &Host, connector: String, within: Duration) -> SafetyStop {
    let status = host.safety().status().actuators.into_iter().find(|actuator| *actuator.name == connector);
    let was_sent = status.as_ref().is_some_and(|actuator| actuator.linked);
    let is_stopped = was_sent && status.is_some_and(|actuator| actuator.state == ActuatorState::Idle);
    let motion =
        host.connectors().iter().find(|wired| wired.name == connector).and_then(|wired| wired.motion);
    let confirmed = (!was_sent || motion.is_some_and(|it| it.confirms && it.idle != IdleStop::Send))
        .then_some(is_stopped);
    let latency_ms = was_sent.then_some(within.as_micros() as f64 / 1e3);
    SafetyStop { connector, reason: StopReason::Recovery, confirmed, latency_ms, timeline: None }
}

fn record(
    host: &Host,
    mut trace: TraceRecord,
    event_id: Option<String>,
    message: &str,
    entry: Option<JournalEntry>,
) {
    trace.errors.push(RunError::new("(root)", "execute_skill", class::RUN_INTERRUPTED, message));
    // Its end is unknown. It is dated by its discovery, and given no duration.
    trace.completed_at_ms = clock::now_ms();
    store_failure(host, trace, event_id, entry);
}

/// Stores a failure that no run will report, for the supervisor and the fleet too. `entry` stays open until then.
pub(crate) fn store_failure(
    host: &Host,
    trace: TraceRecord,
    event_id: Option<String>,
    entry: Option<JournalEntry>,
) {
    // A plain command may lack the daemon's settings, so the alert is kept whether or not it knows a handler.
    let alert = trace.trigger.source != supervisor::SOURCE;
    let followup = host.report_crash(event_id.clone(), &trace, Followup { alert, ..Followup::default() });
    records::store(host, trace, event_id, entry, followup);
}
