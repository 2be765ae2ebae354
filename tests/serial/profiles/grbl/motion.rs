//! What can be judged by the steps alone, and so on grblHAL's simulator too.

use super::*;
use crate::support::{Signal, wait_until};

/// Moves, jogs and reads the position, and checks that the reading and the machine agree with the skill.
#[track_caller]
fn check_a_job(mill: &Mill) {
    let moves = ["$ it.move x=-1 y=0 z=0 feed=500", "$ it.jog x=-0.5 feed=500", WAIT];
    let result = run(&mill.home(), &[&moves[..], &REPORT].concat()).exited(0).json();
    assert_eq!(stops_of(&result), json!([["it", "run-end", true]]));
    let (state, x) = result["transcript"][0].as_str().unwrap().split_once(' ').unwrap();
    // A report in inches is rounded to 0.0025 mm, and so is its offset.
    assert!(state == "Idle" && (x.parse::<f64>().unwrap() + 1.5).abs() < 0.005, "{state} {x}");
    mill.assert_rests_at(-1.5);
}

#[test]
fn a_job_ends_where_it_says() {
    check_a_job(&Mill::with(&[]));
}

#[test]
fn a_work_offset_shifts_neither_moves_nor_readings() {
    check_a_job(&Mill::with(&["G10 L2 P1 X4"]));
}

#[test]
fn reports_of_the_work_position_are_read_as_the_machines() {
    check_a_job(&Mill::with(&["G10 L2 P1 X4", "$10=254"]));
}

#[test]
fn reports_in_inches_are_read_in_millimetres() {
    check_a_job(&Mill::with(&["$13=1"]));
    check_a_job(&Mill::with(&["G10 L2 P1 X4", "$10=254", "$13=1"]));
}

#[test]
fn grblhal_connects_and_gives_its_work_offset_late() {
    check_a_job(&Mill::mock_of(&recording::GRBLHAL, &["G10 L2 P1 X4", "$10=254"]));
}

#[test]
fn s14_grblhals_call_for_homing_is_no_fault() {
    let mill = Mill::mock_of(&recording::GRBLHAL, &["$22=5"]);
    let output = run(&mill.home(), &[LONG_MOVE]).exited(1).says(&["error:9"]);
    assert!(!output.stdout.contains("DeviceFault"), "{}", output.stdout);
}

#[test]
fn a_number_that_is_nearly_zero_is_sent_as_zero() {
    let mill = Mill::with(&[]);
    let tiny = "$ it.move x=-0.30000000000000004 y=6.123233995736766e-17 z=-6.123233995736766e-17 feed=333.3333333333333";
    run(&mill.home(), &[tiny, WAIT]).exited(0);
    mill.assert_rests_at(-0.3);
}

#[test]
fn the_position_is_kept_from_one_program_to_the_next() {
    let mill = Mill::with(&[]);
    let home = mill.home();
    for _ in 0..2 {
        run(&home, &["$ it.move x=-1 y=0 z=0 feed=500", WAIT]).exited(0);
    }
    mill.assert_rests_at(-1.0);
}

#[test]
fn s2_a_stop_in_mid_move_is_confirmed_and_locks_the_machine() {
    let mill = Mill::with(&[]);
    let home = mill.home();
    let result = run(&home, &[LONG_MOVE, "$ it.status until=\"x < -0.2\" every=50ms"]).exited(0).json();
    assert_eq!(stops_of(&result), json!([["it", "run-end", true]]));
    let x = mill.x();

    run(&home, &[LONG_MOVE]).exited(1).says(&["error:9"]);
    mill.assert_rests_at(x);
    run(&home, &[UNLOCK, "$ it.jog x=1 feed=500", WAIT]).exited(0);
    mill.assert_rests_at(x + 1.0);
}

#[test]
fn s2_runs_that_are_cut_one_after_another_each_have_their_stop_confirmed() {
    let mill = Mill::with(&[]);
    let home = mill.home();
    let _daemon = home.serve();
    home.await_rest();
    for _ in 0..2 {
        let result = run_until_cut(&home, &[UNLOCK, LONG_MOVE, WAIT]);
        assert_eq!(stops_of(&result), json!([["it", "deadline", true]]));
        // Grbl says `ok` to the wait that the stop ended. That must not end the next one.
        let x = mill.x();
        let result = run(&home, &[UNLOCK, "$ it.jog x=1 feed=500", WAIT]).exited(0).json();
        assert_eq!(confirmations(&result), [true]);
        mill.assert_rests_at(x + 1.0);
    }
}

#[test]
fn s6_the_guard_stops_a_move_when_the_runtime_is_killed() {
    let mill = Mill::with(&[]);
    let home = mill.home();
    store(&home, "20s", &[LONG_MOVE, WAIT]);
    let job = home.spawn(&["execute", "job"]);
    wait_until("the machine to move", || mill.x() < -0.1);

    job.signal(Signal::SIGKILL);
    assert!(mill.await_rest() > -5.0);
}

#[test]
fn s11_a_tool_that_is_added_passes_none_of_the_real_time_commands() {
    let (_, device) = mock((), |(), byte| (byte == 0x18).then(|| "Grbl 1.1h ['$' for help]\r\n".to_owned()));
    let note = json!({ "send": "({text})\n", "args": { "text": { "type": "string" } } });
    let config = json!({ "profile": "grbl", "path": device.path(), "tools": { "note": note } });
    let home = Home::wired(&json!({ "it": { "class": "SerialConnector", "config": config } }));
    // The last is sent as C3 84, and 84 opens the safety door.
    for text in ["go!", ")G0X9(", "Ä"] {
        run(&home, &[&format!("$ it.note text=\"{text}\"")]).exited(1).says(&["argument `text`"]);
    }
    assert!(device.bytes().iter().all(|byte| *byte == 0x18));
}
