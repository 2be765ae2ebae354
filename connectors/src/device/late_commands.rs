//! Keeps S3 on a link where a stop can overtake a command.
//!
//! A stop never waits for a command (S4). So over HTTP a command that was sent before a stop can arrive after it, and set
//! the machine moving again. While such a *late command* may still arrive, the stop is repeated and no new command is
//! sent. Once it has arrived, the stop is sent once more.
//!
//! A command whose request has failed with no answer may also still arrive, and nothing will say so. The stop is then
//! repeated for 30 s, whenever no run is commanding the device.

use std::time::{Duration, Instant};

use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::Epoch;

use super::transport::{CallId, Source};

/// How long a late command is awaited before it is taken to be lost.
const LATE_COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// A repeat is skipped while this many stops are unanswered.
const MOST_STOPS_IN_FLIGHT: usize = 4;

/// A command that has not been answered.
struct Command {
    call_id: CallId,
    has_arrived: bool,
    /// Set at its stop.
    give_up_at: Option<Instant>,
}

pub(super) struct LateCommands {
    stop_budget: Duration,
    /// That of the last stop.
    epoch: Epoch,
    commands: Vec<Command>,
    /// Whether a command has been sent since the last stop.
    is_commanded: bool,
    /// How many times a command has turned up after its stop, and how many of those an answered stop has followed.
    late_arrivals: u64,
    late_arrivals_stopped: u64,
    /// The last of those that the stop may have overtaken. The others had arrived in order, and were only answered late.
    last_overtaken: u64,
    /// Until when a command that has failed unanswered may yet arrive.
    in_doubt_until: Option<Instant>,
    stops_in_flight: usize,
    repeat_at: Instant,
}

impl LateCommands {
    pub(super) fn new(stop_budget: Duration, now: Instant) -> Self {
        Self {
            stop_budget,
            epoch: Epoch::default(),
            commands: Vec::new(),
            is_commanded: false,
            late_arrivals: 0,
            late_arrivals_stopped: 0,
            last_overtaken: 0,
            in_doubt_until: None,
            stops_in_flight: 0,
            repeat_at: now,
        }
    }

    pub(super) fn inherit_doubt(&mut self, until: Option<Instant>) {
        self.in_doubt_until = until;
    }

    /// The safety core orders a stop. Returns whether to send it.
    pub(super) fn stop(&mut self, epoch: Epoch, now: Instant) -> bool {
        let is_new = std::mem::replace(&mut self.epoch, epoch) != epoch;
        self.is_commanded = false;
        self.commands.iter_mut().for_each(|it| _ = it.give_up_at.get_or_insert(now + LATE_COMMAND_TIMEOUT));
        self.start_stop(is_new, now)
    }

    fn start_stop(&mut self, is_essential: bool, now: Instant) -> bool {
        let is_sent = is_essential || self.stops_in_flight < MOST_STOPS_IN_FLIGHT;
        self.stops_in_flight += usize::from(is_sent);
        self.repeat_at = now + self.stop_budget;
        is_sent
    }

    pub(super) fn command_sent(&mut self, call_id: CallId) {
        self.commands.push(Command { call_id, has_arrived: false, give_up_at: None });
        self.is_commanded = true;
    }

    /// No later message can overtake this call.
    pub(super) fn delivered(&mut self, call_id: CallId, now: Instant) {
        let command = self.commands.iter_mut().find(|it| it.call_id == call_id && !it.has_arrived);
        if command.is_some_and(|command| {
            command.has_arrived = true;
            command.give_up_at.is_some()
        }) {
            self.arrived_late(true, now);
        }
    }

    /// A request has ended, with `error` or with an answer.
    pub(super) fn ended(&mut self, source: Source, error: Option<&ConnectorError>, now: Instant) {
        match source {
            Source::Call(call_id) => {
                let Some(index) = self.commands.iter().position(|it| it.call_id == call_id) else { return };
                let command = self.commands.remove(index);
                if matches!(error, Some(ConnectorError::Unanswered(_))) && !command.has_arrived {
                    self.in_doubt_until = Some(now + LATE_COMMAND_TIMEOUT);
                }
                if command.give_up_at.is_some() && !matches!(error, Some(ConnectorError::Unavailable(_))) {
                    self.arrived_late(!command.has_arrived, now);
                }
            }
            Source::Stop(_) => self.stops_in_flight -= 1,
            Source::ExtraStop(_, late_arrivals) => {
                self.stops_in_flight -= 1;
                if error.is_none() {
                    self.late_arrivals_stopped = self.late_arrivals_stopped.max(late_arrivals);
                }
            }
            Source::Keepalive => {}
        }
    }

    fn arrived_late(&mut self, may_be_overtaken: bool, now: Instant) {
        // A command that was cancelled in order may be answered long after, when another run is driving.
        if !self.is_commanded {
            (self.late_arrivals, self.repeat_at) = (self.late_arrivals + 1, now);
            if may_be_overtaken {
                self.last_overtaken = self.late_arrivals;
            }
        }
    }

    /// Takes a late command that has been awaited for long enough.
    pub(super) fn next_lost(&mut self, now: Instant) -> Option<CallId> {
        let call_id = self.commands.iter().find(|it| it.give_up_at.is_some_and(|at| at <= now))?.call_id;
        self.ended(Source::Call(call_id), None, now);
        Some(call_id)
    }

    /// Takes a further stop that is due. `is_wanted` says whether a run's command is waiting to be sent.
    pub(super) fn next_stop(&mut self, is_wanted: bool, now: Instant) -> Option<(Epoch, u64)> {
        let is_due = self.next_repeat(is_wanted).is_some_and(|at| at <= now);
        (is_due && self.start_stop(false, now)).then_some((self.epoch, self.late_arrivals))
    }

    fn next_repeat(&self, is_wanted: bool) -> Option<Instant> {
        (self.may_move_unowned() || (self.awaits_failed_command() && !is_wanted)).then_some(self.repeat_at)
    }

    fn awaits_failed_command(&self) -> bool {
        !self.is_commanded && self.in_doubt_until.is_some_and(|until| self.repeat_at < until)
    }

    fn awaits_open_command(&self) -> bool {
        self.commands.iter().any(|it| it.give_up_at.is_some() && !it.has_arrived)
    }

    fn may_move_unowned(&self) -> bool {
        self.awaits_open_command() || self.late_arrivals_stopped < self.late_arrivals
    }

    /// Whether a command may arrive after the last confirmed stop, or may have done so.
    pub(super) fn has_one(&self) -> bool {
        self.awaits_open_command()
            || self.awaits_failed_command()
            || self.late_arrivals_stopped < self.last_overtaken
    }

    /// Until when a command may still arrive, if the connection is dropped `now`.
    pub(super) fn in_doubt_until(&self, now: Instant) -> Option<Instant> {
        let is_open = self.commands.iter().any(|it| !it.has_arrived);
        if is_open { Some(now + LATE_COMMAND_TIMEOUT) } else { self.in_doubt_until }
    }

    /// Whether a command can be sent, which no stop and no late command could land after.
    pub(super) fn is_clear(&self) -> bool {
        !self.may_move_unowned() && self.stops_in_flight == 0
    }

    /// Whether stops are still being repeated for a command that is not accounted for.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.next_repeat(false).is_some()
    }

    /// A late command's motion belongs to no run, so the device's watchdog is not fed while one is awaited.
    pub(super) fn is_commanded(&self) -> bool {
        self.is_commanded
    }

    pub(super) fn next_wake(&self, is_wanted: bool) -> Option<Instant> {
        self.commands.iter().filter_map(|command| command.give_up_at).chain(self.next_repeat(is_wanted)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Duration = Duration::from_millis(100);
    const COMMAND: CallId = CallId(1);

    fn commanded(now: Instant) -> LateCommands {
        let mut late = LateCommands::new(BUDGET, now);
        late.command_sent(COMMAND);
        late
    }

    #[test]
    fn s14_only_a_command_that_had_not_arrived_at_its_stop_is_late_until_a_stop_follows_it() {
        for has_arrived in [true, false] {
            let now = Instant::now();
            let mut late = commanded(now);
            if has_arrived {
                late.delivered(COMMAND, now);
            }
            late.stop(Epoch(1), now);
            assert_eq!(late.has_one(), !has_arrived);
            late.ended(Source::Call(COMMAND), None, now);
            let (epoch, arrivals) = late.next_stop(false, now).unwrap();
            assert_eq!(late.has_one(), !has_arrived);
            late.ended(Source::ExtraStop(epoch, arrivals), None, now);
            assert!(!late.has_one());
        }
    }

    #[test]
    fn s3_the_next_connection_repeats_the_stop_for_a_command_that_the_last_one_left() {
        let start = Instant::now();
        let mut late = LateCommands::new(BUDGET, start);
        late.inherit_doubt(commanded(start).in_doubt_until(start));
        let mut last_stop = start;
        while let Some(now) = late.next_wake(false) {
            assert!(late.has_one() && now - last_stop <= BUDGET);
            let (epoch, arrivals) = late.next_stop(false, now).unwrap();
            late.ended(Source::ExtraStop(epoch, arrivals), None, now);
            last_stop = now;
        }
        assert_eq!((last_stop - start, late.has_one()), (LATE_COMMAND_TIMEOUT - BUDGET, false));
    }
}
