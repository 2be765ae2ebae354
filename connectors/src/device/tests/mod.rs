//! The state on a virtual clock. `examples` pins single behaviours; `promises` searches for a broken one.

mod examples;
mod promises;

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::{Epoch, Grant, IdleStop};

use super::replies::Outcome;
use super::state::{Action, State, Stopping};
use super::*;

const BUDGET: u64 = 50;
const KEEPALIVE: u64 = 100;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A reply fits the pattern that is its first word. `error` refuses a command.
struct Words;

impl Protocol for Words {
    type Body = &'static str;
    /// With its position.
    type Message = (&'static str, u64);
    type Pattern = &'static str;

    fn judge(word: &&str, (text, position): &(&str, u64), sent: u64) -> Option<Result<(), ConnectorError>> {
        match text.split(' ').next().filter(|_| *position >= sent)? {
            "error" if *word == "ok" => Some(Err(ConnectorError::Rejected((*text).to_owned()))),
            first => (first == *word).then_some(Ok(())),
        }
    }
}

/// Plays the link's task. Times are milliseconds from its start.
struct Bench {
    state: State<Words>,
    start: Instant,
    now: u64,
    position: u64,
    tickets: u32,
    /// The commands that may go to the gate.
    released: Vec<Ticket>,
    sent: Vec<(u64, Party)>,
    finished: Vec<(Ticket, Outcome<Words>)>,
    confirmed: Vec<Epoch>,
    /// Every other action, by name.
    others: Vec<(u64, &'static str)>,
}

impl Bench {
    /// Commands and keepalives are answered by `ok`, and the stop by `stopped`.
    fn new(stopped: &'static str) -> Self {
        Self::with(stopped, IdleStop::Confirm)
    }

    fn with(stopped: &'static str, idle: IdleStop) -> Self {
        let rules = Rules {
            delivery: Delivery::Direct,
            stop: Awaits::Patterns([stopped].into()),
            keepalive: Awaits::Patterns(["ok"].into()),
            keepalive_timeout: None,
            late_reply: None,
            acknowledgements: vec!["ok"],
        };
        let (start, stopping) =
            (Instant::now(), Stopping { budget: ms(BUDGET), keepalive: ms(KEEPALIVE), idle });
        let (now, position, tickets, released, sent, finished, confirmed, others) = Default::default();
        let state = State::new(rules, stopping, false, start);
        Self { state, start, now, position, tickets, released, sent, finished, confirmed, others }
    }

    fn clock(&self) -> Instant {
        self.start + ms(self.now)
    }

    fn act(&mut self) {
        while let Some(action) = self.state.poll_action() {
            match action {
                Action::Send(message) => self.send(message.party()),
                Action::Release(ticket) => self.released.push(ticket),
                Action::Finish(ticket, outcome) => self.finished.push((ticket, outcome)),
                Action::ConfirmStop(epoch) => self.confirmed.push(epoch),
                Action::FailStop(_) => self.others.push((self.now, "fail stop")),
                Action::RepeatStop => self.others.push((self.now, "repeat stop")),
                Action::StopIfIdle => self.others.push((self.now, "stop if idle")),
                Action::Interrupt(..) => self.others.push((self.now, "interrupt")),
                Action::ReportSpareLine(_) => self.others.push((self.now, "spare line")),
                Action::Reconnect(_) => self.others.push((self.now, "reconnect")),
                Action::Cancel(_) | Action::AnnounceReading | Action::Show(_) => {}
            }
        }
    }

    fn send(&mut self, party: Party) {
        self.sent.push((self.now, party));
        self.state.sent(party, self.position, self.clock());
    }

    fn stop(&mut self, epoch: u64) {
        self.send(Party::Stop(Epoch(epoch)));
    }

    fn submit(
        &mut self,
        effect: Effect,
        body: &'static str,
        expect: &[&'static str],
        is_urgent: bool,
    ) -> Ticket {
        self.tickets += 1;
        let (ticket, awaits) = (Ticket(self.tickets), Awaits::Patterns(expect.into()));
        let request = Request { tool: expect[0].to_owned(), effect, body, awaits, timeout: None };
        if self.state.submit(ticket, Arc::new(request), is_urgent, self.clock()) {
            self.released.push(ticket);
        }
        self.act();
        ticket
    }

    /// A read of the position, while the machine moves.
    fn read(&mut self) -> Ticket {
        self.submit(Effect::Read, "POS?", &["POS"], true)
    }

    /// A command, which is sent if it need not wait.
    fn command(&mut self) -> Ticket {
        let ticket = self.submit(Effect::Command, "DRIVE", &["ok"], true);
        self.pass_gate();
        ticket
    }

    fn pass_gate(&mut self) {
        std::mem::take(&mut self.released).into_iter().for_each(|ticket| self.send(Party::Call(ticket)));
    }

    fn abandon(&mut self, ticket: Ticket) {
        self.released.retain(|released| *released != ticket);
        self.state.abandon(ticket, self.clock());
        self.act();
    }

    fn handle(&mut self, event: Event<Words>) {
        self.position += 1;
        self.state.handle(event, self.clock());
        self.act();
    }

    fn hear(&mut self, text: &'static str) {
        self.handle(Event::Message((text, self.position)));
    }

    /// Lets time pass, and fires a timer only when the state has asked for one.
    fn wait(&mut self, count: u64) {
        for _ in 0..count {
            let wake = self.state.next_wake(self.clock());
            self.now += 1;
            if wake.is_some_and(|at| at <= self.clock()) {
                self.state.advance(self.clock());
                self.act();
                assert!(
                    self.state.next_wake(self.clock()).is_none_or(|at| at > self.clock()),
                    "the timer would spin"
                );
            }
        }
    }

    fn times_of(&self, ticket: Ticket) -> Vec<u64> {
        self.sent.iter().filter(|(_, party)| *party == Party::Call(ticket)).map(|(at, _)| *at).collect()
    }

    fn answer(&self, ticket: Ticket) -> Option<Vec<&'static str>> {
        let (_, outcome) = self.finished.iter().find(|(finished, _)| *finished == ticket)?;
        Some(outcome.as_ref().map_or(vec!["failed"], |lines| lines.iter().map(|(text, _)| *text).collect()))
    }

    fn grant(&self) -> Grant {
        Grant { epoch: Epoch(1), now: self.clock(), until: self.clock() + ms(60_000) }
    }
}
