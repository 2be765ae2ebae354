//! The connectors, started.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use skillrt_connectors::{Context, Entry, Link, Motion, Readings, Started};
use skillrt_contracts::connector::Connector;
use skillrt_safety::Actuator;

use super::Role;
use super::settings::ConfigError;
use super::wiring::Wiring;

/// One running entry of connectors.json.
#[non_exhaustive]
pub struct RunningConnector {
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
    /// The readings of its read-only tools, for interlocks and watches.
    pub readings: Readings,
    /// Its place among [`Wiring::entries`].
    pub(crate) index: usize,
    pub(crate) is_device: bool,
}

/// The entries that this process has started. Clones are cheap.
#[derive(Clone, Default)]
pub struct Connectors {
    started: Arc<[RunningConnector]>,
    /// The model behind `$ llm`, which lint asks what it has.
    #[cfg(feature = "web")]
    pub(crate) local_model: Option<Arc<skillrt_connectors::Ollama>>,
}

impl Connectors {
    /// Starts every entry, or with `ports` unset every one that is no device. Links open in the background.
    pub(crate) fn start(
        wiring: &Wiring,
        context: &Context,
        role: Role,
        ports: bool,
    ) -> Result<Self, ConfigError> {
        let mut running = Vec::new();
        for (index, entry) in
            wiring.entries().iter().enumerate().filter(|(index, _)| ports || !wiring.is_port(*index))
        {
            let context = &wiring.context_of(entry.name(), context);
            let started =
                if role == Role::Daemon { entry.start(context) } else { entry.start_without_hold(context) };
            let started = wiring.unless_skipped(started)?;
            running.extend(started.map(|started| RunningConnector::new(index, entry, started)));
        }
        Ok(Self {
            started: running.into(),
            #[cfg(feature = "web")]
            local_model: (wiring.local_model.as_ref())
                .and_then(|config| skillrt_connectors::Ollama::new(config, context).ok().map(Arc::new)),
        })
    }

    /// Starts each actuator that can be started, in order to stop it. The others are logged.
    pub(crate) fn start_actuators(wiring: &Wiring, context: &Context) -> Self {
        let start = |(index, entry): (usize, &Entry)| {
            let context = &wiring.context_of(entry.name(), context);
            let started = entry.start_without_hold(context).inspect_err(|error| tracing::error!("{error}"));
            Some(RunningConnector::new(index, entry, started.ok()?))
        };
        let actuators = wiring.entries().iter().enumerate().filter(|(_, entry)| entry.motion().is_some());
        Self::from_iter(actuators.filter_map(start))
    }

    /// The one of this name, if it was started.
    pub fn named(&self, name: &str) -> Option<&RunningConnector> {
        self.iter().find(|wired| wired.name == name)
    }

    /// Closes every link.
    pub(crate) async fn close(&self) {
        join_all(self.iter().map(|wired| wired.connector.close())).await;
    }
}

impl FromIterator<RunningConnector> for Connectors {
    fn from_iter<I: IntoIterator<Item = RunningConnector>>(started: I) -> Self {
        Self {
            started: started.into_iter().collect(),
            #[cfg(feature = "web")]
            local_model: None,
        }
    }
}

impl Deref for Connectors {
    type Target = [RunningConnector];

    fn deref(&self) -> &Self::Target {
        &self.started
    }
}

impl RunningConnector {
    fn new(index: usize, entry: &Entry, Started { connector, actuator, link, readings }: Started) -> Self {
        let (name, allowed_tools) = (entry.name().to_owned(), entry.allowed_tools().map(<[_]>::to_vec));
        let (class, motion, is_device) = (entry.class(), entry.motion().copied(), entry.is_device());
        Self { name, class, allowed_tools, motion, connector, actuator, link, readings, index, is_device }
    }

    /// Whether a call of `tool` arms it. A tool that its device has not described yet is taken to.
    pub(crate) fn is_armed_by(&self, tool: &str) -> bool {
        self.actuator.is_some() && tool != "stop" && !self.connector.is_read_only(tool)
    }
}
