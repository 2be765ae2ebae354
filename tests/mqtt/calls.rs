//! Commands, their answers, and sensors.

use super::*;
use crate::support::{Output, Process, Relay, simulate_delay};

/// Publishes `payload` as a sensor would, until `run` ends.
fn stream(sensor: &Client, mut run: Process, mut payload: impl FnMut() -> String) -> Output {
    poll(|| {
        sensor.publish("arm/force", payload());
        run.has_exited().then_some(())
    });
    run.wait()
}

fn sensor_home(broker_url: &str, force: Value) -> Home {
    let home = home_with(broker_url, json!({ "onAbort": null, "tools": { "force": force } }));
    home.skill_of("feel", &[], &["$ arm.force -> F", "emit(text=\"${F.newtons}\")"]);
    home
}

#[test]
fn until_follows_a_sensor_while_the_arm_moves() {
    let broker = Broker::start();
    let (arm, home) = (arm(&broker), home_with(&broker.url(), json!({})));
    home.skill_of(
        "press",
        &[],
        &[MOVE, "$ arm.force until=\"newtons > 5\" every=5ms -> F", "emit(text=\"${F.newtons}\")"],
    );

    let force = || json!({ "newtons": if arm.messages().iter().any(is_move) { 9 } else { 0 } }).to_string();
    let output = stream(&arm, home.spawn(&["execute", "press", "--json"]), force);
    assert_eq!(output.exited(0).json()["transcript"], json!(["9"]));
    assert_told(&arm, STOP_MOVE_STOP);
}

#[test]
fn a_reading_older_than_its_limit_is_an_error() {
    let broker = Broker::start();
    let (arm, home) = (arm(&broker), home_with(&broker.url(), json!({})));
    home.skill_of("feel", &[], &["$ arm.force -> F", "$ clock.sleep ms=1500", "$ arm.force -> F"]);

    let mut run = home.spawn(&["execute", "feel"]);
    arm.wait_for(|_| true);
    arm.publish("arm/force", "3");
    run.wait().exited(1).says(&["ms old", "maxAgeMs"]);
}

#[test]
fn a_retained_reading_counts_only_where_age_does_not_matter() {
    let broker = Broker::start();
    let sensor = broker.watch("arm/force");
    sensor.retain("arm/force", r#"{"newtons": 4}"#);
    sensor.wait_for(|_| true);

    let ageless = sensor_home(&broker.url(), json!({ "subscribe": "arm/+" }));
    assert_eq!(ageless.execute("feel").exited(0).json()["transcript"], json!(["4"]));
    let fresh = sensor_home(&broker.url(), json!({ "subscribe": "arm/+", "maxAgeMs": 1000 }));
    fresh.execute("feel").exited(1).says(&["retained"]);
}

#[test]
fn an_oversized_retained_message_is_an_error_and_causes_no_reconnect() {
    let broker = Broker::start();
    let (sensor, relay) = (broker.watch("arm/force"), Relay::to(broker.port));
    sensor.retain("arm/force", vec![b'9'; 2 << 20]);
    sensor.wait_for(|_| true);
    let home = sensor_home(&relay.url(), json!({ "subscribe": "arm/force" }));
    let _daemon = home.serve();

    home.execute("feel").exited(1).says(&["over the limit of 262144"]);
    sensor.publish("arm/force", r#"{"newtons": 4}"#);
    crate::support::wait_until("the next reading", || home.execute("feel").status.success());
    assert_eq!(relay.connections(), 1);
}

#[test]
fn without_expect_the_brokers_acknowledgement_ends_the_call() {
    let broker = Broker::start();
    let args = json!({ "lamp": { "type": "string" }, "on": { "type": "boolean", "default": true } });
    let tools = json!({ "light": { "topic": "lamps/{lamp}", "args": args } });
    let home = home_with(
        &broker.url(),
        json!({ "onAbort": { "topic": "lamps/all", "payload": "off" }, "tools": tools }),
    );
    home.skill_of("light", &["# Vars: LAMP"], &["$ arm.light lamp=${LAMP} approved=\"test\""]);
    let light = |lamp: &str| home.run(&["execute", "light", "--json", "--input", &format!("LAMP={lamp}")]);

    light("red").exited(1).says(&["no device is subscribed"]);
    let lamps = broker.watch("#");
    assert_eq!(stops_of(&light("red").exited(0).json()), json!([["arm", "run-end", null]]));
    light("red/admin").exited(1).says(&["argument `lamp`"]);
    let mut lit = lamps.messages();
    lit.retain(|message| message.topic != "lamps/all");
    assert_eq!(lit.len(), 1);
    assert_eq!((&*lit[0].topic, lit[0].json()), ("lamps/red", json!({ "lamp": "red", "on": true })));
}

#[test]
fn a_read_can_ask_and_be_answered_on_a_topic_that_its_arguments_choose() {
    let broker = Broker::start();
    let _scales = Client::answering(broker.port, "scale/+/get", |request| {
        let payload = if request.topic.contains("broken") { "fault: overload" } else { "12.5" };
        Some((request.topic.replace("get", "is"), payload.to_owned()))
    });
    let weigh = json!({ "topic": "scale/{id}/get", "expect": { "topic": "scale/{id}/is", "error": "^fault" },
                        "args": { "id": { "type": "string" } }, "readOnly": true });
    let home = home_with(&broker.url(), json!({ "onAbort": null, "tools": { "weigh": weigh } }));
    home.skill_of(
        "weigh",
        &[],
        &["$ arm.weigh id=left -> W", "emit(text=\"${W}\")", "$ arm.weigh id=broken -> W"],
    );

    let result = home.execute("weigh").exited(1).says(&["fault: overload"]).json();
    assert_eq!(result["transcript"], json!(["12.5"]));
}

#[test]
fn s10_a_bad_entry_is_named_with_its_cure() {
    let echoing_stop =
        json!({ "topic": "arm", "payload": "stop", "expect": { "topic": "arm", "match": "stop" } });
    for (changes, place, cure) in [
        (json!({ "url": "127.0.0.1:1883" }), "arm.config.url", "mqtt://HOST:PORT"),
        (json!({ "qos": 2 }), "arm.config.qos", "write 0 or 1"),
        (json!({ "protocol": 4 }), "arm.config.protocol", "3.1.1"),
        (json!({ "caFile": "ca.pem" }), "arm.config", "TLS"),
        (json!({ "onAbort": { "topic": "arm/#" } }), "arm.config.onAbort.topic", "wildcard"),
        (json!({ "onAbort": { "topic": "arm/cmd", "qos": 0 } }), "arm.config.onAbort.qos", "overtake `move`"),
        (json!({ "onAbort": echoing_stop }), "arm.config.onAbort.expect", "confirm itself"),
        (json!({ "tools": { "go": { "topic": "a", "payload": ["{x}"] } } }), "tools.go.payload", "{x}"),
        (json!({ "tools": { "go": {} } }), "arm.config.tools.go", "`topic` and `subscribe`"),
    ] {
        let home = home_with(&format!("mqtt://127.0.0.1:{}", crate::support::free_port()), changes);
        home.skill_of("reach", &[], &[MOVE]);
        assert!(!home.execute("reach").says(&["connectors.json", place, cure]).status.success());
    }
}

#[test]
fn a_sensor_that_has_only_a_retained_value_fails_after_its_age_limit_and_says_why() {
    let broker = Broker::start();
    let sensor = broker.watch("arm/force");
    sensor.retain("arm/force", r#"{"newtons": 4}"#);
    sensor.wait_for(|_| true);
    let home = sensor_home(&broker.url(), json!({ "subscribe": "arm/force", "maxAgeMs": 500 }));
    let _daemon = home.serve();
    for _ in 0..2 {
        home.execute("feel").exited(1).says(&["only a retained message", "maxAgeMs"]);
    }
    let slow = sensor_home(&broker.url(), json!({ "subscribe": "arm/force", "maxAgeMs": 3_600_000 }));
    slow.run(&["call", "arm.force", "timeout=2s"]).exited(1).says(&["retained, so its age is unknown"]);
}

#[test]
fn a_fault_message_ends_the_run_and_is_quoted() {
    let broker = Broker::start();
    let fault = json!({ "topic": "arm/alarm", "match": "overload" });
    let (arm, home) = (arm(&broker), home_with(&broker.url(), json!({ "fault": fault })));
    home.skill_of("reach", &[], &[MOVE, LONG_SLEEP]);

    let mut run = home.spawn(&["execute", "reach", "--json"]);
    arm.wait_for(is_move);
    ["all is well", "overload on joint 2"].into_iter().for_each(|text| arm.publish("arm/alarm", text));
    run.wait().exited(1).says(&["DeviceFault", "overload on joint 2"]);
    assert_told(&arm, STOP_MOVE_STOP);
}

#[test]
fn s6_two_unanswered_keepalives_are_a_lost_link() {
    let broker = Broker::start();
    let keepalive = json!({ "topic": "arm/cmd", "payload": { "do": "feed" }, "everyMs": 50, "expect": { "topic": "arm/alive" } });
    let (arm, home) = (arm(&broker), home_with(&broker.url(), json!({ "keepalive": keepalive })));
    home.skill_of("reach", &[], &[MOVE, LONG_SLEEP]);

    let result = home.execute("reach").exited(1).says(&["two keepalives"]).json();
    assert_eq!(stops_of(&result), json!([["arm", "link-lost", true]]));
    assert_told(&arm, &["stop", "move", "feed", "stop"]);
}

#[test]
fn doctor_gives_the_budget_that_a_slow_valve_needs_and_the_wills_delay() {
    let broker = Broker::start();
    let mut busy_until = std::time::Instant::now();
    // It acts on one order at a time, and drops those that come meanwhile.
    let _valve = Client::answering(broker.port, "arm/cmd", move |command| {
        (std::time::Instant::now() >= busy_until).then_some(())?;
        simulate_delay(Duration::from_millis(600));
        busy_until = std::time::Instant::now() + Duration::from_millis(50);
        answer(command)
    });
    let home = home_with(&broker.url(), json!({ "stopBudgetMs": 100 }));
    home.run(&["doctor"]).exited(1).says(&["raise its stopBudgetMs to 1", "the will after 3s"]);
}

#[test]
fn s15_an_empty_message_is_no_reading_and_the_arm_stops() {
    let broker = Broker::start();
    let mut config = super::arm_config(&broker.url());
    config["tools"]["state"] = json!({ "subscribe": "arm/phase" });
    let (arm, home) = (arm(&broker), home_with(&broker.url(), config));
    home.skill_of("reach", &[], &[MOVE, "$ arm.state until=\"value != moving\" timeout=30s"]);
    let sensor = broker.watch("arm/phase");
    sensor.retain("arm/phase", "moving");
    sensor.wait_for(|_| true);

    let mut run = home.spawn(&["execute", "reach", "--json"]);
    arm.wait_for(is_move);
    sensor.retain("arm/phase", "");
    run.wait().exited(1).says(&["maxBlindMs", "is empty, and so is no reading"]);
    assert_told(&arm, STOP_MOVE_STOP);
}
