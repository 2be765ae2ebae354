//! Interlocks: conditions of the operator's, without which an actuator does not move (S16).
//!
//! This crate reads no sensor. A reader evaluates each reading and reports its [`Verdict`]. A good one counts only
//! until its age limit, so a reader that hangs causes a trip.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::shared::Shared;
use crate::{ActuatorId, Full, Safety};

/// Names one interlock of one [`Safety`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InterlockId(pub(crate) usize);

/// What the operator has said about an interlock.
#[derive(Clone, Debug)]
pub struct InterlockSpec {
    /// Its name in errors and reports.
    pub name: Arc<str>,
    /// The actuators that may move only while it is satisfied.
    pub blocks: Vec<ActuatorId>,
    /// How long a reading counts. With `None` it counts until the next report, for a sensor that sends only changes.
    pub max_age: Option<Duration>,
    /// What a trip does to a run.
    pub on_trip: OnTrip,
}

/// What a trip does to a run that has a blocked actuator, or that tries to command one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTrip {
    /// The run is cut.
    End,
    /// The run is cut, and the e-stop is engaged, even if nothing was moving.
    Estop,
    /// All that the run has moving is stopped, and the run is suspended. It is cut instead if some of that motion
    /// is not [resumable](crate::CommandSpec::is_resumable).
    Wait {
        /// How long the interlock must be satisfied without a break before anything moves again.
        clear: Duration,
    },
}

/// What a reader has made of one reading. The text is for the [`Trip`] to quote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The reading meets the condition.
    Satisfied,
    /// This reading does not.
    Violated(&'a str),
    /// The reading settles nothing, for this reason.
    Unreadable(&'a str),
    /// The sensor's link is gone, for this reason.
    LinkLost(&'a str),
}

/// Why an interlock tripped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TripCause {
    /// See [`Verdict::Violated`].
    Violated,
    /// See [`Verdict::Unreadable`].
    Unreadable,
    /// See [`Verdict::LinkLost`].
    LinkLost,
    /// Its last reading reached the age limit.
    Stale,
    /// It has never had a reading, and a command has waited for one in vain.
    Missing,
}

/// One trip of one interlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trip {
    /// The interlock.
    pub interlock: InterlockId,
    /// Why it tripped.
    pub cause: TripCause,
    /// The text of the [`Verdict`]. Empty if the cause is the lack of a reading.
    pub quote: Quote,
    /// When it tripped. For a run that tried to move later, when it tried.
    pub at: Instant,
}

/// A short text that is stored in place, so that a trip allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Quote {
    bytes: [u8; Self::MAX_BYTES],
    length: usize,
}

impl Quote {
    /// A longer text is cut, and ends with `…`.
    pub const MAX_BYTES: usize = 120;

    pub(crate) fn new(text: &str) -> Self {
        let ending = if text.len() > Self::MAX_BYTES { "…" } else { "" };
        let kept = &text[..text.floor_char_boundary(Self::MAX_BYTES - ending.len())];
        let mut quote = Self { bytes: [0; _], length: kept.len() + ending.len() };
        quote.bytes[..kept.len()].copy_from_slice(kept.as_bytes());
        quote.bytes[kept.len()..quote.length].copy_from_slice(ending.as_bytes());
        quote
    }
}

impl Deref for Quote {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).expect("it was cut between characters")
    }
}

impl fmt::Debug for Quote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(formatter)
    }
}

/// Whether an interlock lets its actuators move. Only a clear one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterlockState {
    /// It has had no reading yet.
    Unread,
    /// It has a fresh reading that satisfies it.
    Clear,
    /// It has tripped.
    Tripped,
    /// It is satisfied again, but not yet for as long as [`OnTrip::Wait`] asks.
    Clearing,
}

/// One interlock at one moment.
#[derive(Clone, Debug)]
pub struct InterlockStatus {
    /// Its name.
    pub name: Arc<str>,
    /// Its state.
    pub state: InterlockState,
    /// The trip from which it has not cleared yet.
    pub trip: Option<Trip>,
    /// How often it has tripped.
    pub trips: u64,
    /// The age of its newest report.
    pub reading_age: Option<Duration>,
}

/// The reader's handle.
#[derive(Clone)]
pub struct Interlock {
    shared: Arc<Shared>,
    id: InterlockId,
    spec: InterlockSpec,
}

impl Interlock {
    /// How cuts and trips name it.
    pub fn id(&self) -> InterlockId {
        self.id
    }

    /// What it was added with.
    pub fn spec(&self) -> &InterlockSpec {
        &self.spec
    }

    /// Reports one reading. If that is a trip, the stops have been written when this returns. It does not allocate.
    ///
    /// `at` is when a polled reading was asked for, or when a pushed one arrived. A satisfying reading counts from
    /// then, and is ignored if a newer one has been reported. Any other verdict trips the interlock, however old.
    pub fn report(&self, at: Instant, verdict: Verdict<'_>) {
        self.shared.step(|state| state.machine.report_reading(self.id, at, verdict));
    }
}

impl Safety {
    /// Adds an interlock, which blocks its actuators from now until it has a reading.
    pub fn add_interlock(&self, spec: InterlockSpec) -> Result<Interlock, Full> {
        let id = self.shared.step(|state| state.machine.add_interlock(&spec))?;
        Ok(Interlock { shared: Arc::clone(&self.shared), id, spec })
    }

    /// The name of the interlock that a [`Cut`](crate::Cut) or a [`Trip`] speaks of.
    pub fn interlock_name(&self, id: InterlockId) -> Arc<str> {
        self.shared.step(|state| Arc::clone(&state.machine.interlocks()[id.0].name))
    }

    /// A sentence that names the interlock and what tripped it.
    pub fn describe_trip(&self, trip: &Trip) -> String {
        let max_age = self.shared.step(|state| state.machine.interlocks()[trip.interlock.0].max_age);
        let quote = &*trip.quote;
        let cause = match trip.cause {
            TripCause::Violated => format!("on the reading {quote}"),
            TripCause::Unreadable => format!("because its reading cannot be used: {quote}"),
            TripCause::LinkLost => format!("because the link to its sensor was lost: {quote}"),
            TripCause::Stale => {
                format!("because it had no new reading for {} ms", max_age.unwrap_or_default().as_millis())
            }
            TripCause::Missing => "because its sensor has given no reading".to_owned(),
        };
        format!("the interlock `{}` tripped {cause}", self.interlock_name(trip.interlock))
    }

    /// The trip of an [`OnTrip::Estop`] interlock that is still tripped. The e-stop cannot be released until it clears.
    pub fn estop_interlock(&self) -> Option<Trip> {
        self.shared.step(|state| state.machine.estop_interlock())
    }
}
