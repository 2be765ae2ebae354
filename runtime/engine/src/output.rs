//! A skill's outputs, their delivery to agents, and its result.

use serde_json::{Map, Value};
use skillrt_contracts::agent::{DeliveryReceipt, DeliveryRecord, Payload, WakeReceipt, WakeRecord};
use skillrt_contracts::run::{RunDetails, RunResult, SkillName};
use skillrt_lang::syntax::OutputKind;

use crate::frame::Frame;
use crate::halt::Halt;

/// One `# Output:`, with its agent and its value filled in.
pub(crate) struct Rendered {
    kind: OutputKind,
    key: String,
    agent: Option<String>,
    /// `None` when the last op to give a result did so in a loop, and bound it to no name.
    value: Option<Value>,
}

impl Frame<'_, '_> {
    pub(crate) fn render(&mut self) -> Result<Vec<Rendered>, Halt> {
        if self.is_refused {
            return Ok(Vec::new());
        }
        let program = self.program;
        self.borrow_for_result()?;
        let template = self.optional_text(program.template.as_ref())?;
        let mut rendered = Vec::new();
        for output in &program.outputs {
            let agent = self.optional_text(output.agent.as_ref())?;
            let value = match &template {
                Some(text) => Some(text.as_str().into()),
                None if output.kind.is_for_agent() || !self.transcript.is_empty() => {
                    Some(self.transcript.join("\n").into())
                }
                None => self.last_value(),
            };
            if !rendered.is_empty() {
                self.hold(value.as_ref().map_or(0, |value: &Value| value.to_string().len()))?;
            }
            rendered.push(Rendered { kind: output.kind, key: output.key.clone(), agent, value });
        }
        Ok(rendered)
    }

    /// The outputs and the returned variables are copies. As JSON, a list takes up to five times its size.
    fn borrow_for_result(&self) -> Result<(), Halt> {
        let is_output = self.program.template.is_none() && self.transcript.is_empty();
        let slots = self.program.returns.iter().copied().chain(self.last_bound.filter(|_| is_output));
        let values = slots.filter_map(|slot| self.variables.get(slot));
        let values =
            values.map(|value| value.overhead() + value.size() * if value.overhead() > 0 { 5 } else { 1 });
        Ok(self.session.memory.borrow(values.chain(self.transcript.iter().map(String::len)).sum())?)
    }

    fn last_value(&self) -> Option<Value> {
        match self.last_bound.map(|slot| (slot, self.variables.get(slot))) {
            Some((_, Some(value))) => Some(value.to_json()),
            Some((slot, None)) if self.program.targets.iter().any(|target| target.output == slot) => None,
            _ => Some(Value::Array(Vec::new())),
        }
    }

    /// Sends the outputs that are for agents. A delivery that fails is noted on its receipt, and is no error.
    pub(crate) async fn deliver(
        &mut self,
        outputs: &[Rendered],
        details: &mut RunDetails,
    ) -> Result<(), Halt> {
        if self.session.request.mechanical || !self.place.authority.effects {
            return Ok(());
        }
        for output in outputs {
            let Some(agent_id) = output.agent.clone() else { continue };
            self.session.relax().await;
            let text = output.value.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
            let payload = match output.kind {
                OutputKind::Template => Payload::Template { prompt: text },
                _ => Payload::Augment { content: text },
            };
            let (delivery, kind) = (self.delivery(payload, None, None), output.kind.as_str().to_owned());
            let agents = self.session.setup.connectors.agents().first().map(|(_, agents)| agents);
            let now = delivery.meta.sent_at;
            if agent_id.contains('@') {
                let sent =
                    self.hand_over(agents.map(|agents| agents.wake(&agent_id, &delivery)), &None).await?;
                let reason = sent.as_ref().err().cloned();
                let receipt = sent.unwrap_or(WakeReceipt { woken_at: now, ..WakeReceipt::default() });
                let wake_skipped = reason.is_some();
                let record = WakeRecord { agent_id, source_kind: kind, receipt, wake_skipped, reason };
                details.agent_wake_receipts.push(record);
            } else {
                let sent =
                    self.hand_over(agents.map(|agents| agents.deliver(&agent_id, &delivery)), &None).await?;
                let reason = sent.as_ref().err().cloned();
                let receipt =
                    sent.unwrap_or(DeliveryReceipt { delivered_at: now, ..DeliveryReceipt::default() });
                let delivery_skipped = reason.is_some() || receipt.delivery_skipped;
                let record =
                    DeliveryRecord { agent_id, output_kind: kind, receipt, delivery_skipped, reason };
                details.agent_delivery_receipts.push(record);
            }
        }
        Ok(())
    }

    /// The skill's result, less what belongs to the whole run: its cut, its stops and its uncertain effects.
    pub(crate) fn into_result(self, outputs: Vec<Rendered>, receipts: RunDetails) -> RunResult {
        let returned = self.program.returns.iter().filter_map(|slot| {
            Some((self.program.name_of(*slot).to_owned(), self.variables.get(*slot)?.to_json()))
        });
        let retries = if self.is_root() { std::mem::take(&mut self.session.retries) } else { Vec::new() };
        RunResult {
            skill_name: SkillName::Named(self.skill.name().to_owned()),
            final_vars: returned.collect::<Map<_, _>>(),
            transcript: self.transcript,
            outputs: outputs.into_iter().filter_map(|output| Some((output.key, output.value?))).collect(),
            errors: self.errors,
            target_order: self.program.targets.iter().map(|target| target.name.clone()).collect(),
            details: Some(RunDetails { fallbacks: self.fallbacks, retries, ..receipts }),
            mechanical: self.session.request.mechanical,
            ..RunResult::default()
        }
    }
}
