//! The end of each run, committed to the outbox with its trace and kept there until the broker has it.

use std::sync::Arc;
use std::time::Duration;

use skillrt_connectors::mqtt::Delivery;
use skillrt_store::traces::Completion;
use skillrt_store::{Followup, TraceStore, WriteOutcome, traces};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use super::messages::{Progress, Report, encode};
use super::settings::Reports;
use super::{Fleet, FleetSettings, VIA};
use crate::fronts::Host;
use crate::home::Tasks;
use crate::runs::observers::{Observer, Record, Subject};
use crate::runs::{Job, Rejection};
use crate::skills::Setup;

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

/// Gives the fleet a report of each run that it is to hear of.
pub(crate) struct Reporter {
    /// Only a daemon has the link. A plain command may still find a crashed run, and leaves its report to the daemon.
    fleet: Option<Arc<Fleet>>,
    is_in_fleet: bool,
    largest_message: usize,
    traces: TraceStore,
    links: Handle,
}

impl Reporter {
    pub(crate) fn new(fleet: Option<Arc<Fleet>>, setup: &Setup, tasks: &Tasks) -> Self {
        Self {
            fleet,
            is_in_fleet: !matches!(FleetSettings::of(&setup.settings), Ok(None)),
            largest_message: setup.settings.limits.fleet_message_bytes,
            traces: setup.traces.clone(),
            links: tasks.links.clone(),
        }
    }

    /// The report's payload, and what must be done once the outbox has it, or cannot take it.
    fn prepare(&self, mut report: Report) -> (String, Completion) {
        let mut payload = encode(&report);
        if payload.len() > self.largest_message {
            report = report.truncated();
            payload = encode(&report);
        }
        let (fleet, links, mut unsent) = (self.fleet.clone(), self.links.clone(), Some(report));
        let done = move |outcome| match (fleet.clone(), outcome, unsent.take()) {
            (Some(fleet), WriteOutcome::Stored, _) => fleet.outbox.filled.notify_one(),
            // A full disk is no reason for the fleet to hear nothing. The whole report follows once it is stored.
            (Some(fleet), _, Some(report)) => drop(links.spawn(async move {
                let _turn = fleet.outbox.turn.lock().await;
                fleet.outgoing.reply(&report.truncated());
            })),
            _ => {}
        };
        (payload, Box::new(done))
    }
}

impl Observer for Reporter {
    fn follow_up(&self, Record { trace, event_id, subject }: &Record, followup: &mut Followup) {
        let is_reported = match subject {
            Subject::Run(job) => self.fleet.as_ref().is_some_and(|fleet| {
                !job.mechanical && (fleet.settings.reports == Reports::All || job.via.as_deref() == Some(VIA))
            }),
            Subject::Incident | Subject::Waited { report: true, .. } => self.is_in_fleet,
            Subject::Trigger | Subject::Waited { report: false, .. } => false,
        };
        if is_reported {
            let (payload, done) = self.prepare(Report::finished(event_id.map(str::to_owned), trace));
            followup.report = Some(payload);
            followup.add_completion(done);
        }
    }

    /// The fleet has been told that this run was accepted.
    fn run_dropped(&self, job: &Job, rejection: &Rejection) {
        if job.via.as_deref() == Some(VIA) {
            let state = Progress::Rejected(rejection.clone().into());
            let (payload, done) =
                self.prepare(Report::new(job.event_id.clone(), Some(job.id.to_string()), state));
            self.traces.post_report(payload, Some(done));
        }
    }

    fn latch_changed(&self) {
        self.fleet.iter().for_each(|fleet| fleet.status_changed());
    }

    fn interlock_changed(&self) {
        self.fleet.iter().for_each(|fleet| fleet.interlock_changed.notify_one());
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
    host.faults.set(FAULT, refusal.map(|why| format!("they wait, because the broker refuses them: {why}")));
    took_all
}
