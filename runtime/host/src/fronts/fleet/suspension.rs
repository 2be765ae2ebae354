//! Notices that the process has been suspended, so that what lay in the socket meanwhile is known to be old (S12).

use std::time::{Duration, Instant};

pub(super) struct SuspensionDetector {
    /// The longest time between two beats while the process runs.
    pub period: Duration,
    last_beat: Instant,
    /// When the last suspension began and ended.
    gap: Option<(Instant, Instant)>,
}

impl SuspensionDetector {
    /// Ample time to read a socket's buffer.
    const CATCHING_UP: Duration = Duration::from_secs(1);
    const SHORTEST_PERIOD: Duration = Duration::from_millis(50);

    /// Notices any suspension that could make an event later than `start_delay`.
    pub(super) fn new(start_delay: Duration, now: Instant) -> Self {
        Self { period: Self::SHORTEST_PERIOD.max(start_delay / 3), last_beat: now, gap: None }
    }

    /// Returns the earliest time at which a message that is read `now` may have come.
    pub(super) fn beat(&mut self, now: Instant) -> Instant {
        let last = std::mem::replace(&mut self.last_beat, now);
        if now - last > self.period * 2 {
            self.gap = Some((last, now));
        }
        self.gap.filter(|(_, ended)| now - *ended < Self::CATCHING_UP).map_or(now, |(began, _)| began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s12_what_is_read_after_a_suspension_is_dated_from_its_start() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut pulse = SuspensionDetector::new(Duration::from_secs(9), start);
        let dated = [3000, 60_000, 60_010, 62_000].map(|ms| pulse.beat(at(ms)));
        assert_eq!(dated, [3000, 3000, 3000, 62_000].map(at));
    }
}
