//! The connectors that skills can name.

use std::collections::HashMap;
use std::sync::Arc;

use skillrt_contracts::agent::AgentConnector;
use skillrt_contracts::connector::Connector;
use skillrt_lang::Builtin;
use skillrt_lang::expression::Expression;
use skillrt_safety::{Actuator, InterlockId};

use crate::allow::AllowRule;

/// The connectors that skills can name. Adding under a name that is taken replaces what was there.
///
/// The bare form `$ llm` calls the tool `llm` of the connector `llm`.
#[derive(Clone, Default)]
pub struct Registry {
    entries: HashMap<String, Entry>,
    state: Option<Entry>,
    allowed_tools: HashMap<String, Vec<String>>,
    pub(crate) allow_rules: Vec<AllowRule>,
    agents: Vec<(String, Arc<dyn AgentConnector>)>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) actuator: Option<Actuator>,
    /// Whether its tools act on a machine, unless they are read-only. Every actuator's do.
    pub(crate) is_device: bool,
    pub(crate) takes_urgent_calls: bool,
}

impl Entry {
    fn new(connector: Arc<dyn Connector>) -> Self {
        Self { connector, actuator: None, is_device: false, takes_urgent_calls: false }
    }
}

impl Registry {
    /// Adds a connector whose effects end with its calls. Its calls carry no gate, so it can arm nothing.
    pub fn add(&mut self, name: &str, connector: Arc<dyn Connector>) {
        self.entries.insert(name.to_owned(), Entry::new(connector));
    }

    /// Adds a device that needs no stop, such as a stack light. It works under the e-stop, but only a skill with
    /// [the authority to arm](crate::Authority::arm) may call those of its tools that are not read-only (S13).
    pub fn add_device(&mut self, name: &str, connector: Arc<dyn Connector>) {
        self.entries.insert(name.to_owned(), Entry { is_device: true, ..Entry::new(connector) });
    }

    /// Adds a connector whose effects outlive its calls, with the [`Actuator`] that stops them.
    pub fn add_actuator(&mut self, name: &str, connector: Arc<dyn Connector>, actuator: Actuator) {
        self.entries.insert(
            name.to_owned(),
            Entry { actuator: Some(actuator), is_device: true, ..Entry::new(connector) },
        );
    }

    /// Adds the store behind the built-in `$ state.*`. A connector that is added as `state` wins over it.
    pub fn add_state(&mut self, connector: Arc<dyn Connector>) {
        self.state = Some(Entry::new(connector));
    }

    /// Lets an [urgent](crate::Urgency) run call the connector `name`. Its calls must do little work, and start no task.
    pub fn allow_urgent_calls(&mut self, name: &str) {
        self.entries.get_mut(name).into_iter().for_each(|entry| entry.takes_urgent_calls = true);
    }

    /// Lets skills call only these tools of the connector `name`. An actuator's `stop` is always allowed.
    pub fn allow_only(&mut self, name: &str, tools: impl IntoIterator<Item = impl Into<String>>) {
        self.allowed_tools.insert(name.to_owned(), tools.into_iter().map(Into::into).collect());
    }

    /// Lets a command of this tool through `interlock` while that is tripped, if its arguments meet `condition`. A trip
    /// does not stop motion that meets it either. An argument that the skill has left out meets no condition.
    pub fn allow_while_tripped(
        &mut self,
        interlock: InterlockId,
        connector: &str,
        tool: &str,
        condition: Expression,
    ) {
        self.allow_rules.push(AllowRule {
            interlock,
            connector: connector.to_owned(),
            tool: tool.to_owned(),
            condition,
        });
    }

    /// Adds a way to reach agents. `notify` uses all of them, and `# Output:` the first.
    pub fn add_agent(&mut self, name: &str, connector: Arc<dyn AgentConnector>) {
        self.agents.retain(|(taken, _)| taken != name);
        self.agents.push((name.to_owned(), connector));
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).or_else(|| self.state.as_ref().filter(|_| name == Builtin::State.name()))
    }

    /// Whether a connector has been added under `name`, and so takes the place of a built-in one.
    pub(crate) fn is_registered(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(crate) fn allows(&self, name: &str, tool: &str) -> bool {
        self.allowed_tools.get(name).is_none_or(|tools| tools.iter().any(|allowed| allowed == tool))
    }

    pub(crate) fn has_actuator(&self) -> bool {
        self.entries.values().any(|entry| entry.actuator.is_some())
    }

    pub(crate) fn has_device(&self) -> bool {
        self.entries.values().any(|entry| entry.is_device)
    }

    pub(crate) fn agents(&self) -> &[(String, Arc<dyn AgentConnector>)] {
        &self.agents
    }
}
