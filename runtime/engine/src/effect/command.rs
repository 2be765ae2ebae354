//! Commands to actuators, and their stops.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use skillrt_contracts::connector::{self, ConnectorError, Gate};
use skillrt_contracts::run::{UncertainEffect, class};
use skillrt_lang::program::{Call, Effect, Value};
use skillrt_safety::{Actuator, Refusal, Run};

use super::call::Callee;
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR};
use crate::registry::Entry;

/// One command's way to the wire. It remembers what became of the command, whatever the connector then says.
struct CommandGate<'a> {
    run: &'a Run,
    actuator: &'a Actuator,
    answer_by: Instant,
    sent: AtomicBool,
    refusal: OnceLock<Refusal>,
}

#[async_trait]
impl Gate for CommandGate<'_> {
    async fn send(&self, command: &[u8]) -> Result<(), ConnectorError> {
        self.run.command(self.actuator, command, self.answer_by).await.map_err(|refusal| {
            _ = self.refusal.set(refusal);
            ConnectorError::Refused
        })?;
        self.sent.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl<'a> Frame<'_, 'a> {
    /// Sends a command. However it fails, its actuator is stopped before the skill hears of it (S2), even if the
    /// wire took only a part of it.
    pub(super) async fn command(
        &mut self,
        effect: &Effect,
        call: &Call,
        entry: &'a Entry,
        actuator: &'a Actuator,
    ) -> Result<Value, Halt> {
        let outcome = self.send(effect, call, entry, actuator).await;
        if let Err(halt) = &outcome {
            self.session.run.disarm_all(halt.stop_reason()).await;
        }
        outcome
    }

    async fn send(
        &mut self,
        effect: &Effect,
        call: &Call,
        entry: &'a Entry,
        actuator: &'a Actuator,
    ) -> Result<Value, Halt> {
        self.check_may_command(call)?;
        self.admit_call(effect, call, Callee::Tool(entry))?;
        let args = self.arguments(effect, call, entry.connector.as_ref())?;
        let window = self.window(&effect.timeout)?;
        let (run, answer_by) = (self.session.run, window.closes_at().expect("a call always has a timeout"));
        let gate =
            CommandGate { run, actuator, answer_by, sent: AtomicBool::new(false), refusal: OnceLock::new() };
        let request = connector::Call { gate: Some(&gate), ..self.request(call, args) };
        let answer = window.wait(&call.label, entry.connector.call(request)).await;

        if gate.sent.into_inner() {
            self.session.armed = true;
            match &answer {
                Ok(Ok(_)) if !run.answered(actuator) => return Err(window.expiry(&call.label)),
                Ok(Ok(_) | Err(ConnectorError::Rejected(_))) => {}
                _ => self.session.uncertain.push(UncertainEffect::issued("$", &call.label)),
            }
            // The safety thread's stop at `answer_by` can fail the call before the window's own timer has fired.
            if matches!(answer, Ok(Err(_))) && run.safety().now() >= answer_by {
                return Err(window.expiry(&call.label));
            }
        }
        match gate.refusal.into_inner() {
            Some(refusal) => Err(refused(call, &refusal)),
            None => self.result(effect, call, entry.connector.as_ref(), answer?),
        }
    }

    /// Only an approved skill may command a device (S13).
    fn check_may_command(&mut self, call: &Call) -> Result<(), Halt> {
        self.session.reaches_device = true;
        if self.place.authority.arm {
            return Ok(());
        }
        let message = format!(
            "`{}` would move a machine, which only a skill that the operator has approved may do",
            call.label
        );
        let cure = "Store the skill, have the operator approve it, and run it by its name.";
        Err(Failure::new("UnapprovedMotionError", message).cure(cure).refused())
    }

    /// The same check for a device that is no actuator, whose command is then journalled (S9). Any other call passes.
    ///
    /// Returns whether the command is to be settled once its outcome is known.
    pub(super) async fn admit_device_call(&mut self, effect: &Effect, call: &Call) -> Result<bool, Halt> {
        let Callee::Tool(Entry { connector, actuator: None, is_device: true }) =
            Callee::of(call, self.session.setup)
        else {
            return Ok(false);
        };
        // Some devices say which tools are read-only. One that cannot be asked has none.
        if !self.place.authority.arm && self.place.authority.effects && !connector.is_read_only(&call.tool) {
            let opened = self.window(&effect.timeout)?.wait(&call.label, connector.open()).await;
            if let Err(halt @ (Halt::Cut | Halt::Abandoned)) = opened {
                return Err(halt);
            }
        }
        if connector.is_read_only(&call.tool) {
            return Ok(false);
        }
        self.check_may_command(call)?;
        self.session.run.journal_command(&call.label).map_err(|refusal| refused(call, &refusal))
    }

    /// `$ actuator.stop`
    pub(super) async fn stop(&mut self, actuator: &Actuator) -> Result<Value, Halt> {
        let confirmed = self.session.run.request_stop(actuator).await;
        if self.session.run.cut().is_some() {
            return Err(Halt::Cut);
        }
        let confirmed = confirmed.map_or(Value::Null, Value::Bool);
        Ok(Value::object([("confirmed".to_owned(), confirmed)]))
    }
}

fn refused(call: &Call, refusal: &Refusal) -> Halt {
    let failure = |class| {
        Failure::new(class, format!("`{}` was not sent to `{}`: {refusal}", call.tool, call.connector))
    };
    match refusal {
        Refusal::Cut(_) => Halt::Cut,
        Refusal::Busy => failure(class::ACTUATOR_BUSY)
            .cure("Wait for that run, or give this skill a higher `# Priority:`.")
            .failed(),
        Refusal::Faulted => failure(class::ACTUATOR_FAULTED).cure("Check the machine and its link.").failed(),
        _ => failure(OP_ERROR).failed(),
    }
}
