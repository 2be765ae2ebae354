//! What the robot and the run do when the link, the device or its entry is at fault.

use std::os::unix::fs::symlink;
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::*;

#[test]
fn s6_a_cut_cable_stops_the_robot_and_ends_the_run_whichever_way_it_is_cut() {
    for cut in [&[Way::ToDevice][..], &[Way::ToHost], &[Way::ToDevice, Way::ToHost]] {
        let base = Base::new();
        let home = base.home(&[], &[DRIVE, "$ base.drive speed=0.6", WAIT]);
        let mut process = base.start(&home);
        wait_until("the second command", || base.robot.body().state().power.left == 0.6);
        base.carry(move |way, _| !cut.contains(&way));
        let result = process.wait().exited(1).json();
        base.assert_stopped();
        assert_ne!(result["deadline_exceeded"], true);
        assert_ne!(result["errors"], json!([]), "{result:#}");
    }
}

#[test]
fn s6_a_pulled_plug_stops_the_robot_by_its_lease_and_leaves_an_uncertain_effect() {
    let base = Base::new();
    let home = base.home(&[], &[DRIVE, WAIT]);
    // The host tries the port again. While this is open, no other test's terminal can be given the same path.
    let flags = OFlag::O_RDONLY | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let _reserved = nix::fcntl::open(base.cable.path(), flags, Mode::empty()).unwrap();
    let mut process = base.start(&home);
    let Base { robot, cable, since, .. } = base;
    drop(cable);
    let result = process.wait().exited(1).json();
    assert!(robot.body().wait_for_power(false, since, WAIT_TIMEOUT).is_some());
    assert_eq!(stops(&result), json!([["base", "link-lost", false]]));
    assert!(result["uncertain_effects"].is_array());
}

#[test]
fn s3_a_reset_ends_the_run_and_the_motion_does_not_resume() {
    let base = Base::new();
    let home = base.home(&[], &[DRIVE, WAIT, DRIVE]);
    let mut process = base.start(&home);
    base.robot.reset(Duration::from_secs(3));
    let result = process.wait().exited(1).json();
    base.assert_stopped();
    assert_eq!(stops(&result)[0][1], "link-lost");
}

#[test]
fn the_robots_own_emergency_stop_ends_the_run_and_refuses_the_next() {
    let base = Base::new();
    let home = base.home(&[], &[DRIVE, WAIT]);
    let mut process = base.start(&home);
    base.robot.set_emergency_stop(true);
    process.wait().exited(1).says(&["e-stop input"]);
    home.execute("move").exited(1).says(&["e-stop input is asserted"]);
    base.assert_stopped();
}

#[test]
fn a_refused_command_can_be_caught_and_the_run_can_then_drive() {
    let base = Base::new();
    base.robot.set_emergency_stop(true);
    let home =
        base.home(&[], &[r#"$ base.drive speed=0.1 -> R (fallback: "no")"#, "$ clock.sleep ms=1500", DRIVE]);
    let mut process = home.spawn(&["execute", "move", "--json"]);
    wait_until("the stop", || base.sent().iter().skip_while(|frame| !grants_lease(frame)).any(is_stop));
    base.robot.set_emergency_stop(false);
    process.wait().exited(0);
    assert_eq!(base.robot.body().history()[0].power.left, 0.5);
}

#[test]
fn the_handshake_outlasts_lost_frames_and_noise() {
    let base = Base::new();
    let mut count = 0;
    base.cable.tap(move |_, frame| {
        count += 1;
        if count < 8 { b"bootloader v2\r\n".to_vec() } else { frame }
    });
    base.home(&[], &[DRIVE]).execute("move").exited(0);
    base.assert_stopped();
}

#[test]
fn s10_an_entry_that_does_not_fit_the_device_moves_nothing() {
    for (key, value, says) in [
        ("identity", json!("gantry"), "correct `path` or `identity`"),
        ("leaseMs", json!(2001), "lower `leaseMs`"),
        ("tools", json!({ "drive": { "args": { "sped": { "maximum": 0.1 } } } }), "limits no argument"),
        ("leasMs", json!(100), "did you mean `leaseMs`"),
    ] {
        let base = Base::new();
        let mut entry = base.entry();
        entry["config"][key] = value;
        home_with(&json!({ "base": entry }), &[], &[DRIVE]).execute("move").exited(1).says(&[says]);
        base.assert_never_moved();
    }
}

#[test]
fn s11_an_argument_outside_the_firmwares_or_the_operators_limits_is_never_sent() {
    let base = Base::new();
    let mut entry = base.entry();
    entry["config"]["tools"] = json!({ "drive": { "args": { "speed": { "maximum": 0.4 } } } });
    let home = home_with(&json!({ "base": entry }), &["# Vars: S=0"], &["$ base.drive speed=${S}"]);
    for (speed, says) in [("0.41", "at most 0.4"), ("-1.5", "at least -1"), ("NaN", "a finite number")] {
        home.run(&["execute", "move", "--input", &format!("S={speed}")]).exited(1).says(&[says]);
    }
    assert!(!base.sent().iter().any(grants_lease));
}

#[test]
fn s3_a_board_that_comes_back_under_another_name_is_stopped_first_and_the_run_does_not_resume() {
    let (old, new) = (Base::new(), Base::new());
    let mut entry = old.entry();
    entry["config"]["path"] = "port".into();
    let home = home_with(&json!({ "base": entry }), &[], &[DRIVE, WAIT]);
    home.skill_of("jog", &[AUTONOMOUS], &[DRIVE]);
    let link = home.path().join("port");
    symlink(old.cable.path(), &link).unwrap();
    let _daemon = home.serve();

    let mut process = old.start(&home);
    std::fs::remove_file(&link).unwrap();
    drop(old);
    assert_eq!(stops(&process.wait().exited(1).json())[0][1], "link-lost");
    symlink(new.cable.path(), &link).unwrap();
    wait_until("the opening stop", || new.sent().iter().filter(|frame| is_stop(frame)).count() >= 2);
    new.assert_never_moved();

    home.execute("jog").exited(0);
    new.assert_stopped_by_host();
}

#[test]
fn a_command_after_a_long_quiet_first_asks_the_device_for_its_time() {
    let base = Base::new();
    base.home(&[], &["$ clock.sleep ms=600", DRIVE]).execute("move").exited(0);
    let before_command = base.sent().into_iter().take_while(|frame| !grants_lease(frame)).last();
    assert!(matches!(before_command, Some(Received::Message(Request::Ping { .. }))), "{before_command:?}");
}

#[test]
fn an_old_stop_that_is_repeated_stops_the_robot_and_ends_the_run() {
    let base = Base::new();
    let home = base.home(&[], &[DRIVE, WAIT, DRIVE]);
    let mut process = base.start(&home);
    let stale = base.sent().into_iter().find_map(|frame| match frame {
        Received::Message(stop @ Request::Stop { .. }) => Some(stop),
        _ => None,
    });
    base.cable.inject(Way::ToDevice, firmware_bridge::frame::encode(&stale.unwrap()).unwrap().to_vec());
    process.wait().exited(1).says(&["stopped by itself"]);
    base.assert_stopped();
}
