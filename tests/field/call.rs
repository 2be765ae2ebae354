//! Jogging a device, and watching it: `call`, `monitor` and `status --watch`.

use std::time::Duration;

use serde_json::Value;

use super::*;

fn json_lines(process: &Process) -> Vec<Value> {
    process.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
fn s2_a_jog_moves_for_as_long_as_was_asked_and_is_stopped_and_traced() {
    let motor = Device::motor();
    let home = home_with(&motor);
    home.run(&["call", "gantry.drive", "speed=0.25", "--for", "2s"]).exited(0).says(&["confirmed"]);
    motor.assert_received(&["STOP", "DRIVE 0.25", "STOP"]);
    let moved = motor.wait_for(&["DRIVE", "STOP"]).at - motor.wait_for(&["DRIVE"]).at;
    assert!(moved >= Duration::from_secs(2), "{moved:?}");
    home.run(&["trace", "call"]).exited(0).says(&["gantry.drive speed=0.25", "clean"]);
    home.run(&["call", "gantry.position"]).exited(0).says(&["1.5"]);
}

#[test]
fn s1_a_jog_is_cut_at_the_ceiling() {
    let motor = Device::motor();
    let home = home_with(&motor).env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "2");
    let result = home.run(&["call", "gantry.drive", "speed=1", "--for", "600s", "--json"]).exited(1).json();
    assert_eq!(stops_of(&result), json!([["gantry", "deadline", true]]));
    motor.assert_received(&["STOP", "DRIVE 1", "STOP"]);
}

#[test]
fn s11_a_calls_words_stay_data_and_a_bad_one_moves_nothing() {
    let motor = Device::motor();
    let home = home_with(&motor);
    home.run(&["call", "gantry.drive", "speed=2"]).exited(1).says(&["speed"]);
    home.run(&["call", "gantry.label", "text=a\nDRIVE 1"]).exited(1);
    home.run(&["call", "gantry.position\n    $ gantry.drive speed=1"]).exited(64).says(&["not a name"]);
    home.run(&["call", "gantri.drive", "speed=1"]).exited(1).says(&["did you mean gantry?"]);
    home.run(&["estop"]).exited(0);
    home.run(&["call", "gantry.drive", "speed=1"]).exited(1).says(&["e-stop"]);
    motor.assert_received(&["STOP"]);

    home.run(&["estop", "--release"]).exited(0);
    let text = r#"" ${ARGS} {{secret.KEY}} -> X"#;
    home.run(&["call", "gantry.label", &format!("text={text}")]).exited(0);
    motor.assert_received(&["STOP", &format!("SAY {text}"), "STOP"]);
}

#[test]
fn s13_in_secured_mode_a_jog_needs_the_operators_key() {
    let motor = Device::motor();
    let home = home_with(&motor).env("SKILLSCRIPT_SECURED_MODE", "true");
    let jog = ["call", "gantry.drive", "speed=0.5"];
    home.run(&jog).exited(1).says(&["private key"]);
    motor.assert_received(&[]);
    home.run(&["init"]).exited(0);
    home.run(&jog).exited(0);
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn monitor_shows_both_ways_in_order_with_a_daemon_and_without() {
    for has_daemon in [true, false] {
        let motor = Device::motor();
        let home = home_with(&motor);
        let _daemon = has_daemon.then(|| home.serve());
        let mut monitor = home.spawn(&["monitor", "gantry", "--json"]);
        wait_until("the monitor to start", || !monitor.stdout().is_empty());
        home.run(&["call", "gantry.drive", "speed=0.5"]).exited(0);
        let seen = wait_for("the stop's answer", || {
            let traffic = json_lines(&monitor).into_iter().filter(|line| line["text"].is_string());
            let seen = traffic.map(|line| format!("{} {}", line["direction"], line["text"]));
            let seen: Vec<_> = seen.skip_while(|line| !line.contains("DRIVE")).collect();
            (seen.len() >= 4).then_some(seen)
        });
        let expected =
            [r#""sent" "DRIVE 0.5"#, r#""received" "OK"#, r#""sent" "STOP"#, r#""received" "STOPPED"#];
        assert!(seen.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{seen:#?}");
        monitor.signal(Signal::SIGINT);
        monitor.wait();
    }
}

#[test]
fn a_watched_status_follows_the_estop_and_outlasts_the_daemon() {
    let motor = Device::motor();
    let home = home_with(&motor);
    let (daemon, watch) = (home.serve(), home.spawn(&["status", "--watch", "--json"]));
    let shows =
        |what, is_it: fn(&Value) -> bool| wait_until(what, || json_lines(&watch).last().is_some_and(is_it));
    shows("the daemon", |status| status["process"].is_object() && status["estop"] == false);
    home.run(&["estop"]).exited(0);
    shows("the e-stop", |status| status["estop"] == true);
    daemon.terminate();
    shows("the daemon's end", |status| status["process"].is_null() && status["estop"] == true);
}

#[test]
fn s11_a_limit_that_is_edited_beside_a_monitor_is_not_passed_over() {
    let motor = Device::motor();
    let home = home_with(&motor);
    let monitor = home.spawn(&["monitor", "gantry"]);
    wait_until("the monitor to start", || !monitor.stdout().is_empty());
    let mut entry = motor.entry();
    entry["config"]["tools"]["drive"]["args"]["speed"]["maximum"] = json!(0.1);
    home.write("connectors.json", json!({ "gantry": entry }).to_string());
    home.run(&["call", "gantry.drive", "speed=0.9"]).exited(1).says(&["settings have changed"]);
    motor.assert_received(&["STOP"]);
}
