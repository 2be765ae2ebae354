//! Takes events and deploys, one at a time and in the order of their arrival (S12).
//!
//! This runs on the runs runtime, because finding a skill may wait for the disk. A run that it admits starts on the
//! same thread, so one hand-over lies between the broker's message and the first command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use skillrt_connectors::mqtt::Received;
use skillrt_store::RefusedTrigger;

use super::inbox::{self, Purpose, Queued, id_of, malformed, rejection};
use super::messages::{Progress, Refusal, Report};
use super::{Fleet, VIA, deploy};
use crate::fronts::Host;
use crate::home::settings::TraceMode;
use crate::runs::{Accepted, Event, EventMessage, Params, Rejection, fired};
use crate::skills::declarations::EVENT;

/// How long the events behind a duplicate wait for the disk.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

/// The payload on `event`.
#[derive(Deserialize)]
struct Envelope {
    event_name: String,
    params: Option<Map<String, Value>>,
    id: Option<String>,
    expires_at_ms: Option<f64>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

pub(super) async fn work(host: Host, fleet: Arc<Fleet>) {
    loop {
        let queued = fleet.inbox.take().await;
        let _turn = fleet.outbox.turn.lock().await;
        let mut replies = Vec::new();
        match queued.purpose {
            Purpose::Deploy => replies.push(deploy::receive(&host, &fleet, &queued.message).await),
            Purpose::Event => replies.push(fire(&host, &fleet, &queued, read_event).await),
            Purpose::Plant => {
                for name in fleet.settings.events_of(&queued.message.topic) {
                    replies.push(
                        fire(&host, &fleet, &queued, |payload| {
                            read_plant(name, &queued.message.topic, payload)
                        })
                        .await,
                    );
                }
            }
        }
        // The run takes its first step now, so that its command is not kept waiting for the reply.
        tokio::task::yield_now().await;
        replies.iter().for_each(|reply| fleet.outgoing.reply(reply));
    }
}

async fn fire(
    host: &Host,
    fleet: &Fleet,
    queued: &Queued,
    read: impl FnOnce(&[u8]) -> Result<Event, Refusal>,
) -> Report {
    let message = &queued.message;
    let event = inbox::payload_of(message).and_then(read);
    let event = match event.and_then(|event| unless_withdrawn(fleet, event)) {
        Ok(event) => event,
        Err(refusal) => {
            record_refusal(host, message, &refusal);
            return rejection(message, id_of(message).filter(|_| queued.purpose == Purpose::Event), refusal);
        }
    };
    let id = event.id.clone();
    match host
        .dispatcher
        .event_since(Event { via: Some(VIA.to_owned()), ..event }, queued.since, queued.arrival)
        .await
    {
        Ok(Accepted { run_id, duplicate: true, .. }) => {
            let unrecorded = is_unrecorded(host, &run_id).await;
            let reason = match unrecorded {
                true => format!(
                    "a duplicate of {run_id}, which left no record and may never have started; use a new id"
                ),
                false => format!("a duplicate: its id has run as {run_id}"),
            };
            let refusal = Refusal { unrecorded, ..Refusal::new(Refusal::DUPLICATE, reason) };
            Report { run_id: Some(run_id), ..rejection(message, id, refusal) }
        }
        Ok(Accepted { run_id, .. }) => {
            // A cancel that came during the admission found no run.
            if fleet.inbox.is_withdrawn(id.as_deref()) {
                host.runs.cancel(&run_id);
            }
            Report::new(id, Some(run_id), Progress::Accepted)
        }
        Err(Rejection::BadId) => rejection(message, id_of(message), Rejection::BadId.into()),
        Err(refused) => rejection(message, id, refused.into()),
    }
}

/// An id stays used even if its run was dropped while it waited, or died with the daemon before it armed anything.
async fn is_unrecorded(host: &Host, run_id: &str) -> bool {
    if host.settings().trace_mode != TraceMode::On || host.runs.list().iter().any(|run| run.run_id == run_id)
    {
        return false;
    }
    let trace = async {
        host.traces().flush().await;
        host.traces().get(run_id).await
    };
    matches!(tokio::time::timeout(LOOKUP_TIMEOUT, trace).await, Ok(Ok(None)))
}

fn unless_withdrawn(fleet: &Fleet, event: Event) -> Result<Event, Refusal> {
    if fleet.inbox.is_withdrawn(event.id.as_deref()) { Err(Rejection::Cancelled.into()) } else { Ok(event) }
}

/// For `fires --all`. What reaches the dispatcher is recorded there.
fn record_refusal(host: &Host, message: &Received, refusal: &Refusal) {
    host.traces().refuse(RefusedTrigger {
        skill_name: String::new(),
        trigger: fired(EVENT, message.topic.clone(), None),
        state: "rejected".to_owned(),
        reason: refusal.reason.clone(),
    });
}

pub(super) fn read_event(payload: &[u8]) -> Result<Event, Refusal> {
    let Envelope { event_name, params, id, expires_at_ms, others } = inbox::parse(payload)?;
    Event::check_other_keys(others.keys()).map_err(malformed)?;
    Ok(Event {
        name: event_name,
        params: params.unwrap_or_default(),
        matching: Params::Declared,
        id,
        expires_at_ms: expires_at_ms.map(|time| time as u64),
        ..Event::default()
    })
}

/// A payload that is no object, such as `1` or `ON`, has no keys, and fills no variable.
pub(super) fn read_plant(name: &str, topic: &str, payload: &[u8]) -> Result<Event, Refusal> {
    let payload: Value = if inbox::is_object(payload) {
        inbox::parse(payload)?
    } else {
        let as_text = |_| String::from_utf8_lossy(payload).trim_end_matches(['\r', '\n']).into();
        serde_json::from_slice(payload).unwrap_or_else(as_text)
    };
    let params = payload.as_object().cloned().unwrap_or_default();
    let message = Some(EventMessage { topic: topic.to_owned(), payload });
    Ok(Event { name: name.to_owned(), params, matching: Params::Loose, message, ..Event::default() })
}
