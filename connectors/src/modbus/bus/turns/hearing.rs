//! What each piece of a bus's input is: an answer in time, a late one, an echo or noise.

use std::time::Instant;

use super::Turns;
use crate::modbus::bus::late::Sent;
use crate::modbus::frame::{BadHeader, Fit, Framing, Reply, Request, tcp_frame_length};

/// What some input has turned out to be.
pub(in crate::modbus) enum Heard<'a> {
    Answer(&'a Request, &'a Reply),
    Late(&'a Request, &'a Reply),
    /// The adapter has repeated the request.
    Echo,
    /// It answers no request.
    Noise,
}

/// Why the bus cannot be used any further.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::modbus) enum Broken {
    NotModbus,
    /// The adapter echoes, and was thought not to. Its echo of a write would pass for the unit's answer (S5).
    Echoes,
}

enum Found {
    Partial,
    Noise(usize),
    Echo(usize),
    Answer(usize, Reply),
    Late(usize, Reply, usize),
    Overdue(usize, Reply, Box<Sent>),
}

impl Turns {
    /// Takes input, and passes each piece of it to `show`, with the member that it concerns.
    pub(in crate::modbus) fn hear(
        &mut self,
        bytes: &[u8],
        now: Instant,
        show: &mut dyn FnMut(usize, Heard<'_>, &[u8]),
    ) -> Result<(), Broken> {
        self.late.expire(now);
        self.quiet_at = self.quiet_at.max(now + self.timing.gap);
        let mut input = std::mem::take(&mut self.input);
        input.extend(bytes);
        let (mut rest, mut noise) = (&input[..], &input[..0]);
        loop {
            let found = if rest.is_empty() { Found::Partial } else { self.recognize(rest)? };
            let member = self.exchange.as_ref().map_or(self.previous.0, |exchange| exchange.sent.member);
            if !matches!(found, Found::Noise(_)) && !noise.is_empty() {
                self.exchange.iter_mut().for_each(|exchange| exchange.has_heard_noise = true);
                show(member, Heard::Noise, std::mem::take(&mut noise));
            }
            let length = match found {
                Found::Partial => break,
                Found::Noise(length) => {
                    let end = input.len() - rest.len() + length;
                    noise = &input[end - length - noise.len()..end];
                    length
                }
                Found::Echo(length) => {
                    show(member, Heard::Echo, &rest[..length]);
                    if self.echo.replace(true) == Some(false) {
                        return Err(Broken::Echoes);
                    }
                    self.exchange.iter_mut().for_each(|exchange| exchange.awaits_echo = false);
                    length
                }
                Found::Answer(length, reply) => {
                    let exchange = self.exchange.take().expect("only a request has an answer");
                    show(member, Heard::Answer(&exchange.sent.request, &reply), &rest[..length]);
                    self.conclude(exchange, Some(reply), now);
                    length
                }
                Found::Late(length, reply, index) => {
                    let sent = self.late.take(index, now);
                    show(sent.member, Heard::Late(&sent.request, &reply), &rest[..length]);
                    for exchange in self.exchange.iter_mut().filter(|_| self.timing.framing == Framing::Rtu) {
                        exchange.was_passed_over |= exchange.sent.request.is_answered_like(&sent.request);
                    }
                    self.stop_after_late_write(&sent, now);
                    length
                }
                Found::Overdue(length, reply, sent) => {
                    show(sent.member, Heard::Late(&sent.request, &reply), &rest[..length]);
                    self.stop_after_late_write(&sent, now);
                    length
                }
            };
            rest = &rest[length..];
        }
        let used = input.len() - rest.len();
        input.drain(..used);
        self.input = input;
        Ok(())
    }

    fn recognize(&self, input: &[u8]) -> Result<Found, Broken> {
        let (framing, current) = (self.timing.framing, self.exchange.as_ref().map(|exchange| &exchange.sent));
        let mut otherwise = match framing {
            Framing::Rtu => Found::Noise(1),
            Framing::Tcp => match tcp_frame_length(input).map_err(|BadHeader| Broken::NotModbus)? {
                Some(length) => Found::Noise(length),
                None => return Ok(Found::Partial),
            },
        };
        let awaits_echo = self.exchange.as_ref().is_some_and(|exchange| exchange.awaits_echo);
        // The echo of a read is unlike its answer, so it is known for one even where none is expected.
        let may_echo = |sent: &&Sent| framing == Framing::Rtu && (awaits_echo || !sent.request.is_write());
        match current.filter(may_echo).map(|sent| sent.request.frame(framing, 0)) {
            Some(echo) if input.starts_with(&echo) && awaits_echo => return Ok(Found::Echo(echo.len())),
            Some(echo) if input.starts_with(&echo) => otherwise = Found::Echo(echo.len()),
            Some(echo) if echo.starts_with(input) => otherwise = Found::Partial,
            _ => {}
        }
        let own =
            current.filter(|_| !awaits_echo).map(|it| (None, it.request.fit(framing, it.transaction, input)));
        for (index, fit) in
            self.late.fits(framing, current, input).map(|(index, fit)| (Some(index), fit)).chain(own)
        {
            match (fit, index) {
                (Fit::Whole(length, reply), Some(index)) => return Ok(Found::Late(length, reply, index)),
                (Fit::Whole(length, reply), None) => return Ok(Found::Answer(length, reply)),
                (Fit::Partial, _) if !matches!(otherwise, Found::Echo(_)) => otherwise = Found::Partial,
                _ => {}
            }
        }
        if matches!(otherwise, Found::Noise(_)) {
            for (sent, fit) in self.late.overdue_fits(framing, input) {
                match fit {
                    Fit::Whole(length, reply) => {
                        return Ok(Found::Overdue(length, reply, sent.clone().into()));
                    }
                    Fit::Partial => otherwise = Found::Partial,
                    Fit::No => {}
                }
            }
        }
        Ok(otherwise)
    }

    /// A unit that answers a write after its stop may have carried it out after the stop too (S3).
    fn stop_after_late_write(&mut self, sent: &Sent, now: Instant) {
        if sent.is_command() {
            self.stop_again(sent.member, now);
        }
    }
}
