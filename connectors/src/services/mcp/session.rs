//! One session with an MCP server over HTTP.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request, Response, StatusCode};
use serde_json::Value;
use skillrt_contracts::connector::ConnectorError;
use skillrt_contracts::memory;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::Url;

use super::framing::read_event;
use super::protocol::{self, Answer, ClientInfo, Incoming, Negotiated, Server, nonsense};
use crate::services::http::{self, Header, Http};
use crate::services::service::{Dispatch, OPEN_TIMEOUT, lock, withdrawn_error};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const REVISION: Header = Header(HeaderName::from_static("mcp-protocol-version"));
const METHOD: Header = Header(HeaderName::from_static("mcp-method"));
const NAME: Header = Header(HeaderName::from_static("mcp-name"));
const NOTICE_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that asks for replies faster than it takes them gets no more than this.
const MAX_NOTICES: usize = 64;

/// What the sessions with one server share.
pub(super) struct Origin {
    pub(super) http: Http,
    pub(super) url: Url,
    pub(super) client_info: ClientInfo,
    /// Messages whose answer nobody waits for.
    pub(super) notices: TaskTracker,
}

pub(super) struct Session {
    origin: Arc<Origin>,
    headers: HeaderMap,
    /// Replaced by an empty cell when the server has forgotten the session.
    terms: Mutex<Arc<OnceCell<Handshake>>>,
    next_id: AtomicU64,
}

/// What the handshake settled.
struct Handshake {
    negotiated: Negotiated,
    headers: HeaderMap,
}

impl Session {
    pub(super) fn new(origin: Arc<Origin>, mut headers: HeaderMap) -> Self {
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, text/event-stream"));
        Self { origin, headers, terms: Mutex::default(), next_id: AtomicU64::new(1) }
    }

    /// Tells the server that it may forget the session.
    pub(super) fn end(&self) {
        let terms = std::mem::take(&mut *lock(&self.terms));
        if let Some(terms) = terms.get().filter(|terms| terms.headers.contains_key(SESSION_ID)) {
            self.notify(http::request(Method::DELETE, self.origin.url.clone(), &terms.headers, None));
        }
    }

    fn post(&self, headers: &HeaderMap, message: &Value) -> Request {
        let mut request = http::request(Method::POST, self.origin.url.clone(), headers, Some(message));
        for (header, value) in [(METHOD, &message["method"]), (NAME, &message["params"]["name"])] {
            // These only help a gateway to route. The server refuses a name that cannot be a header.
            let _ = value.as_str().map(|value| header.set(request.headers_mut(), value));
        }
        request
    }

    fn notify(&self, mut request: Request) {
        let origin = Arc::clone(&self.origin);
        *request.timeout_mut() = Some(NOTICE_TIMEOUT);
        if let (Ok(runtime), true) = (Handle::try_current(), origin.notices.len() < MAX_NOTICES) {
            self.origin
                .notices
                .spawn_on(async move { origin.http.fetch(request, &Dispatch::call()).await }, &runtime);
        }
    }

    async fn initialize(&self, dispatch: &Dispatch) -> Result<Handshake, ConnectorError> {
        let Origin { http, client_info, .. } = &*self.origin;
        let dispatch = Dispatch::new(dispatch.kind, None, CancellationToken::new());
        let request = self.post(&self.headers, &protocol::request(0, "initialize", client_info.params()));
        let response = http.send(request, &dispatch).await?;
        let mut headers = self.headers.clone();
        headers.extend(response.headers().get(SESSION_ID).map(|id| (SESSION_ID, id.clone())));
        let negotiated = client_info.agree(self.read_answer(response, 0, &headers).await?)?;
        REVISION.set(&mut headers, &negotiated.revision).map_err(ConnectorError::Unavailable)?;
        if !negotiated.is_stateless() {
            let response = http.send(self.post(&headers, &protocol::initialized()), &dispatch).await?;
            http.body(response).await?;
        }
        Ok(Handshake { negotiated, headers })
    }

    async fn agreed<'a>(
        &self,
        cell: &'a OnceCell<Handshake>,
        dispatch: &Dispatch,
    ) -> Result<&'a Handshake, ConnectorError> {
        let handshake =
            tokio::time::timeout(OPEN_TIMEOUT, cell.get_or_try_init(|| self.initialize(dispatch)));
        let cause =
            match dispatch.withdrawn.run_until_cancelled(handshake).await.ok_or_else(withdrawn_error)? {
                Ok(Ok(terms)) => return Ok(terms),
                Ok(Err(unreachable @ ConnectorError::Unavailable(_))) => return Err(unreachable),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("no answer within {OPEN_TIMEOUT:?}"),
            };
        Err(ConnectorError::Unavailable(format!("the MCP handshake failed: {cause}")))
    }

    /// Returns `None` if the server has forgotten the session, and so did not act on the request.
    async fn exchange(
        &self,
        terms: &Handshake,
        id: u64,
        message: &Value,
        dispatch: &Dispatch,
    ) -> Result<Option<Answer>, ConnectorError> {
        let mut exchange = pin!(async {
            let response = self.origin.http.send(self.post(&terms.headers, message), dispatch).await?;
            if terms.headers.contains_key(SESSION_ID)
                && matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
            {
                return Ok(None);
            }
            // Any other status may be a gateway's, which says nothing of the server.
            if response.status().is_success() {
                dispatch.arrived.cancel();
            }
            self.read_answer(response, id, &terms.headers).await.map(Some)
        });
        let mut cancellation = Cancellation { session: self, terms, id: Some(id) };
        if let Some(answer) = dispatch.withdrawn.run_until_cancelled(&mut exchange).await {
            cancellation.id = None;
            return answer;
        }
        drop(cancellation);
        exchange.await
    }

    async fn read_answer(
        &self,
        response: Response,
        id: u64,
        headers: &HeaderMap,
    ) -> Result<Answer, ConnectorError> {
        let (http, status) = (&self.origin.http, response.status());
        let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        if !(status.is_success() && kind.starts_with(b"text/event-stream")) {
            let body = http.body(response).await?;
            return match Incoming::parse(&body) {
                Incoming::Answer { id: answered, answer: Ok(Err(error)) } if answered == id => Ok(Err(error)),
                _ if !status.is_success() => Err(http::refusal(status, &body)),
                Incoming::Answer { id: answered, answer } if answered == id => answer,
                _ => Err(nonsense("is not a JSON-RPC answer to the request")),
            };
        }
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            // As for a plain body.
            memory::borrow(2 * chunk.len()).map(|()| chunk).map_err(io::Error::other)
        });
        let mut events = pin!(StreamReader::new(chunks));
        let broken =
            |error: io::Error| ConnectorError::Unanswered(format!("the event stream failed: {error}"));
        while let Some(event) = read_event(&mut events, http.answer_limit()).await.map_err(broken)? {
            match Incoming::parse(&event) {
                Incoming::Answer { id: answered, answer } if answered == id => return answer,
                Incoming::Request { reply } => self.notify(self.post(headers, &reply)),
                Incoming::Answer { .. } | Incoming::Other => {}
            }
        }
        Err(ConnectorError::Unanswered("the event stream ended with no answer".into()))
    }
}

#[async_trait]
impl Server for Session {
    fn answer_limit(&self) -> usize {
        self.origin.http.answer_limit()
    }

    async fn ask(&self, method: &str, params: Value, dispatch: &Dispatch) -> Result<Answer, ConnectorError> {
        for _ in 0..2 {
            let cell = Arc::clone(&lock(&self.terms));
            let terms = self.agreed(&cell, dispatch).await?;
            let id = self.next_id.fetch_add(1, Ordering::Relaxed);
            let message = protocol::request(id, method, terms.negotiated.complete(params.clone()));
            if let Some(answer) = self.exchange(terms, id, &message, dispatch).await? {
                return Ok(answer);
            }
            let mut current = lock(&self.terms);
            if Arc::ptr_eq(&current, &cell) {
                *current = Arc::default();
            }
        }
        Err(ConnectorError::Rejected("the server refused the request in a new session too".into()))
    }
}

/// Cancels request `id` at the server when dropped. Closing the connection alone does not, before MCP's stateless revision.
struct Cancellation<'a> {
    session: &'a Session,
    terms: &'a Handshake,
    id: Option<u64>,
}

impl Drop for Cancellation<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.session.notify(self.session.post(&self.terms.headers, &protocol::cancellation(id)));
        }
    }
}
