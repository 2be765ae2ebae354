//! One admitted run: its links, its turn, its execution and its record.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use skillrt_contracts::trace::{Outcome, TraceRecord};
use skillrt_safety::JournalEntry;
use skillrt_store::Followup;
use tokio::sync::oneshot;

use super::queue::Stage;
use super::{Caller, Executed, Finished, Job, Origin, Rejection};
use crate::execution::{self, Ran};
use crate::settings::TraceMode;
use crate::{Host, Role, clock, records, recovery};

type Verdict = oneshot::Receiver<Result<(), Rejection>>;

pub(super) async fn live(
    host: Host,
    job: Arc<Job>,
    admission: skillrt_safety::Admission,
    verdict: Verdict,
    ended: oneshot::Sender<Arc<Finished>>,
) {
    let entry = host
        .journal()
        .filter(|_| job.needs.commands_device)
        .map(|journal| journal.entry(recovery::note_of(&job)));
    let ran = async {
        job.skill.program()?;
        if job.needs.can_arm && entry.is_none() {
            return Err(Rejection::Unjournalled);
        }
        await_turn(&host, &job, verdict).await?;
        job.check_timely(&host)?;
        // Boxed, so that a run that only waits for its turn does not hold an interpreter's memory.
        launch(&host, &job, Box::pin(execution::run(&host, &job, admission, entry.clone()))).await
    };
    let finished = Arc::new(record(&host, &job, ran.await, entry.clone()));
    host.rearrange(|queue| queue.remove(&job.id));
    host.changed();
    host.announce(Arc::clone(&finished));
    let _ = ended.send(finished);
}

async fn await_turn(host: &Host, job: &Job, verdict: Verdict) -> Result<(), Rejection> {
    let get_ready = async {
        let mut opening = pin!(host.open_links(&job.needs));
        match (&mut opening).now_or_never() {
            Some(opened) => opened?,
            None => {
                host.rearrange(|queue| queue.advance(&job.id, Stage::Opening));
                opening.await?;
            }
        }
        host.rearrange(|queue| queue.advance(&job.id, Stage::Ready));
        std::future::pending().await
    };
    let limit = host.settings().limits.start_delay;
    let start_by = job.start_by(host);
    let too_late = async {
        match start_by {
            Some(start_by) => tokio::time::sleep_until(start_by.into()).await,
            None => std::future::pending().await,
        }
    };
    let verdict = tokio::select! {
        biased;
        unreachable = get_ready => return unreachable,
        verdict = verdict => verdict.unwrap_or(Err(Rejection::Closing)),
        () = too_late => Ok(()),
    };
    // By the clock, since a process that was suspended may find both its turn and its timer waiting.
    match start_by.filter(|start_by| *start_by <= std::time::Instant::now()) {
        Some(_) => Err(host.unopened(&job.needs).unwrap_or(Rejection::Late(limit))),
        None => verdict,
    }
}

/// Carries out `run`, and lets the next run start once this one has taken its first step.
async fn launch<T>(host: &Host, job: &Job, mut run: Pin<Box<impl Future<Output = T>>>) -> T {
    if let Poll::Ready(ran) = std::future::poll_fn(|context| Poll::Ready(run.as_mut().poll(context))).await {
        return ran;
    }
    host.rearrange(|queue| queue.advance(&job.id, Stage::Running));
    host.changed();
    run.await
}

impl Host {
    /// Passes on a cancel that came after a run was told to start, and before the safety core knew of it, or before
    /// its holds were on record.
    pub(crate) fn catch_up_cancel(&self, run_id: &str) {
        if self.door().queue.find(run_id).is_some_and(|place| place.run.is_cancelled) {
            self.safety().cancel(run_id);
            self.admission().incidents.cancel_holds(self.safety(), |run| run.run_id == run_id);
        }
    }
}

fn record(host: &Host, job: &Job, ran: Result<Ran, Rejection>, entry: Option<JournalEntry>) -> Finished {
    let rejection = ran.as_ref().err().cloned();
    let Ran { result, mut trace, armed, memory } = ran.unwrap_or_else(|rejection| {
        let result = rejection.as_result(job.skill.stored_name(), job.mechanical);
        Ran {
            trace: TraceRecord { errors: result.errors.clone(), ..job.blank_trace() },
            result,
            armed: false,
            memory: None,
        }
    });
    trace.completed_at_ms = clock::now_ms();
    trace.duration_ms = trace.completed_at_ms.saturating_sub(trace.fired_at_ms);
    let outcome = trace.outcome();
    let traced = match rejection.as_ref().filter(|rejection| !rejection.is_failure()) {
        Some(rejection) if job.origin == Origin::Trigger => {
            host.turn_away(job.skill.name(), job.trigger.clone(), rejection);
            host.report_unstarted(job, rejection);
            false
        }
        Some(rejection) => {
            host.counters().rejected(rejection);
            false
        }
        None => store(host, job, trace, armed, entry),
    };
    let run_id = Some(job.id.to_string());
    Finished {
        executed: Executed {
            run_id,
            result,
            has_template: job.skill.has_template(),
            traced,
            _memory: memory,
        },
        skill_name: job.skill.name().to_owned(),
        trigger: job.trigger.clone(),
        event_id: job.event_id.clone(),
        via: job.via.clone(),
        outcome,
        rejection,
    }
}

/// Traces the run if it must be (S9) or was asked to be, and says whether it is.
fn store(host: &Host, job: &Job, trace: TraceRecord, armed: bool, entry: Option<JournalEntry>) -> bool {
    host.counters().ran(&trace);
    let (settings, failed) = (host.settings(), trace.outcome() != Outcome::Clean);
    if failed && !matches!(job.origin, Origin::Direct(_)) {
        let summary = crate::supervisor::error_summary(&trace);
        tracing::warn!(run_id = %job.id, "{} ended with {}: {summary}", trace.skill_name, trace.outcome());
    }
    let is_wanted = match job.trace {
        TraceMode::On => true,
        TraceMode::Off => false,
        TraceMode::Sample => (job.uuid.as_u128() as u32) % 100 < settings.trace_sample_percent.into(),
    };
    if !(is_wanted || armed || (failed && !job.mechanical)) {
        entry.inspect(JournalEntry::close);
        host.post_untraced(host.report_end(job, &trace, Followup::default()));
        return false;
    }
    let is_supervised =
        settings.supervisor_skill.as_ref().is_some_and(|handler| *handler != trace.skill_name);
    // Whoever waits for a run hears of its failure, but a machine that may still be moving concerns everyone (S14).
    let may_be_moving = trace.safety_stops.iter().any(|stop| stop.confirmed == Some(false));
    let alert = is_supervised && (may_be_moving || (failed && job.origin == Origin::Trigger));
    let followup = host.report_end(job, &trace, Followup { alert, ..Followup::default() });
    records::store(host, trace, job.event_id.clone(), entry, followup);
    true
}

impl Job {
    /// The trace of this run before it has done anything.
    pub(crate) fn blank_trace(&self) -> TraceRecord {
        let mut trace =
            TraceRecord::new(self.id.to_string(), self.skill.name().to_owned(), self.trigger.clone());
        // The reference's `execute` records no version. It has no daemon behind it and no machine to move.
        let is_versioned = self.origin != Origin::Direct(Caller::Operator)
            || self.needs.can_arm
            || self.role == Role::Daemon;
        if let Some(stored) = self.skill.stored().filter(|_| is_versioned) {
            trace.skill_version.clone_from(&stored.version);
            trace.identity.agent_id.clone_from(&stored.author);
        }
        trace
    }
}
