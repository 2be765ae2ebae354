//! Cron and events start what they should, in order, and nothing stale (S12).

use skillrt_host::contracts::store::SkillStore;
use skillrt_host::store::SqliteSkillStore;

use super::*;

/// A skill that says its `TAG` on the device.
fn add_announcer(home: &Home, headers: &[&str], then: &[&str]) {
    let headers = [&[MOVES, "# Vars: TAG=tick"], headers].concat();
    home.skill_of("announce", &headers, &[&["$ motor.label text=\"${TAG}\""], then].concat());
}

#[track_caller]
fn announce(home: &Home, tag: &str) -> Output {
    home.run(&["event", "announce", "--json", "--id", tag, "--input", &format!("TAG={tag}")])
}

#[test]
fn s12_cron_fires_on_its_instants_and_never_twice_across_restarts() {
    let home = Home::new();
    home.skill("tick", "# Triggers: cron: * * * * * *\n\ntick\n");
    for _ in 0..3 {
        let before = fires(&home).len();
        let daemon = serve(&home);
        wait_until("another fire", || fires(&home).len() > before);
        end(daemon, Signal::SIGTERM).exited(0);
    }
    let instants: Vec<u64> =
        fires(&home).iter().map(|fire| fire["trigger"]["fired_at_ms"].as_u64().unwrap()).collect();
    assert!(instants.iter().all(|instant| instant % 1000 == 0), "{instants:?}");
    assert!(instants.is_sorted_by(|later, earlier| later > earlier), "{instants:?}");
}

#[test]
fn a_skill_saved_under_a_running_daemon_gets_its_triggers_even_in_a_new_folder() {
    let home = Home::new();
    std::fs::remove_dir(home.path().join("skills")).unwrap();
    let _daemon = serve(&home);
    for text in ["first", "second"] {
        home.skill("tick", &format!("# Triggers: cron: * * * * * *\n\n{text}\n"));
        wait_for_fire(&home, |fire| fire["outputs"]["text"] == text);
    }
}

#[test]
fn a_skill_in_sqlite_fires_once_another_process_has_signed_it() {
    let home = Home::new().env("SKILLSCRIPT_SECURED_MODE", "true");
    home.write("connectors.json", r#"{ "substrate": { "skill_store": "sqlite" } }"#);
    let store = SqliteSkillStore::new(home.path().join("skills/skills.db"));
    store
        .save("tick", "# Skill: tick\n# Status: Draft\n# Triggers: cron: * * * * * *\n\ntick\n", None)
        .unwrap();
    let _daemon = serve(&home);
    home.run(&["approve", "tick"]).exited(0);
    wait_for_fire(&home, |fire| fire["outputs"]["text"] == "tick");
}

#[test]
fn a_run_keeps_the_body_that_it_was_admitted_with() {
    let device = Device::motor();
    let home = one_run_at_a_time(home_with(&device));
    add_announcer(&home, &["# Triggers: event: announce", "# Overlap: queue"], &[]);
    let _daemon = serve(&home);
    let blocker = ask(&home, &["event", "drive"]);
    announce(&home, "a").exited(0);
    add_announcer(
        &home,
        &["# Triggers: event: announce", "# Overlap: queue"],
        &["$ motor.label text=\"edited\""],
    );
    announce(&home, "b").exited(0);
    ask(&home, &["cancel", blocker["run_id"].as_str().unwrap()]);
    device.wait_for(&["SAY edited"]);
    assert_eq!(said(&device), ["a", "b", "edited"]);
}

#[test]
fn s12_events_that_run_in_parallel_start_in_the_order_in_which_they_arrived() {
    let device = Device::motor();
    let mut entry = device.entry();
    let tool = &mut entry["config"]["tools"]["label"];
    *tool = json!({ "send": tool["send"], "args": tool["args"], "readOnly": true });
    let home = wired(&json!({ "motor": entry })).env("SKILLSCRIPT_MAX_START_DELAY_MS", "60000");
    add_announcer(&home, &["# Triggers: event: announce"], &[]);
    let _daemon = serve(&home);
    let tags: Vec<String> = (0..200).map(|number| format!("n{number}")).collect();
    tags.iter().for_each(|tag| drop(send(&home, tagged("announce", tag)).unwrap()));
    wait_until("every event to run", || said(&device).len() == tags.len());
    assert_eq!(said(&device), tags);
}

#[test]
fn s12_an_event_id_runs_once_even_across_a_kill() {
    let device = Device::motor();
    let home = home_with(&device);
    add_announcer(&home, &["# Triggers: event: announce"], &[WAIT_LONG]);
    let daemon = serve(&home);
    let first = announce(&home, "order-17").exited(0).json();
    device.wait_for(&["SAY order-17"]);
    let repeat = json!({ "run_id": first["run_id"], "duplicate": true });
    assert_eq!(announce(&home, "order-17").exited(0).json(), repeat);
    end(daemon, Signal::SIGKILL);
    let _daemon = serve(&home);
    assert_eq!(announce(&home, "order-17").exited(0).json(), repeat);
    assert_eq!(said(&device), ["order-17"]);
}

#[test]
fn s12_an_event_that_expires_on_arrival_or_in_the_queue_never_runs() {
    let device = Device::motor();
    let home = one_run_at_a_time(home_with(&device));
    add_announcer(&home, &["# Triggers: event: announce"], &[]);
    let _daemon = serve(&home);
    let blocker = ask(&home, &["event", "drive"]);
    let now_ms = || jiff::Timestamp::now().as_millisecond().unsigned_abs();
    let expiring = |expiry| send(&home, Event { expires_at_ms: Some(expiry), ..tagged("announce", "stale") });
    assert_eq!(expiring(now_ms()), None);
    let expiry = now_ms() + 2000;
    assert!(expiring(expiry).is_some());
    wait_until("the event to expire", || now_ms() > expiry);
    ask(&home, &["cancel", blocker["run_id"].as_str().unwrap()]);
    wait_for_runs(&home, 0);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn a_skill_that_moves_skips_an_overlapping_trigger_and_records_that() {
    let device = Device::motor();
    let home = home_with(&device);
    add_announcer(&home, &["# Triggers: event: announce"], &[WAIT_LONG]);
    let _daemon = serve(&home);
    announce(&home, "a").exited(0);
    announce(&home, "b").exited(1).says(&["still running"]);
    wait_for_fire(&home, |fire| fire["state"] == "skipped");
    ask(&home, &["cancel", "--all"]);
    assert_eq!(
        announce(&home, "b").exited(0).json()["duplicate"],
        false,
        "an id that was turned away is free"
    );
}

#[test]
fn restart_stops_the_old_run_before_the_new_one_commands() {
    let device = Device::motor();
    let home = home_with(&device);
    add_announcer(&home, &["# Triggers: event: announce", "# Overlap: restart"], &[WAIT_LONG]);
    let _daemon = serve(&home);
    announce(&home, "a").exited(0);
    device.wait_for(&["SAY a"]);
    announce(&home, "b").exited(0);
    device.assert_received(&["STOP", "SAY a", "STOP", "SAY b"]);
}

#[test]
fn s12_a_full_queue_refuses_and_a_run_that_waited_too_long_never_starts() {
    let device = Device::motor();
    let home = home_with(&device)
        .env("SKILLSCRIPT_MAX_CONCURRENT_RUNS", "1")
        .env("SKILLSCRIPT_MAX_WAITING_RUNS", "1");
    let home = home.env("SKILLSCRIPT_MAX_START_DELAY_MS", "3000");
    add_announcer(&home, &["# Triggers: event: announce", "# Overlap: queue"], &[]);
    let _daemon = serve(&home);
    ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE"]);
    announce(&home, "late").exited(0);
    announce(&home, "extra").exited(1).says(&["maxWaitingRuns"]);
    wait_for_fire(&home, |fire| {
        fire["reason"].as_str().is_some_and(|reason| reason.contains("maxStartDelayMs"))
    });
    ask(&home, &["cancel", "--all"]);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn a_pause_holds_cron_and_events_across_a_restart_but_not_the_operator() {
    let device = Device::motor();
    let home = home_with(&device);
    add_announcer(&home, &["# Triggers: cron: * * * * * *"], &[]);
    ask(&home, &["pause"]);
    end(serve(&home), Signal::SIGKILL);
    let _daemon = serve(&home);
    home.run(&["event", "drive"]).exited(1).says(&["paused"]);
    wait_for_fire(&home, |fire| fire["state"] == "skipped" && fire["trigger"]["source"] == "cron");
    home.run(&["execute", "announce", "--input", "TAG=jog"]).exited(0);
    assert_eq!(said(&device), ["jog"]);
    ask(&home, &["resume"]);
    device.wait_for(&["SAY tick"]);
}

#[test]
fn an_event_needs_an_approved_skill_and_only_its_variables() {
    let home = Home::new();
    home.skill("dock", "# Triggers: event: Dock\n# Vars: BAY, SPEED=1\n\n${BAY} at ${SPEED}\n");
    home.write("skills/lift.skill.md", "# Skill: lift\n# Status: Draft\n# Triggers: event: lift\n\nup\n");
    let _daemon = serve(&home);
    home.run(&["event", "DOCK", "--input", "BAY=2", "--wait"]).exited(0).says(&["2 at 1"]);
    home.run(&["event", "dock", "--input", "BAT=2"])
        .exited(1)
        .says(&["missing: [BAY]", "not declared: [BAT]"]);
    home.run(&["event", "lift"]).exited(1).says(&["no approved skill"]);
}
