//! `RemoteMcpConnector`: an MCP server that runs as our child, and is started again when it dies or hangs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{ConnectorError, ToolSpec};
use tokio::runtime::Handle;

use super::child::{Child, ChildSpec};
use super::framing::Framing;
use super::protocol::{ClientInfo, Server};
use crate::device::readings::Readable;
use crate::entry::class::{Config, Setup, StopSpec, ToolInfo};
use crate::entry::config::{KeyError, Millis, Pattern};
use crate::entry::motion::Motion;
use crate::services::rules::{Keepalive, OnAbort, ServiceRules, ToolRules};
use crate::services::service::{
    Dispatch, OPEN_TIMEOUT, RequestKind, Service, ServiceConnector, ToolCall, lock,
};

pub(crate) const CLASS: &str = "RemoteMcpConnector";
const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct StdioMcpConfig {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    framing: Framing,
    init_timeout_ms: Option<Millis>,
    call_timeout_ms: Option<Millis>,
    shutdown_timeout_ms: Option<Millis<0>>,
    on_abort: Option<OnAbort>,
    keepalive: Option<Keepalive>,
    fault: Option<Pattern>,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, ToolRules>"))]
    tools: IndexMap<String, ToolRules>,
}

impl StdioMcpConfig {
    fn rules(&self) -> ServiceRules {
        let Self { on_abort, keepalive, fault, tools, .. } = self.clone();
        ServiceRules { on_abort, keepalive, fault, tools }
    }
}

impl Config for StdioMcpConfig {
    fn tools(&self) -> Option<Vec<ToolInfo>> {
        None
    }

    /// Programs written for the reference runtime match on it.
    fn error_class(&self) -> &'static str {
        "RemoteMcpDispatchError"
    }

    fn keepalive(&self) -> Option<Duration> {
        self.rules().keepalive_interval()
    }

    fn resumable_tools(&self) -> Vec<String> {
        self.rules().resumable_tools()
    }

    fn stop(&self) -> Option<StopSpec> {
        self.rules().stop()
    }

    fn check(&self, motion: Option<&Motion>) -> Result<(), KeyError> {
        if self.command.trim().is_empty() {
            return Err(KeyError::new(&["command"], "this is empty", "name the program that serves MCP"));
        }
        self.rules().check("tools", motion)
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let inherited = setup.context.environment.iter().filter(|(name, _)| !is_the_runtimes_own(name));
        let spec = ChildSpec {
            program: self.command.clone(),
            args: self.args.clone(),
            environment: inherited
                .chain(&self.env)
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            framing: self.framing,
            client_info: ClientInfo::new(None, None, None),
            init_timeout: self.init_timeout_ms.map_or(OPEN_TIMEOUT, |millis| millis.0),
            shutdown_timeout: self.shutdown_timeout_ms.map_or(DEFAULT_SHUTDOWN_TIMEOUT, |millis| millis.0),
            answer_limit: setup.context.limits.value,
        };
        let service = StdioMcp {
            spec: Arc::new(spec),
            call_timeout: self.call_timeout_ms.map(|millis| millis.0),
            links: setup.actuator.is_some().then(|| setup.context.links.clone()),
            child: Mutex::new(None),
        };
        ServiceConnector::start(CLASS, service, self.rules(), setup)
    }
}

/// Secrets, tokens, the passcode and the keys' paths, and the socket by which a child could speak for us to systemd.
fn is_the_runtimes_own(variable: &str) -> bool {
    (variable.starts_with("SKILLSCRIPT_") && variable != "SKILLSCRIPT_HOME") || variable == "NOTIFY_SOCKET"
}

struct StdioMcp {
    spec: Arc<ChildSpec>,
    call_timeout: Option<Duration>,
    /// Where an actuator's child is served. Any other is served beside the runs, so that its output delays no stop.
    links: Option<Handle>,
    child: Mutex<Option<Arc<Child>>>,
}

impl StdioMcp {
    fn current(&self) -> Result<Arc<Child>, ConnectorError> {
        lock(&self.child)
            .clone()
            .ok_or_else(|| ConnectorError::Unavailable("the server is not running".into()))
    }

    fn current_or_new(&self) -> Arc<Child> {
        let mut slot = lock(&self.child);
        slot.take_if(|child| child.has_ended());
        let runtime = self.links.clone().unwrap_or_else(Handle::current);
        Arc::clone(slot.get_or_insert_with(|| Child::start(Arc::clone(&self.spec), &runtime)))
    }

    async fn running(&self) -> Result<Arc<Child>, ConnectorError> {
        let mut child = self.current_or_new();
        // One that has served before, and is now found to hang, is replaced.
        if child.ready().await.is_err() && child.has_served() {
            child = self.current_or_new();
        }
        child.ready().await.map(|()| child)
    }

    /// Only an actuator's driver starts its child, since a new one must be sent the stop before all else.
    async fn child_for(&self, kind: RequestKind) -> Result<Arc<Child>, ConnectorError> {
        if kind == RequestKind::Call && self.links.is_none() { self.running().await } else { self.current() }
    }
}

#[async_trait]
impl Service for StdioMcp {
    async fn connect(&self) -> Result<(), ConnectorError> {
        self.running().await.map(drop)
    }

    async fn lost(&self) -> String {
        match self.current() {
            Ok(child) => child.ended().await,
            Err(error) => error.to_string(),
        }
    }

    fn delay_cause(&self) -> Option<String> {
        self.current().ok()?.delay_cause()
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        self.child_for(RequestKind::Call).await?.list_tools().await
    }

    async fn send(&self, tool_call: &ToolCall, dispatch: &Dispatch) -> Result<Value, ConnectorError> {
        let child = self.child_for(dispatch.kind).await?;
        let limit = self.call_timeout.unwrap_or(Duration::MAX);
        let answer = tokio::time::timeout(limit, child.call_tool(tool_call, dispatch)).await;
        answer
            .map_err(|_| ConnectorError::Unanswered(format!("no answer within callTimeoutMs ({limit:?})")))?
    }

    async fn close(&self) {
        let child = lock(&self.child).take();
        if let Some(child) = child {
            child.close();
            child.ended().await;
        }
    }
}

impl Drop for StdioMcp {
    fn drop(&mut self) {
        if let Some(child) = lock(&self.child).take() {
            child.close();
        }
    }
}
