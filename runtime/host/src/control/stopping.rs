//! What `estop` and `stop` need of a home that no process owns, and the verdict on their stops (S14).

use std::path::Path;
use std::time::Duration;

use serde_json::Map;
use skillrt_connectors::Entry;

use crate::home::Home;
use crate::runtime::SALVAGED;
use crate::settings::{ConfigError, Flags, JsonFile, Settings};
use crate::status::{ActuatorState, ConnectorStatus, LinkState};
use crate::wiring::Wiring;
use crate::{Host, Setup, Status, control};

const OUTDATED: &str = "the runtime's actuators are out of date";
/// A disk that hangs must not keep the status from its caller.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

/// The status, with a fault if connectors.json now has an actuator that the runtime does not stop as it says.
pub(super) async fn checked_status(host: &Host) -> Status {
    let fault = tokio::time::timeout(READ_TIMEOUT, host.blocking(outdated_actuators)).await;
    let mut status = host.status();
    status.faults.extend(fault.ok().flatten());
    status
}

fn outdated_actuators(host: &Host) -> Option<String> {
    let loaded = host.wiring().file();
    let (file, _) = JsonFile::salvage_entries(loaded.path());
    let is_actuator = |name: &&str| {
        let expanded = file.expanded(&[name], &host.settings().environment).ok();
        match expanded.and_then(|entry| Entry::parse(name, &entry).ok()) {
            Some(entry) => entry.motion().is_some(),
            None => file.get(&[name]).is_some_and(Entry::may_be_actuator),
        }
    };
    let has_changed = |name: &&str| file.get(&[name]) != loaded.get(&[name]);
    let names: Vec<_> = file.keys_of(&[]).filter(has_changed).filter(is_actuator).collect();
    (!names.is_empty()).then(|| {
        let (path, names) = (file.path().display(), names.join(", "));
        format!("{OUTDATED}: {path} has changed since it started, for {names}; restart it")
    })
}

/// The actuators that may still be moving, each with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct NotStopped(Vec<String>);

impl Setup {
    /// Reads a home in order to stop it, whatever is wrong with its files.
    ///
    /// If there are errors, the setup has default settings and those actuators whose entries could be read. It is then
    /// fit only for [`Mode::Stop`](crate::Mode::Stop).
    pub fn load_to_stop(home: &Home) -> Result<(Self, Vec<ConfigError>), ConfigError> {
        let mut errors = match Settings::load(home.clone(), &Flags::default()).and_then(Self::load) {
            Ok(setup) => return Ok((setup, Vec::new())),
            Err(error) => vec![error],
        };
        let settings = Settings::salvage(home.clone())?;
        let (file, error) = JsonFile::salvage_entries(&settings.paths.connectors);
        errors.extend(error.filter(|error| !errors.contains(error)));
        let mut actuators = Map::new();
        for (name, written) in file.keys_of(&[]).filter_map(|name| Some((name, file.get(&[name])?))) {
            let expanded = file.expanded(&[name], &settings.environment).ok();
            match expanded.and_then(|entry| Entry::parse(name, &entry).ok()) {
                Some(entry) => actuators.extend(entry.motion().map(|_| (name.to_owned(), written.clone()))),
                None if Entry::may_be_actuator(written) => errors.push(ConfigError::new(
                    format!("{}: {name}", file.path().display()),
                    "this entry cannot be read, so its device was sent no stop",
                    "stop it by other means; `skillrt doctor` names the mistake",
                )),
                None => {}
            }
        }
        let wiring = Wiring::read(JsonFile::of(file.path(), actuators), &settings)?;
        Ok((Self { is_salvaged: true, ..Self::with(settings, wiring) }, errors))
    }

    /// Only the actuators that the runtime with `status` does not have, in order to stop them beside it.
    pub fn unknown_to(&self, status: &Status) -> Result<Self, ConfigError> {
        let is_known = |name: &str| status.actuators().any(|(connector, _)| connector.name == name);
        let file = self.wiring.file();
        let names = self.wiring.entries().iter().filter(|entry| entry.motion().is_some()).map(Entry::name);
        let unknown = names
            .filter(|name| !is_known(name))
            .filter_map(|name| Some((name.to_owned(), file.get(&[name])?.clone())));
        let settings = Settings::salvage(self.settings.home.clone())?;
        let wiring = Wiring::read(JsonFile::of(file.path(), unknown.collect()), &settings)?;
        Ok(Self { is_salvaged: true, ..Self::with(settings, wiring) })
    }

    /// Whether it has actuators, and each one's serial port is there and not in use. This opens nothing.
    pub fn has_free_actuators(&self) -> bool {
        let mut actuators = self.wiring.entries().iter().filter(|entry| entry.motion().is_some());
        self.wiring.has_actuators()
            && actuators.all(|entry| {
                let path = self
                    .wiring
                    .file()
                    .expanded(&[entry.name(), "config", "path"], &self.settings.environment);
                path.is_ok_and(|path| path.as_str().map(Path::new).is_none_or(control::is_port_free))
            })
    }
}

impl Status {
    /// After `estop` or `stop`: whether every actuator has been stopped. One that a new run has armed since has been.
    pub fn check_stopped(&self) -> Result<(), NotStopped> {
        self.check(|state| {
            matches!(state, ActuatorState::Faulted | ActuatorState::Unknown | ActuatorState::Stopping)
        })
    }

    /// The fault of a runtime that could read only part of its files, so that it may not list every actuator.
    pub fn salvage_fault(&self) -> Option<&String> {
        self.faults.iter().find(|fault| fault.starts_with(SALVAGED))
    }

    /// The fault of a runtime whose connectors.json has gained an actuator, or changed one, since it started.
    pub fn outdated_fault(&self) -> Option<&String> {
        self.faults.iter().find(|fault| fault.starts_with(OUTDATED))
    }

    /// After a cancel or a shutdown, which stop only what was moving: whether no stop has failed.
    pub fn check_no_stop_failed(&self) -> Result<(), NotStopped> {
        self.check(|state| state == ActuatorState::Faulted)
    }

    /// Whether an actuator's link is still opening, or its stop is still inside its budget.
    pub fn has_pending_stop(&self) -> bool {
        self.actuators().any(|(connector, state)| match connector.link {
            LinkState::Opening => true,
            LinkState::Up => matches!(state, ActuatorState::Stopping | ActuatorState::Unknown),
            _ => false,
        })
    }

    fn check(&self, may_move: impl Fn(ActuatorState) -> bool) -> Result<(), NotStopped> {
        let describe = |(connector, _): (&ConnectorStatus, _)| {
            let reason = match &connector.link {
                LinkState::Down(reason) => format!("its link is down: {reason}"),
                LinkState::Opening => "its link is still opening".to_owned(),
                _ => "it has not confirmed its stop".to_owned(),
            };
            format!("{} may be moving ({reason})", connector.name)
        };
        let moving: Vec<_> = self.actuators().filter(|(_, state)| may_move(*state)).map(describe).collect();
        if moving.is_empty() { Ok(()) } else { Err(NotStopped(moving)) }
    }

    fn actuators(&self) -> impl Iterator<Item = (&ConnectorStatus, ActuatorState)> {
        self.connectors.iter().filter_map(|connector| Some((connector, connector.actuator.as_ref()?.state)))
    }
}
