//! Matches replies to requests.
//!
//! A reply that does not say what it answers goes to the oldest request that it fits. A request is still owed its reply
//! after its caller has given up, so a late reply answers no later call, and confirms no later stop (S5). Since a reply
//! can also be lost, one that nobody waits for is written off in the end. Until then, a new request that could be
//! mistaken for it waits.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::Epoch;

use super::owed::{Owed, Standing};
use super::spare_lines::{ReplyKind, SpareLines};
use super::transport::{Awaits, Effect, Party, Protocol, Request, Ticket};

/// The longest pause between repeats.
const SLOWEST_REPEAT: Duration = Duration::from_secs(2);
/// How long after a reply a line that nobody asked for is still taken to belong to it.
const LATEST_SPARE_LINE: Duration = Duration::from_millis(200);
/// The longest that an instrument which is seen to be slow is waited for, as a multiple of `lateReplyMs`.
const SLOWEST_ANSWER: u32 = 4;
/// How many missed keepalives are remembered.
const MOST_MISSED: usize = 16;

/// The messages that answered a call.
pub(super) type Outcome<P> = Result<Vec<<P as Protocol>::Message>, ConnectorError>;

/// What has been seen of one tool.
#[derive(Default)]
struct Habits {
    /// How long its answers have lately taken, at most.
    latency: Option<Duration>,
    /// The wait before the next repeat, after a read whose answer may have been slow and not lost.
    backoff: Duration,
}

/// What a message has turned out to be.
pub(super) enum Heard<P: Protocol> {
    Nothing,
    /// It ends a call whose caller waits.
    Answer(Ticket, Outcome<P>),
    /// A further answer to a read that was repeated. It is as good as a new one for the same read.
    Again(Arc<Request<P>>, Vec<P::Message>),
    Stop(Epoch),
    /// A spare line has been seen to follow this tool's reply, for the first time.
    SpareLine(String),
}

/// The replies that one connection is owed, in the order of their requests.
pub(super) struct Replies<P: Protocol> {
    owed: VecDeque<Owed<P>>,
    habits: HashMap<String, Habits>,
    spare_lines: SpareLines,
    /// The reply that the last message ended, and when.
    just_answered: Option<(ReplyKind, Instant)>,
    /// Of each read-only tool, by which a reply is recognised that nobody is owed.
    last_read: HashMap<String, (Party, Arc<Request<P>>)>,
    acknowledgements: Awaits<P::Pattern>,
    late_reply: Duration,
    /// How long after a reply a spare line can come.
    spare_wait: Duration,
    /// The soonest that a read is repeated.
    repeat_after: Duration,
}

impl<P: Protocol> Replies<P> {
    pub(super) fn new(
        acknowledgements: Vec<P::Pattern>,
        late_reply: Duration,
        spare_wait: Duration,
        repeat_after: Duration,
    ) -> Self {
        let (owed, habits, spare_lines, just_answered, last_read) = Default::default();
        let acknowledgements = Awaits::Patterns(acknowledgements.into());
        Self {
            owed,
            habits,
            spare_lines,
            just_answered,
            last_read,
            acknowledgements,
            late_reply,
            spare_wait,
            repeat_after,
        }
    }

    /// Whether `request` must wait, because its reply could be taken for another's.
    pub(super) fn blocks(&self, request: &Request<P>, now: Instant) -> bool {
        let is_command = request.effect == Effect::Command;
        // It is for the safety core to say whether a command waits for a stop, or for another run's command.
        if is_command && self.is_stopping() {
            return false;
        }
        let mut alike = self.owed.iter().filter(|owed| owed.awaits.is_like(request.awaits.patterns()));
        alike.any(|owed| match owed.standing {
            _ if owed.is_unlikely(now) => owed.shields(Some(request.effect), false),
            Standing::Awaited => {
                !(owed.is_open_stop() || is_command && owed.effect() == Some(Effect::Command))
            }
            _ => true,
        })
    }

    /// A machine moves while `request` waits, so the reads in its way are repeated early, even for nobody.
    pub(super) fn hurry(&mut self, request: &Request<P>) {
        let alike = self.owed.iter_mut().filter(|owed| owed.awaits.is_like(request.awaits.patterns()));
        alike.for_each(|owed| owed.is_urgent = true);
    }

    /// Records that a call has gone out, for the first time.
    pub(super) fn call_sent(
        &mut self,
        ticket: Ticket,
        request: Arc<Request<P>>,
        position: u64,
        at: Instant,
        is_urgent: bool,
    ) {
        if request.effect != Effect::Read {
            self.outdate_readings();
        }
        let awaits = request.awaits.clone();
        let owed = Owed {
            request: Some(request),
            is_urgent,
            ..Owed::new(Party::Call(ticket), awaits, position, at)
        };
        self.owed.push_back(owed);
    }

    pub(super) fn repeat_sent(&mut self, ticket: Ticket) {
        self.find(ticket).into_iter().for_each(|index| self.owed[index].replies_owed += 1);
    }

    /// Records that a stop or a keepalive has gone out. With `write_off_at`, nobody waits for its reply.
    pub(super) fn sent(
        &mut self,
        party: Party,
        awaits: &Awaits<P::Pattern>,
        position: u64,
        at: Instant,
        write_off_at: Option<Instant>,
    ) {
        if party != Party::Keepalive {
            self.outdate_readings();
            let superseded = self.owed.iter_mut().filter(|owed| owed.is_open_stop() && owed.party != party);
            superseded.for_each(|owed| owed.give_up(at + self.late_reply));
        }
        if awaits.patterns().is_empty() {
            return;
        }
        let mut owed = Owed::new(party, awaits.clone(), position, at);
        write_off_at.into_iter().for_each(|at| owed.give_up(at));
        // Repeats of a stop share one entry, in the place of the last, unless a like request lies between them.
        let last_alike = self.owed.iter().rposition(|owed| owed.awaits.is_like(awaits.patterns()));
        let earlier =
            last_alike.filter(|index| self.owed[*index].party == party && self.owed[*index].is_open_stop());
        let earlier = earlier.and_then(|index| self.owed.remove(index));
        self.owed.push_back(earlier.map_or(owed, |it| Owed { replies_owed: it.replies_owed + 1, ..it }));
    }

    fn outdate_readings(&mut self) {
        for owed in &mut self.owed {
            if let Standing::Repeats { is_current, .. } = &mut owed.standing {
                *is_current = false;
            }
        }
    }

    /// Whether `message` could confirm a stop that is still open.
    pub(super) fn fits_open_stop(&self, message: &P::Message) -> bool {
        self.owed.iter().any(|owed| owed.is_open_stop() && owed.fit(message).is_some())
    }

    /// Gives a message to the oldest request that it fits.
    pub(super) fn hear(&mut self, message: &P::Message, now: Instant) -> Heard<P> {
        let latest = self.spare_wait.max(LATEST_SPARE_LINE);
        let just_answered =
            self.just_answered.take().filter(|(_, at)| now <= *at + latest).map(|(kind, _)| kind);
        let fits = |index: &usize| self.owed[*index].fit(message).is_some();
        let likely = (0..self.owed.len()).filter(|index| !self.owed[*index].is_unlikely(now)).find(fits);
        let is_shielded = |index: &usize| {
            let later = likely.map(|likely| &self.owed[likely]);
            later.is_none_or(|later| {
                self.owed[*index].shields(later.effect(), matches!(later.party, Party::Stop(_)))
            })
        };
        let earlier =
            (0..likely.unwrap_or(self.owed.len())).filter(|index| self.owed[*index].is_unlikely(now));
        let Some(index) = earlier.filter(is_shielded).find(fits).or(likely) else {
            return self.hear_unowed(message, just_answered, now);
        };
        let owed = &mut self.owed[index];
        if owed.standing == Standing::Spare {
            self.owed.remove(index);
            // If something else was waiting for just such a line, nothing has been learnt.
            return just_answered
                .filter(|_| likely.is_none())
                .map_or(Heard::Nothing, |it| self.note_spare_line(it));
        }
        let (line, verdict) = owed.fit(message).expect("it was chosen because it fits");
        let reply = match verdict.map(|()| owed.take_line(line, message)) {
            Ok(None) => return Heard::Nothing,
            Ok(Some(lines)) => lines.map(Ok),
            Err(error) => Some(Err(error)),
        };
        let answered = &self.owed[index];
        let (party, request, is_refusal) =
            (answered.party, answered.request.clone(), matches!(reply, Some(Err(_))));
        // If it was an unlikely reply after all, it shows nothing about the requests after that one.
        let is_its_own = |(place, owed): (usize, &Owed<P>)| {
            place == index || (owed.effect().is_some() && owed.fit(message).is_some())
        };
        let earliest = self.owed.iter().enumerate().position(is_its_own).unwrap_or(index);
        self.drop_overtaken(
            earliest,
            answered.first_sent,
            reply.is_some() && matches!(party, Party::Stop(_)),
        );
        let heard = self.settle(index, reply, now);
        if let Some(request) = request {
            let kind = if is_refusal { ReplyKind::Refusal } else { ReplyKind::Answer(request.tool.clone()) };
            let may_go_on =
                (is_refusal || request.effect == Effect::Read) && !self.is_acknowledgement(message);
            self.expect_spare_line(party, kind, may_go_on, now);
            if request.effect == Effect::Read {
                self.last_read.insert(request.tool.clone(), (party, request));
            }
        }
        heard
    }

    fn hear_unowed(
        &mut self,
        message: &P::Message,
        just_answered: Option<ReplyKind>,
        now: Instant,
    ) -> Heard<P> {
        if self.is_acknowledgement(message) {
            return just_answered.map_or(Heard::Nothing, |kind| self.note_spare_line(kind));
        }
        // A reading that comes twice, or very late, has its spare line too.
        let ends =
            |request: &Request<P>| request.awaits.patterns().last().and_then(|it| P::judge(it, message, 0));
        if let Some((party, request)) = self.last_read.values().find(|(_, it)| ends(it).is_some()).cloned() {
            self.expect_spare_line(party, ReplyKind::Answer(request.tool.clone()), true, now);
        }
        Heard::Nothing
    }

    /// Takes an answer that names its call.
    pub(super) fn answer(&mut self, ticket: Ticket, outcome: Outcome<P>, now: Instant) -> Heard<P> {
        let index = self.find(ticket).filter(|index| self.owed[*index].replies_owed > 0);
        index.map_or(Heard::Nothing, |index| self.settle(index, Some(outcome), now))
    }

    fn is_acknowledgement(&self, message: &P::Message) -> bool {
        self.acknowledgements.patterns().iter().any(|pattern| P::judge(pattern, message, 0) == Some(Ok(())))
    }

    fn note_spare_line(&mut self, kind: ReplyKind) -> Heard<P> {
        // An entry cannot describe what follows a refusal, so the operator has nothing to mend.
        match (self.spare_lines.note_one(kind.clone()), kind) {
            (true, ReplyKind::Answer(tool)) => Heard::SpareLine(tool),
            _ => Heard::Nothing,
        }
    }

    /// One whole reply has come. It is `None` if a line of it was lost.
    fn settle(&mut self, index: usize, reply: Option<Outcome<P>>, now: Instant) -> Heard<P> {
        let party = self.owed[index].party;
        let write_off_at = self.owed[index].write_off_at.filter(|_| party == Party::Keepalive);
        // After one loss, each reply goes to the keepalive before its own. That must come to an end.
        if let Some((next, at)) =
            self.owed.iter_mut().skip(index + 1).find(|it| it.party == party).zip(write_off_at)
        {
            next.write_off_at = Some(at);
        }
        let owed = &mut self.owed[index];
        (owed.replies_owed, owed.next_line) = (owed.replies_owed - 1, 0);
        owed.lines.clear();
        let heard = match (party, reply, owed.request.clone()) {
            (Party::Call(ticket), reply, Some(request)) => {
                self.settle_call(index, ticket, request, reply, now)
            }
            (Party::Stop(epoch), Some(_), _) => {
                self.owed
                    .iter_mut()
                    .filter(|it| it.party == party)
                    .for_each(|it| it.give_up(now + self.late_reply));
                Heard::Stop(epoch)
            }
            _ => Heard::Nothing,
        };
        self.owed.retain(|owed| owed.replies_owed > 0 || owed.standing == Standing::Awaited);
        heard
    }

    fn settle_call(
        &mut self,
        index: usize,
        ticket: Ticket,
        request: Arc<Request<P>>,
        reply: Option<Outcome<P>>,
        now: Instant,
    ) -> Heard<P> {
        let (owed, is_read) = (&mut self.owed[index], request.effect == Effect::Read);
        let outcome = match reply {
            Some(outcome) => outcome,
            None if is_read => return Heard::Nothing,
            None => Err(ConnectorError::Unanswered("a line of its reply was lost".to_owned())),
        };
        let (before, habits) = (owed.standing, self.habits.entry(request.tool.clone()).or_default());
        let (took, is_current) = match before {
            Standing::Repeats { took, is_current, .. } => (took, is_current),
            // Its caller has long gone, and it is answered as soon as it is asked again: so it was lost, and not slow.
            Standing::Unwanted if owed.sends > 1 && now < owed.last_sent + self.repeat_after => {
                (self.repeat_after, false)
            }
            _ => (now.saturating_duration_since(owed.first_sent), before == Standing::Awaited),
        };
        // A device that has been mute answers the newest request at once, or is known to be quick. Another may really
        // take longer than `lateReplyMs`, and as long again over each repeat.
        let was_mute = now < owed.last_sent + self.repeat_after
            || habits.latency.is_some_and(|latency| latency * 2 < self.late_reply);
        let is_slow = !was_mute && !owed.awaits.patterns().is_empty();
        let longest_gap = self.late_reply * if is_slow { SLOWEST_ANSWER } else { 1 };
        let gap = (took + took / 4 + self.repeat_after / 4).min(longest_gap);
        // Only once every request has been answered is it known that the first was not lost.
        if owed.replies_owed == 0 {
            habits.latency = Some(took.max(habits.latency.unwrap_or_default() * 3 / 4));
        }
        habits.backoff = if owed.replies_owed == 0 { Duration::ZERO } else { gap };
        owed.standing = Standing::Repeats { took, quiet_at: now + gap, is_current };
        owed.write_off_at = Some(now + self.late_reply.max(gap));
        match (before, outcome) {
            (Standing::Awaited, outcome) => Heard::Answer(ticket, outcome),
            (_, Ok(lines)) if is_current => Heard::Again(request, lines),
            _ => Heard::Nothing,
        }
    }

    /// Until a reading or a refusal is known to have no spare line, the acknowledgement that follows it may be one.
    fn expect_spare_line(&mut self, party: Party, kind: ReplyKind, may_go_on: bool, now: Instant) {
        if self.spare_lines.follows(&kind).unwrap_or(may_go_on)
            && !self.acknowledgements.patterns().is_empty()
        {
            let mut spare = Owed::new(party, self.acknowledgements.clone(), 0, now);
            (spare.standing, spare.write_off_at) = (Standing::Spare, Some(now + self.spare_wait));
            self.owed.retain(|owed| owed.standing != Standing::Spare);
            self.owed.push_front(Owed { follows: Some(kind.clone()), ..spare });
        }
        self.just_answered = Some((kind, now));
    }

    /// A device answers in order, so a reply shows that some earlier ones will never come. But it may take its time
    /// over a move or a measurement.
    fn drop_overtaken(&mut self, answered: usize, asked_at: Instant, is_stop: bool) {
        for owed in self.owed.iter_mut().take(answered) {
            owed.is_stopped |= is_stop && owed.effect() == Some(Effect::Command);
            if owed.effect().is_none() && !owed.is_open_stop() {
                owed.replies_owed = 0;
                // The reply to a request from before then may be a copy, with the spare line still to come.
                if let Some(kind) = owed.follows.clone().filter(|_| owed.first_sent <= asked_at) {
                    self.spare_lines.note_none(kind);
                }
            }
        }
    }

    /// Nobody waits for this call any more.
    pub(super) fn abandon(&mut self, ticket: Ticket, now: Instant) {
        let owed = self.find(ticket).map(|index| &mut self.owed[index]);
        if let Some(owed) = owed.filter(|owed| owed.standing == Standing::Awaited) {
            // An answer that names its call can be mistaken for no other.
            let is_kept = owed.replies_owed > 0 && !owed.awaits.patterns().is_empty();
            owed.give_up(if is_kept { now + self.late_reply } else { now });
            owed.is_urgent = false;
        }
    }

    /// Writes off what is overdue, and returns the reads among that.
    pub(super) fn write_off(&mut self, now: Instant) -> Vec<Ticket> {
        // However late a call's reply is, it must not confirm the stop that came after that call.
        let (is_stopping, mut reads) = (self.is_stopping(), Vec::new());
        let mut missed = self.owed.iter().filter(|owed| owed.standing == Standing::Missed).count();
        self.owed.retain_mut(|owed| {
            if owed.party == Party::Keepalive
                && missed < MOST_MISSED
                && owed.write_off_at.take_if(|at| *at <= now).is_some()
            {
                (owed.standing, missed) = (Standing::Missed, missed + 1);
            }
            let is_kept = owed.write_off_at.is_none_or(|at| now < at)
                || (is_stopping && owed.effect().is_some() && !owed.awaits.patterns().is_empty());
            if !is_kept {
                owed.follows.take().into_iter().for_each(|kind| self.spare_lines.note_none(kind));
                if let (Party::Call(ticket), Some(Effect::Read)) = (owed.party, owed.effect()) {
                    reads.push(ticket);
                }
            }
            is_kept
        });
        reads
    }

    /// Forgets the commands whose stops have been confirmed, because another run is about to command the device.
    ///
    /// Most devices never answer a command that a stop has ended. Its own run still waits in case this one does, but a
    /// run that follows a cut, or takes over, must not be held up.
    pub(super) fn forget_stopped(&mut self) -> Vec<Ticket> {
        self.forget(|owed| owed.is_stopped)
    }

    /// Forgets what was sent before `position`, because the device has restarted.
    pub(super) fn forget_before(&mut self, position: u64) -> Vec<Ticket> {
        self.forget(|owed| owed.position <= position)
    }

    /// Returns the calls among them that were still awaited.
    fn forget(&mut self, is_gone: impl Fn(&Owed<P>) -> bool) -> Vec<Ticket> {
        let awaited = self.owed.iter().filter(|owed| is_gone(owed) && owed.standing == Standing::Awaited);
        let calls = awaited
            .filter_map(|it| if let Party::Call(ticket) = it.party { Some(ticket) } else { None })
            .collect();
        self.owed.retain(|owed| !is_gone(owed));
        calls
    }

    /// Takes a read that is due to be sent again.
    pub(super) fn next_repeat(&mut self, now: Instant) -> Option<(Ticket, Arc<Request<P>>)> {
        let index = self.owed.iter().position(|owed| self.repeat_at(owed).is_some_and(|at| at <= now))?;
        let owed = &mut self.owed[index];
        (owed.last_sent, owed.sends) = (now, owed.sends + 1);
        let Party::Call(ticket) = owed.party else { return None };
        Some((ticket, owed.request.clone()?))
    }

    fn repeat_at(&self, owed: &Owed<P>) -> Option<Instant> {
        let request = owed.request.as_ref().filter(|_| owed.effect() == Some(Effect::Read))?;
        let is_wanted =
            owed.standing == Standing::Awaited || (owed.standing == Standing::Unwanted && owed.is_urgent);
        let habits = self.habits.get(&request.tool);
        let first_repeat = self.repeat_after * 5 / 2;
        let wait = match habits.and_then(|habits| habits.latency) {
            Some(latency) => self.repeat_after.max(latency * 2),
            None if owed.is_urgent => first_repeat,
            // It may be an instrument that takes its time, and nothing is at stake.
            None => first_repeat.max(self.late_reply / 4),
        };
        let wait = wait.max(habits.map_or(Duration::ZERO, |habits| habits.backoff));
        let quick_repeats = if wait < first_repeat { 3 } else { 1 };
        let backed_off = (wait * (1 << owed.sends.saturating_sub(quick_repeats).min(8))).min(SLOWEST_REPEAT);
        is_wanted.then_some(owed.last_sent + wait.max(backed_off))
    }

    /// Takes a call whose protocol has given up on it, and returns its limit too.
    pub(super) fn next_timeout(&mut self, now: Instant) -> Option<(Ticket, Duration)> {
        let owed = self.owed.iter().find(|owed| Self::timeout_at(owed).is_some_and(|at| at <= now))?;
        let (Party::Call(ticket), limit) = (owed.party, owed.request.as_ref()?.timeout?) else { return None };
        self.abandon(ticket, now);
        Some((ticket, limit))
    }

    fn timeout_at(owed: &Owed<P>) -> Option<Instant> {
        Some(owed.first_sent + owed.request.as_ref().filter(|_| owed.standing == Standing::Awaited)?.timeout?)
    }

    /// When something next changes by itself.
    pub(super) fn next_wake(&self, now: Instant) -> Option<Instant> {
        let times = self.owed.iter().flat_map(|owed| {
            let quiet_at =
                if let Standing::Repeats { quiet_at, .. } = owed.standing { Some(quiet_at) } else { None };
            let [quiet_at, write_off_at] = [quiet_at, owed.write_off_at].map(|at| at.filter(|at| *at > now));
            [quiet_at, write_off_at, self.repeat_at(owed), Self::timeout_at(owed)]
        });
        times.flatten().min()
    }

    pub(super) fn expects_spare_line(&self) -> bool {
        self.owed.iter().any(|owed| owed.standing == Standing::Spare)
    }

    /// Whether a call's reply is likely still to come, which whoever opens the link next would take for their own.
    pub(super) fn expects_late_reply(&self, now: Instant) -> bool {
        let mut calls =
            self.owed.iter().filter(|it| it.effect().is_some() && !it.awaits.patterns().is_empty());
        calls.any(|owed| owed.standing != Standing::Awaited && !owed.is_stopped && !owed.is_unlikely(now))
    }

    /// Whether a stop that nobody waits for may yet be answered.
    pub(super) fn expects_old_stop(&self) -> bool {
        self.owed.iter().any(|owed| matches!(owed.party, Party::Stop(_)) && !owed.is_open_stop())
    }

    /// The stop, open or not, for which `banner` is the reply.
    pub(super) fn stop_answered_by(&self, banner: &P::Message) -> Option<Epoch> {
        self.owed.iter().rev().find_map(|owed| match owed.party {
            Party::Stop(epoch) => owed.fit(banner).map(|_| epoch),
            _ => None,
        })
    }

    pub(super) fn is_owed(&self, ticket: Ticket) -> bool {
        self.find(ticket).is_some_and(|index| self.repeat_at(&self.owed[index]).is_some())
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.owed.iter().any(Owed::is_open_stop)
    }

    fn find(&self, ticket: Ticket) -> Option<usize> {
        self.owed
            .iter()
            .position(|owed| owed.party == Party::Call(ticket) && owed.standing != Standing::Spare)
    }
}
