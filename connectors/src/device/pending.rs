//! One request whose reply has not come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;

use super::spare_lines::ReplyKind;
use super::transport::{Awaits, Effect, Protocol, Request, Source};

/// Whether a reply is still wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReplyState {
    /// Somebody waits for it.
    Awaited,
    /// Nobody waits for it any more, but it may still come, and must not be taken for another reply.
    Unwanted,
    /// A read has been answered, but its repeats have not. If the first request was slow and not lost, their answers
    /// come by `quiet_at`. After that they are only kept from confirming a stop.
    Repeats { took: Duration, quiet_at: Instant, is_current: bool },
    /// A keepalive's reply has not come in time. It may have been taken for the next one's, so it is still kept from
    /// confirming a stop.
    Missed,
    /// No request is waiting, but a spare line (see `spare_lines`) may follow the reply that has just come.
    Spare,
}

/// A request, with its repeats, whose replies have not all come.
pub(super) struct PendingReply<P: Protocol> {
    pub source: Source,
    /// Present for a call.
    pub request: Option<Arc<Request<P>>>,
    /// For a spare line, the reply that it would follow.
    pub follows: Option<ReplyKind>,
    pub awaits: Awaits<P::Pattern>,
    /// How many bytes the device had sent when this request first went out. Earlier input cannot be its reply.
    pub position: u64,
    pub first_sent: Instant,
    pub last_sent: Instant,
    pub sends: u32,
    pub replies_due: u32,
    /// The lines of a reply that has begun, and the index of the pattern that the next should fit.
    pub lines: Vec<P::Message>,
    pub next_line: usize,
    pub state: ReplyState,
    /// When a reply that nobody waits for is taken to be lost.
    pub expires_at: Option<Instant>,
    /// Whether a machine moves while somebody waits for it.
    pub is_urgent: bool,
    /// Whether it is a command whose stop has been confirmed.
    pub is_stopped: bool,
}

impl<P: Protocol> PendingReply<P> {
    pub(super) fn new(source: Source, awaits: Awaits<P::Pattern>, position: u64, at: Instant) -> Self {
        Self {
            source,
            request: None,
            follows: None,
            awaits,
            position,
            first_sent: at,
            last_sent: at,
            sends: 1,
            replies_due: 1,
            lines: Vec::new(),
            next_line: 0,
            state: ReplyState::Awaited,
            expires_at: None,
            is_urgent: false,
            is_stopped: false,
        }
    }

    pub(super) fn effect(&self) -> Option<Effect> {
        self.request.as_ref().map(|request| request.effect)
    }

    pub(super) fn is_open_stop(&self) -> bool {
        matches!(self.source, Source::Stop(_)) && self.state == ReplyState::Awaited
    }

    /// Whether its reply most likely never comes.
    pub(super) fn is_unlikely(&self, now: Instant) -> bool {
        match self.state {
            ReplyState::Repeats { quiet_at, .. } => quiet_at <= now,
            state => matches!(state, ReplyState::Missed | ReplyState::Spare),
        }
    }

    /// Whether this unlikely reply still takes a fitting message ahead of a later request.
    ///
    /// It always does ahead of a stop, since a stop that is wrongly confirmed is the worst outcome.
    pub(super) fn may_absorb_reply_to(&self, later: Option<Effect>, is_stop: bool) -> bool {
        is_stop || (self.state == ReplyState::Spare && later != Some(Effect::Read))
    }

    /// Which line of its reply `message` is, and what it means.
    pub(super) fn fit(&self, message: &P::Message) -> Option<(usize, Result<(), ConnectorError>)> {
        let patterns = self.awaits.patterns();
        let begins_anew = (self.next_line > 0 && self.replies_due > 1).then_some(0);
        let mut lines = (self.next_line..patterns.len()).chain(begins_anew).filter(|_| self.replies_due > 0);
        let fit = lines.find_map(|line| Some((line, P::judge(&patterns[line], message, self.position)?)));
        fit.filter(|(_, verdict)| verdict.is_ok() || self.effect().is_some())
    }

    /// Takes one line, and returns the reply if that was its last. `Some(None)` is a reply that lacks a line.
    pub(super) fn take_line(&mut self, line: usize, message: &P::Message) -> Option<Option<Vec<P::Message>>> {
        if line < self.next_line {
            self.replies_due -= 1;
            self.lines.clear();
        }
        self.lines.push(message.clone());
        self.next_line = line + 1;
        let length = self.awaits.patterns().len();
        (self.next_line == length)
            .then(|| Some(std::mem::take(&mut self.lines)).filter(|it| it.len() == length))
    }

    pub(super) fn give_up(&mut self, expires_at: Instant) {
        (self.state, self.expires_at) = (ReplyState::Unwanted, Some(expires_at));
    }
}
