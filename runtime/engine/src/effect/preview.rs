//! Effects in a mechanical preview: each passes its gates, says what it would do, and binds a stand-in.

use std::sync::Arc;

use serde_json::json;
use skillrt_lang::program::{Effect, EffectKind, FormulaError, Slot, Value};

use super::accept;
use super::builtin::no_result;
use super::call::Callee;
use crate::frame::Frame;
use crate::halt::Halt;

impl Frame<'_, '_> {
    pub(crate) fn preview(&mut self, what: String) -> Result<(), Halt> {
        self.emit(format!("Would {what} (preview)."))
    }

    /// Ends the preview of a skill that has `# Repeat:`. A child never repeats.
    pub(crate) fn preview_repeat(&mut self) -> Result<(), Halt> {
        match self.program.repeat.filter(|_| self.session.request.mechanical && self.is_root()) {
            Some(gap) => self.preview(format!("run again, {gap:?} after each clean run")),
            None => Ok(()),
        }
    }

    /// Secrets stay as their markers.
    pub(super) fn preview_effect(&mut self, effect: &Effect, slot: Slot) -> Result<Option<Value>, Halt> {
        match &effect.kind {
            EffectKind::Call(call) => self.admit_call(effect, call, Callee::of(call, self.session.setup))?,
            _ => self.pass_gates(effect, effect.is_mutation)?,
        }
        let (label, limits) = (self.program.name_of(slot), self.session.setup.limits);
        let placeholder = || Some(Value::Placeholder(Arc::new(label.to_owned())));
        let setup = self.session.setup;
        let mut evaluator = self.evaluator();
        let (what, value) = match &effect.kind {
            EffectKind::Call(call) if let Callee::Math(formula) = Callee::of(call, setup) => {
                match evaluator.calculate(formula)? {
                    Ok(value) => {
                        (format!("compute {}, which is {}", formula.text, value.text()), Some(value))
                    }
                    // What stands in for the result of a tool is text.
                    Err(FormulaError::Mismatch { .. } | FormulaError::NotNumeric) => {
                        (format!("compute {}", formula.text), placeholder())
                    }
                    Err(error) => return Err(no_result(formula, &error)),
                }
            }
            EffectKind::Call(call) => {
                let entry = setup.connectors.get(&call.connector);
                let takes_text =
                    |name: &str| entry.is_some_and(|it| it.connector.takes_text(&call.tool, name));
                let arguments = serde_json::Value::from(evaluator.arguments(&call.arguments, takes_text)?);
                (format!("call {} with {arguments}", call.label), placeholder())
            }
            EffectKind::JsonParse(_) => (format!("parse JSON into `{label}`"), placeholder()),
            EffectKind::Child(child) => {
                let attempts =
                    child.argument("attempts").map(|attempts| evaluator.text(attempts)).transpose()?;
                let attempts =
                    attempts.map(|attempts| format!(" with attempts={attempts}")).unwrap_or_default();
                (format!("run the skill `{}`{attempts}", evaluator.text(&child.name)?), placeholder())
            }
            EffectKind::Shell(shell) => {
                let what = format!("run {}", evaluator.words(shell)?.join(" "));
                let value = Value::preview(&what);
                (what, Some(value))
            }
            EffectKind::FileRead { path, .. } => {
                let what = format!("read {}", evaluator.text(path)?);
                let value = Value::preview(&what);
                (what, Some(value))
            }
            EffectKind::FileWrite { path, content } => {
                (format!("write {} bytes to {}", evaluator.text(content)?.len(), evaluator.text(path)?), None)
            }
            EffectKind::Notify(notify) => {
                let agent = evaluator.text(&notify.agent)?;
                notify.message.as_ref().map(|message| evaluator.text(message)).transpose()?;
                let receipt =
                    json!({ "agent": agent, "dispatched": [{ "connector": "[mechanical]", "ok": true }] });
                (format!("notify {agent}"), Some(accept(receipt, "notify", limits)?))
            }
        };
        self.preview(what).map(|()| value)
    }
}
