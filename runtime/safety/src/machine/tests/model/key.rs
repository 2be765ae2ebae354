//! When two states are the same: when they differ in nothing that can affect what happens next, or what is checked.
//!
//! Instants count from now, epochs from the actuator's present one, and serials by their order, so states repeat and
//! the search ends. Each struct is taken apart whole, so a new field does not compile until it has been considered
//! here. A field is left out only with its reason, and `states_with_one_key_have_the_same_future` tests those reasons.

use std::time::{Duration, Instant};

use super::super::sensors::Sensor;
use super::super::world::{self, Device, ModelRun, World};
use super::link::{Answer, Frame, Link, Order, OrderKind};
use super::system::{Bounds, System, TICK};
use crate::machine::interlocks::InterlockRow;
use crate::machine::motion::Motion;
use crate::machine::suspension::{Reservation, Suspension};
use crate::machine::tables::{AwaitedStop, Phase, RunRow};
use crate::machine::unattended::Unattended;
use crate::machine::{ActuatorRow, ActuatorSet, GuardView, Machine, RunSlot};
use crate::{ActuatorId, CommandSpec, Epoch, InterlockId, InterlockSet, OnTrip};

/// No rule tells ages above this apart. The longest is the time that a device gets to boot.
const OLD: Duration = Duration::from_secs(5);
const NONE: u8 = u8::MAX;

pub(super) fn of(system: &System) -> Vec<u8> {
    let System { world, links, left, runs_begun, is_sensor_well, is_runtime_alive } = system;
    let Bounds { commands, faults, deadline: _constant } = *left;
    let mut key = Key { bytes: Vec::with_capacity(256), now: world.now };
    key.put([faults, u8::from(*is_runtime_alive)]);
    for (link, row) in links.iter().zip(world.machine.actuators()) {
        key.link(link, row.epoch);
        key.put([row.state() as u8]);
    }
    // A dead runtime does nothing more.
    if *is_runtime_alive {
        key.put([commands, *runs_begun as u8, u8::from(*is_sensor_well)]);
        key.machine(&world.machine);
        key.world(world);
    }
    key.bytes
}

/// What is written after a value depends only on what was written before it, so different states never run together.
struct Key {
    bytes: Vec<u8>,
    now: Instant,
}

impl Key {
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.bytes.extend_from_slice(&bytes);
    }

    fn flag(&mut self, flag: bool) -> bool {
        self.bytes.push(flag.into());
        flag
    }

    /// A timer that is due is due, however late it is.
    fn until(&mut self, at: impl Into<Option<Instant>>) {
        self.bytes.push(at.into().map_or(NONE, |at| ticks(at.saturating_duration_since(self.now))));
    }

    fn age(&mut self, at: Option<Instant>, limit: Duration) {
        self.bytes.push(at.map_or(NONE, |at| ticks((self.now - at).min(limit))));
    }

    fn slot(&mut self, run: Option<RunSlot>) {
        self.bytes.push(run.map_or(NONE, |run| run.0 as u8));
    }

    fn actuators(&mut self, set: ActuatorSet) {
        self.put([set.contains(ActuatorId(0)).into(), set.contains(ActuatorId(1)).into()]);
    }

    fn interlocks(&mut self, set: InterlockSet) {
        self.flag(set.contains(InterlockId(0)));
    }

    fn epoch(&mut self, epoch: Epoch, present: Epoch) {
        self.bytes.push(i8::try_from(present.0.wrapping_sub(epoch.0).cast_signed()).unwrap().cast_unsigned());
    }

    fn machine(&mut self, machine: &Machine) {
        let Machine {
            // Each step begins by setting it.
            now: _,
            actuators,
            interlocks,
            runs,
            guard,
            estop,
            admission,
            shut_down,
            is_asleep,
            // It only makes each hold's number a new one.
            hold_count: _,
            notices,
            // It wakes tasks, and here every run may act at any moment.
            has_changed: _,
        } = machine;
        assert!(notices.is_empty(), "each step takes the notices");
        self.put([(*estop).into(), (*shut_down).into(), (*is_asleep).into(), guard.is_some().into()]);
        if let Some(GuardView { told, interval: _constant, heartbeat_at }) = guard {
            self.actuators(*told);
            self.until((!told.is_empty()).then_some(*heartbeat_at));
        }
        actuators.iter().for_each(|row| self.actuator(row));
        interlocks.iter().for_each(|row| self.interlock(row));
        for run in runs {
            self.flag(run.is_some());
            let Some(run) = run else { continue };
            // Of a cut run, only reports read anything more, such as `cut_by`.
            let RunRow {
                priority,
                admission: its_admission,
                deadline,
                cut_at,
                cut,
                cut_by: _,
                suspension,
                commanded,
                has_armed,
            } = run;
            if self.flag(cut.is_some()) {
                continue;
            }
            // Priorities are only compared, and a run that begins later finds a rival of priority 1.
            self.flag(runs.iter().flatten().any(|other| other.cut.is_none() && other.priority < *priority));
            self.put([(its_admission == admission).into(), (*has_armed).into(), suspension.is_some().into()]);
            self.until(*deadline);
            self.until(*cut_at);
            self.actuators(*commanded);
            if let Some(Suspension { trip: _only_reported, awaited, command }) = suspension {
                self.interlocks(*awaited);
                self.put([command.map_or(NONE, |(id, _)| id.0 as u8)]);
                command.iter().for_each(|(_, interlocks)| self.interlocks(*interlocks));
            }
        }
    }

    fn actuator(&mut self, row: &ActuatorRow) {
        let ActuatorRow {
            spec: _constant,
            rules: _also_constant,
            keeps_on_abort,
            must_discard,
            linked_at,
            phase,
            has_unstopped_command: _only_for_status,
            has_late_command: _never_on_the_models_links,
            // The others count from it.
            epoch: _,
            stop_written_at,
            write_stop_at,
            decided_by,
            renew_at,
            next_owner,
            reservation,
            motion,
            unattended,
            awaited_stops,
        } = row;
        self.put([(*keeps_on_abort).into(), (*must_discard).into(), linked_at.is_some().into()]);
        // `of` has written which phase it is.
        match *phase {
            Phase::Armed { owner, since: _only_reported, until, answer_by } => {
                self.slot(Some(owner));
                self.until(until);
                self.until(answer_by);
            }
            Phase::Held { until } | Phase::Stopping { confirm_by: until } => self.until(until),
            Phase::Idle | Phase::Faulted => {}
        }
        // The next stop sets both anew.
        if row.awaits_stop() {
            self.age(*stop_written_at, OLD);
            self.put([*decided_by as u8]);
        }
        self.until(*write_stop_at);
        self.until(*renew_at);
        self.slot(*next_owner);
        self.slot(row.reserved_for());
        reservation.iter().for_each(|Reservation { run: _, until }| self.until(*until));
        // Otherwise the next command sets it anew.
        if reservation.is_some() || matches!(phase, Phase::Armed { .. } | Phase::Held { .. }) {
            let Motion { tool, earlier_tools, this_tool, last_command, is_resumable } = *motion;
            self.put([tool as u8, is_resumable.into()]);
            [earlier_tools, this_tool, last_command].into_iter().for_each(|set| self.interlocks(set));
        }
        // Reasons and the time of the order are only reported.
        let Unattended { hold, interruption, order, opened_at, report_at, is_reported } = *unattended;
        self.put([hold.is_some(), interruption.is_some(), order.is_some(), is_reported].map(u8::from));
        self.age(opened_at, OLD);
        self.until(report_at);
        for awaited in awaited_stops {
            self.bytes.push(match awaited {
                None => NONE,
                Some(AwaitedStop::Pending { armed_at, reason: _, due_at: _only_reported }) => {
                    armed_at.is_some().into()
                }
                Some(AwaitedStop::Settled(_)) => panic!("each step takes the reports"),
            });
        }
    }

    fn interlock(&mut self, row: &InterlockRow) {
        let InterlockRow {
            name: _,
            max_age: _constant,
            blocks: _also_constant,
            on_trip,
            // Every reading here is new, so it is never older than this. `state` says whether there is one, and a trip.
            read_at: _,
            trip: _,
            expires_at,
            clears_at,
            trips: _only_reported,
            unannounced_trip,
            has_unannounced_clearing,
        } = row;
        assert!(unannounced_trip.is_none() && !has_unannounced_clearing, "each step takes the notices");
        self.put([row.state() as u8, (*on_trip == OnTrip::End).into(), (*on_trip == OnTrip::Estop).into()]);
        self.until(*expires_at);
        self.until(*clears_at);
    }

    /// What the checks remember.
    fn world(&mut self, world: &World) {
        let World {
            machine,
            now: _,
            devices,
            sensors,
            runs,
            guard,
            heartbeat: _constant,
            repeat_timeout: _also_constant,
            written,
            estop,
            releases,
            queued,
            shut_down,
            // Statistics.
            commands: _,
            incidents: _,
            repeats: _,
            allowed: _,
        } = world;
        assert!(written.is_empty(), "each step sends what was written");
        self.put([*estop, *shut_down, queued.0 == machine.admit(), queued.1 == *releases].map(u8::from));
        self.flag(guard.is_some());
        if let Some((told, at)) = *guard {
            self.actuators(told);
            self.age((!told.is_empty()).then_some(at), TICK);
        }
        for (device, row) in devices.iter().zip(machine.actuators()) {
            self.device(device, row);
        }
        for Sensor { id: _, spec, newest, good_since, has_tripped } in sensors {
            self.flag(*has_tripped);
            self.age(*newest, spec.max_age.unwrap());
            // Only a trip has to clear.
            self.age(*good_since, if *has_tripped { TICK } else { Duration::ZERO });
        }
        for run in runs {
            self.slot(run.as_ref().map(|run| run.slot));
            // Its priority and its deadline are constant, and are those in the machine's table.
            let Some(ModelRun { slot, priority: _, deadlines: _, releases_seen, scopes, finished }) = run
            else {
                continue;
            };
            assert!(scopes.is_empty(), "no run has children here");
            self.put([*finished, releases_seen == releases || machine.cut_of(*slot).is_some()].map(u8::from));
        }
    }

    fn device(&mut self, device: &Device, row: &ActuatorRow) {
        let Device {
            spec: _constant,
            linked,
            jammed,
            motion,
            commands,
            stopped,
            stop,
            proven,
            stop_owed,
            settle_by,
            repeat_by,
            hold,
            hold_failed,
            faulted_at,
            told,
        } = device;
        self.put([*linked, *jammed, stop.1, *proven, *stop_owed, *hold_failed, *told].map(u8::from));
        self.put([hold.is_some(), *hold == row.unattended.hold].map(u8::from));
        self.epoch(stop.0, row.epoch);
        self.age(*faulted_at, if *told { Duration::ZERO } else { OLD });
        if matches!(row.phase, Phase::Stopping { .. }) {
            self.until(settle_by.0);
            self.flag(settle_by.1);
        }
        // The wire takes every stop here, and a fault begins with a repeat, which sets it anew.
        self.until((row.phase == Phase::Faulted).then_some(*repeat_by));
        self.motion(*motion);
        // What has been stopped matters only if it can resume.
        self.motion(stopped.filter(|_| row.reservation.is_some()));
        if motion.is_some() || row.reservation.is_some() {
            // All commands are alike here, and a repeat sets the two others anew.
            let CommandSpec { allowed_by, tool, is_resumable, answer_by: _, is_repeat: _ } =
                *commands.last().unwrap();
            self.put([tool as u8, is_resumable.into()]);
            self.interlocks(allowed_by);
        }
    }

    fn motion(&mut self, motion: Option<world::Motion>) {
        match motion {
            None => self.put([0]),
            Some(world::Motion::Held { until }) => {
                self.put([1]);
                self.until(until);
            }
            Some(world::Motion::Owned { run, until, depth, answer_by }) => {
                self.put([2, run as u8, depth as u8]);
                self.until(until);
                self.until(answer_by);
            }
        }
    }

    fn link(&mut self, link: &Link, present: Epoch) {
        // The next serial is above all others, whatever it is.
        let Link {
            firmware,
            session: _constant,
            origin,
            to_device,
            to_host,
            held_up,
            last_serial: _,
            awaited,
            is_moving,
            is_button_held,
            lease_length: _also_constant,
            granted,
            barrier,
        } = link;
        self.put([to_device.len(), to_host.len(), held_up.len()].map(|count| count as u8));
        self.put([(*is_moving).into(), awaited.map_or(NONE, |(run, _)| run as u8)]);
        self.put([*is_button_held, granted.is_some_and(|granted| granted.is_shortened)].map(u8::from));
        self.until(granted.map(|granted| granted.until));

        // The firmware has nothing else: its clock is ours, it is between frames, and its motor stops at once.
        let (lease, last_stop) = (firmware.lease(), firmware.last_stop());
        self.put([
            firmware.session_id().is_some().into(),
            lease.is_some().into(),
            last_stop.map_or(NONE, |(_, cause)| cause as u8),
        ]);
        last_stop.into_iter().for_each(|(epoch, _)| self.epoch(Epoch(epoch), present));
        if let Some(lease) = lease {
            self.epoch(Epoch(lease.epoch), present);
            self.until(*origin + Duration::from_micros(lease.until.0));
        }

        let frames =
            to_device.iter().copied().map(Frame::Order).chain(to_host.iter().copied().map(Frame::Answer));
        let frames = frames.chain(held_up.iter().copied());
        for frame in frames.clone() {
            match frame {
                Frame::Order(Order { serial, kind }) => {
                    self.order(kind, present);
                    // Its place among all the serials that it can ever be compared with.
                    let others = frames.clone().filter_map(|frame| match frame {
                        Frame::Order(other) => Some(other.serial),
                        Frame::Answer(_) => None,
                    });
                    let leases = [lease.map(|lease| lease.sequence), granted.map(|granted| granted.serial)];
                    for other in others.chain([*barrier]).chain(leases.into_iter().flatten()) {
                        self.put([serial.cmp(&other) as u8]);
                    }
                    self.flag(awaited.is_some_and(|(_, awaited)| awaited == serial));
                }
                Frame::Answer(Answer::Call { serial, is_done }) => {
                    self.put([
                        4,
                        is_done.into(),
                        awaited.is_some_and(|(_, awaited)| awaited == serial).into(),
                    ]);
                }
                Frame::Answer(Answer::Stopped { next_epoch, is_refusal }) => {
                    self.put([5, is_refusal.into()]);
                    self.epoch(next_epoch, present);
                }
                Frame::Answer(Answer::Missing(epoch)) => {
                    self.put([6]);
                    self.epoch(epoch, present);
                }
            }
        }
    }

    fn order(&mut self, kind: OrderKind, present: Epoch) {
        let (tag, epoch, until) = match kind {
            OrderKind::Command { epoch, until } => (0, epoch, Some(until)),
            OrderKind::Renew { epoch, until } => (1, epoch, Some(until)),
            OrderKind::Stop { next_epoch } => (2, next_epoch, None),
            OrderKind::Halt => (3, present, None),
        };
        self.put([tag]);
        self.epoch(epoch, present);
        self.until(until);
    }
}

fn ticks(span: Duration) -> u8 {
    const { assert!(TICK.as_millis() == 1000) };
    assert!(span.subsec_nanos() == 0 && span.as_secs() < u64::from(NONE), "{span:?} is no number of ticks");
    span.as_secs() as u8
}
