//! A service as an actuator's transport. Each request goes its own way, and its answer names it.
//!
//! A stop never waits for a command (S4), so over HTTP it can overtake one. A command that has not left is then withdrawn,
//! and never leaves. The device layer deals with one that has. Every request also carries its epoch, so that the device
//! can refuse a command that comes late.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::Value;
use skillrt_contracts::connector::ConnectorError;
use skillrt_contracts::memory::Borrower;
use skillrt_safety::Epoch;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::service::{Dispatch, MonitoredService, RequestKind, ToolCall};
use crate::device::link::LinkError;
use crate::device::tap::escape;
use crate::device::{
    Awaits, CallId, Connection, Delivery, Event, Opened, Outgoing, Protocol, ReplyRules, Source, Transport,
};
use crate::entry::config::Pattern;

/// How long past its budget a stop's answer is still of use, to clear a fault. Also bounds a keepalive.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct ServiceActuator {
    pub remote: MonitoredService,
    /// Absent under `"onAbort": "keep"`.
    pub stop: Option<ToolCall>,
    pub stop_budget: Duration,
    pub keepalive: Option<ToolCall>,
    pub fault: Option<Pattern>,
    /// Added to each epoch, so that no stop of a later process makes a late command of this one current again.
    pub first_epoch: u64,
}

/// A call, and the runtime and the memory of its caller. A read is made there, so that a long answer delays no stop.
pub(super) struct Body(pub ToolCall, pub Handle, pub Borrower);

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.0.args == other.0.args
    }
}

impl Protocol for ServiceActuator {
    type Body = Body;
    type Message = Value;
    type Pattern = ();
}

impl Transport for ServiceActuator {
    type Connection = ServiceConnection;

    fn rules(&self) -> ReplyRules<Self> {
        ReplyRules {
            delivery: Delivery::Unordered,
            stop: Awaits::Label,
            keepalive: Awaits::Label,
            keepalive_timeout: Some(ANSWER_TIMEOUT),
            late_reply: None,
            acknowledgements: Vec::new(),
        }
    }

    /// Over HTTP a connection lasts for ever: an unreachable server is an unconfirmed stop.
    async fn connect(&self, _reader: &Handle) -> Result<Opened<Self>, LinkError> {
        self.remote.service.connect().await.map_err(|error| LinkError::Unreachable(error.to_string()))?;
        let (in_flight, calls, epoch, withdrawn) = Default::default();
        Ok(Opened {
            connection: ServiceConnection { actuator: self.clone(), in_flight, calls, epoch, withdrawn },
            writer: None,
            guard_copy: None,
        })
    }

    fn decode(&self, _tool: &str, answers: &[Value]) -> Result<Value, ConnectorError> {
        Ok(answers[0].clone())
    }
}

/// The requests that are in flight on one link.
pub(super) struct ServiceConnection {
    actuator: ServiceActuator,
    in_flight: FuturesUnordered<BoxFuture<'static, Option<Event<ServiceActuator>>>>,
    /// Drops the requests of each call.
    calls: HashMap<CallId, CancellationToken>,
    /// That of the last stop.
    epoch: Epoch,
    /// Withdraws every command and keepalive that has been sent since the last stop.
    withdrawn: CancellationToken,
}

async fn exchange_within(
    remote: &MonitoredService,
    limit: Duration,
    tool_call: &ToolCall,
    dispatch: &Dispatch,
) -> Result<Value, ConnectorError> {
    let answer = timeout(limit, remote.exchange(tool_call, dispatch)).await;
    answer.map_err(|_| ConnectorError::Unanswered(format!("no answer within {limit:?}")))?
}

impl Connection<ServiceActuator> for ServiceConnection {
    async fn read(&mut self, events: &mut Vec<Event<ServiceActuator>>) -> Result<(), LinkError> {
        // The loss comes first, or the requests that it fails would pass for a device that refuses them.
        let event = tokio::select! {
            biased;
            reason = self.actuator.remote.service.lost() => return Err(LinkError::Unreachable(reason)),
            Some(event) = self.in_flight.next() => event,
        };
        if let Some(Event::Answer(source, answer)) = &event {
            if let Source::Call(call_id) = source {
                // This drops a repeat that is still in flight.
                self.cancel(*call_id);
            }
            let fault = self.actuator.fault.as_ref().and_then(|fault| {
                let text = answer
                    .as_ref()
                    .map_or_else(ToString::to_string, |it| it.iter().map(Value::to_string).collect());
                fault.is_match(&text).then(|| super::quote(&escape(text.as_bytes())))
            });
            events.extend(
                fault.map(|text| Event::Fault { text: format!("the device said {text}"), position: 0 }),
            );
        }
        events.extend(event);
        Ok(())
    }

    fn send(&mut self, message: &Outgoing<ServiceActuator>) -> Option<u64> {
        let ServiceActuator { remote, stop, stop_budget, keepalive, first_epoch, .. } = self.actuator.clone();
        let source = message.source();
        let answered = move |answer: Result<Value, _>| Event::Answer(source, answer.map(Some));
        let request = match message {
            Outgoing::Call(call_id, request, grant) => {
                let (tool_call, wanted) =
                    (request.body.0.clone(), self.calls.entry(*call_id).or_default().clone());
                let dispatch = grant.map_or_else(Dispatch::call, |grant| {
                    Dispatch::new(
                        RequestKind::Command,
                        Some(first_epoch + grant.epoch.0),
                        self.withdrawn.clone(),
                    )
                });
                let arrived = dispatch.arrived.clone();
                let exchange = async move {
                    let _ends = dispatch.arrived.clone().drop_guard();
                    wanted.run_until_cancelled(remote.exchange(&tool_call, &dispatch)).await.map(answered)
                };
                if grant.is_none() {
                    let Body(_, runtime, memory) = &request.body;
                    AbortOnDropHandle::new(runtime.spawn(memory.clone().scope(exchange)))
                        .map(|it| it.ok().flatten())
                        .boxed()
                } else {
                    self.in_flight.push(
                        arrived.cancelled_owned().map(move |()| Some(Event::Delivered(source))).boxed(),
                    );
                    exchange.boxed()
                }
            }
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => {
                self.epoch = *epoch;
                std::mem::take(&mut self.withdrawn).cancel();
                let dispatch =
                    Dispatch::new(RequestKind::Stop, Some(first_epoch + epoch.0), CancellationToken::new());
                Box::pin(async move {
                    let stop = stop?;
                    let (began, send) = (Instant::now(), || {
                        exchange_within(&remote, stop_budget + ANSWER_TIMEOUT, &stop, &dispatch)
                    });
                    Some(answered(match send().await {
                        // The connection that was kept for the stop may have been closed a moment ago.
                        Err(ConnectorError::Unanswered(_)) if began.elapsed() < stop_budget => send().await,
                        answer => answer,
                    }))
                })
            }
            Outgoing::Keepalive(_) => {
                let dispatch = Dispatch::new(
                    RequestKind::Command,
                    Some(first_epoch + self.epoch.0),
                    self.withdrawn.clone(),
                );
                Box::pin(async move {
                    let keepalive = keepalive?;
                    let feeding = exchange_within(&remote, ANSWER_TIMEOUT, &keepalive, &dispatch);
                    let answer = dispatch
                        .withdrawn
                        .run_until_cancelled(feeding)
                        .await
                        .filter(|_| !dispatch.withdrawn.is_cancelled());
                    Some(answer.map_or(Event::Delivered(source), answered))
                })
            }
        };
        self.in_flight.push(request);
        Some(0)
    }

    fn cancel(&mut self, call_id: CallId) {
        self.calls.remove(&call_id).iter().for_each(CancellationToken::cancel);
    }
}
