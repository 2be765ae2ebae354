//! Judges a link by the answers to its keepalives.

use std::time::{Duration, Instant};

/// One answer can be lost on any link.
const MISSES_TO_LOSE_LINK: u32 = 2;

/// The keepalives since the last one that was answered.
pub(super) struct Keepalives {
    timeout: Duration,
    unanswered: u32,
    refused: u32,
    lost_at: Option<Instant>,
}

impl Keepalives {
    /// `timeout` is how long one keepalive may go unanswered.
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, unanswered: 0, refused: 0, lost_at: None }
    }

    pub(super) fn sent(&mut self, at: Instant) {
        self.unanswered = self.unanswered.saturating_add(1);
        if self.unanswered == MISSES_TO_LOSE_LINK {
            self.lost_at.get_or_insert(at + self.timeout);
        }
    }

    /// One has been answered with an error.
    pub(super) fn refused(&mut self, now: Instant) {
        self.refused += 1;
        if self.refused == MISSES_TO_LOSE_LINK {
            self.lost_at = Some(now);
        }
    }

    /// One has been answered, or the device has been told to stop.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.timeout);
    }

    /// When the link counts as lost, unless an answer comes first.
    pub(super) fn lost_at(&self) -> Option<Instant> {
        self.lost_at
    }
}
