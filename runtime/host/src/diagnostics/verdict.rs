//! The verdict on the stops of `estop`, `stop` and `cancel` (S14).

use std::time::Duration;

use skillrt_connectors::Entry;

use super::status::{ActuatorState, ActuatorStatus, ConnectorStatus, LinkState, Status, StatusSource};
use crate::home::Tasks;
use crate::home::interlocks::{self, in_force};
use crate::home::settings::JsonFile;
use crate::skills::Setup;

/// The start of the fault that [`Status::salvage_fault`] finds.
pub(crate) const SALVAGED: &str = "the home's files have a mistake";
pub(crate) const OUTDATED: &str = "the runtime's actuators are out of date";
/// A disk that hangs must not keep the status from its caller.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

/// The actuators that may still be moving, each with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct NotStopped(Vec<String>);

impl Status {
    /// The fault which says that the interlocks in the settings file are not those in force.
    pub fn outdated_interlocks(&self) -> Option<&str> {
        self.faults.iter().map(String::as_str).find(|fault| fault.starts_with(in_force::NOT_IN_FORCE))
    }

    /// After `estop` or `stop`: whether every actuator has been stopped. One that a new run has armed since has been.
    pub fn check_stopped(&self) -> Result<(), NotStopped> {
        self.check(|actuator| {
            matches!(
                actuator.state,
                ActuatorState::Faulted | ActuatorState::Unknown | ActuatorState::Stopping
            )
        })
    }

    /// After an e-stop: why the machine may still be moving, if it may.
    #[cfg(feature = "web")]
    pub(crate) fn doubt_about_estop(&self) -> Option<String> {
        let moving = self.check_stopped().err().map(|moving| moving.to_string());
        moving.or(self.outdated_fault().cloned()).map(|doubt| format!("the e-stop is engaged, but {doubt}"))
    }

    /// The fault of a runtime that could read only part of its files, so that it may not list every actuator.
    pub fn salvage_fault(&self) -> Option<&String> {
        self.faults.iter().find(|fault| fault.starts_with(SALVAGED))
    }

    /// The fault of a runtime whose connectors.json has gained an actuator, or changed one, since it started.
    pub fn outdated_fault(&self) -> Option<&String> {
        self.faults.iter().find(|fault| fault.starts_with(OUTDATED))
    }

    /// After a cancel or a shutdown, which stop only what was moving: whether no stop has failed, or may be undone by a late
    /// command.
    pub fn check_no_stop_failed(&self) -> Result<(), NotStopped> {
        self.check(|actuator| actuator.state == ActuatorState::Faulted || actuator.has_late_command)
    }

    /// Whether an actuator's link is still opening, or its stop is still inside its budget.
    pub fn has_pending_stop(&self) -> bool {
        self.actuators_with_a_stop().any(|(connector, actuator)| match connector.link {
            LinkState::Opening => true,
            LinkState::Up if actuator.has_late_command => false,
            LinkState::Up => matches!(actuator.state, ActuatorState::Stopping | ActuatorState::Unknown),
            _ => false,
        })
    }

    /// Whether the runtime has an actuator of this name.
    pub fn has_actuator(&self, name: &str) -> bool {
        self.connectors.iter().any(|connector| connector.name == name && connector.actuator.is_some())
    }

    fn check(&self, may_move: impl Fn(&ActuatorStatus) -> bool) -> Result<(), NotStopped> {
        let describe = |(connector, actuator): (&ConnectorStatus, &ActuatorStatus)| {
            let reason = match &connector.link {
                LinkState::Down(reason) => format!("its link is down: {reason}"),
                LinkState::Opening => "its link is still opening".to_owned(),
                _ if actuator.has_late_command && actuator.state != ActuatorState::Faulted => {
                    "an unanswered command may still reach it, so its stop is being repeated".to_owned()
                }
                _ => "it has not confirmed its stop".to_owned(),
            };
            format!("{} may be moving ({reason})", connector.name)
        };
        let moving: Vec<_> =
            self.actuators_with_a_stop().filter(|(_, actuator)| may_move(actuator)).map(describe).collect();
        if moving.is_empty() { Ok(()) } else { Err(NotStopped(moving)) }
    }

    /// One with `"onAbort": "keep"` is owed no stop, so not even a lost link makes one fail.
    fn actuators_with_a_stop(&self) -> impl Iterator<Item = (&ConnectorStatus, &ActuatorStatus)> {
        self.connectors.iter().filter_map(|connector| {
            Some((connector, connector.actuator.as_ref().filter(|it| !it.keeps_on_abort)?))
        })
    }
}

/// The status, with a fault if the files now have an actuator that the runtime does not stop as they say, or other
/// interlocks than those in force.
pub(crate) async fn checked_status(source: &StatusSource, tasks: &Tasks) -> Status {
    let (setup, files) = (source.setup.clone(), source.files.clone());
    let read = tasks.blocking(move || {
        files.compare();
        [outdated_actuators(&setup), outdated_interlocks(&setup)]
    });
    let faults = tokio::time::timeout(READ_TIMEOUT, read).await.unwrap_or_default();
    let mut status = source.status();
    status.faults.extend(faults.into_iter().flatten());
    status
}

fn outdated_actuators(setup: &Setup) -> Option<String> {
    let loaded = setup.wiring.file();
    let (file, _) = JsonFile::salvage_entries(loaded.path());
    let is_actuator = |name: &&str| {
        let expanded = file.expanded(&[name], &setup.settings.environment).ok();
        match expanded.and_then(|entry| Entry::parse(name, &entry).ok()) {
            Some(entry) => entry.motion().is_some(),
            None => file.get(&[name]).is_some_and(Entry::may_be_actuator),
        }
    };
    let has_changed = |name: &&str| file.get(&[name]) != loaded.get(&[name]);
    let names: Vec<_> = file.keys_of(&[]).filter(has_changed).filter(is_actuator).collect();
    (!names.is_empty()).then(|| {
        let (path, names) = (file.path().display(), names.join(", "));
        format!("{OUTDATED}: {path} has changed since it started, for {names}; run `skillrt reload`, or restart it")
    })
}

fn outdated_interlocks(setup: &Setup) -> Option<String> {
    let loaded = setup.settings.file();
    let differs = |now: JsonFile| now.get(&[interlocks::KEY]) != loaded.get(&[interlocks::KEY]);
    match loaded.reread() {
        Ok(now) => now.is_some_and(differs).then(|| in_force::describe_outdated(&setup.settings)),
        Err(_) => in_force::check_in_force(&setup.settings).err(),
    }
}
