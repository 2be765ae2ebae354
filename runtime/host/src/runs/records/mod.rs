//! Sees that records reach the trace database, however long it cannot take them (S9).
//!
//! A record waits whole in the store's queue, and as a summary in the journal until it is committed. So one that the
//! queue has no room for, or that the process does not live to store, is stored later from that summary.

mod notes;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use skillrt_contracts::run::{RunError, Trigger};
use skillrt_contracts::trace::{Outcome, TraceRecord};
use skillrt_safety::{Journal, JournalEntry};
use skillrt_store::traces::Completion;
use skillrt_store::{Followup, TraceStore, WriteOutcome};
use uuid::Uuid;

pub(super) use self::notes::Started;
pub(crate) use self::notes::Waiting;
use super::job::{Job, fired};
use super::observers::{Observers, Record, Subject};
use crate::home::Tasks;

/// Where the journal's live copy is kept, so that writing it never waits for the disk.
pub(crate) const MEMORY_BACKED_FOLDER: &str = "/dev/shm";
/// The `source` of a hold's record. Its `name` is the id of the run that left the hold.
pub(super) const HOLD: &str = "hold";
/// The `skill_name` of a record that concerns no skill.
const RUNTIME: &str = "(runtime)";
/// How often a record that the queue has dropped looks for room.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// With fewer records than this, the queue has room.
const SHORT_QUEUE: usize = 256;

/// The trace database and the journal. No method waits for the disk.
#[derive(Clone)]
pub(crate) struct Records {
    pub traces: TraceStore,
    /// Absent where no run can arm, and where it could not be opened.
    pub journal: Option<Arc<Journal>>,
    pub observers: Observers,
    pub tasks: Tasks,
}

impl Records {
    /// The journal's entry for a run or a hold. If the process dies, `trace` becomes its record.
    pub(super) fn open_entry(&self, trace: TraceRecord, event_id: Option<String>) -> Option<JournalEntry> {
        self.journal.as_ref().map(|journal| journal.entry(Started::note(trace, event_id)))
    }

    /// Stores a trace. `entry` is the run's own, if it has one, and stays open until the trace is committed.
    pub(super) fn store(
        &self,
        trace: TraceRecord,
        subject: Subject,
        event_id: Option<String>,
        entry: Option<JournalEntry>,
    ) {
        let mut followup = self.followup(&Record { trace: &trace, event_id: event_id.as_deref(), subject });
        let (is_clean, alert, report) =
            (trace.outcome() == Outcome::Clean, followup.alert, followup.report.is_some());
        if let Some(entry) = entry.or_else(|| self.new_entry().filter(|_| !is_clean || report)) {
            let summary =
                Waiting::Ended { trace: summary::of(&trace).into(), event_id, alert, report }.to_note();
            if !is_clean {
                entry.keep_failure(summary);
            } else if !entry.keep(summary) {
                // Clean runs must not fill the journal, for then nothing could move. This one has only the queue.
                entry.close();
            }
            followup.add_completion(self.close_once_stored(entry));
        }
        self.traces.record(trace, followup);
    }

    /// For a run that leaves no trace: commits its report, if an observer has one.
    pub(super) fn store_report_only(&self, trace: &TraceRecord, job: &Job) {
        let record = Record { trace, event_id: job.event_id.as_deref(), subject: Subject::Run(job) };
        if let Followup { report: Some(report), done, .. } = self.followup(&record) {
            self.traces.post_report(report, done);
        }
    }

    /// Traces a trigger that is broken, or whose run was lost.
    pub(crate) fn store_trigger_failure(&self, skill: &str, trigger: Trigger, class: &str, message: &str) {
        let mut trace = TraceRecord::new(skillrt_store::new_run_id().to_string(), skill.to_owned(), trigger);
        trace.errors.push(RunError::new("(root)", "execute_skill", class, message));
        self.store(trace, Subject::Trigger, None, None);
    }

    /// Gives an event's id to a run, so that the id never runs again (S12).
    pub(super) fn claim_event_id(&self, event_id: &str, run_id: Uuid) {
        let note =
            || Waiting::Claimed { event_id: event_id.to_owned(), run_id: run_id.to_string() }.to_note();
        let entry = self.new_entry().filter(|entry| entry.keep(note()));
        self.traces.claim_event_id(event_id, run_id, entry.map(|entry| self.close_once_stored(entry)));
    }

    /// Stores what `entry` has kept. Returns `false` if that is no waiting record, but a run that never ended.
    pub(super) fn resume(&self, entry: &JournalEntry) -> bool {
        let Ok(waiting) = serde_json::from_slice(entry.note().as_bytes()) else { return false };
        let done = self.close_once_stored(entry.clone());
        match waiting {
            Waiting::Claimed { event_id, run_id } => {
                self.traces.claim_event_id(&event_id, run_id.parse().unwrap_or_default(), Some(done));
            }
            Waiting::Ended { trace, event_id, alert, report } => {
                if let (Some(event_id), Ok(run_id)) = (&event_id, trace.trace_id.parse()) {
                    self.traces.claim_event_id(event_id, run_id, None);
                }
                let subject = Subject::Waited { alert, report };
                let mut followup =
                    self.followup(&Record { trace: &trace, event_id: event_id.as_deref(), subject });
                followup.add_completion(done);
                self.traces.record(*trace, followup);
            }
        }
        true
    }

    fn followup(&self, record: &Record) -> Followup {
        let mut followup = Followup::default();
        self.observers.announce(|each| each.follow_up(record, &mut followup));
        followup
    }

    fn new_entry(&self) -> Option<JournalEntry> {
        self.journal.as_ref().map(|journal| journal.entry(String::new()))
    }

    /// Closes `entry` when its record is stored. If the record is dropped, the entry's summary takes its place.
    fn close_once_stored(&self, entry: JournalEntry) -> Completion {
        let records = self.clone();
        Box::new(move |outcome| match outcome {
            WriteOutcome::Stored => entry.close(),
            WriteOutcome::Delayed => {}
            WriteOutcome::Dropped if entry.is_open() => {
                drop(records.tasks.spawn(records.clone().resume_when_there_is_room(entry.clone())));
            }
            WriteOutcome::Dropped => {}
        })
    }

    async fn resume_when_there_is_room(self, entry: JournalEntry) {
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let storage = self.traces.status();
            if !storage.is_delayed && storage.queued < SHORT_QUEUE {
                self.resume(&entry);
                return;
            }
        }
    }
}

/// A blank record that concerns no skill.
pub(super) fn runtime_trace() -> TraceRecord {
    TraceRecord::new(
        skillrt_store::new_run_id().to_string(),
        RUNTIME.to_owned(),
        fired("recovery", String::new(), None),
    )
}

/// The errors of a run, in one line.
pub(crate) fn error_summary(trace: &TraceRecord) -> String {
    trace
        .errors
        .iter()
        .map(|error| format!("{}: {}", error.class, error.message))
        .collect::<Vec<_>>()
        .join(" | ")
}
