//! The stop outlives the runtime.

use super::*;
use crate::support::{Output, Signal};

/// Sends `signal` to a run that is driving, and checks that the device is stopped.
#[track_caller]
fn interrupt(home: &Home, device: &Device, signal: Signal) -> Output {
    home.skill_of("move", &[], &[DRIVE, "$ clock.sleep ms=15000", DRIVE]);
    let mut run = home.spawn(&["execute", "move", "--json"]);
    let drive = device.wait_for(&["DRIVE"]);
    run.signal(signal);

    let motion = device.wait_for(&["DRIVE", "STOP"]).at - drive.at;
    assert!(motion.as_secs() < 10, "the stop came from the signal, and not from the run's end");
    let output = run.wait();
    device.assert_received(STOP_DRIVE_STOP);
    output
}

#[track_caller]
fn assert_orderly_stop(signal: Signal) {
    let device = Device::motor();
    let output = interrupt(&home_with(&device), &device, signal);
    assert!(!output.status.success());
    assert_eq!(stops_of(&output.json()), json!([["gantry", "shutdown", true]]));
}

#[test]
fn s6_sigint_stops() {
    assert_orderly_stop(Signal::SIGINT);
}

#[test]
fn s6_sigterm_stops() {
    assert_orderly_stop(Signal::SIGTERM);
}

#[test]
fn s6_sighup_stops() {
    assert_orderly_stop(Signal::SIGHUP);
}

#[test]
fn s6_sigkill_stops_and_the_next_run_can_use_the_port() {
    let device = Device::motor();
    let home = home_with(&device);
    interrupt(&home, &device, Signal::SIGKILL);

    home.skill_of("move", &[], &[DRIVE]);
    home.execute("move").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s6_a_frozen_runtime_is_killed_so_that_it_cannot_wake_and_drive() {
    let device = Device::motor();
    let output = interrupt(&home_with(&device), &device, Signal::SIGSTOP);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(Signal::SIGKILL as i32));
}

/// SIGABRT is how a panic ends the process.
#[test]
fn s4_a_stop_that_hangs_keeps_no_other_from_being_sent() {
    for signal in [Signal::SIGINT, Signal::SIGABRT] {
        let (deaf, healthy) = (deaf_once_driven(), Device::motor());
        let mut entry = deaf.entry();
        entry["config"]["stopBudgetMs"] = json!(10_000);
        let home = Home::wired(&json!({ "gantry": entry, "belt": healthy.entry() }));
        home.skill_of("move", &[], &[DRIVE, &DRIVE.replace("gantry", "belt"), LONG_SLEEP]);

        let run = home.spawn(&["execute", "move"]);
        let drive = healthy.wait_for(&["DRIVE"]);
        run.signal(signal);
        assert!((healthy.wait_for(&["DRIVE", "STOP"]).at - drive.at).as_secs() < 5);
        deaf.wait_for(&["DRIVE", "STOP"]);
    }
}

#[test]
fn s6_a_user_with_no_real_time_rights_is_told_so_and_is_as_safe() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP] {
        let device = Device::motor();
        let home = home_with(&device).unprivileged();
        interrupt(&home, &device, signal);

        home.skill_of("move", &["# Deadline: 2s"], &[DRIVE, LONG_SLEEP]);
        let result = home.execute("move").exited(1).says(&["real-time"]).json();
        assert_eq!(stops_of(&result), json!([["gantry", "deadline", true]]));
        device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5", "STOP"]);
    }
}
