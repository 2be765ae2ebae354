//! A bad skill, setting or entry is named, with how to fix it, and nothing moves.

use super::*;

#[track_caller]
fn assert_refused(home: &Home, device: &Device, phrases: &[&str]) {
    home.skill_of("move", &[], &[DRIVE]);
    let output = home.run(&["execute", "move"]).says(phrases);
    assert!(!output.status.success());
    assert!(device.lines().iter().all(|line| line == "STOP"), "{:?}", device.lines());
}

#[test]
fn s10_a_bad_entry_stops_the_start() {
    let check = |send| json!({ "send": send, "expect": "^YES", "error": "^NO" });
    let number = json!({ "type": "number", "maximun": 1 });
    for (pointer, key, value, place, cure) in [
        ("", "class", json!("SerialConector"), "gantry.class", "did you mean `SerialConnector`"),
        ("/config", "stopBudgetMS", json!(5), "gantry.config.stopBudgetMS", "did you mean `stopBudgetMs`"),
        (
            "/config",
            "stopBudgetMs",
            json!("50ms"),
            "gantry.config.stopBudgetMs",
            "whole number of milliseconds",
        ),
        ("/config", "stopBudgetMs", json!(0), "gantry.config.stopBudgetMs", "from 1"),
        ("/config", "holdMs", json!(null), "gantry.config.holdMs", "remove the key"),
        ("/config", "effectBoundary", json!("bounded"), "gantry.config.effectBoundary", "call-bounded"),
        ("/config", "onAbort", json!(null), "gantry.config.onAbort", "needs a stop"),
        ("/config", "allowed_tools", json!([]), "gantry.config.allowed_tools", "beside `class`"),
        ("/config", "baud", json!(30), "gantry.config.onAbort", "raise `baud` or `stopBudgetMs`"),
        ("/config", "profile", json!("marlin"), "gantry.config.profile", "`grbl`"),
        ("/config/onAbort", "send", json!(""), "gantry.config.onAbort.send", "nothing to send"),
        ("/config/onAbort", "sendHex", json!("18"), "gantry.config.onAbort.sendHex", "keep one"),
        ("/config/onAbort", "expect", json!("(ok"), "gantry.config.onAbort.expect", "regular expression"),
        ("/config/tools", "stop", json!({ "send": "X\n" }), "gantry.config.tools.stop", "rename"),
        ("/config/tools/drive", "send", json!("GO {sped}\n"), "gantry.config.tools.drive.send", "{sped}"),
        ("/config/tools/drive", "check", check("AT {sped}?\n"), "drive.check.send", "{sped}"),
        ("/config/tools/position", "check", check("AT?\n"), "position.check", "`readOnly`"),
        ("/config", "dialect", json!("marlin"), "gantry.config.dialect", "`grbl`"),
        ("/config/tools/drive/args", "speed", number, "drive.args.speed.maximun", "did you mean `maximum`"),
    ] {
        let device = Device::motor();
        let mut entry = device.entry();
        entry.pointer_mut(pointer).unwrap()[key] = value;
        assert_refused(&Home::wired(&json!({ "gantry": entry })), &device, &["connectors.json", place, cure]);
    }
}

#[test]
fn s10_one_bad_actuator_keeps_a_good_one_from_moving() {
    let device = Device::motor();
    let home = Home::wired(&json!({ "gantry": device.entry(), "belt": { "class": "SerialConnector" } }));
    assert_refused(&home, &device, &["connectors.json", "belt.config", "`path` is missing"]);
}

#[test]
fn s10_a_missing_or_malformed_ceiling_stops_the_start() {
    const CEILING: &str = "SKILLSCRIPT_MAX_DEADLINE_SECONDS";
    let device = Device::motor();
    let home = Home::new();
    home.write("connectors.json", json!({ "gantry": device.entry() }).to_string());
    assert_refused(&home, &device, &["maxDeadlineSeconds"]);
    for ceiling in ["0", "-1", "5m", "1,5", "soon"] {
        assert_refused(&home_with(&device).env(CEILING, ceiling), &device, &[CEILING]);
    }
}

#[test]
fn s10_a_bad_skill_is_shown_with_its_line_and_nothing_moves() {
    let device = Device::motor();
    let home = home_with(&device);
    for (header, op, place) in
        [("# Deadline: 5m", LONG_SLEEP, "move.skill.md:3"), ("# Deadline: 5", "brake", "move.skill.md:7")]
    {
        home.skill_of("move", &[header], &[DRIVE, op]);
        home.run(&["execute", "move"]).exited(1).says(&[place]);
    }
    assert!(device.lines().iter().all(|line| line == "STOP"), "{:?}", device.lines());
}

#[test]
fn comments_are_allowed_at_every_level_of_an_entry() {
    let device = Device::motor();
    let home = home_adjusted(&device, |config| {
        for pointer in
            ["", "/onAbort", "/tools", "/tools/drive", "/tools/drive/args", "/tools/drive/args/speed"]
        {
            config.pointer_mut(pointer).unwrap()["_comment"] = json!("why");
        }
    });
    home.skill_of("move", &[], &[DRIVE]);
    home.execute("move").exited(0);
    device.assert_received(STOP_DRIVE_STOP);
}
