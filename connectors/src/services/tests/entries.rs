//! Entries that are refused when they are read.

use serde_json::json;

use super::*;

#[test]
fn s10_a_bad_entry_names_its_key_and_stops_the_start_if_it_could_move_something() {
    let rest = json!({ "class": "RestConnector", "config": { "baseUrl": "http://127.0.0.1:1", "endpoints": {
        "halt": { "method": "POST", "path": "/halt" }, "park": { "method": "POST", "path": "/park/{bay}" },
    } } });
    let motion = json!({ "effectBoundary": "outlives-call", "onAbort": { "tool": "halt" }, "acceptNoCrashStop": true });
    let actuator = with(rest.clone(), motion);
    let loose = json!({ "halt": { "method": "POST", "path": "/halt", "inputSchema": {} } });
    for (base, change, key, fatal) in [
        (&rest, json!({ "baseUrl": "robot.local" }), "baseUrl", false),
        (&rest, json!({ "caFile": "ca.pem" }), "baseUrl", false),
        (&rest, json!({ "headers": { "a": "b\nc" } }), "headers", false),
        (&rest, json!({ "allowed_tools": [] }), "allowed_tools", false),
        (
            &rest,
            json!({ "endpoints": { "go": { "method": "GET", "path": "/{a" } } }),
            "endpoints.go.path",
            false,
        ),
        (&rest, json!({ "effectBoundry": "outlives-call" }), "effectBoundry", true),
        (&rest, json!({ "effectBoundary": "outlives-call" }), "onAbort", true),
        (&rest, json!({ "onAbort": { "tool": "halt" } }), "effectBoundary", true),
        (&actuator, json!({ "acceptNoCrashStop": false }), "keepalive", true),
        (&actuator, json!({ "onAbort": { "tool": "hlat" } }), "onAbort", true),
        (&actuator, json!({ "onAbort": { "tool": "park" } }), "onAbort", true),
        (&actuator, json!({ "keepalive": { "tool": "feed", "everyMs": 50 } }), "keepalive", true),
        (&actuator, json!({ "endpoints": loose }), "endpoints.halt.inputSchema", true),
    ] {
        let Err(error) = Entry::parse("rig", &with(base.clone(), change)) else {
            panic!("{key} was accepted")
        };
        assert_eq!((error.path.join("."), error.fatal), (format!("rig.config.{key}"), fatal), "{error}");
    }
}

#[test]
fn the_endpoint_behind_an_actuators_stop_may_be_called_stop() {
    let entry = json!({ "class": "RestConnector", "config": {
        "baseUrl": "http://127.0.0.1:1", "endpoints": { "stop": { "method": "POST", "path": "/stop" } },
        "effectBoundary": "outlives-call", "onAbort": { "tool": "stop" }, "acceptNoCrashStop": true,
    } });
    assert_eq!(Entry::parse("rig", &entry).unwrap().tools(), Some(Vec::new()));
}

#[test]
fn an_error_keeps_its_keys_its_cause_and_its_cure_apart() {
    let endpoints = json!({ "v1.go": { "method": "GET", "path": "/", "readonly": true } });
    let entry =
        json!({ "class": "RestConnector", "config": { "baseUrl": "http://a", "endpoints": endpoints } });
    let error = Entry::parse("a; b", &entry).err().unwrap();
    assert_eq!(error.path, ["a; b", "config", "endpoints", "v1.go", "readonly"]);
    assert_eq!((&*error.cause, error.cure.as_deref()), ("unknown key", Some("did you mean `readOnly`?")));
}
