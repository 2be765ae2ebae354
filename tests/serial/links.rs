//! Ports that vanish, and boards that restart.

use std::time::Duration;

use super::*;
use crate::support::observe_for;

const DRIVE_TWICE: [&str; 3] = [DRIVE, "$ clock.sleep ms=15000", DRIVE];

#[test]
fn s3_a_board_that_comes_back_behind_its_symlink_is_stopped_first_and_nothing_resumes() {
    let mut device = Device::motor();
    let home = home_with(&device);
    home.skill_of("move", &[], &DRIVE_TWICE);
    home.skill_of("again", &[], &["$ gantry.drive speed=1 approved=\"test\""]);
    let _daemon = home.serve();

    let mut run = home.spawn(&["execute", "move", "--json"]);
    device.wait_for(&["DRIVE"]);
    device.unplug();
    let result = run.wait().exited(1).json();
    assert_eq!(stops_of(&result), json!([["gantry", "link-lost", false]]));
    assert!(!result["uncertain_effects"].as_array().unwrap().is_empty());

    device.plug_in();
    device.wait_for(&["DRIVE", "STOP"]);
    home.execute("again").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn s3_only_the_stop_is_sent_before_the_banner_and_a_banner_in_a_run_ends_it() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| {
        config["ready"] = json!("^Gantry v");
        config["readyTimeoutMs"] = json!(20_000);
    });
    home.skill_of("move", &[], &DRIVE_TWICE);

    let mut run = home.spawn(&["execute", "move", "--json"]);
    device.wait_for(&["STOP"]);
    for _ in 0..20 {
        device.send(b"\xff\x00OK\nSTOPPED\n");
        observe_for(Duration::from_millis(100));
    }
    assert_eq!(device.bytes(), b"STOP\n");
    device.send("Gantry v1\n");
    device.wait_for(&["STOP", "STOP", "DRIVE"]);
    device.send("\nGantry v1\n");

    assert_eq!(stops_of(&run.wait().exited(1).json()), json!([["gantry", "link-lost", true]]));
    device.assert_received(STOP_DRIVE_STOP);
}

#[test]
fn s8_the_estop_is_written_at_once_to_a_board_that_does_not_restart() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| {
        config["ready"] = json!("^Gantry v");
        config["readyTimeoutMs"] = json!(600_000);
    });
    let _estop = home.spawn(&["estop"]);
    device.wait_for(&["STOP"]);
}

#[test]
fn a_board_greets_once_and_is_then_known_by_its_answer_since_dtr_stays_up() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| config["ready"] = json!("^Gantry v"));
    home.skill_of("move", &[], &[DRIVE]);

    let mut first = home.spawn(&["execute", "move"]);
    device.wait_for(&["STOP"]);
    device.send("Gantry v1\n");
    first.wait().exited(0).says(&["restarted"]);
    assert!(!home.execute("move").exited(0).stderr.contains("restarted"));
}

#[test]
fn a_board_that_never_greets_is_stopped_and_reported() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| {
        config["ready"] = json!("^Gantry v");
        config["readyTimeoutMs"] = json!(100);
    });
    home.skill_of("move", &[], &[DRIVE]);

    home.execute("move").exited(1).says(&["gantry", "readyTimeoutMs"]);
    device.assert_received(&["STOP"]);
}

#[test]
fn a_port_that_cannot_be_opened_is_named_with_the_cure() {
    let device = Device::motor();
    for (path, cure) in [("missing", "plug it in"), ("connectors.json", "not a serial port")] {
        let home = home_adjusted(&device, |config| config["path"] = json!(path));
        home.skill_of("move", &[], &[DRIVE]);
        home.execute("move").exited(1).says(&["gantry", path, cure]);
    }
}

#[test]
fn s7_a_second_runtime_cannot_take_a_port() {
    let device = Device::motor();
    let (first, second) = (home_with(&device), home_with(&device));
    let _daemon = first.serve();
    device.wait_for(&["STOP"]);

    second.skill_of("move", &[], &[DRIVE]);
    second.execute("move").exited(1).says(&["other program"]);
    device.assert_received(&["STOP"]);
}
