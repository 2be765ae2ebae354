//! Tells a host when a run's next step decides where a moving machine stops.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::session::Session;

/// With more than this in its variables, one op of a run could take long.
const MOST_BYTES: usize = 64 << 10;

/// Whether a run should be woken without delay. Look whenever its future is pending: it yields at each change.
///
/// A run becomes urgent when it begins an `until=` or a sleep while it moves something. While it is urgent, each poll is
/// short: it computes for one slice at most, and calls only the connectors of
/// [`Registry::allow_urgent_calls`](crate::Registry::allow_urgent_calls).
#[derive(Clone, Debug, Default)]
pub struct Urgency(Arc<AtomicBool>);

impl Urgency {
    /// Whether the run is urgent now.
    pub fn is_urgent(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The engine calls this. Returns whether that was a change.
    pub fn set(&self, is_urgent: bool) -> bool {
        self.0.swap(is_urgent, Ordering::Relaxed) != is_urgent
    }
}

impl Session<'_> {
    /// Call it before a wait whose end may be followed by a stop.
    pub(crate) async fn hurry(&mut self) {
        match &self.request.urgency {
            Some(urgency) if self.memory.kept() <= MOST_BYTES && self.run.is_moving() => {
                urgency.set(true);
                tokio::task::yield_now().await;
                // With a whole slice, the run gets from the wait's end to its next command without a yield.
                self.pace.refresh();
            }
            _ => self.relax().await,
        }
    }

    /// Call it before any work that an urgent run may not do.
    pub(crate) async fn relax(&mut self) {
        if self.end_urgency() {
            tokio::task::yield_now().await;
        }
    }

    /// [`Session::relax`], for a caller that yields anyway. Returns whether the run was urgent.
    pub(crate) fn end_urgency(&self) -> bool {
        self.request.urgency.as_ref().is_some_and(|urgency| urgency.set(false))
    }
}
