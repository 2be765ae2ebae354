//! The whole machines of `config/examples`, as `init --example` installs them, judged by their simulated devices.

mod amr;
mod greenhouse;
mod installing;
mod packing_cell;
mod recipes;
mod simulation;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

/// Installs an example in `home`.
#[track_caller]
fn install(home: Home, example: &str) -> Home {
    home.run(&["init", "--example", example]).exited(0);
    home
}

/// An example under `serve --sim`.
struct Machine {
    daemon: Daemon,
    home: Home,
}

impl Machine {
    #[track_caller]
    fn start(home: Home, example: &str) -> Self {
        let home = install(home, example);
        Self { daemon: home.daemon(&["serve", "--sim"]), home }
    }

    /// Runs a command, whose arguments have no spaces.
    #[track_caller]
    fn run(&self, command: &str) -> Output {
        self.home.run(&Vec::from_iter(command.split(' ')))
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    fn ask(&self, command: &str) -> Value {
        self.run(&format!("{command} --json")).exited(0).json()
    }

    /// Waits until what `sim show` gives satisfies `is_so`, and returns that.
    #[track_caller]
    fn wait_for(&self, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || {
            // Each look starts a process, and the machine needs the processor more.
            observe_for(Duration::from_millis(50));
            Some(self.ask("sim show")).filter(&is_so)
        })
    }

    /// Each content that a simulated device has given to its value `DEVICE.NAME`, oldest first.
    fn changes_of(&self, value: &str) -> Vec<String> {
        let (log, marker) = (self.daemon.stderr(), format!("simulated {value} = "));
        log.lines().filter_map(|line| Some(line.split_once(&marker)?.1.replace('"', ""))).collect()
    }

    #[track_caller]
    fn wait_for_changes(&self, value: &str, expected: &[&str]) {
        poll(|| (self.changes_of(value).len() >= expected.len()).then_some(()));
        assert_eq!(self.changes_of(value), expected, "{value}");
    }

    /// The runs that are under way, or whose next lap is waiting.
    #[track_caller]
    fn runs(&self) -> Vec<Value> {
        serde_json::from_value(self.ask("status")["runs"].take()).unwrap()
    }
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
