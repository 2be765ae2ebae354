//! Sees that records reach the trace database, however long it cannot take them (S9).
//!
//! A record waits whole in the store's queue, and as a summary in the journal until it is committed. So one that the
//! queue has no room for, or that the process does not live to store, is stored later from that summary.

mod gaps;
mod summary;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillrt_contracts::trace::{Outcome, TraceRecord};
use skillrt_safety::JournalEntry;
use skillrt_store::traces::Completion;
use skillrt_store::{Fate, Followup};
use uuid::Uuid;

use crate::{Host, Role};
pub use gaps::Gaps;

/// How often a record that the queue has dropped looks for room.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// With fewer records than this, the queue has room.
const SHORT_QUEUE: usize = 256;

/// The journal's note of a record that has not been committed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Waiting {
    Ended { trace: Box<TraceRecord>, event_id: Option<String>, alert: bool, report: bool },
    Claimed { event_id: String, run_id: String },
}

impl Waiting {
    fn to_note(&self) -> String {
        serde_json::to_string(self).expect("a note has only text keys")
    }
}

/// Takes charge of the home's records, for the process that has its lock.
pub(crate) async fn take_charge(host: &Host) {
    host.traces().become_owner().await;
    if host.role() == Role::Daemon {
        for path in host.wiring().databases() {
            if let Err(error) = skillrt_store::set_aside_if_unreadable(path) {
                host.faults().set("stores at start", Some(error));
            }
        }
    }
    let copies = host.setup().damaged_copies();
    host.faults().set("damaged files", (!copies.is_empty()).then(|| copies.join(". ")));
    if host.role() == Role::Daemon {
        let traces = host.traces().clone();
        // What this finds shows in `status`.
        host.spawn(async move { traces.verify().await });
    }
}

/// Stores the trace of a run that has ended, without waiting. `entry` is the run's own, if it could arm.
pub(crate) fn store(
    host: &Host,
    trace: TraceRecord,
    event_id: Option<String>,
    entry: Option<JournalEntry>,
    mut followup: Followup,
) {
    let (is_clean, alert, report) =
        (trace.outcome() == Outcome::Clean, followup.alert, followup.report.is_some());
    let entry = entry.or_else(|| new_entry(host).filter(|_| !is_clean || report));
    if let Some(entry) = &entry {
        let summary = Waiting::Ended { trace: summary::of(&trace).into(), event_id, alert, report }.to_note();
        if !is_clean {
            entry.keep_failure(summary);
        } else if !entry.keep(summary) {
            // Clean runs must not fill the journal, for then nothing could move. This one has only the queue.
            entry.close();
        }
    }
    if let Some(entry) = entry {
        followup.also_tell(settle(host, entry));
    }
    record(host, trace, followup);
}

/// Gives an event's id to a run, so that the id never runs again (S12).
pub(crate) fn claim_event_id(host: &Host, event_id: &str, run_id: Uuid) {
    let note = || Waiting::Claimed { event_id: event_id.to_owned(), run_id: run_id.to_string() }.to_note();
    let entry = new_entry(host).filter(|entry| entry.keep(note()));
    host.traces().claim_event_id(event_id, run_id, entry.map(|entry| settle(host, entry)));
}

/// Stores what `entry` has kept. Returns `false` if that is no waiting record, but a run that never ended.
pub(crate) fn resume(host: &Host, entry: &JournalEntry) -> bool {
    let Ok(waiting) = serde_json::from_slice(entry.note().as_bytes()) else { return false };
    let done = Some(settle(host, entry.clone()));
    match waiting {
        Waiting::Claimed { event_id, run_id } => {
            host.traces().claim_event_id(&event_id, run_id.parse().unwrap_or_default(), done);
        }
        Waiting::Ended { trace, event_id, alert, report } => {
            if let (Some(event_id), Ok(run_id)) = (&event_id, trace.trace_id.parse()) {
                host.traces().claim_event_id(event_id, run_id, None);
            }
            let mut followup = Followup { alert, report: None, done };
            if report {
                followup = host.report_crash(event_id, &trace, followup);
            }
            record(host, *trace, followup);
        }
    }
    true
}

/// Queues the trace, and wakes the supervisor once it can read it.
fn record(host: &Host, trace: TraceRecord, mut followup: Followup) {
    if followup.alert {
        let host = host.clone();
        followup.also_tell(Box::new(move |fate| {
            if fate == Fate::Stored {
                host.admission().alerts.notify_one();
            }
        }));
    }
    host.traces().record(trace, followup);
}

fn new_entry(host: &Host) -> Option<JournalEntry> {
    host.journal().map(|journal| journal.entry(String::new()))
}

/// Closes `entry` when its record is stored. If the record is dropped, the entry's summary takes its place.
fn settle(host: &Host, entry: JournalEntry) -> Completion {
    let host = host.clone();
    Box::new(move |fate| match fate {
        Fate::Stored => entry.close(),
        Fate::Delayed => {}
        Fate::Dropped if entry.is_open() => {
            drop(host.spawn(resume_when_there_is_room(host.clone(), entry.clone())))
        }
        Fate::Dropped => {}
    })
}

async fn resume_when_there_is_room(host: Host, entry: JournalEntry) {
    loop {
        tokio::time::sleep(RETRY_INTERVAL).await;
        let storage = host.traces().status();
        if !storage.is_delayed && storage.queued < SHORT_QUEUE {
            resume(&host, &entry);
            return;
        }
    }
}
