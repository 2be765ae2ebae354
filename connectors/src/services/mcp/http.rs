//! `HttpMcpConnector`: an MCP server over streamable HTTP, with a session for each author.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{Connector, ConnectorError, ToolSpec};
use tokio_util::task::TaskTracker;

use super::protocol::{Hello, Server};
use super::session::{Origin, Session};
use crate::entry::class::{Config, Setup, Stop, Tool};
use crate::entry::config::{Mistake, Pattern};
use crate::entry::motion::Motion;
use crate::services::http::{Header, Headers, Http, WebUrl};
use crate::services::rules::{Keepalive, OnAbort, Rules, ToolRules};
use crate::services::service::{Flight, Invocation, Service, ServiceConnector, lock};
use crate::tls::TlsFiles;

pub(crate) const CLASS: &str = "HttpMcpConnector";
const DEFAULT_POOL_SIZE: usize = 64;
/// How long closing waits for cancellations and the ends of sessions to be delivered.
const FAREWELL: Duration = Duration::from_millis(500);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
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
    tools: IndexMap<String, ToolRules>,
}

impl HttpMcpConfig {
    fn rules(&self) -> Rules {
        let Self { on_abort, keepalive, fault, tools, .. } = self.clone();
        Rules { on_abort, keepalive, fault, tools }
    }

    fn tls_files(&self) -> TlsFiles {
        let Self { ca_file, cert_file, key_file, .. } = self.clone();
        TlsFiles { ca_file, cert_file, key_file }
    }
}

impl Config for HttpMcpConfig {
    fn tools(&self) -> Option<Vec<Tool>> {
        None
    }

    fn stop(&self) -> Option<Stop> {
        self.rules().stop()
    }

    fn check(&self, motion: Option<&Motion>) -> Result<(), Mistake> {
        self.tls_files()
            .check(self.endpoint.is_encrypted())
            .map_err(|error| Mistake::at("endpoint", error))?;
        self.rules().check("tools", motion)
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Connector>, Mistake> {
        let (name, version) = (self.client_name.as_deref(), self.client_version.as_deref());
        let origin = Arc::new(Origin {
            http: Http::new(self.endpoint.is_encrypted(), self.tls_files(), setup.context),
            url: self.endpoint.url(),
            hello: Hello::new(name, version, self.protocol_version.as_deref()),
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
    fn session(&self, invocation: &Invocation) -> Result<Arc<Session>, ConnectorError> {
        let Some((header, author)) = self.config.identity_header.as_ref().zip(invocation.author.as_ref())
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
    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        self.anonymous.list_tools().await
    }

    fn check(&self, invocation: &Invocation) -> Result<(), ConnectorError> {
        self.session(invocation).map(drop)
    }

    async fn send(&self, invocation: &Invocation, flight: &Flight) -> Result<Value, ConnectorError> {
        self.session(invocation)?.call_tool(invocation, flight).await
    }

    async fn close(&self) {
        self.origin.notices.close();
        let sessions = std::mem::take(&mut *lock(&self.by_author));
        let farewell = async {
            self.origin.notices.wait().await;
            sessions.values().chain([&self.anonymous]).for_each(|session| session.end());
            self.origin.notices.wait().await;
        };
        // A server that is too slow will expire the sessions by itself.
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
    }
}
