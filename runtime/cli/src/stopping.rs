//! `estop` and `stop`: do all that can be done first, and report what could not be done second (S14).

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skillrt_host::diagnostics::status::Status;
use skillrt_host::fronts::control::{self, ControlError, Ownership, Request};
use skillrt_host::home::Home;
use skillrt_host::skills::Setup;
use skillrt_host::{HostRuntime, Mode};

use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output::{self, Tone};
use crate::{homes, report};

/// How long to wait for a link that is still opening, as to a board that restarts when its port is opened.
const OPENING_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a port that does not open is tried for. The guard of a runtime that has just died may still have it.
const REOPENING_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Estop,
    Stop,
}

/// One order on its way. Nothing is printed until it is over, so that no stop waits for a terminal.
struct Attempt {
    order: Order,
    home: Home,
    /// The actuators afterwards, if a runtime was asked: the home's owner, or one that this process started.
    status: Option<Status>,
    reached_owner: bool,
    is_latched: bool,
    errors: Vec<String>,
}

pub(crate) fn run(order: Order, context: &Context) -> Outcome {
    output::never_block();
    let home = Home::locate()?;
    homes::check_exists(&home)?;
    let latching = (order == Order::Estop).then(|| start_latching(&home)).flatten();
    let mut attempt =
        Attempt { order, home, status: None, reached_owner: false, is_latched: false, errors: Vec::new() };
    if let Err(failure) = attempt.carry_out() {
        attempt.errors.push(failure.message().to_owned());
    }
    if !attempt.is_latched {
        attempt.is_latched = latching.is_some_and(|thread| matches!(thread.join(), Ok(Ok(()))));
    }
    Ok(attempt.report(context))
}

/// Writes the latch while the order is on its way. An owner that no socket reaches obeys the file, and one that dies
/// between its stops and its own write does not lose the e-stop. A home that has never run has no such owner.
fn start_latching(home: &Home) -> Option<JoinHandle<io::Result<()>>> {
    let home = Some(home.clone()).filter(|home| home.state_dir().is_dir())?;
    thread::Builder::new().spawn(move || skillrt_host::runs::store_latch(&home, &home.estop_latch())).ok()
}

fn has_actuators(status: &Status) -> bool {
    status.connectors.iter().any(|connector| connector.actuator.is_some())
}

impl Attempt {
    fn request(&self) -> Request {
        match self.order {
            Order::Estop => Request::Estop,
            Order::Stop => Request::Stop,
        }
    }

    fn carry_out(&mut self) -> Result<(), Failure> {
        loop {
            let is_vacant = match self.ask_owner() {
                Ok(Some(status)) => return self.follow_owner(status).and_then(|()| self.stop_added()),
                Ok(None) => true,
                Err(error) => {
                    self.errors.push(error.to_string());
                    false
                }
            };
            let (setup, mistakes) = Setup::load_to_stop(&self.home)?;
            let is_unused =
                !setup.wiring.has_actuators() && mistakes.is_empty() && !self.home.state_dir().exists();
            if is_unused {
                return Ok(());
            }
            // Without the lock the ports are still tried. Each has a lock of its own.
            let ownership = match is_vacant.then(|| Ownership::try_take(&self.home)) {
                Some(Ok(None)) => {
                    thread::sleep(POLL_INTERVAL);
                    continue;
                }
                Some(Ok(ownership)) => ownership,
                Some(Err(error)) => {
                    self.errors.push(format!("{} cannot be used: {error}", self.home.state_dir().display()));
                    None
                }
                None => None,
            };
            self.errors.extend(mistakes.iter().map(ToString::to_string));
            let recovers = ownership.is_some() && mistakes.is_empty();
            return self.stop_alone(setup, Mode::Stop { ownership, recovers });
        }
    }

    fn ask_owner(&mut self) -> Result<Option<Value>, ControlError> {
        let answer = match self.order {
            Order::Estop => control::order_estop(&self.home, |process| {
                tracing::warn!(
                    "the runtime, process {process}, was frozen and has been killed; start it again"
                );
            }),
            Order::Stop => control::order(&self.home, &Request::Stop),
        };
        match answer {
            // The stops are written, and the latch is not.
            Err(error @ (ControlError::Refused(_) | ControlError::Unfinished)) => {
                self.errors.push(error.to_string());
                control::order(&self.home, &Request::Status)
            }
            answer => answer.inspect(|answer| self.is_latched = answer.is_some()),
        }
    }

    fn follow_owner(&mut self, status: Value) -> Result<(), Failure> {
        self.reached_owner = true;
        let status = self.status.insert(serde_json::from_value(status).map_err(ControlError::from)?);
        // The owner may be another `estop`, which has not been able to read every entry.
        self.errors.extend(status.salvage_fault().cloned());
        let started = Instant::now();
        while status.has_pending_stop() && started.elapsed() < OPENING_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
            let Some(now) = control::order(&self.home, &Request::Status)? else { break };
            *status = serde_json::from_value(now).map_err(ControlError::from)?;
        }
        Ok(())
    }

    /// The owner stops the actuators that it started with. Those that connectors.json has gained are stopped from here.
    fn stop_added(&mut self) -> Result<(), Failure> {
        // The answer to the order waits for no disk, so it does not tell. An owner may have ended since.
        let answer = control::order(&self.home, &Request::Status).ok().flatten();
        let Some(now) = answer.and_then(|now| serde_json::from_value::<Status>(now).ok()) else {
            return Ok(());
        };
        let Some(fault) = now.outdated_fault() else { return Ok(()) };
        self.errors.push(fault.clone());
        let (setup, mistakes) = Setup::load_to_stop(&self.home)?;
        self.errors.extend(mistakes.iter().map(ToString::to_string));
        let added = setup.without_actuators(|name| now.has_actuator(name))?;
        if added.wiring.has_actuators() {
            let of_owner = self.status.take();
            let stopped = self.stop_alone(added, Mode::Stop { ownership: None, recovers: false });
            let of_added = std::mem::replace(&mut self.status, of_owner);
            if let (Some(status), Some(added)) = (&mut self.status, of_added) {
                status.connectors.extend(added.connectors);
            }
            stopped?;
        }
        Ok(())
    }

    fn stop_alone(&mut self, setup: Setup, mode: Mode) -> Result<(), Failure> {
        let runtime = HostRuntime::start(setup, mode)?;
        let started = Instant::now();
        match runtime.ask(self.request(), drop) {
            Ok(_) => self.is_latched = true,
            Err(_) => {
                let latched = skillrt_host::runs::store_latch(&self.home, &self.home.estop_latch());
                self.is_latched = latched.is_ok();
                self.errors
                    .extend(latched.err().map(|error| format!("the e-stop cannot be latched: {error}")));
            }
        }
        loop {
            let status = self.status.insert(runtime.host().status());
            let timeout = if status.has_pending_stop() { OPENING_TIMEOUT } else { REOPENING_TIMEOUT };
            if status.check_stopped().is_ok() || started.elapsed() > timeout {
                // This runtime's own e-stop ends with it.
                status.estop &= self.is_latched;
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Why the machine is not known to have stopped, if it is not.
    fn check_stopped(&self) -> Result<(), String> {
        match self.status.as_ref().filter(|status| self.reached_owner || has_actuators(status)) {
            Some(status) => status.check_stopped().map_err(|moving| moving.to_string()),
            None => Err("no runtime and no actuator was reached".to_owned()),
        }
    }

    fn report(mut self, context: &Context) -> Exit {
        let root = self.home.root().display();
        let latch = match (self.order, self.is_latched) {
            (Order::Estop, true) => format!("the e-stop is latched in {root}, but "),
            (Order::Estop, false) => format!("the e-stop is not latched in {root}, and "),
            (Order::Stop, _) => format!("in {root}, "),
        };
        let verdict = match self.check_stopped() {
            Err(why) => Err(format!("{latch}the machine is not known to have stopped: {why}")),
            Ok(()) if self.errors.is_empty() || self.reached_owner => Ok(()),
            Ok(()) => Err(format!("{latch}only the actuators that are listed were sent a stop")),
        };
        let verdict = match verdict {
            Ok(()) if self.reached_owner && self.status.as_ref().is_some_and(has_actuators) => Ok(()),
            Ok(()) if self.reached_owner => homes::check_is_named(&self.home, "it has no actuator"),
            Ok(()) => homes::check_is_named(
                &self.home,
                "it has no runtime, and only its own actuators were stopped",
            ),
            Err(message) if self.reached_owner => Err(Exit::Failed.because(message)),
            Err(message) => Err(homes::failure(&self.home, message)),
        };
        self.errors.extend(verdict.err().map(|failure| failure.message().to_owned()));

        let mut json = self.status.as_ref().map_or_else(|| json!({}), |status| json!(status));
        if !self.errors.is_empty() {
            json["error"] = self.errors.join("\n").into();
        }
        context.print(&json, |_| {
            match self.order {
                _ if !self.errors.is_empty() => {}
                Order::Estop => {
                    output::spans([
                        Tone::Bad.on("The e-stop is engaged. `skillrt estop --release` releases it.")
                    ]);
                }
                Order::Stop => output::line("Every run is cancelled. The next trigger still fires."),
            }
            self.status.iter().for_each(report::stops);
        });
        self.errors.iter().for_each(output::error);
        Exit::success_if(self.errors.is_empty())
    }
}
