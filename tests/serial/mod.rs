//! The serial connector, judged by the bytes that reach the far end of a pseudo-terminal.

mod arguments;
mod crashes;
mod dialects;
mod links;
mod profiles;
mod readings;
mod replies;
mod settings;
mod stops;
mod waits;

use serde_json::{Value, json};

use crate::support::{Device, Home, stops_of};

const DRIVE: &str = "$ gantry.drive speed=0.5 approved=\"test\"";
const LONG_SLEEP: &str = "$ clock.sleep ms=60000";
/// The opening stop, one command, and its stop.
const STOP_DRIVE_STOP: &[&str] = &["STOP", "DRIVE 0.5", "STOP"];

/// A home in which `device` is the connector `gantry`.
fn home_with(device: &Device) -> Home {
    home_adjusted(device, |_| {})
}

/// The same, after `adjust` has changed the entry's `config`.
fn home_adjusted(device: &Device, adjust: impl FnOnce(&mut Value)) -> Home {
    let mut entry = device.entry();
    adjust(&mut entry["config"]);
    Home::wired(&json!({ "gantry": entry }))
}

/// A motor that confirms stops until it is told to drive, and none after that.
fn deaf_once_driven() -> Device {
    let mut is_driving = false;
    Device::answering(move |line| {
        is_driving |= line.starts_with("DRIVE");
        crate::support::motor(line).filter(|_| !(is_driving && line == "STOP"))
    })
}

/// A motor that never answers `DRIVE`.
fn slow_to_drive() -> Device {
    Device::answering(|line| crate::support::motor(line).filter(|_| !line.starts_with("DRIVE")))
}
