//! One run at a time commands an actuator, and it does so only while its caller wants it to.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use skillrt_host::runs::{Caller, Execute};
use skillrt_host::skills::SkillRef;

use super::*;

fn add_rivals(home: &Home) {
    home.skill_of("peer", &[MOVES], &["$ motor.drive speed=-1"]);
    home.skill_of("urgent", &[MOVES, "# Priority: 5"], &["$ motor.drive speed=-1"]);
    home.skill_of("look", &["# Returns: P"], &["$ motor.position -> P"]);
}

#[test]
fn s7_a_second_run_may_read_but_not_command_with_or_without_a_daemon() {
    for with_daemon in [true, false] {
        let device = Device::motor();
        let home = home_with(&device);
        add_rivals(&home);
        let _daemon = with_daemon.then(|| serve(&home));
        let first = home.spawn(&["execute", "drive"]);
        device.wait_for(&["DRIVE 0.5"]);

        assert_eq!(home.execute("peer").exited(1).json()["errors"][0]["class"], "ActuatorBusy");
        home.execute("look").exited(0).says(&["1.5"]);
        device.assert_received(&["STOP", "DRIVE 0.5", "POS?"]);
        end(first, Signal::SIGINT).exited(1);
    }
}

#[test]
fn s7_a_higher_priority_takes_over_only_after_the_stop_is_confirmed() {
    for with_daemon in [true, false] {
        let confirmations = Arc::new(Mutex::new(Vec::new()));
        let confirmed = Arc::clone(&confirmations);
        let device = Device::answering(move |line| {
            if line == "STOP" {
                simulate_delay(Duration::from_millis(100));
                confirmed.lock().unwrap().push(Instant::now());
            }
            motor(line)
        });
        let home = home_with(&device);
        add_rivals(&home);
        let _daemon = with_daemon.then(|| serve(&home));
        let mut first = home.spawn(&["execute", "drive", "--json"]);
        let driving = device.wait_for(&["DRIVE 0.5"]).at;

        home.execute("urgent").exited(0);
        device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE -1", "STOP"]);
        let takeover = device.wait_for(&["DRIVE -1"]).at;
        assert!(confirmations.lock().unwrap().iter().any(|at| (driving..takeover).contains(at)));
        let preempted = first.wait().exited(1).json();
        assert_eq!(preempted["errors"][0]["class"], "RunCancelled");
        assert_eq!(preempted["safety_stops"][0]["reason"], "preempted");
    }
}

#[test]
fn a_caller_that_dies_ends_its_run_which_is_still_traced() {
    let device = Device::motor();
    let home = home_with(&device);
    let _daemon = serve(&home);
    let caller = home.spawn(&["execute", "drive"]);
    device.wait_for(&["DRIVE"]);
    end(caller, Signal::SIGKILL);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    let trace = wait_for_fire(&home, |fire| fire["skill_name"] == "drive");
    assert_eq!(trace["safety_stops"][0]["reason"], "cancelled");
}

#[test]
fn ctrl_c_and_ctrl_z_cancel_a_run_that_the_daemon_carries_out_and_print_its_result() {
    let device = Device::motor();
    let home = home_with(&device);
    let _daemon = serve(&home);
    for (signal, speed) in [(Signal::SIGINT, "0.1"), (Signal::SIGTSTP, "0.2")] {
        let caller = home.spawn(&["execute", "drive", "--json", "--input", &format!("SPEED={speed}")]);
        device.wait_for(&[&format!("DRIVE {speed}")]);
        assert_eq!(end(caller, signal).exited(1).json()["safety_stops"][0]["confirmed"], true);
    }
    device.assert_received(&["STOP", "DRIVE 0.1", "STOP", "DRIVE 0.2", "STOP"]);
}

#[test]
fn s4_busy_loops_delay_neither_another_runs_stop_nor_the_estop() {
    const SPINNERS: usize = 8;
    let device = Device::motor();
    let home = home_with(&device);
    let digits = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let mut loops: Vec<String> =
        (0..12).map(|depth| format!("{}foreach N{depth} in {digits}:", "    ".repeat(depth))).collect();
    loops.push(format!("{}$set X = \"${{N0}}\"", "    ".repeat(12)));
    home.skill_of(
        "spin",
        &["# Triggers: event: spin"],
        &loops.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    home.skill_of("brief", &[MOVES, "# Deadline: 2s"], &["$ motor.drive speed=1", WAIT_LONG]);
    let _daemon = serve(&home);
    (0..SPINNERS).for_each(|_| drop(ask(&home, &["event", "spin"])));

    let cut = home.execute("brief").exited(1).json();
    assert_eq!(
        (&cut["safety_stops"][0]["reason"], &cut["safety_stops"][0]["confirmed"]),
        (&json!("deadline"), &json!(true))
    );
    ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE 0.5"]);
    ask(&home, &["estop"]);
    device.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 0.5", "STOP"]);
    wait_for_runs(&home, SPINNERS);
}

#[test]
fn a_daemon_holds_an_actuator_after_a_clean_run_and_a_plain_execute_does_not() {
    let device = Device::motor();
    let mut entry = device.entry();
    entry["config"]["holdMs"] = json!(60_000);
    let home = wired(&json!({ "motor": entry }));
    home.skill_of("belt", &[MOVES], &["$ motor.drive speed=1"]);
    assert_eq!(home.execute("belt").exited(0).json()["safety_stops"][0]["reason"], "run-end");

    let daemon = serve(&home);
    assert_eq!(home.execute("belt").exited(0).json().get("safety_stops"), None);
    assert_eq!(status(&home)["connectors"][0]["actuator"]["state"], "held");
    device.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 1"]);
    assert_eq!(fires(&home).len(), 2, "a run that armed is traced, held or not");
    end(daemon, Signal::SIGTERM).exited(0);
    device.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn s2_a_call_is_never_held() {
    let device = Device::motor();
    let mut entry = device.entry();
    entry["config"]["holdMs"] = json!(60_000);
    let home = wired(&json!({ "motor": entry }));
    let _daemon = serve(&home);
    home.run(&["call", "motor.drive", "speed=1"]).exited(0);
    device.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn s13_an_agent_moves_the_machine_only_by_an_approved_skills_name_and_not_during_a_pause() {
    let device = Device::motor();
    let home = home_with(&device);
    add_rivals(&home);
    let _daemon = serve(&home);
    let is_clean = |skill| {
        let execute = Execute { caller: Caller::Agent(None), ..Execute::new(skill) };
        request(&home, &Request::Execute(execute)).unwrap()["result"]["errors"] == json!([])
    };
    let inline = |op: &str| {
        let text = format!("# Skill: peer\n# Status: Approved\n{MOVES}\n\nrun:\n    {op}\n\ndefault: run\n");
        SkillRef::Source { text, origin: "source".to_owned() }
    };
    assert!(!is_clean(inline("$ motor.drive speed=1")));
    is_clean(inline("execute_skill(name=\"peer\")"));
    assert!(is_clean(inline("$ motor.position")));
    ask(&home, &["pause"]);
    assert!(!is_clean(SkillRef::Stored("peer".to_owned())));
    device.assert_received(&["STOP", "POS?"]);
    ask(&home, &["resume"]);
    assert!(is_clean(SkillRef::Stored("peer".to_owned())));
    device.assert_received(&["STOP", "POS?", "DRIVE -1", "STOP"]);
}

#[test]
fn s13_a_stored_draft_may_be_tried_unless_it_can_move_something() {
    let device = Device::motor();
    let home = home_with(&device);
    home.write("skills/talk.skill.md", "# Skill: talk\n# Status: Draft\n\nhello\n");
    home.write(
        "skills/go.skill.md",
        "# Skill: go\n# Status: Draft\n\nrun:\n    execute_skill(name=\"drive\")\n\ndefault: run\n",
    );
    home.execute("talk").exited(0);
    home.execute("go").exited(1).says(&["ApprovalRejectedError"]);
    assert!(!device.lines().iter().any(|line| line.starts_with("DRIVE")));
}

#[test]
fn a_run_starts_only_if_every_actuator_that_it_commands_can_be_reached() {
    let (device, mut absent) = (Device::motor(), Device::motor());
    let home = wired(&json!({ "motor": device.entry(), "lift": absent.entry() }));
    absent.unplug();
    home.skill_of("both", &[MOVES], &["$ motor.drive speed=1", "$ lift.drive speed=1"]);
    home.skill_of("one", &[MOVES], &["$ lift.position -> P (fallback: \"none\")", "$ motor.drive speed=0.2"]);
    home.execute("both").exited(1).says(&["the actuator lift cannot be reached"]);
    home.execute("one").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.2", "STOP"]);
}

#[test]
fn a_bare_tool_is_no_command_to_a_connector_named_primary_for_approve_or_for_a_run() {
    let device = Device::motor();
    let home = wired(&json!({ "primary": device.entry() }));
    home.skill_of("go", &[MOVES], &["$ drive speed=1"]);
    assert_eq!(ask(&home, &["approve", "go", "--dry-run"])["review"]["commands"], json!([]));
    home.execute("go").exited(1).says(&["no connector is named `drive`"]);
    assert_eq!(device.lines(), [""; 0]);
}
