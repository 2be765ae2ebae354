//! The connector that REST and MCP have in common, over whichever of them carries its requests.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Args, Call, Connector, ConnectorError, SharedReads, ToolSpec};
use skillrt_contracts::memory::Borrower;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::actuator::{Body, ServiceActuator};
use super::rules::ServiceRules;
use crate::device::link::Link;
use crate::device::readings::{Feeds, Readable};
use crate::device::tap::Direction;
use crate::device::{Awaits, Device, Request};
use crate::entry::args;
use crate::entry::class::Setup;
use crate::entry::config::{self, KeyError};

/// How long a far end may take to start, shake hands and list its tools.
pub(super) const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

/// Carries requests to a far end.
#[async_trait]
pub(super) trait Service: Send + Sync + 'static {
    /// Returns once requests can be sent, which is at once unless a child must be started.
    async fn connect(&self) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Returns, with the reason, when what [`Service::connect`] made is gone.
    async fn lost(&self) -> String {
        std::future::pending().await
    }

    /// See [`Connector::delay_cause`].
    fn delay_cause(&self) -> Option<String> {
        None
    }

    /// Whether each request names the skill's author, so that one author's answer is not for another.
    fn passes_identity(&self) -> bool {
        false
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError>;

    /// Refuses what [`Service::send`] could not encode, so that it arms nothing.
    fn check(&self, _invocation: &ToolCall) -> Result<(), ConnectorError> {
        Ok(())
    }

    /// Dropping the future abandons the request.
    async fn send(&self, tool_call: &ToolCall, dispatch: &Dispatch) -> Result<Value, ConnectorError>;

    async fn close(&self) {}
}

/// A call whose arguments are inside their limits.
#[derive(Clone, Debug)]
pub(super) struct ToolCall {
    pub(super) tool: String,
    pub(super) args: Args,
    pub(super) author: Option<String>,
}

/// What a request is, which decides what it may wait behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestKind {
    /// Moves nothing.
    Call,
    /// An actuator's command or keepalive.
    Command,
    /// An actuator's stop, which waits behind no other request.
    Stop,
}

/// How one request is sent, and the signals that pass while it is on its way.
#[derive(Clone, Debug)]
pub(super) struct Dispatch {
    pub(super) kind: RequestKind,
    /// For an actuator, a number that rises with each stop.
    pub(super) epoch: Option<u64>,
    /// Once this fires, a request that has not left never does. One that has left is cancelled at the far end
    /// where the protocol allows, and its answer is still awaited.
    pub(super) withdrawn: CancellationToken,
    /// The service fires this if it learns, ahead of the answer, that no later request can overtake this one.
    pub(super) arrived: CancellationToken,
}

impl Dispatch {
    pub(super) fn call() -> Self {
        Self::new(RequestKind::Call, None, CancellationToken::new())
    }

    pub(super) fn new(kind: RequestKind, epoch: Option<u64>, withdrawn: CancellationToken) -> Self {
        Self { kind, epoch, withdrawn, arrived: CancellationToken::new() }
    }

    pub(super) fn check_not_withdrawn(&self) -> Result<(), ConnectorError> {
        if self.withdrawn.is_cancelled() { Err(withdrawn_error()) } else { Ok(()) }
    }
}

pub(super) fn withdrawn_error() -> ConnectorError {
    ConnectorError::Unavailable("the actuator was stopped before the command left".into())
}

/// Locks state that is whole after every statement, so that a panic elsewhere cannot have spoilt it.
pub(super) fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A service, and the link on which an actuator's traffic is shown.
#[derive(Clone)]
pub(super) struct MonitoredService {
    pub(super) service: Arc<dyn Service>,
    pub(super) link: Link,
}

impl MonitoredService {
    pub(super) async fn exchange(
        &self,
        tool_call: &ToolCall,
        dispatch: &Dispatch,
    ) -> Result<Value, ConnectorError> {
        self.link.record(Direction::Sent, format!("{} {}", tool_call.tool, json!(tool_call.args)).as_bytes());
        let answer = self.service.send(tool_call, dispatch).await;
        let shown = answer.as_ref().map_or_else(ToString::to_string, Value::to_string);
        self.link.hear_message(shown.as_bytes());
        answer
    }
}

pub(super) struct ServiceConnector {
    class: &'static str,
    error_class: &'static str,
    remote: MonitoredService,
    rules: ServiceRules,
    /// The tools, once the far end has listed them.
    listed: Mutex<Option<Vec<ToolSpec>>>,
    max_blind: Duration,
    feeds: Arc<Feeds>,
    /// Where it is polled. TLS and long answers are too heavy for the real-time thread.
    links: Handle,
    /// Present for an actuator.
    device: Option<Arc<Device<ServiceActuator>>>,
}

impl ServiceConnector {
    pub(super) fn start(
        class: &'static str,
        service: impl Service,
        rules: ServiceRules,
        setup: Setup<'_>,
    ) -> Result<Arc<dyn Readable>, KeyError> {
        let (remote, max_blind) =
            (MonitoredService { service: Arc::new(service), link: setup.link.clone() }, setup.max_blind);
        let (stop, keepalive) = (rules.stop_call()?, rules.keepalive_call()?);
        let actuator = setup.actuator.as_ref().map(|(_, motion)| ServiceActuator {
            remote: remote.clone(),
            stop,
            stop_budget: motion.stop_budget,
            keepalive,
            fault: rules.fault.clone(),
            // It stays a number that JSON holds exactly.
            first_epoch: fastrand::u64(..1 << 52),
        });
        let (error_class, feeds, links) =
            (setup.error_class, Arc::clone(&setup.feeds), setup.context.links.clone());
        let device = actuator.map(|actuator| Device::start(actuator, setup));
        Ok(Arc::new(Self {
            class,
            error_class,
            remote,
            rules,
            listed: Mutex::new(None),
            max_blind,
            feeds,
            links,
            device,
        }))
    }

    async fn connect(&self) -> Result<(), ConnectorError> {
        if self.device.is_some() {
            self.remote.link.opened().await
        } else {
            self.remote.service.connect().await
        }
    }

    fn is_listed(&self, name: &str, holds: impl Fn(&ToolSpec) -> bool) -> bool {
        lock(&self.listed).iter().flatten().any(|tool| tool.name == name && holds(tool))
    }

    /// S10: limits that are set for a misspelt name would leave the real tool without any.
    fn check_names(&self, offered: &[ToolSpec]) -> Result<(), ConnectorError> {
        let names = || offered.iter().map(|tool| tool.name.as_str());
        let Some(missing) = self.rules.named_tools().find(|named| !names().any(|name| name == *named)) else {
            return Ok(());
        };
        Err(ConnectorError::Unavailable(format!(
            "connectors.json names the tool `{missing}`, but the server has only {}",
            config::quoted(names())
        )))
    }
}

#[async_trait]
impl Connector for ServiceConnector {
    fn class(&self) -> &str {
        self.class
    }

    fn error_class(&self) -> &'static str {
        self.error_class
    }

    async fn open(&self) -> Result<(), ConnectorError> {
        self.connect().await?;
        if lock(&self.listed).is_none() {
            let listed = self.tools().await;
            // A server that cannot list its tools can still be called, unless a rule has to be checked against them.
            if self.rules.named_tools().next().is_some() {
                listed?;
            }
        }
        Ok(())
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        self.connect().await?;
        let listing = tokio::time::timeout(OPEN_TIMEOUT, self.remote.service.tools()).await;
        let offered = listing.map_err(|_| {
            ConnectorError::Unavailable(format!("the server did not list its tools within {OPEN_TIMEOUT:?}"))
        })??;
        self.check_names(&offered)?;
        let tools = self.rules.describe(offered);
        *lock(&self.listed) = Some(tools.clone());
        Ok(tools)
    }

    fn is_read_only(&self, tool: &str) -> bool {
        let configured = self.rules.tools.get(tool).and_then(|rules| rules.read_only);
        configured.unwrap_or_else(|| self.is_listed(tool, |tool| tool.read_only))
    }

    fn may_send_late(&self) -> bool {
        true
    }

    fn is_resumable(&self, tool: &str) -> bool {
        self.rules.tools.get(tool).is_some_and(|rules| rules.resumable)
    }

    fn takes_text(&self, tool: &str, argument: &str) -> bool {
        let limited = self.rules.tools.get(tool).and_then(|rules| rules.args.as_ref());
        let declared = limited.map(|limits| args::takes_text(&limits.describe(tool, None, false), argument));
        declared.unwrap_or_else(|| self.is_listed(tool, |tool| args::takes_text(tool, argument)))
    }

    fn max_blind(&self, _tool: &str) -> Option<Duration> {
        Some(self.max_blind)
    }

    fn delay_cause(&self) -> Option<String> {
        self.remote.service.delay_cause()
    }

    fn follow(&self, tool: &str) -> Option<Box<dyn SharedReads>> {
        if self.remote.service.passes_identity() { None } else { self.feeds.follow(tool, false) }
    }

    fn last_heard(&self) -> Option<String> {
        self.device.as_ref().map(|_| self.remote.link.last_heard())
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        let gate = call.gate;
        let tool_call = self.rules.accept(call)?;
        self.remote.service.check(&tool_call)?;
        if self.rules.named_tools().next().is_some() {
            self.open().await?;
        }
        let Some(device) = &self.device else {
            return self.remote.service.send(&tool_call, &Dispatch::call()).await;
        };
        let (tool, effect) =
            (tool_call.tool.clone(), device.effect(self.is_read_only(&tool_call.tool), gate)?);
        let body = Body(tool_call, Handle::current(), Borrower::current());
        let answers = device
            .exchange(
                Request { tool, effect, body, awaits: Awaits::Label, timeout: None, is_timed: false },
                gate,
            )
            .await?;
        Ok(answers.into_iter().next().unwrap_or_default())
    }

    async fn close(&self) {
        self.remote.link.close().await;
        self.remote.service.close().await;
    }
}

#[async_trait]
impl Readable for ServiceConnector {
    fn reader(&self) -> Handle {
        self.links.clone()
    }

    /// The list of tools says which of them are read-only.
    async fn connected(&self) -> Result<(), ConnectorError> {
        self.tools().await.map(drop)
    }

    async fn poll(&self, tool: &str) -> Result<Value, ConnectorError> {
        self.call(Call { tool, args: Args::new(), author: None, gate: None }).await
    }
}
