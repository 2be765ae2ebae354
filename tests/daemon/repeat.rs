//! `# Repeat:`, and each way in which a series ends.

use std::time::Duration;

use super::*;

/// A home whose `patrol` drives once in each lap, and fails once the state has `fail`.
fn patrol(device: &Device, gap: &str) -> Home {
    let home = wired(&json!({ "motor": device.entry() }));
    let headers = [MOVES, &format!("# Repeat: {gap}"), "# Vars: SPEED=0.5", "# Triggers: event: patrol"];
    let ops = [
        "$ state.get key=fail default=0 -> FAIL",
        "$ math.calc expr=\"${SPEED} / (1 - ${FAIL})\" -> V",
        "$ motor.drive speed=${V}",
    ];
    home.skill_of("patrol", &headers, &ops);
    home
}

fn drives(device: &Device) -> usize {
    device.lines().iter().filter(|line| line.starts_with("DRIVE")).count()
}

#[track_caller]
fn assert_ended(home: &Home, device: &Device) {
    wait_for_runs(home, 0);
    wait_until("the last stop", || device.lines().last().is_some_and(|line| line == "STOP"));
    let before = drives(device);
    observe_for(Duration::from_millis(200));
    assert_eq!((drives(device), &status(home)["runs"]), (before, &json!([])));
}

#[test]
fn s8_every_order_ends_a_series_whether_it_finds_a_lap_or_a_gap() {
    // With the long gap the order falls between two laps for certain, and with the short one anywhere.
    for gap in ["1h", "5ms"] {
        let device = Device::motor();
        let home = patrol(&device, gap);
        let _daemon = serve(&home);
        let orders: [&[&[&str]]; 5] = [
            &[&["cancel", "FIRST"]],
            &[&["cancel", "--all"]],
            &[&["stop"]],
            &[&["estop"], &["estop", "--release"]],
            &[&["pause"], &["resume"]],
        ];
        for commands in orders {
            let before = drives(&device);
            let first = ask(&home, &["event", "patrol", "--wait"])["run_id"].as_str().unwrap().to_owned();
            if gap == "1h" {
                let next = &status(&home)["runs"][0];
                assert!(next["lap"] == 2 && next["due_in_ms"].as_u64().unwrap() > 3_000_000, "{next}");
                home.run(&["status"]).says(&["patrol", "lap 2 starts in"]);
            } else {
                wait_until("three laps", || drives(&device) >= before + 3);
            }
            for command in commands {
                let args: Vec<_> =
                    command.iter().map(|arg| if *arg == "FIRST" { &*first } else { arg }).collect();
                home.run(&args).exited(0);
                assert_ended(&home, &device);
            }
        }
    }
}

#[test]
fn a_failed_lap_ends_the_series_and_reaches_the_supervisor() {
    let device = Device::motor();
    let home = patrol(&device, "5ms").env("SKILLSCRIPT_SUPERVISOR_SKILL", "page");
    home.skill_of("page", &[MOVES, "# Vars: FAILED_SKILL"], &["$ state.set key=paged value=${FAILED_SKILL}"]);
    let _daemon = serve(&home);
    home.run(&["execute", "patrol", "--input", "SPEED=0.25"]).exited(0).says(&["repeats", "skillrt cancel"]);
    device.wait_for(&["DRIVE 0.25", "DRIVE 0.25", "DRIVE 0.25"]);
    home.run(&["state", "set", "fail", "1"]).exited(0);

    wait_until("the page", || ask(&home, &["state"])["paged"] == "patrol");
    assert_ended(&home, &device);
    let failed = wait_for_fire(&home, |fire| fire["errors"][0]["class"] == "OpError");
    assert_eq!(failed["lap"], drives(&device) + 1);
    home.run(&["trace", failed["trace_id"].as_str().unwrap()]).says(&["lap", "divides by zero"]);
}

#[test]
fn s9_no_series_outlasts_the_daemon_and_none_starts_without_one() {
    let device = Device::motor();
    let home = patrol(&device, "5ms");
    home.execute("patrol").exited(0).says(&["ran once"]);
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let daemon = serve(&home);
        let before = drives(&device);
        home.run(&["event", "patrol"]).exited(0);
        wait_until("three laps", || drives(&device) >= before + 3);
        end(daemon, signal);
        let _daemon = serve(&home);
        home.await_rest();
        assert_ended(&home, &device);
    }
}

#[test]
fn laps_keep_a_held_belt_running_until_one_is_cancelled() {
    let belt = Device::motor();
    let mut entry = belt.entry();
    entry["config"]["holdMs"] = json!(60_000);
    let home = wired(&json!({ "belt": entry }));
    home.skill_of("run", &[MOVES, "# Repeat: 5ms", "# Triggers: event: run"], &["$ belt.drive speed=1"]);
    let _daemon = serve(&home);
    home.await_rest();
    let first = ask(&home, &["event", "run"]);
    wait_until("five laps", || drives(&belt) >= 5);
    assert!(belt.lines().iter().skip_while(|line| *line == "STOP").all(|line| line != "STOP"));
    home.run(&["cancel", first["run_id"].as_str().unwrap()]).exited(0);
    assert_ended(&home, &belt);
}

#[test]
fn s14_a_hold_that_fails_between_laps_is_not_started_again() {
    let belt = Device::motor();
    let mut entry = belt.entry();
    (entry["config"]["holdMs"], entry["config"]["fault"]) = (json!(60_000), json!("^JAM"));
    let home = wired(&json!({ "belt": entry }));
    home.skill_of("run", &[MOVES, "# Repeat: 1h"], &["$ belt.drive speed=1"]);
    let _daemon = serve(&home);
    home.execute("run").exited(0);
    belt.send("JAM\n");
    let refused = wait_for_fire(&home, |fire| fire["state"] == "rejected");
    assert!(refused["reason"].as_str().unwrap().contains("hold of the last lap"), "{refused}");
    assert_eq!(drives(&belt), 1);
}

/// A belt that stays on for a minute after each lap. Its skill does `first`, and then drives.
fn held_belt(first: &str) -> (Device, Home) {
    let belt = Device::motor();
    let mut entry = belt.entry();
    (entry["config"]["holdMs"], entry["config"]["fault"]) = (json!(60_000), json!("^JAM"));
    let home = wired(&json!({ "belt": entry }));
    let ops = ["$ state.add key=laps by=1 -> LAP", first, "$ belt.drive speed=1"];
    home.skill_of("run", &[MOVES, "# Repeat: 5ms"], &ops);
    (belt, home)
}

#[test]
fn s14_a_hold_that_fails_during_the_next_lap_cancels_that_lap() {
    let (belt, home) =
        held_belt("$ math.calc expr=\"(${LAP} - 1) * 15000 + 1\" -> MS\n    $ clock.sleep ms=${MS}");
    let _daemon = serve(&home);
    home.execute("run").exited(0);
    wait_until("the second lap", || ask(&home, &["state"])["laps"] == 2);
    belt.send("JAM\n");
    wait_for_fire(&home, |fire| fire["lap"] == 2 && fire["errors"][0]["class"] == "RunCancelled");
    assert_ended(&home, &belt);
    assert_eq!(drives(&belt), 1);
}

#[test]
fn a_lap_that_fails_before_its_first_command_stops_what_the_last_lap_left_moving() {
    let (belt, home) = held_belt("$ math.calc expr=\"1 / (2 - ${LAP})\"");
    let _daemon = serve(&home);
    home.execute("run").exited(0);
    belt.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn deleting_the_skill_between_laps_ends_its_series_at_once() {
    let device = Device::motor();
    let home = patrol(&device, "1h");
    let _daemon = serve(&home);
    home.execute("patrol").exited(0);
    std::fs::remove_file(home.path().join("skills/patrol.skill.md")).unwrap();
    assert_ended(&home, &device);
}

#[test]
fn s14_a_child_that_fails_unread_ends_a_series_that_moves_nothing() {
    let home = Home::new();
    home.skill_of("divide", &[], &["$ math.calc expr=\"1 / 0\""]);
    home.skill_of("again", &["# Repeat: 5ms"], &["execute_skill(name=\"divide\")"]);
    let _daemon = serve(&home);
    home.execute("again").exited(1).says(&["the skill `divide` failed"]);
    assert_eq!(status(&home)["runs"], json!([]));
}
