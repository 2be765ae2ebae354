//! Brokers that lack something.

use super::*;

#[test]
fn a_broker_that_hangs_up_on_version_5_gets_the_setting_named_and_an_estop_all_the_same() {
    let broker = Broker::nats();
    let mut mistaken = Robot::new("r1", &broker.url(), json!({}));
    mistaken.start();
    let reason = mistaken.until_down();
    assert!(reason.contains("set `protocol` to") && reason.contains("\"3.1.1\""), "{reason}");
    let robot = Robot::online("r2", &broker, json!({}));
    operate_from(&mistaken.home, "estop").exited(0);
    assert_eq!(robot.status()["estop"], true);
}

#[test]
fn a_broker_with_no_retain_or_no_qos_1_has_its_lack_named() {
    for (setting, lack) in [("retain_available false", "retain"), ("max_qos 0", "QoS 1")] {
        let broker = Broker::guarded(|_| format!("allow_anonymous true\n{setting}"));
        for protocol in ["5", "3.1.1"] {
            let url = format!("mqtt://127.0.0.1:{}", broker.guarded_port);
            let mut robot = Robot::new("r1", &url, json!({ "protocol": protocol }));
            robot.home.run(&["doctor"]).exited(1).says(&[lack]);
            robot.start();
            let reason = robot.until_down();
            assert!(reason.contains(lack) && reason.contains("the will"), "{reason}");
        }
    }
}

#[test]
fn a_connector_on_a_broker_with_no_qos_1_is_told_of_its_setting() {
    let broker = Broker::guarded(|_| "allow_anonymous true\nmax_qos 0".to_owned());
    for protocol in ["5", "3.1.1"] {
        let home = Home::wired(&json!({ "arm": { "class": "MqttConnector", "config": {
            "url": format!("mqtt://127.0.0.1:{}", broker.guarded_port), "protocol": protocol,
            "onAbort": { "topic": "arm/cmd", "payload": "stop" },
            "tools": { "go": { "topic": "arm/cmd", "payload": "go" } },
        } } }));
        home.run(&["doctor"]).exited(1).says(&["QoS", "`qos`"]);
    }
}

#[test]
fn doctor_gives_the_wills_delay_with_or_without_a_daemon() {
    let broker = Broker::start();
    let mut robot = Robot::on("r1", &broker, json!({ "pingMs": 30_000 }));
    robot.home.run(&["doctor"]).says(&["45s"]);
    robot.start_online(&broker);
    robot.home.run(&["doctor"]).says(&["45s"]);
}

#[test]
fn s14_an_estop_that_the_broker_cannot_retain_is_sent_and_fails() {
    let broker = Broker::guarded(|_| "retain_available false".to_owned());
    let answer = json!({ "to": "estop", "actuators": {}, "latched": true }).to_string();
    let answer = move |_: &Message| Some(("skillrt/robots/r1/answers".to_owned(), answer.clone()));
    let _robot = Client::answering(broker.port, "skillrt/robots/r1/estop", answer);
    at_once(["5", "3.1.1"], |protocol| {
        let estop = operate_from(
            &Home::new(),
            &format!("estop --retain --robot r1 --url {} --protocol {protocol}", broker.url()),
        );
        estop.exited(1).says(&["stopped", "not retained"]);
    });
}

/// RabbitMQ sends no retained message to a wildcard filter. To the desk, that is a robot that has left no status.
#[test]
fn s14_a_new_desk_on_a_broker_that_lists_no_robots_does_not_vouch_for_the_fleet() {
    let (broker, desk) = (Broker::start(), Home::new());
    let answer = json!({ "to": "estop", "actuators": { "base": "stopped" }, "latched": true }).to_string();
    let answer = move |_: &Message| Some(("skillrt/robots/r1/answers".to_owned(), answer.clone()));
    let _robot = Client::answering(broker.port, "skillrt/groups/all/estop", answer);
    let estop = || operate_from(&desk, &format!("estop --url {}", broker.url()));
    estop().exited(69).says(&["base stopped", "does not list its robots"]);
    estop().exited(69).says(&["base stopped", "no complete roster"]);
    operate_from(&desk, &format!("list --timeout 1s --url {}", broker.url()));
    estop().exited(0);
}
