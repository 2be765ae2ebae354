//! Tells the operator's handler skill of each unattended run that failed (S9).
//!
//! The trace database keeps which runs are still to be told of. An alert stays on that list until its handler has
//! ended clean, so no failure or crash loses one. But a handler that can command a device is started only once for
//! each, so that no motion is repeated, and none follows from the release of an e-stop (S8).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Map, Value, json};
use skillrt_contracts::run::{RunError, RunResult, Trigger, class};
use skillrt_contracts::store::StoreError;
use skillrt_contracts::trace::{Outcome, TraceRecord};
use skillrt_store::Followup;
use skillrt_store::traces::FiresFilter;
use tokio::time::Instant;

use crate::admission::{Job, Origin, fired};
use crate::catalog::CompiledSkill;
use crate::{Host, Rejection, clock};

/// The `source` of a handler's trigger. Its `trigger_id` is the id of the run that failed.
pub(crate) const SOURCE: &str = "supervisor";
/// How soon to try again after a fault that nothing announces the end of, such as a full disk or a lost link.
const RETRY: Duration = Duration::from_secs(2);
/// How soon a handler that has failed gets the same alert again. This doubles each time, up to the longest.
const FIRST_REPEAT: Duration = Duration::from_secs(10);
const LONGEST_REPEAT: Duration = Duration::from_secs(15 * 60);
/// While this many alerts wait for a repeat, the handler is taken to be down, and later ones wait behind them.
const MOST_REPEATS: usize = 64;
const HANDLER_FAULT: &str = "supervisor's handler";

/// Runs the handler for one alert after another, oldest first, for as long as it is polled.
pub(crate) async fn supervise(host: &Host, handler: &str) {
    let (mut skills, mut changes) = (host.triggers().changes(), host.changes());
    let mut supervisor = Supervisor { host, handler, repeats: HashMap::new(), is_caught_up: false };
    loop {
        skills.mark_unchanged();
        changes.mark_unchanged();
        let delivered = supervisor.deliver_next().await;
        host.faults()
            .set(SOURCE, delivered.as_ref().err().filter(|cause| !matches!(cause, Rejection::Paused)));
        match delivered {
            Ok(true) => {}
            Err(Rejection::Closing) => return,
            Err(Rejection::Paused) => drop(changes.changed().await),
            Err(
                Rejection::Store(StoreError::Storage(_)) | Rejection::Unreachable { .. } | Rejection::Late(_),
            ) => {
                tokio::time::sleep(RETRY).await;
            }
            // There is no alert that is due, or no handler that can run.
            Ok(false) | Err(_) => tokio::select! {
                () = host.admission().alerts.notified() => {}
                _ = skills.changed() => {}
                () = tokio::time::sleep(RETRY), if !supervisor.repeats.is_empty() => {}
            },
        }
    }
}

/// Traces a failure that no run has had, and tells the supervisor of it.
pub(crate) fn report(host: &Host, skill: &str, trigger: Trigger, class: &str, message: &str) {
    let mut trace = TraceRecord::new(skillrt_store::new_run_id().to_string(), skill.to_owned(), trigger);
    trace.errors.push(RunError::new("(root)", "execute_skill", class, message));
    let alert = host.settings().supervisor_skill.as_ref().is_some_and(|handler| handler != skill);
    crate::records::store(host, trace, None, None, Followup { alert, ..Followup::default() });
}

struct Supervisor<'a> {
    host: &'a Host,
    handler: &'a str,
    /// The alerts that the handler has failed on, by the id of their run.
    repeats: HashMap<String, Repeat>,
    is_caught_up: bool,
}

struct Repeat {
    failed_at: Instant,
    delay: Duration,
    /// That of the handler that failed. An edit makes the repeat due at once.
    content_hash: Option<String>,
}

impl Supervisor<'_> {
    /// Returns whether an alert was due. The handler is checked even if none is, so that `status` shows a fault
    /// before it matters.
    async fn deliver_next(&mut self) -> Result<bool, Rejection> {
        let host = self.host;
        let skill = host.setup().catalog.get_whole(self.handler).await?;
        skill.check_approved().and(skill.program())?;
        self.catch_up(&skill).await?;
        let content_hash = skill.stored().map(|it| it.content_hash.clone());
        let is_due = |failed: &TraceRecord| {
            self.repeats.get(&failed.trace_id).is_none_or(|repeat| {
                repeat.failed_at.elapsed() >= repeat.delay || repeat.content_hash != content_hash
            })
        };
        let waiting = host.traces().unalerted((self.repeats.len() + 1).min(MOST_REPEATS) as u32).await?;
        let Some(failed) = waiting.into_iter().find(is_due) else { return Ok(false) };
        if failed.skill_name != self.handler {
            let trigger = fired(SOURCE, failed.skill_name.clone(), Some(failed.trace_id.clone()));
            let job = Job::new(host, skill, Origin::Supervisor, trigger);
            let commands_device = job.needs.commands_device;
            let failure = match run(host, Job { inputs: inputs(host, &failed), ..job }).await {
                Ok(result) if result.is_clean() => None,
                Ok(result) => Some(
                    result.errors.first().map_or("its outcome is uncertain", |it| &it.message).to_owned(),
                ),
                Err(cancelled @ Rejection::Cancelled) => Some(cancelled.to_string()),
                Err(rejection) => return Err(rejection),
            };
            let is_repeated = failure.is_some() && !commands_device;
            if let Some(cause) = failure {
                let fate = if is_repeated {
                    "will be sent again"
                } else {
                    "may be undelivered, and is not sent again, since the handler can command a device"
                };
                let fault = format!(
                    "{} failed on the alert for {} of {}, which {fate}: {cause}",
                    self.handler, failed.trace_id, failed.skill_name
                );
                host.faults().set(HANDLER_FAULT, Some(fault));
            } else if self.repeats.keys().all(|id| *id == failed.trace_id) {
                host.faults().set(HANDLER_FAULT, None::<&str>);
            }
            if is_repeated {
                let last = self.repeats.get(&failed.trace_id);
                let delay = last.map_or(FIRST_REPEAT, |last| (last.delay * 2).min(LONGEST_REPEAT));
                self.repeats
                    .insert(failed.trace_id, Repeat { failed_at: Instant::now(), delay, content_hash });
                return Ok(true);
            }
        }
        // If this cannot be stored, the handler's trace shows that the alert was delivered.
        self.is_caught_up = false;
        self.repeats.remove(&failed.trace_id);
        host.traces().mark_alerted(&failed.trace_id).await?;
        self.is_caught_up = true;
        Ok(true)
    }

    /// Strikes off the alert that was delivered just before a crash or a shutdown.
    async fn catch_up(&mut self, handler: &Arc<CompiledSkill>) -> Result<(), StoreError> {
        const LATEST: u32 = 8;
        if self.is_caught_up {
            return Ok(());
        }
        let traces = self.host.traces();
        let commanding = handler.stored().filter(|_| self.host.needs_of(handler).commands_device);
        for run in traces.fires(FiresFilter::latest(Some(self.handler), LATEST)).await? {
            let has_error = |class: &str| run.errors.iter().any(|it| it.class == class);
            // Only a run that has commanded a device is in the journal, and so is found interrupted.
            let may_have_commanded = has_error(class::RUN_INTERRUPTED)
                || (commanding.is_some_and(|it| it.version == run.skill_version)
                    && !has_error("RunRejected"));
            let is_delivered =
                run.trigger.source == SOURCE && (may_have_commanded || run.outcome() == Outcome::Clean);
            if let Some(alert) = run.trigger.trigger_id.filter(|_| is_delivered) {
                traces.mark_alerted(&alert).await?;
            }
        }
        self.is_caught_up = true;
        Ok(())
    }
}

/// An error means that the handler never started.
async fn run(host: &Host, job: Job) -> Result<RunResult, Rejection> {
    if host.is_paused() {
        return Err(Rejection::Paused);
    }
    let limit = host.settings().limits.start_delay;
    tokio::time::timeout(limit, host.open_links(&job.needs)).await.map_err(|_| Rejection::Late(limit))??;
    // The runs that a shutdown cuts are for the next daemon to tell of.
    if host.safety().until_shut_down().now_or_never().is_some() {
        return Err(Rejection::Closing);
    }
    Ok(host.admit(job)?.ran().await?.result)
}

fn inputs(host: &Host, failed: &TraceRecord) -> Map<String, Value> {
    let effects = &failed.uncertain_effects;
    let named: Vec<String> =
        effects.iter().map(|effect| format!("{} {}", effect.op_kind, effect.op)).collect();
    let always = [
        ("FAILED_SKILL", json!(failed.skill_name)),
        ("OUTCOME", json!(failed.outcome())),
        ("TRACE_ID", json!(failed.trace_id)),
        ("TRIGGER", json!(format!("{}:{}", failed.trigger.source, failed.trigger.name))),
        ("ERROR_SUMMARY", json!(error_summary(failed))),
        ("UNCERTAIN_EFFECTS", json!(named.join(", "))),
        ("UNCERTAIN_EFFECTS_LIST", json!(effects)),
        ("DEADLINE_EXCEEDED", json!(failed.deadline_exceeded)),
        ("FIRED_AT_MS", json!(failed.fired_at_ms)),
        ("DETECTED_AT_MS", json!(clock::now_ms())),
        ("RAN_AS", json!(failed.identity.agent_id.as_deref().unwrap_or_default())),
    ];
    let agent = host.settings().supervisor_agent.as_ref().map(|agent| ("SUPERVISOR_AGENT", json!(agent)));
    always.into_iter().chain(agent).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(crate) fn error_summary(trace: &TraceRecord) -> String {
    trace
        .errors
        .iter()
        .map(|error| format!("{}: {}", error.class, error.message))
        .collect::<Vec<_>>()
        .join(" | ")
}
