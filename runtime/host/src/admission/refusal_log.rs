//! Logs every trigger that starts no run. In a flood, one line with a count stands for many.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

/// In this time, each skill gets [`LINES_IN_WINDOW`] lines for each reason. The rest are counted.
pub(super) const WINDOW: Duration = Duration::from_secs(5);
const LINES_IN_WINDOW: u64 = 10;
/// A runtime that cannot keep up tells the supervisor this often, for each skill.
const ALERT_INTERVAL: Duration = Duration::from_secs(60);

/// A skill's name, which is empty for an unknown event, and the code of a rejection.
pub(super) type Key = (String, &'static str);

#[derive(Default)]
pub(super) struct RefusalLog {
    counts: Mutex<HashMap<Key, u64>>,
    alerted_at: Mutex<HashMap<String, Instant>>,
}

impl RefusalLog {
    /// Logs or counts one refusal. Returns whether it opened a window, which the caller then closes after [`WINDOW`].
    pub(super) fn note(&self, key: &Key, line: std::fmt::Arguments) -> bool {
        let count = *lock(&self.counts).entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count <= LINES_IN_WINDOW {
            tracing::info!("{line}");
        }
        count == 1
    }

    /// Logs the count of each window that `chosen` picks.
    pub(super) fn close(&self, chosen: impl Fn(&Key) -> bool) {
        for ((skill, reason), count) in lock(&self.counts).extract_if(|key, _| chosen(key)) {
            if count > LINES_IN_WINDOW {
                let (more, skill) =
                    (count - LINES_IN_WINDOW, if skill.is_empty() { "no skill" } else { &skill });
                tracing::info!("{more} more triggers for {skill} were skipped or rejected ({reason})");
            }
        }
    }

    /// Whether the supervisor is to hear, now, that a trigger of `skill` was lost.
    pub(super) fn is_alert_due(&self, skill: &str, now: Instant) -> bool {
        let mut alerted_at = lock(&self.alerted_at);
        alerted_at.retain(|_, at| now - *at < ALERT_INTERVAL);
        !alerted_at.contains_key(skill) && alerted_at.insert(skill.to_owned(), now).is_none()
    }
}
