//! The plain data that goes into the state machine or comes out of it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{InterlockId, InterlockSet};

/// Names one actuator of one [`Safety`](crate::Safety).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ActuatorId(pub(crate) usize);

/// What the operator has said about an actuator.
#[derive(Clone, Debug)]
pub struct ActuatorSpec {
    /// Its name in skills and reports.
    pub name: Arc<str>,
    /// The time allowed for a stop to be confirmed. A run is cut this long before its deadline.
    pub stop_budget: Duration,
    /// How long motion may go on after a clean run. Zero stops it when the run ends.
    pub hold: Duration,
    /// How often to call [`Wire::renew`](crate::Wire::renew) while it is armed or held.
    pub keepalive: Option<Duration>,
    /// Whether the device answers a stop. If not, a stop is reported as sent, never as confirmed.
    pub confirms: bool,
}

/// How an actuator's stops differ from the plain case. See [`Actuator::set_stop_rules`](crate::Actuator::set_stop_rules).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StopRules {
    /// What happens to a stop while the device is not believed to be moving.
    pub idle: IdleStop,
    /// How often an unconfirmed stop is repeated inside its budget, for a device that can miss one.
    pub repeat: Option<Duration>,
    /// Whether the link's reader has the last word on a stop whose budget is over. See
    /// [`Wire::stop_overdue`](crate::Wire::stop_overdue).
    pub reader_decides: bool,
}

/// What happens to a stop while the device is not believed to be moving, as when its link opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IdleStop {
    /// It is sent and confirmed, like any other.
    #[default]
    Confirm,
    /// It is sent, and no answer is awaited.
    Send,
    /// It is not sent.
    Skip,
}

/// What is known of a run when it begins.
#[derive(Clone, Debug)]
pub struct RunSpec {
    /// The run's id, by which it is cancelled and shown as an owner.
    pub id: Arc<str>,
    /// A run takes an actuator from one of lower priority.
    pub priority: i64,
    /// When the run must be over, its stops included. A run without one cannot arm.
    pub deadline: Option<Instant>,
    /// Taken when the run was accepted, which may be long before it begins.
    pub admission: Admission,
}

/// How often the e-stop had been released when a run was accepted. A run from before a release never arms (S8).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Admission(pub(crate) u64);

/// What the gate needs to know of one command.
#[derive(Clone, Copy, Debug)]
pub struct CommandSpec {
    /// The actuator is stopped at this time, unless the device has answered.
    pub answer_by: Instant,
    /// The interlocks that allow this command while they are tripped.
    pub allowed_by: InterlockSet,
    /// Tells the actuator's tools apart. Motion that an interlock does not allow ends with a stop, or with an
    /// answered command of the same tool that is resumable.
    pub tool: usize,
    /// Whether it may be sent again after a suspension, as a speed may and a relative move may not.
    pub is_resumable: bool,
    /// Whether it is being sent again after a suspension. It then belongs to the skill that first sent it, and not to
    /// a child that the run has entered since.
    pub is_repeat: bool,
}

impl CommandSpec {
    /// A command that no tripped interlock allows, and that is never sent again.
    pub fn new(answer_by: Instant) -> Self {
        Self {
            answer_by,
            allowed_by: InterlockSet::default(),
            tool: 0,
            is_resumable: false,
            is_repeat: false,
        }
    }
}

/// Counts an actuator's stops. A stop carries a higher epoch than every command before it, and the commands
/// that follow carry the stop's. A repeat of an unconfirmed stop keeps its epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// Permission to move, given with each command and each keepalive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The epoch of the actuator's last stop.
    pub epoch: Epoch,
    /// When the permission was given.
    pub now: Instant,
    /// No lease on the device may last beyond this.
    pub until: Instant,
}

/// Why a run was ended from outside. No skill can catch this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Only the time for its stops was left.
    Deadline,
    /// The operator, its caller or another run's stop cancelled it.
    Cancelled,
    /// A run of higher priority took this actuator.
    Preempted(ActuatorId),
    /// The e-stop was engaged.
    Estop,
    /// The runtime is ending.
    Shutdown,
    /// The link to this armed actuator was lost.
    LinkLost(ActuatorId),
    /// This armed device stopped by itself: its lease lapsed, or its own e-stop tripped.
    DeviceStopped(ActuatorId),
    /// This armed device announced a fault, which [`Safety::last_cause`](crate::Safety::last_cause) quotes.
    DeviceFault(ActuatorId),
    /// This actuator did not confirm a stop within its budget.
    StopUnconfirmed(ActuatorId),
    /// The guard process died while the run had an actuator armed.
    GuardLost,
    /// This interlock tripped. [`Run::trip`](crate::Run::trip) says why.
    Interlock(InterlockId),
}

impl Cut {
    /// The reason given for the stops that this cut causes.
    pub fn stop_reason(self) -> StopReason {
        match self {
            Self::Deadline => StopReason::Deadline,
            Self::Cancelled => StopReason::Cancelled,
            Self::Preempted(_) => StopReason::Preempted,
            Self::Estop => StopReason::Estop,
            Self::Shutdown => StopReason::Shutdown,
            Self::LinkLost(_) | Self::DeviceStopped(_) => StopReason::LinkLost,
            Self::Interlock(_) => StopReason::Interlock,
            Self::DeviceFault(_) | Self::StopUnconfirmed(_) | Self::GuardLost => StopReason::Error,
        }
    }
}

/// Why a run's actuator was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The run, or the child that commanded it, came to its end.
    RunEnd,
    /// The skill asked.
    Requested,
    /// See [`Cut::Deadline`].
    Deadline,
    /// A command was not answered in time.
    Timeout,
    /// A command, or the run, failed.
    Error,
    /// See [`Cut::Cancelled`].
    Cancelled,
    /// See [`Cut::Preempted`].
    Preempted,
    /// See [`Cut::Estop`].
    Estop,
    /// See [`Cut::Shutdown`].
    Shutdown,
    /// See [`Cut::LinkLost`] and [`Cut::DeviceStopped`].
    LinkLost,
    /// An interlock tripped.
    Interlock,
}

/// How a run, or a child of it, came to its own end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// With no error and no uncertain effect.
    Clean,
    /// In any other way.
    Failed,
}

/// What became of one stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StopReport {
    /// The actuator that was stopped.
    pub actuator: ActuatorId,
    /// Why it was stopped.
    pub reason: StopReason,
    /// Whether the device answered in time. `None` if no answer was awaited.
    pub confirmed: Option<bool>,
    /// When this run armed the actuator, if it did.
    pub armed_at: Option<Instant>,
    /// When the stop was due: the planned instant of a timer, or the instant of the event that caused it.
    pub due_at: Instant,
    /// When the wire had taken the whole stop, if it did.
    pub written_at: Option<Instant>,
    /// When `confirmed` became known.
    pub settled_at: Instant,
}

/// What an actuator is doing, as far as the runtime knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActuatorState {
    /// Stopped.
    Idle,
    /// Owned by a run, and taken to be moving.
    Armed,
    /// Left moving by a clean run, for the operator's hold time.
    Held,
    /// Told to stop, and still inside its budget.
    Stopping,
    /// Did not confirm its stop, so it may be moving. It takes no command until it confirms one.
    Faulted,
}

/// Why a command or a query was not sent.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The run has been cut.
    #[error("the run has been cut")]
    Cut(Cut),
    /// Another run, of the same or a higher priority, owns the actuator.
    #[error("another run owns it")]
    Busy,
    /// See [`ActuatorState::Faulted`].
    #[error("it has not confirmed its stop, and takes no command until it does")]
    Faulted,
    /// The link is down.
    #[error("its link is down")]
    Offline,
    /// The time by which the command was to be answered has passed.
    #[error("the command's time ran out before it could be sent")]
    TimedOut,
    /// The run has no deadline.
    #[error("the run has no deadline, so nothing would end its motion")]
    Unbounded,
    /// No guard process is running.
    #[error("the guard process is not running, so nothing would stop it if the runtime died")]
    Unguarded,
    /// An interlock has suspended the run. Try again after [`Run::resume`](crate::Run::resume).
    #[error("an interlock has suspended the run")]
    Suspended,
    /// An interlock has had no reading yet. Try again after [`Run::until_read`](crate::Run::until_read).
    #[error("an interlock has had no reading yet")]
    Unread,
    /// The journal could not record the arming.
    #[error("its arming could not be journalled: {0}")]
    Unrecorded(io::Error),
    /// The wire would not take the bytes.
    #[error("{0}")]
    Wire(io::Error),
}

/// A fixed table has no room left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the limit of {limit} {what} has been reached")]
pub struct Full {
    pub(crate) what: &'static str,
    pub(crate) limit: usize,
}
