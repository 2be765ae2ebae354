//! The state of one connection, as its callers and its link's task share it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use skillrt_safety::PriorityMutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::replies::Outcome;
use super::state::State;
use super::transport::{Protocol, Request, Ticket};
use super::wire::{Bell, Notice};

/// What the link's task tells a caller. A closed channel means that the connection is lost.
pub(super) enum Progress<P: Protocol> {
    Released,
    Finished(Outcome<P>),
}

/// The requests that a wire may be asked to write. Only a ticket passes through the safety core.
pub(super) type Staged<P> = PriorityMutex<Vec<(Ticket, Arc<Request<P>>)>>;

pub(super) struct Session<P: Protocol> {
    /// It inherits priority, since the link's task may be real-time. The safety thread never takes it.
    inner: PriorityMutex<Inner<P>>,
    pub staged: Arc<Staged<P>>,
    pub bell: Arc<Bell>,
    pub first_reading: Notify,
}

pub(super) struct Inner<P: Protocol> {
    pub state: State<P>,
    /// `None` once the connection is lost.
    pub callers: Option<HashMap<Ticket, UnboundedSender<Progress<P>>>>,
    /// Whether the port has taken only a part of a message.
    pub needs_flush: bool,
    notices: mpsc::Receiver<Notice>,
}

impl<P: Protocol> Inner<P> {
    pub(super) fn tell(&self, ticket: Ticket, progress: Progress<P>) {
        if let Some(caller) = self.callers.as_ref().and_then(|callers| callers.get(&ticket)) {
            _ = caller.send(progress);
        }
    }
}

impl<P: Protocol> Session<P> {
    pub(super) fn new(state: State<P>, notices: mpsc::Receiver<Notice>) -> io::Result<Self> {
        Ok(Self {
            inner: PriorityMutex::new(Inner {
                state,
                callers: Some(HashMap::new()),
                needs_flush: false,
                notices,
            }),
            staged: Arc::new(PriorityMutex::new(Vec::new())),
            bell: Arc::new(Bell::new()?),
            first_reading: Notify::new(),
        })
    }

    /// Brings the state up to date with what the wire has written, and then brings `event`.
    pub(super) fn step<T>(&self, event: impl FnOnce(&mut Inner<P>, Instant) -> T) -> T {
        let inner = &mut *self.inner.lock();
        for notice in inner.notices.try_iter() {
            match notice {
                Notice::Sent { party, position, at } => inner.state.sent(party, position, at),
                Notice::StopOverdue { epoch, at } => inner.state.stop_overdue(epoch, at),
                Notice::KeepaliveStuck(at) => inner.state.await_keepalive(at),
                Notice::Unfinished => inner.needs_flush = true,
            }
        }
        event(inner, Instant::now())
    }

    /// [`Session::step`] for a caller, which leaves what follows to the link's task.
    pub(super) fn call<T>(&self, event: impl FnOnce(&mut Inner<P>, Instant) -> T) -> T {
        let (result, is_news) = self.step(|inner, now| {
            let wake = inner.state.next_wake(now);
            (event(inner, now), inner.state.has_actions() || inner.state.next_wake(now) != wake)
        });
        if is_news {
            self.bell.ring();
        }
        result
    }

    /// Lets the wire find `request` by its ticket, for as long as the result lives.
    pub(super) fn stage(&self, ticket: Ticket, request: &Arc<Request<P>>) -> impl Drop + use<'_, P> {
        struct Unstage<'a, P: Protocol>(&'a Staged<P>, Ticket);
        impl<P: Protocol> Drop for Unstage<'_, P> {
            fn drop(&mut self) {
                let mut staged = self.0.lock();
                staged
                    .iter()
                    .position(|(ticket, _)| *ticket == self.1)
                    .map(|index| staged.swap_remove(index));
            }
        }
        self.staged.lock().push((ticket, Arc::clone(request)));
        Unstage(&self.staged, ticket)
    }
}
