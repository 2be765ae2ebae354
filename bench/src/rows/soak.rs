//! A million runs in one daemon, with cron, cuts, failures, lost links and pruning. Unlike the other rows it can fail:
//! it fails if anything grows, if a process is left, or if a run or a stop is unaccounted for.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use serde_json::{Value, json};
use skillrt_rig::Mosquitto;

use super::events::{ARM_COMMANDS, arm};
use super::footprint::WINDOW;
use super::stops::DRIVE_ON;
use crate::home::{Daemon, Home, robot};
use crate::http::Connection;
use crate::motor::{DRIVE, Motor, STOP};
use crate::mqtt::{Client, STATUSES, topic_of};
use crate::report::{Row, Unit};
use crate::samples::Samples;
use crate::usage::{Usage, size_of_folder};
use crate::{Options, wait_until};

/// After each, the serial cable is pulled and the broker is restarted.
const ROUNDS: usize = 20;
/// The rounds in which the trace database and the list of event ids fill up.
const FILLING_ROUNDS: usize = 4;
/// By how much a figure of the last rounds may exceed the same figure of the earlier ones.
const FLAT: f64 = 1.1;
const STOP_BUDGET_MS: u64 = 1000;

/// The event of this number, and the outcome that its run must have.
fn kind_of(number: usize) -> (&'static str, &'static str) {
    match number % 200 {
        0 => ("cut", "deadline-exceeded"),
        1 => ("fail", "errored"),
        other => (["serial", "think", "mqtt", "think"][other % 4], "clean"),
    }
}

/// What one actuator has been sent.
#[derive(Default)]
struct Motion {
    moves: usize,
    is_moving: bool,
}

impl Motion {
    fn hear(&mut self, is_command: bool) -> Result<()> {
        ensure!(!(is_command && self.is_moving), "a run was not stopped before the next one drove");
        self.moves += usize::from(is_command);
        self.is_moving = is_command;
        Ok(())
    }

    fn catch_up(&mut self, motor: &Motor) -> Result<()> {
        motor.lines.try_iter().try_for_each(|line| self.hear(line.text == DRIVE))
    }
}

struct Soak {
    /// The motors of the skills `serial`, `cut` and `tick`, and what each has been sent.
    motors: [(Motor, Motion); 3],
    arm: Motion,
    /// The link by which the daemon knows the first motor.
    cable: PathBuf,
    events: usize,
    /// The stops that reports have told of.
    reported_stops: usize,
}

pub(super) fn run(options: &Options) -> Result<Vec<Row>> {
    let mut broker = Mosquitto::start(&options.mosquitto)?;
    let mut settings = robot(&broker, "r");
    settings["maxTraceBytes"] = json!(16 << 20);
    settings["fleet"]["reports"] = json!("fleet");
    let home = Home::new(options, &settings)?;
    let mut soak = Soak::set_up(&home, &broker)?;
    let (daemon, started, mut readings) = (home.serve()?, Instant::now(), Vec::new());
    for round in 1..=ROUNDS {
        let mut operator = Client::connect(broker.port, &[STATUSES, &topic_of("r", "runs"), ARM_COMMANDS])?;
        operator.await_online(1)?;
        soak.work(&mut operator, options.count(1_000_000 / ROUNDS))?;
        soak.pull_cable(&mut operator)?;
        let (usage, disk) = (Usage::of(&daemon.process)?, size_of_folder(home.path())? - log_size(&daemon)?);
        let (memory, seconds) = (Unit::Bytes.show(usage.memory), started.elapsed().as_secs());
        eprintln!("round {round} of {ROUNDS}: {} events in {seconds} s, {memory}", soak.events);
        readings.push((usage, disk));
        broker.kill();
        broker.restore()?;
    }
    let accounts = soak.settle(&home, daemon)?;

    let (earlier, later) = readings[FILLING_ROUNDS..].split_at((ROUNDS - FILLING_ROUNDS) / 2);
    let flat = |measure: &str, unit, figure: fn(&(Usage, f64)) -> f64| {
        let [earlier, later]: [Samples; 2] =
            [earlier, later].map(|rounds| rounds.iter().map(figure).collect());
        let row = Row::new(format!("Soak: {measure}"), unit)
            .of("earlier rounds", &earlier)
            .of("later rounds", &later);
        ensure!(later.p50() <= earlier.quantile(1.0) * FLAT, "it is not flat:\n{row}");
        Ok(row)
    };
    Ok(vec![
        accounts,
        flat("memory", Unit::Bytes, |(usage, _)| usage.memory)?,
        flat("anonymous memory", Unit::Bytes, |(usage, _)| usage.anonymous)?,
        flat("descriptors", Unit::Count, |(usage, _)| usage.descriptors)?,
        flat("threads", Unit::Count, |(usage, _)| usage.threads)?,
        flat("processes", Unit::Count, |(usage, _)| usage.processes)?,
        flat("size of the home", Unit::Bytes, |(_, disk)| *disk)?,
    ])
}

/// The log is the benchmark's file, and not the daemon's.
fn log_size(daemon: &Daemon) -> Result<f64> {
    Ok(fs::metadata(&daemon.log)?.len() as f64)
}

impl Soak {
    fn set_up(home: &Home, broker: &Mosquitto) -> Result<Self> {
        let motors = [Motor::answering()?, Motor::answering()?, Motor::answering()?];
        let cable = home.path().join("cable");
        symlink(&motors[0].path, &cable)?;
        let [mut motor, saw, pump] = motors.each_ref().map(|motor| motor.entry(STOP_BUDGET_MS));
        motor["config"]["path"] = json!(cable);
        home.write(
            "connectors.json",
            &json!({ "motor": motor, "saw": saw, "pump": pump, "arm": arm(broker) }),
        )?;
        let (queue, deadline) = ("Overlap: queue", format!("Deadline: {}ms", STOP_BUDGET_MS + 20));
        home.skill("serial", &[queue], &["$ motor.drive"])?;
        home.skill("mqtt", &[queue], &["$ arm.drive"])?;
        home.skill("think", &[], &["foreach N in [1, 2, 3]:", r#"    emit(text="Step ${N}.")"#])?;
        home.skill("fail", &[], &["$ json_parse broken -> NEVER"])?;
        home.skill("cut", &[queue, &deadline], &["$ saw.drive", DRIVE_ON[1]])?;
        home.skill("linger", &[], &DRIVE_ON)?;
        home.skill("tick", &["Triggers: cron: * * * * * *"], &["$ pump.drive"])?;
        let motors = motors.map(|motor| (motor, Motion::default()));
        Ok(Self { motors, arm: Motion::default(), cable, events: 0, reported_stops: 0 })
    }

    /// Sends `count` events, and waits for the report of each.
    fn work(&mut self, operator: &mut Client, count: usize) -> Result<()> {
        let (last, mut open) = (self.events + count, HashSet::new());
        while self.events < last || !open.is_empty() {
            while self.events < last && open.len() < WINDOW {
                open.insert(self.fire(operator, kind_of(self.events).0)?);
            }
            let (number, report) = self.next_report(operator)?;
            // After a restart of the broker, a report may come twice.
            if open.remove(&number) {
                let (outcome, expected) = (&report["outcome"], kind_of(number).1);
                // On a busy machine, the cut may find the command still unanswered.
                let is_early_cut = expected == "deadline-exceeded" && outcome == "uncertain-effects";
                ensure!(outcome == expected || is_early_cut, "expected {expected}: {report}");
                self.count_stops(&report);
            }
        }
        self.motors.iter_mut().try_for_each(|(motor, motion)| motion.catch_up(motor))
    }

    /// Unplugs a motor in the middle of a run, which must end. The next motor must be stopped before all else.
    fn pull_cable(&mut self, operator: &mut Client) -> Result<()> {
        let number = self.fire(operator, "linger")?;
        let (motor, motion) = &mut self.motors[0];
        motor.expect(DRIVE).and_then(|_| motion.hear(true))?;
        let next = Motor::answering()?;
        fs::remove_file(&self.cable).and_then(|()| symlink(&next.path, &self.cable))?;
        *motor = next;
        ensure!(motor.lines.recv_timeout(crate::WAIT_TIMEOUT)?.text == STOP, "a new link began with no stop");
        motion.hear(false)?;
        loop {
            let (reported, report) = self.next_report(operator)?;
            if reported == number {
                ensure!(report["outcome"] != "clean", "a lost link went unnoticed: {report}");
                self.count_stops(&report);
                return Ok(());
            }
        }
    }

    fn fire(&mut self, operator: &mut Client, event: &str) -> Result<usize> {
        let number = self.events;
        self.events += 1;
        operator
            .publish(&topic_of("r", "event"), format!(r#"{{"event_name":"{event}","id":"{number}"}}"#))?;
        Ok(number)
    }

    /// The next run to finish, by its event's number. What the arm is sent comes the same way, and is noted.
    fn next_report(&mut self, operator: &mut Client) -> Result<(usize, Value)> {
        loop {
            let message = operator.next()?;
            if message.topic == ARM_COMMANDS {
                self.arm.hear(message.payload == b"drive")?;
            } else if message.topic.ends_with("/runs") {
                let report = message.json();
                match report["state"].as_str() {
                    Some("accepted") => {}
                    Some("finished") => {
                        return Ok((report["id"].as_str().context("no id")?.parse()?, report));
                    }
                    _ => bail!("an event was turned away: {report}"),
                }
            }
        }
    }

    fn count_stops(&mut self, report: &Value) {
        self.reported_stops += report["safety_stops"].as_array().map_or(0, Vec::len);
    }

    /// Ends the daemon, and compares its records with what the devices were sent.
    fn settle(mut self, home: &Home, daemon: Daemon) -> Result<Row> {
        home.run(&["pause"])?;
        let mut http = Connection::open(daemon.port)?;
        wait_until("the last run to end", || Ok(http.metric("skillrt_runs{")? == 0))?;
        let (runs, stops) = (http.metric("skillrt_runs_total")?, http.metric("skillrt_stops_total")?);
        ensure!(http.metric("skillrt_records_not_stored_total")? == 0, "some records were lost");
        let children = daemon.process.children()?;
        drop(daemon);
        wait_until("the guard to end", || Ok(children.iter().all(|child| has_ended(*child))))?;
        ensure!(!home.path().join("state/journal").exists(), "the journal still holds a run");

        self.motors.iter_mut().try_for_each(|(motor, motion)| motion.catch_up(motor))?;
        let motions = || self.motors.iter().map(|(_, motion)| motion).chain([&self.arm]);
        ensure!(motions().all(|motion| !motion.is_moving), "an actuator was left moving");
        let (moves, ticks) = (motions().map(|motion| motion.moves).sum::<usize>(), self.motors[2].1.moves);
        ensure!(
            runs == self.events + ticks,
            "{runs} runs ended, of {} events and {ticks} ticks",
            self.events
        );
        ensure!(stops == moves, "the devices moved {moves} times, and the daemon counts {stops} stops");
        ensure!(self.reported_stops + ticks == moves, "the reports tell of {} stops", self.reported_stops);
        let count = |count: usize| Samples::one(count as f64);
        Ok(Row::new("Soak: runs", Unit::Count)
            .of("ended", &count(runs))
            .of("from cron", &count(ticks))
            .of("armed and stopped", &count(moves))
            .of("traces kept", &count(home.traced()?)))
    }
}

/// An orphan that has ended stays a zombie where nothing reaps it, as in some containers.
fn has_ended(process: Pid) -> bool {
    let state = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    kill(process, None).is_err() || state.contains(") Z ")
}
