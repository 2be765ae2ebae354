//! The writing side of a text protocol.
//!
//! Half of `DRIVE 1e-3` is `DRIVE 1`, so a line is never cut short. It is written only into an empty output
//! queue, which bounds how long a stop can wait behind it. If the port still takes only a part, the rest goes out
//! before anything else does, the stop included.

use std::io::{self, ErrorKind::WouldBlock};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use skillrt_safety::Epoch;

use super::transport::Serial;
use crate::device::link::Link;
use crate::device::tap::Direction;
use crate::device::{Outgoing, Writer};
use crate::port::PortWriter;

pub(super) struct LineWriter {
    port: PortWriter,
    link: Link,
    /// How many bytes the reader has taken from the port.
    received: Arc<AtomicU64>,
    stop: Vec<u8>,
    keepalive: Vec<u8>,
    /// What is unwritten of the last line. It has room for the longest from the start.
    tail: Vec<u8>,
    /// The stop of which a part was unwritten.
    unfinished_stop: Option<Epoch>,
}

impl LineWriter {
    pub(super) fn new(serial: &Serial, port: PortWriter, received: Arc<AtomicU64>) -> Self {
        let (stop, keepalive) = (serial.config.stop_message().bytes, serial.config.keepalive_message().bytes);
        let tail = Vec::with_capacity(serial.line_limit.max(stop.len()).max(keepalive.len()));
        Self { port, link: serial.link.clone(), received, stop, keepalive, tail, unfinished_stop: None }
    }
}

impl Writer<Serial> for LineWriter {
    fn write(&mut self, message: &Outgoing<Serial>, sending: &mut dyn FnMut(u64)) -> io::Result<()> {
        self.flush()?;
        let (line, stop) = match message {
            Outgoing::Call(_, request, _) => (&request.body, None),
            Outgoing::Keepalive(_) => (&self.keepalive, None),
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => (&self.stop, Some(*epoch)),
        };
        if self.unfinished_stop.take_if(|unfinished| Some(*unfinished) == stop).is_some() {
            return Ok(());
        }
        if stop.is_none() && self.port.unsent()? > 0 {
            return Err(WouldBlock.into());
        }
        self.port.require_room()?;
        // In this order, a read in between cannot be counted twice, which would disqualify the true reply.
        let taken = self.received.load(SeqCst);
        sending(taken + self.port.unread()?);
        self.link.record(Direction::Sent, line);
        let written = self.port.write(line)?;
        self.tail.extend_from_slice(&line[written..]);
        self.unfinished_stop = stop.filter(|_| !self.tail.is_empty());
        if self.unfinished_stop.is_some() { Err(WouldBlock.into()) } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            let written = self.port.write(&self.tail)?;
            self.tail.drain(..written);
        }
        if self.tail.is_empty() { Ok(()) } else { Err(WouldBlock.into()) }
    }
}
