//! The HTTP front, the dashboard, and the connectors that need the `web` feature.

mod access;
mod dashboard;
mod events;
mod flood;
mod framing;
mod mcp_clients;
mod services;
mod signing;

use serde_json::json;

use crate::support::*;

const PASSCODE: &str = "4711";

/// A home with `motor` as `gantry`, and a skill `cruise` that drives it until something ends the run.
fn robot(motor: &Device) -> Home {
    let home =
        Home::wired(&json!({ "gantry": motor.entry() })).env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "600");
    let headers = ["# Autonomous: true", "# Triggers: event: cruise", "# Timeout: 600"];
    home.skill_of("cruise", &headers, &["$ gantry.drive speed=0.5", "$ clock.sleep ms=500000"]);
    home.env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true")
}

/// Turns on secured mode and the passcode. Skills that were approved with no signature then wait for one.
fn secured(home: Home) -> Home {
    home.env("SKILLSCRIPT_SECURED_MODE", "true").env("SKILLSCRIPT_APPROVAL_PASSCODE", PASSCODE)
}

fn event(name: &str) -> Request {
    Request::post("/event", &json!({ "event_name": name }))
}
