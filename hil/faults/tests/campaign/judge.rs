//! Holds the frames and the motor to the promises. Of the runtime, it asks only whether the link is up or the actuator idle.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use skillrt_engine::Outcome;
use skillrt_safety::{Actuator, ActuatorState, Safety};

use crate::Millis;
use crate::episode::{STOP_BUDGET, Setting};
use crate::link::{Order, Port};
use crate::tally::{Count, Tally};

/// A frame that the runtime has written.
#[derive(Clone, Copy)]
pub(crate) struct Written {
    order: Order,
    serial: u64,
    /// The newest [`Motion`] at that time.
    motion: usize,
}

/// A series of commands with no stop written between them.
struct Motion {
    /// The run that sent the last of them.
    run: usize,
    /// When a stop must be written, if the link is up. `None` once one has been.
    stop_by: Option<Millis>,
    /// When the motor must be off, whatever the link does.
    off_by: Millis,
    is_held: bool,
}

#[derive(Default)]
struct Run {
    /// `None` while it waits for the link.
    deadline: Option<Millis>,
    /// From then on it may write no command.
    barred_from: Option<Millis>,
    obeyed: usize,
}

pub(crate) struct Judge {
    setting: Setting,
    safety: Safety,
    actuator: Actuator,
    pub(crate) port: Port,
    /// The frames that have been judged, and are yet to be put on the cable.
    unsent: Vec<(Written, Vec<u8>)>,
    /// The first promise that was broken.
    pub(crate) broken: Option<String>,
    pub(crate) tally: Tally,
    history: DefaultHasher,
    now: Millis,
    runs: Vec<Run>,
    motions: Vec<Motion>,
    /// The motion whose command the motor is carrying out.
    turning: Option<usize>,
    written: u64,
    /// The newest stop that has arrived, or command that was obeyed.
    barrier: u64,
    /// When the interlock's last good reading ceases to count.
    permitted_until: Millis,
    is_estopped: bool,
}

impl Judge {
    pub(crate) fn new(setting: Setting, safety: Safety, actuator: Actuator, port: Port) -> Self {
        Self {
            setting,
            safety,
            actuator,
            port,
            unsent: Vec::new(),
            broken: None,
            tally: Tally::default(),
            history: DefaultHasher::new(),
            now: 0,
            runs: Vec::new(),
            motions: Vec::new(),
            turning: None,
            written: 0,
            barrier: 0,
            permitted_until: 0,
            is_estopped: false,
        }
    }

    pub(crate) fn require(&mut self, holds: bool, promise: &str) {
        if !holds && self.broken.is_none() {
            self.broken = Some(format!("{promise}, at {} ms", self.now));
        }
    }

    /// Adds to the history, which is printed when one seed is repeated.
    pub(crate) fn note(&mut self, what: &str, detail: impl Hash + fmt::Debug) {
        (self.now, what, &detail).hash(&mut self.history);
        if self.setting.is_shown {
            println!("{:>6} {what} {detail:?}", self.now);
        }
    }

    pub(crate) fn history(&self) -> u64 {
        self.history.finish()
    }

    /// Call this before [`Judge::advance`]: the frames were written in the millisecond that is ending.
    pub(crate) fn take_frames(&mut self) -> Vec<(Written, Vec<u8>)> {
        self.read_port();
        std::mem::take(&mut self.unsent)
    }

    fn read_port(&mut self) {
        for (order, frame) in self.port.read() {
            let written = self.frame_written(order);
            self.unsent.push((written, frame));
        }
    }

    fn frame_written(&mut self, order: Order) -> Written {
        self.written += 1;
        self.note("written", (self.written, order));
        match order {
            Order::Command { run } => self.command_written(run),
            Order::Renew => {
                let is_armed = self.open_motion().is_some();
                self.require(is_armed, "S3: no lease is renewed after its stop");
            }
            Order::Stop => {
                self.order_stop();
                self.open_motion().into_iter().for_each(|motion| motion.stop_by = None);
            }
            Order::Other => {}
        }
        Written { order, serial: self.written, motion: self.motions.len().saturating_sub(1) }
    }

    fn command_written(&mut self, run: usize) {
        let (now, Run { deadline, barred_from, .. }) = (self.now, &self.runs[run]);
        let deadline = deadline.expect("it has begun");
        self.require(
            barred_from.is_none_or(|at| now < at),
            "S3, S8: a run that was stopped commands nothing",
        );
        self.require(now + STOP_BUDGET < deadline, "S3: a command leaves time to stop");
        self.require(!self.is_estopped, "S8: nothing is commanded under the e-stop");
        self.require(now < self.permitted_until, "S16: a command needs a fresh, good reading");
        let motion = Motion { run, stop_by: Some(deadline - STOP_BUDGET), off_by: deadline, is_held: false };
        let lease_end = now + self.setting.lease;
        if let Some(open) = self.open_motion() {
            let earlier = std::mem::replace(open, motion);
            // A run that takes over a hold can shorten the board's lease only with a frame that arrives.
            open.off_by = deadline.max(earlier.off_by.min(lease_end));
            self.require(earlier.run == run || earlier.is_held, "S7: one run at a time commands the motor");
            self.require(earlier.stop_by > Some(now), "S3: no command takes the place of a stop");
        } else {
            self.require(self.turning.is_none(), "S5: no command is sent until the last stop has worked");
            self.motions.push(motion);
        }
    }

    fn open_motion(&mut self) -> Option<&mut Motion> {
        self.motions.last_mut().filter(|motion| motion.stop_by.is_some())
    }

    /// From now, the stop is due, and the motor has one lease at most.
    fn order_stop(&mut self) {
        let (now, lease) = (self.now, self.setting.lease);
        if let Some(motion) = self.open_motion() {
            (motion.stop_by, motion.off_by) = (motion.stop_by.min(Some(now)), motion.off_by.min(now + lease));
        }
    }

    pub(crate) fn advance(&mut self, now: Millis) {
        self.now = now;
        if self.open_motion().is_some_and(|motion| motion.stop_by < Some(now)) {
            self.require(
                !self.safety.status().actuators[0].linked,
                "S2, S4: a stop is written when it is due",
            );
        }
        if now == self.permitted_until {
            self.order_stop();
        }
    }

    /// The firmware has had a frame, which is `None` if it was damaged.
    pub(crate) fn frame_arrived(&mut self, frame: Option<Written>, has_obeyed: bool, is_on: bool) {
        self.note("arrived, obeyed, on", (frame.map(|frame| frame.serial), has_obeyed, is_on));
        match frame {
            Some(Written { order: Order::Command { run }, serial, motion }) if has_obeyed => {
                self.require(serial > self.barrier, "S3: no command is obeyed twice, or after a later stop");
                (self.barrier, self.turning) = (serial, Some(motion));
                self.runs[run].obeyed += 1;
                let (motion, deadline) = (&mut self.motions[motion], self.runs[run].deadline);
                if let Some(deadline) = deadline.filter(|_| motion.run == run && !motion.is_held) {
                    motion.off_by = motion.off_by.min(deadline);
                }
                self.tally.add(Count::ObeyedCommands);
            }
            Some(Written { order: Order::Stop, serial, .. }) => {
                self.require(!is_on, "S2: a stop that arrives is obeyed");
                self.barrier = self.barrier.max(serial);
            }
            _ => self.require(!has_obeyed, "S3: only a whole command starts the motor"),
        }
    }

    pub(crate) fn watch_motor(&mut self, is_on: bool) {
        if self.turning.take_if(|_| !is_on).is_some() {
            self.note("the motor is off", ());
        }
        let Some(&Motion { stop_by, off_by, .. }) = self.turning.map(|index| &self.motions[index]) else {
            return;
        };
        self.require(self.now < off_by, "S6: the motor is off by the deadline, and one lease after its stop");
        // Asking steps the safety core, which could hide a timer that it forgot. So ask only once the stop is written.
        if stop_by.is_none() {
            self.require(self.actuator.state() != ActuatorState::Idle, "S5: an idle actuator's motor is off");
        }
    }

    /// `counts_for` is zero for a bad reading.
    pub(crate) fn reading(&mut self, counts_for: Millis) {
        self.permitted_until = self.now + counts_for;
        if counts_for == 0 {
            self.order_stop();
        }
    }

    /// No run that was accepted before a change of the e-stop may arm after it.
    pub(crate) fn estop(&mut self, is_engaged: bool) {
        self.is_estopped = is_engaged;
        self.order_stop();
        (0..self.runs.len()).for_each(|run| self.bar(run, self.now));
    }

    pub(crate) fn stop_all(&mut self) {
        self.order_stop();
        for run in 0..self.runs.len() {
            if self.runs[run].deadline.is_some() {
                self.bar(run, self.now);
            }
        }
    }

    pub(crate) fn cancel(&mut self, run: usize) {
        self.bar(run, self.now);
        if self.open_motion().is_some_and(|motion| motion.run == run) {
            self.order_stop();
        }
    }

    fn bar(&mut self, run: usize, from: Millis) {
        self.runs[run].barred_from.get_or_insert(from);
    }

    /// How many runs have been accepted.
    pub(crate) fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Returns the run's number.
    pub(crate) fn run_accepted(&mut self) -> usize {
        self.runs.push(Run::default());
        self.runs.len() - 1
    }

    pub(crate) fn run_began(&mut self, run: usize, time_limit: Millis) {
        self.runs[run].deadline = Some(self.now + time_limit);
        self.tally.add(Count::Runs);
    }

    /// `commands` is how many the motor must have obeyed, if the run is clean and used no fallback.
    pub(crate) fn run_ended(&mut self, run: usize, commands: usize, grace: Millis, outcome: &Outcome) {
        // What the run wrote in this millisecond came before its end.
        self.read_port();
        let (now, hold, result) = (self.now, self.setting.hold, &outcome.result);
        // A message can name the terminal, which is another one each time.
        let errors: Vec<_> = result.errors.iter().map(|error| &error.class).collect();
        self.note("ended", (run, errors));
        self.require(
            Some(now.saturating_sub(grace)) <= self.runs[run].deadline,
            "S1: a run ends by its deadline",
        );
        self.bar(run, now);

        let is_confirmed = result.safety_stops.iter().all(|stop| stop.confirmed == Some(true));
        if result.is_clean() {
            self.tally.add(Count::CleanRuns);
            let is_done = self.runs[run].obeyed >= commands || !result.fallbacks().is_empty();
            self.require(
                is_done && is_confirmed,
                "S14: a clean run's commands were obeyed, and its stops too",
            );
        }
        if !is_confirmed {
            self.tally.add(Count::UnconfirmedStops);
        }
        for motion in self.motions.iter_mut().rev().take_while(|motion| motion.run == run) {
            if result.is_clean() && hold > 0 && motion.stop_by > Some(now) {
                // If the cable is cut, the board still has the lease that the run gave it.
                let last_lease_end = motion.off_by.min(now + self.setting.lease);
                (motion.stop_by, motion.off_by) =
                    (Some(now + hold), last_lease_end.max(now + hold + STOP_BUDGET));
                motion.is_held = true;
            } else {
                motion.stop_by = motion.stop_by.min(Some(now));
                // A run that reports no unconfirmed stop has said that the motor is off.
                motion.off_by = motion.off_by.min(if is_confirmed { now } else { now + self.setting.lease });
            }
        }
        self.watch_motor(self.turning.is_some());
    }
}
