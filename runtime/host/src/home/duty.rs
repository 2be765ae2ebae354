//! Bounds the share of a core that work at real-time priority can take.

use std::time::{Duration, Instant};

/// How long the work may go on before it must rest.
pub(crate) const BURST: Duration = Duration::from_millis(1);

/// Each moment of work is owed some moments of rest.
pub(crate) struct Duty {
    rest_per_work: u32,
    /// When the work so far will have had its rest.
    rested_at: Instant,
}

impl Duty {
    /// For work that gets one `nth` of the time at most.
    pub(crate) fn one_in(nth: u32, now: Instant) -> Self {
        Self { rest_per_work: nth - 1, rested_at: now }
    }

    /// Counts `work` that has just `ended`. Returns when to go on, if a rest is due.
    pub(crate) fn worked(&mut self, work: Duration, ended: Instant) -> Option<Instant> {
        let owed = self.rested_at.saturating_duration_since(ended - work) + work * self.rest_per_work;
        self.rested_at = ended + owed;
        (owed > BURST * self.rest_per_work).then_some(self.rested_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EACH: Duration = Duration::from_micros(100);

    /// How long a thousand pieces of work take, with `gap` between them, and how often they must rest.
    fn work(nth: u32, gap: Duration) -> (Duration, usize) {
        let start = Instant::now();
        let (mut duty, mut now, mut rests) = (Duty::one_in(nth, start), start, 0);
        for _ in 0..1000 {
            let rest = duty.worked(EACH, now + EACH);
            rests += usize::from(rest.is_some());
            now = rest.unwrap_or(now + EACH + gap);
        }
        (now - start, rests)
    }

    #[test]
    fn s4_a_flood_gets_its_share_of_the_time_and_less_work_never_waits() {
        for nth in [2, 4] {
            for gap in [Duration::ZERO, EACH / 10] {
                assert!(work(nth, gap).0 >= EACH * 1000 * nth - BURST * (nth - 1));
            }
            assert_eq!(work(nth, EACH * (nth - 1)).1, 0);
        }
    }
}
