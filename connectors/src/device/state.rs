//! Every decision about one connection, as a pure state machine.
//!
//! Events and the time go in. [`State::poll_action`] and [`State::next_wake`] say what to do, and when to come back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::{ActuatorId, Cut, Epoch, Grant, IdleStop};

use super::keepalives::Keepalives;
use super::late_commands::LateCommands;
use super::link::{LinkError, LinkState};
use super::pushed::PushedValues;
use super::replies::{Matched, Outcome, Replies};
use super::transport::{
    Awaits, CallId, Delivery, Effect, Event, Outgoing, Protocol, ReplyRules, Request, Source,
};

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

/// The timing of an actuator's stops. All zero for a device that is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StopTiming {
    pub budget: Duration,
    pub keepalive: Duration,
    pub idle: IdleStop,
    /// Whether it is never sent a stop.
    pub keeps_on_abort: bool,
}

/// An instruction to the link's task. They are carried out in order.
pub(super) enum Action<P: Protocol> {
    Send(Outgoing<P>),
    /// Let this command go to the gate.
    Release(CallId),
    Finish(CallId, Outcome<P>),
    /// Tell the connection that this call's answer is not wanted.
    Cancel(CallId),
    ConfirmStop(Epoch),
    FailStop(Epoch),
    RepeatStop,
    /// Have the safety core send a stop, and so raise a fault if that is not confirmed.
    StopIfIdle,
    /// The same, and it must be confirmed whatever `onAbort.idle` says.
    StopAfterLateCommand,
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
    call_id: CallId,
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
    stop_timing: StopTiming,
    late_reply: Duration,
    /// Whether a run must wait for the answers to earlier stops. It need not if the reply to its first command would
    /// show that those answers are never coming.
    must_await_old_stops: bool,
    queue: VecDeque<Queued<P>>,
    replies: Replies<P>,
    keepalives: Keepalives,
    pub(super) readings: PushedValues<P::Message>,
    late_commands: Option<LateCommands>,
    /// A command that has passed the gate, and waits for a late command.
    held: Option<(CallId, Grant)>,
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
    pub(super) fn new(
        rules: ReplyRules<P>,
        stop_timing: StopTiming,
        may_be_moving: bool,
        now: Instant,
    ) -> Self {
        let late_reply = rules.late_reply.unwrap_or(LATE_REPLY);
        let is_stop_ambiguous = rules.stop.is_like(&rules.acknowledgements);
        let spare_wait = if is_stop_ambiguous { stop_timing.budget.max(SPARE_WAIT) } else { SPARE_WAIT };
        let repeat_after =
            if rules.delivery == Delivery::Unordered { SERVICE_REPEAT } else { QUICKEST_REPEAT };
        Self {
            delivery: rules.delivery,
            stop_awaits: rules.stop,
            keepalive_awaits: rules.keepalive,
            stop_timing,
            late_reply,
            must_await_old_stops: is_stop_ambiguous
                || rules.acknowledgements.is_empty()
                || stop_timing.idle == IdleStop::Send,
            queue: VecDeque::new(),
            replies: Replies::new(rules.acknowledgements, late_reply, spare_wait, repeat_after),
            keepalives: Keepalives::new(
                rules.keepalive_timeout.unwrap_or(stop_timing.keepalive.max(stop_timing.budget)),
            ),
            readings: PushedValues::new(now),
            late_commands: (rules.delivery == Delivery::Unordered && !stop_timing.keeps_on_abort)
                .then(|| LateCommands::new(stop_timing.budget, now)),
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
        call_id: CallId,
        request: Arc<Request<P>>,
        is_urgent: bool,
        now: Instant,
    ) -> bool {
        self.take_turns(now);
        let has_turn = request.effect == Effect::Command && !self.must_wait(&request, self.queue.len(), now);
        self.queue.push_back(Queued { call_id, request, is_urgent, has_turn });
        self.take_turns(now);
        has_turn
    }

    /// The caller has gone.
    pub(super) fn abandon(&mut self, call_id: CallId, now: Instant) {
        self.queue.retain(|call| call.call_id != call_id);
        let may_be_queued = self.delivery == Delivery::Direct && self.replies.awaits_labelled_write(call_id);
        self.replies.abandon(call_id, now);
        // No stop will withdraw such a command while it is still connecting, or waits for its turn on a bus. It must not
        // leave after its run's end (S3).
        self.actions
            .extend((self.stop_timing.keeps_on_abort || may_be_queued).then_some(Action::Cancel(call_id)));
        self.take_turns(now);
    }

    /// A run is about to begin. Returns whether it had better wait, before its clock starts, for an old stop's answer.
    pub(super) fn prepare_for_run(&mut self, now: Instant) -> bool {
        let calls = self.replies.forget_stopped();
        self.fail(calls, "it was stopped before it answered");
        self.take_turns(now);
        self.must_await_old_stops && self.replies.expects_old_stop()
    }

    /// Whether a [`Action::Send`] that found no room is still to be carried out.
    pub(super) fn is_wanted(&self, call_id: CallId) -> bool {
        self.queue.iter().any(|call| call.call_id == call_id) || self.replies.is_pending(call_id)
    }

    /// Takes an order of the safety core, on a link that has no writer.
    pub(super) fn order_stop(&mut self, epoch: Epoch, now: Instant) {
        self.held = None;
        if self.late_commands.as_mut().is_none_or(|late_commands| late_commands.stop(epoch, now)) {
            self.actions.push_back(Action::Send(Outgoing::Stop(epoch)));
        }
    }

    pub(super) fn order_command(&mut self, call_id: CallId, grant: Grant, now: Instant) {
        self.held = Some((call_id, grant));
        self.take_turns(now);
    }

    pub(super) fn order_keepalive(&mut self, grant: Grant, now: Instant) {
        if self.is_keepalive_in_flight {
            self.await_keepalive(now);
        } else if self.late_commands.as_ref().is_none_or(LateCommands::is_commanded) {
            self.actions.push_back(Action::Send(Outgoing::Keepalive(grant)));
        }
    }

    /// A message has gone out at `at`, with the input at `position`.
    pub(super) fn sent(&mut self, source: Source, position: u64, at: Instant) {
        match source {
            Source::Call(call_id) => self.call_sent(call_id, position, at),
            Source::Stop(epoch) => self.stop_sent(epoch, position, at),
            Source::ExtraStop(..) => {}
            Source::Keepalive => {
                self.is_keepalive_in_flight = self.delivery != Delivery::Direct;
                self.replies.sent(source, &self.keepalive_awaits, position, at, Some(at + self.late_reply));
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

    fn call_sent(&mut self, call_id: CallId, position: u64, at: Instant) {
        let index = self.queue.iter().position(|call| call.call_id == call_id);
        let Some(Queued { request, is_urgent, .. }) = index.and_then(|index| self.queue.remove(index)) else {
            return self.replies.repeat_sent(call_id);
        };
        if request.effect == Effect::Command {
            (self.may_be_moving, self.has_cleared_fault) = (true, false);
            self.late_commands.iter_mut().for_each(|late_commands| late_commands.command_sent(call_id));
        }
        match request.awaits {
            Awaits::Nothing => self.actions.push_back(Action::Finish(call_id, Ok(Vec::new()))),
            _ => self.replies.call_sent(call_id, request, position, at, is_urgent),
        }
    }

    fn stop_sent(&mut self, epoch: Epoch, position: u64, at: Instant) {
        let (is_opening, is_repeat) =
            (self.stop.is_none(), self.stop.is_some_and(|last| last.epoch == epoch));
        if !is_repeat {
            self.stop = Some(SentStop { epoch, at, position, is_confirmed: false });
        }
        // A device that is silent when idle answers within the budget, if at all.
        let is_unawaited = self.stop_timing.idle != IdleStop::Confirm && !self.may_be_moving && !is_repeat;
        let is_confirmed = self.stop.is_some_and(|stop| stop.is_confirmed);
        let expires_at =
            is_unawaited.then(|| at + self.stop_timing.budget).or(is_confirmed.then(|| at + self.late_reply));
        self.replies.sent(Source::Stop(epoch), &self.stop_awaits, position, at, expires_at);
        self.keepalives.reset();
        self.may_be_moving &= !matches!(self.stop_awaits, Awaits::Nothing);
        if self.delivery == Delivery::Brokered {
            let limit = if is_opening {
                self.stop_timing.budget.max(OPENING_TIMEOUT)
            } else {
                self.stop_timing.budget
            };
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
            Event::Answer(source, answer) => self.answered(source, answer, now),
            Event::Delivered(source) => self.delivered(source, now),
            Event::Reading { tool, message, is_retained } => {
                if self.readings.keep(tool, message, (!is_retained).then_some(now)) {
                    self.actions.push_back(Action::AnnounceReading);
                }
            }
            Event::Unrecognized(_) => {}
            Event::Fault { text, position } => self.fault(text, position),
            Event::StoppedItself(cause) => self.interrupt(Cut::DeviceStopped, cause),
            Event::Overtaken => self.actions.push_back(Action::StopAfterLateCommand),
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
        if self.replies.fits_open_stop(message) && self.stop_timing.idle != IdleStop::Skip {
            self.repeat_stop_at = Some(now + SECOND_ANSWER.min(self.stop_timing.budget / 4));
        }
        let heard = self.replies.hear(message, now);
        self.act_on(heard);
    }

    fn act_on(&mut self, heard: Matched<P>) {
        match heard {
            Matched::Nothing => {}
            Matched::Answer(call_id, outcome) => self.actions.push_back(Action::Finish(call_id, outcome)),
            Matched::Again(request, lines) => {
                let is_same =
                    |call: &Queued<P>| call.request.tool == request.tool && call.request.body == request.body;
                let index = self
                    .queue
                    .iter()
                    .position(|call| !call.has_turn && !call.request.is_timed && is_same(call));
                let call = index.and_then(|index| self.queue.remove(index));
                self.actions.extend(call.map(|call| Action::Finish(call.call_id, Ok(lines))));
            }
            Matched::Stop(epoch) => self.confirm(epoch),
            Matched::SpareLine(tool) => self.actions.push_back(Action::ReportSpareLine(tool)),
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

    fn answered(&mut self, source: Source, answer: Result<Option<P::Message>, ConnectorError>, now: Instant) {
        self.late_commands
            .iter_mut()
            .for_each(|late_commands| late_commands.ended(source, answer.as_ref().err(), now));
        match source {
            Source::Call(call_id) => {
                let heard = self.replies.answer(call_id, answer.map(Vec::from_iter), now);
                self.act_on(heard);
            }
            Source::Keepalive => {
                self.is_keepalive_in_flight = false;
                if answer.is_ok() { self.keepalives.reset() } else { self.keepalives.refused(now) }
            }
            Source::Stop(epoch) | Source::ExtraStop(epoch, _) => {
                if answer.is_ok() {
                    self.confirm(epoch);
                } else if self.is_repeating_stop() {
                    self.actions.push_back(Action::StopAfterLateCommand);
                }
                // Such a link counts as up while its stops can be delivered, whatever the device makes of them. The
                // safety core repeats no stop that it does not wait for, so a new connection must try again.
                let is_repeated = self.may_be_moving
                    || self.is_repeating_stop()
                    || self.stop_timing.idle == IdleStop::Confirm;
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

    fn delivered(&mut self, source: Source, now: Instant) {
        match (source, &mut self.undelivered_stops) {
            (Source::Call(call_id), _) => {
                self.late_commands.iter_mut().for_each(|it| it.delivered(call_id, now))
            }
            (Source::Keepalive, _) => self.is_keepalive_in_flight = false,
            (_, Some((count, _))) => {
                *count -= 1;
                self.undelivered_stops.take_if(|(count, _)| *count == 0);
                // Only now is it known that a stop can get through.
                self.actions.push_back(Action::Show(LinkState::Up));
            }
            (_, None) => {}
        }
    }

    fn fault(&mut self, text: String, position: u64) {
        // A device may well raise an alarm over being stopped in mid-move.
        if self.replies.is_stopping() && self.stop.is_some_and(|stop| stop.position <= position) {
            return;
        }
        self.interrupt(Cut::DeviceFault, text);
        // Some are deaf from a fault until their next stop. Others repeat the fault after each stop.
        if self.stop_timing.idle != IdleStop::Skip && !std::mem::replace(&mut self.has_cleared_fault, true) {
            self.actions.push_back(Action::StopIfIdle);
        }
    }

    fn interrupt(&mut self, cut: fn(ActuatorId) -> Cut, cause: String) {
        self.actions.push_back(Action::Interrupt(cut, cause));
    }

    fn fail(&mut self, calls: Vec<CallId>, cause: &str) {
        let failure = |call_id| Action::Finish(call_id, Err(ConnectorError::Unanswered(cause.to_owned())));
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
        while let Some((call_id, limit)) = self.replies.next_timeout(now) {
            self.fail(vec![call_id], &format!("the device did not answer within {limit:?}"));
        }
        self.take_turns(now);
        while let Some((call_id, request)) = self.replies.next_repeat(now) {
            self.actions.push_back(Action::Send(Outgoing::Call(call_id, request, None)));
        }
        if let Some(late_commands) = &mut self.late_commands {
            self.actions.extend(std::iter::from_fn(|| late_commands.next_lost(now)).map(Action::Cancel));
            let stop = late_commands.next_stop(self.held.is_some(), now);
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
        Some(sent.map_or(asked_at, |stop| stop.at + self.stop_timing.budget))
    }

    /// Lets each call go whose reply could be no other's.
    fn take_turns(&mut self, now: Instant) {
        self.actions.extend(self.replies.expire(now).into_iter().map(Action::Cancel));
        for index in 0..self.queue.len() {
            let Queued { call_id, ref request, is_urgent, has_turn: false } = self.queue[index] else {
                continue;
            };
            if !self.must_wait(request, index, now) {
                self.actions.push_back(match request.effect {
                    Effect::Command => Action::Release(call_id),
                    _ => Action::Send(Outgoing::Call(call_id, Arc::clone(request), None)),
                });
                self.queue[index].has_turn = true;
            } else if is_urgent {
                self.replies.hurry(request);
            }
        }
        let is_clear = self.late_commands.as_ref().is_none_or(LateCommands::is_clear);
        if let Some((call_id, grant)) = self.held.take_if(|_| is_clear)
            && let Some(call) = self.queue.iter().find(|call| call.call_id == call_id && now < grant.until)
        {
            self.actions.push_back(Action::Send(Outgoing::Call(
                call_id,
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
            self.late_commands
                .as_ref()
                .and_then(|late_commands| late_commands.next_wake(self.held.is_some())),
        ];
        timers.into_iter().flatten().min()
    }

    /// Whether the link may be closed without leaving anything on its way.
    pub(super) fn is_quiet(&self, now: Instant) -> bool {
        !self.has_open_requests() && !self.replies.expects_late_reply(now)
    }

    /// Whether a command may still take effect after its stop.
    pub(super) fn has_late_command(&self) -> bool {
        self.late_commands.as_ref().is_some_and(LateCommands::has_one)
    }

    fn is_repeating_stop(&self) -> bool {
        self.late_commands.as_ref().is_some_and(LateCommands::is_in_doubt)
    }

    /// Whether a stop is on its way, or a command that a stop may have overtaken.
    pub(super) fn has_open_requests(&self) -> bool {
        self.is_repeating_stop() || self.late_commands.as_ref().is_some_and(|it| !it.is_clear())
    }

    /// What the next connection must [inherit](State::inherit_doubt).
    pub(super) fn in_doubt_until(&self, now: Instant) -> Option<Instant> {
        self.late_commands.as_ref()?.in_doubt_until(now)
    }

    /// A command of the last connection may arrive `until` then. Call it before any other event.
    pub(super) fn inherit_doubt(&mut self, until: Option<Instant>) {
        self.late_commands.iter_mut().for_each(|it| it.inherit_doubt(until));
    }
}
