//! The engine's handle: one run, from its beginning to its last stop.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::actuator::WIRE_RETRY;
use crate::machine::{ActuatorRow, GateAnswer, Machine, RunSlot};
use crate::shared::{Shared, State};
use crate::{
    Actuator, ActuatorId, CommandSpec, Cut, Ending, Full, Hold, JournalEntry, Refusal, RunSpec, Safety,
    Scope, StopReason, StopReport, Trip,
};

/// A run and its children. Dropping it stops whatever it still owns, so no way out leaves a machine moving.
///
/// It expects one call at a time, apart from those that only look or wait. Every future may be dropped.
pub struct Run {
    safety: Safety,
    slot: RunSlot,
    /// Also keeps the table's copy from being freed under the lock.
    id: Arc<str>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    stops: Vec<StopReport>,
    holds: Vec<Hold>,
    journal: Option<JournalEntry>,
}

enum Attempt {
    /// An earlier stop has settled, and the next one will need its place in the table.
    ReportFirst(StopReport),
    Made {
        outcome: Result<Option<()>, Refusal>,
        armed: bool,
    },
}

impl Run {
    pub(crate) fn begin(safety: Safety, spec: RunSpec) -> Result<Self, Full> {
        let slot = safety.shared.step(|state| {
            let slot = state.machine.begin(&spec)?;
            state.run_ids[slot.0] = Some(Arc::clone(&spec.id));
            safety.shared.is_cut[slot.0].store(false, Ordering::Release);
            safety.shared.is_suspended[slot.0].store(false, Ordering::Release);
            Ok(slot)
        })?;
        Ok(Self { safety, slot, id: spec.id, record: Mutex::default() })
    }

    /// The id that it began with.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it runs under, for the time and for actuators' names.
    pub fn safety(&self) -> &Safety {
        &self.safety
    }

    /// Has each arming recorded in `entry` before the command is sent (S9). Keep a clone, to close it with.
    pub fn journal_to(&self, entry: JournalEntry) {
        self.record().journal = Some(entry);
    }

    /// Records a command to a device that is no actuator, before it is sent (S9). If this fails, do not send it.
    ///
    /// Returns `false` if there is nothing to settle: the run has no journal, or the same command is open already.
    pub fn journal_command(&self, command: &str) -> Result<bool, Refusal> {
        let journal = self.record().journal.clone();
        journal.map_or(Ok(false), |entry| entry.issue(command).map_err(Refusal::Unrecorded))
    }

    /// That command has been answered, or was never sent, so a crash no longer makes it uncertain.
    pub fn settle_command(&self, command: &str) {
        if let Some(entry) = &self.record().journal {
            entry.settle(command);
        }
    }

    /// Why the run has been cut, if it has. Until then this is one atomic load.
    #[inline]
    pub fn cut(&self) -> Option<Cut> {
        if self.shared().is_cut[self.slot.0].load(Ordering::Acquire) { self.cut_by_now() } else { None }
    }

    /// [`Run::cut`], but by the clock, so that it does not depend on the timer having fired yet. Ask this before
    /// taking an expiry for a mere timeout.
    pub fn cut_by_now(&self) -> Option<Cut> {
        self.shared().step(|state| state.machine.cut_of(self.slot))
    }

    /// Waits for the cut.
    pub async fn until_cut(&self) -> Cut {
        self.shared().wait_for(|| self.cut()).await
    }

    /// The trip behind its [`Cut::Interlock`].
    pub fn trip(&self) -> Option<Trip> {
        self.shared().step(|state| state.machine.cut_by(self.slot))
    }

    /// The trip that has suspended the run, until [`Run::resume`]. Without one, this is one atomic load.
    #[inline]
    pub fn suspension(&self) -> Option<Trip> {
        let is_suspended = self.shared().is_suspended[self.slot.0].load(Ordering::Acquire);
        if is_suspended { self.shared().step(|state| state.machine.suspended_by(self.slot)) } else { None }
    }

    /// Waits for a suspension.
    pub async fn until_suspended(&self) {
        self.shared().wait_for(|| self.suspension().map(drop)).await
    }

    /// Waits until the interlocks that have suspended the run are clear, and ends the suspension.
    ///
    /// This moves nothing. Send the last command of each actuator that [is reserved](Run::has_reserved) again.
    pub async fn resume(&self) -> Result<(), Cut> {
        let attempt = |machine: &mut Machine| {
            if machine.resume(self.slot) { Some(Ok(())) } else { machine.cut_of(self.slot).map(Err) }
        };
        self.shared().wait_for(|| self.shared().step(|state| attempt(&mut state.machine))).await
    }

    /// Cuts a run whose motion cannot be started again after `trip`.
    pub fn fail_resumption(&self, trip: Trip) {
        let trip = Trip { at: self.safety.now(), ..trip };
        self.shared().step(|state| state.machine.cut_by_trip(self.slot, trip));
    }

    /// After [`Refusal::Unread`], waits until the actuator's interlocks have had their first readings or have tripped.
    pub async fn until_read(&self, actuator: &Actuator) {
        self.shared().wait_until(|machine| !machine.awaits_first_reading(actuator.id())).await;
    }

    /// Whether the run has commanded the actuator, and nothing but a suspension has stopped it since.
    pub fn owns(&self, actuator: &Actuator) -> bool {
        self.shared()
            .step(|state| state.machine.actuators()[actuator.id().0].assigned_to() == Some(self.slot))
    }

    /// Whether a suspension has stopped the actuator, and the run has yet to command it again.
    pub fn has_reserved(&self, actuator: &Actuator) -> bool {
        self.shared()
            .step(|state| state.machine.actuators()[actuator.id().0].reserved_for() == Some(self.slot))
    }

    /// Whether the run [owns](Run::owns) an actuator that needs a stop.
    pub fn is_moving(&self) -> bool {
        let moves = |row: &ActuatorRow| row.assigned_to() == Some(self.slot) && !row.keeps_on_abort;
        self.shared().step(|state| state.machine.actuators().iter().any(moves))
    }

    /// Arms the actuator and writes one command. If this fails, the command was not sent.
    ///
    /// Follow it with [`Run::answered`], or with [`Run::disarm`] if anything goes wrong. Failing both, the
    /// safety thread stops the actuator at `answer_by`.
    pub async fn command(
        &self,
        actuator: &Actuator,
        bytes: &[u8],
        answer_by: Instant,
    ) -> Result<(), Refusal> {
        self.command_with(actuator, bytes, &CommandSpec::new(answer_by)).await
    }

    /// [`Run::command`], for a command that an interlock may allow, or that may be sent again.
    pub async fn command_with(
        &self,
        actuator: &Actuator,
        bytes: &[u8],
        command: &CommandSpec,
    ) -> Result<(), Refusal> {
        loop {
            match self.shared().wait_for(|| self.try_command(actuator, bytes, command).transpose()).await {
                Err(Refusal::Wire(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(WIRE_RETRY).await;
                }
                sent => return sent,
            }
        }
    }

    /// `Ok(None)` means that the actuator is stopping.
    fn try_command(
        &self,
        actuator: &Actuator,
        bytes: &[u8],
        command: &CommandSpec,
    ) -> Result<Option<()>, Refusal> {
        let (id, name) = (actuator.id(), &actuator.spec().name);
        let journal = self.record().journal.clone();
        loop {
            let newly_journalled = match &journal {
                Some(entry) => entry.arm(name).map_err(Refusal::Unrecorded)?,
                None => false,
            };
            let attempt = self.shared().step(|state| match state.machine.take_report(self.slot) {
                Some(report) => Attempt::ReportFirst(report),
                None => {
                    let outcome = self.pass_gate(state, id, bytes, command);
                    let armed = state.machine.actuators()[id.0].owner() == Some(self.slot);
                    Attempt::Made { outcome, armed }
                }
            });
            if let Some(entry) = &journal
                && newly_journalled
                && !matches!(attempt, Attempt::Made { armed: true, .. })
            {
                entry.disarm(name);
            }
            match attempt {
                Attempt::ReportFirst(report) => self.record_stop(report),
                Attempt::Made { outcome, .. } => return outcome,
            }
        }
    }

    fn pass_gate(
        &self,
        state: &mut State,
        id: ActuatorId,
        bytes: &[u8],
        command: &CommandSpec,
    ) -> Result<Option<()>, Refusal> {
        let GateAnswer::Granted(grant) = state.machine.command(self.slot, id, command)? else {
            return Ok(None);
        };
        // This tells the guard. If the guard turns out to be gone, it cuts the run.
        state.carry_out(&self.shared().clock);
        if let Some(cut) = state.machine.cut_of(self.slot) {
            return Err(Refusal::Cut(cut));
        }
        state.wire(id).ok_or(Refusal::Offline)?.command(bytes, grant).map(Some).map_err(Refusal::Wire)
    }

    /// The device has accepted the last command. Returns `false` if that came too late, and the actuator has
    /// been stopped: by the run's cut, or else by the command's timeout.
    #[must_use]
    pub fn answered(&self, actuator: &Actuator) -> bool {
        self.shared().step(|state| state.machine.answered(self.slot, actuator.id()))
    }

    /// Stops the actuator if this run owns it, as after a command that failed, and waits for the outcome.
    pub async fn disarm(&self, actuator: &Actuator, reason: StopReason) {
        self.stop_by(|machine| machine.disarm(self.slot, actuator.id(), reason)).await;
    }

    /// Stops all that the run owns, at once, and waits for every outcome. The run may arm again afterwards.
    pub async fn disarm_all(&self, reason: StopReason) {
        self.stop_by(|machine| machine.disarm_all(self.slot, reason)).await;
    }

    /// Stops the actuator whoever owns it, as a skill may ask, and waits for the outcome. Returns that stop's
    /// [`StopReport::confirmed`].
    pub async fn request_stop(&self, actuator: &Actuator) -> Option<bool> {
        self.stop_by(|machine| machine.request_stop(self.slot, actuator.id())).await;
        self.record().stops.iter().rfind(|stop| stop.actuator == actuator.id())?.confirmed
    }

    /// Stops the actuator if an earlier run has left it moving, and waits for the outcome.
    pub async fn end_hold(&self, actuator: &Actuator, reason: StopReason) {
        self.stop_by(|machine| machine.end_hold(self.slot, actuator.id(), reason)).await;
    }

    /// Enters a child with a deadline of its own. Its expiry cuts the whole run.
    pub fn enter(&self, deadline: Instant) -> Scope {
        self.shared().step(|state| state.machine.enter(self.slot, deadline))
    }

    /// Leaves that child, stops what it commanded, and waits for the outcome.
    pub async fn leave(&self, scope: Scope, ending: Ending) {
        self.stop_by(|machine| machine.leave(self.slot, scope, ending)).await;
    }

    /// Stops all that the run owns, at once, and waits for every outcome. Ask [`Run::cut`] afterwards.
    ///
    /// After a clean ending, an actuator with a hold time is still owned. Call [`Run::hold`] once nothing more
    /// can fail, or call this again with [`Ending::Failed`].
    pub async fn finish(&self, ending: Ending) {
        self.stop_by(|machine| machine.finish(self.slot, ending)).await;
    }

    /// Leaves what a clean run still owns moving for the operator's hold time.
    pub fn hold(&self) {
        let holds = self.shared().step(|state| state.machine.hold(self.slot));
        self.record().holds.extend(holds);
    }

    /// What [`Run::hold`] has left moving.
    pub fn holds(&self) -> Vec<Hold> {
        self.record().holds.clone()
    }

    /// The stops that have settled since the last call, oldest first.
    pub fn take_stops(&self) -> Vec<StopReport> {
        self.collect_reports();
        std::mem::take(&mut self.record().stops)
    }

    /// Brings `event`, and waits until none of the run's stops is open. Each budget bounds that wait.
    async fn stop_by(&self, event: impl FnOnce(&mut Machine)) {
        self.collect_reports();
        self.shared().step(|state| event(&mut state.machine));
        self.shared().wait_until(|machine| !machine.has_pending_stop(self.slot)).await;
        self.collect_reports();
    }

    fn collect_reports(&self) {
        while let Some(report) = self.shared().step(|state| state.machine.take_report(self.slot)) {
            self.record_stop(report);
        }
    }

    fn record_stop(&self, report: StopReport) {
        let was_stop =
            !self.shared().step(|state| state.machine.actuators()[report.actuator.0].keeps_on_abort);
        let mut record = self.record();
        record.stops.extend(was_stop.then_some(report));
        if let Some(entry) = record.journal.as_ref().filter(|_| report.confirmed != Some(false)) {
            entry.disarm(&self.safety.actuator_name(report.actuator));
        }
    }

    fn shared(&self) -> &Shared {
        &self.safety.shared
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.shared().step(|state| {
            state.machine.end(self.slot);
            state.run_ids[self.slot.0] = None;
        });
    }
}
