//! What the device layer lends to the safety core. Nothing here blocks, and no stop allocates.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use nix::sys::eventfd::{EfdFlags, EventFd};
use rtrb::Producer;
use skillrt_safety::{Epoch, Grant, Mailbox, Wire};
use tokio::net::unix::pipe::Receiver;

use super::shared::Staged;
use super::transport::{CallId, Outgoing, Protocol, Source, Writer};

/// Tells the state what the wire has done. It travels by a wait-free queue, so that a stop waits for no reader.
///
/// A channel of the standard library would not do: its reader spins while a sender is preempted in mid-send, and a real-time
/// reader would keep that sender from its core.
pub(super) enum WireEvent {
    Sent {
        source: Source,
        position: u64,
        at: Instant,
    },
    StopOverdue {
        epoch: Epoch,
        at: Instant,
    },
    /// A keepalive was due, and the port has taken nothing since the last one.
    KeepaliveStuck(Instant),
    /// The port has taken only a part of a message. An empty query writes the rest.
    Unfinished,
}

/// Wakes the link's task without taking the scheduler's locks.
pub(crate) struct Wakeup(Receiver);

impl Wakeup {
    /// Make it on the runtime of the link's task.
    pub(crate) fn new() -> io::Result<Self> {
        let counter = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Receiver::from_owned_fd_unchecked(counter.into()).map(Self)
    }

    pub(crate) fn wake(&self) {
        _ = nix::unistd::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Cancel safe.
    pub(crate) async fn woken(&self) {
        while self.0.readable().await.is_ok() && self.0.try_read(&mut [0; 8]).is_err() {}
    }
}

impl CallId {
    pub(super) fn to_bytes(self) -> [u8; 4] {
        self.0.to_ne_bytes()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(u32::from_ne_bytes(bytes.try_into().ok()?)))
    }
}

/// Who does the writing.
pub(super) enum Output<P: Protocol> {
    /// Whoever holds the safety lock.
    Port(Box<dyn Writer<P>>),
    /// The link's task.
    Mailbox(Mailbox),
}

pub(super) struct DeviceWire<P: Protocol> {
    pub output: Output<P>,
    pub staged: Arc<Staged<P>>,
    /// It fills only while the link's task hangs, and the safety core then fails the stop by itself.
    pub wire_events: Producer<WireEvent>,
    pub wakeup: Arc<Wakeup>,
    pub last_stop: Option<Epoch>,
    /// Whether the port has taken a call since the last keepalive was due.
    pub has_taken_call: bool,
}

impl<P: Protocol> DeviceWire<P> {
    fn write(&mut self, message: &Outgoing<P>) -> io::Result<()> {
        let Output::Port(writer) = &mut self.output else { return Err(ErrorKind::Unsupported.into()) };
        let source = message.source();
        // The notice goes first, since the reply can beat this thread's next instruction.
        writer.write(message, &mut |position| {
            _ = self.wire_events.push(WireEvent::Sent { source, position, at: crate::clock::now() });
        })?;
        self.has_taken_call = matches!(source, Source::Call(_));
        if writer.flush().is_err() {
            _ = self.wire_events.push(WireEvent::Unfinished);
        }
        Ok(())
    }

    fn write_call(&mut self, call_id: CallId, grant: Option<Grant>) -> io::Result<()> {
        let request =
            self.staged.lock().iter().find(|(staged, _)| *staged == call_id).map(|(_, it)| Arc::clone(it));
        // It was checked against a connection that has been lost since.
        self.write(&Outgoing::Call(call_id, request.ok_or(ErrorKind::ConnectionReset)?, grant))
    }
}

impl<P: Protocol> Wire for DeviceWire<P> {
    fn command(&mut self, bytes: &[u8], grant: Grant) -> io::Result<()> {
        match (&mut self.output, CallId::from_bytes(bytes)) {
            (Output::Mailbox(mailbox), _) => mailbox.command(bytes, grant),
            (_, Some(call_id)) => self.write_call(call_id, Some(grant)).inspect(|()| self.wakeup.wake()),
            (_, None) => Err(ErrorKind::InvalidInput.into()),
        }
    }

    fn query(&mut self, bytes: &[u8]) -> io::Result<()> {
        match (&mut self.output, CallId::from_bytes(bytes)) {
            (Output::Port(writer), None) => writer.flush(),
            (_, call_id) => self.write_call(call_id.ok_or(ErrorKind::InvalidInput)?, None),
        }
    }

    fn stop(&mut self, epoch: Epoch) -> io::Result<()> {
        if let Output::Mailbox(mailbox) = &mut self.output {
            return mailbox.stop(epoch);
        }
        self.write(&Outgoing::Stop(epoch))?;
        // The task hears of a first stop when it reads the answer, and until then leaves the processor to the port.
        if self.last_stop.replace(epoch) == Some(epoch) {
            self.wakeup.wake();
        }
        Ok(())
    }

    fn discard_unsent(&mut self) {
        match &mut self.output {
            Output::Mailbox(mailbox) => mailbox.discard_unsent(),
            Output::Port(writer) => writer.discard_unsent(),
        }
    }

    fn stop_overdue(&mut self, epoch: Epoch) {
        _ = self.wire_events.push(WireEvent::StopOverdue { epoch, at: crate::clock::now() });
        self.wakeup.wake();
    }

    fn renew(&mut self, grant: Grant) {
        if let Output::Mailbox(mailbox) = &mut self.output {
            return mailbox.renew(grant);
        }
        if self.write(&Outgoing::Keepalive(grant)).is_err() && !std::mem::take(&mut self.has_taken_call) {
            _ = self.wire_events.push(WireEvent::KeepaliveStuck(crate::clock::now()));
        }
        self.wakeup.wake();
    }
}
