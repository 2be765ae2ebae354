//! `POST /event`: starts the skill that an event triggers, and answers without waiting for it.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::handover::on_runs;
use super::load::{Payload, Slot};
use super::{Refusal, Shared, reply};
use crate::fronts::Host;
use crate::runs::{Accepted, Event, Rejection};
use crate::skills::Unrunnable;

pub(super) const PATH: &str = "/event";

#[derive(Deserialize)]
struct Posted {
    event_name: String,
    params: Option<Map<String, Value>>,
    id: Option<String>,
    expires_at_ms: Option<u64>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// The body has been read on the links' thread, so the event changes threads only once before its run begins.
pub(super) async fn fire(State(state): Shared, slot: Slot, payload: Payload) -> Result<Response, Refusal> {
    let (host, since, arrival) = (state.host.clone(), Instant::now(), state.host.runs.arrival());
    let work = async move {
        let (event, _slot) = (event_of(&payload, &host)?, slot);
        let outcome = host.dispatcher.event_since(event, since, arrival).await;
        // The run takes its first step now, so that its command is not kept waiting for the answer.
        tokio::task::yield_now().await;
        Ok(outcome.map_or_else(refusal, acceptance))
    };
    on_runs(&state.host.tasks, Box::pin(work)).await
}

fn event_of(payload: &Payload, host: &Host) -> Result<Event, Refusal> {
    let Posted { event_name: name, params, id, expires_at_ms, others } = payload.parse()?;
    if name.is_empty() {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "`event_name` is empty"));
    }
    // The reference ignores every other key, and so does a runtime that can move nothing.
    if host.wiring().has_actuators() {
        let malformed =
            |cause| Refusal::new(StatusCode::BAD_REQUEST, format!("the event is malformed: {cause}"));
        Event::check_other_keys(others.keys()).map_err(malformed)?;
    }
    Ok(Event { name, params: params.unwrap_or_default(), id, expires_at_ms, ..Event::default() })
}

fn acceptance(accepted: Accepted) -> Response {
    let mut body = json!({ "run_id": accepted.run_id, "durability": "in-process" });
    if accepted.duplicate {
        body["duplicate"] = json!(true);
    }
    reply(StatusCode::OK, body)
}

fn refusal(rejection: Rejection) -> Response {
    let status = match rejection {
        Rejection::Params { .. } | Rejection::BadId => StatusCode::BAD_REQUEST,
        Rejection::Skill(Unrunnable::NotApproved { .. }) => StatusCode::FORBIDDEN,
        Rejection::UnknownEvent(_) => StatusCode::NOT_FOUND,
        Rejection::Overlap => StatusCode::CONFLICT,
        Rejection::Expired => StatusCode::GONE,
        Rejection::Full | Rejection::OutOfMemory(_) => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let refusal = Refusal::new(status, &rejection);
    let Rejection::Params { declared, missing, extra } = rejection else { return refusal.into_response() };
    let mut body = refusal.to_json();
    for (key, names) in [("declared", declared), ("missing", missing), ("extra", extra)] {
        body[key] = json!(names);
    }
    reply(status, body)
}
