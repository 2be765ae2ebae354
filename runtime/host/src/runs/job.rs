//! One run, from the request for it until it starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use skillrt_contracts::json::fields_bytes;
use skillrt_contracts::memory::Account;
use skillrt_contracts::run::Trigger;
use skillrt_contracts::trace::TraceRecord;
use skillrt_engine::Urgency;
use skillrt_lang::syntax::Overlap;
use uuid::Uuid;

use super::links::Needs;
use super::records::EventTag;
use super::request::{Caller, Event, EventMessage, Execute, Params, Rejection, RunState, RunStatus, Sender};
use crate::home::settings::{Settings, TraceMode};
use crate::home::{Role, clock};
use crate::skills::SkillRef;
use crate::skills::catalog::CompiledSkill;

/// The variable that holds an event's message.
const EVENT: &str = "EVENT";
/// Inputs are held by the caller's request, by the job and by the engine's request.
const INPUT_COPIES: usize = 3;
/// About how much memory each byte of source takes once it is compiled.
const COMPILED_BYTES: usize = 48;

/// One run, with all that was decided about it at its admission. It keeps the body that it was admitted with.
#[derive(Clone)]
pub(crate) struct Job {
    pub uuid: Uuid,
    pub id: Arc<str>,
    pub skill: Arc<CompiledSkill>,
    pub needs: Needs,
    pub origin: Origin,
    pub trigger: Trigger,
    /// When it was asked for, which may be long before a slow disk let it be admitted.
    pub since: Instant,
    /// `maxStartDelayMs`.
    pub start_delay: Duration,
    pub arrival: Arrival,
    pub inputs: Map<String, Value>,
    /// `EVENT`, if there is a message behind the run and the skill reads it.
    pub event_variables: Map<String, Value>,
    /// How many laps of its series have run.
    pub laps_before: u64,
    pub mechanical: bool,
    /// What kind of process carries it out.
    pub role: Role,
    pub trace: TraceMode,
    /// The caller's ceiling, where it is tighter than the operator's.
    pub ceiling: Option<Duration>,
    pub event_id: Option<String>,
    pub expires_at_ms: Option<u64>,
    pub via: Option<String>,
    /// Of a series, only the first lap has it.
    pub sender: Option<Sender>,
    /// Counts its inputs, and source that is not stored, against `maxTotalRunBytes`.
    pub memory: Account,
    pub urgency: Urgency,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Somebody waits for the result.
    Direct(Caller),
    /// Cron or an event. Nobody is watching, so the supervisor hears of a failure.
    Trigger,
    /// An alert, which has no time limit and gets a place even in a full queue.
    Supervisor,
}

/// Dates a request against the operator's orders. If every run is cancelled, or the e-stop is released, while it is
/// on its way to the queue, it never runs (S8).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub(super) admission: skillrt_safety::Admission,
    pub(super) cancel_alls: u64,
}

/// A trigger that fires now.
pub(crate) fn fired(source: &str, name: String, trigger_id: Option<String>) -> Trigger {
    Trigger { source: source.to_owned(), name, fired_at_ms: clock::now_ms(), trigger_id }
}

impl Job {
    /// Takes in a caller's request, or says why it may not run.
    pub(super) fn with_request(self, execute: &Execute, settings: &Settings) -> Result<Self, Rejection> {
        let mut job = self;
        if execute.mechanical {
            job.needs = Needs::default();
        }
        // As in the reference, an operator may try a stored draft, but not one that moves a machine.
        let is_trial =
            execute.caller == Caller::Operator && !settings.policy.secured && !job.needs.commands_device;
        if !is_trial {
            job.skill.check_approved()?;
        }
        job.skill.program()?;
        let source_bytes = match &execute.skill {
            SkillRef::Source { text, .. } => text.len(),
            SkillRef::Stored(_) => 0,
        };
        job.memory.keep(source_bytes * COMPILED_BYTES + fields_bytes(&execute.inputs) * INPUT_COPIES)?;
        Ok(Self {
            inputs: execute.inputs.clone(),
            mechanical: execute.mechanical,
            trace: execute.trace,
            ceiling: execute.ceiling.filter(|asked| settings.ceiling.is_none_or(|ceiling| *asked < ceiling)),
            ..job
        })
    }

    pub(crate) fn with_event(self, event: Event) -> Result<Self, Rejection> {
        if !event.id.as_deref().is_none_or(Event::is_fit_id) {
            return Err(Rejection::BadId);
        }
        let inputs = match_params(&self.skill, event.params, event.matching)?;
        // An input that is called `EVENT` keeps its own value.
        let is_read = self.skill.program().is_ok_and(|it| it.slot(EVENT).is_some() && !it.has_input(EVENT));
        let variable = |EventMessage { topic, payload }| {
            (EVENT.to_owned(), json!({ "topic": topic, "payload": payload }))
        };
        let event_variables = event.message.filter(|_| is_read).map(variable).into_iter().collect();
        self.memory.keep((fields_bytes(&inputs) + fields_bytes(&event_variables)) * INPUT_COPIES)?;
        Ok(Self {
            inputs,
            event_variables,
            event_id: event.id,
            expires_at_ms: event.expires_at_ms,
            via: event.via,
            sender: event.sender,
            ..self
        })
    }

    pub(super) fn event_tag(&self) -> EventTag {
        EventTag { event_id: self.event_id.clone(), sender: self.sender.clone() }
    }

    /// Which lap it is, counted from 1, if another is to follow a clean run. Only a skill that the operator can
    /// disable repeats, and an alert never does.
    pub(super) fn lap(&self) -> Option<u64> {
        let repeats = self.skill.header().repeat.is_some()
            && self.role == Role::Daemon
            && !self.mechanical
            && self.origin != Origin::Supervisor
            && self.skill.stored().is_some()
            && self.skill.check_approved().is_ok();
        repeats.then_some(self.laps_before + 1)
    }

    /// The instant from which it is too late to start. An alert is never too late.
    pub(super) fn start_by(&self) -> Option<Instant> {
        (self.origin != Origin::Supervisor).then(|| self.since + self.start_delay)
    }

    /// What must hold both at its admission and when the run starts.
    pub(super) fn check_timely(&self, is_paused: bool) -> Result<(), Rejection> {
        let has_expired = |expiry| !clock::is_set(Timestamp::now()) || expiry <= clock::now_ms();
        if self.expires_at_ms.is_some_and(has_expired) {
            return Err(Rejection::Expired);
        }
        if self.start_by().is_some_and(|start_by| start_by <= Instant::now()) {
            return Err(Rejection::Late(self.start_delay));
        }
        if self.is_held_by_pause() && is_paused {
            return Err(Rejection::Paused);
        }
        Ok(())
    }

    /// While someone works on the machine, nobody but the operator may move it.
    pub(super) fn is_held_by_pause(&self) -> bool {
        match self.origin {
            Origin::Trigger => true,
            Origin::Direct(Caller::Operator) => false,
            Origin::Direct(Caller::Agent(_)) | Origin::Supervisor => self.needs.commands_device,
        }
    }

    pub(super) fn overlap(&self) -> Overlap {
        match (&self.origin, self.skill.header().overlap) {
            _ if self.mechanical => Overlap::Parallel,
            (Origin::Supervisor, _) => Overlap::Parallel,
            (_, Some(Overlap::Parallel)) => Overlap::Parallel,
            // The rule was applied when its series began.
            _ if self.laps_before > 0 => Overlap::Queue,
            (_, Some(declared)) => declared,
            (_, None) if self.lap().is_some() => Overlap::Skip,
            (Origin::Trigger, None) if self.needs.can_arm => Overlap::Skip,
            (_, None) => Overlap::Parallel,
        }
    }

    pub(super) fn describe(&self, state: RunState) -> RunStatus {
        RunStatus {
            run_id: self.id.to_string(),
            skill_name: self.skill.name().to_owned(),
            source: self.trigger.source.clone(),
            state,
            priority: self.skill.header().priority,
            age_ms: self.since.elapsed().as_millis() as u64,
            event_id: self.event_id.clone(),
            via: self.via.clone(),
            lap: self.lap(),
            due_in_ms: None,
            suspended_by: None,
        }
    }

    /// The trace of this run before it has done anything.
    pub(super) fn blank_trace(&self) -> TraceRecord {
        let mut trace =
            TraceRecord::new(self.id.to_string(), self.skill.name().to_owned(), self.trigger.clone());
        trace.lap = self.lap();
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

fn match_params(
    skill: &CompiledSkill,
    mut params: Map<String, Value>,
    matching: Params,
) -> Result<Map<String, Value>, Rejection> {
    let is_declared = |name: &String| skill.vars().any(|var| var == name);
    if matching == Params::Loose {
        params.retain(|name, _| is_declared(name));
    }
    let required =
        skill.header().vars.iter().filter(|var| matching == Params::Exact || var.default.is_none());
    let missing: Vec<_> =
        required.map(|var| &var.name.value).filter(|name| !params.contains_key(*name)).cloned().collect();
    let extra: Vec<_> = params.keys().filter(|name| !is_declared(name)).cloned().collect();
    if missing.is_empty() && extra.is_empty() {
        return Ok(params);
    }
    Err(Rejection::Params { declared: skill.vars().map(str::to_owned).collect(), missing, extra })
}
