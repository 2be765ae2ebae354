//! The newest value of each tool whose values are pushed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long after connecting a sensor with no `maxAgeMs` is given to send its first value.
const FIRST_READING: Duration = Duration::from_secs(2);
/// The most that any sensor is given. A read that outlasted its op's default timeout could not say why it failed.
const LATEST_FIRST_READING: Duration = Duration::from_secs(60);

/// Why there is no reading.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NoReading {
    /// Ask again when one arrives, or at this instant.
    #[error("no message has arrived yet")]
    NotYet(Instant),
    #[error("no message has arrived")]
    Silent,
    #[error("there is only a retained message, whose age is unknown; remove `maxAgeMs` to accept it")]
    OnlyRetained,
    #[error("the newest message is {} ms old, and `maxAgeMs` is {}", age.as_millis(), limit.as_millis())]
    Stale { age: Duration, limit: Duration },
}

pub(super) struct PushedValues<M> {
    opened_at: Instant,
    /// Each with the time of its arrival, which a retained one lacks.
    newest: HashMap<String, (M, Option<Instant>)>,
}

impl<M: Clone> PushedValues<M> {
    pub(super) fn new(now: Instant) -> Self {
        Self { opened_at: now, newest: HashMap::new() }
    }

    /// Returns whether somebody may be waiting for it.
    pub(super) fn keep(&mut self, tool: String, message: M, at: Option<Instant>) -> bool {
        self.newest.insert(tool, (message, at)).is_none_or(|(_, at)| at.is_none())
    }

    pub(super) fn get(&self, tool: &str, max_age: Option<Duration>, now: Instant) -> Result<M, NoReading> {
        let first_due = self.opened_at + max_age.unwrap_or(FIRST_READING).min(LATEST_FIRST_READING);
        match (self.newest.get(tool), max_age) {
            (Some((_, Some(at))), Some(limit)) if now > *at + limit => {
                Err(NoReading::Stale { age: now - *at, limit })
            }
            (Some((message, Some(_))), _) | (Some((message, _)), None) => Ok(message.clone()),
            _ if now < first_due => Err(NoReading::NotYet(first_due)),
            (Some(_), Some(_)) => Err(NoReading::OnlyRetained),
            (None, _) => Err(NoReading::Silent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retained_value_is_refused_after_its_age_limit_or_a_minute_whichever_is_sooner() {
        let opened_at = Instant::now();
        let mut readings = PushedValues::new(opened_at);
        readings.keep("level".to_owned(), 4, None);
        for (max_age, wait) in [(20, 20), (3600, 60)] {
            let (max_age, due) = (Some(Duration::from_secs(max_age)), opened_at + Duration::from_secs(wait));
            assert_eq!(readings.get("level", max_age, opened_at), Err(NoReading::NotYet(due)));
            assert_eq!(readings.get("level", max_age, due), Err(NoReading::OnlyRetained));
        }
    }
}
