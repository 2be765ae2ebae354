//! `execute` over the bridge, judged by the simulated robot's pins and by the frames on its cable.

mod commands;
mod dock;
mod link;
mod stops;
mod world;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use firmware_bridge::frame::{Deframer, Received};
use firmware_bridge::message::Request;
use serde_json::{Value, json};
use skillrt_sim::{Cable, Simulator, Way};

use crate::support::*;

const AUTONOMOUS: &str = "# Autonomous: true";
const DRIVE: &str = "$ base.drive speed=0.5";
const WAIT: &str = "$ clock.sleep ms=15000";

/// A robot behind a cable that records what the host sends.
struct Base {
    robot: Simulator,
    cable: Cable,
    sent: Arc<Mutex<Vec<Received<Request>>>>,
    since: Instant,
}

impl Base {
    fn new() -> Self {
        let robot = Simulator::start().unwrap();
        let cable = Cable::plug_into(robot.path()).unwrap();
        let base = Self { robot, cable, sent: Arc::default(), since: Instant::now() };
        base.carry(|_, _| true);
        base
    }

    /// The longest lease that the robot accepts, and a generous stop budget.
    fn entry(&self) -> Value {
        json!({ "class": "BridgeConnector", "config": {
            "path": self.cable.path(), "leaseMs": 2000, "stopBudgetMs": 1000,
        } })
    }

    /// A home in which the skill `move` runs `ops`.
    fn home(&self, headers: &[&str], ops: &[&str]) -> Home {
        home_with(&json!({ "base": self.entry() }), headers, ops)
    }

    /// From now on, the cable carries only the frames that `passes` lets through.
    fn carry(&self, mut passes: impl FnMut(Way, &[u8]) -> bool + Send + 'static) {
        let sent = Arc::clone(&self.sent);
        self.cable.tap(move |way, frame| {
            if way == Way::ToDevice {
                sent.lock().unwrap().extend(request(&frame));
            }
            if passes(way, &frame) { frame } else { Vec::new() }
        });
    }

    fn sent(&self) -> Vec<Received<Request>> {
        self.sent.lock().unwrap().clone()
    }

    /// Starts `move`, and returns once the motors are on.
    #[track_caller]
    fn start(&self, home: &Home) -> Process {
        let process = home.spawn(&["execute", "move", "--json"]);
        assert!(
            self.robot.body().wait_for_power(true, self.since, WAIT_TIMEOUT).is_some(),
            "the motors never started"
        );
        process
    }

    /// Waits for the motors to be off, and asserts that they started just once.
    #[track_caller]
    fn assert_stopped(&self) {
        assert!(
            self.robot.body().wait_for_power(false, self.since, WAIT_TIMEOUT).is_some(),
            "the motors never stopped"
        );
        let mut power: Vec<bool> =
            self.robot.body().history().iter().map(|state| state.power.is_on()).collect();
        power.dedup();
        assert_eq!(power, [true, false]);
    }

    /// Asserts also that it was the host's stop, and not the lease, and that no lease followed it.
    #[track_caller]
    fn assert_stopped_by_host(&self) {
        self.assert_stopped();
        let sent = self.sent();
        let since_command = || sent.iter().skip_while(|frame| !grants_lease(frame));
        let mut since_stop = since_command().skip_while(|frame| !is_stop(frame)).peekable();
        assert!(since_stop.peek().is_some(), "no stop followed the command: {sent:?}");
        assert!(!since_stop.any(grants_lease), "a lease followed the stop: {sent:?}");
    }

    #[track_caller]
    fn assert_never_moved(&self) {
        assert!(self.robot.body().history().is_empty(), "the motors started");
    }
}

fn home_with(connectors: &Value, headers: &[&str], ops: &[&str]) -> Home {
    let home = Home::wired(connectors);
    home.skill_of("move", &[&[AUTONOMOUS], headers].concat(), ops);
    home
}

fn request(frame: &[u8]) -> Option<Received<Request>> {
    let mut deframer = Deframer::default();
    frame.iter().find_map(|&byte| deframer.push(byte))
}

fn is_command(frame: &[u8]) -> bool {
    matches!(request(frame), Some(Received::Message(Request::Command(..))))
}

fn grants_lease(frame: &Received<Request>) -> bool {
    matches!(frame, Received::Message(Request::Command(..) | Request::Renew(_)))
}

fn is_stop(frame: &Received<Request>) -> bool {
    matches!(frame, Received::Halt | Received::Message(Request::Stop { .. }))
}

/// The reason and the confirmation of each stop in a result.
fn stops(result: &Value) -> Value {
    let stops = result["safety_stops"].as_array().into_iter().flatten();
    stops.map(|stop| json!([stop["connector"], stop["reason"], stop["confirmed"]])).collect()
}
