//! Every way in which a run can end stops the robot.

use super::*;

const DEADLINE: &str = "# Deadline: 2500ms";

/// Runs `move` to its deadline, and returns the result.
#[track_caller]
fn assert_cut(base: &Base, home: &Home) -> Value {
    let result = home.execute("move").exited(1).json();
    base.assert_stopped_by_host();
    assert_eq!(result["deadline_exceeded"], true, "{result:#}");
    assert_eq!(stops(&result), json!([["base", "deadline", true]]));
    result
}

#[test]
fn s2_a_clean_run_drives_reads_and_is_stopped_at_its_end() {
    let base = Base::new();
    let arrive = r#"$ base.position until="x >= 0.05" every=10ms -> P"#;
    let result = base.home(&["# Returns: P"], &[DRIVE, arrive]).execute("move").exited(0).json();
    base.assert_stopped_by_host();
    assert_eq!(stops(&result), json!([["base", "run-end", true]]));
    assert!(
        (0.05..=base.robot.body().state().x + 0.001)
            .contains(&result["final_vars"]["P"]["x"].as_f64().unwrap())
    );
}

#[test]
fn s2_a_skill_may_stop_the_robot_and_drive_it_again() {
    let base = Base::new();
    base.home(&[], &[DRIVE, "$ base.stop", "$ base.wheels left=-0.25 right=0.25"]).execute("move").exited(0);
    let powers: Vec<_> =
        base.robot.body().history().iter().map(|state| (state.power.left, state.power.right)).collect();
    assert_eq!(powers, [(0.5, 0.5), (0.0, 0.0), (-0.25, 0.25), (0.0, 0.0)]);
}

#[test]
fn s1_s2_a_cut_after_the_call_stops_the_robot() {
    let base = Base::new();
    assert_cut(&base, &base.home(&[DEADLINE], &[DRIVE, WAIT]));
}

#[test]
fn s1_s2_a_cut_during_the_call_stops_the_robot_and_is_uncertain() {
    let base = Base::new();
    let mut swallow_answer = false;
    base.carry(move |way, frame| match way {
        Way::ToDevice => {
            swallow_answer |= is_command(frame);
            true
        }
        Way::ToHost => !std::mem::take(&mut swallow_answer),
    });
    let result = assert_cut(&base, &base.home(&[DEADLINE], &[DRIVE]));
    assert_eq!(result["uncertain_effects"].as_array().unwrap().len(), 1);
}

#[test]
fn s1_s2_a_cut_in_a_child_stops_the_robot() {
    let base = Base::new();
    let home = base.home(&[DEADLINE], &[r#"execute_skill(name="child") -> R (fallback: "caught")"#, DRIVE]);
    home.skill_of("child", &[AUTONOMOUS], &[DRIVE, WAIT]);
    assert_cut(&base, &home);
}

#[test]
fn s1_s2_a_cut_in_a_pure_loop_stops_the_robot() {
    let base = Base::new();
    let list = format!("$set N = {:?}", Vec::from_iter(0..1000));
    let spin =
        ["foreach A in ${N}:", "  foreach B in ${N}:", "    foreach C in ${N}:", "      $set X = ${C}"];
    assert_cut(&base, &base.home(&[DEADLINE], &[&[&*list, DRIVE], &spin[..]].concat()));
}

#[test]
fn s2_a_throw_stops_the_robot() {
    let base = Base::new();
    let result = base.home(&[], &[DRIVE, "$ json_parse oops -> X", WAIT]).execute("move").exited(1).json();
    base.assert_stopped_by_host();
    assert_eq!(stops(&result), json!([["base", "error", true]]));
}

#[test]
fn s2_s3_a_command_that_times_out_is_stopped_at_once_and_moves_nothing_when_it_arrives_late() {
    let base = Base::new();
    let (held, late) = std::sync::mpsc::channel();
    base.carry(move |_, frame| !(is_command(frame) && held.send(frame.to_vec()).is_ok()));
    let home = base.home(&[], &[r#"$ base.drive speed=0.5 timeout=100ms -> R (fallback: "slow")"#, WAIT]);
    let mut process = home.spawn(&["execute", "move", "--json"]);

    let command = late.recv_timeout(WAIT_TIMEOUT).unwrap();
    wait_until("the stop", || base.sent().iter().skip_while(|frame| !grants_lease(frame)).any(is_stop));
    let (answered, answer) = std::sync::mpsc::channel();
    base.carry(move |way, _| way == Way::ToDevice || answered.send(()).is_ok());
    base.cable.inject(Way::ToDevice, command);
    answer.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert!(!process.has_exited(), "the fallback lets the run go on");

    process.signal(Signal::SIGTERM);
    let result = process.wait().json();
    base.assert_never_moved();
    assert_eq!(stops(&result)[0][1], "timeout");
}

#[test]
fn s3_a_command_that_leaves_no_time_to_stop_is_never_sent() {
    let base = Base::new();
    let result = base.home(&["# Deadline: 900ms"], &[DRIVE]).execute("move").exited(1).json();
    assert_eq!(result["deadline_exceeded"], true);
    assert!(!base.sent().iter().any(grants_lease));
}

#[test]
fn s4_s5_a_deaf_device_is_loud_and_holds_up_no_other() {
    let (deaf, healthy) = (Base::new(), Base::new());
    let connectors = json!({ "deaf": deaf.entry(), "base": healthy.entry() });
    let home = home_with(&connectors, &[], &["$ deaf.drive speed=0.5", DRIVE, WAIT]);
    let mut process = healthy.start(&home);
    deaf.carry(|_, frame| !request(frame).is_some_and(|request| is_stop(&request)));
    process.signal(Signal::SIGINT);

    let result = process.wait().exited(1).says(&["SafetyStopUnconfirmed"]).json();
    healthy.assert_stopped_by_host();
    deaf.assert_stopped();
    let stops = stops(&result);
    for (name, confirmed) in [("base", true), ("deaf", false)] {
        assert!(
            stops.as_array().unwrap().iter().any(|stop| stop[0] == name && stop[2] == confirmed),
            "{stops}"
        );
    }
}

#[test]
fn s6_int_term_and_hup_stop_the_robot() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let base = Base::new();
        let home = base.home(&[], &[DRIVE, WAIT]);
        let mut process = base.start(&home);
        process.signal(signal);
        assert_eq!(stops(&process.wait().json())[0][2], true);
        base.assert_stopped_by_host();
    }
}

#[test]
fn s6_the_guard_halts_the_robot_when_the_runtime_is_killed_or_frozen() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let base = Base::new();
        let home = base.home(&[], &[DRIVE, WAIT]);
        let mut process = base.start(&home);
        process.signal(signal);
        process.wait();
        base.assert_stopped_by_host();
        assert_eq!(base.sent().last(), Some(&Received::Halt));
    }
}

#[test]
fn s6_no_lease_runs_past_the_deadline() {
    let base = Base::new();
    let (stamped, stamps) = std::sync::mpsc::channel();
    let mut armed = false;
    base.carry(move |way, frame| {
        armed |= is_command(frame);
        if armed && way == Way::ToHost {
            let mut deframer = Deframer::default();
            for &byte in frame {
                if let Some(Received::Message(firmware_bridge::message::Report { now, .. })) =
                    deframer.push(byte)
                {
                    let _ = stamped.send(now);
                }
            }
        }
        true
    });
    assert_cut(&base, &base.home(&[DEADLINE], &[DRIVE, WAIT]));

    // The run's clock started before its command arrived, so its deadline lies before this.
    let deadline = stamps.recv().unwrap().0 + 2_500_000;
    for frame in base.sent() {
        if let Received::Message(Request::Command(lease, _) | Request::Renew(lease)) = frame {
            assert!(lease.until.0 <= deadline, "{lease:?} ends after {deadline}");
        }
    }
}
