//! `RestConnector`: a table of HTTP endpoints, each a tool.

mod endpoint;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use reqwest::Request;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::{ConnectorError, ToolSpec};

use self::endpoint::Endpoint;
use super::http::{Header, Headers, Http, WebUrl};
use super::json_or_text;
use super::rules::{Keepalive, OnAbort, ServiceRules};
use super::service::{Dispatch, Service, ServiceConnector, ToolCall};
use crate::device::readings::Readable;
use crate::entry::class::{Config, Context, Setup, StopSpec, ToolInfo};
use crate::entry::config::{self, KeyError, Millis, Pattern};
use crate::entry::motion::Motion;
use crate::tls::TlsFiles;

pub(crate) const CLASS: &str = "RestConnector";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(transform = crate::schema::Alias { key: "endpoints", alias: "tools" }), schemars(transform = crate::schema::Alias { key: "headers", alias: "defaultHeaders" }))]
pub(crate) struct RestConfig {
    base_url: WebUrl,
    #[serde(alias = "tools")]
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, Endpoint>"))]
    endpoints: IndexMap<String, Endpoint>,
    #[serde(default, alias = "defaultHeaders")]
    headers: Headers,
    auth_token: Option<String>,
    auth_token_env_var: Option<String>,
    auth_header: Option<Header>,
    #[serde(default)]
    auth_scheme: AuthScheme,
    identity_header: Option<Header>,
    timeout_ms: Option<Millis>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    on_abort: Option<OnAbort>,
    keepalive: Option<Keepalive>,
    fault: Option<Pattern>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
enum AuthScheme {
    #[default]
    Bearer,
    Raw,
}

impl RestConfig {
    fn rules(&self) -> ServiceRules {
        let tools = self.endpoints.iter().map(|(name, endpoint)| (name.clone(), endpoint.rules())).collect();
        ServiceRules {
            on_abort: self.on_abort.clone(),
            keepalive: self.keepalive.clone(),
            fault: self.fault.clone(),
            tools,
        }
    }

    fn tls_files(&self) -> TlsFiles {
        let Self { ca_file, cert_file, key_file, .. } = self.clone();
        TlsFiles { ca_file, cert_file, key_file }
    }

    fn offered_tools(&self) -> Vec<ToolSpec> {
        self.endpoints.iter().map(|(name, endpoint)| endpoint.describe(name)).collect()
    }

    /// The headers of every request, with the token among them.
    fn common_headers(&self, context: &Context) -> Result<HeaderMap, KeyError> {
        let mut headers = self.headers.0.clone();
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let token = match (&self.auth_token, &self.auth_token_env_var) {
            (Some(token), _) => token.clone(),
            (None, Some(name)) => context.environment.get(name).cloned().ok_or_else(|| {
                KeyError::new(
                    &["authTokenEnvVar"],
                    format!("{name} is not set"),
                    "export it, or put it in .env",
                )
            })?,
            (None, None) => return Ok(headers),
        };
        let value = match self.auth_scheme {
            AuthScheme::Bearer => format!("Bearer {token}"),
            AuthScheme::Raw => token,
        };
        let header = self.auth_header.clone().unwrap_or(Header(AUTHORIZATION));
        header.set(&mut headers, &value).map_err(|cause| KeyError::without_cure(&["authToken"], cause))?;
        Ok(headers)
    }

    fn request(&self, tool_call: &ToolCall, headers: &HeaderMap) -> Result<Request, ConnectorError> {
        let endpoint = self.endpoints.get(&tool_call.tool).ok_or_else(|| {
            let known = config::quoted(self.endpoints.keys().map(String::as_str));
            ConnectorError::Invalid(format!("there is no endpoint {:?}; there are {known}", tool_call.tool))
        })?;
        let mut request = endpoint
            .request(&self.base_url, tool_call.args.clone(), headers)
            .map_err(ConnectorError::Invalid)?;
        if let Some((header, author)) = self.identity_header.as_ref().zip(tool_call.author.as_ref()) {
            header.set(request.headers_mut(), author).map_err(ConnectorError::Invalid)?;
        }
        *request.timeout_mut() = Some(self.timeout_ms.map_or(DEFAULT_TIMEOUT, |millis| millis.0));
        Ok(request)
    }
}

impl Config for RestConfig {
    fn tools(&self) -> Option<Vec<ToolInfo>> {
        Some(self.rules().describe(self.offered_tools()).into_iter().map(ToolInfo::from).collect())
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
            .check(self.base_url.is_encrypted())
            .map_err(|error| KeyError::without_cure(&["baseUrl"], error))?;
        for (name, endpoint) in &self.endpoints {
            endpoint.check(motion.is_some()).map_err(|error| error.within(name).within("endpoints"))?;
        }
        let rules = self.rules();
        rules.check("endpoints", motion)?;
        for (key, tool_call) in [("onAbort", rules.stop_call()?), ("keepalive", rules.keepalive_call()?)] {
            let request = tool_call.map(|tool_call| self.request(&tool_call, &HeaderMap::new()));
            request.transpose().map_err(|error| KeyError::without_cure(&[key], error))?;
        }
        Ok(())
    }

    fn start(&self, setup: Setup<'_>) -> Result<Arc<dyn Readable>, KeyError> {
        let http = Http::new(self.base_url.is_encrypted(), self.tls_files(), setup.context);
        let rest = Rest { config: self.clone(), headers: self.common_headers(setup.context)?, http };
        ServiceConnector::start(CLASS, rest, self.rules(), setup)
    }
}

struct Rest {
    config: RestConfig,
    headers: HeaderMap,
    http: Http,
}

#[async_trait]
impl Service for Rest {
    fn passes_identity(&self) -> bool {
        self.config.identity_header.is_some()
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(self.config.offered_tools())
    }

    fn check(&self, tool_call: &ToolCall) -> Result<(), ConnectorError> {
        self.config.request(tool_call, &self.headers).map(drop)
    }

    async fn send(&self, tool_call: &ToolCall, dispatch: &Dispatch) -> Result<Value, ConnectorError> {
        let body = self.http.fetch(self.config.request(tool_call, &self.headers)?, dispatch).await?;
        Ok(if body.is_empty() { Value::Null } else { json_or_text(&String::from_utf8_lossy(&body)) })
    }
}
