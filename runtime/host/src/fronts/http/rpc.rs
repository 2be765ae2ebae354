//! `POST /rpc`: MCP over HTTP, always answered with JSON.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use skillrt_contracts::memory::{Account, Claim};

use super::connections::Peer;
use super::load::Payload;
use super::{Refusal, Shared, reply};
use crate::fronts::mcp::protocol::{Client, Failure, Message};

/// Nothing is kept for a session. Its id only tells one client's request ids from another's.
const SESSION_ID: &str = "mcp-session-id";

/// An answer, which counts against `maxTotalRunBytes` until the client has taken it.
struct Unsent {
    text: String,
    _memory: Account,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

pub(super) async fn answer(
    State(state): Shared,
    Extension(peer): Extension<Arc<Peer>>,
    headers: HeaderMap,
    payload: Payload,
) -> Result<Response, Refusal> {
    let text = |name: &str| {
        let value = headers.get(name).filter(|value| !value.is_empty())?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let message = payload.json().map_err(Failure::unreadable).and_then(Message::read);
    let message = match message.and_then(|message| message.check(text).map(|()| message)) {
        Ok(message) => message,
        Err(failure) => return Ok(reply(StatusCode::BAD_REQUEST, failure.into_json())),
    };
    let _slot = if message.only_stops() { None } else { Some(state.load.slot(&peer)?) };
    let status = if message.is_not_found() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    let identity = state.host.settings().http.caller_identity_header.as_deref().and_then(text);
    let client = Client { address: peer.address, session: text(SESSION_ID), identity };
    let session = message.begins_session().then(|| [(SESSION_ID, uuid::Uuid::new_v4().to_string())]);
    Ok(match state.mcp.answer(&state.host, client, message).await {
        Some(answer) => {
            let text = answer.to_string();
            let memory = state.host.runs.memory_account(Claim::Ordinary);
            memory.overdraw(text.len());
            let body = Bytes::from_owner(Unsent { text, _memory: memory });
            (status, session, [(header::CONTENT_TYPE, "application/json")], body).into_response()
        }
        None => StatusCode::ACCEPTED.into_response(),
    })
}
