//! Runs: the list, one run with its timeline, cancelling and reconciling.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use skillrt_contracts::trace::TraceRecord;
use skillrt_store::traces::{FiresFilter, Selection};

use super::Answer;
use crate::diagnostics::timeline::Timeline;
use crate::fronts::http::load::{Payload, Slot};
use crate::fronts::http::{Refusal, Shared, reply, signing};

const PAGE: u32 = 50;
const REFUSALS_SHOWN: u32 = 10;
const LONGEST_NOTE: usize = 2000;

#[derive(Deserialize)]
pub(super) struct Listing {
    skill: Option<String>,
    show: Option<Show>,
    before: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Show {
    Failed,
    Open,
}

/// One row of a list of runs.
pub(super) fn summary(run: &TraceRecord) -> Value {
    json!({
        "run_id": run.trace_id,
        "skill_name": run.skill_name,
        "trigger": run.trigger,
        "fired_at_ms": run.fired_at_ms,
        "duration_ms": run.duration_ms,
        "outcome": run.outcome(),
        "error": run.errors.first().map(|error| &error.class),
        "uncertain": run.uncertain_effects.iter().map(|effect| effect.op.as_str()).collect::<Value>(),
        "reconciled": run.reconciled.is_some(),
    })
}

pub(super) async fn list(State(state): Shared, _slot: Slot, Query(listing): Query<Listing>) -> Answer {
    let Listing { skill, show, before } = listing;
    let selection = match show {
        None => Selection::All,
        Some(Show::Failed) => Selection::NotClean,
        Some(Show::Open) => Selection::Open,
    };
    let refused = state.host.traces().refusals(skill.as_deref(), REFUSALS_SHOWN).await?;
    let runs = state.host.traces().fires(FiresFilter { skill, selection, before, limit: PAGE }).await?;
    let older = runs.last().filter(|_| runs.len() == PAGE as usize).map(|run| &run.trace_id);
    Ok(Json(
        json!({ "runs": runs.iter().map(summary).collect::<Value>(), "older": older, "refused": refused }),
    ))
}

pub(super) async fn one(State(state): Shared, _slot: Slot, Path(id): Path<String>) -> Answer {
    let missing = "No trace has this id. The run may still be under way, or its trace may have been pruned.";
    let run =
        state.host.traces().get(&id).await?.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, missing))?;
    Ok(Json(json!({ "summary": summary(&run), "timeline": Timeline::of(&run), "trace": run })))
}

/// Takes no slot, like every stop.
pub(super) async fn cancel(State(state): Shared, Path(id): Path<String>) -> Json<Value> {
    Json(json!({ "cancelled": state.host.runs.cancel(&id) }))
}

#[derive(Deserialize)]
struct Finding {
    note: String,
}

/// Where there is a passcode, only those who know it may say that a machine has been checked.
pub(super) async fn reconcile(
    State(state): Shared,
    _slot: Slot,
    Path(id): Path<String>,
    headers: HeaderMap,
    payload: Payload,
) -> Result<Response, Refusal> {
    if state.can_sign() && !state.is_unlocked(&headers) {
        return Ok(signing::needs_passcode("reconciled"));
    }
    let Finding { note } = payload.parse()?;
    if !(1..=LONGEST_NOTE).contains(&note.trim().chars().count()) {
        let reason = format!("Say what you found, in at most {LONGEST_NOTE} characters.");
        return Err(Refusal::new(StatusCode::BAD_REQUEST, reason));
    }
    if !state.host.traces().reconcile(&id, note.trim()).await? {
        return Err(Refusal::new(StatusCode::CONFLICT, "This run has no open uncertain effect."));
    }
    Ok(reply(StatusCode::OK, json!({ "reconciled": true })))
}
