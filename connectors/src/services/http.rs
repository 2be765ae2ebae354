//! The one HTTP client. It follows no redirect, uses no proxy and repeats no request.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Request, Response, StatusCode};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use serde_json::Value;
use skillrt_contracts::connector::ConnectorError;
use skillrt_contracts::memory;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tower::BoxError;
use tower::util::MapFutureLayer;
use url::Url;

use super::quote;
use super::service::{Dispatch, RequestKind};
use crate::entry::class::Context;
use crate::tls::{self, TlsFiles};

/// Carries the number that rises with each stop, by which a device can refuse a command that the stop overtook.
const EPOCH_HEADER: HeaderName = HeaderName::from_static("skillrt-epoch");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long the kernel stops retransmitting a command, even if the runtime has exited by then.
const COMMAND_RETRANSMIT_LIMIT: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The withdrawal of the request that this task is sending, for the connection that is made on its behalf.
    static RECALL: CancellationToken;
}

/// Sends requests to one service. Nothing is read or built until the first of them.
pub(super) struct Http {
    /// `None` for plain HTTP, which then needs no certificate authorities.
    files: Option<TlsFiles>,
    tls: OnceCell<ClientConfig>,
    /// A pool of connections for each [`RequestKind`], so that a stop never finds its connection taken.
    clients: [OnceCell<Client>; 3],
    answer_limit: usize,
}

impl Http {
    pub(super) fn new(encrypted: bool, files: TlsFiles, context: &Context) -> Self {
        let files = encrypted.then(|| files.within(&context.home));
        Self { files, tls: OnceCell::new(), clients: Default::default(), answer_limit: context.limits.value }
    }

    pub(super) fn answer_limit(&self) -> usize {
        self.answer_limit
    }

    /// Sends `request`, and returns as soon as the answer begins, whatever its status.
    pub(super) async fn send(
        &self,
        mut request: Request,
        dispatch: &Dispatch,
    ) -> Result<Response, ConnectorError> {
        let client = self.client(dispatch.kind).await?;
        dispatch.check_not_withdrawn()?;
        if let Some(epoch) = dispatch.epoch {
            request.headers_mut().insert(EPOCH_HEADER, epoch.into());
        }
        let sending = RECALL.scope(dispatch.withdrawn.clone(), async { client.execute(request).await });
        sending.await.map_err(failure)
    }

    /// Sends `request`, and returns the body of a successful answer.
    pub(super) async fn fetch(
        &self,
        request: Request,
        dispatch: &Dispatch,
    ) -> Result<Vec<u8>, ConnectorError> {
        let response = self.send(request, dispatch).await?;
        let status = response.status();
        let body = self.body(response).await?;
        if status.is_success() { Ok(body) } else { Err(refusal(status, &body)) }
    }

    /// Reads an answer to its end, or up to the limit.
    pub(super) async fn body(&self, mut response: Response) -> Result<Vec<u8>, ConnectorError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > self.answer_limit {
                return Err(ConnectorError::Unanswered(super::too_long(self.answer_limit)));
            }
            // It is held twice: as bytes, and as the text or the tree that is made from them.
            memory::borrow(2 * chunk.len()).map_err(|full| ConnectorError::Unanswered(full.to_string()))?;
            body.extend_from_slice(&chunk);
        }
        super::check_json(&body, self.answer_limit).map_err(ConnectorError::Unanswered)?;
        Ok(body)
    }

    async fn client(&self, kind: RequestKind) -> Result<&Client, ConnectorError> {
        let build = || async {
            let tls = self.tls.get_or_try_init(|| self.load_tls()).await?;
            build_client(tls.clone(), kind).map_err(|error| ConnectorError::Unavailable(cause(&error)))
        };
        self.clients[kind as usize].get_or_try_init(build).await
    }

    async fn load_tls(&self) -> Result<ClientConfig, ConnectorError> {
        let Some(files) = self.files.clone() else {
            return Ok(tls::trusting(RootCertStore::empty()).with_no_client_auth());
        };
        let loaded = tokio::task::spawn_blocking(move || files.client_config()).await;
        loaded
            .map_err(|error| ConnectorError::Unavailable(error.to_string()))?
            .map_err(|error| ConnectorError::Unavailable(error.to_string()))
    }
}

fn build_client(tls: ClientConfig, kind: RequestKind) -> reqwest::Result<Client> {
    #[expect(clippy::disallowed_methods, reason = "this is the one constructor")]
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .no_proxy()
        .user_agent(concat!("skillrt/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(8);
    match kind {
        RequestKind::Call => builder,
        RequestKind::Command => builder
            .pool_idle_timeout(None)
            .tcp_user_timeout(COMMAND_RETRANSMIT_LIMIT)
            .connector_layer(MapFutureLayer::new(unless_recalled)),
        RequestKind::Stop => builder.pool_idle_timeout(None),
    }
    .build()
}

/// Gives up a connection that is still being made when its command is withdrawn, so that the command never leaves.
fn unless_recalled<C>(
    connecting: impl Future<Output = Result<C, BoxError>>,
) -> impl Future<Output = Result<C, BoxError>> {
    let withdrawn = RECALL.try_with(Clone::clone).unwrap_or_default();
    async move {
        tokio::select! {
            biased;
            () = withdrawn.cancelled() => Err("the command was recalled".into()),
            connection = connecting => connection,
        }
    }
}

/// Sorts a failure by whether the request can have left. Only the origin is named: a path or query can hold a secret.
fn failure(error: reqwest::Error) -> ConnectorError {
    let origin = error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
    let (unsent, timed_out) = (error.is_connect() || error.is_builder(), error.is_timeout());
    let cause = if timed_out { "it took too long".into() } else { cause(&error.without_url()) };
    if unsent {
        ConnectorError::Unavailable(format!("cannot reach {origin}: {cause}"))
    } else {
        ConnectorError::Unanswered(format!("no whole answer from {origin}: {cause}"))
    }
}

fn cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

/// The error for an answer whose status is not a success.
pub(super) fn refusal(status: StatusCode, body: &[u8]) -> ConnectorError {
    let detail = match quote(&String::from_utf8_lossy(body)) {
        _ if status.is_redirection() => ": redirects are not followed, so set the final URL".to_owned(),
        text if text.is_empty() => text,
        text => format!(": {text}"),
    };
    let message = format!("HTTP {status}{detail}");
    match status {
        // A gateway says this when it passed the request on and heard nothing useful back.
        StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => ConnectorError::Unanswered(message),
        _ => ConnectorError::Rejected(message),
    }
}

/// A request with `headers`, and with `body` as JSON.
pub(super) fn request(
    method: reqwest::Method,
    url: Url,
    headers: &HeaderMap,
    body: Option<&Value>,
) -> Request {
    let mut request = Request::new(method, url);
    if let Some(body) = body {
        request.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(body.to_string().into());
    }
    request.headers_mut().extend(headers.clone());
    request
}

/// An `http` or `https` URL in a configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "String"))]
pub(super) struct WebUrl(Url);

impl TryFrom<String> for WebUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected a URL such as http://127.0.0.1:8080 or https://example.com/v1")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "a URL may not hold a user name or password; put them in an Authorization header".into()
            );
        }
        Ok(Self(url))
    }
}

impl WebUrl {
    pub(super) fn url(&self) -> Url {
        self.0.clone()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Adds `path`, which is already percent-encoded, to this URL's own.
    pub(super) fn with_path(&self, path: &str) -> Url {
        let mut url = self.url();
        url.set_path(&format!("{}{path}", self.0.path().trim_end_matches('/')));
        url
    }
}

/// The name of a header in a configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "String"))]
pub(super) struct Header(pub(super) HeaderName);

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse().map(Self).map_err(|_| format!("{name:?} is not a header name"))
    }
}

impl Header {
    /// Sets this header to `value`, which is kept out of logs and error messages.
    pub(super) fn set(&self, headers: &mut HeaderMap, value: &str) -> Result<(), String> {
        let mut value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| format!("the value for the header {} holds a control character", self.0))?;
        value.set_sensitive(true);
        headers.insert(self.0.clone(), value);
        Ok(())
    }
}

/// Headers in a configuration.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "BTreeMap<String, String>"))]
pub(super) struct Headers(pub(super) HeaderMap);

impl TryFrom<BTreeMap<String, String>> for Headers {
    type Error = String;

    fn try_from(pairs: BTreeMap<String, String>) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            Header::try_from(name)?.set(&mut headers, &value)?;
        }
        Ok(Self(headers))
    }
}
