//! What a trip does to a run: it is cut, or it is suspended until the interlock has cleared (S16).
//!
//! The machine never starts anything again. It keeps a suspended run's actuators reserved, and the run then sends
//! its commands through the gate once more.

use std::time::Instant;

use super::tables::Phase;
use super::{Machine, RunSlot};
use crate::{ActuatorId, Cut, InterlockId, InterlockSet, Refusal, StopReason, Trip};

#[derive(Clone, Copy, Debug)]
pub(super) struct Suspension {
    /// The trip with which it began.
    pub(super) trip: Trip,
    /// The interlocks that have yet to clear.
    pub(super) awaited: InterlockSet,
    /// The actuator that the run is waiting to command, and the interlocks over that command.
    pub(super) command: Option<(ActuatorId, InterlockSet)>,
}

/// A stopped actuator that a run keeps, to command it again after its suspension.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reservation {
    pub(super) run: RunSlot,
    /// The deadline under which the motion was commanded.
    pub(super) until: Instant,
}

impl Machine {
    pub(crate) fn cut_by_trip(&mut self, run: RunSlot, trip: Trip) {
        if self.cut_of(run).is_none() {
            self.run_mut(run).cut_by = Some(trip);
            self.cut_as_of(run, Cut::Interlock(trip.interlock), trip.at);
        }
    }

    /// Stops all that the run has moving, until the interlock of `trip` clears. An actuator that takes no stop is
    /// left as it is.
    pub(super) fn suspend(&mut self, run: RunSlot, trip: Trip) {
        if self.actuators.iter().any(|row| row.is_moved_by(run) && !row.motion.is_resumable) {
            return self.cut_by_trip(run, trip);
        }
        for id in self.actuator_ids() {
            let row = &mut self.actuators[id.0];
            if let Phase::Armed { until, .. } = row.phase
                && row.is_moved_by(run)
            {
                row.reservation = Some(Reservation { run, until });
                self.stop_for(run, id, StopReason::Interlock, trip.at);
            }
        }
        let begun = Suspension { trip, awaited: InterlockSet::default(), command: None };
        self.run_mut(run).suspension.get_or_insert(begun).awaited.insert(trip.interlock);
        self.has_changed = true;
    }

    /// A suspended run sends nothing. `interlocks` are those over the command that it wanted to send to `id`.
    pub(super) fn refuse_if_suspended(
        &mut self,
        run: RunSlot,
        id: ActuatorId,
        interlocks: InterlockSet,
    ) -> Result<(), Refusal> {
        let Some(suspension) = &mut self.run_mut(run).suspension else { return Ok(()) };
        suspension.command = Some((id, interlocks));
        Err(Refusal::Suspended)
    }

    pub(super) fn has_waiting_command_under(&self, run: RunSlot, id: InterlockId) -> bool {
        self.runs[run.0]
            .as_ref()
            .and_then(|row| row.suspension?.command)
            .is_some_and(|(_, interlocks)| interlocks.contains(id))
    }

    /// Whether the run is suspended, and would command the actuator afterwards.
    pub(super) fn waits_to_command(&self, run: RunSlot, id: ActuatorId) -> bool {
        self.runs[run.0].as_ref().and_then(|row| row.suspension).is_some_and(|suspension| {
            self.actuators[id.0].reserved_for() == Some(run)
                || suspension.command.is_some_and(|(commanded, _)| commanded == id)
        })
    }

    /// Cuts each run of lower priority that waits to command the actuator. This is done even if `run` must wait too, and
    /// may never send its command: the other must not start again after it has been overruled (S7).
    pub(super) fn preempt_waiting_runs(&mut self, run: RunSlot, id: ActuatorId) {
        for other in self.run_slots() {
            if self.waits_to_command(other, id) && self.run_mut(other).priority < self.run_mut(run).priority {
                self.cut(other, Cut::Preempted(id));
            }
        }
    }

    pub(super) fn stop_waiting_for(&mut self, id: InterlockId) {
        for suspension in self.runs.iter_mut().flatten().filter_map(|row| row.suspension.as_mut()) {
            suspension.awaited.remove(id);
        }
    }

    /// The run has no more to do, so it has nothing to wait for and nothing to command again.
    pub(super) fn abandon_resumption(&mut self, run: RunSlot) {
        for row in &mut self.actuators {
            row.reservation.take_if(|reservation| reservation.run == run);
        }
        if let Some(Suspension { awaited, command, .. }) = &mut self.run_mut(run).suspension {
            (*awaited, *command) = Default::default();
        }
    }

    /// Ends the run's suspension, if all that it waits for has cleared. Returns whether it may go on.
    pub(crate) fn resume(&mut self, run: RunSlot) -> bool {
        let row = self.run_mut(run);
        if row.cut.is_some() || row.suspension.is_some_and(|suspension| !suspension.awaited.is_empty()) {
            return false;
        }
        row.suspension = None;
        self.has_changed = true;
        true
    }

    /// The trip that has suspended the run. It stays after a cut, for the run's record.
    pub(crate) fn suspended_by(&self, run: RunSlot) -> Option<Trip> {
        Some(self.runs[run.0].as_ref()?.suspension?.trip)
    }

    /// The trip behind the run's [`Cut::Interlock`].
    pub(crate) fn cut_by(&self, run: RunSlot) -> Option<Trip> {
        self.runs[run.0].as_ref()?.cut_by
    }
}
