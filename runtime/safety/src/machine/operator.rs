//! The operator's orders, which concern every run and every actuator.

use super::Machine;
use super::tables::Phase;
use crate::{ActuatorId, ActuatorState, Admission, Cut, IdleStop, StopReason};

impl Machine {
    /// Ends every run that has armed an actuator or is suspended, stops every actuator, and lets none arm (S8).
    pub(crate) fn engage_estop(&mut self) {
        self.estop = true;
        for run in self.run_slots() {
            if self.runs[run.0].as_ref().is_some_and(|row| row.has_armed || row.suspension.is_some()) {
                self.cut(run, Cut::Estop);
            }
        }
        self.actuator_ids().for_each(|id| self.stop_unattended(id, StopReason::Estop));
    }

    pub(crate) fn release_estop(&mut self) -> bool {
        let may_release = self.estop_interlock().is_none();
        if may_release && std::mem::take(&mut self.estop) {
            self.admission.0 += 1;
        }
        may_release
    }

    pub(crate) fn is_estopped(&self) -> bool {
        self.estop
    }

    pub(crate) fn admit(&self) -> Admission {
        self.admission
    }

    /// Cancels every run, and stops every actuator, armed or not.
    pub(crate) fn stop_all(&mut self) {
        self.run_slots().for_each(|run| self.cut(run, Cut::Cancelled));
        self.actuator_ids().for_each(|id| self.stop_unattended(id, StopReason::Requested));
    }

    /// Takes over a command of an earlier process, unless the actuator has been stopped since.
    pub(crate) fn inherit_command(&mut self, name: &str) {
        for row in self.actuators.iter_mut().filter(|row| *row.spec.name == *name) {
            row.has_unstopped_command |= row.linked_at.is_none() || row.phase != Phase::Idle;
        }
    }

    /// Takes an idle actuator to be moving, until it confirms a stop.
    pub(crate) fn assume_moving(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        if row.phase == Phase::Idle && !row.keeps_on_abort {
            row.phase = Phase::Faulted;
            if row.linked_at.is_some() {
                self.order_stop(id);
            }
        }
    }

    /// Stops the actuator once more, unless that would disturb a run. Returns whether it did.
    ///
    /// The caller has reason to doubt that it is idle, so the stop is sent even where an idle one would be skipped.
    pub(crate) fn stop_if_idle(&mut self, id: ActuatorId) -> bool {
        self.stop_idle_one(id, self.actuators[id.0].rules.idle == IdleStop::Confirm)
    }

    /// As [`Machine::stop_if_idle`], after a command that came late. That is no stop at rest, so it must be confirmed (S5).
    pub(crate) fn stop_after_late_command(&mut self, id: ActuatorId) {
        self.note_late_command(id);
        self.stop_idle_one(id, true);
    }

    pub(crate) fn set_late_command(&mut self, id: ActuatorId, has_late_command: bool) {
        let row = &mut self.actuators[id.0];
        (row.has_late_command, self.has_changed) = (has_late_command && !row.keeps_on_abort, true);
    }

    /// Whatever it has confirmed so far, a command may have set it moving since.
    pub(super) fn note_late_command(&mut self, id: ActuatorId) {
        let row = &mut self.actuators[id.0];
        row.has_unstopped_command = !row.keeps_on_abort;
    }

    fn stop_idle_one(&mut self, id: ActuatorId, awaits_answer: bool) -> bool {
        let row = &self.actuators[id.0];
        let is_idle = row.state() == ActuatorState::Idle && row.linked_at.is_some() && !row.keeps_on_abort;
        if is_idle {
            self.start_stop(id, awaits_answer);
        }
        is_idle
    }

    /// [`Machine::stop_all`], and cancels each run that begins before [`Machine::wake_up`], so that the process
    /// can be put to sleep with nothing moving.
    pub(crate) fn fall_asleep(&mut self) {
        self.is_asleep = true;
        self.stop_all();
    }

    pub(crate) fn wake_up(&mut self) {
        self.is_asleep = false;
    }

    /// Cuts every run, present and future, and stops what is moving.
    pub(crate) fn shut_down(&mut self) {
        self.shut_down = true;
        self.has_changed = true;
        self.run_slots().for_each(|run| self.cut(run, Cut::Shutdown));
        self.actuator_ids().for_each(|id| self.interrupt(id, Cut::Shutdown));
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.shut_down
    }
}
