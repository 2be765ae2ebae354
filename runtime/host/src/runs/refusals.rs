//! Logs and records every trigger that starts no run. In a flood, one line with a count stands for many.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use skillrt_contracts::run::Trigger;
use skillrt_store::RefusedTrigger;

use super::observers::Observers;
use super::records::Records;
use super::repeat::ENDED_BY_INTERLOCK;
use super::request::Rejection;
use crate::home::settings::Settings;
use crate::home::{Tasks, lock};

/// In this time, each skill gets [`LINES_IN_WINDOW`] lines for each reason. The rest are counted.
const WINDOW: Duration = Duration::from_secs(5);
const LINES_IN_WINDOW: u64 = 10;
/// A runtime that cannot keep up tells the supervisor this often, for each skill.
const ALERT_INTERVAL: Duration = Duration::from_secs(60);

/// A skill's name, which is empty for an unknown event, and the code of a rejection.
pub(super) type Key = (String, &'static str);

pub(crate) struct Refusals {
    counts: Mutex<HashMap<Key, u64>>,
    alerted_at: Mutex<HashMap<String, Instant>>,
    is_supervised: bool,
    records: Records,
    observers: Observers,
    tasks: Tasks,
}

impl Refusals {
    pub(super) fn new(
        settings: &Settings,
        records: Records,
        observers: Observers,
        tasks: Tasks,
    ) -> Arc<Self> {
        let ((counts, alerted_at), is_supervised) = (Default::default(), settings.supervisor_skill.is_some());
        Arc::new(Self { counts, alerted_at, is_supervised, records, observers, tasks })
    }

    /// Records a trigger that starts no run. `skill_name` is empty for an unknown event.
    pub(crate) fn record(self: &Arc<Self>, skill_name: &str, trigger: Trigger, rejection: &Rejection) {
        self.observers.announce(|each| each.run_refused(rejection));
        let is_routine = matches!(rejection, Rejection::Overlap | Rejection::Paused | Rejection::Cancelled);
        let state = if is_routine { "skipped" } else { "rejected" };
        let key = (skill_name.to_owned(), rejection.code());
        let target = if skill_name.is_empty() { String::new() } else { format!(" for {skill_name}") };
        if self
            .note(&key, format_args!("{} {}{target} was {state}: {rejection}", trigger.source, trigger.name))
        {
            let refusals = Arc::clone(self);
            self.tasks.spawn(async move {
                tokio::time::sleep(WINDOW).await;
                refusals.log_counts(|open| *open == key);
            });
        }
        // Nobody chose these: work was due, and is lost.
        let is_lost = matches!(rejection, Rejection::Late(_) | Rejection::Full);
        // A trip during a lap fails that lap, so a trip between two laps is told of too. A fault has its own alert.
        let is_tripped = matches!(rejection, Rejection::RepeatEnded(ENDED_BY_INTERLOCK));
        if self.is_supervised && (is_tripped || (is_lost && self.is_alert_due(skill_name, Instant::now()))) {
            self.records.store_trigger_failure(
                skill_name,
                trigger.clone(),
                "RunRejected",
                &rejection.to_string(),
            );
        }
        let (skill_name, state, reason) = (skill_name.to_owned(), state.to_owned(), rejection.to_string());
        self.records.traces.refuse(RefusedTrigger { skill_name, trigger, state, reason });
    }

    /// Logs or counts one refusal. Returns whether it opened a window, which the caller then closes after [`WINDOW`].
    fn note(&self, key: &Key, line: std::fmt::Arguments) -> bool {
        let count = *lock(&self.counts).entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
        if count <= LINES_IN_WINDOW {
            tracing::info!("{line}");
        }
        count == 1
    }

    /// Logs the count of each window that `chosen` picks.
    pub(super) fn log_counts(&self, chosen: impl Fn(&Key) -> bool) {
        for ((skill, reason), count) in lock(&self.counts).extract_if(|key, _| chosen(key)) {
            if count > LINES_IN_WINDOW {
                let (more, skill) =
                    (count - LINES_IN_WINDOW, if skill.is_empty() { "no skill" } else { &skill });
                tracing::info!("{more} more triggers for {skill} were skipped or rejected ({reason})");
            }
        }
    }

    /// Whether the supervisor is to hear, now, that a trigger of `skill` was lost.
    fn is_alert_due(&self, skill: &str, now: Instant) -> bool {
        let mut alerted_at = lock(&self.alerted_at);
        alerted_at.retain(|_, at| now - *at < ALERT_INTERVAL);
        !alerted_at.contains_key(skill) && alerted_at.insert(skill.to_owned(), now).is_none()
    }
}
