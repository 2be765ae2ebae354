//! Whether healthy motors are reported as faulted while busy loops take nearly all of the processor.
//!
//! The daemon's ordinary threads then wait long for each turn. So several motors are driven at once, each by runs that
//! drive and stop it many times.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value, json};
use skillrt_rig::{Mosquitto, priority};

use crate::home::{Daemon, Home};
use crate::http::Connection;
use crate::load::BusyCores;
use crate::motor::{self, DRIVE, Line, Motor, STOP};
use crate::report::{Row, Unit};
use crate::samples::Samples;
use crate::{Options, WAIT_TIMEOUT, ms};

/// Of each kind. Together their runs stay within the default `maxConcurrentRuns`.
const MOTORS: usize = 15;
const MOST_STOPS_IN_A_RUN: usize = 50;
/// After this the busy loops end by themselves, and the measurement fails.
const LONGEST_LOAD: Duration = Duration::from_secs(600);
/// Each kind of motor, and the default of its `stopBudgetMs`.
const KINDS: [(&str, Duration); 2] = [("serial", ms(50)), ("MQTT", ms(100))];

/// What became of some stops.
#[derive(Default)]
struct Tally {
    /// From when each confirmed stop was due until its confirmation, by the runtime's clock.
    latencies: Vec<Duration>,
    unconfirmed: usize,
    /// The unconfirmed stops that the motor did answer within the budget, counted from when they reached it.
    answered_in_time: usize,
    /// Runs that drove, and then failed in any way.
    faults: usize,
}

pub(super) fn measure(options: &Options) -> Result<Vec<Row>> {
    if !thread::spawn(priority::observe).join().is_ok_and(|is_allowed| is_allowed) {
        eprintln!("`faults` is not measured: its motors and its broker need real-time rights");
        return Ok(Vec::new());
    }
    let mut rows = Vec::new();
    for has_rights in [true, false] {
        for ((kind, _), tallies) in iter::zip(KINDS, stop_under_load(options, has_rights)?) {
            let sum = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
            let latencies: Samples = tallies.iter().flat_map(|it| it.latencies.iter().copied()).collect();
            let (loops, rights) = (options.busy_loops, if has_rights { "" } else { ", no real-time rights" });
            let row =
                Row::new(format!("Stop to its confirmation, {loops} busy loops{rights}"), Unit::Seconds)
                    .of(&format!("skillrt, {kind}"), &latencies);
            rows.push(if has_rights {
                row.at_most("false faults", sum(|it| it.faults) as f64, 0.0)
            } else {
                let (unconfirmed, faults) = (sum(|it| it.unconfirmed), sum(|it| it.faults));
                let what =
                    format!("{faults} runs failed; of {unconfirmed} unconfirmed stops, answered in time");
                row.at_most(&what, sum(|it| it.answered_in_time) as f64, 0.0)
            });
        }
    }
    Ok(rows)
}

/// Returns a tally for each motor of each kind.
fn stop_under_load(options: &Options, has_rights: bool) -> Result<[Vec<Tally>; 2]> {
    let broker = priority::as_hardware(|| Mosquitto::start(&options.mosquitto))?;
    let mut serial = iter::repeat_with(Motor::answering).take(MOTORS).collect::<Result<Vec<_>>>()?;
    let mqtt = (0..MOTORS).map(|index| motor::behind_broker(&broker, &format!("motor{index}")));
    let (mqtt_entries, mut mqtt): (Vec<_>, Vec<_>) = mqtt.collect::<Result<_>>()?;
    let serial_entries = serial.iter().map(|motor| {
        let mut entry = motor.entry(0);
        entry["config"].as_object_mut().map(|config| config.remove("stopBudgetMs"));
        entry
    });
    let names: Vec<_> = (0..MOTORS * 2).map(|index| format!("motor{index}")).collect();
    let entries: Map<_, _> = iter::zip(names.clone(), serial_entries.chain(mqtt_entries)).collect();

    let home = Home::new(options, &json!({ "maxDeadlineSeconds": 3600 }))?;
    let home = if has_rights { home } else { home.without_real_time_rights() };
    home.write("connectors.json", &entries.into())?;
    // Without the rights, each stop waits for its turn among the busy loops, so the full number would outlast them.
    let stops = if has_rights { options.stops } else { options.stops.div_ceil(10) };
    let share = options.count(stops).div_ceil(MOTORS);
    let in_a_run = share.div_ceil(share.div_ceil(MOST_STOPS_IN_A_RUN).max(1));
    for name in &names {
        let (drive, stop) = (format!("$ {name}.drive"), format!("$ {name}.stop"));
        home.skill(name, &[], &[drive.as_str(), &stop].repeat(in_a_run))?;
    }
    let daemon = home.serve()?;
    ensure!(is_real_time(&daemon)? == has_rights, "the daemon's real-time rights are not as they should be");

    let (_loops, started) = (BusyCores::for_at_most(LONGEST_LOAD, options.busy_loops), Instant::now());
    let heard = serial.iter_mut().map(|motor| &mut motor.lines).chain(&mut mqtt);
    let mut tallies = priority::as_hardware(|| {
        thread::scope(|scope| {
            let drivers = iter::zip(&names, heard).enumerate().map(|(index, (name, lines))| {
                let (port, (_, budget)) = (daemon.port, KINDS[index / MOTORS]);
                scope.spawn(move || drive(port, name, lines, budget, share))
            });
            let drivers: Vec<_> = drivers.collect();
            drivers
                .into_iter()
                .map(|it| it.join().map_err(|_| anyhow!("a driver panicked"))?)
                .collect::<Result<Vec<_>>>()
        })
    })?;
    ensure!(started.elapsed() < LONGEST_LOAD, "the busy loops ended before the stops did");
    let of_mqtt = tallies.split_off(MOTORS);
    Ok([tallies, of_mqtt])
}

/// Whether the kernel gives any of its threads a real-time priority.
fn is_real_time(daemon: &Daemon) -> Result<bool> {
    /// The place of `rt_priority` among the fields that follow the thread's name.
    const FIELD: usize = 37;
    let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.process.0.id()))?.flatten();
    Ok(threads.any(|thread| {
        let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
        let priority = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(FIELD));
        priority.is_some_and(|priority| priority != "0")
    }))
}

/// Runs `skill` until its motor has been stopped `count` times.
fn drive(port: u16, skill: &str, lines: &Receiver<Line>, budget: Duration, count: usize) -> Result<Tally> {
    let (mut http, mut tally, mut driven_at) = (Connection::open(port)?, Tally::default(), Instant::now());
    while tally.latencies.len() + tally.unconfirmed < count {
        let result = http.execute(skill).unwrap_or_else(|refusal| refusal.to_string().into());
        let stops = result["safety_stops"].as_array().map_or(&[][..], Vec::as_slice);
        if stops.is_empty() {
            // After a fault, runs are refused until the motor has confirmed a stop.
            ensure!(driven_at.elapsed() < WAIT_TIMEOUT, "{skill} does not drive: {result}");
            thread::sleep(ms(20));
            continue;
        }
        driven_at = Instant::now();
        let has_failed = result["errors"].as_array().is_some_and(|errors| !errors.is_empty());
        if has_failed {
            eprintln!("{skill}: {}", result["errors"]);
        }
        tally.faults += usize::from(has_failed || stops.iter().any(|stop| stop["confirmed"] != true));
        stops.iter().try_for_each(|stop| tally.add(stop, lines, budget))?;
    }
    Ok(tally)
}

impl Tally {
    /// Compares the runtime's record of a stop with what the motor received.
    fn add(&mut self, stop: &Value, lines: &Receiver<Line>, budget: Duration) -> Result<()> {
        let mut heard = iter::from_fn(|| lines.recv_timeout(WAIT_TIMEOUT).ok());
        let arrival =
            heard.find(|line| line.text == DRIVE).and_then(|_| heard.find(|line| line.text == STOP));
        let arrival = arrival.with_context(|| format!("the motor never got {stop}"))?;
        if stop["confirmed"] == true {
            let latency_ms = stop["latency_ms"].as_f64().context("a confirmed stop has a latency")?;
            self.latencies.push(Duration::from_secs_f64(latency_ms / 1e3));
        } else {
            self.unconfirmed += 1;
            self.answered_in_time += usize::from(arrival.answered_in <= budget);
        }
        Ok(())
    }
}
