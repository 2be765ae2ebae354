//! Interlocks (S16), judged by what the actuator receives.

mod cases;
mod door;
mod keep;
mod manual;
mod sensors;
mod settings;
mod sharing;
mod trips;
mod visible;
mod waits;
mod watches;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::door::{Door, Kind};
use crate::support::*;

const MOVES: &str = "# Autonomous: true";
const DRIVE: &str = "$ motor.drive speed=0.5";
const WAIT_LONG: &str = "$ clock.sleep ms=60000";
/// Long enough that a busy test machine does not trip a healthy sensor.
const MAX_AGE: Duration = Duration::from_millis(1500);
/// How long a test watches for a command that must not come.
const QUIET: Duration = Duration::from_millis(300);

/// A motor behind a door, with the skill `drive`, which moves until it is ended, and `nudge`, which moves and ends.
struct Cell {
    motor: Device,
    door: Door,
    home: Home,
}

impl Cell {
    /// `changes` are laid over an interlock that ends the run when the door is not closed.
    fn new(kind: Kind, changes: Value) -> Self {
        Self::with_motor(kind, changes, |_| {})
    }

    /// `adjust` gets the `config` of the motor, whose `drive` is resumable.
    fn with_motor(kind: Kind, changes: Value, adjust: impl FnOnce(&mut Value)) -> Self {
        let (motor, door) = (Device::motor(), Door::closed(kind));
        let mut entry = motor.entry();
        entry["config"]["tools"]["drive"]["resumable"] = json!(true);
        adjust(&mut entry["config"]);
        let mut interlock = door_interlock(changes);
        if kind == Kind::Polled && interlock.get("everyMs").is_none() {
            interlock["everyMs"] = json!(20);
        }
        let home = home_with(&json!({ "motor": entry, "cell": door.entry() }), &interlock);
        Self { motor, door, home }
    }

    /// Starts `drive`, and returns once the motor moves.
    #[track_caller]
    fn drive(&self) -> Process {
        let run = self.home.spawn(&["execute", "drive", "--json"]);
        self.motor.wait_for(&["DRIVE 0.5"]);
        run
    }
}

fn door_interlock(changes: Value) -> Value {
    let mut interlock = json!({
        "read": "cell.door", "require": "closed == true", "maxAgeMs": MAX_AGE.as_millis(), "blocks": ["motor"],
    });
    interlock.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    interlock
}

/// A home whose one interlock is called `door`. Its ceiling and its guard leave room for a busy test machine.
fn home_with(connectors: &Value, interlock: &Value) -> Home {
    let home = Home::wired(connectors)
        .env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "90")
        .env("SKILLSCRIPT_GUARD_TIMEOUT_MS", "10000");
    home.write("skillscript.config.json", format!("{:#}", json!({ "interlocks": { "door": interlock } })));
    home.skill_of("drive", &[MOVES], &[DRIVE, WAIT_LONG]);
    home.skill_of("nudge", &[MOVES], &["$ motor.drive speed=0.1"]);
    home
}

/// Waits until the process has logged `text` as often as this.
#[track_caller]
fn await_log(process: &Process, text: &str, count: usize) {
    let is_logged = poll(|| (process.stderr().matches(text).count() >= count).then_some(()));
    assert!(is_logged.is_some(), "waited for {text:?}, but the log has {}", process.stderr());
}

/// Asserts that the interlock has ended the run, for this cause, and returns the run's result.
#[track_caller]
fn assert_tripped(output: Output, cause: &str) -> Value {
    let result = output.exited(1).json();
    let (error, message) = (&result["errors"][0], result["errors"][0]["message"].as_str().unwrap());
    assert_eq!(error["class"], "InterlockTripped", "{result:#}");
    assert!(message.contains("`door`") && message.contains(cause), "{message}");
    result
}
