//! The time, for the device layer and the bridge.

use std::time::Instant;

/// The monotonic clock, unless a test has paused the runtime's. Outside such a test it takes no lock.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
