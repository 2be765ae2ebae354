//! The end of each run, committed to the outbox with its trace and kept there until the broker has it.

use std::sync::Arc;
use std::time::Duration;

use skillrt_connectors::mqtt::Delivery;
use skillrt_contracts::trace::TraceRecord;
use skillrt_store::{Fate, Followup, traces};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use super::messages::{Progress, Report, encode};
use super::settings::Reports;
use super::{Fleet, FleetSettings, VIA};
use crate::admission::Job;
use crate::{Host, Rejection};

const BATCH: u32 = 16;
const RETRY: Duration = Duration::from_secs(1);
/// A broker may refuse a large report, or hang up over it. So every so many attempts, a large one goes cut short.
const ATTEMPTS_A_TRUNCATION: u32 = 4;
const LARGE_BYTES: usize = 2048;
const FAULT: &str = "fleet reports";

#[derive(Default)]
pub(super) struct Outbox {
    /// The intake holds this from an admission to its reply, so that `finished` never passes `accepted`.
    pub turn: Mutex<()>,
    filled: Notify,
    draining: CancellationToken,
    drained: CancellationToken,
}

impl Outbox {
    /// Waits until the broker has every report. No more are delivered afterwards.
    pub(super) async fn drain(&self, host: &Host) {
        host.traces().flush().await;
        self.draining.cancel();
        self.drained.cancelled().await;
    }
}

impl Host {
    /// What to commit with the trace of `job`, so that the fleet hears of its end.
    pub(crate) fn report_end(&self, job: &Job, trace: &TraceRecord, followup: Followup) -> Followup {
        let is_reported = |fleet: &&Arc<Fleet>| {
            !job.mechanical && (fleet.settings.reports == Reports::All || job.via.as_deref() == Some(VIA))
        };
        match self.fleet().filter(is_reported) {
            Some(_) => self.with_report(Report::finished(job.event_id.clone(), trace), followup),
            None => followup,
        }
    }

    /// The same for a run that a crash cut short. A plain command may find it, and leaves the report to the daemon.
    pub(crate) fn report_crash(
        &self,
        id: Option<String>,
        trace: &TraceRecord,
        followup: Followup,
    ) -> Followup {
        match FleetSettings::of(self.settings()) {
            Ok(None) => followup,
            _ => self.with_report(Report::finished(id, trace), followup),
        }
    }

    /// Reports that a run which the fleet was told of will never start.
    pub(crate) fn report_unstarted(&self, job: &Job, rejection: &Rejection) {
        if job.via.as_deref() == Some(VIA) {
            let state = Progress::Rejected(rejection.clone().into());
            let report = Report::new(job.event_id.clone(), Some(job.id.to_string()), state);
            self.post_untraced(self.with_report(report, Followup::default()));
        }
    }

    /// Commits the report, if there is one, of a run that leaves no trace.
    pub(crate) fn post_untraced(&self, Followup { report, done, .. }: Followup) {
        if let Some(report) = report {
            self.traces().post_report(report, done);
        }
    }

    fn with_report(&self, mut report: Report, mut followup: Followup) -> Followup {
        let mut payload = encode(&report);
        if payload.len() > self.settings().limits.fleet_message_bytes {
            report = report.truncated();
            payload = encode(&report);
        }
        let (host, mut unsent) = (self.clone(), Some(report));
        followup.also_tell(Box::new(move |fate| match (host.fleet().cloned(), fate, unsent.take()) {
            (Some(fleet), Fate::Stored, _) => fleet.outbox.filled.notify_one(),
            // A full disk is no reason for the fleet to hear nothing. The whole report follows once it is stored.
            (Some(fleet), _, Some(report)) => drop(host.links().spawn(async move {
                let _turn = fleet.outbox.turn.lock().await;
                fleet.outgoing.reply(&report.truncated());
            })),
            _ => {}
        }));
        Followup { report: Some(payload), ..followup }
    }
}

/// Delivers the outbox, oldest first and at least once.
pub(super) async fn deliver(host: Host, fleet: Arc<Fleet>) {
    // On a full disk a delivered report cannot be deleted, so each pass over the outbox keeps its own place.
    let (outbox, mut attempt, mut after) = (&fleet.outbox, 1, 0);
    loop {
        let is_last = outbox.draining.is_cancelled();
        // A database that cannot be read shows in `status` already, and is tried again with the next report.
        let batch = host.traces().outbox(after, BATCH).await.unwrap_or_default();
        let is_all = batch.len() < BATCH as usize;
        let next = batch.last().filter(|_| !is_all).map_or(0, |last| last.id);
        drop(outbox.turn.lock().await);
        if !send(&host, &fleet, batch, attempt % ATTEMPTS_A_TRUNCATION == 0).await {
            attempt = attempt.wrapping_add(1);
            tokio::time::sleep(RETRY).await;
            continue;
        }
        (attempt, after) = (1, next);
        if is_all && is_last {
            return outbox.drained.cancel();
        }
        if is_all {
            outbox.draining.run_until_cancelled(outbox.filled.notified()).await;
        }
    }
}

/// Waits for the link as long as it takes, and says whether the broker took them all.
async fn send(host: &Host, fleet: &Fleet, batch: Vec<traces::Report>, truncate: bool) -> bool {
    let register = |traces::Report { id, payload }| {
        let large = (truncate && payload.len() > LARGE_BYTES).then(|| serde_json::from_str(&payload).ok());
        let payload = large.flatten().map_or(payload, |report: Report| encode(&report.truncated()));
        (id, fleet.outgoing.register(payload))
    };
    let (mut took_all, mut refusal) = (true, None);
    for (id, receipt) in batch.into_iter().map(register).collect::<Vec<_>>() {
        match receipt.await {
            Ok(Delivery::Accepted | Delivery::NoSubscriber) => host.traces().report_delivered(id),
            Ok(Delivery::Refused(why)) => (took_all, refusal) = (false, Some(why)),
            Err(_) => took_all = false,
        }
    }
    host.faults().set(FAULT, refusal.map(|why| format!("they wait, because the broker refuses them: {why}")));
    took_all
}
