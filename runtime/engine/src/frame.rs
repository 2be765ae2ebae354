//! One skill's part of a run: its variables, its records and its targets.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, json};
use skillrt_contracts::run::{Fallback, RunError};
use skillrt_lang::program::{
    Evaluator, Meter, Op, Program, Slot, Target, Template, TimeLimit, Value, Variables,
};
use skillrt_safety::Ending;

use crate::effect::boxed;
use crate::halt::{Failure, Halt, LIMIT_EXCEEDED};
use crate::op_clock::OpTime;
use crate::session::{Bound, Session};
use crate::time::Window;
use crate::unread::UnreadFailure;
use crate::{Authority, Skill};

pub(crate) struct Frame<'f, 'a> {
    pub(crate) session: &'f mut Session<'a>,
    pub(crate) skill: &'f Skill,
    pub(crate) program: &'f Program,
    pub(crate) place: Place<'f>,
    pub(crate) variables: Variables,
    pub(crate) transcript: Vec<String>,
    pub(crate) errors: Vec<RunError>,
    pub(crate) fallbacks: Vec<Fallback>,
    /// The first error of a child, at any depth, that no fallback stood in for.
    pub(crate) nested_error: Option<String>,
    /// The children that have failed, and whose errors the skill has yet to read.
    pub(crate) unread: Vec<UnreadFailure>,
    /// Whether it was refused before its first op, and so has no output.
    pub(crate) is_refused: bool,
    /// Whether the check of a parent's waits has covered the children of this skill too.
    pub(crate) are_children_checked: bool,
    /// What a skill with no template and no emissions outputs.
    pub(crate) last_bound: Option<Slot>,
    /// Reused by every `$set`.
    pub(crate) buffer: String,
    /// The memory of the records above, and of the skills that wait for this one.
    held_bytes: usize,
    held_overhead: usize,
}

/// Where a skill stands among those of its run.
#[derive(Clone, Copy)]
pub(crate) struct Place<'f> {
    /// 1 for the root.
    pub(crate) depth: usize,
    pub(crate) author: Option<&'f str>,
    pub(crate) authority: Authority,
    /// When an enclosing `execute_skill` gives up.
    pub(crate) abandon_at: Option<OpTime>,
    /// The memory of the skills that wait for this one.
    pub(crate) outer_bytes: usize,
    /// What their small items take beyond that. It counts against the total of all runs only.
    pub(crate) outer_overhead: usize,
}

impl<'f, 'a> Frame<'f, 'a> {
    pub(crate) fn new(session: &'f mut Session<'a>, skill: &'f Skill, place: Place<'f>) -> Self {
        Self {
            variables: Variables::new(&skill.program, session.setup.limits.of_a_value()),
            session,
            skill,
            program: &skill.program,
            place,
            transcript: Vec::new(),
            errors: Vec::new(),
            fallbacks: Vec::new(),
            nested_error: None,
            unread: Vec::new(),
            is_refused: false,
            are_children_checked: false,
            last_bound: None,
            buffer: String::new(),
            held_bytes: place.outer_bytes,
            held_overhead: place.outer_overhead,
        }
    }

    #[inline]
    pub(crate) fn is_root(&self) -> bool {
        self.place.depth == 1
    }

    #[inline]
    pub(crate) fn evaluator(&mut self) -> Evaluator<'_> {
        Evaluator::new(&self.variables, self.session)
    }

    /// Binds the ambient variables and the inputs, and returns the skill's own `# Deadline:`.
    pub(crate) fn begin(&mut self, inputs: &Map<String, serde_json::Value>) -> Result<Option<Bound>, Halt> {
        self.bind_ambient()?;
        let given = Some(&self.session.request.ambient).filter(|_| self.is_root());
        let mut missing = Vec::new();
        for input in &self.program.inputs {
            let name = self.program.name_of(input.slot);
            match (inputs.get(name).or_else(|| given?.get(name)), &input.default) {
                (Some(value), _) => self.bind_json(input.slot, value)?,
                (None, Some(default)) => self.variables.set_literal(input.slot, default)?,
                (None, None) => missing.push(name),
            }
        }
        if !missing.is_empty() {
            let message = format!("`{}` needs a value for {}", self.skill.name(), missing.join(", "));
            return Err(Failure::new("Error", message)
                .cure("Give each as an input, or a default.")
                .refused());
        }
        for (name, value) in given.into_iter().flatten() {
            self.program.slot(name).map_or(Ok(()), |slot| self.bind_json(slot, value))?;
        }
        self.check_memory(0)?;
        Ok(self.duration(&self.program.deadline)?.map(|length| Bound { length, origin: "`# Deadline:`" }))
    }

    fn bind_json(&mut self, slot: Slot, json: &serde_json::Value) -> Result<(), Halt> {
        let limits = self.session.setup.limits.of_a_value();
        Ok(match json.as_str() {
            Some(text) => {
                self.session.before_parsing(text)?;
                self.variables.set_literal(slot, text)
            }
            None => self.variables.set(slot, Value::from_json(json.clone(), limits)?),
        }?)
    }

    fn bind_ambient(&mut self) -> Result<(), Halt> {
        let trigger = self.session.request.trigger.as_ref();
        let trigger =
            trigger.filter(|trigger| self.is_root() && matches!(&*trigger.source, "cron" | "event"));
        let now_ms = self.session.pace.unix_ms();
        let fired_ms = trigger.map_or(now_ms, |trigger| trigger.fired_at_ms);
        let seconds_on = |offset: u64| Value::Number((fired_ms / 1000 + offset) as f64);
        let now = || Timestamp::from_millisecond(now_ms.cast_signed()).unwrap_or_default();
        let author = self.place.author;
        let ambient: [(&str, &dyn Fn() -> Value); 10] = [
            ("NOW", &|| format!("{:.3}", now()).into()),
            ("USER", &|| author.unwrap_or("unknown").into()),
            ("SESSION_CONTEXT", &|| "".into()),
            ("TRIGGER_TYPE", &|| trigger.map_or("inline", |trigger| &trigger.source).into()),
            ("TRIGGER_PAYLOAD", &|| trigger.map_or("", |trigger| &trigger.name).into()),
            ("EVENT.fired_at", &|| Value::Number(fired_ms as f64)),
            ("EVENT.fired_at_unix", &|| seconds_on(0)),
            ("EVENT.fired_at_plus_1h_unix", &|| seconds_on(3600)),
            ("EVENT.fired_at_plus_1d_unix", &|| seconds_on(24 * 3600)),
            ("EVENT.fired_at_plus_7d_unix", &|| seconds_on(7 * 24 * 3600)),
        ];
        for (name, value) in ambient {
            self.program.slot(name).map_or(Ok(()), |slot| self.variables.set(slot, value()))?;
        }
        Ok(())
    }

    /// Runs the targets. Errors go to [`Self::errors`]; only what no skill can catch comes back.
    pub(crate) async fn run_targets(&mut self) -> Result<(), Halt> {
        if let Err(failure) = boxed(|| self.check_waits()).await {
            self.errors.push(failure.record("(root)", Some("$")));
            self.is_refused = true;
            return Ok(());
        }
        for target in &self.program.targets {
            let last_bound = match self.run_block(target, &target.ops).await {
                Ok(last_bound) => last_bound,
                Err(halt) => {
                    self.catch(halt, target, None).await?;
                    let Some(handler) = &target.handler else { break };
                    boxed(|| self.run_handler(target, handler)).await?
                }
            };
            self.last_bound = last_bound.or(self.last_bound);
            match last_bound.and_then(|slot| self.variables.get(slot)).cloned() {
                Some(value) if target.output_is_read || last_bound == Some(target.output) => {
                    let failure = last_bound.and_then(|slot| self.variables.failure(slot)).cloned();
                    self.variables.set(target.output, value)?;
                    if let Some(failure) = failure {
                        self.variables.set_failure(target.output, failure);
                    }
                }
                _ => self.variables.unset(target.output),
            }
        }
        self.preview_repeat()
    }

    async fn run_handler(&mut self, target: &'f Target, handler: &'f [Op]) -> Result<Option<Slot>, Halt> {
        let slot = self.program.slot("ERROR_CONTEXT");
        if let Some((slot, error)) = slot.zip(self.errors.last()) {
            let context = json!({ "kind": error.class, "message": error.message, "target": error.target });
            // A message that is past the limit of a value leaves the variable unbound, which its reader reports.
            _ = self.bind_json(slot, &context);
        }
        let outcome = Box::pin(self.run_block(target, handler)).await;
        slot.into_iter().for_each(|slot| self.variables.unset(slot));
        match outcome {
            Err(halt) => self.catch(halt, target, Some("else")).await.map(|()| None),
            done => done,
        }
    }

    /// Records the error that ended a block, and stops what is moving. `Ok` means that the skill may go on.
    async fn catch(&mut self, halt: Halt, target: &Target, op_kind: Option<&str>) -> Result<(), Halt> {
        if let Some(failure) = halt.failure() {
            self.record_unread(target);
            self.errors.push(failure.record(&target.name, op_kind));
        }
        self.session.stop_motion(halt.stop_reason()).await?;
        if halt.failure().is_some() { Ok(()) } else { Err(halt) }
    }

    /// How the skill ended, given what [`Self::run_targets`] returned.
    pub(crate) fn ending(&self, walked: &Result<(), Halt>) -> Ending {
        let is_clean = walked.is_ok() && self.errors.is_empty() && self.session.uncertain.is_empty();
        if is_clean { Ending::Clean } else { Ending::Failed }
    }

    pub(crate) fn optional_text(&mut self, template: Option<&Template>) -> Result<Option<String>, Halt> {
        Ok(template.map(|template| self.evaluator().text(template)).transpose()?)
    }

    pub(crate) fn duration(&mut self, limit: &Option<TimeLimit>) -> Result<Option<Duration>, Halt> {
        Ok(limit.as_ref().map(|limit| self.evaluator().duration(limit)).transpose()?)
    }

    /// The time for an op: its own `timeout=`, or else the skill's, or else the operator's.
    pub(crate) fn window(&mut self, own: &Option<TimeLimit>) -> Result<Window<'a>, Halt> {
        let timeout = self.duration(if own.is_some() { own } else { &self.program.timeout })?;
        self.window_of(Some(timeout.unwrap_or(self.session.setup.policy.op_timeout)))
    }

    /// A window that opens now. Nothing may start once the time of the run or of the child is up.
    pub(crate) fn window_of(&mut self, timeout: Option<Duration>) -> Result<Window<'a>, Halt> {
        let Session { resumer, pace, .. } = self.session;
        Window::open(resumer, pace, timeout, self.place.abandon_at)
    }

    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.held_bytes + self.variables.size()
    }

    #[inline]
    pub(crate) fn overhead(&self) -> usize {
        self.held_overhead + self.variables.overhead()
    }

    #[inline(always)]
    pub(crate) fn check_memory(&mut self, more: usize) -> Result<(), Halt> {
        let (bytes, limit) = (self.memory().saturating_add(more), self.session.setup.limits.run_bytes);
        if bytes > limit {
            return Err(out_of_memory(limit));
        }
        let bytes = bytes + self.overhead();
        Ok(self.session.memory.keep(bytes)?)
    }

    /// Gives back what the last ops needed only for a moment.
    pub(crate) fn settle_memory(&mut self) {
        let bytes = self.memory() + self.overhead();
        self.session.memory.settle(bytes);
    }

    /// Checks the run's memory after `slot` has grown. The slot is emptied if need be, so that `else:` has room.
    #[inline]
    pub(crate) fn keep(&mut self, slot: Slot) -> Result<Slot, Halt> {
        self.check_memory(0).map(|()| slot).inspect_err(|_| self.variables.unset(slot))
    }

    /// Counts memory that no variable holds, such as a record.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<(), Halt> {
        self.check_memory(bytes)?;
        self.held_bytes += bytes;
        Ok(())
    }

    /// Counts the list of a loop, until [`Self::release_list`].
    pub(crate) fn hold_list(&mut self, list: &Value) -> Result<(), Halt> {
        self.held_overhead += list.overhead();
        self.hold(list.size()).inspect_err(|_| self.held_overhead -= list.overhead())
    }

    pub(crate) fn release_list(&mut self, list: &Value) {
        self.held_bytes -= list.size();
        self.held_overhead -= list.overhead();
    }

    pub(crate) fn emit(&mut self, text: String) -> Result<(), Halt> {
        self.hold(size_of::<String>() + text.len())?;
        self.transcript.push(text);
        Ok(())
    }
}

#[cold]
fn out_of_memory(limit: usize) -> Halt {
    Failure::new(LIMIT_EXCEEDED, format!("the run holds more than the limit of {limit} bytes"))
        .cure("Keep or emit less, or raise `maxRunBytes`.")
        .refused()
}
