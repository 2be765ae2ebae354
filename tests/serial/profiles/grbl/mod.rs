//! The Grbl profile, judged by where the machine really is.
//!
//! These tests run against a mock that repeats a recording of the real firmware. `cargo xtask grbl` runs the same
//! tests against the firmware itself.

mod console;
mod mill;
mod mock;
mod motion;
mod recording;
mod shield;

use self::mill::Mill;
use super::*;

/// A move that lasts half a minute.
const LONG_MOVE: &str = "$ it.jog x=-50 feed=100";
const WAIT: &str = "$ it.wait";
const UNLOCK: &str = "$ it.unlock";
const REPORT: [&str; 2] = ["$ it.status -> S", "emit(text=\"${S.state} ${S.x}\")"];

/// Whether each stop in a result was confirmed.
fn confirmations(result: &Value) -> Vec<Value> {
    stops_of(result).as_array().unwrap().iter().map(|stop| stop[2].clone()).collect()
}
