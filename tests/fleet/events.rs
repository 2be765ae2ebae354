//! Which events run, in what order, and what is said of the others.

use super::*;

on_both_brokers!(
    s12_a_burst_of_events_runs_in_order_and_each_is_accepted_before_it_finishes,
    s12_retained_expired_and_repeated_events_never_run_also_across_a_restart,
    a_plant_topic_fires_its_event_with_the_keys_that_the_skill_declares,
);

#[test]
fn an_event_is_accepted_and_then_reported_under_either_protocol() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::start();
        let (robot, fleet) =
            (Robot::online("r1", &broker, json!({ "protocol": protocol })), Dispatcher::on(&broker));
        let event = json!({ "event_name": "go", "id": "a", "params": { "SPEED": 0.25 }, "sender": "wms" });
        fleet.send("skillrt/groups/all/event", event);
        let finished = fleet.report("a", "finished");
        let accepted = json!({ "id": "a", "run_id": finished["run_id"], "state": "accepted", "version": 1 });
        assert_eq!(fleet.reports()[0], accepted);
        assert_eq!((&finished["outcome"], &finished["errors"]), (&json!("clean"), &json!([])));
        assert_eq!(finished["safety_stops"][0]["confirmed"], true);
        robot.motor.assert_received(&["STOP", "DRIVE 0.25", "STOP"]);
        assert_eq!(robot.status()["fleet"]["link"]["state"], "up");
    }
}

fn s12_a_burst_of_events_runs_in_order_and_each_is_accepted_before_it_finishes(broker: Broker) {
    let (robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    let ids: Vec<_> = (0..100).map(|number| format!("n{number}")).collect();
    for (id, topic) in ids.iter().zip([&robot.topic("event"), "skillrt/groups/all/event"].iter().cycle()) {
        fleet.send(topic, json!({ "event_name": "say", "id": id, "params": { "TEXT": id } }));
    }
    fleet.report("n99", "finished");
    assert_eq!(robot.commands(), ids.iter().map(|id| format!("SAY {id}")).collect::<Vec<_>>());
    let reports = fleet.reports();
    for id in &ids {
        let states: Vec<_> =
            reports.iter().filter(|report| report["id"] == *id).map(|it| &it["state"]).collect();
        assert_eq!(states, ["accepted", "finished"], "{id}");
    }
}

fn s12_retained_expired_and_repeated_events_never_run_also_across_a_restart(broker: Broker) {
    let (mut robot, fleet) = (Robot::on("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.retain(&broker, &robot.topic("event"), r#"{"event_name": "cruise", "id": "kept"}"#);
    robot.start_online(&broker);
    assert_eq!(fleet.report("kept", "rejected")["code"], "retained");
    fleet.send(
        &robot.topic("event"),
        json!({ "event_name": "cruise", "id": "old", "expires_at_ms": now_ms() - 1 }),
    );
    assert_eq!(fleet.report("old", "rejected")["code"], "expired");
    fleet.fire(&robot, "go", "once");
    fleet.fire(&robot, "go", "once");
    let first = fleet.report("once", "finished")["run_id"].clone();
    assert_eq!(fleet.report("once", "rejected")["run_id"], first);

    robot.daemon = None;
    fleet.fire(&robot, "cruise", "while-away");
    fleet.retain(&broker, "barrier", "the broker has dealt with that event");
    let fleet = Dispatcher::on(&broker);
    robot.start_online(&broker);
    fleet.fire(&robot, "go", "once");
    let repeat = fleet.report("once", "rejected");
    assert_eq!((&repeat["code"], &repeat["run_id"]), (&json!("duplicate"), &first));
    fleet.catch_up(&robot);
    assert_eq!(robot.commands(), ["DRIVE 0.5", "SAY last"]);
}

#[test]
fn s12_an_event_that_expires_while_it_waits_is_rejected_after_all() {
    let broker = Broker::start();
    let (robot, fleet) = (Robot::online("r1", &broker, json!({})), Dispatcher::on(&broker));
    fleet.fire(&robot, "cruise", "first");
    robot.motor.wait_for(&["DRIVE"]);
    let expiry = now_ms() + 2000;
    fleet.send(
        &robot.topic("event"),
        json!({ "event_name": "cruise", "id": "second", "expires_at_ms": expiry }),
    );
    wait_until("the expiry", || now_ms() > expiry);
    fleet.send(&robot.topic("cancel"), json!({ "id": "first" }));
    assert_eq!(fleet.report("second", "rejected")["code"], "expired");
    assert_eq!(robot.commands(), ["DRIVE 1"]);
}

#[test]
fn bad_messages_get_a_reason_and_leave_the_connection_and_the_estop_working() {
    let broker = Broker::start();
    let (mut robot, fleet) = (Robot::on("r1", &broker, json!({})), Dispatcher::on(&broker));
    let huge = json!({ "event_name": "go", "padding": "x".repeat(2 << 20) }).to_string();
    fleet.retain(&broker, "skillrt/groups/all/event", &huge);
    robot.start_online(&broker);
    let deep = format!(r#"{{"event_name": "go", "params": {{"SPEED": {}}}}}"#, "[".repeat(50_000));
    let cases: [(&str, &[u8], &str); 13] = [
        ("event", huge.as_bytes(), "maxFleetMessageBytes"),
        ("event", b"", "empty"),
        ("event", b"go", "not a JSON object"),
        ("event", br#"["go", {}, null, null]"#, "not a JSON object"),
        ("event", b"{\"event_name\": \"\xff\"}", "malformed"),
        ("event", deep.as_bytes(), "recursion"),
        ("event", br#"{"event_name": "go", "event_name": "cruise"}"#, "duplicate field"),
        ("event", br#"{"event_name": "go", "expiresAt": 5}"#, "expires_at_ms"),
        ("event", br#"{"event_name": "go", "expires_at_ms": "soon"}"#, "invalid type"),
        ("event", br#"{"event_name": "go", "params": {"SPED": 1}}"#, "SPED"),
        ("event", br#"{"event_name": "fly"}"#, "fly"),
        ("deploy", br#"{"name": "go"}"#, "source"),
        ("cancel", b"{}", "run_id"),
    ];
    let nth = |index: usize| wait_for("a rejection", || fleet.reports().get(index).cloned());
    assert_eq!(nth(0)["code"], "oversized");
    for (index, (kind, payload, phrase)) in cases.into_iter().enumerate() {
        fleet.0.publish(&robot.topic(kind), payload);
        let report = nth(index + 1);
        assert!(
            report["state"] == "rejected" && report["reason"].as_str().unwrap().contains(phrase),
            "{report}"
        );
    }
    fleet.0.publish(&robot.topic("event"), "\u{feff}{\"event_name\": \"cruise\"}\r\n");
    robot.motor.wait_for(&["DRIVE"]);
    fleet.0.publish(&robot.topic("estop"), huge);
    assert_eq!(fleet.report_where(|it| it["state"] == "finished")["safety_stops"][0]["reason"], "estop");
    assert_eq!(robot.commands(), ["DRIVE 1"]);
    assert_eq!(broker.log().matches("as skillrt-r1 ").count(), 1, "{}", broker.log());
}

fn a_plant_topic_fires_its_event_with_the_keys_that_the_skill_declares(broker: Broker) {
    let bound = json!([{ "topic": "plant/+/jam", "event": "say" }, { "topic": "plant/bell", "event": "go" }]);
    let mut robot = Robot::on("r1", &broker, json!({ "subscriptions": bound }));
    let fleet = Dispatcher::on(&broker);
    fleet.retain(&broker, "plant/1/jam", r#"{"TEXT": "stale"}"#);
    robot.start_online(&broker);
    fleet.0.publish("plant/bell", r#"{"SPEED": 0."#);
    fleet.send("plant/2/jam", json!({ "TEXT": "jammed", "id": 7, "celsius": 21 }));
    fleet.report_where(|report| report["state"] == "finished");
    fleet.0.publish("plant/bell", "ON");
    fleet.report_where(|report| report["skill_name"] == "go");
    assert_eq!(robot.commands(), ["SAY jammed", "DRIVE 0.5"]);
    assert_eq!(fleet.reports()[0]["code"], "malformed");
}

#[test]
fn a_skill_reads_the_topic_and_the_payload_that_fired_it() {
    let broker = Broker::start();
    let mut robot =
        Robot::on("r1", &broker, json!({ "subscriptions": [{ "topic": "plant/#", "event": "tell" }] }));
    let headers = ["# Autonomous: true", "# Overlap: queue", "# Triggers: event: tell"];
    let op = "$ base.label text=\"${EVENT.topic} ${EVENT.payload.bay|fallback:\"-\"} ${EVENT.payload|json}\"";
    robot.home.skill_of("tell", &headers, &[op]);
    robot.start_online(&broker);
    let fleet = Dispatcher::on(&broker);
    for payload in ["\u{feff}ON\r\n", "21.50", "[a, b]", r#"{"bay": 7}"#] {
        fleet.0.publish("plant/1", payload);
    }
    wait_until("four runs", || robot.commands().len() == 4);
    assert_eq!(
        robot.commands(),
        [
            r#"SAY plant/1 - "ON""#,
            "SAY plant/1 - 21.5",
            r#"SAY plant/1 - "[a, b]""#,
            r#"SAY plant/1 7 {"bay":7}"#
        ]
    );
}

#[test]
fn s10_a_fault_in_the_fleets_settings_stops_the_start_and_is_named() {
    for (more, phrase) in [
        (json!({ "onBrokerLost": "cancel" }), "onBrokerLost"),
        (json!({ "onBrokerLoss": "stop" }), "`finish` or `cancel`"),
        (json!({ "robotId": "hall/1" }), "fleet.robotId"),
        (json!({ "robotId": null }), "`robotId` is missing"),
        (json!({ "groups": ["#"] }), "fleet.groups"),
        (json!({ "subscriptions": [{ "topic": "#", "event": "go" }] }), "own topics"),
        (json!({ "password": "p" }), "`username`"),
    ] {
        let robot = Robot::new("r1", &format!("mqtt://127.0.0.1:{}", crate::support::free_port()), more);
        robot.home.run(&["serve", "--port", "0"]).exited(1).says(&["skillscript.config.json", phrase]);
    }
}
