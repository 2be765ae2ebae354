//! Holds, and stops that no run waits for. Whatever goes wrong with them becomes an [`Incident`], once (S14).

use std::time::{Duration, Instant};

use super::tables::Phase;
use super::{ActuatorSet, Machine};
use crate::{ActuatorId, Cut, Hold, Incident, Notice, StopReason, StopReport};

/// How many notices wait to be taken. Beyond this the oldest goes, which only happens if nobody takes any.
pub(super) const MAX_NOTICES: usize = 256;
/// How long a device whose link has just opened has to confirm a stop, before that is an incident. It may be booting.
const BOOT_TIME: Duration = Duration::from_secs(5);
/// The same, if the operator has asked for a stop. Many devices lose the first bytes that they are sent.
pub(crate) const FIRST_BYTES_TIME: Duration = Duration::from_secs(1);

/// What is known of an actuator since its last good stop, apart from what runs know.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Unattended {
    /// The hold whose stop is not confirmed yet.
    pub(super) hold: Option<Hold>,
    /// The fault that ended that hold early.
    pub(super) interruption: Option<Cut>,
    /// Why it was told to stop, and when.
    pub(super) order: Option<(StopReason, Instant)>,
    /// When a link opened, on which no stop has been confirmed yet.
    pub(super) opened_at: Option<Instant>,
    /// When its fault becomes an incident, unless it confirms a stop first.
    pub(super) report_at: Option<Instant>,
    /// Whether a run or an incident has told of its fault.
    pub(super) is_reported: bool,
}

impl Machine {
    /// Gives each of `held` its [`Hold`], and returns the number that they share.
    pub(super) fn open_holds(&mut self, held: ActuatorSet) -> u64 {
        self.hold_count += 1;
        for actuator in self.actuator_ids().filter(|id| held.contains(*id)) {
            let hold = Some(Hold { actuator, number: self.hold_count });
            self.actuators[actuator.0].unattended = Unattended { hold, ..Unattended::default() };
        }
        self.hold_count
    }

    /// Closes the actuator's hold, if it has one. It has stopped, or a run is responsible for it from now on.
    pub(super) fn close_hold(&mut self, id: ActuatorId) {
        if let Some(hold) = self.actuators[id.0].unattended.hold.take() {
            self.post(Notice::HoldClosed(hold));
        }
    }

    pub(crate) fn is_open(&self, hold: Hold) -> bool {
        self.actuators[hold.actuator.0].unattended.hold == Some(hold)
    }

    /// Ends a hold before its time, unless it is over.
    pub(crate) fn cancel_hold(&mut self, hold: Hold) {
        if self.is_open(hold) {
            self.stop_unattended(hold.actuator, StopReason::Cancelled);
        }
    }

    pub(super) fn interrupt_hold(&mut self, id: ActuatorId, cut: Cut) {
        self.actuators[id.0].unattended.interruption = (cut != Cut::Shutdown).then_some(cut);
        self.stop_unattended(id, cut.stop_reason());
    }

    /// Starts a stop for which no run need be waiting.
    pub(super) fn stop_unattended(&mut self, id: ActuatorId, reason: StopReason) {
        self.actuators[id.0].unattended.order.get_or_insert((reason, self.now));
        self.order_stop(id);
    }

    pub(super) fn note_link_opened(&mut self, id: ActuatorId) {
        self.actuators[id.0].unattended.opened_at.get_or_insert(self.now);
    }

    /// A stop has been settled. `is_awaited` is whether a run hears of that.
    pub(super) fn note_settled(&mut self, id: ActuatorId, confirmed: Option<bool>, is_awaited: bool) {
        let row = &mut self.actuators[id.0];
        let known = &mut row.unattended;
        if confirmed != Some(false) {
            if known.interruption.is_some() {
                self.report(id, confirmed);
            }
            self.close_hold(id);
            self.actuators[id.0].unattended = Unattended::default();
        } else if row.phase != Phase::Faulted || known.is_reported {
            // It is known to be stopped, or its fault has been reported already.
        } else if is_awaited {
            (known.is_reported, known.report_at, known.interruption) = (true, None, None);
            self.close_hold(id);
        } else {
            let grace = if known.order.is_some() { FIRST_BYTES_TIME } else { BOOT_TIME };
            known.report_at = Some(known.opened_at.map_or(self.now, |at| at + grace));
            self.report_if_due(id);
        }
    }

    pub(super) fn report_if_due(&mut self, id: ActuatorId) {
        if self.actuators[id.0].unattended.report_at.is_some_and(|at| at <= self.now) {
            self.report(id, Some(false));
        }
    }

    fn report(&mut self, actuator: ActuatorId, confirmed: Option<bool>) {
        let row = &mut self.actuators[actuator.0];
        let reported = Unattended { is_reported: true, ..Unattended::default() };
        let Unattended { hold, interruption, order, opened_at, .. } =
            std::mem::replace(&mut row.unattended, reported);
        let (reason, due_at) = order.unwrap_or((StopReason::Requested, opened_at.unwrap_or(self.now)));
        let (written_at, settled_at) = (row.stop_written_at, self.now);
        let stop = StopReport { actuator, reason, confirmed, armed_at: None, due_at, written_at, settled_at };
        self.post(Notice::Incident(Incident { stop, hold, interruption }));
    }

    fn post(&mut self, notice: Notice) {
        if self.notices.len() == MAX_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back(notice);
        self.has_changed = true;
    }

    pub(crate) fn has_notice(&self) -> bool {
        !self.notices.is_empty() || self.interlocks.iter().any(|row| row.has_notice())
    }

    pub(crate) fn take_notice(&mut self) -> Option<Notice> {
        self.take_interlock_notice().or_else(|| self.notices.pop_front())
    }
}
