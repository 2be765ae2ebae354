//! `$ connector.tool`: decides what kind of call it is, and makes those that arm nothing.

use std::time::Duration;

use skillrt_contracts::connector::{self, Args, Connector, ConnectorError, MAX_BLIND};
use skillrt_contracts::run::UncertainEffect;
use skillrt_lang::program::{Call, Effect, Formula, Value};
use skillrt_lang::{Builtin, parse_delay, parse_milliseconds};
use skillrt_safety::{Actuator, Cut};

use super::accept;
use super::builtin::{builtin_of, check_builtin, writes_state};
use super::wait::blind;
use super::wait_check::wait_of;
use crate::Setup;
use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR, TIMEOUT};
use crate::op_log::abridged;
use crate::registry::Entry;

/// What a `$` op reaches.
#[derive(Clone, Copy)]
pub(super) enum Callee<'a, 'c> {
    Clock,
    Math(&'c Formula),
    Stop(&'a Actuator),
    Tool(&'a Entry),
    Missing,
}

impl<'a, 'c> Callee<'a, 'c> {
    pub(super) fn of(call: &'c Call, setup: &'a Setup) -> Self {
        match setup.connectors.get(&call.connector) {
            Some(Entry { actuator: Some(actuator), .. }) if call.tool == "stop" => Self::Stop(actuator),
            Some(entry) => Self::Tool(entry),
            None => match builtin_of(call, setup) {
                Some(call) if call.builtin == Builtin::Clock => Self::Clock,
                Some(call) if let Some(formula) = &call.formula => Self::Math(formula),
                _ => Self::Missing,
            },
        }
    }
}

impl<'a> Frame<'_, 'a> {
    /// Makes the call. If its time runs out, the error quotes the device, since its reply may have fitted no pattern.
    pub(super) async fn call(&mut self, effect: &Effect, call: &Call) -> Result<Value, Halt> {
        let (setup, mut outcome) = (self.session.setup, self.dispatch(effect, call).await);
        let (Err(halt), Callee::Tool(entry)) = (&mut outcome, Callee::of(call, setup)) else {
            return outcome;
        };
        let heard = setup
            .environment
            .mask(&effect.secrets)
            .text(connector::quote_last_heard(entry.connector.as_ref()));
        match halt {
            _ if heard.is_empty() => {}
            Halt::Failed(failure) if failure.class == TIMEOUT || call.until.is_some() => {
                failure.message += &heard
            }
            Halt::Cut if self.session.run.cut() == Some(Cut::Deadline) => {
                let lack = if call.until.is_some() { "had not met its `until=`" } else { "had no answer" };
                *self.session.overtaken.get_or_insert_with(|| format!("`{}` {lack}", call.label)) += &heard;
            }
            _ => {}
        }
        outcome
    }

    async fn dispatch(&mut self, effect: &Effect, call: &Call) -> Result<Value, Halt> {
        check_builtin(call, self.session.setup).map_err(Failure::refused)?;
        let callee = Callee::of(call, self.session.setup);
        let entry = match callee {
            Callee::Clock => return self.sleep(effect, call).await,
            Callee::Math(formula) => return self.calculate(formula),
            Callee::Stop(actuator) => return self.stop(actuator).await,
            Callee::Tool(entry) => entry,
            Callee::Missing => {
                self.admit_call(effect, call, callee)?;
                self.evaluator().arguments(&call.arguments, |_| false)?;
                return Err(not_wired(call));
            }
        };
        if !entry.takes_urgent_calls {
            self.session.relax().await;
        }
        let connector = entry.connector.as_ref();
        let has_until = call.until.is_some();
        let began = has_until.then(tokio::time::Instant::now);
        // Some connectors learn which tools are read-only from the far end. Ask before refusing for want of that.
        let would_refuse = entry.actuator.is_some() && !(effect.may_mutate && self.place.authority.arm);
        if (has_until || would_refuse) && self.place.authority.effects && !connector.is_read_only(&call.tool)
        {
            let limit = connector.max_blind(&call.tool).unwrap_or(MAX_BLIND);
            let opening = self.unless_blind_for(limit, connector.open());
            let opened = self.window(&effect.timeout)?.wait(&call.label, opening).await;
            let opened = opened
                .and_then(|opened| opened.map_err(|limit| blind(call, limit)))
                .and_then(|opened| opened.map_err(|error| self.failure(effect, call, connector, error)));
            // A command must not get past the gates' refusal by way of a fallback, so only a read may fail here.
            if has_until || matches!(opened, Err(Halt::Cut | Halt::Abandoned)) {
                opened?;
            }
        }
        let read_only = connector.is_read_only(&call.tool);
        // Without the right to effects the link is not open, and the gates refuse the call.
        let until =
            if self.place.authority.effects { wait_of(call, entry).map_err(Failure::refused)? } else { None };
        if let Some(actuator) = entry.actuator.as_ref().filter(|_| !read_only) {
            self.await_first_readings().await?;
            return self.command(effect, call, entry, actuator).await;
        }
        self.admit_call(effect, call, callee)?;
        if let Some((until, began)) = until.zip(began) {
            if entry.takes_urgent_calls {
                self.session.hurry().await;
            }
            return Box::pin(self.wait(effect, call, entry, until, began)).await;
        }
        let args = self.arguments(effect, call, connector)?;
        let window = self.window(&effect.timeout)?;
        let answer = window.wait(&call.label, connector.call(self.request(call, args))).await;
        let answer = match &answer {
            _ if read_only => answer,
            // A device may have acted, and a write may still be stored, whatever a fallback then makes of the error (S14).
            Err(_) | Ok(Err(ConnectorError::Unanswered(_)))
                if entry.is_device || writes_state(call, self.session.setup) =>
            {
                self.session.uncertain.push(UncertainEffect::issued("$", &call.label));
                answer
            }
            _ => self.session.issued("$", &call.label, answer),
        };
        self.result(effect, call, connector, answer?)
    }

    /// What `connector` is sent, with secrets filled in. Call this last, after every gate.
    pub(super) fn arguments(
        &mut self,
        effect: &Effect,
        call: &Call,
        connector: &dyn Connector,
    ) -> Result<Args, Halt> {
        self.for_sink(effect, |sink| {
            sink.arguments(&call.arguments, |name| connector.takes_text(&call.tool, name))
        })
    }

    /// Every gate that stands before a `$` op. Waiting, computing and stopping are always allowed.
    pub(super) fn admit_call(
        &self,
        effect: &Effect,
        call: &Call,
        callee: Callee<'_, '_>,
    ) -> Result<(), Halt> {
        let mutates = match callee {
            Callee::Clock | Callee::Math(_) | Callee::Stop(_) => return Ok(()),
            _ if writes_state(call, self.session.setup) => self.check_may_write_state(call).map(|()| true)?,
            Callee::Tool(entry) if entry.connector.is_read_only(&call.tool) => false,
            Callee::Tool(Entry { actuator: Some(_), .. }) => true,
            Callee::Tool(_) | Callee::Missing => effect.is_mutation,
        };
        self.pass_gates(effect, mutates)?;
        if !self.session.request.mechanical
            && !self.session.setup.connectors.allows(&call.connector, &call.tool)
        {
            let message = format!("`{}` is not among the `allowed_tools` of `{}`", call.tool, call.connector);
            return Err(Failure::new(OP_ERROR, message)
                .cure("The operator can add it in connectors.json.")
                .refused());
        }
        Ok(())
    }

    pub(super) fn request<'c>(&self, call: &'c Call, args: Args) -> connector::Call<'c>
    where
        Self: 'c,
    {
        connector::Call { tool: &call.tool, args, author: self.place.author, gate: None }
    }

    /// Takes in what a connector answered, with secrets masked.
    pub(super) fn result(
        &self,
        effect: &Effect,
        call: &Call,
        connector: &dyn Connector,
        answer: Result<serde_json::Value, ConnectorError>,
    ) -> Result<Value, Halt> {
        let setup = self.session.setup;
        let json = answer.map_err(|error| self.failure(effect, call, connector, error))?;
        let json = setup.environment.mask(&effect.secrets).json(json);
        let is_observed = call.label != call.tool && builtin_of(call, setup).is_none();
        if let Some(observe) = setup.observer.as_ref().filter(|_| is_observed) {
            observe(&call.connector, &call.tool, &json);
        }
        accept(json, &call.label, setup.limits)
    }

    fn failure(
        &self,
        effect: &Effect,
        call: &Call,
        connector: &dyn Connector,
        error: ConnectorError,
    ) -> Halt {
        let class = match error {
            ConnectorError::Classed { class, .. } => class,
            _ => connector.error_class(),
        };
        let cause = self.session.setup.environment.mask(&effect.secrets).text(error.to_string());
        Failure::new(class, format!("`{}` failed: {}", call.label, abridged(&cause))).failed()
    }

    /// `$ clock.sleep`. It is its own limit, so no timeout but the op's own applies.
    async fn sleep(&mut self, effect: &Effect, call: &Call) -> Result<Value, Halt> {
        let [(name, given)] = call.arguments.as_slice() else { unreachable!("the call has been checked") };
        let given = self.evaluator().argument(given)?;
        let length = if name == "ms" { parse_milliseconds } else { parse_delay }(&given.text())
            .map_err(|error| Failure::new(OP_ERROR, format!("`{}`: {error}", call.label)).refused())?;
        let timeout = self.duration(&effect.timeout)?;
        self.sleep_for(&call.label, length, timeout).await?;
        let slept_ms = given.number().filter(|_| name == "ms").unwrap_or(length.as_nanos() as f64 / 1e6);
        Ok(Value::object([("slept_ms".to_owned(), Value::Number(slept_ms))]))
    }

    /// A run is urgent afterwards only if it moves something.
    pub(super) async fn sleep_for(
        &mut self,
        what: &str,
        length: Duration,
        timeout: Option<Duration>,
    ) -> Result<(), Halt> {
        let window = self.window_of(timeout)?;
        self.session.hurry().await;
        window.sleep(what, length).await
    }
}

fn not_wired(call: &Call) -> Halt {
    let cure = match call.label.as_str() {
        "llm" => "Set `substrate.local_model` in connectors.json.".into(),
        "data_read" | "data_write" => "Set `substrate.data_store` in connectors.json.".into(),
        bare if bare == call.tool => format!("Name the connector that has the tool: `$ CONNECTOR.{bare}`."),
        _ => format!("Add `{}` to connectors.json, or mend the name.", call.connector),
    };
    Failure::new("ConnectorNotFoundError", format!("no connector is named `{}`", call.connector))
        .cure(cure)
        .failed()
}
