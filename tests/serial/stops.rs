//! However a run ends, what it armed is stopped.

use std::time::Duration;

use skillrt_host::fronts::control::{Client, Request};
use skillrt_host::runs::{Execute, Executed};
use skillrt_host::skills::SkillRef;

use super::*;
use crate::support::{motor, wait_until};

/// With the entry's budget of a second, the cut comes after one more.
const DEADLINE: &str = "# Deadline: 2s";

/// Runs a skill that must be cut, and checks what the device received.
#[track_caller]
fn assert_cut(home: &Home, device: &Device) -> Value {
    let result = home.execute("move").exited(1).json();
    device.assert_received(STOP_DRIVE_STOP);
    assert_eq!(result["deadline_exceeded"], true, "{result:#}");
    assert_eq!(stops_of(&result), json!([["gantry", "deadline", true]]));
    result
}

#[test]
fn s2_a_clean_run_stops_what_it_armed() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("move", &[], &[DRIVE, "$ gantry.position -> P", "emit(text=\"at ${P.x}\")"]);

    let result = home.execute("move").exited(0).json();
    assert_eq!(device.bytes(), b"STOP\nDRIVE 0.5\nPOS?\nSTOP\n");
    assert_eq!(result["transcript"], json!(["at 1.5"]));
    assert_eq!(stops_of(&result), json!([["gantry", "run-end", true]]));
}

#[test]
fn s2_a_cut_during_the_call_stops_and_leaves_its_effect_uncertain() {
    let device = slow_to_drive();
    let home = home_with(&device);
    home.skill_of("move", &[DEADLINE], &[&format!("{DRIVE} -> R (fallback: \"caught\")"), DRIVE]);
    assert_eq!(assert_cut(&home, &device)["uncertain_effects"].as_array().map(Vec::len), Some(1));
}

#[test]
fn s2_a_cut_after_the_call_stops() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("move", &[DEADLINE], &[DRIVE, LONG_SLEEP]);
    assert!(assert_cut(&home, &device)["uncertain_effects"].as_array().is_none_or(Vec::is_empty));
}

#[test]
fn s1_a_childs_deadline_ends_the_whole_tree() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("child", &[DEADLINE], &[DRIVE, LONG_SLEEP]);
    home.skill_of("move", &[], &["execute_skill(name=\"child\") -> R (fallback: \"caught\")", DRIVE]);
    assert_cut(&home, &device);
}

#[test]
fn s2_a_parents_deadline_stops_what_its_child_armed() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("child", &[], &[DRIVE, LONG_SLEEP]);
    home.skill_of("move", &[DEADLINE], &["execute_skill(name=\"child\") -> R"]);
    assert_cut(&home, &device);
}

#[test]
fn s1_a_pure_loop_is_cut() {
    let device = Device::motor();
    let home = home_with(&device);
    let list = format!("$set L = {}", json!(Vec::from_iter(0..2000)));
    let loops = [
        "foreach A in ${L}:",
        "    foreach B in ${L}:",
        "        foreach C in ${L}:",
        "            $set X = 1",
    ];
    home.skill_of("move", &[DEADLINE], &[&[&list, DRIVE][..], &loops].concat());
    assert_cut(&home, &device);
}

#[test]
fn s1_the_ceiling_cuts_a_run_one_stop_budget_before_its_end() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| config["stopBudgetMs"] = json!(2000));
    let home = home.env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "4");
    home.skill_of("move", &["# Deadline: 60"], &[DRIVE, LONG_SLEEP]);

    assert_cut(&home, &device);
    let motion = device.wait_for(&["DRIVE", "STOP"]).at - device.wait_for(&["DRIVE"]).at;
    assert!((Duration::from_secs(1)..Duration::from_secs(3)).contains(&motion), "{motion:?}");
}

#[test]
fn s9_a_template_that_names_what_the_cut_op_never_bound_loses_nothing() {
    let device = slow_to_drive();
    let home = home_with(&device);
    home.skill("move", &format!("{DEADLINE}\n\nMoved: ${{R.x}}\n\nrun:\n    {DRIVE} -> R\n\ndefault: run\n"));

    assert_eq!(assert_cut(&home, &device)["uncertain_effects"].as_array().map(Vec::len), Some(1));
    let trace = &home.run(&["fires", "move"]).exited(0).json()[0];
    assert_eq!(stops_of(trace), json!([["gantry", "deadline", true]]));
    assert_eq!(trace["uncertain_effects"].as_array().map(Vec::len), Some(1));
}

#[test]
fn s2_a_throw_stops() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("move", &[], &[DRIVE, "$set TEXT = \"{oops\"", "$ json_parse ${TEXT} -> J", DRIVE]);

    let result = home.execute("move").exited(1).json();
    device.assert_received(STOP_DRIVE_STOP);
    assert_eq!(stops_of(&result), json!([["gantry", "error", true]]));
}

#[test]
fn s2_a_command_that_times_out_is_stopped_before_its_fallback_runs() {
    let device = slow_to_drive();
    let home = home_with(&device);
    home.skill_of(
        "move",
        &[],
        &[&format!("{DRIVE} timeout=300ms -> R (fallback: \"late\")"), "$ gantry.position -> P"],
    );

    let result = home.execute("move").exited(1).json();
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "POS?"]);
    assert_eq!(stops_of(&result), json!([["gantry", "timeout", true]]));
    assert_eq!(result["uncertain_effects"].as_array().map(Vec::len), Some(1));
}

#[test]
fn s2_a_command_that_the_device_rejects_is_stopped_at_once() {
    let device =
        Device::answering(
            |line| if line.starts_with("DRIVE") { Some("ERR hot\n".into()) } else { motor(line) },
        );
    let home = home_with(&device);
    home.skill_of("move", &[], &[&format!("{DRIVE} -> R (fallback: \"no\")"), "$ gantry.position -> P"]);

    let result = home.execute("move").exited(0).json();
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "POS?"]);
    assert_eq!(stops_of(&result), json!([["gantry", "error", true]]));
}

#[test]
fn s3_a_command_that_leaves_no_time_to_stop_is_never_sent() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("move", &[DEADLINE], &["$ clock.sleep ms=1100", DRIVE]);

    assert_eq!(home.execute("move").exited(1).json()["deadline_exceeded"], true);
    device.assert_received(&["STOP"]);
}

#[test]
fn s5_a_deaf_device_is_loud_and_delays_no_other() {
    let (deaf, healthy) = (deaf_once_driven(), Device::motor());
    let home = Home::wired(&json!({ "gantry": deaf.entry(), "belt": healthy.entry() }));
    home.skill_of("move", &[], &[DRIVE, &DRIVE.replace("gantry", "belt")]);

    let result = home.execute("move").exited(1).says(&["SafetyStopUnconfirmed"]).json();
    healthy.assert_received(STOP_DRIVE_STOP);
    let repeat = deaf.wait_for(&["DRIVE", "STOP", "STOP"]);
    assert!(healthy.wait_for(&["DRIVE", "STOP"]).at < repeat.at);
    let stops = stops_of(&result);
    assert!(stops.as_array().unwrap().contains(&json!(["gantry", "run-end", false])), "{stops}");
    assert!(stops.as_array().unwrap().contains(&json!(["belt", "run-end", true])), "{stops}");
}

#[test]
fn s5_an_unconfirmed_stop_cannot_be_caught() {
    let device = deaf_once_driven();
    let home = home_with(&device);
    home.skill_of(
        "move",
        &[],
        &[DRIVE, "$ gantry.stop -> R (fallback: \"caught\")", "$ gantry.position -> P"],
    );

    home.execute("move").exited(1).says(&["SafetyStopUnconfirmed"]);
    device.assert_received(STOP_DRIVE_STOP);
}

#[test]
fn s5_a_device_that_does_not_confirm_the_opening_stop_gets_no_command() {
    let device = Device::answering(|line| motor(line).filter(|_| line != "STOP"));
    let home = home_with(&device);
    home.skill_of("move", &[], &[DRIVE]);

    home.execute("move").exited(1).says(&["ActuatorFaulted"]);
    device.assert_received(&["STOP"]);
}

#[test]
fn s5_a_stop_with_no_expect_is_sent_and_never_called_confirmed() {
    let device = Device::answering(|line| line.starts_with("DRIVE").then(|| "OK\n".to_owned()));
    let home = home_adjusted(&device, |config| config["onAbort"] = json!({ "sendHex": "18 0a" }));
    home.skill_of("move", &[], &[DRIVE]);

    let result = home.execute("move").exited(0).json();
    device.assert_received(&["\x18", "DRIVE 0.5", "\x18"]);
    assert_eq!(stops_of(&result), json!([["gantry", "run-end", null]]));
}

#[test]
fn s3_a_backed_up_port_gets_whole_lines_and_then_the_stop_and_delays_no_other() {
    let (stalled, healthy) = (Device::motor(), Device::motor());
    let mut entry = stalled.entry();
    entry["config"]["tools"]["label"]["expect"].take();
    let home = Home::wired(&json!({ "gantry": entry, "belt": healthy.entry() }));
    let text = "x".repeat(3999);
    let flood = [
        &format!("$set L = {}", json!(Vec::from_iter(0..500))),
        &DRIVE.replace("gantry", "belt"),
        "$ clock.sleep ms=300",
        "foreach I in ${L}:",
        &format!("    $ gantry.label text=\"{text}\" approved=\"test\""),
        LONG_SLEEP,
    ];
    home.skill_of("move", &["# Deadline: 3s"], &flood);

    let mut run = home.spawn(&["execute", "move"]);
    healthy.wait_for(&["DRIVE"]);
    stalled.stall(true);
    healthy.wait_for(&["DRIVE", "STOP"]);
    stalled.stall(false);
    run.wait().exited(1);
    stalled.wait_for(&["SAY", "STOP"]);
    // How many lines the port took before it backed up is the kernel's choice.
    let taken = stalled.lines().iter().filter(|line| line.starts_with("SAY")).count();
    stalled
        .assert_received(&[&["STOP"][..], &vec![format!("SAY {text}").as_str(); taken], &["STOP"]].concat());
}

#[test]
fn s6_the_keepalive_is_sent_only_while_armed() {
    let device = Device::motor();
    let home =
        home_adjusted(&device, |config| config["keepalive"] = json!({ "send": "PING\n", "everyMs": 20 }));
    let pause = "$ clock.sleep ms=500";
    home.skill_of("move", &[], &[pause, DRIVE, pause, "$ gantry.stop", pause]);

    home.execute("move").exited(0);
    device.assert_received(&["STOP", "DRIVE 0.5", "PING", "STOP"]);
}

#[test]
fn s2_a_thousand_cuts_in_a_row_miss_no_stop() {
    let device = slow_to_drive();
    // With no `expect`, a busy machine cannot fault the device by being slow to run its script.
    let home = home_adjusted(&device, |config| {
        config["onAbort"]["expect"].take();
        config["stopBudgetMs"] = json!(5);
        config["lateReplyMs"] = json!(0);
    });
    home.skill_of("move", &["# Deadline: 10ms"], &[&format!("{DRIVE} -> R (fallback: \"caught\")")]);
    let _daemon = home.serve();

    // Over the control socket, since starting a process would take several times as long as the run.
    let request = Request::Execute(Execute::new(SkillRef::Stored("move".into())));
    let daemon = || Client::connect(&skillrt_host::home::Home::new(home.path())).unwrap().unwrap();
    let mut cuts = 0;
    for _ in 0..5000 {
        let executed: Executed = serde_json::from_value(daemon().ask(&request, drop).unwrap()).unwrap();
        let result = json!(executed.result);
        assert_eq!(result["deadline_exceeded"], true, "{result:#}");
        // A run that a busy machine holds up for its first 5 ms sends nothing.
        if stops_of(&result) != json!([]) {
            assert_eq!(stops_of(&result), json!([["gantry", "deadline", null]]));
            cuts += 1;
        }
        if cuts == 1000 {
            break;
        }
    }
    let expected = format!("STOP\n{}", "DRIVE 0.5\nSTOP\n".repeat(1000));
    wait_until("the last stop", || device.bytes().len() >= expected.len());
    assert!(device.bytes() == expected.as_bytes(), "{:?}", device.lines());
}
