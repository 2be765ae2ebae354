//! Random commands, replies, timers and faults, with the promises checked after every step.
//!
//! The checks judge by a model of the devices, which knows only what was written to them. The exhaustive search
//! in `model` uses the same [`World`].

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::events::{Event, GRIPPER, HOLDING, Kind, RUNS, SENSORS, event};
use super::sensors::Sensor;
use super::{HEARTBEAT, ms, spec};
use crate::machine::{Action, ActuatorRow, ActuatorSet, GateAnswer, Machine, RunSlot, Scope};
use crate::{
    ActuatorId, ActuatorSpec, ActuatorState, Admission, CommandSpec, Cut, Ending, Epoch, Grant, Hold,
    Incident, InterlockId, InterlockState, Notice, OnTrip, RunSpec, StopReason, Verdict,
};

/// Whose command a device is carrying out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Motion {
    Owned { run: usize, until: Instant, depth: usize, answer_by: Option<Instant> },
    Held { until: Instant },
}

/// What the machine has had a wire do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Written {
    Command { run: usize, grant: Grant },
    Renew(Grant),
    Stop(Epoch),
    AskReader(Epoch),
}

#[derive(Clone)]
pub(super) struct Device {
    pub(super) spec: ActuatorSpec,
    pub(super) linked: bool,
    pub(super) jammed: bool,
    pub(super) motion: Option<Motion>,
    /// The commands that it may be carrying out, or was when it was last stopped.
    pub(super) commands: Vec<CommandSpec>,
    /// The motion that its last stop ended.
    pub(super) stopped: Option<Motion>,
    /// The last stop that was tried, and whether it got through.
    pub(super) stop: (Epoch, bool),
    /// Whether the runtime has proof that the device is stopped, or was until its present command.
    pub(super) proven: bool,
    /// Whether a stop has been tried since the last command, and is not proven.
    pub(super) stop_owed: bool,
    /// When its last stop must be confirmed or faulted, and whether its reader has been asked about that.
    pub(super) settle_by: (Instant, bool),
    /// The hold that no notice has closed yet.
    pub(super) hold: Option<Hold>,
    /// Whether a fault has ended that hold.
    pub(super) hold_failed: bool,
    /// Since when it has been faulted, with no good stop since.
    pub(super) faulted_at: Option<Instant>,
    /// Whether a run's report or an incident has told of that.
    pub(super) told: bool,
}

#[derive(Clone)]
pub(super) struct ModelRun {
    pub(super) slot: RunSlot,
    pub(super) priority: i64,
    pub(super) releases_seen: u32,
    /// The root's deadline, then each child's.
    pub(super) deadlines: Vec<Option<Instant>>,
    pub(super) scopes: Vec<Scope>,
    pub(super) finished: bool,
}

impl ModelRun {
    fn deadline(&self) -> Option<Instant> {
        self.deadlines.iter().flatten().min().copied()
    }
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) machine: Machine,
    pub(super) now: Instant,
    pub(super) devices: Vec<Device>,
    pub(super) sensors: Vec<Sensor>,
    pub(super) runs: [Option<ModelRun>; RUNS],
    /// What the guard was last told, and when.
    pub(super) guard: Option<(ActuatorSet, Instant)>,
    pub(super) heartbeat: Duration,
    /// The timeout of a command that is sent again after a suspension.
    pub(super) repeat_timeout: Duration,
    /// For a caller that takes it on to real devices.
    pub(super) written: Vec<(usize, Written)>,
    pub(super) estop: bool,
    pub(super) releases: u32,
    pub(super) queued: (Admission, u32),
    pub(super) shut_down: bool,
    pub(super) commands: usize,
    /// How many incidents there have been: without a hold, and with one.
    pub(super) incidents: [usize; 2],
    /// How many commands were sent again, and how many were sent under a tripped interlock.
    pub(super) repeats: usize,
    pub(super) allowed: usize,
}

impl Device {
    fn new(spec: ActuatorSpec, now: Instant) -> Self {
        Self {
            spec,
            linked: false,
            jammed: false,
            motion: None,
            commands: Vec::new(),
            stopped: None,
            stop: (Epoch(0), false),
            proven: false,
            stop_owed: false,
            settle_by: (now, false),
            hold: None,
            hold_failed: false,
            faulted_at: None,
            told: false,
        }
    }
}

impl World {
    fn new() -> Self {
        let specs = [
            ActuatorSpec { keepalive: Some(ms(20)), ..spec(50) },
            ActuatorSpec { keepalive: Some(ms(30)), hold: ms(80), ..spec(100) },
            ActuatorSpec { confirms: false, ..spec(10) },
        ];
        let mut world = Self::with_devices(&specs, RUNS);
        let gripper = world.machine.add_actuator(ActuatorRow::new(spec(10), RUNS)).unwrap();
        world.machine.keep_on_abort(gripper);
        world.machine.link_up(gripper);
        Sensor::all().into_iter().for_each(|sensor| world.add_sensor(sensor));
        world.repair_devices();
        world
    }

    /// The links are down, and no guard runs.
    pub(super) fn with_devices(specs: &[ActuatorSpec], max_runs: usize) -> Self {
        let now = Instant::now();
        let mut machine = Machine::new(now, max_runs);
        for spec in specs {
            machine.add_actuator(ActuatorRow::new(spec.clone(), max_runs)).unwrap();
        }
        Self {
            sensors: Vec::new(),
            repeats: 0,
            allowed: 0,
            queued: (machine.admit(), 0),
            machine,
            now,
            devices: specs.iter().map(|spec| Device::new(spec.clone(), now)).collect(),
            runs: [const { None }; RUNS],
            guard: None,
            heartbeat: HEARTBEAT,
            repeat_timeout: ms(100),
            written: Vec::new(),
            estop: false,
            releases: 0,
            shut_down: false,
            commands: 0,
            incidents: [0; 2],
        }
    }

    pub(super) fn add_sensor(&mut self, sensor: Sensor) {
        assert_eq!(self.machine.add_interlock(&sensor.spec), Ok(sensor.id));
        self.sensors.push(sensor);
    }

    fn repair(&mut self) {
        (0..SENSORS).for_each(|sensor| self.step(Event::Reading { sensor, age_ms: 0, is_good: true }));
        self.repair_devices();
    }

    fn repair_devices(&mut self) {
        if self.guard.is_none() {
            self.step(Event::Guard { up: true });
        }
        self.step(Event::Estop { engage: false });
        for device in 0..self.devices.len() {
            self.devices[device].jammed = false;
            if !self.devices[device].linked {
                self.step(Event::Link { device, up: true });
            }
            self.step(Event::Confirm { device, stale: false });
        }
    }

    pub(super) fn step(&mut self, event: Event) {
        match event {
            Event::Stall(count) => self.now += ms(count),
            Event::Wait(count) => self.wait(ms(count)),
            Event::Repair => self.repair(),
            Event::LeaveHold { run } => {
                self.step(Event::Begin { run, priority: 0, deadline_ms: Some(500), queued: false });
                self.step(Event::Command { run, device: HOLDING, timeout_ms: 100, kind: Kind::default() });
                self.step(Event::Answer { run, device: HOLDING });
                self.step(Event::Finish { run, clean: true });
            }
            event => self.apply(|world| world.bring(event)),
        }
    }

    /// One step of the machine, as the runtime takes it, and then every check.
    pub(super) fn apply(&mut self, event: impl FnOnce(&mut Self)) {
        self.machine.advance(self.now);
        self.check_records();
        event(self);
        self.carry_out();
        self.check_records();
        self.check();
    }

    /// Wakes only when the machine asks to, so that a timer that it forgot shows up as a broken promise.
    fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(wake) = self.machine.next_wake().filter(|wake| *wake <= end) {
            self.now = self.now.max(wake);
            self.machine.advance(self.now);
            self.carry_out();
            self.check_records();
            self.check();
            assert!(self.machine.next_wake().is_none_or(|wake| wake > self.now), "the timer spins");
        }
        self.now = end;
        self.check();
    }

    fn bring(&mut self, event: Event) {
        match event {
            Event::Wait(_) | Event::Stall(_) | Event::Repair | Event::LeaveHold { .. } => {
                unreachable!("`step` handles these")
            }
            Event::Admit => self.queued = (self.machine.admit(), self.releases),
            Event::Begin { run, priority, deadline_ms, queued } => {
                self.begin(run, priority, deadline_ms, queued)
            }
            Event::Command { run, .. }
            | Event::Grip { run }
            | Event::Resume { run }
            | Event::Answer { run, .. }
            | Event::Disarm { run, .. }
            | Event::RequestStop { run, .. }
            | Event::Enter { run, .. }
            | Event::Leave { run }
            | Event::Finish { run, .. }
            | Event::Cancel { run } => {
                if let Some(slot) =
                    self.runs[run].as_ref().filter(|model| !model.finished).map(|model| model.slot)
                {
                    self.bring_for_run(run, slot, event);
                }
            }
            Event::End { run } => {
                self.runs[run].take().into_iter().for_each(|model| self.machine.end(model.slot))
            }
            Event::Confirm { device, stale } => {
                let model = &self.devices[device];
                if let (epoch, true) = model.stop
                    && model.linked
                {
                    self.confirm(device, Epoch(epoch.0 - u64::from(stale)));
                }
            }
            Event::CancelHold { device } => {
                if let Some(hold) = self.devices[device].hold {
                    self.machine.cancel_hold(hold);
                    self.carry_out();
                    assert_eq!(self.devices[device].motion, None, "S14: a cancel ends a hold");
                }
            }
            Event::Reading { sensor, age_ms, is_good } => {
                let (at, verdict) = (
                    self.now - ms(age_ms),
                    if is_good { Verdict::Satisfied } else { Verdict::Violated("open") },
                );
                self.machine.report_reading(InterlockId(sensor), at, verdict);
                self.sensors[sensor].report(self.now, at, is_good);
            }
            Event::Jam { device, jammed } => self.devices[device].jammed = jammed,
            Event::Link { device, up } => {
                self.note_fault(device);
                if up {
                    self.machine.link_up(ActuatorId(device))
                } else {
                    self.machine.link_down(ActuatorId(device))
                }
                let model = &mut self.devices[device];
                if let Some(Motion::Owned { run, .. }) = model.motion.take().filter(|_| !model.stop_owed) {
                    let slot = self.runs[run].as_ref().unwrap().slot;
                    let reported =
                        self.machine.has_pending_stop(slot) || self.machine.take_report(slot).is_some();
                    model.told = true;
                    assert!(reported, "S2: losing an armed link is reported");
                }
                (model.linked, model.proven, model.stop_owed, model.stop.1) = (up, false, false, false);
            }
            Event::DeviceStops { device } => {
                self.note_fault(device);
                self.machine.interrupt(ActuatorId(device), Cut::DeviceStopped(ActuatorId(device)));
            }
            Event::Guard { up: true } => {
                self.machine.guard_up(self.heartbeat);
                self.guard = Some((ActuatorSet::default(), self.now));
            }
            Event::Guard { up: false } => {
                self.machine.guard_down();
                self.guard = None;
            }
            Event::Estop { engage: true } => {
                self.machine.engage_estop();
                self.estop = true;
            }
            Event::Estop { engage: false } => {
                if self.machine.release_estop() {
                    self.releases += u32::from(std::mem::take(&mut self.estop));
                }
            }
            Event::StopAll => {
                self.machine.stop_all();
                self.carry_out();
                assert!(self.devices.iter().all(|device| device.motion.is_none()), "`stop` stops everything");
            }
            Event::ShutDown => {
                self.machine.shut_down();
                self.shut_down = true;
            }
        }
    }

    /// The device's answer to the stop of `epoch` has been read.
    pub(super) fn confirm(&mut self, device: usize, epoch: Epoch) {
        let model = &mut self.devices[device];
        // A stop that is ordered in this very step makes the answer an old one.
        if model.stop == (epoch, true) && self.machine.actuators()[device].epoch == epoch {
            (model.proven, model.stop_owed) = (true, false);
        }
        self.machine.confirm_stop(ActuatorId(device), epoch);
    }

    fn begin(&mut self, run: usize, priority: i64, deadline_ms: Option<u64>, queued: bool) {
        if self.runs[run]
            .as_ref()
            .is_some_and(|model| model.finished || self.machine.cut_of(model.slot).is_some())
        {
            self.step(Event::End { run });
        }
        if self.runs[run].is_none() {
            let (admission, releases_seen) =
                if queued { self.queued } else { (self.machine.admit(), self.releases) };
            let deadline = deadline_ms.map(|count| self.now + ms(count));
            let slot =
                self.machine.begin(&RunSpec { id: "run".into(), priority, deadline, admission }).unwrap();
            let (deadlines, scopes) = (vec![deadline], Vec::new());
            self.runs[run] =
                Some(ModelRun { slot, priority, releases_seen, deadlines, scopes, finished: false });
        }
    }

    fn bring_for_run(&mut self, run: usize, slot: RunSlot, event: Event) {
        let model = self.runs[run].as_mut().unwrap();
        match event {
            Event::Command { device, timeout_ms, kind: Kind { tool, allowed_by, is_resumable }, .. } => {
                let allowed_by = (0..SENSORS).filter(|sensor| allowed_by[*sensor]).map(InterlockId).collect();
                let command = CommandSpec {
                    tool,
                    allowed_by,
                    is_resumable,
                    ..CommandSpec::new(self.now + ms(timeout_ms))
                };
                self.command(run, slot, device, command)
            }
            Event::Grip { .. } => self.grip(run, slot),
            Event::Resume { .. } => self.resume(run, slot),
            Event::Answer { device, .. } => {
                if self.machine.answered(slot, ActuatorId(device)) {
                    let Some(Motion::Owned { answer_by, .. }) = &mut self.devices[device].motion else {
                        panic!("a command that was stopped counts as answered");
                    };
                    *answer_by = None;
                    let commands = &mut self.devices[device].commands;
                    let last = commands.pop().unwrap();
                    commands.retain(|earlier| earlier.tool != last.tool || !last.is_resumable);
                    commands.push(last);
                }
            }
            Event::Disarm { device, .. } => self.machine.disarm(slot, ActuatorId(device), StopReason::Error),
            Event::RequestStop { device, .. } => {
                self.machine.request_stop(slot, ActuatorId(device));
                self.carry_out();
                assert_eq!(self.devices[device].motion, None, "a requested stop stops");
            }
            Event::Enter { deadline_ms, .. } => {
                model.deadlines.push(Some(self.now + ms(deadline_ms)));
                model.scopes.push(self.machine.enter(slot, self.now + ms(deadline_ms)));
            }
            Event::Leave { .. } => {
                if let Some(scope) = model.scopes.pop() {
                    model.deadlines.pop();
                    self.machine.leave(slot, scope, Ending::Clean);
                }
            }
            Event::Finish { clean, .. } => {
                model.finished = true;
                self.machine.finish(slot, if clean { Ending::Clean } else { Ending::Failed });
                self.carry_out();
                self.hold(run, slot, clean);
            }
            Event::Cancel { .. } => self.machine.cut(slot, Cut::Cancelled),
            _ => unreachable!("not a run's event"),
        }
    }

    fn hold(&mut self, run: usize, slot: RunSlot, clean: bool) {
        for hold in self.machine.hold(slot) {
            assert_eq!(
                self.devices[hold.actuator.0].hold.replace(hold),
                None,
                "S14: a takeover closes a hold"
            );
        }
        for device in &mut self.devices {
            if let Some(Motion::Owned { run: owner, answer_by, .. }) = device.motion
                && owner == run
            {
                assert!(clean && !device.spec.hold.is_zero(), "S2: only a hold outlasts a run");
                if answer_by.is_none() {
                    device.motion = Some(Motion::Held { until: self.now + device.spec.hold });
                }
            }
        }
    }

    fn resume(&mut self, run: usize, slot: RunSlot) {
        self.carry_out();
        if !self.machine.resume(slot) {
            return;
        }
        for device in 0..self.devices.len() {
            if self.machine.actuators()[device].reserved_for() == Some(slot) {
                let last = *self.devices[device].commands.last().unwrap();
                assert!(self.is_permitted(device, &last), "S16: a run waits until its interlocks are clear");
                self.command(
                    run,
                    slot,
                    device,
                    CommandSpec { answer_by: self.now + self.repeat_timeout, is_repeat: true, ..last },
                );
            }
        }
    }

    fn grip(&mut self, run: usize, slot: RunSlot) {
        let (command, before) =
            (CommandSpec::new(self.now + ms(100)), self.machine.actuators()[GRIPPER].owner());
        if let Ok(answer) = self.machine.command(slot, ActuatorId(GRIPPER), &command) {
            assert_ne!(answer, GateAnswer::Wait, "there is no stop to wait for");
            self.check_grant(run, GRIPPER, &command, before);
        }
    }

    fn is_permitted(&self, device: usize, command: &CommandSpec) -> bool {
        self.sensors.iter().all(|sensor| sensor.permits(self.now, device, command))
    }

    /// `before` is the run that had the device.
    fn check_grant(&self, run: usize, device: usize, command: &CommandSpec, before: Option<RunSlot>) {
        let model = self.runs[run].as_ref().unwrap();
        assert_eq!(self.machine.cut_of(model.slot), None, "S3: a cut run commands nothing");
        if let Some(other) =
            self.runs.iter().flatten().find(|other| Some(other.slot) == before && other.slot != model.slot)
        {
            assert!(
                model.priority > other.priority && self.machine.cut_of(other.slot).is_some(),
                "S7: one owner"
            );
        }
        assert!(
            !self.estop && model.releases_seen == self.releases,
            "S8: nothing from before the release arms"
        );
        assert!(self.is_permitted(device, command), "S16: no command passes an interlock that is not clear");
        assert_eq!(self.machine.suspended_by(model.slot), None, "S16: a suspended run commands nothing");
    }

    fn command(&mut self, run: usize, slot: RunSlot, device: usize, command: CommandSpec) {
        let answer_by = command.answer_by;
        // What the clock alone has brought is written first, so that the checks below see only the command.
        self.carry_out();
        let (before, assigned) =
            (self.devices[device].motion, self.machine.actuators()[device].assigned_to());
        let answer = self.machine.command(slot, ActuatorId(device), &command);
        self.carry_out();
        if let Some(Motion::Owned { run: owner, .. }) =
            before.filter(|_| self.devices[device].motion.is_none())
        {
            let priority = |run: usize| self.runs[run].as_ref().unwrap().priority;
            assert!(
                owner == run || priority(run) > priority(owner),
                "S7: only a higher priority ousts an owner"
            );
        }
        let Ok(GateAnswer::Granted(grant)) = answer else { return };

        self.check_grant(run, device, &command, assigned);
        self.repeats += usize::from(command.is_repeat);
        self.allowed += usize::from(!self.is_permitted(device, &CommandSpec::new(answer_by)));
        let (model, device_model) = (self.runs[run].as_ref().unwrap(), &mut self.devices[device]);
        let (until, depth) = match device_model.stopped {
            Some(Motion::Owned { until, depth, .. }) if command.is_repeat => (until, depth),
            _ => (model.deadline().expect("S1: a run with no deadline never arms"), model.scopes.len()),
        };
        assert!(self.now < answer_by, "S3: a command that has timed out is not sent");
        assert!(self.now + device_model.spec.stop_budget < until, "S3: a command leaves time to stop");
        assert_eq!(grant, Grant { epoch: device_model.stop.0, now: self.now, until });
        assert!(device_model.linked && device_model.proven, "S5: no command before the stop is confirmed");
        assert!(
            self.guard.is_some_and(|(told, _)| told.contains(ActuatorId(device))),
            "S6: the guard knows first"
        );
        assert!(!matches!(before, Some(Motion::Owned { run: owner, .. }) if owner != run), "S7: one owner");
        if before.is_none() {
            device_model.commands.clear();
        }
        device_model.commands.push(command);
        device_model.motion = Some(Motion::Owned { run, until, depth, answer_by: Some(answer_by) });
        self.commands += 1;
        self.written.push((device, Written::Command { run, grant }));
    }

    pub(super) fn carry_out(&mut self) {
        let mut has_written_other = false;
        while let Some(action) = self.machine.poll_action() {
            let is_stop = matches!(action, Action::Stop(..));
            assert!(!(is_stop && has_written_other), "S4: a stop waits for nothing else");
            has_written_other |= !is_stop;
            match action {
                Action::Stop(id, epoch) => {
                    let device = self.devices.get_mut(id.0).expect("the gripper is sent no stop");
                    assert!(device.linked, "a stop needs a link");
                    assert!(epoch > device.stop.0 || (epoch == device.stop.0 && device.motion.is_none()));
                    if epoch > device.stop.0 {
                        device.settle_by = (self.now + device.spec.stop_budget, false);
                    }
                    let written = !device.jammed || device.stop == (epoch, true);
                    device.proven = !device.jammed && !device.spec.confirms;
                    device.stopped = device.motion.or(device.stopped);
                    (device.motion, device.stop, device.stop_owed) = (None, (epoch, written), !device.proven);
                    if !device.jammed {
                        self.machine.stop_written(id, self.now);
                        self.written.push((id.0, Written::Stop(epoch)));
                    }
                }
                Action::Discard(id) => assert_eq!(id.0, GRIPPER),
                Action::AskReader(id, epoch) => {
                    let (due, was_asked) =
                        std::mem::replace(&mut self.devices[id.0].settle_by, (self.now + ms(1000), true));
                    let reader_decides = self.machine.actuators()[id.0].rules.reader_decides;
                    assert!(
                        reader_decides && due <= self.now && !was_asked,
                        "S5: the reader is asked once, after the budget"
                    );
                    self.written.push((id.0, Written::AskReader(epoch)));
                }
                Action::Heartbeat(moving) => {
                    assert!(
                        !moving.contains(ActuatorId(GRIPPER)),
                        "the guard process does not stop the gripper"
                    );
                    *self.guard.as_mut().unwrap() = (moving, self.now);
                }
                Action::Renew(id, grant) => {
                    let device = &self.devices[id.0];
                    let limit = match device.motion.expect("a keepalive is sent only while armed or held") {
                        Motion::Owned { until, .. } => until,
                        Motion::Held { until } => until + device.spec.stop_budget,
                    };
                    assert_eq!(
                        grant,
                        Grant { epoch: device.stop.0, now: self.now, until: limit },
                        "S6: the lease"
                    );
                    self.written.push((id.0, Written::Renew(grant)));
                }
            }
        }
    }

    /// A fault is about to hit the device, which ends its hold if it is in one.
    fn note_fault(&mut self, device: usize) {
        self.devices[device].hold_failed |= self.machine.actuators()[device].state() == ActuatorState::Held;
    }

    /// S14: each fault is told once, to a run or as an incident, and each hold is closed once, and only on evidence.
    fn check_records(&mut self) {
        self.check_reports();
        while let Some(notice) = self.machine.take_notice() {
            match notice {
                Notice::HoldClosed(hold) => {
                    let state = self.machine.actuators()[hold.actuator.0].state();
                    let device = &mut self.devices[hold.actuator.0];
                    assert_eq!(device.hold.take(), Some(hold), "S14: a hold is closed once");
                    let is_well =
                        device.proven && matches!(state, ActuatorState::Idle | ActuatorState::Armed);
                    let has_failed = std::mem::take(&mut device.hold_failed);
                    assert!(device.told || (is_well && !has_failed), "S14: a hold is closed on evidence");
                }
                Notice::InterlockTripped { trip, engaged_estop } => {
                    let sensor = &mut self.sensors[trip.interlock.0];
                    assert!(!sensor.is_satisfied(self.now), "S14: a healthy sensor trips nothing");
                    assert_eq!(engaged_estop, sensor.spec.on_trip == OnTrip::Estop);
                    sensor.has_tripped = true;
                    self.estop |= engaged_estop;
                }
                Notice::InterlockCleared(id) => assert!(self.sensors[id.0].is_clear(self.now)),
                Notice::Incident(Incident { stop, hold, interruption }) => {
                    let device = &mut self.devices[stop.actuator.0];
                    assert_eq!(device.hold.take(), hold, "S14: an incident closes its hold");
                    assert!(!std::mem::replace(&mut device.told, true), "S14: a fault is told once");
                    assert!(stop.confirmed == Some(false) || interruption.is_some(), "S14: no false alarm");
                    device.hold_failed = false;
                    self.incidents[usize::from(hold.is_some())] += 1;
                }
            }
        }
        for (device, row) in self.devices.iter_mut().zip(self.machine.actuators()) {
            match row.state() {
                ActuatorState::Faulted => _ = device.faulted_at.get_or_insert(self.now),
                ActuatorState::Stopping => {}
                _ => (device.faulted_at, device.told) = (None, false),
            }
            let is_overdue = device.faulted_at.is_some_and(|at| at + ms(5000) <= self.now);
            assert!(device.told || !is_overdue, "S14: every fault is told");
            let is_in_hold = matches!(device.motion, Some(Motion::Held { .. }));
            assert!(device.hold.is_some() || !is_in_hold, "S14: a hold has a record");
            let may_be_open = matches!(row.state(), ActuatorState::Held | ActuatorState::Stopping);
            assert!(device.hold.is_none() || may_be_open, "S14: a hold is closed when its stop is settled");
        }
    }

    fn check_reports(&mut self) {
        for model in self.runs.iter().flatten() {
            while let Some(report) = self.machine.take_report(model.slot) {
                if report.actuator.0 == GRIPPER {
                    assert_eq!((report.confirmed, report.written_at), (None, None));
                    continue;
                }
                let confirms = self.devices[report.actuator.0].spec.confirms;
                match report.confirmed {
                    Some(false) => {
                        self.devices[report.actuator.0].told = true;
                        assert!(self.machine.cut_of(model.slot).is_some(), "S5: unconfirmed is loud")
                    }
                    Some(true) => assert!(report.written_at.is_some()),
                    None => assert!(!confirms && report.written_at.is_some(), "S5: sent is not confirmed"),
                }
            }
        }
    }

    fn check(&self) {
        for model in self.runs.iter().flatten() {
            let overdue = self.shut_down || model.deadline().is_some_and(|deadline| deadline <= self.now);
            assert!(!overdue || self.machine.cut_of(model.slot).is_some(), "S1: a run ends by its deadline");
            let is_stopping =
                self.machine.actuators().iter().any(|row| row.state() == ActuatorState::Stopping);
            assert!(
                is_stopping || !self.machine.has_pending_stop(model.slot),
                "S5: no run waits for a settled stop"
            );
        }
        for (index, device) in self.devices.iter().enumerate() {
            self.check_stop(index, device);
            if device.stop_owed {
                let next = self.machine.next_wake().expect("S5: an unconfirmed stop is repeated");
                let first_sent = self.machine.actuators()[index].stop_written_at;
                let is_old = first_sent.is_some_and(|at| at + ms(1100) < self.now);
                let interval = ms(if is_old { 2000 } else { 100 }).max(device.spec.stop_budget);
                assert!(next <= self.now + interval, "S5: an unconfirmed stop is repeated in time");
            }
            if let Some((told, at)) = self.guard.filter(|_| device.motion.is_some() || device.stop_owed) {
                assert!(told.contains(ActuatorId(index)), "S6: the guard covers all that may be moving");
                assert!(self.now < at + self.heartbeat, "S6: the guard hears from a live runtime");
            }
            device.motion.into_iter().for_each(|motion| self.check_motion(device, motion));
            let is_permitted = device.commands.iter().all(|command| self.is_permitted(index, command));
            assert!(device.motion.is_none() || is_permitted, "S16: it moves only under fresh, good readings");
            self.machine.actuators()[index]
                .reserved_for()
                .into_iter()
                .for_each(|slot| self.check_reservation(device, slot));
        }
        // A trip after the shutdown makes no notice, so the model does not hear of it.
        for (sensor, row) in self.sensors.iter().zip(self.machine.interlocks()).filter(|_| !self.shut_down) {
            assert_eq!(
                row.state() == InterlockState::Clear,
                sensor.is_clear(self.now),
                "S16: its state is true"
            );
            let must_latch =
                sensor.spec.on_trip == OnTrip::Estop && sensor.has_tripped && !sensor.is_clear(self.now);
            assert!(self.machine.is_estopped() || !must_latch, "S16: the e-stop stays engaged");
        }
    }

    /// Time can always pass, so these bounds mean that every stop ends as confirmed or as faulted.
    fn check_stop(&self, index: usize, device: &Device) {
        match self.machine.actuators()[index].state() {
            ActuatorState::Stopping => {
                assert!(self.now < device.settle_by.0, "S5: a stop is settled in time")
            }
            ActuatorState::Faulted => {}
            _ => assert!(!device.stop_owed, "S5: a stop ends as confirmed or as faulted"),
        }
    }

    fn check_reservation(&self, device: &Device, slot: RunSlot) {
        let Some(Motion::Owned { run, depth, .. }) = device.stopped else {
            panic!("S16: a hold never resumes")
        };
        let model =
            self.runs[run].as_ref().filter(|model| model.slot == slot).expect("S7: it is kept for its owner");
        assert!(
            device.motion.is_none() && device.commands.last().unwrap().is_resumable,
            "S16: it may resume"
        );
        assert!(depth <= model.scopes.len(), "S16: a child's motion does not resume after the child");
        let is_ended =
            self.estop || self.machine.cut_of(slot).is_some() || !device.linked || self.guard.is_none();
        assert!(!is_ended, "S16: what ends a run ends its wait");
    }

    fn check_motion(&self, device: &Device, motion: Motion) {
        assert!(self.guard.is_some(), "S6: nothing moves without a guard");
        assert!(!self.estop && !self.shut_down, "S8: nothing moves under the e-stop");
        match motion {
            Motion::Held { until } => assert!(self.now < until, "S2: a hold ends"),
            Motion::Owned { run, until, depth, answer_by } => {
                let model = self.runs[run].as_ref().expect("S2: the end of a run stops what it armed");
                assert_eq!(self.machine.cut_of(model.slot), None, "S2: a cut stops what the run armed");
                assert_eq!(self.machine.suspended_by(model.slot), None, "S16: a suspended run moves nothing");
                assert!(self.now + device.spec.stop_budget < until, "S2: the stop fits inside the deadline");
                assert!(depth <= model.scopes.len(), "S2: a child's motion ends with it");
                assert!(answer_by.is_none_or(|at| self.now < at), "S2: an unanswered command is stopped");
            }
        }
    }
}

fn config() -> Config {
    Config { cases: 384, rng_seed: RngSeed::Fixed(0x5afe), failure_persistence: None, ..Config::default() }
}

#[test]
fn s1_to_s8_s14_and_s16_hold_after_every_step() {
    let (commands, incidents) = (std::cell::Cell::new(0), std::cell::Cell::new([0; 2]));
    let (repeats, allowed) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    proptest!(config(), |(events in prop::collection::vec(event(), 1..400))| {
        let mut world = World::new();
        events.into_iter().for_each(|event| world.step(event));
        world.step(Event::Wait(7000));
        prop_assert!(world.devices.iter().all(|device| device.motion.is_none()), "left alone, everything stops");
        repeats.set(repeats.get() + world.repeats);
        allowed.set(allowed.get() + world.allowed);
        commands.set(commands.get() + world.commands);
        incidents.set([0, 1].map(|kind| incidents.get()[kind] + world.incidents[kind]));
    });
    assert!(incidents.get().iter().all(|count| *count > 10), "the search met few incidents: {incidents:?}");
    assert!(repeats.get() > 20 && allowed.get() > 100, "{repeats:?} resumed, and {allowed:?} were allowed");
    assert!(commands.get() > 2000, "the search hardly moved anything: {} commands", commands.get());
}
