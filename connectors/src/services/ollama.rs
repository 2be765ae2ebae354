//! A local model behind `$ llm`, served by Ollama.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Args, Call, Connector, ConnectorError, ToolSpec};

use super::http::{self, Headers, Http, WebUrl};
use super::service::Dispatch;
use crate::entry::EntryError;
use crate::entry::class::Context;
use crate::entry::config::{self, KeyError, Millis};
use crate::tls::TlsFiles;

const DEFAULT_URL: &str = "http://localhost:11434";
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub(crate) struct OllamaConfig {
    base_url: Option<WebUrl>,
    default_model_tag: String,
    #[serde(default)]
    headers: Headers,
    timeout_ms: Option<Millis>,
    ca_file: Option<PathBuf>,
}

/// Answers every tool name alike: `prompt` goes in, and the model's text comes out.
///
/// Dropping a call closes its connection, at which Ollama stops generating.
pub struct Ollama {
    base_url: WebUrl,
    config: OllamaConfig,
    http: Http,
}

impl Ollama {
    /// Checks the `config` of `substrate.local_model`. This does no I/O.
    pub fn new(config: &Value, context: &Context) -> Result<Self, EntryError> {
        Self::read(config, context)
            .map_err(|error| EntryError::new(&["substrate", "local_model", "config"], error, false))
    }

    fn read(config: &Value, context: &Context) -> Result<Self, KeyError> {
        let config: OllamaConfig = config::read_object(config)?;
        if config.default_model_tag.is_empty() {
            return Err(KeyError::new(
                &["defaultModelTag"],
                "this is empty",
                "name a model that `ollama list` shows",
            ));
        }
        let from_environment = || {
            let url = context.environment.get("OLLAMA_BASE_URL").map_or(DEFAULT_URL, String::as_str);
            WebUrl::try_from(url.to_owned())
                .map_err(|cure| KeyError::without_cure(&["baseUrl"], format!("OLLAMA_BASE_URL: {cure}")))
        };
        let base_url = config.base_url.clone().map_or_else(from_environment, Ok)?;
        let files = TlsFiles { ca_file: config.ca_file.clone(), ..TlsFiles::default() };
        files.check(base_url.is_encrypted()).map_err(|error| KeyError::without_cure(&["caFile"], error))?;
        Ok(Self { http: Http::new(base_url.is_encrypted(), files, context), base_url, config })
    }

    /// The server's URL.
    pub fn endpoint(&self) -> String {
        self.base_url.url().as_str().trim_end_matches('/').to_owned()
    }

    /// The tag of the model that answers.
    pub fn default_model(&self) -> &str {
        &self.config.default_model_tag
    }

    /// Asks the server which models it has.
    pub async fn models(&self) -> Result<Vec<String>, ConnectorError> {
        let listing = self.ask(Method::GET, "/api/tags", None, Some(LISTING_TIMEOUT)).await?;
        let models = listing["models"].as_array().into_iter().flatten();
        Ok(models.filter_map(|model| model["name"].as_str().map(str::to_owned)).collect())
    }

    async fn ask(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        timeout: Option<Duration>,
    ) -> Result<Value, ConnectorError> {
        let mut request = http::request(method, self.base_url.with_path(path), &self.config.headers.0, body);
        *request.timeout_mut() = timeout;
        serde_json::from_slice(&self.http.fetch(request, &Dispatch::call()).await?).map_err(|_| not_ollama())
    }

    /// `model=` names a substrate, not a tag, so a skill cannot make the robot load another model.
    fn generation(&self, args: &Args) -> Result<Value, ConnectorError> {
        let prompt = args.get("prompt").and_then(Value::as_str).filter(|prompt| !prompt.is_empty());
        let prompt = prompt
            .ok_or_else(|| ConnectorError::Invalid("`prompt` must be text that is not empty".into()))?;
        let mut body = json!({ "model": self.config.default_model_tag, "prompt": prompt, "stream": false });
        if let Some(given) = args.get("maxTokens") {
            let limit =
                given.as_u64().or_else(|| given.as_str()?.trim().parse().ok()).filter(|limit| *limit > 0);
            let invalid = || {
                ConnectorError::Invalid(format!("`maxTokens` must be a whole number above 0, not {given}"))
            };
            body["options"] = json!({ "num_predict": limit.ok_or_else(invalid)? });
        }
        Ok(body)
    }
}

fn not_ollama() -> ConnectorError {
    ConnectorError::Unanswered("the answer is not Ollama's; check baseUrl".into())
}

#[async_trait]
impl Connector for Ollama {
    fn class(&self) -> &str {
        "LocalModelMcpConnector"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        let properties = json!({
            "prompt": { "type": "string" },
            "maxTokens": { "type": "integer", "minimum": 1 },
            "model": { "type": "string" },
        });
        Ok(vec![ToolSpec {
            name: "prompt".into(),
            description: Some("Returns the local model's answer to a prompt.".into()),
            input_schema: Some(json!({ "type": "object", "properties": properties, "required": ["prompt"] })),
            read_only: true,
        }])
    }

    fn is_read_only(&self, tool: &str) -> bool {
        matches!(tool, "llm" | "prompt")
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        let (body, timeout) = (self.generation(&call.args)?, self.config.timeout_ms.map(|millis| millis.0));
        let mut answer = self.ask(Method::POST, "/api/generate", Some(&body), timeout).await?;
        answer.get_mut("response").map(Value::take).filter(Value::is_string).ok_or_else(not_ollama)
    }
}
