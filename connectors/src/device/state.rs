//! Every decision about one connection, as a pure state machine.
//!
//! Events and the time go in. [`State::poll_action`] and [`State::next_wake`] say what to do, and when to come back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::{ActuatorId, Cut, Epoch, Grant, IdleStop};

use super::keepalives::Keepalives;
use super::link::{LinkError, LinkState};
use super::readings::Readings;
use super::replies::{Heard, Outcome, Replies};
use super::stragglers::Stragglers;
use super::transport::{Awaits, Delivery, Effect, Event, Outgoing, Party, Protocol, Request, Rules, Ticket};

/// The default of `lateReplyMs`.
const LATE_REPLY: Duration = Duration::from_secs(1);
/// How long a command waits for a spare line, unless that could confirm a stop too. It then waits for a stop budget.
const SPARE_WAIT: Duration = Duration::from_millis(50);
/// How long a stop waits for a second answer, after one that would have confirmed it went to an earlier request.
const SECOND_ANSWER: Duration = Duration::from_millis(25);
/// The soonest that a read is repeated. A service loses few requests, and may take one at a time.
const QUICKEST_REPEAT: Duration = Duration::from_millis(40);
const SERVICE_REPEAT: Duration = Duration::from_millis(100);
/// How long a broker gets to acknowledge the opening stop, while nothing is yet at stake.
const OPENING_TIMEOUT: Duration = Duration::from_secs(2);

/// What the entry says of an actuator's stops. All zero for a device that is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stopping {
    pub budget: Duration,
    pub keepalive: Duration,
    pub idle: IdleStop,
}

/// An instruction to the link's task. They are carried out in order.
pub(super) enum Action<P: Protocol> {
    Send(Outgoing<P>),
    /// Let this command go to the gate.
    Release(Ticket),
    Finish(Ticket, Outcome<P>),
    /// Tell the connection that this call's answer is not wanted.
    Cancel(Ticket),
    ConfirmStop(Epoch),
    FailStop(Epoch),
    RepeatStop,
    /// Have the safety core send a stop, and so raise a fault if that is not confirmed.
    StopIfIdle,
    /// End the run that has the device armed, for this cause.
    Interrupt(fn(ActuatorId) -> Cut, String),
    /// Tell the operator that a spare line follows this tool's reply.
    ReportSpareLine(String),
    /// Wake those who wait for a first reading.
    AnnounceReading,
    Show(LinkState),
    /// Drop the connection, and open another.
    Reconnect(LinkError),
}

/// A call that has not been sent yet.
struct Queued<P: Protocol> {
    ticket: Ticket,
    request: Arc<Request<P>>,
    /// Whether a machine is moving.
    is_urgent: bool,
    has_turn: bool,
}

/// The last stop that has gone out.
#[derive(Clone, Copy)]
struct SentStop {
    epoch: Epoch,
    at: Instant,
    position: u64,
    is_confirmed: bool,
}

pub(super) struct State<P: Protocol> {
    delivery: Delivery,
    stop_awaits: Awaits<P::Pattern>,
    keepalive_awaits: Awaits<P::Pattern>,
    stopping: Stopping,
    late_reply: Duration,
    /// Whether no command's reply would show that an earlier stop is never going to be answered.
    must_outwait_stops: bool,
    queue: VecDeque<Queued<P>>,
    replies: Replies<P>,
    keepalives: Keepalives,
    pub(super) readings: Readings<P::Message>,
    stragglers: Option<Stragglers>,
    /// A command that has passed the gate, and waits for a straggler.
    held: Option<(Ticket, Grant)>,
    stop: Option<SentStop>,
    /// Whether it has been commanded since its last confirmed stop.
    may_be_moving: bool,
    /// A stop whose budget is over by the safety core's clock, and when the core said so.
    overdue: Option<(Epoch, Instant)>,
    repeat_stop_at: Option<Instant>,
    /// Whether it has left its keepalives unanswered, and has not confirmed a stop since.
    is_silent: bool,
    /// Whether a fault at rest has been met with a stop since the last command.
    has_cleared_fault: bool,
    /// How many stops the broker has yet to acknowledge, and when the link counts as stalled for that.
    undelivered_stops: Option<(u32, Instant)>,
    is_keepalive_in_flight: bool,
    actions: VecDeque<Action<P>>,
}

impl<P: Protocol> State<P> {
    pub(super) fn new(rules: Rules<P>, stopping: Stopping, may_be_moving: bool, now: Instant) -> Self {
        let late_reply = rules.late_reply.unwrap_or(LATE_REPLY);
        let is_stop_ambiguous = rules.stop.is_like(&rules.acknowledgements);
        let spare_wait = if is_stop_ambiguous { stopping.budget.max(SPARE_WAIT) } else { SPARE_WAIT };
        let repeat_after =
            if rules.delivery == Delivery::Unordered { SERVICE_REPEAT } else { QUICKEST_REPEAT };
        Self {
            delivery: rules.delivery,
            stop_awaits: rules.stop,
            keepalive_awaits: rules.keepalive,
            stopping,
            late_reply,
            must_outwait_stops: is_stop_ambiguous
                || rules.acknowledgements.is_empty()
                || stopping.idle == IdleStop::Send,
            queue: VecDeque::new(),
            replies: Replies::new(rules.acknowledgements, late_reply, spare_wait, repeat_after),
            keepalives: Keepalives::new(
                rules.keepalive_timeout.unwrap_or(stopping.keepalive.max(stopping.budget)),
            ),
            readings: Readings::new(now),
            stragglers: (rules.delivery == Delivery::Unordered)
                .then(|| Stragglers::new(stopping.budget, now)),
            held: None,
            stop: None,
            may_be_moving,
            overdue: None,
            repeat_stop_at: None,
            is_silent: false,
            has_cleared_fault: false,
            undelivered_stops: None,
            is_keepalive_in_flight: false,
            actions: VecDeque::new(),
        }
    }

    /// Queues a call. Returns whether it is a command that may go to the gate at once, with no [`Action::Release`].
    pub(super) fn submit(
        &mut self,
        ticket: Ticket,
        request: Arc<Request<P>>,
        is_urgent: bool,
        now: Instant,
    ) -> bool {
        self.take_turns(now);
        let has_turn = request.effect == Effect::Command && !self.must_wait(&request, self.queue.len(), now);
        self.queue.push_back(Queued { ticket, request, is_urgent, has_turn });
        self.take_turns(now);
        has_turn
    }

    /// The caller has gone.
    pub(super) fn abandon(&mut self, ticket: Ticket, now: Instant) {
        self.queue.retain(|call| call.ticket != ticket);
        self.replies.abandon(ticket, now);
        self.take_turns(now);
    }

    /// A run is about to begin. Returns whether it had better wait, before its clock starts, for an old stop's answer.
    pub(super) fn prepare_for_run(&mut self, now: Instant) -> bool {
        let calls = self.replies.forget_stopped();
        self.fail(calls, "it was stopped before it answered");
        self.take_turns(now);
        self.must_outwait_stops && self.replies.expects_old_stop()
    }

    /// Whether a [`Action::Send`] that found no room is still to be carried out.
    pub(super) fn is_wanted(&self, ticket: Ticket) -> bool {
        self.queue.iter().any(|call| call.ticket == ticket) || self.replies.is_owed(ticket)
    }

    /// Takes an order of the safety core, on a link that has no writer.
    pub(super) fn order_stop(&mut self, epoch: Epoch, now: Instant) {
        self.held = None;
        if self.stragglers.as_mut().is_none_or(|stragglers| stragglers.stop(epoch, now)) {
            self.actions.push_back(Action::Send(Outgoing::Stop(epoch)));
        }
    }

    pub(super) fn order_command(&mut self, ticket: Ticket, grant: Grant, now: Instant) {
        self.held = Some((ticket, grant));
        self.take_turns(now);
    }

    pub(super) fn order_keepalive(&mut self, grant: Grant, now: Instant) {
        if self.is_keepalive_in_flight {
            self.await_keepalive(now);
        } else if self.stragglers.as_ref().is_none_or(Stragglers::is_commanded) {
            self.actions.push_back(Action::Send(Outgoing::Keepalive(grant)));
        }
    }

    /// A message has gone out at `at`, with the input at `position`.
    pub(super) fn sent(&mut self, party: Party, position: u64, at: Instant) {
        match party {
            Party::Call(ticket) => self.call_sent(ticket, position, at),
            Party::Stop(epoch) => self.stop_sent(epoch, position, at),
            Party::ExtraStop(..) => {}
            Party::Keepalive => {
                self.is_keepalive_in_flight = self.delivery != Delivery::Direct;
                self.replies.sent(party, &self.keepalive_awaits, position, at, Some(at + self.late_reply));
                self.await_keepalive(at);
            }
        }
    }

    /// A keepalive was due, whether or not the link could take it.
    pub(super) fn await_keepalive(&mut self, at: Instant) {
        if !matches!(self.keepalive_awaits, Awaits::Nothing) {
            self.keepalives.sent(at);
        }
    }

    fn call_sent(&mut self, ticket: Ticket, position: u64, at: Instant) {
        let index = self.queue.iter().position(|call| call.ticket == ticket);
        let Some(Queued { request, is_urgent, .. }) = index.and_then(|index| self.queue.remove(index)) else {
            return self.replies.repeat_sent(ticket);
        };
        if request.effect == Effect::Command {
            (self.may_be_moving, self.has_cleared_fault) = (true, false);
            self.stragglers.iter_mut().for_each(|stragglers| stragglers.command_sent(ticket));
        }
        match request.awaits {
            Awaits::Nothing => self.actions.push_back(Action::Finish(ticket, Ok(Vec::new()))),
            _ => self.replies.call_sent(ticket, request, position, at, is_urgent),
        }
    }

    fn stop_sent(&mut self, epoch: Epoch, position: u64, at: Instant) {
        let (is_opening, is_repeat) =
            (self.stop.is_none(), self.stop.is_some_and(|last| last.epoch == epoch));
        if !is_repeat {
            self.stop = Some(SentStop { epoch, at, position, is_confirmed: false });
        }
        // A device that is silent when idle answers within the budget, if at all.
        let is_unawaited = self.stopping.idle != IdleStop::Confirm && !self.may_be_moving && !is_repeat;
        let is_confirmed = self.stop.is_some_and(|stop| stop.is_confirmed);
        let write_off_at =
            is_unawaited.then(|| at + self.stopping.budget).or(is_confirmed.then(|| at + self.late_reply));
        self.replies.sent(Party::Stop(epoch), &self.stop_awaits, position, at, write_off_at);
        self.keepalives.reset();
        self.may_be_moving &= !matches!(self.stop_awaits, Awaits::Nothing);
        if self.delivery == Delivery::Brokered {
            let limit =
                if is_opening { self.stopping.budget.max(OPENING_TIMEOUT) } else { self.stopping.budget };
            self.undelivered_stops.get_or_insert((0, at + limit)).0 += 1;
        }
    }

    /// The safety core asks whether the stop of `epoch` has been answered.
    pub(super) fn stop_overdue(&mut self, epoch: Epoch, at: Instant) {
        self.overdue = Some((epoch, at));
    }

    /// Takes what the transport has heard.
    pub(super) fn handle(&mut self, event: Event<P>, now: Instant) {
        match event {
            Event::Message(message) => self.hear(&message, now),
            Event::Answer(party, answer) => self.answered(party, answer, now),
            Event::Delivered(party) => self.delivered(party, now),
            Event::Reading { tool, message, is_retained } => {
                if self.readings.keep(tool, message, (!is_retained).then_some(now)) {
                    self.actions.push_back(Action::AnnounceReading);
                }
            }
            Event::Fault { words, position } => self.fault(words, position),
            Event::StoppedItself(cause) => self.interrupt(Cut::DeviceStopped, cause),
            Event::Restarted { banner, position } => {
                // The run is cut first, so that it cannot catch the failure of its call and drive on.
                match self.replies.stop_answered_by(&banner) {
                    Some(epoch) => self.confirm(epoch),
                    None => self.interrupt(Cut::DeviceStopped, "the device has restarted".to_owned()),
                }
                let calls = self.replies.forget_before(position);
                self.fail(calls, "the device restarted before it answered");
            }
        }
        self.take_turns(now);
    }

    fn hear(&mut self, message: &P::Message, now: Instant) {
        if self.keepalive_awaits.patterns().iter().any(|it| P::judge(it, message, 0) == Some(Ok(()))) {
            self.keepalives.reset();
        }
        // If this goes to an earlier request whose own reply was lost, only a repeat of the stop can confirm it.
        if self.replies.fits_open_stop(message) && self.stopping.idle != IdleStop::Skip {
            self.repeat_stop_at = Some(now + SECOND_ANSWER.min(self.stopping.budget / 4));
        }
        let heard = self.replies.hear(message, now);
        self.act_on(heard);
    }

    fn act_on(&mut self, heard: Heard<P>) {
        match heard {
            Heard::Nothing => {}
            Heard::Answer(ticket, outcome) => self.actions.push_back(Action::Finish(ticket, outcome)),
            Heard::Again(request, lines) => {
                let is_same =
                    |call: &Queued<P>| call.request.tool == request.tool && call.request.body == request.body;
                let index = self.queue.iter().position(|call| !call.has_turn && is_same(call));
                let call = index.and_then(|index| self.queue.remove(index));
                self.actions.extend(call.map(|call| Action::Finish(call.ticket, Ok(lines))));
            }
            Heard::Stop(epoch) => self.confirm(epoch),
            Heard::SpareLine(tool) => self.actions.push_back(Action::ReportSpareLine(tool)),
        }
    }

    fn confirm(&mut self, epoch: Epoch) {
        self.actions.push_back(Action::ConfirmStop(epoch));
        let Some(stop) = self.stop.as_mut().filter(|stop| stop.epoch == epoch && !stop.is_confirmed) else {
            return;
        };
        stop.is_confirmed = true;
        (self.may_be_moving, self.is_silent, self.repeat_stop_at) = (false, false, None);
        // A command that waits at the gate takes over now.
        if self.queue.iter().any(|call| call.has_turn && call.request.effect == Effect::Command) {
            let calls = self.replies.forget_stopped();
            self.fail(calls, "it was stopped before it answered");
        }
    }

    fn answered(&mut self, party: Party, answer: Result<Option<P::Message>, ConnectorError>, now: Instant) {
        self.stragglers.iter_mut().for_each(|stragglers| stragglers.ended(party, answer.as_ref().err(), now));
        match party {
            Party::Call(ticket) => {
                let heard = self.replies.answer(ticket, answer.map(Vec::from_iter), now);
                self.act_on(heard);
            }
            Party::Keepalive => {
                self.is_keepalive_in_flight = false;
                if answer.is_ok() { self.keepalives.reset() } else { self.keepalives.refused(now) }
            }
            Party::Stop(epoch) | Party::ExtraStop(epoch, _) => {
                if answer.is_ok() {
                    self.confirm(epoch);
                } else if self.stragglers.as_ref().is_some_and(Stragglers::is_in_doubt) {
                    self.actions.push_back(Action::StopIfIdle);
                }
                // Such a link counts as up while its stops can be delivered, whatever the device makes of them. The
                // safety core repeats no stop that it does not wait for, so a new connection must try again.
                let is_repeated = self.may_be_moving || self.stopping.idle == IdleStop::Confirm;
                self.actions.extend((self.delivery == Delivery::Unordered).then(|| match answer {
                    Err(ConnectorError::Unavailable(why)) if is_repeated => {
                        Action::Show(LinkState::Down(why))
                    }
                    Err(ConnectorError::Unavailable(why)) => Action::Reconnect(LinkError::Unreachable(why)),
                    _ => Action::Show(LinkState::Up),
                }));
            }
        }
    }

    fn delivered(&mut self, party: Party, now: Instant) {
        match (party, &mut self.undelivered_stops) {
            (Party::Call(ticket), _) => self.stragglers.iter_mut().for_each(|it| it.delivered(ticket, now)),
            (Party::Keepalive, _) => self.is_keepalive_in_flight = false,
            (_, Some((count, _))) => {
                *count -= 1;
                self.undelivered_stops.take_if(|(count, _)| *count == 0);
                // Only now is it known that a stop can get through.
                self.actions.push_back(Action::Show(LinkState::Up));
            }
            (_, None) => {}
        }
    }

    fn fault(&mut self, words: String, position: u64) {
        // A device may well raise an alarm over being stopped in mid-move.
        if self.replies.is_stopping() && self.stop.is_some_and(|stop| stop.position <= position) {
            return;
        }
        self.interrupt(Cut::DeviceFault, words);
        // Some are deaf from a fault until their next stop. Others repeat the fault after each stop.
        if self.stopping.idle != IdleStop::Skip && !std::mem::replace(&mut self.has_cleared_fault, true) {
            self.actions.push_back(Action::StopIfIdle);
        }
    }

    fn interrupt(&mut self, cut: fn(ActuatorId) -> Cut, cause: String) {
        self.actions.push_back(Action::Interrupt(cut, cause));
    }

    fn fail(&mut self, calls: Vec<Ticket>, cause: &str) {
        let failure = |ticket| Action::Finish(ticket, Err(ConnectorError::Unanswered(cause.to_owned())));
        self.actions.extend(calls.into_iter().map(failure));
    }

    /// Fires the timers that are due. Hand over all input that had arrived by `now` first, so that no answer is called
    /// missing that is only unread (S14).
    pub(super) fn advance(&mut self, now: Instant) {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if is_due(self.keepalives.lost_at()) {
            self.keepalives.reset();
            self.is_silent = true;
            self.interrupt(Cut::LinkLost, LinkError::Silent.to_string());
        }
        if self.repeat_stop_at.take_if(|at| *at <= now).is_some() {
            self.actions.push_back(Action::RepeatStop);
        }
        if is_due(self.verdict_at())
            && let Some((epoch, _)) = self.overdue.take()
        {
            self.actions.push_back(Action::FailStop(epoch));
            self.actions.extend(self.is_silent.then_some(Action::Reconnect(LinkError::Silent)));
        }
        // Resetting the connection throws away any command that is held up in it, and fires the will.
        if self.undelivered_stops.take_if(|(_, at)| *at <= now).is_some() {
            self.actions.push_back(Action::Reconnect(LinkError::Stalled));
        }
        while let Some((ticket, limit)) = self.replies.next_timeout(now) {
            self.fail(vec![ticket], &format!("the device did not answer within {limit:?}"));
        }
        self.take_turns(now);
        while let Some((ticket, request)) = self.replies.next_repeat(now) {
            self.actions.push_back(Action::Send(Outgoing::Call(ticket, request, None)));
        }
        if let Some(stragglers) = &mut self.stragglers {
            self.actions.extend(std::iter::from_fn(|| stragglers.next_lost(now)).map(Action::Cancel));
            let stop = stragglers.next_stop(self.held.is_some(), now);
            self.actions
                .extend(stop.map(|(epoch, arrivals)| Action::Send(Outgoing::ExtraStop(epoch, arrivals))));
        }
    }

    /// Whether [`State::advance`] would find the device at fault.
    pub(super) fn is_judging(&self, now: Instant) -> bool {
        let stalled_at = self.undelivered_stops.map(|(_, at)| at);
        [self.keepalives.lost_at(), self.verdict_at(), stalled_at].into_iter().flatten().any(|at| at <= now)
    }

    /// The device has its whole budget from the moment that the stop went out, even if that was late.
    fn verdict_at(&self) -> Option<Instant> {
        let (epoch, asked_at) = self.overdue?;
        let sent = self.stop.filter(|stop| stop.epoch == epoch);
        Some(sent.map_or(asked_at, |stop| stop.at + self.stopping.budget))
    }

    /// Lets each call go whose reply could be no other's.
    fn take_turns(&mut self, now: Instant) {
        self.actions.extend(self.replies.write_off(now).into_iter().map(Action::Cancel));
        for index in 0..self.queue.len() {
            let Queued { ticket, ref request, is_urgent, has_turn: false } = self.queue[index] else {
                continue;
            };
            if !self.must_wait(request, index, now) {
                self.actions.push_back(match request.effect {
                    Effect::Command => Action::Release(ticket),
                    _ => Action::Send(Outgoing::Call(ticket, Arc::clone(request), None)),
                });
                self.queue[index].has_turn = true;
            } else if is_urgent {
                self.replies.hurry(request);
            }
        }
        let is_clear = self.stragglers.as_ref().is_none_or(Stragglers::is_clear);
        if let Some((ticket, grant)) = self.held.take_if(|_| is_clear)
            && let Some(call) = self.queue.iter().find(|call| call.ticket == ticket && now < grant.until)
        {
            self.actions.push_back(Action::Send(Outgoing::Call(
                ticket,
                Arc::clone(&call.request),
                Some(grant),
            )));
        }
    }

    /// Calls with the same reply take turns, in the order of their coming. A command goes ahead of reads that wait.
    fn must_wait(&self, request: &Request<P>, place: usize, now: Instant) -> bool {
        let mut alike = self
            .queue
            .iter()
            .enumerate()
            .filter(|(_, call)| call.request.awaits.is_like(request.awaits.patterns()));
        let is_behind = alike.any(|(index, call)| match (request.effect, call.request.effect) {
            (Effect::Command, theirs) => theirs != Effect::Command && call.has_turn,
            (_, theirs) => index < place || call.has_turn || theirs == Effect::Command,
        });
        // Reads that follow each other closely would keep a command waiting for one spare line after another.
        let is_command_held =
            || self.queue.iter().any(|call| call.request.effect != Effect::Read && !call.has_turn);
        let gives_way =
            request.effect == Effect::Read && self.replies.expects_spare_line() && is_command_held();
        is_behind || gives_way || self.replies.blocks(request, now)
    }

    pub(super) fn poll_action(&mut self) -> Option<Action<P>> {
        self.actions.pop_front()
    }

    pub(super) fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// When [`State::advance`] must next be called.
    pub(super) fn next_wake(&self, now: Instant) -> Option<Instant> {
        let timers = [
            self.keepalives.lost_at(),
            self.repeat_stop_at,
            self.verdict_at(),
            self.undelivered_stops.map(|(_, at)| at),
            self.replies.next_wake(now),
            self.stragglers.as_ref().and_then(|stragglers| stragglers.next_wake(self.held.is_some())),
        ];
        timers.into_iter().flatten().min()
    }

    /// Whether the link may be closed without leaving anything on its way.
    pub(super) fn is_quiet(&self, now: Instant) -> bool {
        !self.has_stragglers() && !self.replies.expects_late_reply(now)
    }

    /// Whether a stop is on its way, or a command that a stop may have overtaken.
    pub(super) fn has_stragglers(&self) -> bool {
        self.stragglers.as_ref().is_some_and(|stragglers| !stragglers.is_clear() || stragglers.is_in_doubt())
    }
}
