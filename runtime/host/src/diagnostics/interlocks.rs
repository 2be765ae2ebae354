//! Each interlock at one moment.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use skillrt_safety::{self as safety, Safety};

use crate::home::interlocks::{InterlockRule, InterlockSettings};
use crate::runs::Interlocks;

/// A reading that lacks a field is quoted whole, and may be a long scan.
const LONGEST_READING_BYTES: usize = 200;

/// One interlock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InterlockStatus {
    /// What the operator has written.
    #[serde(flatten)]
    pub rule: InterlockRule,
    /// Whether it lets its actuators move.
    pub state: InterlockState,
    /// Until it has cleared, a sentence that names it and what tripped it.
    pub reason: Option<String>,
    /// The last that its sensor gave: the fields that `require` names, or why there is no reading.
    pub last_reading: Option<String>,
    /// The age of its last reading.
    pub reading_age_ms: Option<u64>,
    /// How often it has tripped since the process started.
    pub trips: u64,
}

/// Whether an interlock lets its actuators move. Only a clear one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum InterlockState {
    /// It has a fresh reading that meets its condition.
    Clear,
    /// It has tripped.
    Tripped,
    /// Its condition is met again, but not yet for `clearMs`.
    Clearing,
    /// Its sensor has given no reading yet.
    Unread,
    /// No process is reading its sensor.
    #[serde(other)]
    Unknown,
}

impl Display for InterlockState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl InterlockStatus {
    /// An interlock whose sensor nobody reads.
    pub(super) fn unknown(settings: &InterlockSettings) -> Self {
        let (reason, last_reading, reading_age_ms, trips) = Default::default();
        Self {
            rule: settings.rule(),
            state: InterlockState::Unknown,
            reason,
            last_reading,
            reading_age_ms,
            trips,
        }
    }

    /// The interlocks that are in force. `known` is what `safety` has just said of them.
    pub(super) fn in_force(
        interlocks: &Interlocks,
        known: &[safety::InterlockStatus],
        safety: &Safety,
    ) -> Vec<Self> {
        let pairs = interlocks.iter().zip(known);
        pairs
            .map(|(running, known)| Self {
                rule: running.settings().rule(),
                state: match known.state {
                    safety::InterlockState::Clear => InterlockState::Clear,
                    safety::InterlockState::Tripped => InterlockState::Tripped,
                    safety::InterlockState::Clearing => InterlockState::Clearing,
                    safety::InterlockState::Unread => InterlockState::Unread,
                },
                reason: known.trip.map(|trip| safety.describe_trip(&trip)),
                last_reading: running.last_reading().map(abridged),
                reading_age_ms: known.reading_age.map(|age| age.as_millis() as u64),
                trips: known.trips,
            })
            .collect()
    }
}

/// A reading, cut short if it is long. Mask its secrets first, since half of one would not be found.
pub(super) fn abridged(mut reading: String) -> String {
    if reading.len() > LONGEST_READING_BYTES {
        reading.replace_range(reading.floor_char_boundary(LONGEST_READING_BYTES).., "…");
    }
    reading
}
