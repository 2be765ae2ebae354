//! What lint is told of the place where a skill will run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;

use crate::Surface;
use crate::syntax::{BuiltinCall, Call, Skill, Status};

/// Checks the value of a named argument against a tool's JSON Schema, and says why it does not fit.
pub type ArgumentCheck = fn(schema: &Value, name: &str, value: &Value) -> Result<(), String>;

/// Facts about a runtime. `None` means unknown, and the default knows nothing.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// The stored skills, or at least those that the skill names. `None` means that there is no store.
    pub skills: Option<BTreeMap<String, StoredSkill>>,
    /// How many stored skills have the name of this one.
    pub namesakes: usize,
    /// Whether storing this skill would replace a different one.
    pub replaces_stored_skill: bool,
    /// Every connector that a `$` op can reach, except `clock`, `math` and `state`, which are [built in](crate::Builtin).
    pub connectors: Option<BTreeMap<String, Connector>>,
    /// The entries that were left out because their class is unknown: the class, by the entry's name.
    pub unknown_classes: BTreeMap<String, String>,
    /// How literal arguments are checked.
    pub check_argument: Option<ArgumentCheck>,
    /// What `# Requires:` may ask for, as `connector_type.feature`.
    pub capabilities: Option<BTreeSet<String>>,
    /// Whether anything delivers to agents.
    pub delivers_to_agents: Option<bool>,
    /// What `$ llm model=` may name.
    pub models: Option<BTreeSet<String>>,
    /// The programs that `shell` may run.
    pub shell_allowlist: Option<BTreeSet<String>>,
    /// Whether `unsafe=true` is permitted.
    pub unsafe_shell: Option<bool>,
    /// The operator's limit on every run.
    pub ceiling: Option<Duration>,
}

/// A connector.
#[derive(Clone, Debug, Default)]
pub struct Connector {
    /// The operator's allowlist of tools.
    pub allowed_tools: Option<Vec<String>>,
    /// The tools that it describes.
    pub tools: BTreeMap<String, Tool>,
    /// Whether its tools are fixed by its class or its configuration, and not by a server.
    pub has_fixed_tools: bool,
    /// The schemas, by tool, that the runtime enforces before it sends. A server judges its own arguments.
    pub limits: BTreeMap<String, Value>,
    /// Every field that a tool's result can have, by tool, where that is known.
    pub result_fields: BTreeMap<String, Vec<String>>,
    /// The time allowed for its stop, if it is an actuator.
    pub stop_budget: Option<Duration>,
}

/// A connector's tool.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    /// What it does, in the words of its entry or its server.
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    pub schema: Option<Value>,
    /// Whether it changes nothing.
    pub read_only: bool,
}

/// What one skill needs to know of another.
#[derive(Clone, Debug)]
pub struct StoredSkill {
    pub(super) status: Status,
    pub(super) returns: BTreeSet<String>,
    /// The connector and the tool of each call.
    pub(super) calls: BTreeSet<(String, String)>,
    /// The calls that have an `until=`.
    pub(super) waits: Vec<Call>,
    /// The calls that cannot work if a built-in connector takes them.
    pub(super) faulty_builtin_calls: Vec<Call>,
    pub(crate) inputs: BTreeSet<String>,
    pub(super) repeats: bool,
}

impl StoredSkill {
    /// Sums up `skill`.
    pub fn of(skill: &Skill) -> Self {
        let calls = Surface::of(skill).calls.into_iter();
        let is_faulty = |call: &&Call| call.builtin.as_ref().is_some_and(|builtin| builtin.fault.is_some());
        Self {
            faulty_builtin_calls: calls.clone().filter(is_faulty).cloned().collect(),
            inputs: skill.header.inputs().map(|name| name.value.clone()).collect(),
            repeats: skill.header.repeat.is_some(),
            status: skill.header.status(),
            returns: skill.header.returns.iter().map(|name| name.value.clone()).collect(),
            waits: calls.clone().filter(|call| call.condition().is_some()).cloned().collect(),
            calls: calls.map(|call| (call.connector_name().to_owned(), call.tool.value.clone())).collect(),
        }
    }
}

impl Environment {
    pub(crate) fn connector(&self, name: &str) -> Option<&Connector> {
        self.connectors.as_ref()?.get(name)
    }

    /// How a built-in connector takes `call`, unless a configured one of that name takes it.
    pub(super) fn builtin<'c>(&self, call: &'c Call) -> Option<&'c BuiltinCall> {
        call.builtin.as_deref().filter(|_| self.connector(call.connector_name()).is_none())
    }

    pub(crate) fn skill(&self, name: &str) -> Option<&StoredSkill> {
        self.skills.as_ref()?.get(name)
    }

    /// The stop budget of the actuator that a call of this tool arms, if it arms one.
    pub(super) fn arms(&self, connector: &str, tool: &str) -> Option<Duration> {
        let connector = self.connector(connector)?;
        let only_reads = connector.tools.get(tool).is_some_and(|tool| tool.read_only);
        connector.stop_budget.filter(|_| !only_reads && !connector.is_stop(tool))
    }
}

impl Connector {
    /// Whether `tool` is the stop that every actuator has.
    pub(crate) fn is_stop(&self, tool: &str) -> bool {
        self.stop_budget.is_some() && tool == "stop"
    }

    pub(crate) fn allows(&self, tool: &str) -> bool {
        let is_listed = |allowed: &Vec<String>| allowed.iter().any(|name| name == tool);
        self.is_stop(tool) || self.allowed_tools.as_ref().is_none_or(is_listed)
    }
}
