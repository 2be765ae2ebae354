//! What the operator lays down for a REST service or an MCP server: its stop, its keepalive and its tools' limits.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use skillrt_contracts::connector::{Args, Call, ConnectorError, ToolSpec};

use super::service::ToolCall;
use crate::entry::args::ArgSchemas;
use crate::entry::class::StopSpec;
use crate::entry::config::{KeyError, Millis, Pattern};
use crate::entry::motion::{CrashStop, Motion};

/// `onAbort`: the tool that stops the device.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct OnAbort {
    pub(super) tool: String,
    #[serde(default)]
    args: Args,
}

/// `keepalive`: the tool that feeds the device's watchdog.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Keepalive {
    tool: String,
    #[serde(default)]
    args: Args,
    every_ms: Millis,
}

/// One entry of `tools`. What it leaves out, the far end decides.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct ToolRules {
    pub(super) description: Option<String>,
    pub(super) args: Option<ArgSchemas>,
    pub(super) read_only: Option<bool>,
    #[serde(default)]
    pub(super) resumable: bool,
}

#[derive(Clone, Debug)]
pub(super) struct ServiceRules {
    pub(super) on_abort: Option<OnAbort>,
    pub(super) keepalive: Option<Keepalive>,
    /// An answer that fits this announces a fault.
    pub(super) fault: Option<Pattern>,
    pub(super) tools: IndexMap<String, ToolRules>,
}

impl ServiceRules {
    pub(super) fn stop(&self) -> Option<StopSpec> {
        let crash_stop = if self.keepalive.is_some() { CrashStop::Watchdog } else { CrashStop::Nothing };
        self.on_abort.as_ref().map(|_| StopSpec { confirms: true, crash_stop })
    }

    pub(super) fn keepalive_interval(&self) -> Option<Duration> {
        self.keepalive.as_ref().map(|keepalive| keepalive.every_ms.0)
    }

    pub(super) fn resumable_tools(&self) -> Vec<String> {
        self.tools.iter().filter(|(_, tool)| tool.resumable).map(|(name, _)| name.clone()).collect()
    }

    /// `table` is the key under which the entry lists its tools.
    pub(super) fn check(&self, table: &str, motion: Option<&Motion>) -> Result<(), KeyError> {
        if (self.keepalive.is_some() || self.fault.is_some()) && motion.is_none() {
            return Err(KeyError::new(
                &[if self.fault.is_some() { "fault" } else { "keepalive" }],
                "only an actuator has one",
                "add \"effectBoundary\": \"outlives-call\" and `onAbort`",
            ));
        }
        for (name, tool) in &self.tools {
            let checked = tool.args.as_ref().map_or(Ok(()), ArgSchemas::check);
            checked.map_err(|error| error.within(name).within(table))?;
        }
        self.stop_call().and(self.keepalive_call()).map(drop)
    }

    pub(super) fn stop_call(&self) -> Result<Option<ToolCall>, KeyError> {
        let tool_call = self.on_abort.as_ref().map(|it| self.tool_call(&it.tool, it.args.clone(), None));
        tool_call.transpose().map_err(|error| KeyError::without_cure(&["onAbort", "args"], error))
    }

    pub(super) fn keepalive_call(&self) -> Result<Option<ToolCall>, KeyError> {
        let tool_call = self.keepalive.as_ref().map(|it| self.tool_call(&it.tool, it.args.clone(), None));
        tool_call.transpose().map_err(|error| KeyError::without_cure(&["keepalive", "args"], error))
    }

    /// Holds a call's arguments to their limits.
    pub(super) fn accept(&self, call: Call<'_>) -> Result<ToolCall, ConnectorError> {
        self.tool_call(call.tool, call.args, call.author)
    }

    fn tool_call(&self, tool: &str, args: Args, author: Option<&str>) -> Result<ToolCall, ConnectorError> {
        let args = match self.tools.get(tool).and_then(|rules| rules.args.as_ref()) {
            Some(schemas) => schemas.accept(&args)?,
            None => args,
        };
        let author = author.filter(|author| !author.is_empty()).map(str::to_owned);
        Ok(ToolCall { tool: tool.to_owned(), args, author })
    }

    /// Every tool that these rules speak of.
    pub(super) fn named_tools(&self) -> impl Iterator<Item = &str> {
        let stop = self.on_abort.iter().map(|it| &it.tool);
        let keepalive = self.keepalive.iter().map(|it| &it.tool);
        self.tools.keys().chain(stop).chain(keepalive).map(String::as_str)
    }

    /// Lays the rules over the tools that the far end offers. An actuator's `stop` is the runtime's, so it is left out.
    pub(super) fn describe(&self, offered: Vec<ToolSpec>) -> Vec<ToolSpec> {
        let overlay = |tool: ToolSpec| {
            let Some(rules) = self.tools.get(&tool.name) else { return tool };
            let limited = rules.args.as_ref().and_then(|args| args.describe("", None, false).input_schema);
            ToolSpec {
                description: rules.description.clone().or(tool.description),
                input_schema: limited.or(tool.input_schema),
                read_only: rules.read_only.unwrap_or(tool.read_only),
                name: tool.name,
            }
        };
        offered
            .into_iter()
            .filter(|tool| self.on_abort.is_none() || tool.name != "stop")
            .map(overlay)
            .collect()
    }
}
