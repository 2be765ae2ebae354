//! The state of one connection, as its callers and its link's task share it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use rtrb::Consumer;
use skillrt_safety::PriorityMutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::replies::Outcome;
use super::state::State;
use super::transport::{CallId, Protocol, Request};
use super::wire::{Wakeup, WireEvent};

/// What the link's task tells a caller. A closed channel means that the connection is lost.
pub(super) enum Progress<P: Protocol> {
    Released,
    Finished(Outcome<P>),
}

/// The requests that a wire may be asked to write. Only a call's id passes through the safety core.
pub(super) type Staged<P> = PriorityMutex<Vec<(CallId, Arc<Request<P>>)>>;

pub(super) struct SharedState<P: Protocol> {
    /// It inherits priority, since the link's task may be real-time. The safety thread never takes it.
    inner: PriorityMutex<Inner<P>>,
    pub staged: Arc<Staged<P>>,
    pub wakeup: Arc<Wakeup>,
    pub first_reading: Notify,
}

pub(super) struct Inner<P: Protocol> {
    pub state: State<P>,
    /// `None` once the connection is lost.
    pub callers: Option<HashMap<CallId, UnboundedSender<Progress<P>>>>,
    /// Whether the port has taken only a part of a message.
    pub needs_flush: bool,
    wire_events: Consumer<WireEvent>,
}

impl<P: Protocol> Inner<P> {
    pub(super) fn tell(&self, call_id: CallId, progress: Progress<P>) {
        if let Some(caller) = self.callers.as_ref().and_then(|callers| callers.get(&call_id)) {
            _ = caller.send(progress);
        }
    }
}

impl<P: Protocol> SharedState<P> {
    pub(super) fn new(state: State<P>, wire_events: Consumer<WireEvent>) -> io::Result<Self> {
        Ok(Self {
            inner: PriorityMutex::new(Inner {
                state,
                callers: Some(HashMap::new()),
                needs_flush: false,
                wire_events,
            }),
            staged: Arc::new(PriorityMutex::new(Vec::new())),
            wakeup: Arc::new(Wakeup::new()?),
            first_reading: Notify::new(),
        })
    }

    /// Brings the state up to date with what the wire has written, and then brings `event`.
    pub(super) fn step<T>(&self, event: impl FnOnce(&mut Inner<P>, Instant) -> T) -> T {
        let inner = &mut *self.inner.lock();
        while let Ok(wire_event) = inner.wire_events.pop() {
            match wire_event {
                WireEvent::Sent { source, position, at } => inner.state.sent(source, position, at),
                WireEvent::StopOverdue { epoch, at } => inner.state.stop_overdue(epoch, at),
                WireEvent::KeepaliveStuck(at) => inner.state.await_keepalive(at),
                WireEvent::Unfinished => inner.needs_flush = true,
            }
        }
        event(inner, crate::clock::now())
    }

    /// [`SharedState::step`] for a caller, which leaves what follows to the link's task.
    pub(super) fn call<T>(&self, event: impl FnOnce(&mut Inner<P>, Instant) -> T) -> T {
        let (result, needs_task) = self.step(|inner, now| {
            let wake = inner.state.next_wake(now);
            (event(inner, now), inner.state.has_actions() || inner.state.next_wake(now) != wake)
        });
        if needs_task {
            self.wakeup.wake();
        }
        result
    }

    /// Lets the wire find `request` by its id, for as long as the result lives.
    pub(super) fn stage(&self, call_id: CallId, request: &Arc<Request<P>>) -> impl Drop + use<'_, P> {
        struct Unstage<'a, P: Protocol>(&'a Staged<P>, CallId);
        impl<P: Protocol> Drop for Unstage<'_, P> {
            fn drop(&mut self) {
                let mut staged = self.0.lock();
                staged
                    .iter()
                    .position(|(call_id, _)| *call_id == self.1)
                    .map(|index| staged.swap_remove(index));
            }
        }
        self.staged.lock().push((call_id, Arc::clone(request)));
        Unstage(&self.staged, call_id)
    }
}
