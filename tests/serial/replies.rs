//! Which line answers which request.

use std::time::Duration;

use super::*;
use crate::support::{motor, simulate_delay};

const SHOW_POSITION: [&str; 2] = ["$ gantry.position -> P", "emit(text=\"${P.x}\")"];

#[test]
fn chatter_is_skipped_and_any_line_ending_will_do() {
    let device = Device::answering(|line| match line {
        "POS?" => Some("\u{1b}[2Jdebug: POS 9\r\n\rPOS 2.5\r".to_owned()),
        _ => motor(line),
    });
    let home = home_with(&device);
    home.skill_of("read", &[], &SHOW_POSITION);
    assert_eq!(home.execute("read").exited(0).json()["transcript"], json!(["2.5"]));
}

#[test]
fn a_late_reply_answers_no_later_call() {
    let mut reads = 0;
    let device = Device::answering(move |line| {
        reads += u32::from(line == "POS?");
        if line == "POS?" && reads == 1 {
            simulate_delay(Duration::from_millis(700));
        }
        motor(line).map(|reply| reply.replace("1.5", &reads.to_string()))
    });
    let home = home_adjusted(&device, |config| config["lateReplyMs"] = json!(10_000));
    let first = "$ gantry.position timeout=200ms -> LATE (fallback: \"none\")";
    home.skill_of("read", &[], &[&[first][..], &SHOW_POSITION].concat());
    assert_eq!(home.execute("read").exited(0).json()["transcript"], json!(["2"]));
}

#[test]
fn a_reply_that_comes_even_after_the_stops_answers_no_later_command() {
    let device = slow_to_drive();
    let home = home_adjusted(&device, |config| config["lateReplyMs"] = json!(10_000));
    let first = format!("{DRIVE} timeout=200ms -> LATE (fallback: \"none\")");
    home.skill_of("move", &[], &[&first, &format!("{DRIVE} -> R"), "emit(text=\"${R}\")"]);

    let mut run = home.spawn(&["execute", "move", "--json"]);
    device.wait_for(&["DRIVE", "STOP"]);
    simulate_delay(Duration::from_millis(300));
    device.send("OK first\n");
    device.wait_for(&["DRIVE", "DRIVE"]);
    device.send("OK second\n");
    assert_eq!(run.wait().json()["transcript"], json!(["OK second"]));
}

#[test]
fn a_command_that_was_cut_and_never_answered_holds_up_no_later_run() {
    let device = slow_to_drive();
    let home = home_adjusted(&device, |config| config["lateReplyMs"] = json!(600_000));
    home.skill_of("move", &["# Deadline: 2s"], &[DRIVE]);
    home.skill_of("say", &[], &["$ gantry.label text=hi approved=\"test\""]);
    let _daemon = home.serve();

    home.execute("move").exited(1);
    home.execute("say").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "SAY hi", "STOP"]);
}

#[test]
fn s5_a_commands_late_reply_does_not_confirm_a_stop_that_has_the_same_reply() {
    let mut lines = 0;
    // It answers the opening stop, holds back the command's reply until the next stop, and then dies.
    let device = Device::answering(move |_| {
        lines += 1;
        [1, 3].contains(&lines).then(|| "OK\n".to_owned())
    });
    let home = home_adjusted(&device, |config| config["onAbort"]["expect"] = json!("^OK"));
    home.skill_of("move", &[], &[&format!("{DRIVE} timeout=200ms")]);
    assert_eq!(stops_of(&home.execute("move").exited(1).json()), json!([["gantry", "timeout", false]]));
}

#[test]
fn s5_a_device_that_answers_everything_alike_still_confirms_its_stops() {
    let device = Device::answering(|_| Some("OK\n".to_owned()));
    let home = home_adjusted(&device, |config| {
        config["onAbort"]["expect"] = json!("^OK");
        config["keepalive"] = json!({ "send": "PING\n", "expect": "^OK", "everyMs": 10 });
    });
    home.skill_of("move", &[], &[DRIVE, "$ clock.sleep ms=100", DRIVE]);
    assert_eq!(stops_of(&home.execute("move").exited(0).json()), json!([["gantry", "run-end", true]]));
}

#[test]
fn s5_a_line_from_before_the_stop_does_not_confirm_it() {
    let mut is_driving = false;
    let device = Device::answering(move |line| match line {
        "STOP" if is_driving => None,
        "STOP" => motor(line),
        _ => {
            is_driving = true;
            Some("OK\nSTOPPED\n".to_owned())
        }
    });
    let home = home_with(&device);
    home.skill_of("move", &[], &[DRIVE]);
    assert_eq!(stops_of(&home.execute("move").exited(1).json()), json!([["gantry", "run-end", false]]));
}

#[test]
fn a_reply_past_the_line_limit_is_an_error_that_names_it() {
    let device = Device::answering(|line| motor(line).map(|reply| reply.replace("1.5", &"9".repeat(5000))));
    let home = home_with(&device);
    home.skill_of("read", &[], &SHOW_POSITION);
    home.execute("read").exited(1).says(&["limit of 4096 bytes"]);
}

#[test]
fn until_reads_on_while_the_machine_moves() {
    let mut position = 0;
    let device = Device::answering(move |line| {
        position += u32::from(line == "POS?");
        motor(line).map(|reply| reply.replace("1.5", &position.to_string()))
    });
    let home = home_with(&device);
    home.skill_of("move", &[], &[DRIVE, "$ gantry.position until=\"x >= 3\" every=5ms timeout=10s -> P"]);

    home.execute("move").exited(0);
    assert_eq!(device.lines(), ["STOP", "DRIVE 0.5", "POS?", "POS?", "POS?", "STOP"]);
}

#[test]
fn an_entry_of_sensors_needs_no_stop_and_no_ceiling() {
    let device = Device::motor();
    let position = device.entry()["config"]["tools"]["position"].take();
    let entry = json!({ "class": "SerialConnector", "config": { "path": device.path(), "tools": { "position": position } } });
    let home = Home::new();
    home.write("connectors.json", json!({ "gantry": entry }).to_string());
    home.skill_of("read", &[], &SHOW_POSITION);

    assert_eq!(home.execute("read").exited(0).json()["transcript"], json!(["1.5"]));
    assert_eq!(device.bytes(), b"POS?\n");
}

#[test]
fn a_slow_instrument_gives_each_command_line_its_own_reading() {
    let device = Device::answering(|line| {
        let channel = line.strip_prefix("POS? ");
        channel
            .inspect(|_| simulate_delay(Duration::from_millis(350)))
            .map(|it| format!("POS {it}\n"))
            .or(motor(line))
    });
    let home = home_adjusted(&device, |config| {
        config["onAbort"]["idle"] = json!("skip");
        config["tools"]["position"]["send"] = json!("POS? {channel}\n");
        config["tools"]["position"]["args"] = json!({ "channel": { "type": "integer" } });
    });
    for channel in ["1", "2", "3"] {
        let reading = home.run(&["call", "gantry.position", &format!("channel={channel}")]).exited(0).json();
        assert_eq!(reading["x"], channel, "{reading}");
    }
}
