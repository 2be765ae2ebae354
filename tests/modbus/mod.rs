//! The Modbus connector against pymodbus and libmodbus, judged by what their drives received.
//!
//! Over RTU, three units share a bus that paces bytes at the baud rate and damages frames that overlap.

/// Makes each of the functions a test for each of the peers, in a module of the function's name.
macro_rules! against {
    (@one $test:ident [$($name:ident: $peer:ident),+]) => {
        mod $test {
            $(#[test]
            fn $name() {
                crate::modbus::stalls::without_stalls(|| super::$test(super::Peer::$peer));
            })+
        }
    };
    (rtu: $($test:ident),+ $(,)?) => {
        $(against!(@one $test [pymodbus: Pymodbus, libmodbus: Libmodbus]);)+
    };
    (rtu_and_tcp: $($test:ident),+ $(,)?) => {
        $(against!(@one $test [pymodbus: Pymodbus, libmodbus: Libmodbus, pymodbus_tcp: PymodbusTcp]);)+
    };
}

mod crashes;
mod likeness;
mod misbehaviour;
mod peers;
mod profiles;
mod replies;
mod stalls;
mod stops;
mod values;

use std::time::Duration;

use serde_json::{Value, json};
use skillrt_sim::modbus::{Drive, Station};

use self::peers::*;
use crate::support::*;

/// No drive has this number.
const ABSENT: u8 = 9;
const RUN: u16 = Drive::RUN;
const STOP: u16 = Drive::STOP;
/// The opening stop, one run, and its stop.
const STOP_RUN_STOP: &[u16] = &[STOP, RUN, STOP];
/// The entries of [`UNITS`].
const NAMES: [&str; 3] = ["belt", "fan", "pump"];
const RUN_ALL: [&str; 3] = ["$ belt.run hz=10", "$ fan.run hz=20", "$ pump.run hz=30"];
const LONG_SLEEP: &str = "$ clock.sleep ms=60000";
const KEEPALIVE: Duration = Duration::from_millis(200);

/// A home that is wired to the three drives. No timeout or budget is set, so all are the defaults.
struct Plant {
    home: Home,
    drives: Drives,
}

impl Plant {
    fn new(peer: Peer) -> Self {
        Self::adjusted(Drives::start(peer, Duration::ZERO), |_, _| {})
    }

    /// `adjust` may change the whole of connectors.json.
    fn adjusted(drives: Drives, adjust: impl FnOnce(&mut Value, &Drives)) -> Self {
        let entries = NAMES.into_iter().zip(UNITS).map(|(name, unit)| (name, drive_entry(&drives, unit)));
        let mut connectors: Value = entries.collect();
        adjust(&mut connectors, &drives);
        Self { home: Home::wired(&connectors), drives }
    }

    fn skill(&self, name: &str, headers: &[&str], ops: &[&str]) {
        self.home.skill_of(name, &[&["# Autonomous: true"], headers].concat(), ops);
    }

    /// Starts a run that goes on to `ops`, and waits until all three drives are running.
    #[track_caller]
    fn run_all(&self, headers: &[&str], ops: &[&str]) -> Process {
        self.skill("all", headers, &[&RUN_ALL, ops].concat());
        let run = self.home.spawn(&["execute", "all", "--json"]);
        for unit in UNITS {
            wait_until("the drives to run", || self.drives.changes(unit).len() > 1);
        }
        run
    }

    /// Each drive must have run once, and been stopped. Returns when the last was.
    #[track_caller]
    fn expect_all_stopped(&self) -> Duration {
        UNITS.map(|unit| self.drives.expect(unit, STOP_RUN_STOP)).into_iter().max().unwrap()
    }

    /// No two frames may have collided, and the host must have left the silence of the standard before each of its own.
    #[track_caller]
    fn assert_orderly_bus(&self) {
        for pair in self.drives.wire_log().windows(2) {
            let silence = pair[1].start.saturating_duration_since(pair[0].end);
            assert!(!pair[1].has_collided, "{pair:?}");
            assert!(pair[1].from != Station::Host || silence >= BAUD.gap(), "{silence:?} between {pair:?}");
        }
    }
}

fn entry(drives: &Drives, unit: u8, rest: Value) -> Value {
    let mut config = drives.address(unit);
    config.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    json!({ "class": "ModbusConnector", "config": config })
}

fn drive_entry(drives: &Drives, unit: u8) -> Value {
    let confirm = json!({ "read": "status", "require": "running == false" });
    let config = json!({
        "onAbort": { "write": [{ "holding": 0, "value": STOP }], "confirm": confirm },
        "keepalive": { "rewrite": { "holding": 0 }, "everyMs": KEEPALIVE.as_millis() as u64 },
        "tools": {
            "run": {
                "write": [{ "holding": 1, "value": "{hz}", "scale": 0.01 }, { "holding": 0, "value": RUN }],
                "args": { "hz": { "type": "number", "minimum": 0, "maximum": 50 } },
            },
            "status": { "read": { "running": { "holding": 3, "bit": 2 } } },
        },
    });
    entry(drives, unit, config)
}

/// The stops of a result, by the connector's name.
fn sorted_stops(result: &Value) -> Value {
    let mut stops = stops_of(result);
    stops.as_array_mut().unwrap().sort_by_key(Value::to_string);
    stops
}

fn all_confirmed(reason: &str) -> Value {
    NAMES.iter().map(|name| json!([name, reason, true])).collect()
}
