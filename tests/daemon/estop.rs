//! The e-stop stops, latches, and resumes nothing (S8).

use super::*;

#[track_caller]
fn assert_cannot_arm(home: &Home) {
    assert_eq!(home.execute("drive").exited(1).json()["errors"][0]["class"], "EmergencyStop");
}

#[test]
fn s8_the_estop_survives_a_restart_and_its_release_resumes_nothing() {
    let device = Device::motor();
    let home = home_with(&device);
    home.skill_of("look", &[], &["$ motor.position -> P"]);
    let daemon = serve(&home);
    let run = ask(&home, &["event", "drive"]);
    device.wait_for(&["DRIVE"]);
    assert_eq!(ask(&home, &["estop"])["connectors"][0]["actuator"]["state"], "stopped");
    let trace = wait_for_fire(&home, |fire| fire["trace_id"] == run["run_id"]);
    assert_eq!(trace["safety_stops"][0]["reason"], "estop");

    end(daemon, Signal::SIGKILL);
    let _daemon = serve(&home);
    assert_eq!(status(&home)["estop"], true);
    assert_cannot_arm(&home);
    home.execute("look").exited(0);
    ask(&home, &["estop", "--release"]);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP", "POS?"]);

    ask(&home, &["event", "drive", "--input", "SPEED=0.1"]);
    device.wait_for(&["DRIVE 0.1"]);
}

#[test]
fn s8_a_run_that_was_waiting_does_not_arm_after_the_release() {
    let device = Device::motor();
    let home = one_run_at_a_time(home_with(&device));
    home.skill_of("idle", &["# Triggers: event: idle"], &[WAIT_LONG]);
    let _daemon = serve(&home);
    let (blocker, waiting) = (ask(&home, &["event", "idle"]), ask(&home, &["event", "drive"]));
    ask(&home, &["estop"]);
    ask(&home, &["estop", "--release"]);
    ask(&home, &["cancel", blocker["run_id"].as_str().unwrap()]);
    let trace = wait_for_fire(&home, |fire| fire["trace_id"] == waiting["run_id"]);
    assert_eq!(trace["errors"][0]["class"], "EmergencyStop");
    device.assert_received(&["STOP"]);
}

#[test]
fn s8_the_estop_reaches_a_plain_execute_even_if_the_settings_have_been_broken_since() {
    let device = Device::motor();
    let home = home_with(&device);
    let mut run = home.spawn(&["execute", "drive", "--json"]);
    device.wait_for(&["DRIVE"]);
    let config = home.write("skillscript.config.json", "{ oops");
    home.run(&["estop"]).exited(0);
    assert_eq!(run.wait().exited(1).json()["errors"][0]["class"], "EmergencyStop");
    std::fs::remove_file(config).unwrap();
    assert_cannot_arm(&home);
    device.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s8_with_nothing_running_the_estop_opens_the_ports_to_stop_them_and_needs_no_ceiling() {
    let device = Device::motor();
    let home = Home::new();
    home.write("connectors.json", json!({ "motor": device.entry() }).to_string());
    home.run(&["estop"]).exited(0).says(&["motor", "stopped"]);
    device.assert_received(&["STOP"]);
    assert_eq!(status(&home)["estop"], true);
    ask(&home, &["estop", "--release"]);
    assert_eq!(status(&home)["estop"], false);
}

#[test]
fn s8_an_estop_that_cannot_be_carried_out_still_latches_and_says_so() {
    let mut device = Device::motor();
    let home = home_with(&device);
    device.unplug();
    home.run(&["estop"]).exited(1).says(&["unknown", "down"]);
    ask(&home, &["estop", "--release"]);
    let config = home.write("skillscript.config.json", "");
    home.run(&["estop"]).exited(1).says(&["latched", "not known to have stopped"]);
    std::fs::remove_file(config).unwrap();
    assert_eq!(status(&home)["estop"], true);
}

#[test]
fn s8_a_latch_that_a_power_cut_has_emptied_is_engaged() {
    let device = Device::motor();
    let home = home_with(&device);
    home.write("state/estop", "");
    assert_cannot_arm(&home);
    device.assert_received(&["STOP"]);
}

#[test]
fn s8_a_release_that_was_held_up_undoes_no_later_estop_or_pause() {
    let device = Device::motor();
    let home = home_with(&device);
    let _daemon = serve(&home);
    let connect = || Client::connect(&skillrt_host::home::Home::new(home.path())).unwrap().unwrap();
    for (lift, hold, state) in
        [(Request::ReleaseEstop, "estop", "estop"), (Request::Resume, "pause", "paused")]
    {
        let mut early = connect();
        early.role().unwrap();
        home.run(&[hold]).exited(0);
        assert!(early.ask(&lift, drop).unwrap_err().to_string().contains("again meanwhile"));
        assert_eq!(status(&home)[state], true);
    }
}

#[test]
fn s14_an_actuator_that_was_wired_after_the_start_is_stopped_and_the_changed_file_is_named() {
    let (device, added) = (Device::motor(), Device::motor());
    let home = Home::wired(&json!({ "motor": device.entry() }));
    let _daemon = serve(&home);
    let wire = |connectors: Value| home.write("connectors.json", connectors.to_string());

    let service = json!({ "class": "RestConnector", "config": {
        "baseUrl": "http://127.0.0.1:1", "endpoints": { "get": { "method": "GET", "path": "/" } },
    } });
    wire(json!({ "_note": "no actuator has changed", "motor": device.entry(), "far": service }));
    home.run(&["stop"]).exited(0);
    assert_eq!(status(&home)["faults"], json!([]));

    wire(json!({ "motor": device.entry(), "lift": added.entry() }));
    for order in ["stop", "estop"] {
        let before = [&device, &added].map(|device| device.lines().len());
        home.run(&[order]).exited(1).says(&["connectors.json has changed", "for lift"]);
        assert!(device.lines().len() > before[0] && added.lines().len() > before[1], "{order}");
    }
    assert!(added.lines().iter().all(|line| line == "STOP"));
    assert_eq!(status(&home)["estop"], true);
    home.run(&["status"]).says(&["connectors.json has changed"]);

    wire(json!({ "motor": added.entry() }));
    home.run(&["estop"]).exited(1).says(&["for motor"]);
    wire(json!({ "motor": device.entry() }));
    home.run(&["estop"]).exited(0);
}
