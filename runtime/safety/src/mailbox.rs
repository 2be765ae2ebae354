//! A [`Wire`] for links that only a task can write to, such as MQTT, HTTP and a child's pipe.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::sys::PriorityMutex;
use crate::{Epoch, Grant, Wire};

/// A command up to this size is posted without allocating under the safety lock.
const COMMAND_ROOM: usize = 4096;

/// What the link's task is to send.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// The stop. When the device answers it, call [`Actuator::confirm_stop`](crate::Actuator::confirm_stop).
    Stop(Epoch),
    /// The bytes that the connector gave to the gate.
    Command(Vec<u8>, Grant),
    /// The keepalive.
    Keepalive(Grant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum StopProgress {
    Posted,
    Taken,
    Sent,
}

/// One of each order at most, so that there is no queue for a stop to wait behind.
#[derive(Default)]
struct Slots {
    stop: Option<(Epoch, StopProgress)>,
    command: Option<Grant>,
    /// Outlives a discarded command, since the safety thread may not free it.
    command_bytes: Vec<u8>,
    keepalive: Option<Grant>,
}

struct Inner {
    slots: PriorityMutex<Slots>,
    /// A pipe, because waking the task directly would take the scheduler's locks.
    wakeup: OwnedFd,
}

/// The safety core's end. Give it to [`Actuator::link_up`](crate::Actuator::link_up).
pub struct Mailbox(Arc<Inner>);

/// The task's end.
pub struct Orders {
    inner: Arc<Inner>,
    wakeup: pipe::Receiver,
}

impl Mailbox {
    /// Makes both ends, on the tokio runtime that will run the task. Make a new pair for each connection, so
    /// that no order outlives the one that it was meant for.
    pub fn new() -> io::Result<(Self, Orders)> {
        let (wakeup, receiver) = pipe::pipe()?;
        let wakeup = wakeup.into_nonblocking_fd()?;
        let slots = Slots { command_bytes: Vec::with_capacity(COMMAND_ROOM), ..Slots::default() };
        let inner = Arc::new(Inner { slots: PriorityMutex::new(slots), wakeup });
        Ok((Self(Arc::clone(&inner)), Orders { inner, wakeup: receiver }))
    }

    fn wake_task(&self) {
        // This fails only if the pipe is full, so the task will wake anyway, or if the task has gone.
        _ = nix::unistd::write(&self.0.wakeup, &[0]);
    }
}

impl Wire for Mailbox {
    fn command(&mut self, bytes: &[u8], grant: Grant) -> io::Result<()> {
        let mut slots = self.0.slots.lock();
        if slots.command.is_some() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        bytes.clone_into(&mut slots.command_bytes);
        slots.command = Some(grant);
        drop(slots);
        self.wake_task();
        Ok(())
    }

    fn stop(&mut self, epoch: Epoch) -> io::Result<()> {
        let mut slots = self.0.slots.lock();
        (slots.command, slots.keepalive) = (None, None);
        match slots.stop.filter(|(posted, _)| *posted == epoch) {
            Some((_, StopProgress::Sent)) => {
                slots.stop = None;
                return Ok(());
            }
            Some((_, StopProgress::Posted | StopProgress::Taken)) => {}
            None => {
                slots.stop = Some((epoch, StopProgress::Posted));
                drop(slots);
                self.wake_task();
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn discard_unsent(&mut self) {
        let mut slots = self.0.slots.lock();
        (slots.command, slots.keepalive) = (None, None);
    }

    fn renew(&mut self, grant: Grant) {
        self.0.slots.lock().keepalive = Some(grant);
        self.wake_task();
    }
}

impl Orders {
    /// Waits for the next order. A stop comes first, and discards a command that has not been taken.
    ///
    /// Asking for the next order says that the last one has been handed to the transport. Do not wait for an
    /// answer in between, or a stop will wait for it too. The future may be dropped without losing an order.
    pub async fn next(&mut self) -> Order {
        loop {
            if let Some(order) = self.take() {
                return order;
            }
            _ = self.wakeup.read(&mut [0; 64]).await;
        }
    }

    fn take(&self) -> Option<Order> {
        // Allocated before the lock is taken, to be left in the place of the command's bytes.
        let spare = Vec::with_capacity(COMMAND_ROOM);
        let mut slots = self.inner.slots.lock();
        match &mut slots.stop {
            Some((epoch, progress @ StopProgress::Posted)) => {
                *progress = StopProgress::Taken;
                return Some(Order::Stop(*epoch));
            }
            Some((_, progress)) => *progress = StopProgress::Sent,
            None => {}
        }
        match slots.command.take() {
            Some(grant) => Some(Order::Command(std::mem::replace(&mut slots.command_bytes, spare), grant)),
            None => slots.keepalive.take().map(Order::Keepalive),
        }
    }
}
