//! Keeps a record open for each hold, and traces what goes wrong with an actuator while no run answers for it (S14).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skillrt_contracts::run::{RunError, SafetyStop, UncertainEffect, class};
use skillrt_contracts::trace::TraceRecord;
use skillrt_safety::{ActuatorState, Cut, Hold, Incident, JournalEntry, Notice, Run, Safety};
use tokio::sync::{Notify, watch};

use super::job::{Job, fired};
use super::observers::{Observers, Subject};
use super::records::{EventTag, HOLD, Records, runtime_trace};
use super::request::{RunState, RunStatus};
use crate::home::faults::{self, Faults};
use crate::home::wiring::Wiring;
use crate::home::{Tasks, clock, lock};

/// The `source` of the record of an incident outside a hold. Its `name` is the actuator's.
const ACTUATOR: &str = "actuator";
/// How often to look whether a failed hold has been reconciled, which another process does.
const RECONCILED_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Incidents {
    /// Held while a notice is dealt with, so that the shutdown finds none half done. It never waits for the disk.
    pub(super) holds: Mutex<Vec<OpenHold>>,
    /// The last hold of each actuator, if it has failed. It is a fault in `status` until it is reconciled, or until a
    /// later run has commanded the actuator.
    pub(super) failed: Mutex<BTreeMap<String, FailedHold>>,
    /// For each actuator, the last run whose hold was ended by something that nobody ordered.
    pub(super) interrupted: Mutex<BTreeMap<String, (String, Interruption)>>,
    /// Tells of a change to `interrupted`.
    pub(super) hold_interrupted: Notify,
    /// Tells `Operator` that an interlock has engaged the e-stop, whose file must now be written.
    pub(super) interlock_estop: Notify,
    pub(super) safety: Safety,
    pub(super) wiring: Arc<Wiring>,
    pub(super) records: Records,
    pub(super) observers: Observers,
    pub(super) faults: Faults,
    pub(super) tasks: Tasks,
    /// Tells those who wait for a run that its hold has ended.
    pub(super) changes: watch::Sender<()>,
}

pub(super) struct OpenHold {
    hold: Hold,
    /// The run that left it, for a cancel to choose by.
    run: RunStatus,
    /// What will be stored if it fails. The journal has the same, in case the process dies.
    trace: TraceRecord,
    entry: Option<JournalEntry>,
}

/// What has ended a hold before its time.
#[derive(Clone, Copy)]
pub(super) enum Interruption {
    Fault,
    Interlock,
}

pub(super) struct FailedHold {
    trace_id: String,
    message: String,
}

impl Incidents {
    /// Takes over the holds of a run that has ended. Call this before the run's own journal entry is closed.
    pub(crate) fn adopt(&self, job: &Job, run: &Run, stops: &[SafetyStop]) {
        let (safety, holds) = (&self.safety, run.holds());
        let held = holds.iter().map(|hold| safety.actuator_name(hold.actuator).to_string());
        let stopped =
            stops.iter().filter(|stop| stop.confirmed != Some(false)).map(|stop| stop.connector.clone());
        held.chain(stopped).for_each(|actuator| self.set_failed(actuator, None));
        for hold in holds {
            let trace_id = skillrt_store::new_run_id().to_string();
            let trace = TraceRecord::new(
                trace_id,
                job.skill.name().to_owned(),
                fired(HOLD, job.id.to_string(), None),
            );
            let entry = self.records.open_entry(trace.clone(), EventTag::default());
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
    pub(crate) fn cancel_holds(&self, chosen: impl Fn(&RunStatus) -> bool) -> Vec<String> {
        let holds = lock(&self.holds);
        let chosen =
            holds.iter().filter(|open| chosen(&open.run)).inspect(|open| self.safety.cancel_hold(open.hold));
        chosen.map(|open| open.run.run_id.clone()).collect()
    }

    /// Whether any run has left a hold whose stop has not been settled.
    pub(super) fn has_holds(&self) -> bool {
        !lock(&self.holds).is_empty()
    }

    /// Whether the run has left a hold whose stop has not been settled.
    pub(crate) fn has_hold(&self, run_id: &str) -> bool {
        lock(&self.holds).iter().any(|open| open.run.run_id == run_id)
    }

    /// What has interrupted the hold of a run whose id `chosen` picks, if anything has.
    pub(super) fn hold_interruption(self: &Arc<Self>, chosen: impl Fn(&str) -> bool) -> Option<Interruption> {
        self.take_notices();
        lock(&self.interrupted).values().find(|(run_id, _)| chosen(run_id)).map(|(_, cause)| *cause)
    }

    /// The run that has left the actuator in a hold.
    pub(crate) fn holder(&self, actuator: &str) -> Option<String> {
        let holds = lock(&self.holds);
        let open = holds.iter().rfind(|open| *self.safety.actuator_name(open.hold.actuator) == *actuator)?;
        Some(open.run.run_id.clone())
    }

    /// Each actuator whose hold has not been settled, and the run that left it.
    #[cfg(feature = "web")]
    pub(crate) fn holds(&self) -> Vec<(Arc<str>, RunStatus)> {
        let describe = |open: &OpenHold| (self.safety.actuator_name(open.hold.actuator), open.run.clone());
        lock(&self.holds).iter().map(describe).collect()
    }

    /// Deals with each notice as it comes, for as long as it is polled.
    pub(crate) async fn follow(self: &Arc<Self>) {
        loop {
            self.safety.until_notice().await;
            self.take_notices();
        }
    }

    pub(crate) fn take_notices(self: &Arc<Self>) {
        let mut holds = lock(&self.holds);
        while let Some(notice) = self.safety.take_notice() {
            let mut close = |hold| holds.extract_if(.., |open| Some(open.hold) == hold).next();
            match notice {
                Notice::HoldClosed(hold) => {
                    _ = close(Some(hold)).and_then(|open| open.entry).inspect(JournalEntry::close)
                }
                Notice::InterlockTripped { trip, engaged_estop } => {
                    engaged_estop.then(|| self.interlock_estop.notify_one());
                    tracing::warn!("{}", self.safety.describe_trip(&trip));
                    self.note_stopped_by_trip(&holds);
                    self.observers.announce(|each| each.interlock_changed());
                }
                Notice::InterlockCleared(id) => {
                    tracing::info!("the interlock `{}` is clear", self.safety.interlock_name(id));
                    self.observers.announce(|each| each.interlock_changed());
                }
                Notice::Incident(incident) => self.record(&incident, close(incident.hold)),
            }
        }
        drop(holds);
        self.changes.send_replace(());
    }

    /// A trip's notice comes before those of the holds that it has ended, so these are still among `holds`.
    fn note_stopped_by_trip(&self, holds: &[OpenHold]) {
        let actuators = self.safety.status().actuators;
        for open in holds {
            let name = self.safety.actuator_name(open.hold.actuator);
            let is_moving = |state| matches!(state, ActuatorState::Held | ActuatorState::Armed);
            if !actuators.iter().any(|actuator| actuator.name == name && is_moving(actuator.state)) {
                self.note_interrupted(name.to_string(), open.run.run_id.clone(), Interruption::Interlock);
            }
        }
    }

    fn note_interrupted(&self, actuator: String, run_id: String, cause: Interruption) {
        lock(&self.interrupted).insert(actuator, (run_id, cause));
        self.hold_interrupted.notify_one();
    }

    fn record(self: &Arc<Self>, incident: &Incident, hold: Option<OpenHold>) {
        let actuator = self.safety.actuator_name(incident.stop.actuator).to_string();
        let (mut trace, entry) = match hold {
            Some(OpenHold { run, trace, entry, .. }) => {
                self.note_interrupted(actuator.clone(), run.run_id, Interruption::Fault);
                (trace, entry)
            }
            None => {
                let trace =
                    TraceRecord { trigger: fired(ACTUATOR, actuator.clone(), None), ..runtime_trace() };
                let entry = self.records.open_entry(trace.clone(), EventTag::default());
                (trace, entry.filter(|entry| entry.arm(&actuator).is_ok()))
            }
        };
        describe(&self.safety, incident, &mut trace);
        for error in &mut trace.errors {
            error.message = self.wiring.secrets().masked(std::mem::take(&mut error.message));
        }
        let message = trace.errors.iter().map(|error| error.message.as_str()).collect::<Vec<_>>().join("; ");
        let trace_id = trace.trace_id.clone();
        if incident.hold.is_some() {
            self.set_failed(actuator.clone(), Some(FailedHold { trace_id: trace_id.clone(), message }));
            self.tasks.spawn(clear_when_reconciled(Arc::clone(self), actuator, trace_id));
        } else {
            tracing::error!(run_id = %trace_id, "{message}");
        }
        self.observers.announce(|each| each.run_ended(&trace));
        self.records.store(trace, Subject::Incident, EventTag::default(), entry);
    }

    fn set_failed(&self, actuator: String, hold: Option<FailedHold>) {
        let mut failed = lock(&self.failed);
        match hold {
            Some(hold) => drop(failed.insert(actuator, hold)),
            None if failed.remove(&actuator).is_some() => {}
            None => return,
        }
        let line = |hold: &FailedHold| format!("{} (skillrt trace {})", hold.message, hold.trace_id);
        let lines: Vec<_> = failed.values().map(line).collect();
        self.faults.set(faults::HOLD, (!lines.is_empty()).then(|| lines.join("; ")));
    }
}

async fn clear_when_reconciled(incidents: Arc<Incidents>, actuator: String, trace_id: String) {
    let stands = || lock(&incidents.failed).get(&actuator).is_some_and(|hold| hold.trace_id == trace_id);
    while stands() {
        tokio::time::sleep(RECONCILED_POLL).await;
        let trace = incidents.records.traces.get(&trace_id).await.ok().flatten();
        if trace.is_some_and(|trace| trace.reconciled.is_some()) && stands() {
            incidents.set_failed(actuator.clone(), None);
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

#[cfg(test)]
mod tests {
    use skillrt_safety::{ActuatorSpec, Ending, InterlockSpec, OnTrip, RunSpec, Verdict};

    use super::*;
    use crate::runs::Origin;
    use crate::runs::fixture::{Fixture, Motor};

    #[tokio::test(start_paused = true)]
    async fn s16_a_trip_interrupts_only_the_hold_that_it_stops_even_if_it_clears_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let fixture = Fixture::start(&folder, Vec::new());
        let (safety, incidents, minute) = (&fixture.safety, &fixture.runs.incidents, Duration::from_secs(60));
        fixture.save("convey", "emit()");
        let [belt, fan] = ["belt", "fan"].map(|name| {
            let stop_budget = Duration::from_millis(50);
            let spec = ActuatorSpec {
                name: name.into(),
                stop_budget,
                hold: minute,
                keepalive: None,
                confirms: false,
            };
            safety.add_actuator(spec).inspect(|it| it.link_up(Box::new(Motor::default()), None)).unwrap()
        });
        let spec = InterlockSpec {
            name: "curtain".into(),
            blocks: vec![belt.id()],
            max_age: None,
            on_trip: OnTrip::End,
        };
        let curtain = safety.add_interlock(spec).unwrap();
        curtain.report(safety.now(), Verdict::Satisfied);
        let mut run_ids = Vec::new();
        for actuator in [&belt, &fan] {
            let (job, deadline) = (fixture.job("convey", Origin::Trigger), safety.now() + minute);
            let spec = RunSpec {
                id: Arc::clone(&job.id),
                priority: 0,
                deadline: Some(deadline),
                admission: safety.admit(),
            };
            let run = safety.begin(spec).unwrap();
            run.command(actuator, b"on", deadline).await.unwrap();
            assert!(run.answered(actuator));
            run.finish(Ending::Clean).await;
            run.hold();
            let (hold, trace) = (run.holds()[0], job.blank_trace());
            lock(&incidents.holds).push(OpenHold {
                hold,
                run: job.describe(RunState::Running),
                trace,
                entry: None,
            });
            run_ids.push(job.id);
        }

        curtain.report(safety.now(), Verdict::Violated("clear = false"));
        curtain.report(safety.now(), Verdict::Satisfied);
        let interrupted =
            run_ids.iter().map(|id| incidents.hold_interruption(|run_id| run_id == &**id).is_some());
        assert_eq!(interrupted.collect::<Vec<_>>(), [true, false]);
    }
}
