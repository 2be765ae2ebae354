//! The unattended runtime and the operator's commands, judged by what reaches the device.

mod control;
mod crashes;
mod credentials;
mod estop;
mod holds;
mod last_resort;
mod late_commands;
mod ownership;
mod reload;
mod repeat;
mod settings;
mod skill_files;
mod state;
mod storage;
mod supervisor;
mod triggers;
mod waiting;

use serde_json::{Value, json};
use skillrt_host::fronts::control::{Client, Request};
use skillrt_host::runs::{Event, Params};

use crate::support::*;

const MOVES: &str = "# Autonomous: true";
const WAIT_LONG: &str = "$ clock.sleep ms=60000";

/// A home whose `motor` is `device`, with the skill `drive`, which moves at `SPEED` until it is ended.
fn home_with(device: &Device) -> Home {
    let home = wired(&json!({ "motor": device.entry() }));
    let headers = [MOVES, "# Vars: SPEED=0.5", "# Triggers: event: drive"];
    home.skill_of("drive", &headers, &["$ motor.drive speed=${SPEED}", WAIT_LONG]);
    home
}

/// A home whose ceiling and guard leave room for a busy test machine.
fn wired(connectors: &Value) -> Home {
    Home::wired(connectors)
        .env("SKILLSCRIPT_MAX_DEADLINE_SECONDS", "90")
        .env("SKILLSCRIPT_GUARD_TIMEOUT_MS", "10000")
}

/// Makes every run but the first wait, for as long as a test needs.
fn one_run_at_a_time(home: Home) -> Home {
    home.env("SKILLSCRIPT_MAX_CONCURRENT_RUNS", "1").env("SKILLSCRIPT_MAX_START_DELAY_MS", "60000")
}

/// Starts `serve`, and waits until it takes commands. This needs no HTTP front.
#[track_caller]
fn serve(home: &Home) -> Process {
    let mut daemon = home.spawn(&["serve", "--port", "0"]);
    wait_until("the daemon to start", || {
        assert!(!daemon.has_exited(), "the daemon exited");
        !daemon.stdout().is_empty()
    });
    daemon
}

#[track_caller]
fn end(mut process: Process, signal: Signal) -> Output {
    process.signal(signal);
    process.wait()
}

#[track_caller]
fn ask(home: &Home, args: &[&str]) -> Value {
    home.run(&[args, &["--json"]].concat()).exited(0).json()
}

#[track_caller]
fn status(home: &Home) -> Value {
    ask(home, &["status"])
}

/// The ids of the runs under way, once there are just `count`.
#[track_caller]
fn wait_for_runs(home: &Home, count: usize) -> Vec<String> {
    let runs = wait_for(&format!("{count} runs"), || {
        status(home)["runs"].as_array().filter(|runs| runs.len() == count).cloned()
    });
    runs.iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect()
}

/// Every trace and every refused trigger, newest first.
#[track_caller]
fn fires(home: &Home) -> Vec<Value> {
    serde_json::from_value(ask(home, &["fires", "--all", "--limit", "100000"])).unwrap()
}

#[track_caller]
fn wait_for_fire(home: &Home, is_it: impl Fn(&Value) -> bool) -> Value {
    wait_for("a record of the fire", || fires(home).into_iter().find(&is_it))
}

/// The texts of the `label` commands that the device has received.
fn said(device: &Device) -> Vec<String> {
    device.lines().iter().filter_map(|line| line.strip_prefix("SAY ")).map(str::to_owned).collect()
}

/// Makes a request over the control socket, and returns the first thing that comes back, unless the daemon is gone.
fn request(home: &Home, request: &Request) -> Option<Value> {
    let mut item = None;
    let daemon = Client::connect(&skillrt_host::home::Home::new(home.path())).ok()??;
    let answer = daemon.ask(request, |first| item = Some(first));
    item.or(answer.ok())
}

/// An event whose id and `TAG` are both `tag`.
fn tagged(name: &str, tag: &str) -> Event {
    let params = [("TAG".to_owned(), json!(tag))].into_iter().collect();
    Event { name: name.into(), params, matching: Params::Loose, id: Some(tag.into()), ..Event::default() }
}

/// Fires an event, faster than the command can, and returns its acceptance.
fn send(home: &Home, event: Event) -> Option<Value> {
    request(home, &Request::Event { event, wait: false })
}
