//! Keeps the interlocks in the retained status up to date, however fast a sensor flaps.

use std::sync::Arc;
use std::time::Duration;

use skillrt_safety::InterlockState;

use super::Fleet;
use crate::fronts::Host;

/// The shortest time between two statuses that interlocks cause.
const PACE: Duration = Duration::from_millis(500);

/// A change after a quiet time is published at once, and the last of a series is never lost.
pub(super) async fn follow(host: Host, fleet: Arc<Fleet>) {
    loop {
        let are_clear = host.safety.status().interlocks.iter().all(|it| it.state == InterlockState::Clear);
        fleet.status_changed();
        tokio::time::sleep(PACE).await;
        // Only trips and their ends are announced, and not a first reading or the start of `clearMs`.
        if are_clear {
            fleet.interlock_changed.notified().await;
        }
    }
}
