//! Delivery to agents, as an HTTP POST to a URL for each.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use indexmap::IndexMap;
use reqwest::Method;
use reqwest::header::HeaderName;
use ring::hmac;
use serde::Deserialize;
use serde_json::{Value, json};
use skillrt_contracts::agent::{AgentConnector, Delivery, DeliveryReceipt, WakeReceipt};
use skillrt_contracts::connector::ConnectorError;

use super::http::{self, Header, Headers, Http, WebUrl};
use super::service::Dispatch;
use crate::entry::EntryError;
use crate::entry::class::Context;
use crate::entry::config::{self, KeyError, Millis};
use crate::tls::TlsFiles;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const SIGNATURE: Header = Header(HeaderName::from_static("x-signature"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct WebhookConfig {
    #[cfg_attr(feature = "schemas", schemars(with = "std::collections::BTreeMap<String, Agent>"))]
    agents: IndexMap<String, Agent>,
    #[serde(default)]
    headers: Headers,
    hmac_secret: Option<String>,
    timeout_ms: Option<Millis>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(transform = crate::schema::Alias { key: "wakeUrl", alias: "wake_url" }))]
struct Agent {
    url: WebUrl,
    #[serde(alias = "wake_url")]
    wake_url: Option<WebUrl>,
}

/// Posts each delivery once, as JSON. Any 2xx answer is a receipt.
pub struct Webhook {
    config: WebhookConfig,
    http: Http,
}

impl Webhook {
    /// Checks the `config` of `substrate.agent_connector`. This does no I/O.
    pub fn new(config: &Value, context: &Context) -> Result<Self, EntryError> {
        Self::read(config, context)
            .map_err(|error| EntryError::new(&["substrate", "agent_connector", "config"], error, false))
    }

    fn read(config: &Value, context: &Context) -> Result<Self, KeyError> {
        let mut config: WebhookConfig = config::read_object(config)?;
        let (ca_file, cert_file, key_file) =
            (config.ca_file.take(), config.cert_file.take(), config.key_file.take());
        let files = TlsFiles { ca_file, cert_file, key_file };
        let urls = config.agents.values().flat_map(|agent| agent.wake_url.iter().chain([&agent.url]));
        let encrypted = urls.into_iter().any(WebUrl::is_encrypted);
        files.check(encrypted).map_err(|error| KeyError::without_cure(&["agents"], error))?;
        Ok(Self { http: Http::new(encrypted, files, context), config })
    }

    fn agent(&self, agent_id: &str) -> Result<&Agent, ConnectorError> {
        self.config.agents.get(agent_id).ok_or_else(|| {
            let known = config::quoted(self.config.agents.keys().map(String::as_str));
            ConnectorError::Invalid(format!(
                "no webhook is set for the agent {agent_id:?}; there are {known}"
            ))
        })
    }

    /// Returns the answer if it is JSON, since receivers answer in many ways.
    async fn post(&self, url: &WebUrl, address: &str, delivery: &Delivery) -> Result<Value, ConnectorError> {
        let mut body = json!(delivery);
        body["agent_id"] = address.into();
        let mut request = http::request(Method::POST, url.url(), &self.config.headers.0, Some(&body));
        if let Some(secret) = &self.config.hmac_secret {
            let bytes = request.body().and_then(reqwest::Body::as_bytes).expect("the body is in memory");
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), bytes);
            let signature = format!("sha256={}", hex::encode(tag));
            SIGNATURE.set(request.headers_mut(), &signature).map_err(ConnectorError::Invalid)?;
        }
        *request.timeout_mut() = Some(self.config.timeout_ms.map_or(DEFAULT_TIMEOUT, |millis| millis.0));
        Ok(serde_json::from_slice(&self.http.fetch(request, &Dispatch::call()).await?).unwrap_or_default())
    }
}

#[async_trait]
impl AgentConnector for Webhook {
    fn reaches(&self, agent_id: &str) -> bool {
        self.config.agents.contains_key(agent_id)
    }

    async fn deliver(&self, agent_id: &str, delivery: &Delivery) -> Result<DeliveryReceipt, ConnectorError> {
        let answer = self.post(&self.agent(agent_id)?.url, agent_id, delivery).await?;
        Ok(DeliveryReceipt {
            delivered_at: answer["delivered_at"].as_u64().unwrap_or_else(unix_ms),
            delivery_id: ["delivery_id", "id", "ts"].into_iter().find_map(|key| text(&answer, key)),
            session_id: text(&answer, "session_id"),
            delivery_skipped: answer["delivery_skipped"] == true,
            warnings: Vec::new(),
        })
    }

    async fn wake(&self, address: &str, delivery: &Delivery) -> Result<WakeReceipt, ConnectorError> {
        let agent = self.agent(address.split_once('@').map_or(address, |(agent_id, _)| agent_id))?;
        let answer = self.post(agent.wake_url.as_ref().unwrap_or(&agent.url), address, delivery).await?;
        let (woken, session_id) = (agent.wake_url.is_some(), text(&answer, "session_id"));
        Ok(WakeReceipt { woken_at: unix_ms(), woken, session_id, warnings: Vec::new() })
    }
}

fn text(answer: &Value, key: &str) -> Option<String> {
    answer[key].as_str().map(str::to_owned)
}

fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}
