//! What the machine remembers of each actuator and each run.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::motion::Motion;
use super::suspension::{Reservation, Suspension};
use super::unattended::Unattended;
use crate::{
    ActuatorId, ActuatorSpec, ActuatorState, Admission, Cut, Epoch, Grant, StopReason, StopReport, StopRules,
    Trip,
};

pub(crate) const MAX_ACTUATORS: usize = u64::BITS as usize;

/// The least pause between repeats of an unconfirmed stop, so that they do not swamp a slow link.
const MIN_REPEAT_INTERVAL: Duration = Duration::from_millis(100);
/// After this long, the pause between repeats grows.
const BACK_OFF_AFTER: Duration = Duration::from_secs(1);
/// The device may be moving, so it is never left alone for longer than this.
const MAX_REPEAT_INTERVAL: Duration = Duration::from_secs(2);

/// A run's place in the table. It is used again once the run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunSlot(pub(crate) usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ActuatorSet(u64);

impl ActuatorSet {
    pub(crate) fn insert(&mut self, id: ActuatorId) {
        self.0 |= 1 << id.0;
    }

    pub(crate) fn contains(self, id: ActuatorId) -> bool {
        self.0 & (1 << id.0) != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl FromIterator<ActuatorId> for ActuatorSet {
    fn from_iter<I: IntoIterator<Item = ActuatorId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

/// [`ActuatorState`], with what each state has to remember.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    Armed {
        owner: RunSlot,
        since: Instant,
        /// The deadline under which the last command was given.
        until: Instant,
        /// Set while a command is unanswered.
        answer_by: Option<Instant>,
    },
    Held {
        until: Instant,
    },
    Stopping {
        confirm_by: Instant,
    },
    Faulted,
}

impl Phase {
    /// When the phase ends unless something else ends it first.
    pub(super) fn ends_at(self) -> Option<Instant> {
        match self {
            Self::Idle | Self::Faulted => None,
            Self::Armed { answer_by, .. } => answer_by,
            Self::Held { until } => Some(until),
            Self::Stopping { confirm_by } => Some(confirm_by),
        }
    }
}

/// Who decides that a stop has had no answer within its budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DecidedBy {
    /// No answer is awaited, so the stop is over once it is written.
    Nobody,
    Clock,
    /// The link's reader is to be asked when the budget ends.
    Reader,
    /// The budget has ended, and the reader is to be asked now.
    ReaderNow,
}

/// A stop whose outcome is to be reported to a run.
#[derive(Clone, Copy, Debug)]
pub(super) enum AwaitedStop {
    Pending { reason: StopReason, armed_at: Option<Instant>, due_at: Instant },
    Settled(StopReport),
}

#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub(crate) struct ActuatorRow {
    pub(crate) spec: ActuatorSpec,
    pub(crate) rules: StopRules,
    /// It takes no stop, so it is idle as soon as its run lets it go.
    pub(crate) keeps_on_abort: bool,
    /// See [`Action::Discard`](super::Action::Discard).
    pub(super) must_discard: bool,
    /// When the link came up. `None` while it is down.
    pub(crate) linked_at: Option<Instant>,
    pub(super) phase: Phase,
    /// It has been commanded, and no stop has succeeded since. This is only reported.
    pub(crate) has_unstopped_command: bool,
    /// See [`Actuator::set_late_command`](crate::Actuator::set_late_command).
    pub(crate) has_late_command: bool,
    pub(super) epoch: Epoch,
    /// When the stop of this epoch first went out whole.
    pub(super) stop_written_at: Option<Instant>,
    pub(super) write_stop_at: Option<Instant>,
    /// Applies to the stop of this epoch.
    pub(super) decided_by: DecidedBy,
    pub(super) renew_at: Option<Instant>,
    /// The run that took this actuator by priority, and gets it once it has stopped.
    pub(super) next_owner: Option<RunSlot>,
    pub(super) reservation: Option<Reservation>,
    /// What it is doing while it is armed or held, and was doing if it is reserved.
    pub(super) motion: Motion,
    pub(super) unattended: Unattended,
    /// Indexed by run slot.
    pub(super) awaited_stops: Vec<Option<AwaitedStop>>,
}

impl ActuatorRow {
    pub(crate) fn new(spec: ActuatorSpec, max_runs: usize) -> Self {
        assert!(spec.keepalive != Some(Duration::ZERO), "a keepalive interval is above zero");
        Self {
            spec,
            rules: StopRules::default(),
            keeps_on_abort: false,
            must_discard: false,
            linked_at: None,
            phase: Phase::Idle,
            has_unstopped_command: false,
            has_late_command: false,
            epoch: Epoch::default(),
            stop_written_at: None,
            write_stop_at: None,
            decided_by: DecidedBy::Clock,
            renew_at: None,
            next_owner: None,
            reservation: None,
            motion: Motion::AT_REST,
            unattended: Unattended::default(),
            awaited_stops: vec![None; max_runs],
        }
    }

    pub(crate) fn state(&self) -> ActuatorState {
        match self.phase {
            Phase::Idle => ActuatorState::Idle,
            Phase::Armed { .. } => ActuatorState::Armed,
            Phase::Held { .. } => ActuatorState::Held,
            Phase::Stopping { .. } => ActuatorState::Stopping,
            Phase::Faulted => ActuatorState::Faulted,
        }
    }

    pub(crate) fn is_in_doubt(&self) -> Option<bool> {
        match self.phase {
            Phase::Faulted => Some(true),
            Phase::Stopping { .. } if !self.has_late_command => None,
            _ => Some(self.has_late_command),
        }
    }

    pub(crate) fn owner(&self) -> Option<RunSlot> {
        match self.phase {
            Phase::Armed { owner, .. } => Some(owner),
            _ => None,
        }
    }

    pub(crate) fn reserved_for(&self) -> Option<RunSlot> {
        self.reservation.map(|reservation| reservation.run)
    }

    /// Its owner, or the suspended run that keeps it.
    pub(crate) fn assigned_to(&self) -> Option<RunSlot> {
        self.owner().or(self.reserved_for())
    }

    /// Whether `run` has it armed, and it needs a stop.
    pub(super) fn is_moved_by(&self, run: RunSlot) -> bool {
        self.owner() == Some(run) && !self.keeps_on_abort
    }

    /// The deadline under which `run` last commanded it, if it is still assigned to that run.
    pub(super) fn deadline_for(&self, run: RunSlot) -> Option<Instant> {
        let until = match self.phase {
            Phase::Armed { until, .. } => until,
            _ => self.reservation?.until,
        };
        (self.assigned_to() == Some(run)).then_some(until)
    }

    /// The stop that has gone out and that an answer from the device would confirm.
    pub(crate) fn pending_stop(&self) -> Option<Epoch> {
        (self.awaits_stop() && self.stop_written_at.is_some()).then_some(self.epoch)
    }

    /// Whether a stop is due that the wire has not yet taken. Nothing else may be written until it has.
    pub(crate) fn owes_stop(&self) -> bool {
        self.awaits_stop() && self.stop_written_at.is_none()
    }

    pub(super) fn awaits_stop(&self) -> bool {
        self.linked_at.is_some() && matches!(self.phase, Phase::Stopping { .. } | Phase::Faulted)
    }

    /// Whether it may be moving, and there is a link by which to stop it.
    pub(super) fn needs_guard(&self) -> bool {
        self.linked_at.is_some() && self.phase != Phase::Idle && !self.keeps_on_abort
    }

    /// The permission under which it moves, if it has one.
    pub(super) fn grant(&self, now: Instant) -> Option<Grant> {
        let until = match self.phase {
            Phase::Armed { until, .. } => until,
            Phase::Held { until } => until + self.spec.stop_budget,
            Phase::Idle | Phase::Stopping { .. } | Phase::Faulted => return None,
        };
        Some(Grant { epoch: self.epoch, now, until })
    }

    /// When to send the stop of this epoch again, if it has just been written and stays unconfirmed.
    pub(super) fn next_repeat(&self, now: Instant) -> Option<Instant> {
        if self.phase != Phase::Faulted {
            return self.rules.repeat.map(|every| now + every);
        }
        let unconfirmed_for = now.saturating_duration_since(self.stop_written_at?);
        let backed_off = unconfirmed_for.saturating_sub(BACK_OFF_AFTER).min(MAX_REPEAT_INTERVAL);
        Some(now + self.spec.stop_budget.max(MIN_REPEAT_INTERVAL).max(backed_off))
    }
}

#[derive(Clone, Debug)]
pub(super) struct RunRow {
    pub(super) priority: i64,
    pub(super) admission: Admission,
    /// The earliest deadline of the run and of the children that it is inside.
    pub(super) deadline: Option<Instant>,
    /// The deadline, less the time for the stops. `None` once the run has been cut.
    pub(super) cut_at: Option<Instant>,
    pub(super) cut: Option<Cut>,
    /// The trip behind a [`Cut::Interlock`].
    pub(super) cut_by: Option<Trip>,
    pub(super) suspension: Option<Suspension>,
    /// What the innermost [`Scope`](super::Scope) has commanded.
    pub(super) commanded: ActuatorSet,
    pub(super) has_armed: bool,
}
