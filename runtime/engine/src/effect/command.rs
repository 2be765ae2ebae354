//! Commands to actuators, and their stops.

use std::pin::pin;
use std::sync::Arc;

use skillrt_contracts::connector::{self, ConnectorError};
use skillrt_contracts::run::{UncertainEffect, class};
use skillrt_lang::program::{Call, Effect, Value};
use skillrt_safety::{Actuator, CommandSpec, Refusal};

use super::call::Callee;
use crate::allow;
use crate::frame::Frame;
use crate::gate::CommandGate;
use crate::halt::{Failure, Halt, OP_ERROR};
use crate::registry::Entry;
use crate::resume::{LastCommand, Needs};
use crate::time::Window;

type Answer = Result<serde_json::Value, ConnectorError>;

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
        // Boxed, to keep the future of other calls small.
        let outcome = Box::pin(self.send(effect, call, entry, actuator)).await;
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
        let answer_by = window.closes_in_real_time().expect("a call always has a timeout");
        let rules = &self.session.setup.connectors.allow_rules;
        let spec = allow::judge(rules, &call.connector, &call.tool, &args, answer_by);
        let command = Arc::new(LastCommand {
            actuator: actuator.clone(),
            connector: Arc::clone(&entry.connector),
            label: call.label.to_string(),
            tool: call.tool.to_string(),
            args,
            author: self.place.author.map(str::to_owned),
            timeout: window.timeout.unwrap_or_default(),
            spec: CommandSpec { is_resumable: entry.connector.is_resumable(&call.tool), ..spec },
        });
        self.session.resumer.forget_if_stopped(actuator);

        let mut is_unanswered = false;
        let answer = loop {
            if let Some(answer) = self.call_once(call, &command, window, &mut is_unanswered).await.transpose()
            {
                break answer;
            }
        };
        if is_unanswered {
            self.session.uncertain.push(UncertainEffect::issued("$", &call.label));
        }
        self.result(effect, call, entry.connector.as_ref(), answer?)
    }

    /// Calls the connector once. `None` means that an interlock got in the way, and that the call is to be made again.
    ///
    /// The wait for an interlock is outside the call, which may hold up the link that its sensor is read by.
    async fn call_once(
        &mut self,
        call: &Call,
        command: &Arc<LastCommand>,
        window: Window<'_>,
        is_unanswered: &mut bool,
    ) -> Result<Option<Answer>, Halt> {
        let (run, resumer, actuator) = (self.session.run, self.session.resumer, &command.actuator);
        resumer.resume(Needs { replaces: Some((actuator.id(), &command.tool)), max_blind: None }).await?;
        let answer_by = || window.closes_in_real_time().expect("a call always has a timeout");
        let gate = CommandGate::new(run, actuator, CommandSpec { answer_by: answer_by(), ..command.spec });
        let request = connector::Call { gate: Some(&gate), ..self.request(call, command.args.clone()) };
        // An actuator that takes no stop carries its command out, whatever happens to the run.
        let goes_on = || gate.was_sent() && actuator.keeps_on_abort();
        let answer = {
            let mut work = pin!(command.connector.call(request));
            match window.unless_suspended(&call.label, work.as_mut()).await {
                // It must not reach the device during the trip, and nobody knows whether it has.
                Ok(None) if goes_on() && command.connector.may_send_late() => {
                    run.suspension().into_iter().for_each(|trip| run.fail_resumption(trip));
                    Err(Halt::Cut)
                }
                Ok(None) if goes_on() => window.finish(&call.label, work).await.map(Some),
                answer => answer,
            }
        };
        if gate.was_sent() {
            self.session.armed = true;
            resumer.remember(command);
            *is_unanswered = !matches!(answer, Ok(Some(Ok(_) | Err(ConnectorError::Rejected(_)))));
        }
        let Some(answer) = answer? else { return Ok(None) };
        if gate.was_sent() && answer.is_ok() && run.answered(actuator) {
            return Ok(Some(answer));
        }
        if run.suspension().is_some() && !goes_on() {
            return Ok(None);
        }
        // The safety thread's stop at `answer_by` can end the call before the window's own timer has fired.
        if gate.was_sent() && (answer.is_ok() || run.safety().now() >= answer_by()) {
            return Err(window.expiry(&call.label));
        }
        match gate.refusal() {
            Some(Refusal::Unread) => window.wait(&call.label, run.until_read(actuator)).await.map(|()| None),
            Some(refusal) => Err(refused(call, refusal)),
            None => Ok(Some(answer)),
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
        let Callee::Tool(Entry { connector, actuator: None, is_device: true, .. }) =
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
