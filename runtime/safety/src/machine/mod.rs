//! Every safety decision, as a pure state machine.
//!
//! Each step is the same: [`Machine::advance`] brings the time, one method brings an event, and
//! [`Machine::poll_action`] and [`Machine::next_wake`] say what to write and when to come back. Because the
//! time comes first, an event that arrives after a deadline finds the run cut, however late the timer is.
//!
//! The tables are sized at the start, so no step allocates.

mod interlock_set;
mod interlocks;
mod links;
mod motion;
mod operator;
mod runs;
mod stops;
mod suspension;
mod tables;
#[cfg(test)]
mod tests;
mod unattended;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

pub use interlock_set::InterlockSet;
use interlocks::InterlockRow;
pub(crate) use runs::GateAnswer;
pub use runs::Scope;
pub(crate) use tables::{ActuatorRow, ActuatorSet, MAX_ACTUATORS, RunSlot};
use tables::{DecidedBy, Phase, RunRow};
pub(crate) use unattended::FIRST_BYTES_TIME;

use crate::{ActuatorId, Admission, Cut, Epoch, Full, Grant, Notice, StopReason, StopRules};

/// How soon a stop that the wire did not take is tried again.
const WRITE_RETRY: Duration = Duration::from_millis(1);

/// An instruction to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Write the stop, and call [`Machine::stop_written`] if all of it went out.
    Stop(ActuatorId, Epoch),
    /// Drop a command that the wire still holds, for an actuator that takes no stop.
    Discard(ActuatorId),
    /// Have the link's reader confirm this stop, or call [`Machine::fail_stop`].
    AskReader(ActuatorId, Epoch),
    /// Tell the guard that the runtime is alive, and what to stop if it dies.
    Heartbeat(ActuatorSet),
    /// Write the keepalive.
    Renew(ActuatorId, Grant),
}

/// What the guard knows.
#[derive(Clone, Debug)]
struct GuardView {
    told: ActuatorSet,
    interval: Duration,
    heartbeat_at: Instant,
}

#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub(crate) struct Machine {
    now: Instant,
    actuators: Vec<ActuatorRow>,
    interlocks: Vec<InterlockRow>,
    runs: Vec<Option<RunRow>>,
    /// `None` while no guard runs.
    guard: Option<GuardView>,
    estop: bool,
    /// Rises with each release of the e-stop.
    admission: Admission,
    shut_down: bool,
    /// Ctrl-Z is putting the process to sleep.
    is_asleep: bool,
    hold_count: u64,
    notices: VecDeque<Notice>,
    /// Something that a task may be waiting for has happened.
    has_changed: bool,
}

impl Machine {
    pub(crate) fn new(now: Instant, max_runs: usize) -> Self {
        Self {
            now,
            actuators: Vec::with_capacity(MAX_ACTUATORS),
            interlocks: Vec::with_capacity(InterlockSet::CAPACITY),
            runs: vec![None; max_runs],
            guard: None,
            estop: false,
            admission: Admission::default(),
            shut_down: false,
            is_asleep: false,
            hold_count: 0,
            notices: VecDeque::with_capacity(unattended::MAX_NOTICES),
            has_changed: false,
        }
    }

    /// Adds an actuator, with its link down.
    pub(crate) fn add_actuator(&mut self, row: ActuatorRow) -> Result<ActuatorId, Full> {
        if self.actuators.len() == MAX_ACTUATORS {
            return Err(Full { what: "actuators", limit: MAX_ACTUATORS });
        }
        self.actuators.push(row);
        Ok(ActuatorId(self.actuators.len() - 1))
    }

    pub(crate) fn set_stop_rules(&mut self, id: ActuatorId, rules: StopRules) {
        assert!(rules.repeat != Some(Duration::ZERO), "a repeat interval is above zero");
        self.actuators[id.0].rules = rules;
    }

    pub(crate) fn keep_on_abort(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        assert!(row.linked_at.is_none(), "how an actuator stops is said before its link is up");
        (row.keeps_on_abort, row.spec.hold, row.phase) = (true, Duration::ZERO, Phase::Idle);
    }

    /// Moves the clock on, and fires every timer that is due.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.now = now;
        // Deadlines go first, so that a cut is never taken for a timeout, which a skill can catch.
        for run in self.run_slots() {
            if let Some(due) = self.runs[run.0].as_ref().and_then(|row| row.cut_at).filter(|due| *due <= now)
            {
                self.cut_as_of(run, Cut::Deadline, due);
            }
        }
        self.advance_interlocks();
        for id in self.actuator_ids() {
            match self.actuators[id.0].phase {
                Phase::Armed { owner, answer_by: Some(due), .. } if due <= now => {
                    self.stop_for(owner, id, StopReason::Timeout, due);
                }
                Phase::Held { until } if until <= now => self.stop_unattended(id, StopReason::RunEnd),
                Phase::Stopping { confirm_by } if confirm_by <= now => self.stop_overdue(id),
                _ => {}
            }
            self.report_if_due(id);
        }
    }

    /// The next thing to write, most urgent first. Call it until it gives `None`.
    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.poll_stop()
            .or_else(|| self.poll_discard())
            .or_else(|| self.poll_overdue())
            .or_else(|| self.poll_heartbeat())
            .or_else(|| self.poll_renewal())
    }

    fn poll_stop(&mut self) -> Option<Action> {
        let now = self.now;
        let index = self.actuators.iter().position(|row| row.write_stop_at.is_some_and(|at| at <= now))?;
        let row = &mut self.actuators[index];
        row.write_stop_at = Some(now + WRITE_RETRY);
        Some(Action::Stop(ActuatorId(index), row.epoch))
    }

    fn poll_discard(&mut self) -> Option<Action> {
        let index = self.actuators.iter_mut().position(|row| std::mem::take(&mut row.must_discard))?;
        Some(Action::Discard(ActuatorId(index)))
    }

    fn poll_overdue(&mut self) -> Option<Action> {
        let index = self.actuators.iter().position(|row| row.decided_by == DecidedBy::ReaderNow)?;
        let row = &mut self.actuators[index];
        row.decided_by = DecidedBy::Clock;
        Some(Action::AskReader(ActuatorId(index), row.epoch))
    }

    fn poll_heartbeat(&mut self) -> Option<Action> {
        let moving: ActuatorSet =
            self.actuator_ids().filter(|id| self.actuators[id.0].needs_guard()).collect();
        let guard = self.guard.as_mut()?;
        if moving == guard.told && (moving.is_empty() || self.now < guard.heartbeat_at) {
            return None;
        }
        guard.told = moving;
        guard.heartbeat_at = self.now + guard.interval;
        Some(Action::Heartbeat(moving))
    }

    fn poll_renewal(&mut self) -> Option<Action> {
        let now = self.now;
        let index = self.actuators.iter().position(|row| row.renew_at.is_some_and(|at| at <= now))?;
        let row = &mut self.actuators[index];
        row.renew_at = row.spec.keepalive.map(|every| now + every);
        Some(Action::Renew(ActuatorId(index), row.grant(now)?))
    }

    /// When [`Machine::advance`] must next be called. `None` while nothing is timed.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        let cuts = self.runs.iter().flatten().filter_map(|row| row.cut_at);
        let timers = self
            .actuators
            .iter()
            .flat_map(|row| [row.phase.ends_at(), row.write_stop_at, row.renew_at, row.unattended.report_at]);
        let heartbeat =
            self.guard.as_ref().filter(|guard| !guard.told.is_empty()).map(|guard| guard.heartbeat_at);
        let interlocks = self.interlocks.iter().flat_map(|row| [row.expires_at, row.clears_at]);
        cuts.chain(timers.chain(interlocks).flatten()).chain(heartbeat).min()
    }

    /// Whether waiting tasks should look again. Reading it clears it.
    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub(crate) fn actuators(&self) -> &[ActuatorRow] {
        &self.actuators
    }

    fn actuator_ids(&self) -> impl Iterator<Item = ActuatorId> + use<> {
        (0..self.actuators.len()).map(ActuatorId)
    }

    pub(crate) fn run_slots(&self) -> impl Iterator<Item = RunSlot> + use<> {
        (0..self.runs.len()).map(RunSlot)
    }
}
