//! The one task that asks a tool for its readings, on behalf of all its subscribers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use tokio::sync::Notify;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Reading, Readings, Update, now};

/// The pause before a device that cannot be reached is tried again. It doubles up to the longest.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// When a poll is given up, and a new one is made. The device layer repeats a lost read long before that.
const POLL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Poller {
    pub readings: Readings,
    pub tool: String,
    /// Fires when the subscribers want another interval.
    pub changed: Arc<Notify>,
}

impl Poller {
    /// Returns once the tool has no subscriber.
    pub(super) async fn run(self) {
        let (feeds, mut pause) = (&self.readings.feeds, FIRST_RETRY);
        while let Err(error) = self.poll_while_connected(&mut pause).await {
            feeds.publish(&self.tool, &Update::LinkLost(error.to_string()));
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
            if feeds.interval(&self.tool).is_none() {
                return;
            }
        }
    }

    /// Each answer sets `pause` back to its first value.
    async fn poll_while_connected(&self, pause: &mut Duration) -> Result<(), ConnectorError> {
        let Readings { source, feeds, .. } = &self.readings;
        source.connected().await?;
        feeds.set_connected(&self.tool);
        let mut last_asked = None::<Instant>;
        while let Some(interval) = feeds.interval(&self.tool) {
            if let Some(last_asked) = last_asked {
                tokio::select! {
                    biased;
                    () = sleep_until((last_asked + interval).into()) => {}
                    () = self.changed.notified() => continue,
                }
            }
            let asked_at = *last_asked.insert(now());
            let answer = match self.poll().await {
                Err(lost @ ConnectorError::Unavailable(_)) => return Err(lost),
                answer => answer,
            };
            *pause = FIRST_RETRY;
            feeds.publish(&self.tool, &Update::Reading(Reading::new(asked_at, false, || answer)));
        }
        Ok(())
    }

    async fn poll(&self) -> Result<serde_json::Value, ConnectorError> {
        let Self { readings: Readings { source, .. }, tool, .. } = self;
        // Some devices list their tools only once they are connected, so the settings could not be checked before.
        if !source.is_read_only(tool) {
            return Err(ConnectorError::Invalid(format!("there is no read-only tool `{tool}`")));
        }
        let answer = timeout(POLL_TIMEOUT, source.poll(tool)).await;
        answer.map_err(|_| ConnectorError::Unanswered(format!("no answer within {POLL_TIMEOUT:?}")))?
    }
}
