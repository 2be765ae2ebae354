//! The `config` of a `SerialConnector`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use skillrt_contracts::connector::{Args, ConnectorError};

use super::lines::Line;
use super::reply::{self, ReplyPattern};
use super::transport::Serial;
use crate::device::readings::Readable;
use crate::device::{Awaits, Device};
use crate::entry::args::ArgSchemas;
use crate::entry::class::{self, Config, Setup, StopSpec};
use crate::entry::config::{KeyError, Millis, Pattern};
use crate::entry::error::bad_value;
use crate::entry::motion::{CrashStop, Motion};
use crate::entry::template::Template;
use crate::port::{self, FlowControl, Parity, PortSettings};

/// The longest stop, in bytes, that the guard process can store.
const LONGEST_STOP: usize = 4096;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct SerialConfig {
    path: PathBuf,
    #[serde(default = "port::default_baud")]
    baud: u32,
    data_bits: Option<u8>,
    #[serde(default)]
    parity: Parity,
    stop_bits: Option<u8>,
    #[serde(default)]
    flow_control: FlowControl,
    pub(super) ready: Option<Pattern>,
    pub(super) ready_timeout_ms: Option<Millis>,
    pub(super) late_reply_ms: Option<Millis<0>>,
    pub(super) reply_end: Option<String>,
    pub(super) reply_end_ms: Option<Millis>,
    pub(super) fault: Option<Pattern>,
    pub(super) dialect: Option<Dialect>,
    #[serde(default)]
    reserved: String,
    #[serde(default)]
    ascii_only: bool,
    on_abort: Option<OnAbort>,
    keepalive: Option<Keepalive>,
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, ToolConfig>"))]
    pub(super) tools: IndexMap<String, ToolConfig>,
}

/// A device whose lines need more than a pattern to be understood.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) enum Dialect {
    Grbl,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
struct OnAbort {
    send: Option<Template>,
    send_hex: Option<Hex>,
    expect: Option<Expect>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
struct Keepalive {
    send: Option<Template>,
    send_hex: Option<Hex>,
    expect: Option<Expect>,
    every_ms: Millis,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct ToolConfig {
    description: Option<String>,
    send: Option<Template>,
    send_hex: Option<Hex>,
    #[serde(default)]
    when: Vec<Case>,
    expect: Option<Expect>,
    error: Option<Pattern>,
    error_hint: Option<String>,
    pub check: Option<Check>,
    #[serde(default)]
    args: ArgSchemas,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    resumable: bool,
    pub max_age_ms: Option<Millis>,
}

/// What a tool sends in place of its `send`, when these arguments have these values.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
struct Case {
    args: Args,
    send: Template,
}

/// A read that follows a tool's reply, and fails the call if the device has not done as it was told.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(super) struct Check {
    pub after_ms: Option<Millis<0>>,
    send: Template,
    expect: Expect,
    error: Pattern,
    error_hint: Option<String>,
}

impl Check {
    pub(super) fn awaits(&self) -> Awaits<ReplyPattern> {
        awaits(Some(&self.expect), Some(&self.error), self.error_hint.as_deref())
    }
}

/// A pattern for each line of a reply.
#[derive(Clone)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "Vec<String>", extend("type" = ["string", "array"], "minItems" = 1)))]
struct Expect(Vec<Pattern>);

impl<'de> Deserialize<'de> for Expect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let lines = value
            .as_array()
            .filter(|lines| !lines.is_empty())
            .map_or(std::slice::from_ref(&value), Vec::as_slice);
        let wrong = || {
            bad_value::<D::Error>(
                &format!("{value} is not a reply"),
                "write a pattern, or a list with one for each line",
            )
        };
        lines
            .iter()
            .map(|line| Pattern::new(line.as_str().ok_or_else(wrong)?))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn awaits(expect: Option<&Expect>, error: Option<&Pattern>, hint: Option<&str>) -> Awaits<ReplyPattern> {
    let reply = |expect: &Pattern| ReplyPattern {
        expect: expect.clone(),
        error: error.cloned(),
        error_hint: hint.map(Arc::from),
        echoes: Vec::new(),
    };
    expect.map_or(Awaits::Nothing, |lines| Awaits::Patterns(lines.0.iter().map(reply).collect()))
}

#[derive(Clone)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "String"))]
struct Hex(Vec<u8>);

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        hex::decode(text.split_whitespace().collect::<String>()).map(Self).map_err(|_| {
            bad_value(&format!("{text:?} is not hexadecimal"), "write two digits a byte, as in \"18 0d\"")
        })
    }
}

/// A message that takes no arguments.
pub(super) struct FixedMessage {
    pub bytes: Vec<u8>,
    pub awaits: Awaits<ReplyPattern>,
}

impl FixedMessage {
    fn new(message: Option<(&Option<Template>, &Option<Hex>, &Option<Expect>)>) -> Self {
        let (send, hex, expect) = message.unwrap_or((&None, &None, &None));
        let bytes = shortest_bytes(send.as_ref(), hex.as_ref());
        Self { awaits: reply::without_echo(awaits(expect.as_ref(), None, None), &bytes, false), bytes }
    }
}

impl ToolConfig {
    pub(super) fn awaits(&self) -> Awaits<ReplyPattern> {
        awaits(self.expect.as_ref(), self.error.as_ref(), self.error_hint.as_deref())
    }

    /// Whether its result is the newest line that fits, from a device that streams.
    pub(super) fn is_streamed(&self) -> bool {
        self.read_only && self.send.is_none() && self.send_hex.is_none()
    }

    fn check(&self) -> Result<(), KeyError> {
        if let Some(check) = &self.check {
            if self.read_only {
                return Err(KeyError::new(
                    &["check"],
                    "a `readOnly` tool changes nothing that could be checked",
                    "remove it",
                ));
            }
            check_message(Some(&check.send), None, &self.args).map_err(|it| it.within("check"))?;
        }
        if self.is_streamed() {
            let is_plain =
                self.awaits().patterns().len() == 1 && self.args.0.is_empty() && self.when.is_empty();
            let (cause, cure) =
                ("a tool with no `send` reads a stream", "give it one pattern in `expect`, and no `args`");
            return if is_plain { Ok(()) } else { Err(KeyError::new(&[], cause, cure)) };
        }
        if self.max_age_ms.is_some() {
            return Err(KeyError::new(
                &["maxAgeMs"],
                "only a `readOnly` tool with no `send` has an age",
                "remove it",
            ));
        }
        self.args.check()?;
        check_message(self.send.as_ref(), self.send_hex.as_ref(), &self.args)?;
        for case in &self.when {
            let values = self.args.accept_some(&case.args).map_err(|error| error.within("args"));
            values.and(check_message(Some(&case.send), None, &self.args)).map_err(|it| it.within("when"))?;
        }
        if self.send_hex.is_some() && !self.args.0.is_empty() {
            return Err(KeyError::new(
                &["args"],
                "`sendHex` has no place for arguments",
                "use `send`, or remove them",
            ));
        }
        if self.error.is_some() && self.expect.is_none() {
            return Err(KeyError::new(
                &["error"],
                "without `expect`, the call does not wait for a reply",
                "add it",
            ));
        }
        Ok(())
    }
}

impl SerialConfig {
    pub(super) fn port(&self) -> PortSettings {
        let Self { parity, flow_control, .. } = *self;
        let (data_bits, stop_bits) = (self.data_bits.unwrap_or(8), self.stop_bits.unwrap_or(1));
        PortSettings {
            data_bits,
            parity,
            stop_bits,
            flow_control,
            ..PortSettings::new(self.path.clone(), self.baud)
        }
    }

    /// The stop, which is empty if there is none.
    pub(super) fn stop_message(&self) -> FixedMessage {
        FixedMessage::new(self.on_abort.as_ref().map(|it| (&it.send, &it.send_hex, &it.expect)))
    }

    /// The keepalive, which is empty if there is none.
    pub(super) fn keepalive_message(&self) -> FixedMessage {
        FixedMessage::new(self.keepalive.as_ref().map(|it| (&it.send, &it.send_hex, &it.expect)))
    }

    /// Whether any pattern of the entry fits `line`.
    pub(super) fn recognizes(&self, line: &Line) -> bool {
        let checks = || self.tools.values().flat_map(|tool| &tool.check);
        let fixed =
            self.on_abort.iter().map(|it| &it.expect).chain(self.keepalive.iter().map(|it| &it.expect));
        let replies = self.tools.values().map(|tool| &tool.expect).chain(fixed).flatten();
        let replies = replies.chain(checks().map(|check| &check.expect)).flat_map(|expect| &expect.0);
        let errors =
            self.tools.values().flat_map(|tool| &tool.error).chain(checks().map(|check| &check.error));
        let mut patterns = replies.chain(errors).chain(&self.ready).chain(&self.fault);
        line.is_reply_end || patterns.any(|pattern| line.find(pattern, 0).is_some())
    }

    /// Checks a call's arguments, and returns what to send.
    pub(super) fn encode(&self, tool: &ToolConfig, args: &Args) -> Result<Vec<u8>, ConnectorError> {
        let args = tool.args.accept(args)?;
        let fits = |case: &&Case| {
            tool.args
                .accept_some(&case.args)
                .is_ok_and(|values| values.iter().all(|(name, it)| args[name] == *it))
        };
        match tool.when.iter().find(fits).map(|case| &case.send).or(tool.send.as_ref()) {
            Some(template) => self.render(template, &args),
            None => Ok(shortest_bytes(None, tool.send_hex.as_ref())),
        }
    }

    /// What to send for `check`, which is that of `tool`.
    pub(super) fn encode_check(
        &self,
        tool: &ToolConfig,
        check: &Check,
        args: &Args,
    ) -> Result<Vec<u8>, ConnectorError> {
        self.render(&check.send, &tool.args.accept(args)?)
    }

    fn render(&self, template: &Template, args: &Args) -> Result<Vec<u8>, ConnectorError> {
        let is_reserved = |letter: char| {
            self.reserved.contains(letter)
                || ((self.ascii_only || self.port().data_bits < 8) && !letter.is_ascii())
        };
        template.render(args, is_reserved).map(String::into_bytes)
    }

    /// Refuses a line that would keep the stop, if that came right behind it, from going out in its budget.
    pub(super) fn check_wire_time(&self, line: usize, budget: Duration) -> Result<(), KeyError> {
        let needed = self.port().wire_time(line + self.stop_message().bytes.len());
        if needed <= budget {
            return Ok(());
        }
        let what =
            if line == 0 { "the stop takes".to_owned() } else { format!("{line} bytes and the stop take") };
        let cause =
            format!("{what} {needed:.1?} at {} baud, which is over the stop budget of {budget:?}", self.baud);
        Err(KeyError::new(&[], cause, "send less, or raise `baud` or `stopBudgetMs`"))
    }

    fn check_timing(&self, motion: &Motion) -> Result<(), KeyError> {
        if self.stop_message().bytes.len() > LONGEST_STOP {
            return Err(KeyError::new(
                &["onAbort"],
                format!("a stop is limited to {LONGEST_STOP} bytes"),
                "shorten it",
            ));
        }
        let check = |line: usize, key: &str| {
            self.check_wire_time(line, motion.stop_budget).map_err(|it| it.within(key))
        };
        check(0, "onAbort")?;
        check(self.keepalive_message().bytes.len(), "keepalive")?;
        self.tools.iter().try_for_each(|(name, tool)| {
            let line = shortest_bytes(tool.send.as_ref(), tool.send_hex.as_ref());
            check(line.len(), name).map_err(|it| it.within("tools"))
        })
    }
}

impl Config for SerialConfig {
    fn tools(&self) -> Option<Vec<class::ToolInfo>> {
        let describe = |(name, tool): (&String, &ToolConfig)| class::ToolInfo {
            spec: tool.args.describe(name, tool.description.as_deref(), tool.read_only),
            fields: tool.expect.as_ref().map(|_| reply::field_names(tool.awaits().patterns())),
            is_pushed: tool.is_streamed(),
            mixes_sources: false,
        };
        Some(self.tools.iter().map(describe).collect())
    }

    fn keepalive(&self) -> Option<Duration> {
        self.keepalive.as_ref().map(|keepalive| keepalive.every_ms.0)
    }

    fn resumable_tools(&self) -> Vec<String> {
        self.tools.iter().filter(|(_, tool)| tool.resumable).map(|(name, _)| name.clone()).collect()
    }

    fn stop(&self) -> Option<StopSpec> {
        Some(StopSpec { confirms: self.on_abort.as_ref()?.expect.is_some(), crash_stop: CrashStop::Guard })
    }

    fn check(&self, motion: Option<&Motion>) -> Result<(), KeyError> {
        self.port().check()?;
        if self.reply_end.as_deref() == Some("") {
            return Err(KeyError::new(
                &["replyEnd"],
                "this is empty",
                "give the text that ends a reply, or remove the key",
            ));
        }
        let stop = self.on_abort.iter().map(|it| ("onAbort", &it.send, &it.send_hex));
        for (key, send, hex) in
            stop.chain(self.keepalive.iter().map(|it| ("keepalive", &it.send, &it.send_hex)))
        {
            check_message(send.as_ref(), hex.as_ref(), &ArgSchemas::default())
                .map_err(|it| it.within(key))?;
        }
        for (name, tool) in &self.tools {
            tool.check().map_err(|error| error.within(name).within("tools"))?;
        }
        motion.filter(|motion| !motion.keeps_on_abort).map_or(Ok(()), |motion| self.check_timing(motion))
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let serial = Serial {
            config: Arc::new(Self { path: setup.context.home.join(&self.path), ..self.clone() }),
            catalog: self.tools().unwrap_or_default().into(),
            motion: setup
                .actuator
                .as_ref()
                .map(|(_, motion)| *motion)
                .filter(|motion| !motion.keeps_on_abort),
            line_limit: setup.context.limits.serial_line,
            link: setup.link.clone(),
        };
        Ok(Device::start(serial, setup))
    }
}

fn check_message(send: Option<&Template>, hex: Option<&Hex>, args: &ArgSchemas) -> Result<(), KeyError> {
    match (send, hex) {
        (Some(_), Some(_)) => Err(KeyError::new(&["sendHex"], "`send` is set too", "keep one")),
        _ if shortest_bytes(send, hex).is_empty() => Err(KeyError::new(
            &["send"],
            "there is nothing to send",
            "give text in `send`, or bytes in `sendHex`",
        )),
        (Some(send), None) => send.check(|name| args.0.contains_key(name)).map_err(|it| it.within("send")),
        (None, _) => Ok(()),
    }
}

/// The message, with one character for each argument.
fn shortest_bytes(send: Option<&Template>, hex: Option<&Hex>) -> Vec<u8> {
    let text = send.map(|send| send.filled_with("0").into_bytes());
    text.or_else(|| hex.map(|hex| hex.0.clone())).unwrap_or_default()
}
