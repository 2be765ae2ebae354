//! Each profile as it ships, with only a `path` added.

mod grbl;
mod odrive;
mod roboteq;

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::Output;

/// A mock's state, and the device that it answers through.
fn mock<M: Send + 'static>(state: M, hear: fn(&mut M, u8) -> Option<String>) -> (Arc<Mutex<M>>, Device) {
    let state = Arc::new(Mutex::new(state));
    let shared = Arc::clone(&state);
    (state, Device::bytewise(move |byte| hear(&mut shared.lock().unwrap(), byte)))
}

/// A home in which the device at `port` is the connector `it`.
fn home_for(profile: &str, port: &Path) -> Home {
    Home::wired(&json!({ "it": { "profile": profile, "path": port } }))
}

/// Stores `ops` as the skill `job`.
fn store(home: &Home, deadline: &str, ops: &[&str]) {
    home.skill_of("job", &["# Autonomous: true", &format!("# Deadline: {deadline}")], ops);
}

/// Runs `ops` with time to spare.
#[track_caller]
fn run(home: &Home, ops: &[&str]) -> Output {
    store(home, "20s", ops);
    home.execute("job")
}

/// Runs `ops`, which do not end, until their deadline cuts them.
#[track_caller]
fn run_until_cut(home: &Home, ops: &[&str]) -> Value {
    store(home, "3s", ops);
    home.execute("job").json()
}
