//! Readings that are lost or garbled while the machine moves, and devices that stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::*;
use crate::support::{motor, poll};

const WAIT: &str = "$ gantry.position until=\"x >= 0.5\" every=10ms";

/// A motor that travels at 1 m/s. `damage` is given each reading's number and reply, and returns what is sent.
fn travelling(mut damage: impl FnMut(u32, String) -> String + Send + 'static) -> Device {
    let (mut started, mut reads) = (None::<Instant>, 0);
    Device::answering(move |line| {
        if line.starts_with("DRIVE") {
            started = Some(Instant::now());
        }
        if line != "POS?" {
            return motor(line);
        }
        reads += 1;
        Some(damage(reads, format!("POS {:.3}\n", started.map_or(0.0, |at| at.elapsed().as_secs_f64()))))
    })
}

fn travel(device: &Device) -> Duration {
    device.wait_for(&["DRIVE", "STOP"]).at - device.wait_for(&["DRIVE"]).at
}

#[test]
fn s15_a_lost_or_garbled_reading_makes_the_stop_at_most_150_ms_late() {
    for (every, garbled) in [(10, ""), (10, "P\u{fffd}S 9\n"), (10, "POS 0.#\n"), (3, "")] {
        let device =
            travelling(move |read, reply| if read % every == 1 { garbled.to_owned() } else { reply });
        let home = home_with(&device);
        home.skill_of("move", &[], &[DRIVE, WAIT]);
        home.execute("move").exited(0);
        assert!((500..=650).contains(&travel(&device).as_millis()), "{garbled:?}: {:?}", travel(&device));
    }
}

#[test]
fn s15_a_read_that_another_run_has_lost_blinds_no_wait() {
    let device = travelling(|read, reply| if read == 1 { String::new() } else { reply });
    let home = home_adjusted(&device, |config| config["lateReplyMs"] = json!(60_000));
    home.skill_of("look", &[], &["$ gantry.position -> P"]);
    home.skill_of("move", &[], &[DRIVE, WAIT]);
    let _daemon = home.serve();

    let mut other = home.spawn(&["execute", "look"]);
    device.wait_for(&["POS?"]);
    home.execute("move").exited(0);
    other.wait().exited(0);
}

#[test]
fn s15_with_no_reading_for_the_entrys_limit_the_motor_stops_and_the_error_quotes_the_device() {
    let device = travelling(|read, reply| if read < 3 { reply } else { "E\u{7}42\r\n".to_owned() });
    let home = home_adjusted(&device, |config| config["maxBlindMs"] = json!(200));
    home.skill_of("move", &[], &[DRIVE, "$ gantry.position until=\"x >= 9\" every=10ms"]);
    home.run(&["execute", "move"]).exited(1).says(&["200 ms (`maxBlindMs`)", r"E\x0742\r\n"]);
    assert!(travel(&device) < Duration::from_millis(500), "{:?}", travel(&device));
}

#[test]
fn every_timeout_quotes_what_was_last_heard() {
    let device =
        Device::answering(
            |line| if line == "STOP" { motor(line) } else { Some("\u{1b}[0mhuh?\n".to_owned()) },
        );
    let home = home_with(&device);
    for (headers, op) in [
        (&[][..], "$ gantry.position timeout=500ms".to_owned()),
        (&[], format!("{DRIVE} timeout=500ms")),
        (&["# Deadline: 1500ms"], DRIVE.to_owned()),
    ] {
        home.skill_of("ask", headers, &[&op]);
        home.run(&["execute", "ask"]).exited(1).says(&[r"\x1b[0mhuh?"]);
    }
}

/// A home with a scale at 7E1, beside the motor.
fn home_with_scale(scale: &Device, motor: &Device, max_age: Option<u32>) -> Home {
    let weight = json!({ "expect": "(?<kg>[.\\d]+) kg$", "readOnly": true, "maxAgeMs": max_age });
    let config = json!({ "path": scale.path(), "baud": 9600, "dataBits": 7, "parity": "even", "tools": { "weight": weight } });
    Home::wired(
        &json!({ "gantry": motor.entry(), "scale": { "class": "SerialConnector", "config": config } }),
    )
}

#[test]
fn a_scale_that_streams_at_7e1_gives_its_newest_whole_line() {
    let (scale, motor) = (Device::answering(|_| None), Device::motor());
    let home = home_with_scale(&scale, &motor, Some(5000));
    home.skill_of("weigh", &[], &["$ scale.weight -> W", "emit(text=\"${W.kg}\")"]);
    let with_parity =
        |text: &str| text.bytes().map(|it| it | (it.count_ones() as u8 % 2) << 7).collect::<Vec<_>>();

    scale.send(with_parity("99.0 kg\r\n"));
    let mut run = home.spawn(&["execute", "weigh", "--json"]);
    poll(|| {
        scale.send(with_parity("12.5 kg\r\n"));
        run.has_exited().then_some(())
    });
    assert_eq!(run.wait().exited(0).json()["transcript"], json!(["12.5"]));
    assert_eq!(scale.bytes(), b"");
}

#[test]
fn s15_a_stream_that_dies_stops_the_motor_with_or_without_an_age_limit() {
    for max_age in [Some(400), None] {
        let (scale, motor) = (Device::answering(|_| None), Device::motor());
        let home = home_with_scale(&scale, &motor, max_age);
        home.skill_of("fill", &[], &["$ scale.weight", DRIVE, "$ scale.weight until=\"kg > 5\""]);
        let mut run = home.spawn(&["execute", "fill", "--json"]);
        poll(|| {
            scale.send("1.0 kg\n");
            motor.lines().iter().any(|line| line.starts_with("DRIVE")).then_some(())
        });
        let result = run.wait().exited(1).says(&["ms old"]).json();
        assert_eq!(stops_of(&result), json!([["gantry", "error", true]]));
    }
}

#[test]
fn s4_a_device_that_floods_keeps_no_other_from_confirming_its_stop() {
    let (noisy, healthy) = (Arc::new(Device::motor()), Device::motor());
    let home = Home::wired(&json!({ "gantry": healthy.entry(), "noisy": noisy.entry() }));
    home.skill_of("move", &[], &[DRIVE, "$ clock.sleep ms=200"]);
    let _daemon = home.serve();
    home.await_rest();

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let flood = |device: &Device| {
            (0..20_000).take_while(|_| !is_done.load(SeqCst)).for_each(|_| device.send("noise\n".repeat(100)))
        };
        scope.spawn(move || flood(&noisy));
        let output = home.execute("move");
        is_done.store(true, SeqCst);
        assert_eq!(stops_of(&output.exited(0).json()), json!([["gantry", "run-end", true]]));
    });
}
