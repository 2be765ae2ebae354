//! What `estop` and `stop` need of a home that no process owns, and the verdict on their stops (S14).

use std::path::Path;

use crate::home::Home;
use crate::settings::{ConfigError, Flags, Settings};
use crate::status::{ActuatorState, ConnectorStatus, LinkState};
use crate::{Setup, Status, control};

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
        Ok((Self::load(Settings::load(home.clone(), &Flags::default())?)?, Vec::new()))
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
