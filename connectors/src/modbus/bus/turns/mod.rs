//! Every decision about one bus, as a pure state machine: whose turn it is, and in `hearing` what each answer belongs to.
//!
//! Orders, input and the time go in. [`Turns::next_frame`] says what to write, [`Turns::next_outcome`] what has ended, and
//! [`Turns::next_wake`] when to come back. Ordering a stop or a keepalive, and taking a frame, neither allocate nor free.

mod hearing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_safety::Epoch;

pub(in crate::modbus) use self::hearing::{Broken, Heard};
use super::job::{Failure, Job, Outcome, Purpose, Stage};
use super::late::{LateAnswers, Sent};
use super::{Endpoint, Member, Timing, longest_exchange};
use crate::device::CallId;
use crate::modbus::frame::{
    Frame, Framing, IN_PLACE_OF_ANSWER, RESYNC_SILENCE, Reply, Request, resync_frame,
};

/// How many calls of one member may wait for the bus.
const MOST_CALLS: usize = 64;

/// What is known of one member's unit.
#[derive(Default)]
struct Unit {
    outcomes: VecDeque<(Purpose, Outcome)>,
    /// The write that its keepalive repeats. Only a write that was answered since the last stop was ordered counts.
    rewrite: Option<Request>,
    /// Whether it has missed or refused a request since that write, and so may have restarted. The keepalive then reads first.
    is_in_doubt: bool,
    /// Whether it has been commanded since its last stop was answered.
    is_commanded: bool,
    /// Whether its last request was answered. `None` before the first.
    is_present: Option<bool>,
}

/// The request that is on the bus.
struct Exchange {
    sent: Sent,
    /// The turn of its job, if it has one.
    turn: Option<u64>,
    answer_by: Instant,
    awaits_echo: bool,
    has_heard_noise: bool,
    /// Whether an answer that fits it has gone to an earlier request.
    was_passed_over: bool,
}

pub(in crate::modbus) struct Turns {
    members: Arc<[Member]>,
    units: Vec<Unit>,
    timing: Timing,
    /// How long a request waits for a silence that does not come.
    longest_wait: Duration,
    echo: Option<bool>,
    /// First each member's stop, then each one's keepalive, and then the calls.
    jobs: Vec<Job>,
    last_turn: u64,
    last_transaction: u16,
    exchange: Option<Exchange>,
    /// The member and the purpose of the last request, and when that ended.
    previous: (usize, Purpose, Instant),
    /// The unit that has left the last request unanswered.
    last_miss: Option<u8>,
    late: LateAnswers,
    input: Vec<u8>,
    /// When the silence after the last input is long enough.
    quiet_at: Instant,
    /// While the port has other settings, only this member's probes are sent, and with this timing.
    trial: Option<(usize, Timing)>,
    noisy_misses: u64,
    /// Until when the stops that keep failing leave the bus silent, so that a unit can find the start of a frame again.
    resync_until: Instant,
    is_resync_frame_due: bool,
    /// Whether another unit may still be waiting for the answer to the last request.
    is_answer_missing: bool,
}

impl Turns {
    pub(in crate::modbus) fn new(members: Arc<[Member]>, now: Instant) -> Self {
        let (timing, places) = (members[0].endpoint.timing(), members.iter().enumerate());
        let stops = places.clone().map(|(place, it)| (place, Purpose::Stop(Epoch(0)), &it.stop));
        let keepalives = places.map(|(place, it)| (place, Purpose::Keepalive, &it.keepalive));
        let job = |(place, purpose, requests)| Job::new(place, purpose, Arc::clone(requests), now);
        Self {
            units: members.iter().map(|_| Unit::default()).collect(),
            timing,
            longest_wait: longest_exchange(&members),
            echo: match members[0].endpoint {
                Endpoint::Port { echo, .. } => echo,
                Endpoint::Server(_) => Some(false),
            },
            jobs: stops.chain(keepalives).map(job).collect(),
            last_turn: 0,
            last_transaction: 0,
            exchange: None,
            previous: (0, Purpose::Probe, now),
            last_miss: None,
            late: LateAnswers::default(),
            input: Vec::new(),
            quiet_at: now + timing.gap,
            trial: None,
            noisy_misses: 0,
            resync_until: now,
            is_resync_frame_due: false,
            is_answer_missing: false,
            members,
        }
    }

    fn next_turn(&mut self) -> u64 {
        self.last_turn += 1;
        self.last_turn
    }

    /// Orders the member's stop, which is tried for `budget`. Nothing that it was commanded before is sent after this (S3).
    pub(in crate::modbus) fn stop(&mut self, member: usize, epoch: Epoch, budget: Duration, now: Instant) {
        self.withdraw_writes(member);
        let turn = self.next_turn();
        let stop = &mut self.jobs[member];
        if stop.purpose != Purpose::Stop(epoch) || stop.until.is_none() {
            stop.purpose = Purpose::Stop(epoch);
            stop.begin(turn, Some(now + budget), now);
        } else if stop.stage == Stage::Idle || stop.step >= stop.writes() {
            // The repeats to a unit that has gone must leave the bus to the others.
            let sent = stop.sent;
            stop.begin(turn, stop.until, now);
            (stop.misses, stop.sent) = (1, sent);
        }
    }

    /// Whether each write of the member's stop has been on the wire.
    pub(in crate::modbus) fn has_sent_stop(&self, member: usize) -> bool {
        self.jobs[member].sent >= self.jobs[member].writes()
    }

    /// The stop of `epoch` has been answered, but the unit is not at rest yet. It is read again while the budget lasts.
    pub(in crate::modbus) fn read_stop_again(&mut self, member: usize, epoch: Epoch, now: Instant) {
        let turn = self.next_turn();
        let stop = &mut self.jobs[member];
        let is_wanted = stop.purpose == Purpose::Stop(epoch) && stop.until.is_some_and(|until| now < until);
        if is_wanted && stop.stage == Stage::Idle && !self.units[member].is_commanded {
            stop.read_again(turn, now);
        }
    }

    /// Drops what is unsent of the member's commands, and its keepalive.
    pub(in crate::modbus) fn withdraw_writes(&mut self, member: usize) {
        self.units[member].rewrite = None;
        self.jobs[self.members.len() + member].stage = Stage::Idle;
        self.withdraw(|job| job.member == member && job.writes() > 0);
    }

    pub(in crate::modbus) fn cancel(&mut self, call_id: CallId) {
        self.withdraw(|job| job.purpose == Purpose::Call(call_id));
    }

    /// The member's connection has ended. Only its stop goes on.
    pub(in crate::modbus) fn leave(&mut self, member: usize) {
        self.withdraw_writes(member);
        self.withdraw(|job| job.member == member);
    }

    fn withdraw(&mut self, is_meant: impl Fn(&Job) -> bool) {
        let calls = self.jobs[self.members.len() * 2..].iter_mut();
        calls
            .filter(|job| job.stage == Stage::Active && is_meant(job))
            .for_each(|job| job.stage = Stage::Withdrawn);
    }

    /// Orders a keepalive, of which nothing starts after `cut_at`.
    pub(in crate::modbus) fn keepalive(&mut self, member: usize, cut_at: Instant, now: Instant) {
        let (index, turn) = (self.members.len() + member, self.next_turn());
        // One whose read waits for a late answer must not leave the watchdog unfed.
        let is_held_up = self.ready_at(&self.jobs[index]).is_none_or(|at| now < at);
        if is_held_up && !self.jobs[index].requests.is_empty() {
            self.jobs[index].begin(turn, None, now);
        }
        self.jobs[index].until = Some(cut_at);
    }

    /// Whether a call is waiting or on the bus, so that it need not be ordered again.
    pub(in crate::modbus) fn has_call(&self, call_id: CallId) -> bool {
        self.jobs.iter().any(|job| job.purpose == Purpose::Call(call_id))
    }

    pub(in crate::modbus) fn has_room(&self, member: usize) -> bool {
        self.jobs[self.members.len() * 2..].iter().filter(|job| job.member == member).count() < MOST_CALLS
    }

    /// Orders a call or a probe. A command has `cut_at`, after which none of its requests starts.
    pub(in crate::modbus) fn call(
        &mut self,
        member: usize,
        purpose: Purpose,
        requests: Arc<[Request]>,
        cut_at: Option<Instant>,
        now: Instant,
    ) {
        if cut_at.is_some() {
            self.units[member].is_commanded = !self.members[member].stop.is_empty();
            // The safety core wants no more of that stop, and a repeat would undo the command.
            if self.has_sent_stop(member) {
                self.jobs[member].stage = Stage::Idle;
            }
        }
        let mut job = Job::new(member, purpose, requests, now);
        job.begin(self.next_turn(), cut_at, now);
        self.jobs.push(job);
    }

    /// When the job's next request may go, if the bus is free. `None` if it waits for something other than the time.
    fn ready_at(&self, job: &Job) -> Option<Instant> {
        let is_shut_out =
            self.trial.is_some_and(|(member, _)| (job.member, job.purpose) != (member, Purpose::Probe));
        if job.stage != Stage::Active || is_shut_out {
            return None;
        }
        if job.is_stop() && self.units[job.member].is_present == Some(false) && self.has_sent_stop(job.member)
        {
            let is_repeat = !job.is_urgent() || job.until.is_some_and(|until| until <= job.not_before);
            if is_repeat && !job.is_excused {
                return Some(job.not_before.max(self.resync_until));
            }
        }
        let is_write = job.request().is_write();
        let may_wait = match job.purpose {
            Purpose::Call(_) if is_write && self.jobs[job.member].stage == Stage::Active => return None,
            Purpose::Call(_) => true,
            Purpose::Keepalive => !is_write && self.rewrite_for(job).is_none(),
            Purpose::Stop(_) | Purpose::Probe => false,
        };
        let blocked_until = self.late.blocks_until(job.purpose, job.request());
        let blocked_until = blocked_until.filter(|_| may_wait && self.timing.framing == Framing::Rtu);
        Some(blocked_until.map_or(job.not_before, |until| until.max(job.not_before)))
    }

    fn rewrite_for(&self, job: &Job) -> Option<&Request> {
        let unit = &self.units[job.member];
        unit.rewrite
            .as_ref()
            .filter(|_| job.purpose == Purpose::Keepalive && job.step == 0 && !unit.is_in_doubt)
    }

    /// [`Turns::ready_at`], and after the silence between frames. Endless noise holds up no stop for ever.
    fn send_at(&self, job: &Job) -> Option<Instant> {
        let ready_at = self.ready_at(job)?;
        Some(ready_at.max(self.quiet_at.min(ready_at.max(self.previous.2) + self.longest_wait)))
    }

    /// The least goes first. Among stops, those are the writes to units that are moving and that answer.
    fn rank(&self, job: &Job) -> impl Ord + use<> {
        let unit = &self.units[job.member];
        let is_absent = unit.is_present == Some(false);
        let is_due_keepalive =
            job.purpose == Purpose::Keepalive && !is_absent && self.previous.1 != Purpose::Keepalive;
        let stop_rank = (job.misses, !job.request().is_write(), is_absent, !unit.is_commanded);
        (!job.is_urgent(), !job.is_excused, job.is_urgent().then_some(stop_rank), !is_due_keepalive, job.turn)
    }

    /// Takes a frame that is to be written now and that nobody answers, with the member whose request has failed.
    pub(in crate::modbus) fn next_filler(&mut self, now: Instant) -> Option<(usize, &'static [u8])> {
        let is_stop_waiting = self.jobs.iter().any(|job| job.stage == Stage::Active && job.is_urgent());
        let is_resync = std::mem::take(&mut self.is_resync_frame_due) && !is_stop_waiting;
        let is_due = std::mem::take(&mut self.is_answer_missing) || is_resync;
        if !is_due || self.exchange.is_some() || self.trial.is_some() {
            return None;
        }
        let frame = if is_resync { resync_frame(false) } else { IN_PLACE_OF_ANSWER };
        self.quiet_at = now + self.timing.byte * frame.len() as u32 + self.timing.gap;
        if is_resync {
            self.resync_until = self.quiet_at + RESYNC_SILENCE;
        }
        Some((self.previous.0, frame))
    }

    /// Takes the frame that is to be written now, with its member and its request. Hand over all input first.
    pub(in crate::modbus) fn next_frame(&mut self, now: Instant) -> Option<(usize, Request, Frame)> {
        if self.exchange.is_some() {
            return None;
        }
        // The stop may be late, if its thread is. No command is.
        for job in self.jobs.iter_mut().filter(|job| job.stage == Stage::Active && !job.is_stop()) {
            if job.until.is_some_and(|cut_at| cut_at <= now) {
                job.stage = if job.purpose == Purpose::Keepalive { Stage::Idle } else { Stage::Withdrawn };
            }
        }
        let ready =
            self.jobs.iter().enumerate().filter(|(_, job)| self.ready_at(job).is_some_and(|at| at <= now));
        let (index, job) = ready.min_by_key(|(_, job)| self.rank(job))?;
        if self.send_at(job)? > now {
            return None;
        }
        let (member, request) = (job.member, self.rewrite_for(job).unwrap_or(job.request()).clone());
        // A command is never repeated, so a read takes the place in which a unit may miss a frame.
        let needs_probe =
            matches!(job.purpose, Purpose::Call(_)) && request.is_write() && self.follows_miss(&request);
        let (purpose, request, turn) = match needs_probe {
            true => (Purpose::Probe, request.as_probe(), None),
            false => (job.purpose, request, Some(job.turn)),
        };
        if !needs_probe {
            self.jobs[index].sent = job.sent.max(job.step + 1);
        }
        self.note_write(&request, false);
        match self.timing.framing {
            Framing::Rtu => self.input.clear(),
            Framing::Tcp => self.last_transaction = self.last_transaction.wrapping_add(1),
        }
        let answer_time = self
            .trial
            .map_or(self.timing, |(_, timing)| timing)
            .answer_time(&request, self.members[member].reply_timeout);
        let frame = request.frame(self.timing.framing, self.last_transaction);
        self.exchange = Some(Exchange {
            sent: Sent {
                member,
                purpose,
                request: request.clone(),
                transaction: self.last_transaction,
                at: now,
            },
            turn,
            answer_by: now + answer_time,
            awaits_echo: self.echo == Some(true),
            has_heard_noise: false,
            was_passed_over: false,
        });
        Some((member, request, frame))
    }

    /// Some units, such as libmodbus's, take the frame that follows another's unanswered request for the missing answer.
    fn follows_miss(&self, request: &Request) -> bool {
        self.timing.framing == Framing::Rtu && self.last_miss.is_some_and(|unit| unit != request.unit())
    }

    /// Keeps what each keepalive may repeat. While a write is unanswered, the value at its address is unknown.
    fn note_write(&mut self, request: &Request, is_done: bool) {
        for (member, unit) in
            self.members.iter().zip(&mut self.units).filter(|(it, _)| it.unit == request.unit())
        {
            let Some(rewrite) = member.rewrite.and_then(|address| request.rewrite(address)) else { continue };
            if is_done || unit.rewrite.as_ref() != Some(&rewrite) {
                (unit.rewrite, unit.is_in_doubt) = (is_done.then_some(rewrite), false);
            }
        }
    }

    /// Starts the member's stop anew, unless it has been commanded since or has not been sent a stop.
    pub(in crate::modbus) fn stop_again(&mut self, member: usize, now: Instant) {
        let turn = self.next_turn();
        let stop = &mut self.jobs[member];
        let is_stopped = stop.stage == Stage::Active || !self.units[member].is_commanded;
        if is_stopped && stop.sent > 0 {
            stop.begin(turn, stop.until, now);
            // The safety core then orders a stop too, and raises a fault if that is not confirmed.
            self.units[member].outcomes.push_back((stop.purpose, Err(Failure::Overtaken)));
        }
    }

    /// Fires the timers that are due. Hand over all input first, so that no answer is called missing that is only unread.
    pub(in crate::modbus) fn advance(&mut self, now: Instant, show: &mut dyn FnMut(usize, Heard<'_>, &[u8])) {
        self.late.expire(now);
        if let Some(mut exchange) = self.exchange.take_if(|exchange| exchange.answer_by <= now) {
            if self.timing.framing == Framing::Rtu && !self.input.is_empty() {
                exchange.has_heard_noise = true;
                show(exchange.sent.member, Heard::Noise, &std::mem::take(&mut self.input));
            }
            self.conclude(exchange, None, now);
        }
        for job in self.jobs.iter_mut().filter(|job| job.stage == Stage::Withdrawn) {
            self.units[job.member]
                .outcomes
                .push_back((job.purpose, job.end(Err(Failure::Withdrawn(job.sent)))));
        }
        self.jobs
            .retain(|job| job.stage != Stage::Idle || job.is_stop() || job.purpose == Purpose::Keepalive);
    }

    fn conclude(&mut self, exchange: Exchange, reply: Option<Reply>, now: Instant) {
        let Exchange { sent, turn, has_heard_noise, was_passed_over, .. } = exchange;
        let (member, request) = (&self.members[sent.member], &sent.request);
        let is_excused = reply.is_none() && (was_passed_over || self.follows_miss(request));
        self.previous = (sent.member, sent.purpose, now);
        self.last_miss = (reply.is_none() && !was_passed_over).then_some(request.unit());
        let is_shared =
            self.timing.framing == Framing::Rtu && self.members.iter().any(|it| it.unit != member.unit);
        self.is_answer_missing = is_shared && self.last_miss.is_some() && self.quiet_at <= now;
        let is_present = reply.as_ref().is_some_and(|it| !it.as_ref().is_err_and(|it| it.is_from_gateway()));
        for (member, unit) in self.members.iter().zip(&mut self.units) {
            unit.is_in_doubt |= member.unit == request.unit() && !matches!(reply, Some(Ok(_)));
        }
        if !request.is_write() && (reply.is_some() || !has_heard_noise) {
            self.echo.get_or_insert(false);
        }
        if request.unit() == member.unit && !is_excused && self.trial.is_none() {
            self.units[sent.member].is_present = Some(is_present);
        }
        if reply.is_some() {
            self.late.answered(&sent, now);
        } else {
            self.noisy_misses += u64::from(has_heard_noise);
            // The unit has answered the stop's writes, and has then had a whole timeout to send what it still owed.
            if was_passed_over && matches!(sent.purpose, Purpose::Stop(_)) && !request.is_write() {
                self.late.forget_like(request);
            }
            self.late.expect(sent.clone(), member.reply_timeout, member.late_reply, now);
        }
        // A write whose job has been withdrawn is from before a stop, so no keepalive may repeat it.
        if let Some(index) =
            self.jobs.iter().position(|job| Some(job.turn) == turn && job.stage == Stage::Active)
        {
            self.jobs[index].is_excused = is_excused;
            self.go_on(index, request, reply, now);
        }
    }

    /// Takes the job at `index` past `request`.
    fn go_on(&mut self, index: usize, request: &Request, reply: Option<Reply>, now: Instant) {
        let (is_answered, is_lost) = (matches!(reply, Some(Ok(_))), reply.is_none());
        if is_answered {
            self.note_write(request, true);
        }
        let (turn, member, purpose) = (self.next_turn(), self.jobs[index].member, self.jobs[index].purpose);
        let (job, unit) = (&mut self.jobs[index], &mut self.units[member]);
        let doubted = unit.rewrite.as_ref().filter(|_| purpose == Purpose::Keepalive && job.step == 0);
        let outcome = match (doubted.filter(|_| !request.is_write()), reply) {
            (Some(rewrite), Some(Ok(data))) if request.value_in(&data, 0) == rewrite.first_written() => {
                unit.is_in_doubt = false;
                None
            }
            (Some(_), Some(Ok(data))) => {
                unit.rewrite = None;
                Some(job.end(Err(Failure::Changed(request.value_in(&data, 0)))))
            }
            (_, reply) => job.settle(request, reply, turn, now),
        };
        let (is_stopped, is_failing) = (job.is_stop() && outcome.is_some(), is_lost && job.keeps_failing());
        // The unit is there, even if the rest of its keepalive has to wait.
        let sign_of_life = (purpose == Purpose::Keepalive && is_answered).then(|| Ok(Vec::new()));
        unit.outcomes.extend(outcome.or(sign_of_life).map(|outcome| (purpose, outcome)));
        let is_command = |job: &Job| job.stage == Stage::Active && job.until.is_some() && !job.is_stop();
        if is_stopped && !self.jobs.iter().any(|job| job.member == member && is_command(job)) {
            unit.is_commanded = false;
        }
        if is_failing && self.timing.framing == Framing::Rtu {
            self.resync_until = now + RESYNC_SILENCE;
            // It could put a unit out of step that is in step.
            self.is_resync_frame_due = self.units.iter().all(|unit| unit.is_present != Some(true));
        }
    }

    /// Takes a job of the member's that has ended. A keepalive is also reported, with no answers, while it is under way.
    pub(in crate::modbus) fn next_outcome(&mut self, member: usize) -> Option<(Purpose, Outcome)> {
        self.units[member].outcomes.pop_front()
    }

    pub(super) fn has_outcome(&self, member: usize) -> bool {
        !self.units[member].outcomes.is_empty()
    }

    /// When [`Turns::advance`] and [`Turns::next_frame`] must next be called.
    pub(in crate::modbus) fn next_wake(&self, now: Instant) -> Option<Instant> {
        if self.jobs.iter().any(|job| job.stage == Stage::Withdrawn) {
            return Some(now);
        }
        if let Some(exchange) = &self.exchange {
            return Some(exchange.answer_by);
        }
        // Of those that are ready, only the first can go.
        let (ready, later) = (|job: &&Job| self.ready_at(job).is_some_and(|at| at <= now), self.jobs.iter());
        let first = self.jobs.iter().filter(ready).min_by_key(|job| self.rank(job));
        later.filter(|job| !ready(job)).chain(first).filter_map(|job| self.send_at(job)).min()
    }

    /// Whether the adapter echoes, once that is known.
    pub(in crate::modbus) fn echo(&self) -> Option<bool> {
        self.echo
    }

    /// Whether the last request went unanswered.
    pub(in crate::modbus) fn is_silent(&self) -> bool {
        self.last_miss.is_some()
    }

    /// Whether a command to the member is on the bus, and its answer is not yet late.
    pub(in crate::modbus) fn is_commanding(&self, member: usize) -> bool {
        self.exchange.as_ref().is_some_and(|it| it.sent.member == member && it.sent.is_command())
    }

    /// Whether the unit may still carry out a command that it has not answered in time.
    pub(in crate::modbus) fn awaits_late_command(&self, member: usize, now: Instant) -> bool {
        self.late.has_command(member, now)
    }

    /// Whether [`Turns::next_outcome`] has yet to say that a command has overtaken the member's stop.
    pub(in crate::modbus) fn is_overtaken(&self, member: usize) -> bool {
        self.units[member].outcomes.iter().any(|(_, outcome)| *outcome == Err(Failure::Overtaken))
    }

    pub(in crate::modbus) fn is_stopping(&self, member: usize) -> bool {
        self.jobs[member].stage == Stage::Active
    }

    /// Whether the member's last request was answered.
    pub(in crate::modbus) fn is_present(&self, member: usize) -> bool {
        self.units[member].is_present == Some(true)
    }

    /// How many requests have had only noise for an answer.
    pub(in crate::modbus) fn noisy_misses(&self) -> u64 {
        self.noisy_misses
    }

    pub(in crate::modbus) fn is_asking(&self) -> bool {
        self.exchange.is_some()
    }

    /// Whether any unit may be moving by a command.
    pub(in crate::modbus) fn is_in_use(&self) -> bool {
        self.units.iter().any(|unit| unit.is_commanded)
    }

    /// Keeps the bus for probes at other settings, or with `None` gives it back. Returns whether that could be done.
    pub(in crate::modbus) fn set_trial(&mut self, trial: Option<(usize, Timing)>) -> bool {
        let is_possible = trial.is_none() || (self.trial.is_none() && !self.is_in_use());
        if is_possible {
            self.trial = trial;
        }
        is_possible
    }
}
