//! Keeps a record open for each hold, and traces what goes wrong with an actuator while no run answers for it (S14).

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use skillrt_contracts::run::{RunError, SafetyStop, UncertainEffect, class};
use skillrt_contracts::trace::TraceRecord;
use skillrt_safety::{Cut, Hold, Incident, JournalEntry, Notice, Run, Safety};

use super::{Job, fired};
use crate::status::{RunState, RunStatus};
use crate::{Host, clock, lock, recovery};

/// The `source` of a hold's record. Its `name` is the id of the run that left the hold.
pub(crate) const HOLD: &str = "hold";
/// The `source` of any other incident's record. Its `name` is the actuator's.
const ACTUATOR: &str = "actuator";
const FAULT: &str = "hold";
/// How often to look whether a failed hold has been reconciled, which another process does.
const RECONCILED_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Incidents {
    /// Held while a notice is dealt with, so that the shutdown finds none half done. It never waits for the disk.
    holds: Mutex<Vec<OpenHold>>,
    /// The last hold of each actuator, if it has failed. It is a fault in `status` until it is reconciled, or until a
    /// later run has commanded the actuator.
    failed: Mutex<BTreeMap<String, FailedHold>>,
}

struct OpenHold {
    hold: Hold,
    /// The run that left it, for a cancel to choose by.
    run: RunStatus,
    /// What will be stored if it fails. The journal has the same, in case the process dies.
    trace: TraceRecord,
    entry: Option<JournalEntry>,
}

struct FailedHold {
    trace_id: String,
    message: String,
}

impl Incidents {
    /// Takes over the holds of a run that has ended. Call this before the run's own journal entry is closed.
    pub(crate) fn adopt(&self, host: &Host, job: &Job, run: &Run, stops: &[SafetyStop]) {
        let (safety, holds) = (host.safety(), run.holds());
        let held = holds.iter().map(|hold| safety.actuator_name(hold.actuator).to_string());
        let stopped =
            stops.iter().filter(|stop| stop.confirmed != Some(false)).map(|stop| stop.connector.clone());
        held.chain(stopped).for_each(|actuator| self.set_failed(host, actuator, None));
        for hold in holds {
            let trace_id = skillrt_store::new_run_id().to_string();
            let trace = TraceRecord::new(
                trace_id,
                job.skill.name().to_owned(),
                fired(HOLD, job.id.to_string(), None),
            );
            let entry =
                host.journal().map(|journal| journal.entry(recovery::note_of_trace(trace.clone(), None)));
            let mut open = lock(&self.holds);
            if !safety.is_open(hold) {
                continue;
            }
            // Nothing moves that a crash would leave no record of (S9).
            if entry.as_ref().is_none_or(|entry| entry.arm(&safety.actuator_name(hold.actuator)).is_err()) {
                safety.cancel_hold(hold);
            }
            open.push(OpenHold { hold, run: job.describe(RunState::Running), trace, entry });
        }
    }

    /// Ends the holds of the runs that `chosen` picks, and returns the ids of those runs.
    pub(crate) fn cancel_holds(&self, safety: &Safety, chosen: impl Fn(&RunStatus) -> bool) -> Vec<String> {
        let holds = lock(&self.holds);
        let chosen =
            holds.iter().filter(|open| chosen(&open.run)).inspect(|open| safety.cancel_hold(open.hold));
        chosen.map(|open| open.run.run_id.clone()).collect()
    }

    /// Whether the run has left a hold whose stop has not been settled.
    pub(crate) fn has_hold(&self, run_id: &str) -> bool {
        lock(&self.holds).iter().any(|open| open.run.run_id == run_id)
    }

    /// The run that has left the actuator in a hold.
    pub(crate) fn holder(&self, safety: &Safety, actuator: &str) -> Option<String> {
        let holds = lock(&self.holds);
        let open = holds.iter().rfind(|open| *safety.actuator_name(open.hold.actuator) == *actuator)?;
        Some(open.run.run_id.clone())
    }

    /// Deals with each notice as it comes, for as long as it is polled.
    pub(crate) async fn follow(&self, host: &Host) {
        loop {
            host.safety().until_notice().await;
            self.take_notices(host);
        }
    }

    pub(crate) fn take_notices(&self, host: &Host) {
        let mut holds = lock(&self.holds);
        while let Some(notice) = host.safety().take_notice() {
            let mut close = |hold| holds.extract_if(.., |open| Some(open.hold) == hold).next();
            match notice {
                Notice::HoldClosed(hold) => {
                    _ = close(Some(hold)).and_then(|open| open.entry).inspect(JournalEntry::close)
                }
                Notice::Incident(incident) => self.record(host, &incident, close(incident.hold)),
            }
        }
        drop(holds);
        host.changed();
    }

    fn record(&self, host: &Host, incident: &Incident, hold: Option<OpenHold>) {
        let actuator = host.safety().actuator_name(incident.stop.actuator).to_string();
        let (mut trace, entry) = match hold {
            Some(OpenHold { trace, entry, .. }) => (trace, entry),
            None => {
                let trace = TraceRecord {
                    trigger: fired(ACTUATOR, actuator.clone(), None),
                    ..recovery::runtime_trace()
                };
                let entry =
                    host.journal().map(|journal| journal.entry(recovery::note_of_trace(trace.clone(), None)));
                (trace, entry.filter(|entry| entry.arm(&actuator).is_ok()))
            }
        };
        describe(host.safety(), incident, &mut trace);
        for error in &mut trace.errors {
            error.message = host.wiring().secrets().masked(std::mem::take(&mut error.message));
        }
        let message = trace.errors.iter().map(|error| error.message.as_str()).collect::<Vec<_>>().join("; ");
        let trace_id = trace.trace_id.clone();
        if incident.hold.is_some() {
            self.set_failed(host, actuator.clone(), Some(FailedHold { trace_id: trace_id.clone(), message }));
            host.spawn(clear_when_reconciled(host.clone(), actuator, trace_id));
        } else {
            tracing::error!(run_id = %trace_id, "{message}");
        }
        host.counters().ran(&trace);
        recovery::store_failure(host, trace, None, entry);
        host.fleet().inspect(|fleet| fleet.status_changed());
    }

    fn set_failed(&self, host: &Host, actuator: String, hold: Option<FailedHold>) {
        let mut failed = lock(&self.failed);
        match hold {
            Some(hold) => drop(failed.insert(actuator, hold)),
            None if failed.remove(&actuator).is_some() => {}
            None => return,
        }
        let line = |hold: &FailedHold| format!("{} (skillrt trace {})", hold.message, hold.trace_id);
        let lines: Vec<_> = failed.values().map(line).collect();
        host.faults().set(FAULT, (!lines.is_empty()).then(|| lines.join("; ")));
    }
}

async fn clear_when_reconciled(host: Host, actuator: String, trace_id: String) {
    let incidents = &host.admission().incidents;
    let stands = || lock(&incidents.failed).get(&actuator).is_some_and(|hold| hold.trace_id == trace_id);
    while stands() {
        tokio::time::sleep(RECONCILED_POLL).await;
        let trace = host.traces().get(&trace_id).await.ok().flatten();
        if trace.is_some_and(|trace| trace.reconciled.is_some()) && stands() {
            incidents.set_failed(&host, actuator.clone(), None);
        }
    }
}

/// Puts the incident's errors, its uncertain effect and its stop into `trace`.
fn describe(safety: &Safety, Incident { stop, hold, interruption }: &Incident, trace: &mut TraceRecord) {
    let name = safety.actuator_name(stop.actuator);
    let mut fail = |class, message: String| trace.errors.push(RunError::new("(root)", "$", class, message));
    let cause = || safety.last_cause(stop.actuator).map_or(String::new(), |cause| format!(": {cause}"));
    match interruption {
        None => {}
        Some(Cut::LinkLost(_)) => {
            fail(class::RUN_CANCELLED, format!("the link to `{name}` was lost during its hold{}", cause()))
        }
        Some(Cut::DeviceFault(_)) => {
            fail(class::DEVICE_FAULT, format!("`{name}` reported a fault during its hold{}", cause()))
        }
        Some(Cut::GuardLost) => {
            fail(class::RUN_CANCELLED, format!("the guard process died during the hold of `{name}`"))
        }
        Some(_) => {
            fail(class::RUN_CANCELLED, format!("`{name}` stopped by itself during its hold{}", cause()))
        }
    }
    let (op, reason) = if stop.confirmed == Some(false) {
        let which = if hold.is_some() { "the stop that ends its hold" } else { "its stop" };
        fail(class::STOP_UNCONFIRMED, format!("`{name}` did not confirm {which}, and may still be moving"));
        (format!("{name}.stop"), "stop not confirmed, outcome uncertain")
    } else {
        (name.to_string(), "its hold ended early, outcome uncertain")
    };
    trace
        .uncertain_effects
        .push(UncertainEffect { reason: reason.to_owned(), ..UncertainEffect::issued("$", op) });
    trace.safety_stops.push(skillrt_engine::stop_record(safety, stop));
    trace.completed_at_ms = clock::now_ms();
    trace.duration_ms = trace.completed_at_ms.saturating_sub(trace.fired_at_ms);
}
