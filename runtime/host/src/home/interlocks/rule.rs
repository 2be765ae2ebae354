//! What an interlock demands, as `status`, `approve` and MCP's help show it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use skillrt_safety::OnTrip;

use super::InterlockSettings;

/// An interlock's settings, as text. It displays as one sentence, without the name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InterlockRule {
    /// Its name.
    pub name: String,
    /// The sensor, as `connector.tool`.
    pub read: String,
    /// What a reading must meet.
    pub require: String,
    /// The actuators.
    pub blocks: Vec<String>,
    /// What a trip does.
    pub on_trip: TripAction,
    /// The commands that may be sent while it is tripped, each with a condition on its arguments.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allow: BTreeMap<String, String>,
}

/// The values of `onTrip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
#[expect(missing_docs, reason = "`OnTrip` describes each, and with comments the schema is no plain list")]
pub enum TripAction {
    End,
    Estop,
    Wait,
}

impl InterlockSettings {
    /// Its settings, as text.
    pub fn rule(&self) -> InterlockRule {
        InterlockRule {
            name: self.name.clone(),
            read: self.read.to_string(),
            require: self.require.to_string(),
            blocks: self.blocks.clone(),
            on_trip: match self.on_trip {
                OnTrip::End => TripAction::End,
                OnTrip::Estop => TripAction::Estop,
                OnTrip::Wait { .. } => TripAction::Wait,
            },
            allow: self.allow.iter().map(|(tool, when)| (tool.to_string(), when.to_string())).collect(),
        }
    }
}

impl Display for InterlockRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, require, blocks, .. } = self;
        write!(formatter, "blocks {} unless `{read}` meets `{require}`; ", blocks.join(", "))?;
        formatter.write_str(match self.on_trip {
            TripAction::End => "a trip ends the run",
            TripAction::Estop => "a trip engages the e-stop",
            TripAction::Wait => "a trip makes the run wait, or ends it if its motion is not resumable",
        })?;
        self.allow
            .iter()
            .try_for_each(|(tool, when)| write!(formatter, "; it always allows `{tool}` with `{when}`"))
    }
}

impl Display for TripAction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
