//! The machine on a virtual clock. `examples`, `interlocks` and `keep` pin single behaviours;
//! `promises` searches at random for a broken one, and `model` tries every order of events. Both step the `world`.

mod bench;
mod events;
mod examples;
mod interlocks;
mod keep;
mod late_commands;
mod model;
mod promises;
mod sensors;
mod world;

use std::time::Duration;

use crate::ActuatorSpec;

const HEARTBEAT: Duration = Duration::from_millis(50);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn spec(budget_ms: u64) -> ActuatorSpec {
    ActuatorSpec {
        name: "motor".into(),
        stop_budget: ms(budget_ms),
        hold: Duration::ZERO,
        keepalive: None,
        confirms: true,
    }
}
