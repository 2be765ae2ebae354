//! The state on a virtual clock. `examples` pins single behaviours; `promises` searches for a broken one.

mod examples;
mod promises;

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::{Epoch, Grant, IdleStop};

use super::replies::Outcome;
use super::state::{Action, State, StopTiming};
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
    calls: u32,
    are_reads_timed: bool,
    /// The commands that may go to the gate.
    released: Vec<CallId>,
    sent: Vec<(u64, Source)>,
    finished: Vec<(CallId, Outcome<Words>)>,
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
        let rules = ReplyRules {
            delivery: Delivery::Direct,
            stop: Awaits::Patterns([stopped].into()),
            keepalive: Awaits::Patterns(["ok"].into()),
            keepalive_timeout: None,
            late_reply: None,
            acknowledgements: vec!["ok"],
        };
        let (start, stop_timing) = (
            Instant::now(),
            StopTiming { budget: ms(BUDGET), keepalive: ms(KEEPALIVE), idle, keeps_on_abort: false },
        );
        let (now, position, calls, released, sent, finished, confirmed, others) = Default::default();
        let state = State::new(rules, stop_timing, false, start);
        Self {
            state,
            start,
            now,
            position,
            calls,
            released,
            sent,
            finished,
            confirmed,
            others,
            are_reads_timed: false,
        }
    }

    fn clock(&self) -> Instant {
        self.start + ms(self.now)
    }

    fn act(&mut self) {
        while let Some(action) = self.state.poll_action() {
            match action {
                Action::Send(message) => self.send(message.source()),
                Action::Release(call_id) => self.released.push(call_id),
                Action::Finish(call_id, outcome) => self.finished.push((call_id, outcome)),
                Action::ConfirmStop(epoch) => self.confirmed.push(epoch),
                Action::FailStop(_) => self.others.push((self.now, "fail stop")),
                Action::RepeatStop => self.others.push((self.now, "repeat stop")),
                Action::StopIfIdle => self.others.push((self.now, "stop if idle")),
                Action::StopAfterLateCommand => self.others.push((self.now, "stop after a late command")),
                Action::Interrupt(..) => self.others.push((self.now, "interrupt")),
                Action::ReportSpareLine(_) => self.others.push((self.now, "spare line")),
                Action::Reconnect(_) => self.others.push((self.now, "reconnect")),
                Action::Cancel(_) | Action::AnnounceReading | Action::Show(_) => {}
            }
        }
    }

    fn send(&mut self, source: Source) {
        self.sent.push((self.now, source));
        self.state.sent(source, self.position, self.clock());
    }

    fn stop(&mut self, epoch: u64) {
        self.send(Source::Stop(Epoch(epoch)));
    }

    fn submit(
        &mut self,
        effect: Effect,
        body: &'static str,
        expect: &[&'static str],
        is_urgent: bool,
    ) -> CallId {
        self.calls += 1;
        let (call_id, awaits) = (CallId(self.calls), Awaits::Patterns(expect.into()));
        let request = Request {
            tool: expect[0].to_owned(),
            effect,
            body,
            awaits,
            timeout: None,
            is_timed: self.are_reads_timed,
        };
        if self.state.submit(call_id, Arc::new(request), is_urgent, self.clock()) {
            self.released.push(call_id);
        }
        self.act();
        call_id
    }

    /// A read of the position, while the machine moves.
    fn read(&mut self) -> CallId {
        self.submit(Effect::Read, "POS?", &["POS"], true)
    }

    /// A command, which is sent if it need not wait.
    fn command(&mut self) -> CallId {
        let call_id = self.submit(Effect::Command, "DRIVE", &["ok"], true);
        self.pass_gate();
        call_id
    }

    fn pass_gate(&mut self) {
        std::mem::take(&mut self.released).into_iter().for_each(|call_id| self.send(Source::Call(call_id)));
    }

    fn abandon(&mut self, call_id: CallId) {
        self.released.retain(|released| *released != call_id);
        self.state.abandon(call_id, self.clock());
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

    fn times_of(&self, call_id: CallId) -> Vec<u64> {
        self.sent.iter().filter(|(_, source)| *source == Source::Call(call_id)).map(|(at, _)| *at).collect()
    }

    fn answer(&self, call_id: CallId) -> Option<Vec<&'static str>> {
        let (_, outcome) = self.finished.iter().find(|(finished, _)| *finished == call_id)?;
        Some(outcome.as_ref().map_or(vec!["failed"], |lines| lines.iter().map(|(text, _)| *text).collect()))
    }

    fn grant(&self) -> Grant {
        Grant { epoch: Epoch(1), now: self.clock(), until: self.clock() + ms(60_000) }
    }
}
