//! Sensors that fail, and the links on which a sensor can be.

use skillrt_sim::Simulator;

use super::*;

/// Asserts that `fail` stops a moving motor, for this cause.
#[track_caller]
fn assert_trips(cell: &Cell, fail: impl FnOnce(), cause: &str) {
    let mut run = cell.drive();
    fail();
    assert_eq!(stops_of(&assert_tripped(run.wait(), cause)), json!([["motor", "interlock", true]]));
    cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s16_silence_is_a_trip() {
    for kind in Kind::ALL {
        let cell = Cell::new(kind, json!({}));
        assert_trips(&cell, || cell.door.set(None), "no new reading for 1500 ms");
    }
}

#[test]
fn s16_junk_is_a_trip() {
    for (kind, junk) in Kind::ALL.into_iter().flat_map(|kind| [(kind, "tr#e"), (kind, "null")]) {
        let cell = Cell::new(kind, json!({}));
        assert_trips(&cell, || cell.door.set(Some(junk)), junk);
    }
}

#[test]
fn s16_the_shortest_flap_is_a_trip() {
    for kind in [Kind::Streamed, Kind::Published] {
        let cell = Cell::new(kind, json!({}));
        assert_trips(&cell, || cell.door.flap(), "closed = false");
    }
}

#[test]
fn s16_a_lost_link_is_a_trip_at_once_which_clears_when_the_link_is_back() {
    for kind in Kind::ALL {
        let cell = Cell::new(kind, json!({ "maxAgeMs": 60_000 }));
        let daemon = cell.home.serve();
        assert_trips(&cell, || cell.door.disconnect(), "the link to its sensor was lost");
        cell.door.reconnect();
        await_log(&daemon, "is clear", 1);
        cell.home.execute("nudge").exited(0);
    }
}

#[test]
fn s16_a_sensor_that_was_never_there_blocks_the_motor() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = Cell::new(kind, json!({}));
        cell.door.disconnect();
        assert_tripped(cell.home.execute("nudge"), "has given no reading");
        cell.motor.assert_received(&["STOP"]);
    }
}

#[test]
fn s16_a_retained_value_counts_only_until_changed_and_only_while_the_link_is_up() {
    let (motor, mut broker) = (Device::motor(), Broker::start());
    let door = broker.watch("door");
    door.retain("door", r#"{"closed":true}"#);
    door.wait_for(|_| true);
    let sensor = json!({ "url": broker.url(), "tools": { "door": { "subscribe": "door" } } });
    let connectors =
        json!({ "motor": motor.entry(), "cell": { "class": "MqttConnector", "config": sensor } });
    assert_tripped(
        home_with(&connectors, &door_interlock(json!({}))).execute("nudge"),
        "has given no reading",
    );

    let home = home_with(&connectors, &door_interlock(json!({ "maxAgeMs": "until-changed" })));
    let mut run = home.spawn(&["execute", "drive", "--json"]);
    motor.wait_for(&["DRIVE"]);
    observe_for(MAX_AGE + QUIET);
    motor.assert_received(&["STOP", "DRIVE 0.5"]);
    broker.kill();
    assert_tripped(run.wait(), "the link to its sensor was lost");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s16_until_changed_takes_a_garbled_line_for_a_change_that_it_has_missed() {
    let (motor, switch) = (Device::motor(), Device::answering(|_| None));
    let tools = json!({ "door": { "expect": "^DOOR (?<closed>[01])$", "readOnly": true }, "tick": { "expect": "^TICK", "readOnly": true } });
    let sensor = json!({ "class": "SerialConnector", "config": { "path": switch.path(), "tools": tools } });
    let interlock = door_interlock(json!({ "maxAgeMs": "until-changed", "onTrip": "wait", "clearMs": 0 }));
    let mut entry = motor.entry();
    entry["config"]["tools"]["drive"]["resumable"] = json!(true);
    let home = home_with(&json!({ "motor": entry, "cell": sensor }), &interlock);
    let run = home.spawn(&["execute", "drive"]);
    wait_until("the motor to move", || {
        switch.send("DOOR 1\n");
        motor.lines().contains(&"DRIVE 0.5".to_owned())
    });
    switch.send("TICK\n");
    motor.assert_received(&["STOP", "DRIVE 0.5"]);
    switch.send("DO#R 0\n");
    await_log(&run, "\"DO#R 0\" fits no pattern", 1);
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    switch.send("#\nDOOR 1\n");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5"]);
}

#[test]
fn s16_the_shipped_robot_waits_for_an_obstacle_that_it_senses_on_its_own_link() {
    let robot = Simulator::start().unwrap();
    let mut connectors: Value =
        serde_json::from_str(include_str!("../../config/starter/connectors.json")).unwrap();
    let config = connectors["base"]["config"].as_object_mut().unwrap();
    config.extend(
        [("path", json!(robot.path())), ("leaseMs", json!(2000)), ("stopBudgetMs", json!(1000))]
            .map(|(key, value)| (key.to_owned(), value)),
    );
    let interlock = door_interlock(json!({
        "read": "base.obstacle", "require": "range > 1", "blocks": ["base"], "onTrip": "wait", "clearMs": 50, "everyMs": 20,
    }));
    let home = home_with(&connectors, &interlock);
    home.skill_of("drive", &[MOVES], &["$ base.drive speed=0.1", WAIT_LONG]);
    let _run = home.spawn(&["execute", "drive"]);
    wait_until("the robot to move", || !robot.body().state().is_at_rest());
    robot.body().put_obstacle(0.5);
    wait_until("the robot to stop", || robot.body().state().is_at_rest());
    robot.body().remove_obstacle();
    wait_until("the robot to go on", || !robot.body().state().is_at_rest());
}

#[cfg(feature = "web")]
#[test]
fn s16_a_service_is_a_sensor_too() {
    /// An MCP server whose one tool gives the file `$1`, and which exits once that is gone.
    const SERVER: &str = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} || continue
  closed=$(< "$1") || exit
  echo '{"id":'$id',"result":{"tools":[{"name":"door","annotations":{"readOnlyHint":true}}],"structuredContent":{"closed":'$closed'}}}'
done"#;
    let (motor, folder) = (Device::motor(), tempfile::TempDir::new().unwrap());
    let [state, next] = ["state", "next"].map(|name| folder.path().join(name));
    let set =
        |closed: &str| std::fs::write(&next, closed).and_then(|()| std::fs::rename(&next, &state)).unwrap();
    let config = json!({ "command": "bash", "args": ["-c", SERVER, "server", state], "framing": "newline" });
    let connectors =
        json!({ "motor": motor.entry(), "cell": { "class": "RemoteMcpConnector", "config": config } });
    set("true");
    let misspelt = home_with(&connectors, &door_interlock(json!({ "read": "cell.dor" })));
    misspelt.execute("nudge").exited(1).says(&["`cell` has no tool `dor`"]);

    let home = home_with(&connectors, &door_interlock(json!({ "everyMs": 50 })));
    let mut run = home.spawn(&["execute", "drive", "--json"]);
    motor.wait_for(&["DRIVE"]);
    set("false");
    assert_tripped(run.wait(), "closed = false");

    set("true");
    let mut run = home.spawn(&["execute", "drive", "--json"]);
    motor.wait_for(&["DRIVE", "DRIVE"]);
    std::fs::remove_file(&state).unwrap();
    assert_tripped(run.wait(), "the link to its sensor was lost");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s16_a_value_that_has_waited_while_the_runtime_was_frozen_is_not_fresh() {
    for kind in [Kind::Streamed, Kind::Published] {
        let cell = Cell::new(kind, json!({ "onTrip": "wait", "clearMs": 0, "maxAgeMs": 500 }));
        let run = cell.drive();
        cell.door.open();
        cell.motor.wait_for(&["DRIVE", "STOP"]);
        cell.door.set(None);
        observe_for(QUIET);
        run.signal(Signal::SIGSTOP);
        cell.door.close();
        cell.door.set(None);
        observe_for(Duration::from_millis(600));
        run.signal(Signal::SIGCONT);
        observe_for(QUIET);
        cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
        cell.door.close();
        cell.motor.wait_for(&["DRIVE", "STOP", "DRIVE"]);
    }
}
