//! What the end-to-end tests share: a scratch home, the built binary, and real things for it to talk to.
//!
//! Everything here blocks, waits for conditions rather than for set times, and cleans up when it is dropped.

#![allow(dead_code, unused_imports, reason = "which helpers are used depends on the features")]

mod broker;
mod browser;
mod certificates;
mod client;
mod device;
mod home;
mod process;
mod relay;
mod request;
mod unread;

use std::net::TcpListener;
use std::time::{Duration, Instant};

pub(crate) use broker::Broker;
pub(crate) use browser::{Browser, DESKTOP, PHONE};
pub(crate) use certificates::{certify, run_in};
pub(crate) use client::{Client, Message};
pub(crate) use device::{Device, Line, motor};
pub(crate) use home::{Daemon, Home};
pub(crate) use process::{Output, Process};
pub(crate) use relay::Relay;
pub(crate) use request::{Reply, Request};
pub(crate) use rustix::process::Signal;
use serde_json::{Value, json};
pub(crate) use unread::{Unread, full_pipe};

/// How long a test waits for something that ought to happen. Only a failing test waits that long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Polls `probe` until it gives a value, or returns `None` once [`PATIENCE`] has run out.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match probe() {
            None if started.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
}

/// Waits until `probe` gives a value. `what` ends the sentence "gave up waiting for ...".
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting for {what}") };
    value
}

/// Waits until `condition` holds.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Each stop in a result, as its connector, its reason and whether it was confirmed.
pub(crate) fn stops_of(result: &Value) -> Value {
    let stops = result["safety_stops"].as_array().into_iter().flatten();
    stops.map(|stop| json!([stop["connector"], stop["reason"], stop["confirmed"]])).collect()
}

/// A loopback port on which nothing listens, and which no other test of this process is given.
pub(crate) fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering};
    // These lie below the ports that the kernel hands out, so no outgoing connection takes one meanwhile.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (std::process::id() % 40 * 499 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
    wait_for("a free port", || {
        Some(next() as u16).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
    })
}
