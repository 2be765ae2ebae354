//! What needs the spindle's pins or the limit switches, which only the emulated Uno and the mock have.

use std::time::{Duration, Instant};

use super::*;
use crate::support::{Signal, wait_until};

const HARD_LIMITS: &str = "$21=1";
/// Homing, as quick as the shield's 5 mm allow.
const HOMING: [&str; 7] = ["$22=1", "$24=500", "$25=1000", "$26=10", "$120=200", "$121=200", "$122=200"];

#[test]
fn s2_the_spindle_is_off_at_speed_zero_and_after_the_run() {
    let mill = Mill::with(&[]);
    let home = mill.home();
    for zero in ["0", "-0.0", "6.1e-17"] {
        let off = format!("$ it.spindle speed={zero}");
        store(&home, "20s", &["$ it.spindle speed=900", "$ clock.sleep ms=200", &off, LONG_MOVE, WAIT]);
        let (x, starts) = (mill.x(), mill.spindle_starts());
        let mut job = home.spawn(&["execute", "job"]);
        wait_until("the move after the spindle", || mill.x() < x);
        assert!(mill.spindle_starts() == starts + 1 && !mill.is_spinning(), "speed={zero}");

        job.signal(Signal::SIGTERM);
        job.wait();
        run(&home, &[UNLOCK]).exited(0);
    }
    run(&home, &["$ it.spindle speed=900", "$ clock.sleep ms=200"]).exited(0);
    assert!(mill.spindle_starts() == 4 && !mill.is_spinning());
}

/// Presses a limit switch while a run that has started a move is in `op`.
#[track_caller]
fn check_a_hard_limit_during(op: &str) {
    let mill = Mill::with(&[HARD_LIMITS]);
    let home = mill.home();
    store(&home, "20s", &[LONG_MOVE, op, "emit(text=\"arrived\")"]);
    let mut job = home.spawn(&["execute", "job", "--json"]);
    wait_until("the machine to move", || mill.x() < -0.2);

    let pressed_at = Instant::now();
    mill.press_switch(true);
    let result = job.wait().exited(1).says(&["DeviceFault", "ALARM:1"]).json();
    assert!(pressed_at.elapsed() < Duration::from_secs(5), "the run went on");
    assert_eq!(result["transcript"], json!([]));
    // Grbl drops the first stop, which follows the alarm at once.
    assert_eq!(confirmations(&result), [true]);

    mill.press_switch(false);
    let x = mill.x();
    run(&home, &[UNLOCK, "$ it.jog x=1 feed=500", WAIT]).exited(0);
    mill.assert_rests_at(x + 1.0);
}

#[test]
fn s14_a_hard_limit_during_a_sleep_ends_the_run_with_its_alarm() {
    check_a_hard_limit_during(LONG_SLEEP);
}

#[test]
fn s14_a_hard_limit_during_a_wait_ends_the_run_with_its_alarm() {
    check_a_hard_limit_during(WAIT);
}

#[test]
fn a_hard_limit_between_runs_does_not_leave_the_machine_deaf() {
    let mill = Mill::with(&[HARD_LIMITS]);
    let home = mill.home();
    let _daemon = home.serve();
    home.await_rest();

    mill.press_switch(true);
    wait_until("the alarm to be read", || {
        run(&home, &REPORT).exited(0).json()["transcript"] == json!(["Alarm 0.000"])
    });
    home.await_rest();
    run(&home, &[LONG_MOVE]).exited(1).says(&["error:9"]);
    mill.assert_rests_at(0.0);
}

#[test]
fn a_program_that_starts_just_after_a_hard_limit_finds_the_alarm() {
    let mill = Mill::with(&[HARD_LIMITS]);
    let home = mill.home();
    run(&home, &REPORT).exited(0);

    mill.press_switch(true);
    // Without a repeat of the first stop, no banner would come, and the next attempt would restart the board.
    assert_eq!(run(&home, &REPORT).exited(0).json()["transcript"], json!(["Alarm 0.000"]));
}

#[test]
fn s14_homing_sets_the_frame_and_a_soft_limit_ends_the_run() {
    let mill = Mill::with(&[&HOMING[..], &["$20=1"]].concat());
    let home = mill.home();
    // The switch is 5 mm from the start, and is the machine's zero.
    let moves = ["$ it.home", "$ it.move x=-3 y=-1 z=-1 feed=500", WAIT];
    let result = run(&home, &[&moves[..], &REPORT].concat()).exited(0).json();
    assert_eq!(result["transcript"], json!(["Idle -3.000"]));
    mill.assert_rests_at(2.0);

    let beyond = "$ it.move x=10 y=-1 z=-1 feed=500";
    let result = run(&home, &[beyond, WAIT]).exited(1).says(&["DeviceFault", "ALARM:2"]).json();
    assert_eq!(confirmations(&result), [true]);
    mill.assert_rests_at(2.0);
}
