//! One request whose reply has not come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;

use super::spare_lines::ReplyKind;
use super::transport::{Awaits, Effect, Party, Protocol, Request};

/// Whether a reply is still wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Awaited,
    Unwanted,
    /// A read has been answered, but its repeats have not. If the first request was slow and not lost, their answers
    /// come by `quiet_at`. After that they are only kept from confirming a stop.
    Repeats {
        took: Duration,
        quiet_at: Instant,
        is_current: bool,
    },
    /// A keepalive's reply has not come in time. It may have been taken for the next one's, so it is still kept from
    /// confirming a stop.
    Missed,
    /// No request is owed anything, but a spare line may follow the reply that has just come.
    Spare,
}

/// A request, with its repeats, whose replies have not all come.
pub(super) struct Owed<P: Protocol> {
    pub party: Party,
    /// Present for a call.
    pub request: Option<Arc<Request<P>>>,
    /// For a spare line, the reply that it would follow.
    pub follows: Option<ReplyKind>,
    pub awaits: Awaits<P::Pattern>,
    /// Where the input stood when it was first sent. Nothing from before that answers it.
    pub position: u64,
    pub first_sent: Instant,
    pub last_sent: Instant,
    pub sends: u32,
    pub replies_owed: u32,
    /// The lines of a reply that has begun, and the index of the pattern that the next should fit.
    pub lines: Vec<P::Message>,
    pub next_line: usize,
    pub standing: Standing,
    pub write_off_at: Option<Instant>,
    /// Whether a machine moves while somebody waits for it.
    pub is_urgent: bool,
    /// Whether it is a command whose stop has been confirmed.
    pub is_stopped: bool,
}

impl<P: Protocol> Owed<P> {
    pub(super) fn new(party: Party, awaits: Awaits<P::Pattern>, position: u64, at: Instant) -> Self {
        Self {
            party,
            request: None,
            follows: None,
            awaits,
            position,
            first_sent: at,
            last_sent: at,
            sends: 1,
            replies_owed: 1,
            lines: Vec::new(),
            next_line: 0,
            standing: Standing::Awaited,
            write_off_at: None,
            is_urgent: false,
            is_stopped: false,
        }
    }

    pub(super) fn effect(&self) -> Option<Effect> {
        self.request.as_ref().map(|request| request.effect)
    }

    pub(super) fn is_open_stop(&self) -> bool {
        matches!(self.party, Party::Stop(_)) && self.standing == Standing::Awaited
    }

    /// Whether its reply most likely never comes.
    pub(super) fn is_unlikely(&self, now: Instant) -> bool {
        match self.standing {
            Standing::Repeats { quiet_at, .. } => quiet_at <= now,
            standing => matches!(standing, Standing::Missed | Standing::Spare),
        }
    }

    /// Whether an unlikely reply is still kept from being taken for the reply to `later`.
    pub(super) fn shields(&self, later: Option<Effect>, is_stop: bool) -> bool {
        is_stop || (self.standing == Standing::Spare && later != Some(Effect::Read))
    }

    /// Which line of its reply `message` is, and what it means.
    pub(super) fn fit(&self, message: &P::Message) -> Option<(usize, Result<(), ConnectorError>)> {
        let patterns = self.awaits.patterns();
        let begins_anew = (self.next_line > 0 && self.replies_owed > 1).then_some(0);
        let mut lines = (self.next_line..patterns.len()).chain(begins_anew).filter(|_| self.replies_owed > 0);
        let fit = lines.find_map(|line| Some((line, P::judge(&patterns[line], message, self.position)?)));
        fit.filter(|(_, verdict)| verdict.is_ok() || self.effect().is_some())
    }

    /// Takes one line, and returns the reply if that was its last. `Some(None)` is a reply that lacks a line.
    pub(super) fn take_line(&mut self, line: usize, message: &P::Message) -> Option<Option<Vec<P::Message>>> {
        if line < self.next_line {
            self.replies_owed -= 1;
            self.lines.clear();
        }
        self.lines.push(message.clone());
        self.next_line = line + 1;
        let length = self.awaits.patterns().len();
        (self.next_line == length)
            .then(|| Some(std::mem::take(&mut self.lines)).filter(|it| it.len() == length))
    }

    pub(super) fn give_up(&mut self, write_off_at: Instant) {
        (self.standing, self.write_off_at) = (Standing::Unwanted, Some(write_off_at));
    }
}
