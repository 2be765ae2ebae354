//! The handler hears of each unattended failure once, whatever becomes of it or of the daemon (S9).

use super::*;

/// A home whose handler, once added, pages on the device `pager`.
pub(super) fn supervised(motor: &Device, pager: &Device) -> Home {
    wired(&json!({ "motor": motor.entry(), "pager": pager.entry() }))
        .env("SKILLSCRIPT_SUPERVISOR_SKILL", "page")
}

pub(super) fn add_handler(home: &Home, then: &[&str]) {
    let page = "$ pager.label text=\"${TRACE_ID} ${FAILED_SKILL} ${OUTCOME} ${TRIGGER}\"";
    home.skill_of(
        "page",
        &[MOVES, "# Vars: TRACE_ID, FAILED_SKILL, OUTCOME, TRIGGER"],
        &[&[page], then].concat(),
    );
}

const FAIL: &str = "$ json_parse { -> P";

/// Fires an event whose run fails, and returns the page that is due for it.
fn fail(home: &Home) -> String {
    home.skill_of("wobble", &["# Triggers: event: wobble"], &[FAIL]);
    let run = home.run(&["event", "wobble", "--wait", "--json"]).exited(1).json();
    format!("{} wobble errored event:wobble", run["run_id"].as_str().unwrap())
}

/// Asserts that the pages so far are `expected`, by waiting for one more: alerts are delivered in order.
#[track_caller]
fn assert_paged(home: &Home, pager: &Device, expected: &[String]) {
    let last = fail(home);
    pager.wait_for(&[&format!("SAY {last}")]);
    assert_eq!(said(pager), [expected, &[last]].concat());
}

#[test]
fn s9_a_slow_handler_hears_of_each_unattended_failure_once_and_of_nothing_else() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    add_handler(&home, &["$ clock.sleep ms=200"]);
    home.skill_of("fine", &["# Triggers: event: fine"], &["emit(text=\"ok\")"]);
    home.skill_of("slow", &["# Triggers: event: slow", "# Deadline: 20ms"], &[WAIT_LONG]);
    let daemon = serve(&home);
    let mut expected = vec![fail(&home), fail(&home), fail(&home)];
    ask(&home, &["event", "fine", "--wait"]);
    home.execute("wobble").exited(1);
    let slow = ask(&home, &["event", "slow"]);
    expected.push(format!("{} slow deadline-exceeded event:slow", slow["run_id"].as_str().unwrap()));
    pager.wait_for(&[&format!("SAY {}", expected[3])]);

    end(daemon, Signal::SIGKILL);
    let _daemon = serve(&home);
    assert_paged(&home, &pager, &expected);
}

#[test]
fn s9_alerts_wait_for_a_missing_handler_even_across_a_restart() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    let daemon = serve(&home);
    let expected = [fail(&home), fail(&home)];
    assert!(status(&home)["faults"][0].as_str().unwrap().contains("no skill is named \"page\""));
    end(daemon, Signal::SIGTERM).exited(0);
    let _daemon = serve(&home);
    add_handler(&home, &[]);
    pager.wait_for(&["SAY", "SAY"]);
    assert_paged(&home, &pager, &expected);
    assert_eq!(status(&home)["faults"], json!([]));
}

#[test]
fn the_handlers_own_failure_is_never_routed() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    add_handler(&home, &[FAIL]);
    let _daemon = serve(&home);
    let expected = [fail(&home)];
    wait_for_fire(&home, |fire| fire["skill_name"] == "page" && fire["errors"] != json!([]));
    assert_paged(&home, &pager, &expected);
}

#[test]
fn s9_a_run_that_a_shutdown_cuts_and_a_triggered_skill_that_does_not_compile_are_heard_of() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager).env("SKILLSCRIPT_TRACE_MODE", "off");
    add_handler(&home, &[]);
    home.skill_of("idle", &["# Triggers: event: idle"], &[WAIT_LONG]);
    let daemon = serve(&home);
    let idle = ask(&home, &["event", "idle"]);
    wait_until("the run to start", || status(&home)["runs"][0]["state"] == "running");
    end(daemon, Signal::SIGTERM).exited(0);
    let _daemon = serve(&home);
    home.skill_of("typo", &["# Triggers: event: typo"], &["emit(text=\"${NOPE}\")"]);
    home.run(&["event", "typo"]).exited(1).says(&["typo cannot run", "NOPE"]);
    let typo = wait_for_fire(&home, |fire| fire["errors"][0]["class"] == "TriggerBroken");
    let pages = [
        format!("{} idle errored event:idle", idle["run_id"].as_str().unwrap()),
        format!("{} typo errored skills:typo.skill.md", typo["trace_id"].as_str().unwrap()),
    ];
    assert_paged(&home, &pager, &pages);
}

#[test]
fn the_daemon_does_not_start_with_a_supervisor_that_would_be_blind() {
    let home = Home::new().env("SKILLSCRIPT_SUPERVISOR_SKILL", "page");
    home.write("traces", "a file where the folder should be");
    home.run(&["serve", "--port", "0"]).exited(1).says(&["supervisorSkill", "traces cannot be stored"]);
}

#[test]
fn the_starter_handler_works() {
    let home = Home::new().env("SKILLSCRIPT_SUPERVISOR_SKILL", "on-failure");
    home.run(&["init"]).exited(0);
    let _daemon = serve(&home);
    fail(&home);
    let alert = wait_for_fire(&home, |fire| fire["skill_name"] == "on-failure");
    assert_eq!(alert["errors"], json!([]));
    assert!(
        alert["emissions"][0]
            .as_str()
            .unwrap()
            .starts_with("wobble, started by event:wobble, ended with errored.")
    );
}

#[track_caller]
fn wait_for_fault(home: &Home, words: &str) {
    wait_until(words, || status(home)["faults"].to_string().contains(words));
}

#[test]
fn s8_releasing_the_estop_does_not_start_a_handler_that_moves() {
    let (motor, pager) = (Device::motor(), Device::motor());
    let home = supervised(&motor, &pager);
    add_handler(&home, &[]);
    let _daemon = serve(&home);
    ask(&home, &["estop"]);
    fail(&home);
    wait_for_fault(&home, "may be undelivered, and is not sent again");
    ask(&home, &["estop", "--release"]);
    assert_paged(&home, &pager, &[]);
}

#[test]
fn s9_a_handler_that_only_stops_gets_its_alert_again_and_one_that_commands_does_not() {
    let (motor, gripper) = (Device::motor(), Device::motor());
    let mut entry = gripper.entry();
    let config = entry["config"].as_object_mut().unwrap();
    config.retain(|key, _| {
        !["onAbort", "keepalive", "stopBudgetMs", "acceptNoCrashStop"].contains(&key.as_str())
    });
    config.insert("effectBoundary".into(), json!("call-bounded"));
    let home =
        wired(&json!({ "motor": motor.entry(), "pager": entry })).env("SKILLSCRIPT_SUPERVISOR_SKILL", "page");
    home.skill_of("page", &[], &["$ motor.stop", FAIL]);
    let _daemon = serve(&home);
    let expected = [fail(&home)];
    wait_for_fault(&home, "will be sent again");
    add_handler(&home, &[FAIL]);
    wait_for_fault(&home, "is not sent again");
    add_handler(&home, &[]);
    assert_paged(&home, &gripper, &expected);
}
