//! The life of a stop: ordered, written, and then confirmed or faulted.

use std::time::{Duration, Instant};

use super::tables::{AwaitedStop, DecidedBy, Phase};
use super::{Machine, RunSlot};
use crate::{ActuatorId, Cut, Epoch, IdleStop, StopReason, StopReport};

/// How long past a stop's budget its link's reader is waited for. One that takes longer has hung.
const READER_GRACE: Duration = Duration::from_secs(1);

impl Machine {
    /// Ends a run, and stops all that it owns. The first cut is the one that counts.
    pub(crate) fn cut(&mut self, run: RunSlot, cut: Cut) {
        self.cut_as_of(run, cut, self.now);
    }

    pub(super) fn cut_as_of(&mut self, run: RunSlot, cut: Cut, due_at: Instant) {
        let Some(row) = self.runs[run.0].as_mut().filter(|row| row.cut.is_none()) else { return };
        row.cut = Some(cut);
        row.cut_at = None;
        self.has_changed = true;
        for id in self.actuator_ids() {
            self.release(run, id, cut.stop_reason(), due_at);
        }
    }

    /// Stops the actuator if `run` owns it, and drops any claim that `run` has to command it later.
    pub(super) fn release(&mut self, run: RunSlot, id: ActuatorId, reason: StopReason, due_at: Instant) {
        let row = &mut self.actuators[id.0];
        row.next_owner.take_if(|next_owner| *next_owner == run);
        row.reservation.take_if(|reservation| reservation.run == run);
        if row.owner() == Some(run) {
            self.stop_for(run, id, reason, due_at);
        }
    }

    /// Stops the actuator, and has the outcome reported to `run`.
    pub(super) fn stop_for(&mut self, run: RunSlot, id: ActuatorId, reason: StopReason, due_at: Instant) {
        let row = &mut self.actuators[id.0];
        let armed_at = match row.phase {
            Phase::Armed { since, .. } => Some(since),
            _ => None,
        };
        if !matches!(row.awaited_stops[run.0], Some(AwaitedStop::Pending { .. })) {
            row.awaited_stops[run.0] = Some(AwaitedStop::Pending { reason, armed_at, due_at });
        }
        // The last command of a clean run is still meant to arrive.
        row.must_discard |= row.keeps_on_abort && reason != StopReason::RunEnd;
        self.order_stop(id);
    }

    /// Starts a stop, unless one is under way or the operator wants none: while the device is idle, or at all.
    pub(super) fn order_stop(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        let is_at_rest = row.phase == Phase::Idle && !row.has_late_command;
        let treatment = if is_at_rest { row.rules.idle } else { IdleStop::Confirm };
        if row.keeps_on_abort {
            row.renew_at = None;
            self.settle(id, None);
        } else if row.linked_at.is_none() || treatment == IdleStop::Skip {
            row.stop_written_at = None;
            let confirmed = row.linked_at.is_none().then_some(false);
            self.settle(id, confirmed);
        } else {
            self.start_stop(id, treatment == IdleStop::Confirm);
        }
    }

    pub(super) fn start_stop(&mut self, id: ActuatorId, awaits_answer: bool) {
        let row = &mut self.actuators[id.0];
        if matches!(row.phase, Phase::Stopping { .. }) {
            return;
        }
        row.phase = Phase::Stopping { confirm_by: self.now + row.spec.stop_budget };
        row.decided_by = match (awaits_answer && row.spec.confirms, row.rules.reader_decides) {
            (false, _) => DecidedBy::Nobody,
            (true, false) => DecidedBy::Clock,
            (true, true) => DecidedBy::Reader,
        };
        row.epoch.0 += 1;
        row.stop_written_at = None;
        row.write_stop_at = Some(self.now);
        row.renew_at = None;
    }

    /// The time for a stop is up.
    pub(super) fn stop_overdue(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        if row.decided_by == DecidedBy::Reader {
            (row.decided_by, row.phase) =
                (DecidedBy::ReaderNow, Phase::Stopping { confirm_by: self.now + READER_GRACE });
        } else {
            self.settle(id, Some(false));
        }
    }

    /// The link's reader has read all that arrived within the budget of the stop of `epoch`, and found no answer.
    pub(crate) fn fail_stop(&mut self, id: ActuatorId, epoch: Epoch) {
        let row = &self.actuators[id.0];
        if matches!(row.phase, Phase::Stopping { .. }) && row.epoch == epoch {
            self.settle(id, Some(false));
        }
    }

    /// Sends the stop again now, if it is still unconfirmed.
    pub(crate) fn repeat_stop(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        row.write_stop_at = row.awaits_stop().then_some(self.now);
    }

    /// The wire took the whole stop, at `at`.
    pub(crate) fn stop_written(&mut self, id: ActuatorId, at: Instant) {
        let row = &mut self.actuators[id.0];
        row.stop_written_at.get_or_insert(at);
        row.write_stop_at = row.next_repeat(self.now);
        if row.decided_by == DecidedBy::Nobody {
            self.settle(id, None);
        }
    }

    /// The device has answered the stop of `epoch`. An answer to an earlier stop confirms nothing (S5).
    pub(crate) fn confirm_stop(&mut self, id: ActuatorId, epoch: Epoch) {
        let row = &mut self.actuators[id.0];
        if row.awaits_stop() && row.epoch == epoch {
            // A mailbox's task can hear the answer before the mailbox has been asked about the write again.
            row.stop_written_at.get_or_insert(self.now);
            self.settle(id, Some(true));
        }
    }

    /// Closes a stop, and reports it to the runs that wait for it. An unconfirmed one ends them.
    pub(super) fn settle(&mut self, id: ActuatorId, confirmed: Option<bool>) {
        let failed = confirmed == Some(false);
        let row = &mut self.actuators[id.0];
        // An actuator that was known to be stopped when its link went down still is.
        row.phase = if failed && row.phase != Phase::Idle { Phase::Faulted } else { Phase::Idle };
        row.has_unstopped_command &= failed;
        row.write_stop_at = row.awaits_stop().then_some(self.now);
        self.has_changed = true;

        let written_at = row.stop_written_at;
        let is_awaited =
            row.awaited_stops.iter().any(|awaited| matches!(awaited, Some(AwaitedStop::Pending { .. })));
        self.note_settled(id, confirmed, is_awaited);
        let settled_at = written_at.map_or(self.now, |at| at.max(self.now));
        for run in self.run_slots() {
            let awaited = &mut self.actuators[id.0].awaited_stops[run.0];
            let Some(AwaitedStop::Pending { reason, armed_at, due_at }) = *awaited else { continue };
            let report =
                StopReport { actuator: id, reason, confirmed, armed_at, due_at, written_at, settled_at };
            *awaited = Some(AwaitedStop::Settled(report));
            if failed {
                self.cut(run, Cut::StopUnconfirmed(id));
            }
        }
    }

    /// Whether a stop that `run` waits for is still open.
    pub(crate) fn has_pending_stop(&self, run: RunSlot) -> bool {
        self.actuators.iter().any(|row| matches!(row.awaited_stops[run.0], Some(AwaitedStop::Pending { .. })))
    }

    /// Takes one of `run`'s settled stops. There is room for one an actuator, so take them before each event
    /// that could start another.
    pub(crate) fn take_report(&mut self, run: RunSlot) -> Option<StopReport> {
        self.actuators.iter_mut().find_map(|row| {
            let Some(AwaitedStop::Settled(report)) = row.awaited_stops[run.0] else { return None };
            row.awaited_stops[run.0] = None;
            Some(report)
        })
    }
}
