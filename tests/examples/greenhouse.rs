//! The greenhouse, on the simulated broker. The whole 20 minutes are in its cases, on the virtual clock.

use std::time::SystemTime;

use super::*;

/// The greenhouse, and a client that hears all that goes through its broker.
fn greenhouse(home: Home) -> (Machine, Client) {
    let port = free_port();
    let house = Machine::start(home.env("BROKER_URL", &format!("mqtt://127.0.0.1:{port}")), "greenhouse");
    (house, Client::answering(port, "#", |_| None))
}

/// A time zone in which it is 06:00 after `seconds`.
fn zone_with_six_o_clock_in(seconds: u64) -> String {
    let ahead = (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + seconds - 6 * 3600) % 86_400;
    format!("TEST+{}:{:02}:{:02}", ahead / 3600, ahead / 60 % 60, ahead % 60)
}

#[track_caller]
fn wait_for_valves(house: &Machine, expected: &[&str]) {
    house.wait_for_changes("beds.power", expected);
    house.wait_for_changes("drip.state", expected);
}

#[test]
fn cron_opens_both_valves_at_six_and_they_stay_open_until_the_run_is_stopped() {
    let (house, wire) = greenhouse(Home::new().env("TZ", &zone_with_six_o_clock_in(6)));
    wait_for_valves(&house, &["ON"]);
    wire.wait_for(|it| (&*it.topic, &*it.payload) == ("cmnd/beds/POWER", "ON"));
    wire.wait_for(|it| {
        it.topic == "zigbee2mqtt/drip/set" && it.json() == json!({ "state": "ON", "on_time": 1500 })
    });
    observe_for(Duration::from_secs(2));
    wait_for_valves(&house, &["ON"]);

    house.ask("stop");
    wait_for_valves(&house, &["ON", "OFF"]);
    let trace = wait_for("the trace", || house.ask("fires water").get(0).cloned());
    assert_eq!(trace["trigger"]["source"], "cron");
    assert!(stops_of(&trace).as_array().unwrap().iter().all(|stop| stop[2] == true), "{trace}");
}

#[test]
fn wet_soil_gets_no_water_and_a_leak_closes_both_valves() {
    let (house, wire) = greenhouse(Home::new());
    house.ask("sim set soil.moisture=72");
    wait_until("the reading", || house.run("call soil.reading").stdout.contains("72"));
    house.run("execute water").exited(0).says(&["The soil is wet, at 72%"]);
    assert!(wire.messages().iter().all(|message| !message.payload.contains("ON")));

    house.ask("sim set soil.moisture=31");
    wait_until("the reading", || house.run("call soil.reading").stdout.contains("31"));
    let mut water = house.home.spawn(&["execute", "water"]);
    wait_for_valves(&house, &["ON"]);
    house.ask("sim set drip.status=water_leakage");
    water.wait().exited(1).says(&["water_leakage"]);
    wait_for_valves(&house, &["ON", "OFF"]);
}

#[test]
fn the_last_will_of_a_relay_ends_the_watering() {
    let (house, wire) = greenhouse(Home::new());
    let mut water = house.home.spawn(&["execute", "water"]);
    wait_for_valves(&house, &["ON"]);
    wire.retain("tele/beds/LWT", "Offline");
    water.wait().exited(1).says(&["Offline"]);
    house.wait_for_changes("drip.state", &["ON", "OFF"]);
}

#[test]
fn the_heater_runs_from_below_twelve_to_fifteen_degrees_each_time() {
    let (house, _) = greenhouse(Home::new());
    wait_until("the daemon to hear the sensor", || {
        house.ask("sim set heater.temperature=16");
        house.run("call heater.air").status.success()
    });
    let mut expected = Vec::new();
    for _ in 0..2 {
        for (temperatures, power) in [([11, 14], "ON"), ([16, 13], "OFF")] {
            expected.push(power);
            for temperature in temperatures {
                house.ask(&format!("sim set heater.temperature={temperature}"));
                observe_for(Duration::from_millis(300));
                house.wait_for_changes("heater.power", &expected);
            }
        }
        wait_until("the run to end", || house.runs().is_empty());
    }
}
