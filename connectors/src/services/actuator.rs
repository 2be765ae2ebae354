//! A service as an actuator's transport. Each request goes its own way, and its answer names it.
//!
//! A stop never waits for a command (S4), so over HTTP it can overtake one. A command that has not left is then recalled,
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

use super::service::{FarEnd, Flight, Invocation, Lane};
use crate::device::link::LinkError;
use crate::device::tap::spell_out;
use crate::device::{
    Awaits, Connection, Delivery, Event, Opened, Outgoing, Party, Protocol, Rules, Ticket, Transport,
};
use crate::entry::config::Pattern;

/// How long past its budget a stop's answer is still of use, to clear a fault. Also bounds a keepalive.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct ServiceActuator {
    pub far_end: FarEnd,
    pub stop: Invocation,
    pub stop_budget: Duration,
    pub keepalive: Option<Invocation>,
    pub fault: Option<Pattern>,
    /// Added to each epoch, so that no stop of a later process makes a late command of this one current again.
    pub first_epoch: u64,
}

/// A call, and the runtime and the memory of its caller. A read is made there, so that a long answer delays no stop.
pub(super) struct Body(pub Invocation, pub Handle, pub Borrower);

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
    type Connection = Requests;

    fn rules(&self) -> Rules<Self> {
        Rules {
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
        self.far_end.service.connect().await.map_err(|error| LinkError::Unreachable(error.to_string()))?;
        let (flights, calls, epoch, recall) = Default::default();
        Ok(Opened {
            connection: Requests { actuator: self.clone(), flights, calls, epoch, recall },
            writer: None,
            guard_copy: None,
        })
    }
}

/// The requests that are in flight on one link.
pub(super) struct Requests {
    actuator: ServiceActuator,
    flights: FuturesUnordered<BoxFuture<'static, Option<Event<ServiceActuator>>>>,
    /// Drops the requests of each call.
    calls: HashMap<Ticket, CancellationToken>,
    /// That of the last stop.
    epoch: Epoch,
    /// Recalls every command and keepalive that has been sent since the last stop.
    recall: CancellationToken,
}

async fn exchange_within(
    far_end: &FarEnd,
    limit: Duration,
    invocation: &Invocation,
    flight: &Flight,
) -> Result<Value, ConnectorError> {
    let answer = timeout(limit, far_end.exchange(invocation, flight)).await;
    answer.map_err(|_| ConnectorError::Unanswered(format!("no answer within {limit:?}")))?
}

impl Connection<ServiceActuator> for Requests {
    async fn read(&mut self, events: &mut Vec<Event<ServiceActuator>>) -> Result<(), LinkError> {
        // The loss comes first, or the requests that it fails would pass for a device that refuses them.
        let event = tokio::select! {
            biased;
            reason = self.actuator.far_end.service.lost() => return Err(LinkError::Unreachable(reason)),
            Some(event) = self.flights.next() => event,
        };
        if let Some(Event::Answer(party, answer)) = &event {
            if let Party::Call(ticket) = party {
                // This drops a repeat that is still in flight.
                self.cancel(*ticket);
            }
            let fault = self.actuator.fault.as_ref().and_then(|fault| {
                let text = answer
                    .as_ref()
                    .map_or_else(ToString::to_string, |it| it.iter().map(Value::to_string).collect());
                fault.is_match(&text).then(|| super::quote(&spell_out(text.as_bytes())))
            });
            events.extend(
                fault.map(|words| Event::Fault { words: format!("the device said {words}"), position: 0 }),
            );
        }
        events.extend(event);
        Ok(())
    }

    fn send(&mut self, message: &Outgoing<ServiceActuator>) -> Option<u64> {
        let ServiceActuator { far_end, stop, stop_budget, keepalive, first_epoch, .. } =
            self.actuator.clone();
        let party = message.party();
        let answered = move |answer: Result<Value, _>| Event::Answer(party, answer.map(Some));
        let request = match message {
            Outgoing::Call(ticket, request, grant) => {
                let (invocation, wanted) =
                    (request.body.0.clone(), self.calls.entry(*ticket).or_default().clone());
                let flight = grant.map_or_else(Flight::call, |grant| {
                    Flight::new(Lane::Command, Some(first_epoch + grant.epoch.0), self.recall.clone())
                });
                let arrived = flight.arrived.clone();
                let exchange = async move {
                    let _ends = flight.arrived.clone().drop_guard();
                    wanted.run_until_cancelled(far_end.exchange(&invocation, &flight)).await.map(answered)
                };
                if grant.is_none() {
                    let Body(_, runtime, memory) = &request.body;
                    AbortOnDropHandle::new(runtime.spawn(memory.clone().scope(exchange)))
                        .map(|it| it.ok().flatten())
                        .boxed()
                } else {
                    self.flights
                        .push(arrived.cancelled_owned().map(move |()| Some(Event::Delivered(party))).boxed());
                    exchange.boxed()
                }
            }
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => {
                self.epoch = *epoch;
                std::mem::take(&mut self.recall).cancel();
                let flight = Flight::new(Lane::Stop, Some(first_epoch + epoch.0), CancellationToken::new());
                Box::pin(async move {
                    let (began, send) = (Instant::now(), || {
                        exchange_within(&far_end, stop_budget + ANSWER_TIMEOUT, &stop, &flight)
                    });
                    Some(answered(match send().await {
                        // The connection that was kept for the stop may have been closed a moment ago.
                        Err(ConnectorError::Unanswered(_)) if began.elapsed() < stop_budget => send().await,
                        answer => answer,
                    }))
                })
            }
            Outgoing::Keepalive(_) => {
                let flight =
                    Flight::new(Lane::Command, Some(first_epoch + self.epoch.0), self.recall.clone());
                Box::pin(async move {
                    let keepalive = keepalive?;
                    let feeding = exchange_within(&far_end, ANSWER_TIMEOUT, &keepalive, &flight);
                    let answer = flight
                        .recall
                        .run_until_cancelled(feeding)
                        .await
                        .filter(|_| !flight.recall.is_cancelled());
                    Some(answer.map_or(Event::Delivered(party), answered))
                })
            }
        };
        self.flights.push(request);
        Some(0)
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.calls.remove(&ticket).iter().for_each(CancellationToken::cancel);
    }
}
