//! The connectors, started.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use skillrt_connectors::{Context, Entry, Link, LinkState, Motion, Started};
use skillrt_contracts::connector::Connector;
use skillrt_safety::Actuator;

use crate::catalog::{CompiledSkill, Reach};
use crate::settings::ConfigError;
use crate::wiring::Wiring;
use crate::{Host, Rejection, Role};

/// One running entry of connectors.json.
#[non_exhaustive]
pub struct Wired {
    /// The name by which skills call it.
    pub name: String,
    /// Its `class`.
    pub class: &'static str,
    /// The only tools that skills may call, if the operator has listed them.
    pub allowed_tools: Option<Vec<String>>,
    /// How it is stopped, if it is an actuator.
    pub motion: Option<Motion>,
    /// Takes the calls.
    pub connector: Arc<dyn Connector>,
    /// Present for an actuator.
    pub actuator: Option<Actuator>,
    /// The link's state and traffic.
    pub link: Link,
    /// Its place among [`Wiring::entries`].
    pub(crate) index: usize,
    pub(crate) is_device: bool,
}

/// Starts every entry, or with `ports` unset every one that is no device. Links open in the background.
pub(crate) fn start(
    wiring: &Wiring,
    context: &Context,
    role: Role,
    ports: bool,
) -> Result<Vec<Wired>, ConfigError> {
    let mut wired = Vec::new();
    for (index, entry) in
        wiring.entries().iter().enumerate().filter(|(index, _)| ports || !wiring.is_port(*index))
    {
        let context = &wiring.context_of(entry.name(), context);
        let started =
            if role == Role::Daemon { entry.start(context) } else { entry.start_without_hold(context) };
        wired.extend(wiring.unless_skipped(started)?.map(|started| Wired::new(index, entry, started)));
    }
    Ok(wired)
}

/// Starts each actuator that can be started, in order to stop it. The others are logged.
pub(crate) fn start_actuators(wiring: &Wiring, context: &Context) -> Vec<Wired> {
    let start = |(index, entry): (usize, &Entry)| {
        let context = &wiring.context_of(entry.name(), context);
        let started = entry.start_without_hold(context).inspect_err(|error| tracing::error!("{error}"));
        Some(Wired::new(index, entry, started.ok()?))
    };
    wiring
        .entries()
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.motion().is_some())
        .filter_map(start)
        .collect()
}

/// The connectors that a run may call, by their places among the entries.
#[derive(Default)]
pub(crate) struct Needs {
    pub links: Arc<[usize]>,
    /// The actuators among them that its source is seen to command.
    commanded: Vec<usize>,
    pub can_arm: bool,
    /// Whether it can arm, or can command a device that needs no stop. Only an approved skill may (S13).
    pub commands_device: bool,
}

/// Whether a skill with this `reach` can command a device. A stop is no command.
///
/// `is_read_only` is asked about a tool of the entry at an index, since a running connector knows more than its entry.
pub(crate) fn commands_device(
    wiring: &Wiring,
    reach: &Reach,
    is_read_only: impl Fn(usize, &str) -> bool,
) -> bool {
    let commands = |index: usize, tool: &str| {
        let entry = &wiring.entries()[index];
        let acts = if entry.motion().is_some() { tool != "stop" } else { entry.is_device() };
        acts && !is_read_only(index, tool)
    };
    (reach.is_open && wiring.can_command_devices())
        || reach
            .calls
            .iter()
            .any(|call| wiring.serving(call).is_some_and(|index| commands(index, &call.tool)))
}

impl Host {
    pub(crate) fn needs_of(&self, skill: &Arc<CompiledSkill>) -> Needs {
        let reach = self.catalog().reach_of(skill);
        let (mut links, mut commanded, mut can_arm) = (Vec::new(), Vec::new(), false);
        for wired in self.connectors() {
            let calls = || reach.calls.iter().filter(|call| self.wiring().serving(call) == Some(wired.index));
            if calls().any(|call| wired.is_armed_by(&call.tool)) {
                commanded.push(wired.index);
            }
            if calls().next().is_some() || (reach.is_open && self.wiring().is_port(wired.index)) {
                links.push(wired.index);
            }
            can_arm |= reach.is_open && wired.actuator.is_some();
        }
        can_arm |= !commanded.is_empty();
        let commands_device = commands_device(self.wiring(), &reach, |index, tool| {
            let wired = self.connectors().iter().find(|wired| wired.index == index);
            wired.is_none_or(|wired| wired.connector.is_read_only(tool))
        });
        Needs { links: links.into(), commanded, can_arm, commands_device }
    }

    /// Opens the links that a run needs, before its clock starts.
    ///
    /// A run that cannot reach an actuator which it commands does not start, since it might move its others halfway.
    /// Any other link gets half of the start delay; after that it is for the op to fail, which a skill can catch.
    pub(crate) async fn open_links(&self, needs: &Needs) -> Result<(), Rejection> {
        let patience = self.settings().limits.start_delay / 2;
        let needed = self.connectors().iter().filter(|wired| needs.links.contains(&wired.index));
        let openings: Vec<_> =
            needed.map(|wired| wired.open(needs.commanded.contains(&wired.index), patience)).collect();
        try_join_all(openings).await.map(drop).map_err(|rejection| match rejection {
            Rejection::Unreachable { connector, cause } => {
                Rejection::Unreachable { connector, cause: self.wiring().secrets().masked(cause) }
            }
            other => other,
        })
    }

    /// The first commanded actuator whose link is not up, as the reason why a run is late.
    pub(crate) fn unopened(&self, needs: &Needs) -> Option<Rejection> {
        let mut commanded = self.connectors().iter().filter(|wired| needs.commanded.contains(&wired.index));
        let wired =
            commanded.find(|wired| matches!(wired.link.state(), LinkState::Opening | LinkState::Down(_)))?;
        let cause = wired.connector.delay_cause().map(|cause| format!("; {cause}")).unwrap_or_default();
        let cause = self.wiring().secrets().masked(cause);
        Some(wired.unreachable(format!("its link did not open within maxStartDelayMs{cause}")))
    }

    pub(crate) async fn close_links(&self, patience: Duration) {
        let closings = join_all(self.connectors().iter().map(|wired| wired.connector.close()));
        let _ = tokio::time::timeout(patience, closings).await;
    }
}

impl Wired {
    fn new(index: usize, entry: &Entry, Started { connector, actuator, link }: Started) -> Self {
        let (name, allowed_tools) = (entry.name().to_owned(), entry.allowed_tools().map(<[_]>::to_vec));
        let (class, motion, is_device) = (entry.class(), entry.motion().copied(), entry.is_device());
        Self { name, class, allowed_tools, motion, connector, actuator, link, index, is_device }
    }

    /// Whether a call of `tool` arms it. A tool that its device has not described yet is taken to.
    fn is_armed_by(&self, tool: &str) -> bool {
        self.actuator.is_some() && tool != "stop" && !self.connector.is_read_only(tool)
    }

    async fn open(&self, is_required: bool, patience: Duration) -> Result<(), Rejection> {
        let opening = async {
            self.connector.open().await.map_err(|error| self.unreachable(error))?;
            if let Some(actuator) = self.actuator.as_ref().filter(|_| is_required) {
                // One that stays faulted refuses the run's command, with an error that a skill can catch.
                let _ = actuator.ready().await;
            }
            Ok(())
        };
        if is_required {
            return opening.await;
        }
        let _ = tokio::time::timeout(patience, opening).await;
        Ok(())
    }

    fn unreachable(&self, cause: impl ToString) -> Rejection {
        Rejection::Unreachable { connector: self.name.clone(), cause: cause.to_string() }
    }
}
