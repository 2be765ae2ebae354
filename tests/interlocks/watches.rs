//! Watches, judged by what the skills that they fire send.

use super::*;

const ON_OPENING: [&str; 3] = [MOVES, "# Triggers: event: opened", "# Vars: closed"];
const ANNOUNCE: &str = "$ motor.label text=\"${closed} ${EVENT.topic} ${EVENT.payload.closed}\"";
const ANNOUNCED: &str = "SAY false cell.door false";

/// A cell whose door has a watch, and no interlock. `changes` are laid over the watch.
fn watched(kind: Kind, changes: Value) -> Cell {
    let cell = Cell::new(kind, json!({}));
    let mut watch = json!({ "read": "cell.door", "when": "closed == false", "event": "opened" });
    if kind == Kind::Polled {
        watch["everyMs"] = json!(20);
    }
    watch.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    cell.home.write("skillscript.config.json", format!("{:#}", json!({ "watches": { "door": watch } })));
    cell.home.skill_of("announce", &ON_OPENING, &[ANNOUNCE]);
    cell
}

fn status(cell: &Cell) -> Value {
    cell.home.run(&["status", "--json"]).json()
}

#[track_caller]
fn await_state(cell: &Cell, state: &str) {
    wait_until(state, || status(cell)["watches"][0]["state"] == state);
}

#[track_caller]
fn await_fault(cell: &Cell, cause: &str) {
    wait_until(cause, || status(cell)["faults"].to_string().contains(cause));
}

#[test]
fn a_watch_fires_once_for_each_change_and_hands_the_skill_its_reading() {
    for kind in Kind::ALL {
        let cell = watched(kind, json!({}));
        let _daemon = cell.home.serve();
        await_state(&cell, "ready");
        cell.door.open();
        cell.motor.wait_for(&[ANNOUNCED, "STOP"]);
        observe_for(QUIET);
        cell.home.run(&["status"]).says(&["WATCH", "fired", "closed = false"]);
        cell.door.close();
        await_state(&cell, "ready");
        cell.door.open();
        cell.motor.assert_received(&["STOP", ANNOUNCED, "STOP", ANNOUNCED, "STOP"]);
    }
}

#[test]
fn a_condition_that_still_holds_fires_after_a_pause_and_not_after_an_estop() {
    let cell = watched(Kind::Polled, json!({}));
    let _daemon = cell.home.serve();
    cell.home.run(&["pause"]).exited(0);
    cell.door.open();
    wait_until("the reading", || status(&cell)["watches"][0]["reading"] == "closed = false");
    observe_for(QUIET);
    cell.motor.assert_received(&["STOP"]);
    cell.home.run(&["resume"]).exited(0);
    cell.motor.wait_for(&[ANNOUNCED, "STOP"]);

    cell.door.close();
    await_state(&cell, "ready");
    cell.home.run(&["estop"]).exited(0);
    cell.door.open();
    await_state(&cell, "fired");
    wait_until("the run to end", || status(&cell)["runs"] == json!([]));
    cell.home.run(&["estop", "--release"]).exited(0);
    observe_for(QUIET);
    assert_eq!(cell.motor.lines().iter().filter(|line| *line == ANNOUNCED).count(), 1);
}

#[test]
fn an_event_that_no_skill_takes_is_a_fault_and_is_fired_again_once_one_does() {
    let cell = watched(Kind::Polled, json!({ "event": "ajar" }));
    let daemon = cell.home.serve();
    await_fault(&cell, "the watch `door` can start no run: no approved skill");
    cell.door.open();
    await_log(&daemon, "was rejected", 1);
    cell.home.skill_of("late", &[MOVES, "# Triggers: event: ajar"], &[DRIVE]);
    cell.motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    assert_eq!(status(&cell)["faults"], json!([]));
}

#[test]
fn a_sensor_that_sends_junk_or_is_lost_is_a_fault_and_fires_nothing() {
    for kind in Kind::POLLED_AND_PUSHED {
        let cell = watched(kind, json!({ "when": "closed < 1" }));
        let _daemon = cell.home.serve();
        await_fault(&cell, "the readings of `cell.door` cannot be used");
        cell.door.set(Some("1"));
        await_state(&cell, "ready");
        assert_eq!(status(&cell)["faults"], json!([]));
        if kind == Kind::Polled {
            cell.door.set(None);
            await_fault(&cell, "it has not answered");
            cell.door.set(Some("1"));
            await_state(&cell, "ready");
        }
        cell.door.disconnect();
        await_fault(&cell, "`cell.door` cannot be read");
        await_state(&cell, "unread");
        cell.motor.assert_received(&["STOP"]);
    }
}

#[test]
fn a_retained_message_fires_nothing() {
    let (motor, broker) = (Device::motor(), Broker::start());
    let sensor = broker.watch("door");
    sensor.retain("door", r#"{"closed":false}"#);
    wait_until("the broker to have it", || !sensor.messages().is_empty());
    let config = json!({ "url": broker.url(), "tools": { "door": { "subscribe": "door" } } });
    let home = Home::wired(
        &json!({ "motor": motor.entry(), "cell": { "class": "MqttConnector", "config": config } }),
    );
    let watch = json!({ "read": "cell.door", "when": "closed == false", "event": "opened" });
    home.write("skillscript.config.json", json!({ "watches": { "door": watch } }).to_string());
    home.skill_of("announce", &ON_OPENING, &[ANNOUNCE]);
    let _daemon = home.serve();
    home.run(&["call", "cell.door"]).exited(0).says(&["false"]);
    observe_for(QUIET);
    motor.assert_received(&["STOP"]);
    sensor.publish("door", r#"{"closed":false}"#);
    motor.wait_for(&[ANNOUNCED]);
}

#[test]
fn a_mistake_in_a_watch_stops_the_start_and_is_named() {
    for (kind, changes, cause) in [
        (Kind::Polled, json!({ "read": "cell.dor" }), "watches.door.read: `cell` has no tool `dor`"),
        (Kind::Polled, json!({ "read": "motor.drive" }), "`motor.drive` is not read-only"),
        (Kind::Polled, json!({ "rearm": "clossed == true" }), "did you mean closed?"),
        (Kind::Polled, json!({ "when": "closed ==" }), "is not a condition"),
        (Kind::Polled, json!({ "evnt": "opened" }), "did you mean event?"),
        (Kind::Polled, json!({ "event": " " }), "the name is empty"),
        (Kind::Streamed, json!({ "everyMs": 100 }), "is never polled"),
    ] {
        let cell = watched(kind, changes);
        cell.home.run(&["serve", "--port", "0"]).exited(1).says(&[cause]);
        assert_eq!(cell.motor.lines(), [""; 0]);
    }
}
