//! `skillrt test` scripts a trip and its clearing.

use super::*;

/// Runs one case of a skill that drives for a second.
fn test(cell: &Cell, speed: f64, case: Value) -> Output {
    cell.home.skill_of("go", &[MOVES], &[&format!("$ motor.drive speed={speed}"), "$ clock.sleep ms=1000"]);
    cell.home.write("skills/go.test.json", format!("{:#}", json!({ "cases": { "it": case } })));
    cell.home.run(&["test", "go"])
}

fn trips(at_ms: u32, clear_at_ms: Option<u32>) -> Value {
    json!([{ "interlock": "door", "atMs": at_ms, "clearAtMs": clear_at_ms }])
}

#[test]
fn a_case_waits_for_a_trip_to_clear_and_is_commanded_again() {
    let cell = Cell::new(Kind::Polled, json!({ "onTrip": "wait", "allow": { "motor.drive": "speed <= 0" } }));
    let expect = json!({
        "calls": [{ "tool": "motor.drive", "atMs": 0 }, { "tool": "motor.drive", "atMs": 3000 }],
        "stops": [{ "reason": "interlock", "atMs": 500 }, { "atMs": 3500 }],
        "trips": [{ "interlock": "door", "atMs": 500, "waitedMs": 2500, "resumed": true }],
    });
    test(&cell, 0.5, json!({ "trips": trips(500, Some(2000)), "expect": expect })).exited(0);
    test(&cell, 0.5, json!({ "expect": { "trips": [], "durationMs": 1000 } })).exited(0);
    test(&cell, -0.5, json!({ "trips": trips(0, None), "expect": { "durationMs": 1000 } })).exited(0);
    assert_eq!((cell.motor.lines(), cell.door.polls()), (vec![], vec![]));
}

#[test]
fn a_case_ends_at_a_trip_and_sends_no_stop_to_an_actuator_that_keeps_its_state() {
    let errors = json!([{ "class": "InterlockTripped", "message": "`door`" }]);
    let cell = Cell::new(Kind::Polled, json!({}));
    test(&cell, 0.5, json!({ "trips": trips(0, None), "expect": { "calls": [], "errors": errors } }))
        .exited(0);
    test(&cell, 0.5, json!({ "trips": trips(500, None), "expect": {} }))
        .exited(1)
        .says(&["InterlockTripped"]);
    let cell = Cell::with_motor(Kind::Polled, json!({}), |config| config["onAbort"] = json!("keep"));
    test(&cell, 0.5, json!({ "trips": trips(500, None), "expect": { "stops": [], "errors": errors } }))
        .exited(0);
}

#[test]
fn a_trip_that_cannot_happen_fails_its_case() {
    let cell = Cell::new(Kind::Polled, json!({}));
    let twice = json!([trips(100, None)[0], trips(200, None)[0]]);
    for (trips, cause) in [
        (json!([{ "interlock": "dor", "atMs": 1 }]), "did you mean door?"),
        (trips(500, Some(500)), "it would clear before it trips"),
        (twice, "the interlock is still tripped then"),
        (trips(1500, None), "the run ended before this time"),
    ] {
        test(&cell, 0.5, json!({ "trips": trips, "expect": {} })).exited(1).says(&[cause]);
    }
}
