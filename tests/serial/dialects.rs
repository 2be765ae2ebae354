//! Serial as devices really speak it. These entries keep the default stop budget where a stop is the point.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

// nix cannot read a speed that was set as a number, and not as one of the `B` constants.
use rustix::termios::{self, ControlModes};

use super::*;
use crate::support::{Signal, motor, simulate_delay, wait_until};

const SHOW_POSITION: [&str; 2] = ["$ gantry.position -> P", "emit(text=\"${P.x}\")"];

fn assert_drives_and_reads(device: &Device, adjust: impl FnOnce(&mut Value)) {
    let home = home_adjusted(device, adjust);
    home.skill_of("move", &[], &[&[DRIVE][..], &SHOW_POSITION].concat());
    let result = home.execute("move").exited(0).json();
    assert_eq!(
        (&result["transcript"], stops_of(&result)),
        (&json!(["1.5"]), json!([["gantry", "run-end", true]]))
    );
}

#[test]
fn a_prompt_after_each_answer_hides_no_reply() {
    let console = |prompt: &'static str| Device::answering(move |line| Some(motor(line)? + prompt));
    assert_drives_and_reads(&console("> "), |_| {});
    assert_drives_and_reads(&console("uart:~$ "), |config| config["replyEnd"] = json!("uart:~$ "));
    assert_drives_and_reads(&console("uart:~$ "), |config| {
        config["onAbort"]["expect"] = json!("STOPPED");
        config["tools"]["drive"]["expect"] = json!("OK");
        config["tools"]["position"]["expect"] = json!("POS (?<x>\\S+)");
    });
}

#[test]
fn a_reply_may_end_in_other_text_or_in_silence() {
    let instrument = |end: &'static str| Device::answering(move |line| Some(motor(line)?.replace('\n', end)));
    assert_drives_and_reads(&instrument("\u{3}"), |config| config["replyEnd"] = json!("\u{3}"));
    assert_drives_and_reads(&instrument(""), |config| config["replyEndMs"] = json!(10));
}

#[test]
fn the_lines_of_one_reply_make_one_result() {
    let device =
        Device::answering(
            |line| if line == "POS?" { Some("X:1\nbusy\nY:2\nOK\n".into()) } else { motor(line) },
        );
    let home = home_adjusted(&device, |config| {
        config["tools"]["position"]["expect"] = json!(["^X:(?<x>.+)", "^Y:(?<y>.+)", "^OK"]);
    });
    home.skill_of("read", &[], &["$ gantry.position -> P", "emit(text=\"${P.x} ${P.y}\")"]);
    assert_eq!(home.execute("read").exited(0).json()["transcript"], json!(["1 2"]));
}

/// Answers as Marlin does: `OK` to everything, and after a reading too. It never gets a stop that follows a reading.
fn marlin_whose_stop_is_lost() -> Device {
    let mut has_read = false;
    Device::answering(move |line| {
        has_read |= line == "POS?";
        match line {
            "POS?" => Some("POS 1.5\n".to_owned()),
            _ => (!has_read).then(|| "OK\n".to_owned()),
        }
    })
}

#[test]
fn s5_a_spare_line_ends_no_wait_and_confirms_no_stop() {
    for (last_op, next_line) in
        [("$ gantry.label text=wait approved=\"test\" timeout=2s", None), ("$set DONE = 1", Some("STOP"))]
    {
        let device = marlin_whose_stop_is_lost();
        let home = home_adjusted(&device, |config| config["onAbort"]["expect"] = json!("^OK"));
        home.skill_of("move", &[], &[DRIVE, "$ gantry.position", last_op]);

        let mut run = home.spawn(&["execute", "move", "--json"]);
        device.wait_for(&Vec::from_iter(["POS?"].into_iter().chain(next_line)));
        simulate_delay(Duration::from_millis(30));
        device.send("OK\n");
        let result = run.wait().exited(1).json();
        assert_eq!(stops_of(&result)[0][2], false, "{result:#}");
        assert_eq!(stops_of(&result)[0][1], if next_line.is_some() { "run-end" } else { "timeout" });
    }
}

#[test]
fn a_device_with_a_spare_line_runs_right_and_doctor_names_the_line() {
    let device =
        Device::answering(|line| Some(if line == "POS?" { "POS 1.5\nOK\n" } else { "OK\n" }.to_owned()));
    let same_reply = |config: &mut Value| config["onAbort"]["expect"] = json!("^OK");
    assert_drives_and_reads(&device, same_reply);
    let doctor = home_adjusted(&device, same_reply).run(&["doctor"]);
    doctor
        .exited(1)
        .says(&["`position` answers {\"x\":\"1.5\"}", "a spare line follows the reply to `position`"]);
}

#[test]
fn a_fault_line_ends_the_run_at_once_and_is_quoted() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| config["fault"] = json!("^ALARM"));
    home.skill_of("move", &[], &[DRIVE, &format!("{LONG_SLEEP} -> S (fallback: \"caught\")")]);
    let _daemon = home.serve();

    let mut run = home.spawn(&["execute", "move", "--json"]);
    device.wait_for(&["DRIVE"]);
    device.send("ALARM:1\r\n");
    let result = run.wait().exited(1).says(&["DeviceFault", "ALARM:1"]).json();
    assert_eq!(stops_of(&result), json!([["gantry", "error", true]]));

    device.send("ALARM:9\r\n");
    wait_until("status to show a fault at rest", || home.run(&["status"]).stdout.contains("ALARM:9"));
}

#[test]
fn s6_two_unanswered_keepalives_are_a_lost_link() {
    let device = Device::motor();
    let keepalive = json!({ "send": "PING\n", "expect": "^PONG", "everyMs": 100 });
    let home = home_adjusted(&device, |config| {
        config["keepalive"] = keepalive;
        config["stopBudgetMs"] = json!(300);
    });
    home.skill_of("move", &[], &[DRIVE, LONG_SLEEP]);
    let result = home.execute("move").exited(1).says(&["two keepalives"]).json();
    assert_eq!(stops_of(&result), json!([["gantry", "link-lost", true]]));
    device.assert_received(&["STOP", "DRIVE 0.5", "PING", "STOP"]);
}

/// It confirms only a stop that ends its motion.
fn relay() -> Device {
    let mut is_on = false;
    Device::answering(move |line| {
        motor(line).filter(|_| std::mem::replace(&mut is_on, line != "STOP") || line != "STOP")
    })
}

#[test]
fn a_relay_that_is_silent_when_off_works_and_doctor_suggests_how() {
    let device = relay();
    home_with(&device).run(&["doctor"]).exited(1).says(&["onAbort.idle", "\"send\"", "\"skip\""]);
    let home = home_adjusted(&device, |config| config["onAbort"]["idle"] = json!("send"));
    home.skill_of(
        "move",
        &[],
        &[DRIVE, "$ gantry.stop -> A", "$ gantry.stop -> B", "emit(text=\"${A} ${B}\")"],
    );
    let result = home.execute("move").exited(0).json();
    assert_eq!(result["transcript"], json!([r#"{"confirmed":true} {"confirmed":null}"#]));
}

#[test]
fn a_shade_that_a_second_stop_would_move_gets_none_at_rest() {
    let device = relay();
    let home = home_adjusted(&device, |config| config["onAbort"]["idle"] = json!("skip"));
    home.skill_of("move", &[], &[DRIVE]);
    home.execute("move").exited(0);
    home.run(&["doctor"]).says(&["no stop at rest"]);
    home.run(&["stop"]).exited(0).says(&["taken to be at rest", "no stop is sent"]);
    assert_eq!(device.lines(), ["DRIVE 0.5", "STOP", "POS?"]);
}

#[test]
fn s9_a_shade_that_was_moving_at_a_crash_is_sent_a_stop_at_the_next_start() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| config["onAbort"]["idle"] = json!("skip"));
    home.skill_of("move", &[], &[DRIVE, LONG_SLEEP]);
    let mut run = home.spawn(&["execute", "move"]);
    device.wait_for(&["DRIVE"]);
    run.signal(Signal::SIGKILL);
    run.wait();
    device.wait_for(&["DRIVE", "STOP"]);

    home.run(&["stop"]).exited(0);
    device.wait_for(&["DRIVE", "STOP", "STOP"]);
    assert_eq!(stops_of(&home.run(&["fires", "move"]).json()[0]), json!([["gantry", "recovery", true]]));
}

#[test]
fn s5_a_stop_that_was_never_confirmed_is_still_owed_by_the_next_process_whatever_idle_says() {
    for idle in ["send", "skip"] {
        let is_deaf = Arc::new(AtomicBool::new(true));
        let deaf = Arc::clone(&is_deaf);
        let device =
            Device::answering(move |line| motor(line).filter(|_| line != "STOP" || !deaf.load(SeqCst)));
        let home = home_adjusted(&device, |config| config["onAbort"]["idle"] = json!(idle));
        home.skill_of("move", &[], &[DRIVE]);
        home.execute("move").exited(1);
        home.run(&["stop"]).exited(1).says(&["may be moving", "state/unstopped"]);

        is_deaf.store(false, SeqCst);
        let before = device.lines().len();
        home.run(&["stop"]).exited(0);
        assert_eq!(device.lines()[before], "STOP");
        assert!(!home.path().join("state/unstopped").exists());
    }
}

#[test]
fn s5_a_consoles_echo_confirms_no_stop_and_is_no_reading() {
    let mut is_on = false;
    let device = Device::answering(move |line| {
        is_on |= line == "relay on";
        let reply = match line {
            "adc read 3" => "512",
            "relay on" => "relay is on",
            _ if is_on => "bus busy",
            _ => "relay is off",
        };
        Some(format!("{line}\r\n{reply}\r\n> "))
    });
    let home = home_adjusted(&device, |config| {
        config["onAbort"] = json!({ "send": "relay off\n", "expect": "off$" });
        config["tools"] = json!({
            "on": { "send": "relay on\n", "expect": "is on" },
            "adc": { "send": "adc read 3\n", "expect": "(?<v>\\d+)$", "readOnly": true },
        });
    });
    home.skill_of(
        "move",
        &[],
        &["$ gantry.adc -> A", "emit(text=\"${A.v}\")", "$ gantry.on approved=\"test\""],
    );
    let result = home.execute("move").exited(1).json();
    assert_eq!(
        (&result["transcript"], stops_of(&result)),
        (&json!(["512"]), json!([["gantry", "run-end", false]]))
    );
}

#[test]
fn a_value_can_choose_another_line_and_a_number_is_rounded_first() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| {
        config["tools"]["drive"]["args"]["speed"]["decimals"] = json!(3);
        config["tools"]["drive"]["when"] = json!([{ "args": { "speed": 0 }, "send": "SAY off\n" }]);
    });
    home.skill_of("move", &[], &[&DRIVE.replace("0.5", "0.12345"), &DRIVE.replace("0.5", "-6.1e-17")]);
    home.execute("move").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.123", "SAY off", "STOP"]);
}

#[test]
fn the_port_is_set_as_the_entry_says_and_dtr_stays_up_at_the_close() {
    let device = Device::motor();
    let port = std::fs::File::open(device.path()).unwrap();
    let mut line = termios::tcgetattr(&port).unwrap();
    line.control_modes |= ControlModes::HUPCL;
    termios::tcsetattr(&port, termios::OptionalActions::Now, &line).unwrap();
    assert_drives_and_reads(&device, |config| {
        let framing = json!({ "baud": 19200, "parity": "odd", "stopBits": 2, "flowControl": "rts-cts" });
        config.as_object_mut().unwrap().extend(framing.as_object().unwrap().clone());
    });
    let line = termios::tcgetattr(&port).unwrap();
    assert!(line.control_modes.contains(ControlModes::PARODD | ControlModes::CSTOPB | ControlModes::CRTSCTS));
    assert_eq!((line.output_speed(), line.control_modes.contains(ControlModes::HUPCL)), (19200, false));
}
