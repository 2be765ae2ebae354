//! Starts the guard, and replaces it if it dies.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};

use super::message::{self, Buffer, Message};
use super::{GuardLink, GuardOptions, PROCESS_NAME};
use crate::shared::Shared;
use crate::{ActuatorId, timer};

/// Enough that a few late heartbeats do not get a healthy runtime killed.
const HEARTBEATS_PER_TIMEOUT: u32 = 5;
const START_TIMEOUT: Duration = Duration::from_secs(10);
const RESTART_PAUSE: Duration = Duration::from_millis(250);

/// A running guard. Dropping this ends it.
struct Guard {
    process: Child,
    socket: OwnedFd,
}

/// Returns once the first guard is ready.
pub(crate) fn start(shared: &Arc<Shared>, mut options: GuardOptions, priority: Option<u8>) -> io::Result<()> {
    let first = Guard::start(shared, &mut options, priority)
        .map_err(|error| io::Error::new(error.kind(), format!("the guard process did not start: {error}")))?;
    timer::spawn("guard-monitor", shared, move |shared| {
        let mut guard = Ok(first);
        loop {
            if let Ok(guard) = guard {
                guard.await_end();
                let _closed = shared.step(|state| {
                    state.machine.guard_down();
                    state.guard.take()
                });
            }
            thread::sleep(RESTART_PAUSE);
            guard = Guard::start(shared, &mut options, priority);
        }
    })?;
    Ok(())
}

impl Guard {
    fn start(shared: &Shared, options: &mut GuardOptions, priority: Option<u8>) -> io::Result<Self> {
        let (socket, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let process = options.command.arg0(PROCESS_NAME).stdin(theirs).stdout(Stdio::null()).spawn();
        // The command would otherwise keep the far end open, and hide the guard's death.
        options.command.stdin(Stdio::null());
        let guard = Self { process: process?, socket };
        guard.handshake(options.timeout, priority)?;

        let link = GuardLink(guard.socket.try_clone()?);
        shared.step(|state| {
            for (index, open) in state.links.iter().enumerate() {
                if let Some(copy) = open.as_ref().and_then(|open| open.guard_copy.as_ref()) {
                    link.hold(ActuatorId(index), copy)?;
                }
            }
            state.guard = Some(link);
            state.machine.guard_up(options.timeout / HEARTBEATS_PER_TIMEOUT);
            io::Result::Ok(())
        })?;
        Ok(guard)
    }

    fn handshake(&self, timeout: Duration, priority: Option<u8>) -> io::Result<()> {
        let socket = self.socket.as_fd();
        message::send(socket, &Message::Hello { version: message::VERSION, timeout, priority }, None)?;
        if !message::wait(socket, START_TIMEOUT) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut buffer: Buffer = [0; _];
        match message::receive(socket, &mut buffer)? {
            (Message::Ready, _) => Ok(()),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// The guard says nothing after it is ready, so this returns only when the socket closes.
    fn await_end(&self) {
        let mut buffer: Buffer = [0; _];
        _ = message::receive(self.socket.as_fd(), &mut buffer);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
