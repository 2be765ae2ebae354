//! `HttpMcpConnector`: an MCP server over streamable HTTP, with a session for each author.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{ConnectorError, ToolSpec};
use tokio_util::task::TaskTracker;

use super::protocol::{ClientInfo, Server};
use super::session::{Origin, Session};
use crate::device::readings::Readable;
use crate::entry::class::{Config, Setup, StopSpec, ToolInfo};
use crate::entry::config::{KeyError, Pattern};
use crate::entry::motion::Motion;
use crate::services::http::{Header, Headers, Http, WebUrl};
use crate::services::rules::{Keepalive, OnAbort, ServiceRules, ToolRules};
use crate::services::service::{Dispatch, Service, ServiceConnector, ToolCall, lock};
use crate::tls::TlsFiles;

pub(crate) const CLASS: &str = "HttpMcpConnector";
const DEFAULT_POOL_SIZE: usize = 64;
/// How long closing waits for cancellations and the ends of sessions to be delivered.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct HttpMcpConfig {
    endpoint: WebUrl,
    #[serde(default)]
    headers: Headers,
    identity_header: Option<Header>,
    client_name: Option<String>,
    client_version: Option<String>,
    protocol_version: Option<String>,
    max_pool_size: Option<NonZeroUsize>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    on_abort: Option<OnAbort>,
    keepalive: Option<Keepalive>,
    fault: Option<Pattern>,
    #[serde(default)]
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, ToolRules>"))]
    tools: IndexMap<String, ToolRules>,
}

impl HttpMcpConfig {
    fn rules(&self) -> ServiceRules {
        let Self { on_abort, keepalive, fault, tools, .. } = self.clone();
        ServiceRules { on_abort, keepalive, fault, tools }
    }

    fn tls_files(&self) -> TlsFiles {
        let Self { ca_file, cert_file, key_file, .. } = self.clone();
        TlsFiles { ca_file, cert_file, key_file }
    }
}

impl Config for HttpMcpConfig {
    fn tools(&self) -> Option<Vec<ToolInfo>> {
        None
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
        self.tls_files()
            .check(self.endpoint.is_encrypted())
            .map_err(|error| KeyError::without_cure(&["endpoint"], error))?;
        self.rules().check("tools", motion)
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let (name, version) = (self.client_name.as_deref(), self.client_version.as_deref());
        let origin = Arc::new(Origin {
            http: Http::new(self.endpoint.is_encrypted(), self.tls_files(), setup.context),
            url: self.endpoint.url(),
            client_info: ClientInfo::new(name, version, self.protocol_version.as_deref()),
            notices: TaskTracker::new(),
        });
        let anonymous = Arc::new(Session::new(Arc::clone(&origin), self.headers.0.clone()));
        let service = HttpMcp { config: self.clone(), origin, anonymous, by_author: Mutex::default() };
        ServiceConnector::start(CLASS, service, self.rules(), setup)
    }
}

struct HttpMcp {
    config: HttpMcpConfig,
    origin: Arc<Origin>,
    /// Also carries an actuator's stops, so it is never evicted.
    anonymous: Arc<Session>,
    /// The least recently used comes first. A server may bind a session to the identity that opened it.
    by_author: Mutex<IndexMap<String, Arc<Session>>>,
}

impl HttpMcp {
    fn session(&self, tool_call: &ToolCall) -> Result<Arc<Session>, ConnectorError> {
        let Some((header, author)) = self.config.identity_header.as_ref().zip(tool_call.author.as_ref())
        else {
            return Ok(Arc::clone(&self.anonymous));
        };
        let mut sessions = lock(&self.by_author);
        let session = match sessions.shift_remove(author) {
            Some(session) => session,
            None => {
                let mut headers = self.config.headers.0.clone();
                header.set(&mut headers, author).map_err(ConnectorError::Invalid)?;
                Arc::new(Session::new(Arc::clone(&self.origin), headers))
            }
        };
        if sessions.len() >= self.config.max_pool_size.map_or(DEFAULT_POOL_SIZE, NonZeroUsize::get) {
            sessions.shift_remove_index(0);
        }
        sessions.insert(author.clone(), Arc::clone(&session));
        Ok(session)
    }
}

#[async_trait]
impl Service for HttpMcp {
    fn passes_identity(&self) -> bool {
        self.config.identity_header.is_some()
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        self.anonymous.list_tools().await
    }

    fn check(&self, tool_call: &ToolCall) -> Result<(), ConnectorError> {
        self.session(tool_call).map(drop)
    }

    async fn send(&self, tool_call: &ToolCall, dispatch: &Dispatch) -> Result<Value, ConnectorError> {
        self.session(tool_call)?.call_tool(tool_call, dispatch).await
    }

    async fn close(&self) {
        self.origin.notices.close();
        let sessions = std::mem::take(&mut *lock(&self.by_author));
        let closing = async {
            self.origin.notices.wait().await;
            sessions.values().chain([&self.anonymous]).for_each(|session| session.end());
            self.origin.notices.wait().await;
        };
        // A server that is too slow will expire the sessions by itself.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    }
}
