//! Effects in a mechanical preview: each passes its gates, says what it would do, and binds a stand-in.

use std::sync::Arc;

use serde_json::json;
use skillrt_lang::program::{Effect, EffectKind, Slot, Value};

use super::accept;
use super::call::Callee;
use crate::frame::Frame;
use crate::halt::Halt;

impl Frame<'_, '_> {
    pub(crate) fn preview(&mut self, what: String) -> Result<(), Halt> {
        self.emit(format!("Would {what} (preview)."))
    }

    /// Secrets stay as their markers.
    pub(super) fn preview_effect(&mut self, effect: &Effect, slot: Slot) -> Result<Option<Value>, Halt> {
        match &effect.kind {
            EffectKind::Call(call) => self.admit_call(effect, call, Callee::of(call, self.session.setup))?,
            _ => self.pass_gates(effect, effect.is_mutation)?,
        }
        let (label, limits) = (self.program.name_of(slot), self.session.setup.limits);
        let placeholder = || Some(Value::Placeholder(Arc::new(label.to_owned())));
        let connectors = &self.session.setup.connectors;
        let mut evaluator = self.evaluator();
        let (what, value) = match &effect.kind {
            EffectKind::Call(call) => {
                let entry = connectors.get(&call.connector);
                let takes_text =
                    |name: &str| entry.is_some_and(|it| it.connector.takes_text(&call.tool, name));
                let arguments = serde_json::Value::from(evaluator.arguments(&call.arguments, takes_text)?);
                (format!("call {} with {arguments}", call.label), placeholder())
            }
            EffectKind::JsonParse(_) => (format!("parse JSON into `{label}`"), placeholder()),
            EffectKind::Child(child) => {
                (format!("run the skill `{}`", evaluator.text(&child.name)?), placeholder())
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
