//! `skillrt test`.

use serde_json::{Value, json};

use crate::support::{Device, Home, Output};

const FREE: &[&str] = &["# Autonomous: true", "# Vars: SPEED=0.5"];
const DRIVE: &str = "$ gantry.drive speed=${SPEED}";

/// Runs one case of a skill of `ops`, with `gantry` for an actuator.
fn run_case(home: &Home, ops: &[&str], case: Value, flags: &[&str]) -> Output {
    home.skill_of("go", FREE, ops);
    let file = json!({ "actuators": { "gantry": { "readOnly": ["position"] } }, "cases": { "it": case } });
    home.write("skills/go.test.json", format!("{file:#}"));
    home.run(&[&["test", "go"], flags].concat())
}

#[test]
fn every_starter_skill_has_cases_that_pass() {
    let home = Home::new();
    home.run(&["init"]).exited(0);
    let report = home.run(&["test", "--json"]).exited(0).json();
    for file in std::fs::read_dir(home.path().join("skills")).unwrap() {
        let cases = file.unwrap().path().display().to_string().replace(".skill.md", ".test.json");
        let is_tested = report["cases"].as_array().unwrap().iter().any(|case| case["file"] == cases);
        assert!(is_tested || cases.ends_with(".jsonl"), "{cases}");
    }
}

#[test]
fn the_examples_of_the_help_and_the_manual_pass() {
    let home = Home::new();
    home.run(&["init"]).exited(0);
    let help = home.run(&["test", "--help"]).stdout;
    let manual = include_str!("../../docs/testing.md").split("```json").nth(1).unwrap().split("```").next();
    for example in [help.split_once("beside it:").map(|(_, example)| example), manual] {
        home.write("skills/dock.test.json", example.unwrap());
        home.run(&["test", "dock"]).exited(0).says(&["1 passed"]);
    }
}

#[test]
fn a_ten_minute_skill_does_not_take_ten_minutes() {
    let replies =
        json!({ "gantry.position": [{ "result": { "x": 0 } }, { "fromMs": 600_000, "result": { "x": 9 } }] });
    let expect = json!({ "durationMs": 600_000, "stops": [{ "reason": "run-end", "atMs": 600_000 }] });
    let ops = [DRIVE, "$ gantry.position until=\"x > 5\" every=100ms timeout=900"];
    run_case(&Home::new(), &ops, json!({ "replies": replies, "expect": expect }), &[]).exited(0);
}

#[test]
fn a_case_gives_and_expects_state_and_leaves_the_homes_alone() {
    let home = Home::new();
    let ops = [
        "$ state.add key=trips by=${EVENT.payload.count}",
        "$ state.delete key=bay",
        "$ clock.sleep for=20min",
        "$ state.set key=from value=${EVENT.topic}",
    ];
    let case = |trips: u32| {
        json!({
            "state": { "trips": 4, "bay": "B2" }, "event": { "topic": "hall/1", "payload": { "count": 2 } },
            "expect": { "state": { "trips": trips, "bay": null, "from": "hall/1" }, "durationMs": 1_200_000 },
        })
    };
    run_case(&home, &ops, case(6), &[]).exited(0);
    run_case(&home, &ops, case(5), &[]).exited(1).says(&["state.trips", "expected 5, got 6"]);
    run_case(&home, &ops, json!({ "state": { "": 1 }, "expect": {} }), &[]).says(&["the key is empty"]);
    assert!(!home.path().join("state.db").exists());
}

#[test]
fn nothing_real_is_touched() {
    let (motor, outside) = (Device::motor(), tempfile::tempdir().unwrap());
    let file = outside.path().join("made").display().to_string();
    let home = Home::wired(&json!({ "gantry": motor.entry() }))
        .env("SKILLSCRIPT_SHELL_ALLOWLIST", "touch")
        .env("SKILLSCRIPT_FS_ALLOWLIST", outside.path().to_str().unwrap())
        .env("SKILLSCRIPT_SECRET_KEY", "the real one");
    let ops = [
        DRIVE,
        &format!("shell(argv=[\"touch\", \"{file}\"]) -> S"),
        &format!("file_write(path=\"{file}\", content=\"${{S}}\")"),
        "file_read(path=\"/etc/hostname\") -> F",
        "$ data_write content=\"${F}\"",
        "execute_skill(name=\"child\")",
    ];
    home.skill_of(
        "child",
        &["# Requires: secret.KEY"],
        &["$ wms.get key={{secret.KEY}}", "notify(agent=\"ops\", message=\"hi\")"],
    );
    let said = |text: &str| json!([{ "result": text }]);
    let replies = json!({ "shell": said("out"), "file_read": said("in"), "data_write": said("1"), "wms.get": said("2") });
    let calls = json!([
        { "tool": "gantry.drive", "args": { "speed": 0.5 } },
        { "tool": "shell", "args": { "argv": ["touch", file] } },
        { "tool": "file_write", "args": { "content": "out" } },
        { "tool": "file_read" },
        { "tool": "data_write", "args": { "content": "in" } },
        { "tool": "wms.get", "args": { "key": "{{secret.KEY}}" } },
        { "tool": "notify", "args": { "agent": "ops", "message": "hi" } },
    ]);
    run_case(&home, &ops, json!({ "replies": replies, "expect": { "calls": calls } }), &[]).exited(0);

    assert_eq!((motor.bytes(), outside.path().read_dir().unwrap().count()), (Vec::new(), 0));
    let mut kept: Vec<_> = home.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    kept.sort();
    assert_eq!(kept, ["connectors.json", "skills"]);
}

#[test]
fn each_fault_ends_a_run_as_it_would_on_a_machine() {
    let ops = ["$ gantry.drive speed=1 timeout=200ms", "$ clock.sleep ms=1000"];
    let drive = |reply: Value| json!({ "replies": { "gantry.drive": [reply] } });
    for (mut case, reason, at_ms, classes, uncertain) in [
        (
            drive(json!({ "fault": "silent" })),
            "timeout",
            200,
            &["OpTimeoutError"][..],
            json!(["gantry.drive"]),
        ),
        (
            drive(json!({ "fault": "link-lost", "afterMs": 30 })),
            "link-lost",
            30,
            &["RunCancelled", "SafetyStopUnconfirmed"],
            json!(["gantry.drive", "gantry.stop"]),
        ),
        (json!({ "cancelAtMs": 70 }), "cancelled", 70, &["RunCancelled"], json!([])),
        (json!({ "ceilingMs": 500 }), "deadline", 400, &["RunDeadlineExceeded"], json!([])),
    ] {
        let stops = json!([{ "reason": reason, "atMs": at_ms }]);
        let errors: Value = classes.iter().map(|class| json!({ "class": class })).collect();
        case["expect"] = json!({ "stops": stops, "errors": errors, "uncertainEffects": uncertain });
        run_case(&Home::new(), &ops, case, &[]).exited(0);
    }
}

#[test]
fn a_failure_says_what_differed_and_where() {
    let home = Home::new();
    let ops = [DRIVE, "$ gantry.position -> P (fallback: \"?\")", "$ gantry.drive speed=0"];
    let case = json!({
        "replies": { "gantry.positon": [{ "result": 1 }] },
        "expect": { "calls": [{ "args": { "speed": 0.4 } }] },
    });
    run_case(&home, &ops, case, &[]).exited(1).says(&[
        "FAIL  go: it",
        "go.test.json:22: expect.calls[0].args.speed",
        "expected 0.4, got 0.5",
        "expected nothing, got {\"tool\":\"gantry.drive\"",
        "replies.gantry.position\n        the run called it, and it has no reply",
        "replies.gantry.positon\n        the run never called it",
        "0 ms  stop of gantry (run-end)",
        "0 passed, 1 failed",
    ]);
    let unclean = run_case(&home, &["$ nowhere.go"], json!({ "expect": {} }), &["--json"]).exited(1).json();
    assert_eq!(unclean["cases"][0]["differences"][0]["at"], "expect.errors[0]");
}

#[test]
fn an_endless_loop_is_given_up() {
    let loops =
        (0..12).map(|level| format!("{}foreach I{level} in [0,1,2,3,4,5,6,7,8,9]:", " ".repeat(level)));
    let ops: Vec<_> = loops.chain([format!("{}$set A = 1", " ".repeat(12))]).collect();
    let ops: Vec<_> = ops.iter().map(String::as_str).collect();
    run_case(&Home::new(), &ops, json!({ "expect": {} }), &["--timeout", "200ms"])
        .exited(1)
        .says(&["endless"]);
}

#[test]
fn a_bad_case_is_refused_with_its_place() {
    let replies = |replies: Value| json!({ "replies": { "gantry.drive": replies }, "expect": {} });
    for (case, place, cause) in [
        (json!({ "expect": { "call": [] } }), ":12: cases.it.expect.call", "did you mean calls?"),
        (json!({ "expect": { "stops": [{ "at_ms": 1 }] } }), ":14: cases.it.expect.stops[0].at_ms", "atMs?"),
        (json!({ "expect": { "errors": ["OpError"] } }), ":13: cases.it.expect.errors[0]", "expected a map"),
        (json!({ "inputs": { "SPED": 1 }, "expect": {} }), ":12: cases.it.inputs.SPED", "SPEED?"),
        (json!({ "expects": {} }), ":11: cases.it.expects", "unknown field"),
        (replies(json!([{ "afterMs": 1 }])), ":13: cases.it.replies.gantry.drive[0]", "exactly one of"),
        (
            replies(json!([{ "fromMs": 5, "result": 1 }])),
            ":12: cases.it.replies.gantry.drive",
            "before the first",
        ),
    ] {
        run_case(&Home::new(), &[DRIVE], case, &[]).exited(1).says(&[&format!("go.test.json{place}"), cause]);
    }
    Home::new().run(&["test"]).exited(66).says(&["no case"]);
}
