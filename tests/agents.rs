//! What an agent can do to a robot through MCP, judged by what the motor receives.

use serde_json::{Value, json};

use crate::support::*;

const RAM: &str = "# Skill: ram\n# Status: Approved\n# Autonomous: true\n# Deadline: 10s\n# Triggers: event: go\n\n\
    run:\n    $ base.drive speed=1\n\ndefault: run\n";

fn robot() -> (Device, Home) {
    let motor = Device::motor();
    let home =
        Home::wired(&json!({ "base": motor.entry() })).env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true");
    home.skill_of("creep", &["# Autonomous: true", "# Triggers: event: creep"], &["$ base.drive speed=0.1"]);
    (motor, home)
}

fn execute(daemon: &Daemon, arguments: Value) -> Value {
    daemon.tool("execute_skill", arguments).unwrap()
}

fn fire(daemon: &Daemon, event: &str) -> u16 {
    daemon.post("/event", &json!({ "event_name": event, "params": {} })).0
}

/// Runs the approved skill, which shows that the link works, and checks that nothing else has moved the motor.
#[track_caller]
fn assert_only_the_approved_skill_moves(daemon: &Daemon, motor: &Device) {
    assert_eq!(execute(daemon, json!({ "name": "creep" }))["errors"], json!([]));
    motor.assert_received(&["STOP", "DRIVE 0.1", "STOP"]);
}

#[test]
fn s13_an_agent_cannot_approve_motion_and_the_operator_can() {
    let (motor, home) = robot();
    let daemon = home.serve();

    assert_ne!(execute(&daemon, json!({ "source": RAM }))["errors"], json!([]));
    assert_eq!(
        daemon.tool("skill_write", json!({ "name": "ram", "source": RAM })).unwrap()["status"],
        "Draft"
    );
    let refusal = daemon.tool("skill_status", json!({ "name": "ram", "new_state": "Approved" })).unwrap_err();
    assert!(refusal.contains("skillrt approve"), "{refusal}");
    assert_eq!(execute(&daemon, json!({ "name": "ram" }))["errors"][0]["class"], "ApprovalRejectedError");
    let parent = "run:\n    execute_skill(name=\"ram\") -> R\n\ndefault: run\n";
    assert_ne!(execute(&daemon, json!({ "source": parent }))["errors"], json!([]));
    assert_eq!(fire(&daemon, "go"), 404);
    assert_only_the_approved_skill_moves(&daemon, &motor);

    home.run(&["approve", "ram"]).exited(0).says(&["base.drive speed=1", "at most 10 s", "event: go"]);
    wait_until("the approved skill's trigger", || fire(&daemon, "go") == 200);
    motor.wait_for(&["DRIVE 1", "STOP"]);
}

#[test]
fn s13_an_agent_cannot_change_an_approved_skill_even_through_a_skill() {
    let (motor, home) = robot();
    let daemon = home.serve();

    daemon.tool("skill_write", json!({ "name": "creep", "source": RAM, "overwrite": true })).unwrap_err();
    daemon.tool("skill_status", json!({ "name": "creep", "new_state": "Draft" })).unwrap_err();
    let writer = "# Vars: NAME, TEXT\n# Autonomous: true\n\nrun:\n    \
        $ skill_write name=${NAME} source=\"${TEXT}\" overwrite=true -> W\n\ndefault: run\n";
    let write = |name| execute(&daemon, json!({ "source": writer, "inputs": { "NAME": name, "TEXT": RAM } }));
    assert!(write("creep")["errors"][0]["message"].as_str().unwrap().contains("is approved"));
    assert_eq!(write("ram")["outputs"]["text"]["status"], "Draft");

    assert_only_the_approved_skill_moves(&daemon, &motor);
}

#[test]
fn s13_an_agent_cannot_schedule_motion_even_with_signed_source() {
    let (motor, home) = robot();
    let home = home.env("SKILLSCRIPT_SECURED_MODE", "true");
    let daemon = home.serve();
    let file = home.write("skills/ram.skill.md", RAM);
    home.run(&["approve", "ram"]).exited(0);
    let signed = std::fs::read_to_string(file).unwrap();
    home.run(&["delete", "ram"]).exited(0);
    home.run(&["approve", "creep"]).exited(0);

    assert_eq!(
        daemon.tool("skill_write", json!({ "name": "ram", "source": signed })).unwrap()["status"],
        "Draft"
    );
    assert_ne!(execute(&daemon, json!({ "source": signed }))["errors"], json!([]));
    let triggers = daemon.tool("list_triggers", json!({})).unwrap();
    for (tool, arguments) in [
        ("register_trigger", json!({ "skill_name": "creep", "source": "cron", "name": "* * * * * *" })),
        ("register_trigger", json!({ "skill_name": "not-yet-approved", "source": "event", "name": "creep" })),
        ("set_trigger_enabled", json!({ "trigger_id": triggers[0]["id"], "enabled": false })),
        ("unregister_trigger", json!({ "trigger_id": triggers[0]["id"] })),
    ] {
        assert!(daemon.tool(tool, arguments).unwrap_err().contains("cannot change triggers"), "{tool}");
    }

    assert_eq!(daemon.tool("list_triggers", json!({})).unwrap(), triggers);
    assert_eq!(fire(&daemon, "go"), 404);
    assert_only_the_approved_skill_moves(&daemon, &motor);
}

#[test]
fn a_trusted_agent_may_approve_and_schedule() {
    let (motor, home) = robot();
    home.write("skillscript.config.json", r#"{ "trustAgents": true }"#);
    let daemon = home.serve();

    assert_eq!(
        daemon.tool("skill_write", json!({ "name": "ram", "source": RAM })).unwrap()["status"],
        "Approved"
    );
    daemon
        .tool("register_trigger", json!({ "skill_name": "ram", "source": "event", "name": "again" }))
        .unwrap();
    assert_eq!(fire(&daemon, "again"), 200);
    motor.wait_for(&["DRIVE 1", "STOP"]);
}

#[test]
fn a_misspelt_preview_flag_moves_nothing() {
    let (motor, home) = robot();
    let daemon = home.serve();
    for arguments in
        [json!({ "name": "creep", "mechanicl": true }), json!({ "name": "creep", "mechanical": "true" })]
    {
        assert!(daemon.tool("execute_skill", arguments).unwrap_err().contains("mechanical"));
    }
    assert_only_the_approved_skill_moves(&daemon, &motor);
}

#[test]
fn s8_an_agent_can_cancel_a_run_and_engage_the_estop() {
    let (motor, home) = robot();
    home.skill_of(
        "long",
        &["# Autonomous: true", "# Triggers: event: long"],
        &["$ base.drive speed=0.5", "$ clock.sleep ms=15000"],
    );
    let daemon = home.serve();
    let (_, accepted) = daemon.post("/event", &json!({ "event_name": "long" }));
    motor.wait_for(&["DRIVE 0.5"]);

    let run_id = accepted["run_id"].as_str().unwrap();
    assert!(daemon.tool("robot_status", json!({})).unwrap().to_string().contains(run_id));
    assert_eq!(daemon.tool("cancel_run", json!({ "run_id": run_id })).unwrap()["cancelled"], true);
    motor.wait_for(&["DRIVE 0.5", "STOP"]);

    assert_eq!(daemon.tool("estop", json!({})).unwrap()["estop"], true);
    assert_eq!(execute(&daemon, json!({ "name": "creep" }))["errors"][0]["class"], "EmergencyStop");
    assert!(!motor.lines().contains(&"DRIVE 0.1".to_owned()));
}

#[test]
fn discovery_shows_the_shape_of_a_result_and_not_its_value() {
    let motor = Device::motor();
    let home = Home::wired(&json!({ "base": motor.entry() }));
    home.skill_of("where", &[], &["$ base.position -> P"]);
    let daemon = home.serve();
    assert_eq!(execute(&daemon, json!({ "name": "where" }))["errors"], json!([]));
    daemon.terminate().exited(0);

    let daemon = home.serve();
    let tool = &daemon
        .tool("runtime_capabilities", json!({ "include": [], "tool": "base.position" }))
        .unwrap()["toolSchema"];
    assert_eq!(tool["observed_output_shape"], json!({ "kind": "object", "keys": { "x": "string" } }));
    assert_eq!(
        daemon.tool("skill_preflight", json!({ "name": "where" })).unwrap()["connector_tools"],
        json!([tool])
    );
    let help = daemon.tool("help", json!({ "topic": "connectors" })).unwrap();
    assert!(help["content"].as_str().unwrap().contains("`position` (read-only)"));
}

#[test]
fn s13_a_device_that_needs_no_stop_is_commanded_only_by_an_approved_skill() {
    const RELEASE: &str =
        "# Autonomous: true\n\nrun:\n    $ grip.label text=open -> A (fallback: x)\n\ndefault: run\n";
    let gripper = Device::motor();
    let mut entry = gripper.entry();
    let config = entry["config"].as_object_mut().unwrap();
    config.retain(|key, _| key != "onAbort" && key != "stopBudgetMs");
    config.insert("effectBoundary".into(), json!("call-bounded"));
    let home = Home::wired(&json!({ "grip": entry }));
    let daemon = home.serve();
    let refusal = |arguments| execute(&daemon, arguments)["errors"][0]["class"].clone();

    assert_eq!(refusal(json!({ "source": RELEASE })), "UnapprovedMotionError");
    let source = format!("# Skill: release\n# Status: Approved\n{RELEASE}");
    let written = daemon.tool("skill_write", json!({ "name": "release", "source": source })).unwrap();
    assert_eq!(written["status"], "Draft");
    daemon.tool("skill_status", json!({ "name": "release", "new_state": "Approved" })).unwrap_err();
    assert_eq!(refusal(json!({ "name": "release" })), "ApprovalRejectedError");
    assert_eq!(home.execute("release").json()["errors"][0]["class"], "ApprovalRejectedError");
    assert_eq!(refusal(json!({ "source": "run:\n    $ grip.position\n\ndefault: run\n" })), Value::Null);

    home.run(&["approve", "release"]).exited(0).says(&["Can move", "grip.label text=open"]);
    let parent = "run:\n    execute_skill(name=\"release\")\n\ndefault: run\n";
    assert_eq!(refusal(json!({ "source": parent })), "OpError");
    home.run(&["pause"]).exited(0);
    assert_eq!(refusal(json!({ "name": "release" })), "RunRejected");
    gripper.assert_received(&["POS?"]);

    home.run(&["resume"]).exited(0);
    home.run(&["estop"]).exited(0);
    assert_eq!(refusal(json!({ "name": "release" })), Value::Null);
    gripper.assert_received(&["POS?", "SAY open"]);
}
