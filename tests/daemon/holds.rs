//! Whatever may be moving with no run waiting for it reaches the trace, the supervisor and `status`, once (S14).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const LONG_HOLD_MS: u64 = 60_000;

/// A belt that `go` leaves in a hold, and a supervisor that pages.
struct Conveyor {
    belt: Device,
    pager: Device,
    home: Home,
    is_deaf: Arc<AtomicBool>,
}

impl Conveyor {
    fn new(hold_ms: u64) -> Self {
        let is_deaf = Arc::new(AtomicBool::new(false));
        let deaf = Arc::clone(&is_deaf);
        let belt =
            Device::answering(move |line| motor(line).filter(|_| line != "STOP" || !deaf.load(SeqCst)));
        let (pager, mut entry) = (Device::motor(), belt.entry());
        entry["config"]["holdMs"] = json!(hold_ms);
        let home = wired(&json!({ "belt": entry, "pager": pager.entry() }))
            .env("SKILLSCRIPT_SUPERVISOR_SKILL", "page");
        let page = "$ pager.label text=\"${FAILED_SKILL} ${OUTCOME} ${TRIGGER}\"";
        home.skill_of("page", &[MOVES, "# Vars: FAILED_SKILL, OUTCOME, TRIGGER"], &[page]);
        home.skill_of("go", &[MOVES, "# Triggers: event: go"], &["$ belt.drive speed=1"]);
        home.skill_of("last", &["# Triggers: event: last"], &["$ json_parse { -> P"]);
        Self { belt, pager, home, is_deaf }
    }

    fn serve(&self) -> Process {
        let daemon = serve(&self.home);
        self.home.await_rest();
        daemon
    }

    /// Returns the id of the run.
    fn go(&self) -> String {
        ask(&self.home, &["event", "go", "--wait"])["run_id"].as_str().unwrap().to_owned()
    }

    fn actuator(&self) -> Value {
        status(&self.home)["connectors"][0]["actuator"].clone()
    }

    /// Waits for the record of an incident, and asserts that it has an uncertain effect.
    #[track_caller]
    fn incident(&self, source: &str) -> Value {
        let record = wait_for_fire(&self.home, |fire| fire["trigger"]["source"] == source);
        assert!(record["uncertain_effects"][0]["op"].as_str().unwrap().starts_with("belt"));
        record
    }

    /// Asserts the pages so far, by waiting for one more: alerts are delivered in order.
    #[track_caller]
    fn assert_paged(&self, expected: &[&str]) {
        self.home.run(&["event", "last", "--wait"]).exited(1);
        self.pager.wait_for(&["SAY last"]);
        assert_eq!(said(&self.pager), [expected, &["last errored event:last"]].concat());
    }
}

#[test]
fn s14_a_hold_whose_stop_is_not_confirmed_is_told_of_once() {
    let conveyor = Conveyor::new(100);
    let _daemon = conveyor.serve();
    conveyor.is_deaf.store(true, SeqCst);
    let run = conveyor.go();
    let record = conveyor.incident("hold");
    assert_eq!(stops_of(&record), json!([["belt", "run-end", false]]));
    assert_eq!(conveyor.actuator()["state"], "faulted");
    assert!(status(&conveyor.home)["faults"][0].as_str().unwrap().contains("did not confirm"));
    conveyor.pager.wait_for(&["SAY go", "STOP"]);
    conveyor.home.run(&["stop"]).exited(1);
    conveyor.assert_paged(&[&format!("go uncertain-effects hold:{run}")]);

    conveyor.is_deaf.store(false, SeqCst);
    conveyor.home.run(&["reconcile", record["trace_id"].as_str().unwrap(), "--note", "seen"]).exited(0);
    wait_until("the fault to clear", || status(&conveyor.home)["faults"] == json!([]));
}

#[test]
fn s14_a_link_that_is_lost_during_a_hold_is_told_of() {
    let mut conveyor = Conveyor::new(LONG_HOLD_MS);
    let _daemon = conveyor.serve();
    let run = conveyor.go();
    conveyor.belt.unplug();
    assert!(conveyor.incident("hold")["errors"][0]["message"].as_str().unwrap().contains("was lost"));
    conveyor.assert_paged(&[&format!("go uncertain-effects hold:{run}")]);
}

#[test]
fn s14_a_kill_during_a_hold_is_told_of_and_one_after_a_takeover_is_the_later_runs() {
    let conveyor = Conveyor::new(LONG_HOLD_MS);
    let daemon = conveyor.serve();
    let run = conveyor.go();
    end(daemon, Signal::SIGKILL);
    let daemon = conveyor.serve();
    assert_eq!(conveyor.incident("hold")["errors"][0]["class"], "RunInterrupted");
    wait_for_fire(&conveyor.home, |fire| fire["skill_name"] == "page");

    conveyor.home.skill_of(
        "more",
        &[MOVES, "# Triggers: event: more"],
        &["$ belt.drive speed=0.5", WAIT_LONG],
    );
    conveyor.go();
    ask(&conveyor.home, &["event", "more"]);
    conveyor.belt.wait_for(&["DRIVE 0.5"]);
    fires(&conveyor.home);
    end(daemon, Signal::SIGKILL);
    let _daemon = conveyor.serve();
    conveyor
        .assert_paged(&[&format!("go uncertain-effects hold:{run}"), "more uncertain-effects event:more"]);
}

#[test]
fn s14_a_cancel_ends_a_hold_and_a_hold_that_ends_well_leaves_no_record() {
    let conveyor = Conveyor::new(LONG_HOLD_MS);
    let daemon = conveyor.serve();
    for all in [true, false] {
        let run = conveyor.go();
        assert_eq!(
            (&conveyor.actuator()["state"], &conveyor.actuator()["owner"]),
            (&json!("held"), &json!(run))
        );
        let cancelled = ask(&conveyor.home, &["cancel", if all { "--all" } else { &run }]);
        assert_eq!(
            (&cancelled["cancelled"], &conveyor.actuator()["state"]),
            (&json!([run]), &json!("stopped"))
        );
    }
    conveyor.go();
    end(daemon, Signal::SIGTERM).exited(0);
    conveyor.belt.assert_received(&["STOP", "DRIVE 1", "STOP", "DRIVE 1", "STOP", "DRIVE 1", "STOP"]);
    assert_eq!(status(&conveyor.home)["faults"], json!([]));
    let _daemon = conveyor.serve();
    conveyor.assert_paged(&[]);
}

#[test]
fn s14_an_unconfirmed_stop_is_told_of_whoever_has_asked_for_it() {
    for (command, page) in [
        (&["stop"][..], "(runtime) uncertain-effects actuator:belt"),
        (&["estop"], "(runtime) uncertain-effects actuator:belt"),
        (&["call", "belt.drive", "speed=1"], "call uncertain-effects inline:"),
    ] {
        let conveyor = Conveyor::new(100);
        let _daemon = conveyor.serve();
        conveyor.is_deaf.store(true, SeqCst);
        conveyor.home.run(command).exited(1);
        if command == ["estop"] {
            // The pager is an actuator, so the e-stop refuses it, and the release does not start it (S8).
            let is_shown = || {
                status(&conveyor.home)["faults"]
                    .to_string()
                    .contains("of (runtime), which may be undelivered")
            };
            wait_until("the alert to show in status", is_shown);
            conveyor.home.run(&["estop", "--release"]);
            conveyor.assert_paged(&[]);
        } else {
            conveyor.pager.wait_for(&["SAY"]);
            conveyor.assert_paged(&[page]);
        }
    }
}
