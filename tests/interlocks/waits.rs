//! `"onTrip": "wait"`: a run is suspended, and goes on or ends.

use super::*;

const CLEAR: Duration = Duration::from_millis(200);
const SUSPENDED: [&str; 3] = ["STOP", "DRIVE 0.5", "STOP"];

fn waiting() -> Value {
    json!({ "onTrip": "wait", "clearMs": CLEAR.as_millis() })
}

/// Opens the door on a run of `drive`, and returns once the motor has been told to stop.
#[track_caller]
fn suspend(cell: &Cell) -> Process {
    let run = cell.drive();
    cell.door.open();
    cell.motor.wait_for(&["DRIVE", "STOP"]);
    run
}

/// Closes the door, and asserts that the motor receives nothing after `expected`.
#[track_caller]
fn assert_nothing_resumes(cell: &Cell, expected: &[&str]) {
    cell.door.close();
    observe_for(CLEAR + QUIET);
    cell.motor.assert_received(expected);
}

#[test]
fn s16_the_last_command_is_sent_again_once_the_door_has_stayed_closed_and_the_run_goes_on() {
    for (kind, with_daemon) in [(Kind::Polled, true), (Kind::Streamed, false), (Kind::Published, false)] {
        let cell = Cell::new(kind, waiting());
        cell.home.skill_of("drive", &[MOVES], &[DRIVE, "$ clock.sleep ms=1500", "$ motor.drive speed=0.2"]);
        let _daemon = with_daemon.then(|| cell.home.serve());
        let mut run = suspend(&cell);
        observe_for(CLEAR + QUIET);
        cell.motor.assert_received(&SUSPENDED);

        let closed_at = Instant::now();
        cell.door.close();
        let result = run.wait().exited(0).json();
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5", "DRIVE 0.2", "STOP"]);
        assert!(cell.motor.wait_for(&["DRIVE", "DRIVE"]).at >= closed_at + CLEAR);
        assert_eq!(result["errors"], json!([]));
    }
}

#[test]
fn s16_a_first_command_waits_too_even_if_it_is_not_resumable() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, waiting());
        cell.home.skill_of("say", &[MOVES], &["$ motor.label text=hello"]);
        cell.door.open();
        let mut run = cell.home.spawn(&["execute", "say"]);
        await_log(&run, "tripped", 1);
        observe_for(QUIET);
        cell.motor.assert_received(&["STOP"]);
        cell.door.close();
        run.wait().exited(0);
        cell.motor.assert_received(&["STOP", "SAY hello", "STOP"]);
    }
}

#[test]
fn s16_motion_that_is_not_resumable_ends_the_run() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell =
            Cell::with_motor(kind, waiting(), |motor| motor["tools"]["drive"]["resumable"] = json!(false));
        assert_tripped(suspend(&cell).wait(), "closed = false");
        assert_nothing_resumes(&cell, &SUSPENDED);
    }
}

#[test]
fn s16_an_estop_a_cancel_or_a_stop_during_the_wait_ends_it() {
    let orders: [(&[&str], _); 3] =
        [(&["estop"], "EmergencyStop"), (&["cancel", "--all"], "RunCancelled"), (&["stop"], "RunCancelled")];
    for (kind, (order, class)) in
        Kind::POLLED_AND_PUSHED.into_iter().flat_map(|kind| orders.map(|it| (kind, it)))
    {
        let cell = Cell::new(kind, waiting());
        let _daemon = cell.home.serve();
        let mut run = suspend(&cell);
        cell.home.run(order).exited(0);
        assert_eq!(run.wait().exited(1).json()["errors"][0]["class"], class);
        cell.home.run(&["estop", "--release"]).exited(0);
        assert_nothing_resumes(&cell, &SUSPENDED);
    }
}

#[test]
fn s16_a_takeover_during_the_wait_ends_it() {
    for kind in Kind::POLLED_AND_PUSHED {
        let mut interlock = waiting();
        interlock["allow"] = json!({ "motor.drive": "speed < 0" });
        let cell = Cell::new(kind, interlock);
        cell.home.skill_of("urgent", &[MOVES, "# Priority: 9"], &["$ motor.drive speed=-1"]);
        let _daemon = cell.home.serve();
        let mut run = suspend(&cell);
        cell.home.execute("urgent").exited(0);
        assert_eq!(run.wait().exited(1).json()["errors"][0]["class"], "RunCancelled");
        assert_nothing_resumes(&cell, &["STOP", "DRIVE 0.5", "STOP", "DRIVE -1", "STOP"]);
    }
}

#[test]
fn s16_the_deadline_does_not_stand_still() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, waiting());
        cell.home.skill_of("drive", &[MOVES, "# Deadline: 3s"], &[DRIVE, WAIT_LONG]);
        let _daemon = cell.home.serve();
        assert_eq!(suspend(&cell).wait().exited(1).json()["deadline_exceeded"], true);
        assert_nothing_resumes(&cell, &SUSPENDED);
    }
}

#[test]
fn s16_a_crash_during_the_wait_never_resumes() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, waiting());
        let mut daemon = cell.home.serve();
        let _run = suspend(&cell);
        daemon.signal(Signal::SIGKILL);
        daemon.wait();
        let _restarted = cell.home.serve();
        assert_nothing_resumes(&cell, &SUSPENDED);
        cell.home.run(&["fires", "--all", "--json"]).exited(0).says(&["RunInterrupted"]);
    }
}

#[test]
fn s16_a_door_that_keeps_flapping_never_clears() {
    let cell = Cell::new(Kind::Streamed, json!({ "onTrip": "wait", "clearMs": 1000 }));
    let _run = suspend(&cell);
    cell.door.close();
    for _ in 0..30 {
        simulate_delay(Duration::from_millis(50));
        cell.door.flap();
    }
    cell.motor.assert_received(&SUSPENDED);
    cell.motor.wait_for(&["DRIVE", "STOP", "DRIVE 0.5"]);
}
