//! Shares the readings of a read-only tool between interlocks, watches and `until=`.
//!
//! A pushed value is handed to every subscriber as it arrives. Any other tool has one `poller`, however many subscribe, so
//! a slow bus is asked once. Subscribers are called on the thread that reads the link. Those that have no business on a
//! real-time thread take a `queue`.

mod feeds;
mod poller;
mod queue;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::Value;
use skillrt_contracts::connector::{Connector, ConnectorError};
use tokio::runtime::Handle;

pub(crate) use self::feeds::Feeds;
pub use self::feeds::Subscription;
use self::feeds::{Deliver, Subscriber};
pub use self::queue::ReadingQueue;
use super::link::Link;
use crate::clock::now;

/// A connector whose read-only tools can be polled.
#[async_trait]
pub(crate) trait Readable: Connector {
    /// The runtime on which its tools are polled.
    fn reader(&self) -> Handle;

    /// Returns once a poll could be sent at once, so that no reading is aged by the opening of its link.
    async fn connected(&self) -> Result<(), ConnectorError>;

    /// Calls a read-only tool with no arguments. The answer is to a request that was made after this began.
    async fn poll(&self, tool: &str) -> Result<Value, ConnectorError>;
}

/// What a subscriber is told.
#[derive(Clone)]
pub enum Update {
    /// The tool has given a value, or an error.
    Reading(Arc<Reading>),
    /// A device that pushes its values has restarted, announced a fault, or sent a line that fits no pattern. So a change
    /// of value may have been missed.
    Disturbance(String),
    /// The device cannot be reached, for this reason. It is not sent for a link that the runtime closes.
    LinkLost(String),
}

type Decode = Box<dyn FnOnce() -> Result<Value, ConnectorError> + Send>;

/// One result of a read-only tool.
pub struct Reading {
    /// When it was asked for, or, if it was pushed, when it arrived. It is never later than that.
    pub at: Instant,
    /// Whether a broker had kept it from before the link opened, so that its true age is unknown.
    pub is_retained: bool,
    /// A pushed message is decoded once, by the first who looks, and not at all if nobody does.
    value: LazyLock<Result<Value, ConnectorError>, Decode>,
}

impl Reading {
    pub(super) fn new(
        at: Instant,
        is_retained: bool,
        decode: impl FnOnce() -> Result<Value, ConnectorError> + Send + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { at, is_retained, value: LazyLock::new(Box::new(decode)) })
    }

    /// The result, as a call of the tool would give it. Secrets in it are not masked.
    pub fn value(&self) -> Result<&Value, &ConnectorError> {
        self.value.as_ref()
    }
}

/// The readings of one entry's read-only tools.
#[derive(Clone)]
pub struct Readings {
    source: Arc<dyn Readable>,
    feeds: Arc<Feeds>,
    link: Link,
}

impl Readings {
    pub(crate) fn new(source: Arc<dyn Readable>, feeds: Arc<Feeds>, link: Link) -> Self {
        Self { source, feeds, link }
    }

    /// Calls `deliver` with every update of `tool`, ahead of any queue, until the result is dropped.
    ///
    /// A tool that is not pushed is asked at least `every` so often. One that is pushed first gives its newest value.
    /// Unless `every` is zero, its link is also looked at that often, so that a value which has waited while this process
    /// did not run is dated at most twice that too late.
    /// `deliver` holds up the link, so it must be quick. It must not subscribe, or drop a subscription.
    pub fn subscribe(
        &self,
        tool: &str,
        every: Duration,
        deliver: impl FnMut(&Update) + Send + 'static,
    ) -> Subscription {
        self.add(tool, every, true, Box::new(deliver))
    }

    /// As [`Readings::subscribe`], for a subscriber that takes the updates on a task of its own.
    pub fn queue(&self, tool: &str, every: Duration) -> ReadingQueue {
        ReadingQueue::new(queue::CAPACITY, |deliver| self.add(tool, every, false, deliver))
    }

    fn add(&self, tool: &str, every: Duration, is_urgent: bool, deliver: Deliver) -> Subscription {
        let subscriber = match self.source.max_blind(tool) {
            Some(_) => Subscriber::regular(Some(every), is_urgent, deliver),
            None => Subscriber::of_pushed(every, is_urgent, deliver),
        };
        let (subscription, new_poller) = self.feeds.add(tool, subscriber);
        if let Some(changed) = new_poller {
            let poller = poller::Poller { readings: self.clone(), tool: tool.to_owned(), changed };
            self.link.spawn_until_closed(poller.run(), &self.source.reader());
        }
        subscription
    }
}
