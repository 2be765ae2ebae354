//! Links, devices and the guard, as they come and go.

use std::time::Duration;

use super::tables::{AwaitedStop, Phase};
use super::{ActuatorSet, GuardView, Machine, RunSlot};
use crate::{ActuatorId, Cut};

impl Machine {
    /// A link has opened. Nothing is known of the device, so it is stopped before it takes any command.
    pub(crate) fn link_up(&mut self, id: ActuatorId) {
        if self.actuators[id.0].linked_at.is_some() {
            self.link_down(id);
        }
        let row = &mut self.actuators[id.0];
        (row.linked_at, row.has_late_command) = (Some(self.now), false);
        self.note_link_opened(id);
        self.order_stop(id);
    }

    /// A link is gone. An actuator that was not known to be stopped is faulted.
    pub(crate) fn link_down(&mut self, id: ActuatorId) {
        self.interrupt(id, Cut::LinkLost(id));
        let row = &mut self.actuators[id.0];
        (row.linked_at, row.next_owner) = (None, None);
        if row.has_late_command {
            // A shutdown has failed no stop, and the command's run has already reported it as uncertain.
            row.unattended.is_reported |= self.shut_down && row.phase == Phase::Idle;
            self.note_late_command(id);
            self.assume_moving(id);
        }
        self.settle(id, Some(false));
    }

    /// Ends the actuator's motion, and with it the run that owns it or has it reserved.
    pub(crate) fn interrupt(&mut self, id: ActuatorId, cut: Cut) {
        match self.actuators[id.0].phase {
            Phase::Armed { owner, .. } => self.cut(owner, cut),
            Phase::Held { .. } => self.interrupt_hold(id, cut),
            Phase::Idle | Phase::Stopping { .. } | Phase::Faulted => {
                self.concerned_run(id, cut).into_iter().for_each(|run| self.cut(run, cut));
            }
        }
    }

    /// Whether [`Machine::interrupt`] would do anything.
    pub(crate) fn can_interrupt(&self, id: ActuatorId, cut: Cut) -> bool {
        matches!(self.actuators[id.0].phase, Phase::Armed { .. } | Phase::Held { .. })
            || self.concerned_run(id, cut).is_some()
    }

    /// The run that `cut` ends although the actuator is not armed.
    fn concerned_run(&self, id: ActuatorId, cut: Cut) -> Option<RunSlot> {
        self.actuators[id.0].reserved_for().or_else(|| self.run_awaiting_stop(id, cut))
    }

    /// A fault may be read only after the stop that followed it was written. It is then the concern of the run that
    /// waits for that stop.
    fn run_awaiting_stop(&self, id: ActuatorId, cut: Cut) -> Option<RunSlot> {
        let has_moved = |run: &RunSlot| {
            matches!(
                self.actuators[id.0].awaited_stops[run.0],
                Some(AwaitedStop::Pending { armed_at: Some(_), .. })
            )
        };
        self.run_slots()
            .find(|run| cut == Cut::DeviceFault(id) && has_moved(run) && self.cut_of(*run).is_none())
    }

    /// A guard is running, and wants a heartbeat every `interval` while anything may be moving.
    pub(crate) fn guard_up(&mut self, interval: Duration) {
        assert!(!interval.is_zero(), "a heartbeat interval is above zero");
        self.guard = Some(GuardView { told: ActuatorSet::default(), interval, heartbeat_at: self.now });
    }

    /// The guard is gone, so nothing may go on moving (S6).
    pub(crate) fn guard_down(&mut self) {
        self.guard = None;
        for id in self.actuator_ids() {
            self.interrupt(id, Cut::GuardLost);
        }
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }
}
