//! One actuator's link, with the real firmware at its far end. It checks what the motor does (S3, S6).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use firmware_bridge::frame::{self, Deframer, HALT, Received};
use firmware_bridge::message::{Call, Lease, Reply, Report, Request, SessionId, StopCause, Tick, Values};
use firmware_bridge::{Description, Device, Machine, Tool};

use super::system::TICK;
use crate::{Epoch, Grant};

const LEASE: Duration = TICK.saturating_mul(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Arrives,
    Lost,
    /// It arrives at any later moment, or never. Any number of frames can overtake it.
    HeldUp,
    /// It arrives, and a copy is held up.
    Repeated,
}

impl Fate {
    pub(super) const ALL: [Self; 4] = [Self::Arrives, Self::Lost, Self::HeldUp, Self::Repeated];
}

/// A frame for the device. `serial` counts them.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub(super) serial: u64,
    pub(super) kind: OrderKind,
}

#[derive(Clone, Copy)]
pub(super) enum OrderKind {
    Command { epoch: Epoch, until: Instant },
    Renew { epoch: Epoch, until: Instant },
    Stop { next_epoch: Epoch },
    Halt,
}

/// What the link's reader finds.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    Call {
        serial: u64,
        is_done: bool,
    },
    Stopped {
        next_epoch: Epoch,
        is_refusal: bool,
    },
    /// It has read all that came within the budget of this stop. If this is lost or held up, the reader hangs.
    Missing(Epoch),
}

#[derive(Clone, Copy)]
pub(super) enum Frame {
    Order(Order),
    Answer(Answer),
}

#[derive(Clone, Default)]
pub(super) struct Motor {
    is_on: bool,
    was_commanded: bool,
    button: bool,
}

impl Machine for Motor {
    const DESCRIPTION: Description = Description {
        identity: "motor",
        max_lease_ms: LEASE.as_millis() as u16,
        tools: &[Tool { name: "go", about: "", params: &[] }],
        sensors: &[],
    };

    fn command(&mut self, _tool: usize, _args: &[f32]) -> Result<(), &'static str> {
        (self.is_on, self.was_commanded) = (true, true);
        Ok(())
    }

    fn read(&mut self, _sensor: usize) -> Values {
        Values::new()
    }

    fn stop(&mut self) {
        self.is_on = false;
    }

    fn is_safe(&mut self) -> bool {
        true
    }

    fn emergency_stop(&mut self) -> bool {
        self.button
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) firmware: Device<Motor>,
    pub(super) session: SessionId,
    /// When the firmware's clock read zero.
    pub(super) origin: Instant,
    pub(super) to_device: VecDeque<Order>,
    pub(super) to_host: VecDeque<Answer>,
    pub(super) held_up: Vec<Frame>,
    pub(super) last_serial: u64,
    /// The run that waits for an answer, and the serial of its command.
    pub(super) awaited: Option<(usize, u64)>,
    pub(super) is_moving: bool,
    /// The end of the longest lease that has been sent.
    pub(super) leased_until: Instant,
    /// The newest stop that has arrived, or command that was obeyed. No older command may be obeyed.
    pub(super) barrier: u64,
}

impl Link {
    pub(super) fn open(now: Instant) -> Self {
        let mut firmware = Device::new(Motor::default(), 0, 0);
        firmware.receive(&frame::encode(&Request::Hello { nonce: 0 }).unwrap(), 0, &mut |_| {});
        Self {
            session: firmware.session_id().unwrap(),
            firmware,
            origin: now,
            to_device: VecDeque::new(),
            to_host: VecDeque::new(),
            held_up: Vec::new(),
            last_serial: 0,
            awaited: None,
            is_moving: false,
            leased_until: now,
            barrier: 0,
        }
    }

    pub(super) fn send_command(&mut self, run: usize, grant: Grant) {
        let until = self.lease_end(grant);
        self.send(OrderKind::Command { epoch: grant.epoch, until });
        self.awaited = Some((run, self.last_serial));
    }

    pub(super) fn send_renewal(&mut self, grant: Grant) {
        let until = self.lease_end(grant);
        self.send(OrderKind::Renew { epoch: grant.epoch, until });
    }

    pub(super) fn send_stop(&mut self, next_epoch: Epoch) {
        self.send(OrderKind::Stop { next_epoch });
        self.awaited = None;
    }

    pub(super) fn send_halt(&mut self) {
        self.send(OrderKind::Halt);
    }

    fn lease_end(&mut self, grant: Grant) -> Instant {
        let until = grant.until.min(grant.now + LEASE);
        self.leased_until = self.leased_until.max(until);
        until
    }

    fn send(&mut self, kind: OrderKind) {
        self.last_serial += 1;
        self.to_device.push_back(Order { serial: self.last_serial, kind });
    }

    pub(super) fn pass_to_device(&mut self, fate: Fate, now: Instant) {
        let order = self.to_device.pop_front().unwrap();
        if self.passes(Frame::Order(order), fate) {
            self.deliver(order, now);
        }
    }

    pub(super) fn pass_to_host(&mut self, fate: Fate) -> Option<Answer> {
        self.to_host.pop_front().filter(|answer| self.passes(Frame::Answer(*answer), fate))
    }

    fn passes(&mut self, frame: Frame, fate: Fate) -> bool {
        self.held_up.extend(matches!(fate, Fate::HeldUp | Fate::Repeated).then_some(frame));
        matches!(fate, Fate::Arrives | Fate::Repeated)
    }

    /// Nobody is left to read them.
    pub(super) fn forget_answers(&mut self) {
        self.to_host.clear();
        self.held_up.retain(|frame| matches!(frame, Frame::Order(_)));
        self.awaited = None;
    }

    pub(super) fn deliver(&mut self, Order { serial, kind }: Order, now: Instant) {
        let session = self.session;
        let lease = |epoch: Epoch, until| Lease {
            session,
            epoch: epoch.0,
            sequence: serial,
            until: self.tick_at(until),
        };
        let request = match kind {
            OrderKind::Command { epoch, until } => Some(Request::Command(
                lease(epoch, until),
                Call { id: serial as u32, tool: 0, args: Values::new() },
            )),
            OrderKind::Renew { epoch, until } => Some(Request::Renew(lease(epoch, until))),
            OrderKind::Stop { next_epoch } => Some(Request::Stop { session, epoch: next_epoch.0 - 1 }),
            OrderKind::Halt => None,
        };
        let frame = request.map(|request| frame::encode(&request).unwrap());
        self.run_firmware(frame.as_deref().unwrap_or(HALT), now);

        if std::mem::take(&mut self.firmware.machine().was_commanded) {
            assert!(
                serial > self.barrier,
                "S3: no command is obeyed after a later stop or command, or twice"
            );
            self.barrier = serial;
        }
        if matches!(kind, OrderKind::Stop { .. } | OrderKind::Halt) {
            assert!(!self.is_moving, "S2: a stop that arrives is obeyed");
            self.barrier = self.barrier.max(serial);
        }
    }

    pub(super) fn poll(&mut self, now: Instant) {
        self.run_firmware(&[], now);
    }

    pub(super) fn press_button(&mut self, now: Instant) {
        self.firmware.machine().button = true;
        self.poll(now);
        self.firmware.machine().button = false;
        assert!(!self.is_moving, "S8: the device obeys its e-stop input");
    }

    fn run_firmware(&mut self, bytes: &[u8], now: Instant) {
        let counter = self.tick_at(now).0 as u32;
        self.firmware.receive(bytes, counter, &mut |frame| self.to_host.extend(decode(frame)));
        self.is_moving = self.firmware.machine().is_on;
        assert!(!self.is_moving || now < self.leased_until, "S6: a motor turns only under a lease");
    }

    fn tick_at(&self, instant: Instant) -> Tick {
        Tick((instant - self.origin).as_micros() as u64)
    }
}

/// `None` for a report that the safety core never hears of.
fn decode(frame: &[u8]) -> Option<Answer> {
    let mut deframer = Deframer::default();
    frame[..frame.len() - 1].iter().for_each(|byte| drop(deframer.push::<Report>(*byte)));
    let Some(Received::Message(Report { reply, .. })) = deframer.push(0) else {
        panic!("a report is one frame")
    };
    match reply {
        Reply::Done { id, .. } => Some(Answer::Call { serial: id.into(), is_done: true }),
        Reply::Refused { id, .. } => Some(Answer::Call { serial: id.into(), is_done: false }),
        Reply::Stopped { epoch, cause } => Some(Answer::Stopped {
            next_epoch: Epoch(epoch + 1),
            is_refusal: cause == StopCause::CommandRefused,
        }),
        _ => None,
    }
}
