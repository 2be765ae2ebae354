//! The world of one case: it answers with the case's replies, and notes what it is told.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use skillrt_connectors::check_argument;
use skillrt_contracts::agent::{AgentConnector, Delivery, DeliveryReceipt, Payload, WakeReceipt};
use skillrt_contracts::connector::{Args, Call, Connector, ConnectorError, ERROR_CLASS, MAX_BLIND, ToolSpec};
use skillrt_safety::{Actuator, Epoch, Grant, Wire};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::cases::{Answer, Reply};
use crate::home::lock;

/// A case that makes more calls than this cannot list them, and the rest are only counted.
const CALLS_KEPT: usize = 10_000;

#[derive(Default)]
pub(super) struct Script {
    /// When the run started. Before that, links are being opened.
    started: Option<Instant>,
    /// For each tool, its replies and the one that it gave last.
    replies: IndexMap<String, (Vec<Reply>, Option<usize>)>,
    /// Every call but those of read-only tools.
    pub calls: Vec<Value>,
    pub call_count: usize,
    /// What the case lacks, by tool. A fallback may hide the failed call, so these are kept apart.
    pub gaps: IndexSet<(String, &'static str)>,
}

pub(super) type Shared = Arc<Mutex<Script>>;

impl Script {
    pub(super) fn start(&mut self, replies: &IndexMap<String, Vec<Reply>>) {
        self.started = Some(Instant::now());
        self.replies =
            replies.iter().map(|(tool, replies)| (tool.clone(), (replies.clone(), None))).collect();
    }

    pub(super) fn uncalled(&self) -> impl Iterator<Item = &str> {
        self.replies.iter().filter(|(_, (_, last))| last.is_none()).map(|(tool, _)| tool.as_str())
    }

    /// The tools with an `error` or a `fault` among the replies that the run did not get as far as.
    pub(super) fn with_untried_failure(&self) -> impl Iterator<Item = &str> {
        let fails = |reply: &Reply| !matches!(reply.answer, Answer::Result(_));
        let untried = move |(replies, last): &(Vec<Reply>, Option<usize>)| {
            last.is_some_and(|last| replies[last + 1..].iter().any(fails))
        };
        self.replies.iter().filter(move |(_, script)| untried(script)).map(|(tool, _)| tool.as_str())
    }

    fn now_ms(&self) -> u64 {
        self.started.map_or(0, |started| started.elapsed().as_millis() as u64)
    }

    fn note(&mut self, tool: &str, args: Args) {
        self.call_count += 1;
        if self.calls.len() < CALLS_KEPT {
            self.calls.push(json!({ "tool": tool, "args": args, "atMs": self.now_ms() }));
        }
    }

    /// Each call moves on by one reply, and further past those whose `fromMs` has come. The last one stands.
    fn reply(&mut self, tool: &str) -> Option<Reply> {
        let now = self.now_ms();
        let (replies, last) = self.replies.get_mut(tool)?;
        let is_due = |index: usize, untimed: bool| {
            replies
                .get(index)
                .is_some_and(|reply| reply.from_ms.map_or(untimed, |from| u64::from(from) <= now))
        };
        let mut index = last.map_or(0, |last| last + usize::from(is_due(last + 1, true)));
        while is_due(index + 1, false) {
            index += 1;
        }
        *last = Some(index);
        Some(replies[index].clone())
    }
}

/// Stands in for one connector.
pub(super) struct StandIn {
    /// `None` for the engine's own ops, which have no connector in their names.
    pub name: Option<String>,
    pub class: &'static str,
    pub error_class: &'static str,
    /// What connectors.json says of its tools.
    pub tools: Vec<ToolSpec>,
    /// Whether it has no others.
    pub has_fixed_tools: bool,
    /// The fields of their results, by tool, where connectors.json says.
    pub result_fields: BTreeMap<String, Vec<String>>,
    /// What connectors.json says of the tools that the case has replies for: see [`Connector::max_blind`].
    pub max_blind: BTreeMap<String, Option<Duration>>,
    pub read_only: Vec<String>,
    pub resumable: Vec<String>,
    pub actuator: Option<Actuator>,
    pub script: Shared,
}

impl StandIn {
    /// One that has any tool, and moves nothing.
    pub(super) fn service(name: Option<&str>, script: &Shared) -> Self {
        Self {
            name: name.map(str::to_owned),
            class: "StandIn",
            error_class: ERROR_CLASS,
            tools: Vec::new(),
            has_fixed_tools: false,
            result_fields: BTreeMap::new(),
            max_blind: BTreeMap::new(),
            read_only: Vec::new(),
            resumable: Vec::new(),
            actuator: None,
            script: Arc::clone(script),
        }
    }

    fn label(&self, tool: &str) -> String {
        let connector = self.name.as_ref().filter(|name| *name != tool);
        connector.map_or_else(|| tool.to_owned(), |name| format!("{name}.{tool}"))
    }

    /// Holds a call to the operator's limits, as the real connector does before it sends.
    fn check(&self, Call { tool, args, .. }: &Call<'_>) -> Result<(), String> {
        let Some(spec) = self.tools.iter().find(|spec| spec.name == *tool) else {
            return if self.has_fixed_tools { Err(format!("there is no tool {tool:?}")) } else { Ok(()) };
        };
        let schema = spec.input_schema.as_ref().unwrap_or(&Value::Null);
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(missing) = required.find(|name| !args.contains_key(*name)) {
            return Err(format!("argument `{missing}` is missing"));
        }
        args.iter().try_for_each(|(name, value)| match schema["properties"].get(name) {
            None if schema["additionalProperties"] == false => Err(format!("unknown argument {name:?}")),
            _ => check_argument(spec, name, value).map_err(|cause| format!("argument {cause}")),
        })
    }

    /// A call whose result a skill seldom reads needs no reply.
    async fn answer(&self, label: String, needs_reply: bool) -> Result<Value, ConnectorError> {
        let reply = lock(&self.script).reply(&label);
        let Some(Reply { after_ms, answer, .. }) = reply else {
            if !needs_reply {
                return Ok(json!({ "sent": true }));
            }
            lock(&self.script).gaps.insert((label, "the run called it, and it has no reply"));
            return Err(ConnectorError::Unavailable("the case has no reply for it".into()));
        };
        wait(after_ms).await;
        match answer {
            Answer::Result(result) => Ok(result),
            Answer::Error(error) => Err(ConnectorError::Rejected(error)),
            Answer::Silent => std::future::pending().await,
            Answer::LinkLost => {
                if let Some(actuator) = &self.actuator {
                    actuator.link_down().await;
                }
                Err(ConnectorError::Unanswered("the link was lost".into()))
            }
        }
    }

    async fn tell(&self, agent: &str, delivery: &Delivery) -> Result<(), ConnectorError> {
        let (Payload::Augment { content: message } | Payload::Template { prompt: message }) =
            &delivery.payload;
        let args =
            [("agent", agent), ("message", message)].map(|(name, text)| (name.to_owned(), text.into()));
        lock(&self.script).note("notify", Args::from_iter(args));
        self.answer("notify".to_owned(), false).await.map(drop)
    }
}

#[async_trait]
impl Connector for StandIn {
    fn class(&self) -> &str {
        self.class
    }

    fn error_class(&self) -> &'static str {
        self.error_class
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(self.tools.clone())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        self.read_only.iter().any(|name| name == tool)
            || self.tools.iter().any(|spec| spec.name == tool && spec.read_only)
    }

    fn is_resumable(&self, tool: &str) -> bool {
        self.resumable.iter().any(|name| name == tool)
    }

    fn takes_text(&self, tool: &str, argument: &str) -> bool {
        let schema =
            self.tools.iter().find(|spec| spec.name == tool).and_then(|spec| spec.input_schema.as_ref());
        // Only the real device knows whether such a tool reads, so its `until=` is let through, to be named as a gap.
        let may_be_unlisted = argument == "until" && !self.has_fixed_tools && !self.is_read_only(tool);
        may_be_unlisted || schema.is_some_and(|schema| schema["properties"][argument]["type"] == "string")
    }

    fn result_fields(&self, tool: &str) -> Option<Vec<String>> {
        self.result_fields.get(tool).cloned()
    }

    fn max_blind(&self, tool: &str) -> Option<Duration> {
        self.max_blind.get(tool).copied().unwrap_or(Some(MAX_BLIND))
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        self.check(&call).map_err(ConnectorError::Invalid)?;
        let label = self.label(call.tool);
        let is_comparison = |until: &Value| until.as_str().is_some_and(|text| text.contains(['<', '>', '=']));
        if call.args.get("until").is_some_and(|until| call.gate.is_some() || is_comparison(until)) {
            let gap = "it has `until=`, and is taken for a command; list it under `readOnly` in `actuators`";
            lock(&self.script).gaps.insert((label.clone(), gap));
        }
        if let Some(gate) = call.gate {
            gate.send(label.as_bytes()).await?;
        }
        let needs_reply = call.gate.is_none() && label != "file_write";
        if !self.is_read_only(call.tool) {
            lock(&self.script).note(&label, call.args);
        }
        self.answer(label, needs_reply).await
    }
}

#[async_trait]
impl AgentConnector for StandIn {
    fn reaches(&self, _: &str) -> bool {
        true
    }

    async fn deliver(&self, agent: &str, delivery: &Delivery) -> Result<DeliveryReceipt, ConnectorError> {
        self.tell(agent, delivery).await.map(|()| DeliveryReceipt::default())
    }

    async fn wake(&self, address: &str, delivery: &Delivery) -> Result<WakeReceipt, ConnectorError> {
        self.tell(address, delivery).await.map(|()| WakeReceipt { woken: true, ..WakeReceipt::default() })
    }
}

/// An actuator's wire. It confirms each stop at once, unless the case has replies for `NAME.stop`.
pub(super) struct ScriptedWire {
    pub actuator: Actuator,
    pub script: Shared,
    pub runtime: Handle,
}

impl Wire for ScriptedWire {
    fn command(&mut self, _: &[u8], _: Grant) -> io::Result<()> {
        Ok(())
    }

    fn stop(&mut self, epoch: Epoch) -> io::Result<()> {
        let actuator = self.actuator.clone();
        let reply = lock(&self.script).reply(&format!("{}.stop", actuator.spec().name));
        let delay = match reply {
            None => 0,
            Some(Reply { after_ms, answer: Answer::Result(_), .. }) => after_ms,
            Some(_) => return Ok(()),
        };
        // A wire may not call back into the safety core.
        self.runtime.spawn(async move {
            wait(delay).await;
            actuator.confirm_stop(epoch);
        });
        Ok(())
    }
}

pub(super) async fn wait(ms: u32) {
    if ms > 0 {
        sleep(Duration::from_millis(ms.into())).await;
    }
}
