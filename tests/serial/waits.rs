//! Waits and text arguments, by each command that runs or checks a skill.

use super::*;

#[test]
fn a_field_that_the_tool_lacks_is_refused_by_every_command_and_nothing_moves() {
    let device = Device::motor();
    let home = home_with(&device);
    let file = home.skill_of("go", &[], &[DRIVE, "$ gantry.position until=\"x > 0 and X >= 1\""]);
    home.skill_of("parent", &[], &[DRIVE, "execute_skill(name=\"go\")"]);
    home.write("skills/go.test.json", json!({ "cases": { "it": { "expect": {} } } }).to_string());
    let file = file.to_str().unwrap();
    for command in [
        ["execute", "go"],
        ["execute", file],
        ["execute", "parent"],
        ["lint", "go"],
        ["lint", "parent"],
        ["test", "go"],
        ["approve", "go"],
    ] {
        home.run(&command).exited(1).says(&["names the field `X`"]);
    }
    assert!(device.timed_lines().iter().all(|line| line.text == "STOP"));
}

#[test]
fn a_text_argument_reaches_the_device_as_it_was_written() {
    let device = Device::motor();
    let home =
        home_adjusted(&device, |config| config["tools"]["label"]["args"]["text"]["minLength"] = json!(3));
    home.skill_of(
        "say",
        &["# Autonomous: true", "# Vars: O"],
        &["$ gantry.label text=007", "$ gantry.label text=${O}"],
    );
    home.run(&["lint", "say"]).exited(0);
    home.run(&["execute", "say", "--input", "O=376130321109103421"]).exited(0);
    home.run(&["call", "gantry.label", "text=1.50"]).exited(0);
    let said: Vec<_> =
        device.timed_lines().into_iter().map(|line| line.text).filter(|text| text != "STOP").collect();
    assert_eq!(said, ["SAY 007", "SAY 376130321109103421", "SAY 1.50"]);

    let calls = json!([{ "args": { "text": "007" } }, { "args": { "text": "true" } }]);
    let case = json!({ "inputs": { "O": "true" }, "expect": { "calls": calls } });
    home.write("skills/say.test.json", json!({ "cases": { "it": case } }).to_string());
    home.run(&["test", "say"]).exited(0);
}

#[test]
fn a_case_does_not_pass_if_the_failure_that_it_scripts_never_came() {
    let home = home_with(&Device::motor());
    home.skill_of("go", &[], &[DRIVE, "$ gantry.position until=\"x > 1\""]);
    let there = json!({ "result": { "x": 2 } });
    for case in [
        json!({ "replies": { "gantry.position": [there, { "fault": "link-lost" }] }, "expect": {} }),
        json!({ "replies": { "gantry.position": [there] }, "estopAtMs": 500, "expect": {} }),
    ] {
        home.write("skills/go.test.json", json!({ "cases": { "it": case } }).to_string());
        home.run(&["test", "go"]).exited(1).says(&["was not tried"]);
    }
}

#[test]
fn lint_checks_a_bridges_limits_and_waits_without_its_firmware() {
    let config =
        json!({ "path": "absent", "tools": { "drive": { "args": { "speed": { "maximum": 0.8 } } } } });
    let home = Home::wired(&json!({ "base": { "class": "BridgeConnector", "config": config } }));
    home.skill_of(
        "go",
        &["# Autonomous: true"],
        &["$ base.drive speed=0.9", "$ base.position until=\"x => 1\""],
    );
    home.run(&["lint", "go"]).exited(1).says(&["at most 0.8", "error[invalid-until]"]);
}

#[test]
fn a_skill_that_one_event_starts_and_stops_is_not_approved_until_it_chooses_its_overlap() {
    let device = Device::motor();
    let home = home_with(&device);
    let drive = format!("  {DRIVE}");
    let ops = ["if ${BUTTON} == \"on\":", &drive, "  $ clock.sleep ms=5000", "else:", "  $ gantry.stop"];
    home.skill_of("remote", &["# Vars: BUTTON", "# Triggers: event: remote"], &ops);
    for command in ["lint", "approve"] {
        home.run(&[command, "remote"]).exited(1).says(&["# Overlap: restart"]);
    }
    home.skill_of("remote", &["# Vars: BUTTON", "# Triggers: event: remote", "# Overlap: restart"], &ops);
    home.run(&["approve", "remote"]).exited(0);
}

#[test]
fn the_starter_skills_have_no_lint_error() {
    let home = Home::new();
    home.run(&["init"]).exited(0);
    for skill in ["back-off", "dock", "hello", "nudge", "on-failure", "runaway", "where"] {
        home.run(&["lint", skill]).exited(0);
    }
}

#[test]
fn s15_a_case_goes_blind_after_the_entrys_own_limit() {
    let home = home_adjusted(&Device::motor(), |config| config["maxBlindMs"] = json!(800));
    home.skill_of("go", &[], &[DRIVE, "$ gantry.position until=\"x > 1\""]);
    let expect = json!({ "stops": [{ "atMs": 800 }], "errors": [{ "message": "maxBlindMs" }] });
    let case = json!({ "replies": { "gantry.position": [{ "fault": "silent" }] }, "expect": expect });
    home.write("skills/go.test.json", json!({ "cases": { "it": case } }).to_string());
    home.run(&["test", "go"]).exited(0);
}

#[test]
fn a_deadline_that_ends_a_wait_does_not_blame_a_sensor_that_answers() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("go", &["# Deadline: 2s"], &[DRIVE, "$ gantry.position until=\"x > 9999\""]);
    home.execute("go").says(&["`gantry.position` had not met its `until=`"]);
}
