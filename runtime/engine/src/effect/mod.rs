//! The ops that must pass the gates, and what they share: the gates, secrets, the fallback and the binding.

mod builtin;
mod call;
mod child;
mod command;
mod file;
mod notify;
mod path;
mod preview;
mod read;
mod retry;
mod shell;
mod stand_in;
mod wait;
mod wait_check;

use serde_json::json;
use skillrt_contracts::run::Fallback;
use skillrt_contracts::text::strip_bom;
use skillrt_lang::program::{Effect, EffectKind, EvalError, Evaluator, Meter, Slot, Target, Template, Value};

use crate::Limits;
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR};

impl<'a> Frame<'_, 'a> {
    /// Does one effect, and returns the variable that it bound.
    pub(crate) async fn effect(
        &mut self,
        target: &Target,
        op_kind: &str,
        effect: &Effect,
    ) -> Result<Option<Slot>, Halt> {
        let slot = effect.binding.unwrap_or(target.output);
        let outcome = self.perform(effect, slot).await;
        if let (Err(halt @ Halt::Failed(_)), Some(_)) = (&outcome, &effect.fallback) {
            _ = self.session.stop_motion(halt.stop_reason()).await;
        }
        // A failure and a cut often share a cause, and the cut must win.
        if let Some(failure) = outcome.as_ref().err().and_then(Halt::failure)
            && self.session.run.cut_by_now().is_some()
        {
            self.session.overtaken = Some(failure.message.clone());
            return Err(Halt::Cut);
        }
        let has_result = matches!(effect.kind, EffectKind::Call(_) | EffectKind::Shell(_));
        let mut child_failure = None;
        let value = match (outcome, &effect.fallback) {
            (Err(Halt::Failed(failure)), Some(fallback)) => {
                // A missing `errors` would read as "no errors", and let the machine move (S14).
                if matches!(effect.kind, EffectKind::Child(_)) && self.session.reaches_device {
                    let errors = json!({ "errors": [failure.record(&target.name, Some(op_kind))] });
                    child_failure = Some(accept(errors, name(effect), self.session.setup.limits)?);
                }
                self.fall_back(target, op_kind, fallback, failure.message)?
            }
            (Ok(Some(value)), Some(fallback)) if has_result && value.is_empty() => {
                self.fall_back(target, op_kind, fallback, "the result was empty".into())?
            }
            (Ok(Some(value)), _) => value,
            (Ok(None), _) => return Ok(None),
            (Err(halt), _) => return Err(halt),
        };
        if target.output_is_read {
            self.variables.set(target.output, value.clone())?;
        }
        self.variables.set(slot, value)?;
        if let Some(failure) = child_failure {
            if target.output_is_read {
                self.variables.set_failure(target.output, failure.clone());
            }
            self.variables.set_failure(slot, failure);
        }
        self.keep(slot).map(Some)
    }

    async fn perform(&mut self, effect: &Effect, slot: Slot) -> Result<Option<Value>, Halt> {
        if self.session.request.mechanical {
            return self.preview_effect(effect, slot);
        }
        if !matches!(effect.kind, EffectKind::Call(_)) {
            self.session.relax().await;
        }
        // The effects are boxed, to keep the future of every run small.
        Ok(Some(match &effect.kind {
            EffectKind::Call(call) => {
                let is_journalled = self.admit_device_call(effect, call).await?;
                let uncertain = self.session.uncertain.len();
                let answer = boxed(|| self.call(effect, call)).await;
                if is_journalled && self.session.uncertain.len() == uncertain {
                    self.session.run.settle_command(&call.label);
                }
                answer?
            }
            _ if let Err(halt) = self.pass_gates(effect, effect.is_mutation) => return Err(halt),
            EffectKind::JsonParse(text) => self.json_parse(text)?,
            EffectKind::Child(child) => self.child(effect, child, slot).await?,
            EffectKind::Shell(shell) => boxed(|| self.shell(effect, shell)).await?,
            EffectKind::Notify(notify) => boxed(|| self.notify(effect, notify)).await?,
            EffectKind::FileRead { path, encoding } => {
                boxed(|| self.file_read(effect, path, encoding.as_ref())).await?
            }
            EffectKind::FileWrite { path, content } => {
                return boxed(|| self.file_write(effect, path, content)).await.map(|()| None);
            }
        }))
    }

    /// The mutation gate, and then secured mode's.
    fn pass_gates(&self, effect: &Effect, mutates: bool) -> Result<(), Halt> {
        if mutates && !effect.may_mutate {
            let message =
                format!("`{}` changes something, and the skill has not said that it may", name(effect));
            let cure = "Add `approved=\"the reason\"` to the op, or `# Autonomous: true` to the skill.";
            return Err(Failure::new("UnconfirmedMutationError", message).cure(cure).refused());
        }
        if !self.place.authority.effects {
            let message =
                format!("in secured mode, only a skill with a valid signature may use `{}`", name(effect));
            let cure = "Store the skill, and have the operator sign it with `skillrt approve`.";
            return Err(Failure::new("SecuredModeEffectError", message).cure(cure).refused());
        }
        Ok(())
    }

    /// Computes what goes to a sink, with the op's secrets filled in. Call this last, after every gate.
    fn for_sink<T>(
        &mut self,
        effect: &Effect,
        compute: impl FnOnce(&mut Evaluator<'_>) -> Result<T, EvalError>,
    ) -> Result<T, Halt> {
        let secrets = effect.secrets.iter().map(|name| Ok((name.as_str(), self.secret(name)?)));
        let secrets = secrets.collect::<Result<Vec<_>, Halt>>()?;
        Ok(compute(&mut self.evaluator().revealing(&secrets))?)
    }

    fn secret(&self, name: &str) -> Result<&'a str, Halt> {
        if !self.program.secrets.iter().any(|declared| declared == name) {
            let cure = format!("Add `# Requires: secret.{name}`.");
            return Err(Failure::new(OP_ERROR, format!("the secret `{name}` is not declared"))
                .cure(cure)
                .refused());
        }
        self.session.setup.environment.secret(name).ok_or_else(|| {
            Failure::new("SecretNotProvisionedError", format!("the secret `{name}` has no value"))
                .cure(format!("Set SKILLSCRIPT_SECRET_{name} in the home's .env, and restart the runtime."))
                .failed()
        })
    }

    fn fall_back(
        &mut self,
        target: &Target,
        op_kind: &str,
        value: &Value,
        reason: String,
    ) -> Result<Value, Halt> {
        self.hold(size_of::<Fallback>() + target.name.len() + value.size() + reason.len())?;
        let (target, op_kind) = (target.name.clone(), op_kind.to_owned());
        self.fallbacks.push(Fallback { target, op_kind, value: value.to_json(), reason });
        Ok(value.clone())
    }

    fn json_parse(&mut self, text: &Template) -> Result<Value, Halt> {
        let text = self.evaluator().text(text)?;
        let text = strip_bom(text.trim()).trim_start();
        self.session.before_parsing(text).map_err(|limit| past_limit(limit, "json_parse"))?;
        let parsed = Value::parse(text, self.session.setup.limits.of_a_value());
        parsed.map_err(|limit| past_limit(limit, "json_parse"))?.map_err(|error| {
            let start: String = text.chars().take(40).collect();
            Failure::new(
                OP_ERROR,
                format!("`json_parse` got text that is not JSON ({error}); it starts {start:?}"),
            )
            .cure("Check where the text comes from, or give the op a `(fallback: ...)`.")
            .failed()
        })
    }
}

/// `Box::pin`, but the future is never on the caller's stack. That stack is needed once more for each nested child.
pub(crate) fn boxed<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}

/// What a message calls the op.
fn name(effect: &Effect) -> &str {
    match &effect.kind {
        EffectKind::Call(call) => &call.label,
        EffectKind::JsonParse(_) => "json_parse",
        EffectKind::Child(_) => "execute_skill",
        EffectKind::Shell(_) => "shell",
        EffectKind::FileRead { .. } => "file_read",
        EffectKind::FileWrite { .. } => "file_write",
        EffectKind::Notify(_) => "notify",
    }
}

/// Takes in a result from outside. One that is past a limit is a failure of its op.
fn accept(json: serde_json::Value, from: &str, limits: Limits) -> Result<Value, Halt> {
    Value::from_json(json, limits.of_a_value()).map_err(|limit| past_limit(limit, from))
}

fn past_limit(limit: EvalError, from: &str) -> Halt {
    let mut halt = Halt::from(limit).tried();
    if let Halt::Failed(failure) = &mut halt {
        failure.message = format!("`{from}`: {}", failure.message);
    }
    halt
}
