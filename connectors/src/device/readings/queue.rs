//! Carries a tool's updates from the thread that reads its link to a watch, or to an `until=`.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use skillrt_contracts::connector::{ConnectorError, SharedReads};
use skillrt_safety::PriorityMutex;
use tokio::sync::Notify;

use super::Update;
use super::feeds::{Deliver, Feeds, Subscriber, Subscription};

/// How many updates a queue holds.
pub(super) const CAPACITY: usize = 64;

/// The updates of one tool, in order. When it is full, the oldest is dropped, so it never holds up the link.
pub struct ReadingQueue {
    shared: Arc<Shared>,
    subscription: Subscription,
}

struct Shared {
    updates: PriorityMutex<VecDeque<Update>>,
    arrived: Notify,
}

impl ReadingQueue {
    pub(super) fn new(capacity: usize, subscribe: impl FnOnce(Deliver) -> Subscription) -> Self {
        let updates = PriorityMutex::new(VecDeque::with_capacity(capacity));
        let shared = Arc::new(Shared { updates, arrived: Notify::new() });
        let filled = Arc::clone(&shared);
        let subscription = subscribe(Box::new(move |update| {
            {
                let mut updates = filled.updates.lock();
                if updates.len() == capacity {
                    updates.pop_front();
                }
                updates.push_back(update.clone());
            }
            filled.arrived.notify_one();
        }));
        Self { shared, subscription }
    }

    /// Waits for the next update. Cancel safe.
    pub async fn next(&mut self) -> Update {
        loop {
            if let Some(update) = self.shared.updates.lock().pop_front() {
                return update;
            }
            self.shared.arrived.notified().await;
        }
    }

    /// Drops the updates that an `until=` does not judge, and returns whether another is next.
    fn has_result(&self) -> bool {
        let is_result = |update: &Update| match update {
            Update::Reading(reading) => !reading.is_retained,
            Update::Disturbance(_) => false,
            Update::LinkLost(_) => true,
        };
        let mut updates = self.shared.updates.lock();
        while updates.pop_front_if(|update| !is_result(update)).is_some() {}
        !updates.is_empty()
    }
}

impl Feeds {
    /// See [`skillrt_contracts::connector::Connector::follow`].
    pub(crate) fn follow(self: &Arc<Self>, tool: &str, is_pushed: bool) -> Option<Box<dyn SharedReads>> {
        // Every pushed value counts, since it may be a short pulse. Of polled ones, only the newest does.
        let capacity = if is_pushed { CAPACITY } else { self.is_polled(tool).then_some(1)? };
        Some(Box::new(ReadingQueue::new(capacity, |deliver| self.add(tool, Subscriber::waiting(deliver)).0)))
    }
}

#[async_trait]
impl SharedReads for ReadingQueue {
    async fn arrived(&mut self) {
        while !self.has_result() {
            self.shared.arrived.notified().await;
        }
    }

    async fn read(&mut self) -> Option<Result<Value, ConnectorError>> {
        if !self.has_result() && !self.subscription.ask() {
            return None;
        }
        match self.next().await {
            Update::Reading(reading) => Some(reading.value().cloned().map_err(Clone::clone)),
            Update::LinkLost(reason) => Some(Err(ConnectorError::Unavailable(reason))),
            Update::Disturbance(_) => None,
        }
    }
}
