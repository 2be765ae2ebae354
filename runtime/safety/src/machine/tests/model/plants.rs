//! Faults that the search must find. Each is planted from outside, by undoing what one line of the real code does, so
//! that code has no switch for it in any build.

use super::link::{Answer, Frame, Order, OrderKind};
use super::system::{Bounds, Step, System};
use crate::{ActuatorId, Admission};

#[derive(Clone, Copy, Debug)]
pub(super) enum Plant {
    /// A run is cut at its deadline, and not one stop budget before.
    NoTimeToStop,
    /// The firmware takes a late command for one of the present epoch.
    FirmwareIgnoresEpoch,
    /// The answer to an earlier stop confirms the present one.
    OldAnswerConfirms,
    /// A release of the e-stop is not counted.
    ReleaseIsForgotten,
    /// A good reading counts for ever.
    ReadingNeverExpires,
}

impl Plant {
    /// Each, with the promise that it breaks.
    pub(super) const ALL: [(Self, &str); 5] = [
        (Self::NoTimeToStop, "S2"),
        (Self::FirmwareIgnoresEpoch, "S3"),
        (Self::OldAnswerConfirms, "S5"),
        (Self::ReleaseIsForgotten, "S8"),
        (Self::ReadingNeverExpires, "S16"),
    ];

    /// Bounds within which it is found quickly.
    pub(super) fn bounds(self) -> Bounds {
        let (commands, faults) = match self {
            Self::NoTimeToStop => (1, 0),
            Self::OldAnswerConfirms => (0, 3),
            Self::FirmwareIgnoresEpoch | Self::ReleaseIsForgotten | Self::ReadingNeverExpires => (1, 1),
        };
        Bounds { commands, faults, deadline: 3 }
    }

    /// [`System::take`], with the fault.
    pub(super) fn take(self, system: &mut System, step: Step) {
        let machine = &mut system.world.machine;
        match (self, step) {
            (Self::NoTimeToStop, _) => {
                machine.runs.iter_mut().flatten().for_each(|run| run.cut_at = run.cut_at.and(run.deadline));
            }
            (Self::FirmwareIgnoresEpoch, Step::Late { device, index }) => {
                let frame = &mut system.links[device].held_up[index];
                if let Frame::Order(Order { kind: OrderKind::Command { epoch, .. }, .. }) = frame {
                    *epoch = machine.actuators[device].epoch;
                }
            }
            (Self::OldAnswerConfirms, Step::Late { device, index }) => {
                if let Frame::Answer(Answer::Stopped { next_epoch, .. }) = system.links[device].held_up[index]
                    && next_epoch < machine.actuators[device].epoch
                {
                    machine.confirm_stop(ActuatorId(device), machine.actuators[device].epoch);
                }
            }
            (Self::ReleaseIsForgotten, _) => machine.admission = Admission::default(),
            (Self::ReadingNeverExpires, _) => machine.interlocks[0].expires_at = None,
            (Self::FirmwareIgnoresEpoch | Self::OldAnswerConfirms, _) => {}
        }
        system.take(step);
    }
}
