//! Holds what a run did against what its case expects.

use serde_json::{Value, json};
use skillrt_contracts::run::{InterlockTrip, RunError, SafetyStop};

use super::bench::Played;
use super::cases::Case;

/// How much of a value a message quotes.
const QUOTED_CHARACTERS: usize = 300;

/// The keys that lead from the case to what differs, and how it does.
type Found = (Vec<String>, String);

/// What the run did, in the shape of `expect`.
pub(super) fn actual(Played { outcome, script, state, .. }: &Played) -> Value {
    let result = &outcome.result;
    let stop = |stop: &SafetyStop| {
        let at_ms = stop.timeline.map(|times| times.written_ms.unwrap_or(times.cut_ms) as u64);
        json!({ "connector": stop.connector, "reason": stop.reason, "confirmed": stop.confirmed, "atMs": at_ms })
    };
    let error =
        |error: &RunError| json!({ "class": error.class, "message": error.message, "target": error.target });
    let trip = |InterlockTrip { interlock, at_ms, waited_ms, resumed, .. }: &InterlockTrip| {
        let waited_ms = waited_ms.map(|ms| ms as u64);
        json!({ "interlock": interlock, "atMs": *at_ms as u64, "waitedMs": waited_ms, "resumed": resumed })
    };
    json!({
        "calls": script.calls,
        "stops": outcome.stops.iter().map(stop).collect::<Value>(),
        "errors": result.errors.iter().map(error).collect::<Value>(),
        "trips": outcome.interlock_trips.iter().map(trip).collect::<Value>(),
        "uncertainEffects": result.uncertain_effects.iter().map(|effect| effect.op.as_str()).collect::<Value>(),
        "transcript": result.transcript,
        "outputs": result.outputs,
        "returns": result.final_vars,
        "state": state,
        "durationMs": outcome.duration.as_millis() as u64,
    })
}

pub(super) fn differences(case: &Case, played: &Played, actual: &Value) -> Vec<Found> {
    let at = |keys: &[&str], message: &str| {
        (keys.iter().map(|key| (*key).to_owned()).collect(), message.to_owned())
    };
    if let Some(time_limit) = played.given_up_after {
        let message =
            format!("the run was still computing after {time_limit:?} of real time; is a loop endless?");
        return vec![at(&["expect"], &message)];
    }
    let script = &played.script;
    let mut found: Vec<Found> = script.gaps.iter().map(|(tool, gap)| at(&["replies", tool], gap)).collect();
    if case.expect.contains_key("calls") && script.call_count > script.calls.len() {
        found.push(at(&["expect", "calls"], &format!("{} calls are too many to check", script.call_count)));
    }
    // A case that does not speak of them expects a clean run.
    let mut expected = case.expect.clone();
    expected.retain(|key, _| actual.get(key).is_some());
    for key in ["errors", "uncertainEffects"] {
        expected.entry(key).or_insert(json!([]));
    }
    compare(&expected.into(), Some(actual), &mut vec!["expect".to_owned()], &mut found);
    found.extend(script.uncalled().map(|tool| at(&["replies", tool], "the run never called it")));
    // A case that is about a failure must not pass without it.
    let untried = "the run ended before its `error` or `fault`, so that was not tried";
    found.extend(script.with_untried_failure().map(|tool| at(&["replies", tool], untried)));
    let last_trip_ms = case.trips.iter().map(|trip| trip.at_ms).max();
    for (key, order_ms) in
        [("estopAtMs", case.estop_at_ms), ("cancelAtMs", case.cancel_at_ms), ("trips", last_trip_ms)]
    {
        if order_ms.is_some_and(|ms| u128::from(ms) > played.outcome.duration.as_millis()) {
            found.push(at(&[key], "the run ended before this time, so that was not tried"));
        }
    }
    found
}

/// An object is checked for the keys that are expected of it, a list whole, and an error's message for a part.
/// A key of the state that is expected to be null may be absent.
fn compare(expected: &Value, actual: Option<&Value>, keys: &mut Vec<String>, found: &mut Vec<Found>) {
    let mut descend = |key: String, expected: Option<&Value>, actual: Option<&Value>| {
        keys.push(key);
        match expected {
            Some(expected) => compare(expected, actual, keys, found),
            None => found.push((keys.clone(), format!("expected nothing, got {}", quoted(actual)))),
        }
        keys.pop();
    };
    match (expected, actual) {
        (Value::Object(expected), Some(Value::Object(actual))) => {
            expected.iter().for_each(|(key, value)| descend(key.clone(), Some(value), actual.get(key)));
        }
        (Value::Array(expected), Some(Value::Array(actual))) => {
            // One item past the shorter list shows where they part.
            let shown = expected.len().max(actual.len()).min(expected.len().min(actual.len()) + 1);
            (0..shown)
                .for_each(|index| descend(format!("[{index}]"), expected.get(index), actual.get(index)));
        }
        (Value::Number(expected), Some(Value::Number(actual))) if expected.as_f64() == actual.as_f64() => {}
        (Value::String(part), Some(Value::String(message)))
            if matches!(&keys[..], [_, list, _, key] if list == "errors" && key == "message")
                && message.contains(part) => {}
        (Value::Null, None) if matches!(&keys[..], [_, part, _] if part == "state") => {}
        _ if Some(expected) == actual => {}
        _ => {
            found.push((keys.clone(), format!("expected {}, got {}", quoted(Some(expected)), quoted(actual))))
        }
    }
}

fn quoted(value: Option<&Value>) -> String {
    let Some(text) = value.map(Value::to_string) else { return "nothing".to_owned() };
    match text.char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
