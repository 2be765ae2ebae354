//! The sending half of a session, which the safety core calls under its lock. Nothing here blocks or allocates.

use std::fmt::Debug;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use firmware_bridge::frame::{self, MAX_FRAME};
use firmware_bridge::message::{Call, Lease, Request};
use nix::sys::termios::{self, FlushArg};
use skillrt_safety::{Epoch, Grant};

use super::transport::{Body, Bridge, Session};
use crate::device::link::Link;
use crate::device::tap::Direction;
use crate::device::{CallId, Outgoing, Writer};
use crate::port::PortWriter;

/// Only a stop is written behind more bytes than this: another frame's lease would run down in the queue.
const LONGEST_BACKLOG: usize = 64;

/// Writes requests to the port, and shows them to a monitor.
pub(super) struct Sender {
    pub port: PortWriter,
    pub link: Link,
}

impl Sender {
    /// Returns whether all of the frame was taken. A part of one fails its CRC, and does no harm.
    pub(super) fn send(&self, request: &Request) -> io::Result<bool> {
        let frame = frame::encode(request).map_err(|_| ErrorKind::InvalidInput)?;
        show(&self.link, Direction::Sent, request);
        let written = self.port.write(&frame)?;
        if written < frame.len() {
            self.link.record(Direction::Sent, b"(that was lost: the port is full)");
        }
        if written == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(written == frame.len()) }
    }

    fn discard_backlog(&self) {
        // The stop is written whether or not this works.
        let _ = termios::tcflush(&self.port, FlushArg::TCOFLUSH);
    }
}

/// Gives a monitor the message in words, which a person can read, in place of its bytes.
pub(super) fn show(link: &Link, direction: Direction, message: &impl Debug) {
    if !link.is_watched() {
        return;
    }
    let mut text = io::Cursor::new([0; MAX_FRAME]);
    let _ = write!(text, "{message:?}");
    link.record(direction, &text.get_ref()[..text.position() as usize]);
}

pub(super) struct BridgeWriter {
    pub sender: Sender,
    pub session: Arc<Session>,
    pub sequence: u64,
}

impl BridgeWriter {
    fn lease(&mut self, grant: Grant) -> Lease {
        self.sequence += 1;
        let until = self.session.clock.floor(grant.until.min(grant.now + self.session.lease));
        Lease { session: self.session.id, epoch: grant.epoch.0, sequence: self.sequence, until }
    }

    fn stop(&mut self, epoch: Epoch) -> io::Result<()> {
        // The safety core names the epoch that a stop begins; the device, the one that it ends.
        let ended = epoch.0.saturating_sub(1);
        self.session.stopped_through.store(ended, Relaxed);
        if self.sender.port.unsent().is_ok_and(|unsent| unsent > 0) {
            self.sender.discard_backlog();
        }
        match self.sender.send(&Request::Stop { session: self.session.id, epoch: ended }) {
            Ok(true) => Ok(()),
            failed => {
                self.sender.discard_backlog();
                Err(failed.err().unwrap_or(ErrorKind::WouldBlock.into()))
            }
        }
    }
}

impl Writer<Bridge> for BridgeWriter {
    fn write(&mut self, message: &Outgoing<Bridge>, sending: &mut dyn FnMut(u64)) -> io::Result<()> {
        let request = match *message {
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => {
                sending(0);
                return self.stop(epoch);
            }
            Outgoing::Keepalive(grant) => Request::Renew(self.lease(grant)),
            Outgoing::Call(CallId(id), ref call, grant) => {
                if self.session.last_call.0.swap(id, Relaxed) != id {
                    self.session.last_call.1.store(self.session.clock.floor(crate::clock::now()).0, Relaxed);
                }
                match call.body {
                    Body::Command { tool, ref args } => {
                        let lease = self.lease(grant.ok_or(ErrorKind::PermissionDenied)?);
                        Request::Command(lease, Call { id, tool, args: args.clone() })
                    }
                    Body::Read { sensor } => Request::Read { id, sensor },
                    Body::Ping => Request::Ping { id },
                }
            }
        };
        if self.sender.port.unsent()? > LONGEST_BACKLOG {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.sender.port.require_room()?;
        sending(0);
        self.sender.send(&request).map(drop)
    }
}
