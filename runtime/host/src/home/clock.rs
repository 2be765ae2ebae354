//! The wall clock, which dates things. Deadlines never depend on it.

use std::time::SystemTime;

use jiff::Timestamp;

/// 2025-01-01. A board with no clock battery boots long before this.
const EARLIEST_PLAUSIBLE: Timestamp = Timestamp::constant(1_735_689_600, 0);

/// Whether a clock that reads `time` has been set.
pub(crate) fn is_set(time: Timestamp) -> bool {
    time >= EARLIEST_PLAUSIBLE
}

/// Milliseconds of Unix time.
pub(crate) fn now_ms() -> u64 {
    skillrt_store::unix_ms(SystemTime::now())
}

/// Seconds of Unix time.
pub(crate) fn now_seconds() -> u64 {
    now_ms() / 1000
}
