//! The device's side of the bridge: bytes and the time go in; bytes and calls to the machine come out.

use core::time::Duration;

use crate::Machine;
use crate::frame::{self, Deframer, Received};
use crate::lease::{Latch, Session, Standing};
use crate::message::{Call, Lease, Refusal, Reply, Report, Request, SessionId, StopCause, Tick, Values};

/// Where a board should start its microsecond counter: three seconds short of wrapping.
///
/// The wrap then happens in every short test, and not for the first time after 71 minutes in the field.
pub const COUNTER_START: u32 = 0u32.wrapping_sub(3_000_000);

/// Lets a [`Machine`] move only under a lease.
///
/// `counter` is always a free-running count of microseconds that wraps at 32 bits. `send` takes one whole frame; it must
/// not block, and should drop a frame for which it has no room.
#[derive(Clone, Debug)]
pub struct Device<M> {
    machine: M,
    deframer: Deframer,
    now: Tick,
    /// The last id given out, or the start's own before there is any.
    last_session: SessionId,
    session: Option<Session>,
    /// The machine has been told to stop, and has yet to say that it is safe.
    stopping: bool,
}

impl<M: Machine> Device<M> {
    /// Stops the machine, and waits for a host. The first poll tells a host that is listening about the reset.
    ///
    /// `boot` must differ from one start to the next, so that no frame sent before a reset is honoured after it. Take it
    /// from a hardware random number generator, or from a counter that survives the reset.
    pub fn new(mut machine: M, boot: u32, counter: u32) -> Self {
        machine.stop();
        let now = Tick(counter.into());
        let last_session = SessionId { boot, opened: now };
        Self { machine, deframer: Deframer::default(), now, last_session, session: None, stopping: true }
    }

    /// Takes bytes from the host, and acts on each frame that they complete.
    pub fn receive(&mut self, bytes: &[u8], counter: u32, send: &mut impl FnMut(&[u8])) {
        self.poll(counter, send);
        for &byte in bytes {
            match self.deframer.push(byte) {
                Some(Received::Message(request)) => self.handle(request, send),
                Some(Received::Halt) => self.halt(),
                Some(Received::OtherVersion(_)) => self.report(Reply::Status, send),
                None => continue,
            }
            self.poll(counter, send);
        }
    }

    /// Ends a lease that has lapsed, obeys the e-stop input, and confirms a stop that is complete.
    ///
    /// The machine stops as late as the gap between two polls, so call this every millisecond.
    pub fn poll(&mut self, counter: u32, send: &mut impl FnMut(&[u8])) {
        self.now.0 += u64::from(counter.wrapping_sub(self.now.0 as u32));
        if let Some(lease) = self.lease() {
            if self.machine.emergency_stop() {
                self.stop(lease.epoch, StopCause::EmergencyStop);
            } else if self.session.as_ref().is_some_and(|session| session.has_lapsed(self.now)) {
                self.stop(lease.epoch, StopCause::LeaseLapsed);
            }
        }
        if self.stopping && self.machine.is_safe() {
            self.stopping = false;
            self.report_stop(send);
        }
    }

    /// How long the running lease had left at the last poll, for a caller that sleeps between polls.
    pub fn lease_left(&self) -> Option<Duration> {
        self.lease().map(|lease| Duration::from_micros(lease.until.0.saturating_sub(self.now.0)))
    }

    /// The lease that is running.
    pub fn lease(&self) -> Option<Lease> {
        self.session.as_ref()?.running()
    }

    /// The session that is open.
    pub fn session_id(&self) -> Option<SessionId> {
        self.session.as_ref().map(|session| session.id)
    }

    /// The last epoch of that session that has ended, and what ended it.
    pub fn last_stop(&self) -> Option<(u64, StopCause)> {
        self.session.as_ref()?.latch().map(|Latch { epoch, cause }| (epoch, cause))
    }

    /// The machine, for a board that must service it between commands.
    pub fn machine(&mut self) -> &mut M {
        &mut self.machine
    }

    fn handle(&mut self, request: Request, send: &mut impl FnMut(&[u8])) {
        match request {
            Request::Hello { nonce } => {
                self.open_session(nonce);
                self.report(M::DESCRIPTION.welcome(nonce), send);
            }
            Request::Describe { index } => self.answer(index.into(), M::DESCRIPTION.item(index), send),
            Request::Stop { session, epoch } if Some(session) == self.session_id() => {
                self.stop(epoch, StopCause::Requested);
            }
            Request::Stop { .. } => self.halt(),
            Request::Command(lease, call) => self.command(lease, &call, send),
            Request::Renew(lease) => self.renew(lease, send),
            Request::Read { id, sensor } => {
                let known = usize::from(sensor) < M::DESCRIPTION.sensors.len();
                let reply = known.then(|| Reply::Done { id, values: self.machine.read(sensor.into()) });
                self.answer(id, reply.ok_or(Refusal::Unknown), send);
            }
            Request::Ping { id } => self.report(Reply::Done { id, values: Values::new() }, send),
        }
    }

    fn open_session(&mut self, nonce: u32) {
        if self.session.as_ref().is_none_or(|session| session.nonce != nonce) {
            self.halt();
            self.last_session.opened = self.now.max(Tick(self.last_session.opened.0 + 1));
            self.session = Some(Session::new(self.last_session, nonce));
        }
    }

    fn command(&mut self, lease: Lease, call: &Call, send: &mut impl FnMut(&[u8])) {
        if !self.is_fresh(&lease, send) {
            return;
        }
        let started = self.start(&lease, call);
        match (&started, &mut self.session) {
            (Ok(()), Some(session)) => session.start(lease),
            // Otherwise a repeat of this frame could succeed later, once the reason has passed.
            _ => self.stop(lease.epoch, StopCause::CommandRefused),
        }
        self.answer(call.id, started.map(|()| Reply::Done { id: call.id, values: Values::new() }), send);
    }

    fn start(&mut self, lease: &Lease, call: &Call) -> Result<(), Refusal<'static>> {
        if self.machine.emergency_stop() {
            return Err(Refusal::EmergencyStop);
        } else if self.stopping {
            return Err(Refusal::StillStopping);
        } else if lease.until <= self.now {
            return Err(Refusal::Late);
        } else if self.is_too_long(lease) {
            return Err(Refusal::LeaseTooLong);
        }
        M::DESCRIPTION.check(call.tool, &call.args)?;
        self.machine.command(call.tool.into(), &call.args).map_err(Refusal::Machine)
    }

    fn renew(&mut self, lease: Lease, send: &mut impl FnMut(&[u8])) {
        if !self.is_fresh(&lease, send) {
            return;
        }
        if !self.is_too_long(&lease)
            && let Some(session) = &mut self.session
        {
            session.renew(lease);
        }
        self.report(Reply::Status, send);
    }

    /// Whether to act on a lease. If not, the host is told what it may have missed.
    fn is_fresh(&self, lease: &Lease, send: &mut impl FnMut(&[u8])) -> bool {
        let standing = self.session.as_ref().map_or(Standing::Foreign, |session| session.standing(lease));
        match standing {
            Standing::Foreign => self.report(Reply::Status, send),
            Standing::Stopped if !self.stopping => self.report_stop(send),
            Standing::Fresh | Standing::Stopped | Standing::Superseded => {}
        }
        standing == Standing::Fresh
    }

    fn is_too_long(&self, lease: &Lease) -> bool {
        lease.until.0.saturating_sub(self.now.0) > u64::from(M::DESCRIPTION.max_lease_ms) * 1000
    }

    fn stop(&mut self, epoch: u64, cause: StopCause) {
        self.machine.stop();
        self.stopping = true;
        if let Some(session) = &mut self.session {
            session.stop(epoch, cause);
        }
    }

    fn halt(&mut self) {
        self.session = None;
        self.stop(0, StopCause::Requested);
    }

    fn report_stop(&self, send: &mut impl FnMut(&[u8])) {
        let reply = self.last_stop().map_or(Reply::Status, |(epoch, cause)| Reply::Stopped { epoch, cause });
        self.report(reply, send);
    }

    fn answer(&self, id: u32, reply: Result<Reply<'_>, Refusal<'_>>, send: &mut impl FnMut(&[u8])) {
        if self.try_report(reply.unwrap_or_else(|why| Reply::Refused { id, why }), send).is_err() {
            self.report(Reply::Refused { id, why: Refusal::TooLarge }, send);
        }
    }

    fn report(&self, reply: Reply<'_>, send: &mut impl FnMut(&[u8])) {
        // Only an overlong identity fails here, and then the handshake does.
        let _ = self.try_report(reply, send);
    }

    /// Kept out of line, so that the stack holds one frame's buffer and not one for each caller.
    #[inline(never)]
    fn try_report(&self, reply: Reply<'_>, send: &mut impl FnMut(&[u8])) -> Result<(), frame::TooLarge> {
        let report =
            Report { session: self.session_id(), now: self.now, armed: self.lease().is_some(), reply };
        frame::encode(&report).map(|frame| send(&frame))
    }
}
