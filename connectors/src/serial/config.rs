//! The `config` of a `SerialConnector`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};
use skillrt_contracts::connector::{Args, Connector, ConnectorError, ToolSpec};

use super::SerialConnector;
use crate::args::ArgSchemas;
use crate::class::{Config, Setup, Stop};
use crate::config::{Millis, Mistake, Pattern};
use crate::ledger::Outcome;
use crate::motion::{CrashStop, Motion};
use crate::port::{self, PortSettings};
use crate::template::Template;

/// The guard holds no longer a stop than this.
const LONGEST_STOP: usize = 4096;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct SerialConfig {
    path: PathBuf,
    #[serde(default = "port::default_baud")]
    baud: u32,
    pub(super) ready: Option<Pattern>,
    pub(super) ready_timeout_ms: Option<Millis>,
    pub(super) late_reply_ms: Option<Millis<0>>,
    #[serde(default)]
    reserved: String,
    #[serde(default)]
    ascii_only: bool,
    on_abort: Option<OnAbort>,
    keepalive: Option<Keepalive>,
    pub(super) tools: IndexMap<String, Tool>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct OnAbort {
    send: Option<Template>,
    send_hex: Option<Hex>,
    expect: Option<Pattern>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Keepalive {
    send: Option<Template>,
    send_hex: Option<Hex>,
    expect: Option<Pattern>,
    every_ms: Millis,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Tool {
    description: Option<String>,
    send: Option<Template>,
    send_hex: Option<Hex>,
    expect: Option<Pattern>,
    error: Option<Pattern>,
    #[serde(default)]
    pub args: ArgSchemas,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Hex(Vec<u8>);

impl TryFrom<String> for Hex {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = hex::decode(text.split_whitespace().collect::<String>());
        bytes
            .map(Self)
            .map_err(|_| format!("{text:?} is not hexadecimal; write two digits a byte, as in \"18 0d\""))
    }
}

/// The lines that answer one request.
#[derive(Clone)]
pub(super) struct Reply {
    expect: Pattern,
    error: Option<Pattern>,
}

impl PartialEq for Reply {
    fn eq(&self, other: &Self) -> bool {
        self.expect.as_str() == other.expect.as_str()
    }
}

impl Reply {
    /// What `line` means as an answer, or `None` if it is not one.
    pub(super) fn judge(&self, line: &str) -> Option<Outcome> {
        if self.error.as_ref().is_some_and(|error| error.is_match(line)) {
            return Some(Err(ConnectorError::Rejected(format!("the device answered {line:?}"))));
        }
        let groups = self.expect.captures(line)?;
        let mut names = self.expect.capture_names().flatten().peekable();
        if names.peek().is_none() {
            return Some(Ok(line.into()));
        }
        let fields = names.filter_map(|name| Some((name.to_owned(), groups.name(name)?.as_str().into())));
        Some(Ok(Value::Object(Map::from_iter(fields))))
    }
}

/// A message that takes no arguments, encoded before it is needed.
#[derive(Clone, Default)]
pub(super) struct Fixed {
    pub bytes: Vec<u8>,
    pub reply: Option<Reply>,
}

impl Fixed {
    fn new(send: Option<&Template>, hex: Option<&Hex>, expect: Option<&Pattern>) -> Self {
        let reply = expect.map(|expect| Reply { expect: expect.clone(), error: None });
        Self { bytes: shortest_bytes(send, hex), reply }
    }
}

impl Tool {
    pub(super) fn reply(&self) -> Option<Reply> {
        Some(Reply { expect: self.expect.clone()?, error: self.error.clone() })
    }

    fn check(&self) -> Result<(), Mistake> {
        self.args.check()?;
        check_message(self.send.as_ref(), self.send_hex.as_ref(), &self.args)?;
        if self.send_hex.is_some() && !self.args.0.is_empty() {
            return Err(Mistake::at(
                "args",
                "`sendHex` has no place for arguments; use `send`, or remove them",
            ));
        }
        if self.error.is_some() && self.expect.is_none() {
            return Err(Mistake::at("error", "without `expect`, the call does not wait for a reply; add it"));
        }
        Ok(())
    }
}

impl SerialConfig {
    pub(super) fn port(&self) -> PortSettings {
        PortSettings { path: self.path.clone(), baud: self.baud }
    }

    /// The stop, which is empty if there is none.
    pub(super) fn stop_message(&self) -> Fixed {
        let stop = self.on_abort.as_ref();
        stop.map(|it| Fixed::new(it.send.as_ref(), it.send_hex.as_ref(), it.expect.as_ref()))
            .unwrap_or_default()
    }

    /// The keepalive, which is empty if there is none.
    pub(super) fn keepalive_message(&self) -> Fixed {
        let feed = self.keepalive.as_ref();
        feed.map(|it| Fixed::new(it.send.as_ref(), it.send_hex.as_ref(), it.expect.as_ref()))
            .unwrap_or_default()
    }

    /// Checks a call's arguments, and returns what to send.
    pub(super) fn encode(&self, tool: &Tool, args: &Args) -> Result<Vec<u8>, ConnectorError> {
        let args = tool.args.accept(args)?;
        let is_reserved =
            |letter: char| self.reserved.contains(letter) || (self.ascii_only && !letter.is_ascii());
        match &tool.send {
            Some(template) => template.render(&args, is_reserved).map(String::into_bytes),
            None => Ok(shortest_bytes(None, tool.send_hex.as_ref())),
        }
    }

    /// Refuses a line that would keep the stop, if that came right behind it, from going out in its budget.
    pub(super) fn check_wire_time(&self, line: usize, stop: usize, budget: Duration) -> Result<(), String> {
        let needed = self.port().wire_time(line + stop);
        if needed <= budget {
            return Ok(());
        }
        let what =
            if line == 0 { "the stop takes".to_owned() } else { format!("{line} bytes and the stop take") };
        Err(format!(
            "{what} {needed:.1?} at {} baud, which is over the stop budget of {budget:?}; send less, or raise \
             `baud` or `stopBudgetMs`",
            self.baud
        ))
    }

    fn check_timing(&self, motion: &Motion) -> Result<(), Mistake> {
        let stop = self.stop_message().bytes.len();
        if stop > LONGEST_STOP {
            return Err(Mistake::at(
                "onAbort",
                format!("a stop is limited to {LONGEST_STOP} bytes; shorten it"),
            ));
        }
        let fixed =
            [("onAbort".to_owned(), 0), ("keepalive".to_owned(), self.keepalive_message().bytes.len())];
        let tools = self.tools.iter().map(|(name, tool)| {
            (format!("tools.{name}"), shortest_bytes(tool.send.as_ref(), tool.send_hex.as_ref()).len())
        });
        fixed.into_iter().chain(tools).try_for_each(|(path, line)| {
            self.check_wire_time(line, stop, motion.stop_budget).map_err(|cause| Mistake::at(path, cause))
        })
    }
}

impl Config for SerialConfig {
    fn tools(&self) -> Option<Vec<ToolSpec>> {
        let describe = |(name, tool): (&String, &Tool)| {
            tool.args.describe(name, tool.description.as_deref(), tool.read_only)
        };
        Some(self.tools.iter().map(describe).collect())
    }

    fn result_fields(&self, tool: &str) -> Option<Vec<String>> {
        Some(self.tools.get(tool)?.expect.as_ref()?.capture_names().flatten().map(str::to_owned).collect())
    }

    fn stop(&self) -> Option<Stop> {
        Some(Stop {
            confirms: self.on_abort.as_ref()?.expect.is_some(),
            keepalive: self.keepalive.as_ref().map(|keepalive| keepalive.every_ms.0),
            crash_stop: CrashStop::Guard,
        })
    }

    fn check(&self, motion: Option<&Motion>) -> Result<(), Mistake> {
        self.port().check()?;
        let stop = self.on_abort.iter().map(|it| ("onAbort", &it.send, &it.send_hex));
        for (key, send, hex) in
            stop.chain(self.keepalive.iter().map(|it| ("keepalive", &it.send, &it.send_hex)))
        {
            check_message(send.as_ref(), hex.as_ref(), &ArgSchemas::default())
                .map_err(|it| it.within(key))?;
        }
        for (name, tool) in &self.tools {
            tool.check().map_err(|mistake| mistake.within(name).within("tools"))?;
        }
        motion.map_or(Ok(()), |motion| self.check_timing(motion))
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Connector>, Mistake> {
        let config = Self { path: setup.context.home.join(&self.path), ..self.clone() };
        Ok(Arc::new(SerialConnector::start(config, setup)))
    }
}

fn check_message(send: Option<&Template>, hex: Option<&Hex>, args: &ArgSchemas) -> Result<(), Mistake> {
    match (send, hex) {
        (Some(_), Some(_)) => Err(Mistake::at("sendHex", "`send` is set too; keep one")),
        _ if shortest_bytes(send, hex).is_empty() => {
            Err(Mistake::at("send", "there is nothing to send; give text in `send`, or bytes in `sendHex`"))
        }
        (Some(send), None) => send.check(|name| args.0.contains_key(name)).map_err(|it| it.within("send")),
        (None, _) => Ok(()),
    }
}

/// The message, with one character for each argument.
fn shortest_bytes(send: Option<&Template>, hex: Option<&Hex>) -> Vec<u8> {
    let text = send.map(|send| send.filled_with("0").into_bytes());
    text.or_else(|| hex.map(|hex| hex.0.clone())).unwrap_or_default()
}
