//! Keeps S3 on a link where a stop can overtake a command.
//!
//! A stop never waits for a command (S4). A command that has left and is not known to have arrived is then a
//! *straggler*: the stop is repeated until it has arrived, and once more after that, and no new command is sent meanwhile.
//! A command whose request has failed unanswered may also still arrive, and nothing will say so. For as long as a
//! straggler would be awaited, the stop is repeated whenever no run is commanding.

use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::Epoch;

use super::transport::{Party, Ticket};

/// How long a straggler is awaited before it is taken to be lost.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(30);
/// A repeat is skipped while this many stops are unanswered.
const MOST_STOPS_IN_FLIGHT: usize = 4;

/// A command that has not been answered.
struct Command {
    ticket: Ticket,
    has_arrived: bool,
    /// Set at its stop.
    give_up_at: Option<Instant>,
}

pub(super) struct Stragglers {
    stop_budget: Duration,
    /// That of the last stop.
    epoch: Epoch,
    commands: Vec<Command>,
    /// Whether a command has been sent since the last stop.
    is_commanded: bool,
    /// How many times a command has turned up after its stop, and how many of those an answered stop has followed.
    late_arrivals: u64,
    late_arrivals_stopped: u64,
    /// Until when a command that has failed unanswered may yet arrive.
    in_doubt_until: Option<Instant>,
    stops_in_flight: usize,
    repeat_at: Instant,
}

impl Stragglers {
    pub(super) fn new(stop_budget: Duration, now: Instant) -> Self {
        let (
            epoch,
            commands,
            is_commanded,
            late_arrivals,
            late_arrivals_stopped,
            in_doubt_until,
            stops_in_flight,
        ) = Default::default();
        Self {
            stop_budget,
            epoch,
            commands,
            is_commanded,
            late_arrivals,
            late_arrivals_stopped,
            in_doubt_until,
            stops_in_flight,
            repeat_at: now,
        }
    }

    /// The safety core orders a stop. Returns whether to send it.
    pub(super) fn stop(&mut self, epoch: Epoch, now: Instant) -> bool {
        let is_new = std::mem::replace(&mut self.epoch, epoch) != epoch;
        self.is_commanded = false;
        self.commands.iter_mut().for_each(|it| _ = it.give_up_at.get_or_insert(now + STRAGGLER_TIMEOUT));
        self.start_stop(is_new, now)
    }

    fn start_stop(&mut self, is_essential: bool, now: Instant) -> bool {
        let is_sent = is_essential || self.stops_in_flight < MOST_STOPS_IN_FLIGHT;
        self.stops_in_flight += usize::from(is_sent);
        self.repeat_at = now + self.stop_budget;
        is_sent
    }

    pub(super) fn command_sent(&mut self, ticket: Ticket) {
        self.commands.push(Command { ticket, has_arrived: false, give_up_at: None });
        self.is_commanded = true;
    }

    /// No later message can overtake this call.
    pub(super) fn delivered(&mut self, ticket: Ticket, now: Instant) {
        let command = self.commands.iter_mut().find(|it| it.ticket == ticket && !it.has_arrived);
        if command.is_some_and(|command| {
            command.has_arrived = true;
            command.give_up_at.is_some()
        }) {
            self.arrived_late(now);
        }
    }

    /// A request has ended, with `error` or with an answer.
    pub(super) fn ended(&mut self, party: Party, error: Option<&ConnectorError>, now: Instant) {
        match party {
            Party::Call(ticket) => {
                let Some(index) = self.commands.iter().position(|it| it.ticket == ticket) else { return };
                let command = self.commands.remove(index);
                if matches!(error, Some(ConnectorError::Unanswered(_))) && !command.has_arrived {
                    self.in_doubt_until = Some(now + STRAGGLER_TIMEOUT);
                }
                if command.give_up_at.is_some() && !matches!(error, Some(ConnectorError::Unavailable(_))) {
                    self.arrived_late(now);
                }
            }
            Party::Stop(_) => self.stops_in_flight -= 1,
            Party::ExtraStop(_, late_arrivals) => {
                self.stops_in_flight -= 1;
                if error.is_none() {
                    self.late_arrivals_stopped = self.late_arrivals_stopped.max(late_arrivals);
                }
            }
            Party::Keepalive => {}
        }
    }

    fn arrived_late(&mut self, now: Instant) {
        // A command that was cancelled in order may be answered long after, when another run is driving.
        if !self.is_commanded {
            (self.late_arrivals, self.repeat_at) = (self.late_arrivals + 1, now);
        }
    }

    /// Takes a straggler that has been awaited for long enough.
    pub(super) fn next_lost(&mut self, now: Instant) -> Option<Ticket> {
        let ticket = self.commands.iter().find(|it| it.give_up_at.is_some_and(|at| at <= now))?.ticket;
        self.ended(Party::Call(ticket), None, now);
        Some(ticket)
    }

    /// Takes a further stop that is due. `is_wanted` says whether a run's command is waiting to be sent.
    pub(super) fn next_stop(&mut self, is_wanted: bool, now: Instant) -> Option<(Epoch, u64)> {
        let is_due = self.next_repeat(is_wanted).is_some_and(|at| at <= now);
        (is_due && self.start_stop(false, now)).then_some((self.epoch, self.late_arrivals))
    }

    fn next_repeat(&self, is_wanted: bool) -> Option<Instant> {
        let is_in_doubt =
            !self.is_commanded && self.in_doubt_until.is_some_and(|until| self.repeat_at < until);
        (self.may_move_unowned() || (is_in_doubt && !is_wanted)).then_some(self.repeat_at)
    }

    fn may_move_unowned(&self) -> bool {
        self.commands.iter().any(|it| it.give_up_at.is_some() && !it.has_arrived)
            || self.late_arrivals_stopped < self.late_arrivals
    }

    /// Whether a command can be sent, which no stop and no straggler could land after.
    pub(super) fn is_clear(&self) -> bool {
        !self.may_move_unowned() && self.stops_in_flight == 0
    }

    /// Whether stops are still being repeated for a command that is not accounted for.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.next_repeat(false).is_some()
    }

    /// A straggler's motion belongs to no run, so the device's watchdog is not fed while one is awaited.
    pub(super) fn is_commanded(&self) -> bool {
        self.is_commanded
    }

    pub(super) fn next_wake(&self, is_wanted: bool) -> Option<Instant> {
        self.commands.iter().filter_map(|command| command.give_up_at).chain(self.next_repeat(is_wanted)).min()
    }
}
