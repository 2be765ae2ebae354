//! What happens to an actuator while no run is responsible for it: holds and incidents. Also the interlocks' changes.

use crate::machine::Machine;
use crate::{ActuatorId, Cut, InterlockId, Safety, StopReport, Trip};

/// The motion of one actuator that a clean run has left. It is open until its stop is confirmed, it becomes an
/// [`Incident`], or another run takes the actuator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The actuator.
    pub actuator: ActuatorId,
    pub(crate) number: u64,
}

/// An event for the host to record. Each [`Hold`] is closed by exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The hold is over, and leaves nothing to record.
    HoldClosed(Hold),
    /// Something has gone wrong, and no run will tell of it.
    Incident(Incident),
    /// An interlock has tripped. Of several trips before this is taken, it gives the first.
    InterlockTripped {
        /// The trip.
        trip: Trip,
        /// Whether it has engaged the e-stop. If so, engage the [`Latch`](crate::Latch).
        engaged_estop: bool,
    },
    /// That interlock lets its actuators move again.
    InterlockCleared(InterlockId),
}

/// A stop that was not confirmed with no run waiting for it, or a hold that a fault has ended.
///
/// An actuator that stays faulted makes no further incident, however often it is told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    /// What became of the stop.
    pub stop: StopReport,
    /// The hold that this closes.
    pub hold: Option<Hold>,
    /// The fault that ended the hold early.
    pub interruption: Option<Cut>,
}

impl Safety {
    /// Waits until [`Safety::take_notice`] has something to give.
    pub async fn until_notice(&self) {
        self.shared.wait_until(Machine::has_notice).await;
    }

    /// The oldest notice that has not been taken.
    pub fn take_notice(&self) -> Option<Notice> {
        self.shared.step(|state| state.machine.take_notice())
    }

    /// Whether the hold has yet to be closed.
    pub fn is_open(&self, hold: Hold) -> bool {
        self.shared.step(|state| state.machine.is_open(hold))
    }

    /// Stops the actuator, unless the hold is closed.
    pub fn cancel_hold(&self, hold: Hold) {
        self.shared.step(|state| state.machine.cancel_hold(hold));
    }
}
