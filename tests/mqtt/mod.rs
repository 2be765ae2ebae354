//! The MQTT connector against a real Mosquitto, watched from a second client.

mod access;
mod calls;
mod stops;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Broker, Client, Home, Message, observe_for, poll, stops_of};

const MOVE: &str = "$ arm.move joint=elbow angle=1.5 approved=\"test\"";
const LONG_SLEEP: &str = "$ clock.sleep ms=60000";
/// The opening stop, one command, and its stop.
const STOP_MOVE_STOP: &[&str] = &["stop", "move", "stop"];

/// The `config` of an arm that takes its stop on its command topic.
fn arm_config(url: &str) -> Value {
    json!({
        "url": url,
        "onAbort": { "topic": "arm/cmd", "payload": { "do": "stop", "epoch": "{epoch}" },
                     "expect": { "topic": "arm/state", "match": "stopped" } },
        "stopBudgetMs": 1000,
        "tools": {
            "move": { "topic": "arm/cmd",
                      "payload": { "do": "move", "joint": "{joint}", "angle": "{angle}", "epoch": "{epoch}" },
                      "expect": { "topic": "arm/state", "match": "moving" },
                      "args": { "joint": { "type": "string" }, "angle": { "type": "number" } } },
            "force": { "subscribe": "arm/force", "maxAgeMs": 1000, "readOnly": true },
        },
    })
}

/// A home in which `arm` is that arm, with `changes` to the top level of its `config`.
fn home_with(url: &str, changes: Value) -> Home {
    let mut config = arm_config(url);
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Home::wired(&json!({ "arm": { "class": "MqttConnector", "config": config } }))
}

/// How a healthy arm answers.
fn answer(command: &Message) -> Option<(String, String)> {
    let state = match command.json()["do"].as_str()? {
        "stop" => "stopped",
        "move" => "moving",
        _ => return None,
    };
    Some(("arm/state".to_owned(), json!({ "state": state }).to_string()))
}

fn arm(broker: &Broker) -> Client {
    Client::answering(broker.port, "arm/cmd", answer)
}

fn is_move(command: &Message) -> bool {
    command.json()["do"] == "move"
}

/// Waits until the arm has been told just `expected`. Only a stop or a keepalive that is repeated counts once.
#[track_caller]
fn assert_told(arm: &Client, expected: &[&str]) {
    let told = || {
        let mut orders: Vec<Value> =
            arm.messages().iter().map(|command| command.json()["do"].take()).collect();
        orders.dedup_by(|order, last| order == last && (*order == "stop" || *order == "feed"));
        orders
    };
    poll(|| (told().len() >= expected.len()).then_some(()));
    observe_for(Duration::from_millis(100));
    assert_eq!(told(), expected);
}
