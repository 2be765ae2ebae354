//! A machine with its actuators, and a record of what it has written to them.

use std::time::Instant;

use super::{HEARTBEAT, ms};
use crate::machine::{Action, ActuatorRow, ActuatorSet, GateAnswer, Machine, RunSlot};
use crate::{ActuatorId, ActuatorSpec, ActuatorState, CommandSpec, Refusal, RunSpec, StopReason};

pub(super) const A: ActuatorId = ActuatorId(0);
pub(super) const B: ActuatorId = ActuatorId(1);

/// A guarded machine whose actuators are linked and stopped. Times are milliseconds from its start.
pub(super) struct Bench {
    pub(super) machine: Machine,
    pub(super) start: Instant,
    /// Each stop and keepalive written since the set-up.
    pub(super) stops: Vec<(u64, ActuatorId)>,
    pub(super) renewals: Vec<(u64, u64)>,
    /// Each time that a link's reader was asked about a stop.
    pub(super) questions: Vec<u64>,
    pub(super) discards: Vec<ActuatorId>,
    /// What the guard process was last told may be moving.
    pub(super) guarded: ActuatorSet,
}

impl Bench {
    pub(super) fn new<const N: usize>(specs: [ActuatorSpec; N]) -> Self {
        let start = Instant::now();
        let mut bench = Self {
            machine: Machine::new(start, 3),
            start,
            stops: Vec::new(),
            renewals: Vec::new(),
            questions: Vec::new(),
            discards: Vec::new(),
            guarded: ActuatorSet::default(),
        };
        bench.machine.guard_up(HEARTBEAT);
        for spec in specs {
            let id = bench.machine.add_actuator(ActuatorRow::new(spec, 3)).unwrap();
            bench.machine.link_up(id);
            bench.confirm(id);
        }
        bench.stops.clear();
        bench
    }

    pub(super) fn at(&self, count: u64) -> Instant {
        self.start + ms(count)
    }

    pub(super) fn millis(&self, at: Instant) -> u64 {
        (at - self.start).as_millis().try_into().unwrap()
    }

    pub(super) fn carry_out(&mut self) {
        let now = self.machine.now;
        for count in 0.. {
            let Some(action) = self.machine.poll_action() else { break };
            assert!(count < 100, "the machine asks for {action:?} without end");
            match action {
                Action::Stop(id, _) => {
                    self.stops.push((self.millis(now), id));
                    self.machine.stop_written(id, now);
                }
                Action::Renew(_, grant) => self.renewals.push((self.millis(now), self.millis(grant.until))),
                Action::AskReader(..) => self.questions.push(self.millis(now)),
                Action::Discard(id) => self.discards.push(id),
                Action::Heartbeat(moving) => self.guarded = moving,
            }
        }
    }

    pub(super) fn run_until(&mut self, count: u64) {
        self.carry_out();
        while let Some(wake) = self.machine.next_wake().filter(|wake| *wake <= self.at(count)) {
            assert!(wake > self.machine.now, "the timer would spin");
            self.machine.advance(wake);
            self.carry_out();
        }
        self.machine.advance(self.at(count));
    }

    pub(super) fn confirm(&mut self, id: ActuatorId) {
        self.carry_out();
        if let Some(epoch) = self.machine.actuators()[id.0].pending_stop() {
            self.machine.confirm_stop(id, epoch);
        }
        self.carry_out();
    }

    pub(super) fn begin(&mut self, priority: i64, deadline: u64) -> RunSlot {
        let (deadline, admission) = (Some(self.at(deadline)), self.machine.admit());
        self.machine.begin(&RunSpec { id: "run".into(), priority, deadline, admission }).unwrap()
    }

    pub(super) fn command(&mut self, run: RunSlot, id: ActuatorId) -> Result<GateAnswer, Refusal> {
        self.machine.command(run, id, &CommandSpec::new(self.at(60_000)))
    }

    /// A command that is granted and answered.
    pub(super) fn drive(&mut self, run: RunSlot, id: ActuatorId) {
        assert!(matches!(self.command(run, id), Ok(GateAnswer::Granted(_))));
        assert!(self.machine.answered(run, id));
    }

    pub(super) fn state(&self, id: ActuatorId) -> ActuatorState {
        self.machine.actuators()[id.0].state()
    }

    pub(super) fn report(&mut self, run: RunSlot) -> (StopReason, Option<bool>) {
        let report = self.machine.take_report(run).unwrap();
        (report.reason, report.confirmed)
    }
}
