//! `doctor` finds each fault, says how to fix it, and moves nothing.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::Value;

use super::*;

/// The one finding of this level about `subject` whose message holds `phrase`.
#[track_caller]
fn finding(report: &Value, level: &str, subject: &str, phrase: &str) -> Value {
    let is_it = |found: &&Value| {
        found["level"] == level
            && found["subject"] == subject
            && found["message"].as_str().unwrap().contains(phrase)
    };
    let found = report["findings"].as_array().unwrap().iter().find(is_it);
    found.unwrap_or_else(|| panic!("no {level} about {subject} says {phrase:?}: {report:#}")).clone()
}

#[track_caller]
fn cure(report: &Value, level: &str, subject: &str, phrase: &str) -> String {
    finding(report, level, subject, phrase)["cure"].as_str().unwrap().to_owned()
}

#[track_caller]
fn doctor(home: &Home, exit_code: i32) -> Value {
    home.run(&["doctor", "--json"]).exited(exit_code).json()
}

#[test]
fn a_healthy_device_is_sent_only_stops_and_reads_with_a_daemon_and_without() {
    let motor = Device::motor();
    let home = home_with(&motor).env("SKILLSCRIPT_SHELL_ALLOWLIST", "echo");
    let alone = doctor(&home, 0);
    let _daemon = home.serve();
    let served = doctor(&home, 0);
    finding(&served, "ok", "daemon", "process");
    for report in [alone, served] {
        finding(&report, "ok", "gantry", "drive speed=");
        finding(&report, "ok", "gantry", "if the runtime dies");
        finding(&report, "warning", "gantry", "if its link is cut");
        finding(&report, "warning", "shell", "S13");
    }
    home.run(&["doctor", "--strict"]).exited(1).says(&[
        "stop confirmed in",
        "no faults",
        "has sent it real stops",
    ]);
    motor.assert_received(&["STOP", "POS?"].repeat(3));
}

#[test]
fn a_run_that_is_driving_is_not_disturbed() {
    let motor = Device::motor();
    let home = home_with(&motor);
    let _jog = home.spawn(&["call", "gantry.drive", "speed=0.5", "--for", "18s"]);
    motor.wait_for(&["DRIVE"]);
    finding(&doctor(&home, 0), "warning", "gantry", "in use");
    motor.assert_received(&["STOP", "DRIVE 0.5"]);
}

#[test]
fn a_stop_that_is_slower_than_its_budget_or_unanswered_is_a_fault() {
    let slow = Device::answering(|line| {
        simulate_delay(Duration::from_millis(120));
        motor(line)
    });
    let deaf = Device::answering(|_| None);
    let [mut slow_entry, mut deaf_entry] = [slow.entry(), deaf.entry()];
    slow_entry["config"]["stopBudgetMs"] = json!(100);
    deaf_entry["config"]["stopBudgetMs"] = json!(100);
    let report = doctor(&Home::wired(&json!({ "slow": slow_entry, "deaf": deaf_entry })), 1);
    assert!(cure(&report, "fault", "slow", "too slow").contains("stopBudgetMs"));
    assert!(cure(&report, "fault", "deaf", "does not confirm").contains("skillrt monitor deaf"));
}

#[test]
fn a_port_that_may_not_be_opened_and_missing_real_time_rights_each_get_a_cure() {
    let motor = Device::motor();
    std::fs::set_permissions(motor.path(), std::fs::Permissions::from_mode(0o000)).unwrap();
    let report = doctor(&home_with(&motor).unprivileged(), 1);
    assert!(cure(&report, "fault", "gantry", "port").contains("dialout"), "{report:#}");
    assert!(cure(&report, "warning", "scheduling", "no real-time rights").contains("rtprio"));
}

#[test]
fn a_brokers_refusal_is_a_fault_and_its_welcome_announces_no_robot() {
    let broker = Broker::guarded(|_| "allow_anonymous false".to_owned());
    let (home, watcher) = (Home::new(), broker.watch("#"));
    let join = |port: u16| {
        let fleet = json!({ "url": format!("mqtt://127.0.0.1:{port}"), "robotId": "amr-1" });
        home.write("skillscript.config.json", json!({ "fleet": fleet }).to_string());
    };
    join(broker.guarded_port);
    assert!(cure(&doctor(&home, 1), "fault", "fleet", "").contains("password"));
    join(broker.port);
    finding(&doctor(&home, 0), "ok", "fleet", "lets this home in");
    assert!(watcher.messages().is_empty());
}

#[test]
fn s10_a_bad_setting_or_a_missing_ceiling_is_a_fault() {
    let (motor, home) = (Device::motor(), Home::new());
    home.write("connectors.json", json!({ "gantry": motor.entry() }).to_string());
    assert!(cure(&doctor(&home, 1), "fault", "ceiling", "").contains("maxDeadlineSeconds"));
    home.write("skillscript.config.json", r#"{ "maxDeadlineSecond": 5 }"#);
    assert!(cure(&doctor(&home, 1), "fault", "settings", "maxDeadlineSecond").contains("maxDeadlineSeconds"));
}

#[test]
fn latency_is_measured_with_no_port_opened() {
    let motor = Device::motor();
    let report = home_with(&motor).run(&["doctor", "--latency", "--samples", "20", "--json"]).json();
    let [p50, p99, max] = ["p50_ms", "p99_ms", "max_ms"].map(|key| report[key].as_f64().unwrap());
    assert!(report["samples"] == 20 && 0.0 < p50 && p50 <= p99 && p99 <= max, "{report}");
    motor.assert_received(&[]);
}
