//! The memory, wake-ups and disk that a daemon uses, with a serial, an MQTT and a Modbus actuator and an interlock.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use skillrt_rig::{Mosquitto, Process};
use skillrt_sim::modbus::{Baud, Bus, Drive};

use super::WARM_UP;
use super::events::{ARM_COMMANDS, arm, serving};
use crate::home::{Daemon, Home, robot};
use crate::motor::Motor;
use crate::mqtt::{Client, STATUSES, topic_of};
use crate::node_red::NodeRed;
use crate::report::{Row, Unit};
use crate::samples::Samples;
use crate::usage::{Usage, written_by_thread};
use crate::{Options, ms, wait_until};

const MIB: f64 = 1024.0 * 1024.0;
/// How many events may be unanswered. It is within `maxWaitingRuns`.
pub(super) const WINDOW: usize = 200;

pub(super) fn measure(options: &Options) -> Result<Vec<Row>> {
    let (broker, motor) = (Mosquitto::start(&options.mosquitto)?, Motor::answering()?);
    let baud = Baud::of(115_200);
    let bus = Bus::start(baud, 1)?;
    let belt = Drive::plug_into(&bus.device_paths()[0], 1, baud.gap())?;
    let mut settings = robot(&broker, "r");
    // A sensor that repeats its value would wake the daemon, which would then not be idle.
    let door = json!({ "read": "cell.door", "require": "closed == true", "maxAgeMs": "until-changed", "blocks": ["motor"] });
    settings["interlocks"] = json!({ "door": door });
    let cell = json!({ "url": broker.url(), "tools": { "door": { "subscribe": "door" } } });
    let home = Home::new(options, &settings)?;
    let connectors = json!({
        "motor": motor.entry(1000), "arm": arm(&broker), "belt": belt.connector_entry(bus.path(), baud),
        "cell": { "class": "MqttConnector", "config": cell },
    });
    home.write("connectors.json", &connectors)?;
    home.skill("serial", &["Overlap: queue"], &["$ motor.drive"])?;
    home.skill("mqtt", &["Overlap: queue"], &["$ arm.drive"])?;
    Client::connect(broker.port, &[ARM_COMMANDS])?.forward(|_| Ok(()))?;
    let daemon = home.serve()?;
    Client::connect(broker.port, &[STATUSES])?.await_online(1)?;
    let mut switch = Client::connect(broker.port, &[])?;
    wait_until("the door to be closed", || {
        switch.publish("door", r#"{"closed":true}"#)?;
        Ok(home.request("status")?["interlocks"][0]["state"] == "clear")
    })?;
    let (mut rows, memory) = idle(options, &broker, &daemon.process)?;

    let mut operator = Client::connect(broker.port, &[&topic_of("r", "runs")])?;
    let mut written_by = |runs: usize, window, pause| {
        let before = Usage::of(&daemon.process)?.written;
        work(&mut operator, runs, window, pause)?;
        let written = checkpoint(&home)? + Usage::of(&daemon.process)?.written - before;
        anyhow::Ok(Samples::one(written * 1000.0 / runs as f64))
    };
    let runs = options.count(100_000);
    let (together, apart) = (written_by(runs, WINDOW, ms(0))?, written_by(options.count(260), 1, ms(100))?);
    let after = Usage::of(&daemon.process)?.memory;
    let memory = memory.of(&format!("skillrt, after {runs} runs"), &Samples::one(after));
    rows.push(memory.at_most("MiB after the runs", after / MIB, 12.0));
    let written = Row::new("Written to disk for 1,000 runs", Unit::Bytes);
    let written = written.of("skillrt, back to back", &together).of("skillrt, 100 ms apart", &apart);
    rows.push(written.at_most("KiB a run, 100 ms apart", apart.p50() / 1000.0 / 1024.0, 8.0));
    Ok(rows)
}

/// Moves SQLite's log into the database, and returns the bytes that this wrote. The daemon would write them later, in the
/// midst of other runs.
fn checkpoint(home: &Home) -> Result<f64> {
    let (database, before) =
        (rusqlite::Connection::open(home.path().join("traces/traces.db"))?, written_by_thread()?);
    wait_until("the checkpoint", || {
        Ok(!database.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get::<_, bool>(0))?)
    })?;
    Ok(written_by_thread()? - before)
}

/// Returns the rows of the idle time, and the start of the row of memory.
fn idle(options: &Options, broker: &Mosquitto, ours: &Process) -> Result<(Vec<Row>, Row)> {
    let (node_red, reference) = (NodeRed::set_up(options, broker)?, Home::of_reference(options)?);
    let (node_red, reference) =
        (serving(node_red.as_ref(), broker)?, reference.as_ref().map(Home::serve).transpose()?);
    let all = [
        ("skillrt", Some(ours)),
        ("Node-RED", node_red.as_ref()),
        ("reference", reference.as_ref().map(|daemon: &Daemon| &daemon.process)),
    ];
    let read = || -> Result<Vec<_>> {
        all.iter()
            .filter_map(|(who, process)| Some(Usage::of((*process)?).map(|usage| (*who, usage))))
            .collect()
    };
    // By then, the threads that only a start needs have ended.
    thread::sleep(WARM_UP * 4);
    let (before, seconds) = (read()?, options.count(15) as u64);
    thread::sleep(Duration::from_secs(seconds));
    let after = read()?;

    let row = |measure, unit, goal, limit, figure: &dyn Fn(&Usage, &Usage) -> f64| {
        let figures =
            before.iter().zip(&after).map(|((who, before), (_, after))| (who, figure(before, after)));
        let scale = if unit == Unit::Bytes { MIB } else { 1.0 };
        let row = Row::new(measure, unit).at_most(goal, figure(&before[0].1, &after[0].1) / scale, limit);
        figures.fold(row, |row, (who, figure)| row.of(who, &Samples::one(figure)))
    };
    let wake_ups = |before: &Usage, after: &Usage| (after.wake_ups - before.wake_ups) / seconds as f64;
    let rows = vec![
        row("Idle: wake-ups a second", Unit::Count, "wake-ups", 5.0, &wake_ups),
        row("Idle: bytes written to disk", Unit::Count, "bytes", 0.0, &|before, after| {
            after.written - before.written
        }),
    ];
    Ok((rows, row("Memory", Unit::Bytes, "MiB idle", 8.0, &|_, after| after.memory)))
}

/// Has the robot do `runs` clean runs, each with an id, on its two actuators by turns.
fn work(operator: &mut Client, runs: usize, window: usize, pause: Duration) -> Result<()> {
    for step in 0..runs + window {
        if step >= window {
            let report = operator.wait_for(|report| report.json()["state"] != "accepted")?.json();
            ensure!(report["outcome"] == "clean", "a run was not clean: {report}");
            thread::sleep(pause);
        }
        if step < runs {
            let event =
                json!({ "event_name": (["serial", "mqtt"][step % 2]), "id": format!("{window}-{step}") });
            operator.publish(&topic_of("r", "event"), event.to_string())?;
        }
    }
    Ok(())
}
