//! Who has subscribed to each tool of one entry, and when the tool is next to be polled.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use skillrt_safety::PriorityMutex;
use tokio::sync::Notify;

use super::{Reading, Update, now};

/// The resolution of the runtime's timers. It also keeps a poller from spinning.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// Well above that resolution, so that a look which is on time never seems late.
const SHORTEST_LOOK: Duration = Duration::from_millis(5);

pub(super) type Deliver = Box<dyn FnMut(&Update) + Send>;

pub(super) struct Subscriber {
    id: u64,
    deliver: Deliver,
    /// Whether it is served ahead of the others.
    is_urgent: bool,
    /// How often it wants the tool polled.
    every: Option<Duration>,
    /// For a pushed tool, how often it wants the link looked at.
    look_every: Option<Duration>,
    /// Whether it wants a poll now.
    is_asking: bool,
    /// For an `until=`, when it began. A poll from before then may also be from before the skill's last command.
    since: Option<Instant>,
}

impl Subscriber {
    /// An interlock or a watch.
    pub(super) fn regular(every: Option<Duration>, is_urgent: bool, deliver: Deliver) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, every) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), every.map(|it| it.max(SHORTEST_INTERVAL)));
        Self { id, deliver, is_urgent, every, look_every: None, is_asking: false, since: None }
    }

    /// An interlock or a watch on a pushed tool. See [`Readings::subscribe`](super::Readings::subscribe) for `every`.
    pub(super) fn of_pushed(every: Duration, is_urgent: bool, deliver: Deliver) -> Self {
        let look_every = (!every.is_zero()).then(|| every.max(SHORTEST_LOOK));
        Self { look_every, ..Self::regular(None, is_urgent, deliver) }
    }

    /// An `until=`, which wants nothing from before now, and asks for each poll that it needs.
    pub(super) fn waiting(deliver: Deliver) -> Self {
        Self { since: Some(now()), ..Self::regular(None, false, deliver) }
    }
}

#[derive(Default)]
struct Feed {
    subscribers: Vec<Subscriber>,
    /// The newest pushed value, while nothing has put it in doubt.
    newest: Option<Arc<Reading>>,
    /// Present while the tool has a poller. It tells the poller that the subscribers want something else.
    poller: Option<Arc<Notify>>,
    /// Whether the poller could ask at once.
    is_connected: bool,
}

impl Feed {
    fn publish(&mut self, update: &Update) {
        let asked_at = match update {
            Update::Reading(reading) if self.poller.is_some() => Some(reading.at),
            _ => None,
        };
        for subscriber in &mut self.subscribers {
            if asked_at.zip(subscriber.since).is_none_or(|(asked_at, since)| since <= asked_at) {
                subscriber.is_asking = false;
                (subscriber.deliver)(update);
            }
        }
    }
}

/// The feed of each tool, by its name. The lock inherits priority, since a real-time thread publishes under it.
pub(crate) struct Feeds(PriorityMutex<HashMap<String, Feed>>);

impl Feeds {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(PriorityMutex::new(HashMap::new())))
    }

    fn with<T>(&self, tool: &str, change: impl FnOnce(&mut Feed) -> T) -> T {
        let mut feeds = self.0.lock();
        match feeds.get_mut(tool) {
            Some(feed) => change(feed),
            None => change(feeds.entry(tool.to_owned()).or_default()),
        }
    }

    /// If the tool now needs a poller and has none, this also returns what that poller must listen to.
    pub(super) fn add(
        self: &Arc<Self>,
        tool: &str,
        mut subscriber: Subscriber,
    ) -> (Subscription, Option<Arc<Notify>>) {
        let subscription = Subscription { feeds: Arc::clone(self), tool: tool.to_owned(), id: subscriber.id };
        let new_poller = self.with(tool, |feed| {
            if let Some(newest) = feed.newest.clone().filter(|_| subscriber.since.is_none()) {
                (subscriber.deliver)(&Update::Reading(newest));
            }
            let needs_poller = subscriber.every.is_some() && feed.poller.is_none();
            let place = if subscriber.is_urgent { 0 } else { feed.subscribers.len() };
            feed.subscribers.insert(place, subscriber);
            feed.poller.iter().for_each(|poller| poller.notify_one());
            needs_poller.then(|| Arc::clone(feed.poller.insert(Arc::default())))
        });
        (subscription, new_poller)
    }

    /// Hands on a value that the device has sent unasked.
    pub(in crate::device) fn push(&self, tool: &str, reading: Arc<Reading>) {
        self.with(tool, |feed| {
            feed.publish(&Update::Reading(Arc::clone(&reading)));
            feed.newest = Some(reading);
        });
    }

    /// Tells the subscribers of every pushed tool of an [`Update::Disturbance`].
    pub(in crate::device) fn disturb(&self, what: &str) {
        let update = Update::Disturbance(what.to_owned());
        for feed in self.0.lock().values_mut().filter(|feed| feed.poller.is_none()) {
            feed.newest = None;
            feed.publish(&update);
        }
    }

    /// The connection has ended: it was lost for the reason given, or else it was closed.
    pub(in crate::device) fn disconnect(&self, reason: Option<String>) {
        let update = reason.map(Update::LinkLost);
        for feed in self.0.lock().values_mut() {
            feed.newest = None;
            update.iter().for_each(|update| feed.publish(update));
        }
    }

    /// How often the link must be looked at while it is quiet.
    pub(in crate::device) fn look_interval(&self) -> Option<Duration> {
        self.0.lock().values().flat_map(|feed| &feed.subscribers).filter_map(|it| it.look_every).min()
    }

    /// Hands on the outcome of a poll.
    pub(super) fn publish(&self, tool: &str, update: &Update) {
        self.with(tool, |feed| {
            feed.is_connected &= !matches!(update, Update::LinkLost(_));
            feed.publish(update);
        });
    }

    pub(super) fn set_connected(&self, tool: &str) {
        self.with(tool, |feed| feed.is_connected = true);
    }

    pub(super) fn is_polled(&self, tool: &str) -> bool {
        self.0.lock().get(tool).is_some_and(|feed| feed.poller.is_some())
    }

    /// How long after its last poll the tool is due again. `None` means that nobody wants it, and its poller must end.
    pub(super) fn interval(&self, tool: &str) -> Option<Duration> {
        self.with(tool, |feed| {
            let wish = |it: &Subscriber| if it.is_asking { Some(SHORTEST_INTERVAL) } else { it.every };
            let interval = feed.subscribers.iter().filter_map(wish).min();
            if interval.is_none() {
                (feed.poller, feed.is_connected) = (None, false);
            }
            interval
        })
    }
}

/// Dropping it ends the updates.
#[must_use = "dropping it ends the updates"]
pub struct Subscription {
    feeds: Arc<Feeds>,
    tool: String,
    id: u64,
}

impl Subscription {
    /// Asks for a poll now. Returns whether there is a poller that can make one.
    pub(super) fn ask(&self) -> bool {
        self.feeds.with(&self.tool, |feed| {
            let Some(poller) = feed.poller.as_ref().filter(|_| feed.is_connected) else { return false };
            feed.subscribers.iter_mut().filter(|it| it.id == self.id).for_each(|it| it.is_asking = true);
            poller.notify_one();
            true
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feeds.with(&self.tool, |feed| feed.subscribers.retain(|subscriber| subscriber.id != self.id));
    }
}
