//! The robot's link to the broker. It runs on the links runtime, and waits for nothing but the network.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use skillrt_connectors::LinkState;
use skillrt_connectors::mqtt::{Delivery, Hello, Message, Qos, Received, Session};
use tokio::sync::{mpsc, oneshot};

use super::clash::Clash;
use super::inbox::{Purpose, Queued, id_of, rejection};
use super::messages::{Presence, Refusal, RobotStatus, encode};
use super::outgoing::{Destination, Outbound};
use super::queries::Queries;
use super::settings::OnBrokerLoss;
use super::socket::{Incoming, Publish, Shortcut, Socket};
use super::stops::{Cancel, Estop, Stops, estop_handler};
use super::suspension::SuspensionDetector;
use super::topics::{Feed, Order, Target};
use super::{Fleet, addresses};
use crate::fronts::Host;
use crate::home::lock;

const FIRST_RETRY: Duration = Duration::from_millis(250);
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A connection that ends sooner counts as a failed attempt, as when two robots share an id and oust each other.
const STEADY: Duration = Duration::from_secs(5);

/// Connects, again and again, until the fleet is closed.
pub(super) async fn keep_open(host: Host, fleet: Arc<Fleet>, estops: mpsc::Sender<Estop>) {
    let (hello, mut backoff) = (fleet.hello(&host), Backoff::default());
    let stops = Stops::new(host.clone(), Arc::clone(&fleet));
    let mut link = Link {
        host: &host,
        fleet: &fleet,
        stops,
        estops,
        queries: Queries::start(&host, &fleet),
        clash: Clash::default(),
        status_topic: fleet.settings.topic_prefix.feed(&fleet.robot, Feed::Status),
        status: None,
        receipt: None,
    };
    let connect = || fleet.broker.connect(&host.tasks.real_time, &hello);
    while let Some(connected) = fleet.closing.run_until_cancelled(connect()).await {
        let since = Instant::now();
        let reason = match connected {
            Ok(session) => match link.serve(session).await {
                Ok(()) => break,
                Err(reason) => link.lost(&reason),
            },
            Err(reason) => reason.to_string(),
        };
        if fleet.state.send_replace(LinkState::Down(reason.clone())) != LinkState::Down(reason.clone()) {
            tracing::warn!("the fleet link is down: {reason}");
        }
        if since.elapsed() > STEADY {
            backoff = Backoff::default();
        }
        fleet.closing.run_until_cancelled(tokio::time::sleep(backoff.next())).await;
    }
    fleet.state.send_replace(LinkState::Idle);
}

/// The pauses between attempts. They are spread widely, so that a fleet does not come back all at once.
#[derive(Default)]
pub(super) struct Backoff {
    longest: Duration,
}

impl Backoff {
    pub(super) fn next(&mut self) -> Duration {
        self.longest = (self.longest * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
        self.longest.mul_f32(0.2 + 0.8 * fastrand::f32())
    }
}

impl Fleet {
    fn order_topics(&self) -> HashMap<String, Order> {
        let groups = self.settings.groups().into_iter().map(Target::Group);
        let prefix = &self.settings.topic_prefix;
        let topics_of = |target| Order::ALL.map(|order| (prefix.order(&target, order), order));
        groups.chain([Target::Robot(self.robot.clone())]).flat_map(topics_of).collect()
    }

    /// Only stops are taken at QoS 1. A clean session redelivers nothing, so for events QoS 1 would buy only the
    /// broker's window of unacknowledged messages, behind which a flood would keep an e-stop waiting.
    fn hello(&self, host: &Host) -> Hello {
        let orders = self.order_topics().into_iter().filter_map(|(topic, order)| match order {
            Order::Estop | Order::Cancel => Some((topic, Qos::AtLeastOnce)),
            Order::Event | Order::Deploy | Order::Ping => Some((topic, Qos::AtMostOnce)),
            // A broker whose ACL has no line for these must not cost the robot its link.
            Order::Pause | Order::Query => None,
        });
        let plant =
            self.settings.plant_filters().into_iter().map(|filter| (filter.to_owned(), Qos::AtMostOnce));
        Hello {
            client_id: self.settings.topic_prefix.client_id(&self.robot),
            will: Some(self.status_message(&self.status_of(host, Presence::Lost))),
            keep_alive: self.settings.ping(),
            subscriptions: orders.chain(plant).collect(),
            largest_payload: host.settings().limits.fleet_message_bytes,
        }
    }

    fn status_of(&self, host: &Host, state: Presence) -> RobotStatus {
        let is_known = state != Presence::Lost;
        // The last status stays with the broker, and must not go on saying that an interlock is clear.
        let interlocks = if state == Presence::Online { host.status().interlocks } else { Vec::new() };
        RobotStatus {
            state,
            interlocks: interlocks.into_iter().map(|it| (it.rule.name.clone(), it.into())).collect(),
            estop: is_known.then(|| host.safety.status().estop),
            paused: is_known.then(|| host.runs.is_paused()),
            groups: self.settings.groups(),
            skills: if is_known { self.skills.borrow().clone() } else { Default::default() },
            takes_releases: true,
            release: is_known.then(|| host.releases.status()),
            settings: is_known.then(|| host.status_source.files.status.borrow().clone()),
            runtime: env!("CARGO_PKG_VERSION").to_owned(),
            instance: Some(self.instance.clone()),
            ..RobotStatus::default()
        }
    }

    fn status_message(&self, status: &RobotStatus) -> Message {
        Message { retain: true, ..self.message(Feed::Status, encode(status)) }
    }

    fn message(&self, feed: Feed, payload: String) -> Message {
        Message::new(self.settings.topic_prefix.feed(&self.robot, feed), payload)
    }

    /// A full inbox gives the message back.
    fn take_in(
        &self,
        host: &Host,
        purpose: Purpose,
        message: Received,
        since: Instant,
    ) -> Result<(), Received> {
        self.inbox.push(Queued { purpose, message, since, arrival: host.runs.arrival() })
    }
}

/// What the intake is to do with a message. `None` if it is not for the intake.
fn purpose_of(message: &Received, order: Option<Order>, status_topic: &str) -> Option<Purpose> {
    match order {
        Some(Order::Event) => Some(Purpose::Event),
        Some(Order::Deploy) => Some(Purpose::Deploy),
        Some(Order::Estop | Order::Cancel | Order::Pause | Order::Ping | Order::Query) => None,
        None => (message.topic != status_topic && !message.retained).then_some(Purpose::Plant),
    }
}

struct Link<'a> {
    host: &'a Host,
    fleet: &'a Arc<Fleet>,
    stops: Stops,
    estops: mpsc::Sender<Estop>,
    queries: Queries,
    clash: Clash,
    status_topic: String,
    /// The status that was last published on this connection, and the broker's answer while that is awaited.
    status: Option<RobotStatus>,
    receipt: Option<oneshot::Receiver<Delivery>>,
}

impl Link<'_> {
    /// Returns when the fleet is closed, or with the reason why the connection is lost.
    async fn serve(&mut self, session: Session) -> Result<(), String> {
        let fleet = self.fleet;
        let Socket { mut incoming, outgoing, task } = self.open(session);
        let mut closed = std::pin::pin!(fleet.closing.cancelled());
        let (mut steady, mut is_steady) = (std::pin::pin!(tokio::time::sleep(STEADY)), false);
        loop {
            while let Ok(room) = outgoing.try_reserve() {
                let Some(publish) = self.next_publish() else { break };
                room.send(publish);
            }
            let is_full = outgoing.capacity() == 0;
            tokio::select! {
                heard = incoming.recv() => match heard {
                    Some(heard) => self.receive(heard),
                    None => break,
                },
                Ok(_) = outgoing.reserve(), if is_full => {}
                Some(delivery) = async { Some(self.receipt.as_mut()?.await) } => self.status_answered(delivery.ok()),
                () = fleet.outgoing.ready.notified() => {}
                () = &mut steady, if !is_steady => {
                    is_steady = true;
                    self.clash.steady();
                    self.note_clash();
                }
                () = &mut closed => {
                    let offline = fleet.status_message(&fleet.status_of(self.host, Presence::Offline));
                    let _ = outgoing.send((offline, None)).await;
                    break;
                }
            }
        }
        drop(outgoing);
        task.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    fn open(&mut self, mut session: Session) -> Socket {
        let (host, fleet, orders) = (self.host, self.fleet, self.fleet.order_topics());
        for (topic, order) in &orders {
            match order {
                Order::Pause => session.try_subscribe(topic.clone(), Qos::AtLeastOnce),
                Order::Query => session.try_subscribe(topic.clone(), Qos::AtMostOnce),
                _ => {}
            }
        }
        *lock(&fleet.connected_at) = Instant::now();
        if self.clash.should_look() {
            session.try_subscribe(self.status_topic.clone(), Qos::AtMostOnce);
        }
        tracing::info!("the fleet link is up: {} at {}", fleet.robot, fleet.broker.url());
        fleet.will_delay_ms.store(session.will_delay().as_millis() as u32, Ordering::Relaxed);
        fleet.state.send_replace(LinkState::Up);
        fleet.outgoing.forget_answers();
        (self.status, self.receipt) = (None, None);
        fleet.status_changed();
        let pulse = SuspensionDetector::new(host.settings().limits.start_delay, Instant::now());
        Socket::spawn(
            &host.tasks.real_time,
            session,
            orders,
            pulse,
            estop_handler(host.clone(), self.estops.clone()),
            self.shortcut(),
        )
    }

    /// Saves an event the hand-over to this thread. One that finds the inbox full is left for [`Self::receive`] to refuse.
    fn shortcut(&self) -> impl Shortcut + use<> {
        let (host, fleet, status_topic) =
            (self.host.clone(), Arc::clone(self.fleet), self.status_topic.clone());
        move |message: Received, order, since| match purpose_of(&message, order, &status_topic) {
            Some(purpose) => fleet.take_in(&host, purpose, message, since).err(),
            None => Some(message),
        }
    }

    /// Does what `onBrokerLoss` says, and returns the link's new state in words.
    fn lost(&mut self, reason: &str) -> String {
        if self.fleet.settings.on_broker_loss == OnBrokerLoss::Cancel {
            self.fleet.cancel(self.host, &Cancel::Fleet);
        }
        self.clash.connection_lost();
        format!("lost {}: {reason}", self.fleet.broker.url())
    }

    fn receive(&mut self, Incoming { message, order, since, dropped, room: _room }: Incoming) {
        let fleet = self.fleet;
        if dropped > 0 {
            tracing::warn!("{dropped} messages from the fleet were dropped, because too many were waiting");
        }
        let Some(purpose) = purpose_of(&message, order, &self.status_topic) else {
            return match order {
                Some(Order::Cancel) => self.stops.cancel(&message),
                Some(Order::Pause) => self.stops.pause(&message),
                Some(Order::Ping) => self.queries.ping(fleet.answer(Order::Ping)),
                Some(Order::Query) => self.queries.query(message),
                None if message.topic == self.status_topic => self.read_own_status(&message),
                // A plant keeps its state in retained messages, so these are no mistake to tell anyone of.
                _ => {}
            };
        };
        match fleet.take_in(self.host, purpose, message, since) {
            Err(message) if fleet.outgoing.has_room() => {
                let id = (purpose != Purpose::Plant).then(|| id_of(&message)).flatten();
                let refusal = Refusal::new("full", "too many messages are waiting on this robot");
                fleet.outgoing.reply(&rejection(&message, id, refusal));
            }
            _ => {}
        }
    }

    fn next_publish(&mut self) -> Option<Publish> {
        let fleet = self.fleet;
        if fleet.outgoing.take_status_change() {
            let status = RobotStatus {
                clash: self.clash.is_certain(),
                ..fleet.status_of(self.host, Presence::Online)
            };
            if self.status.as_ref() != Some(&status) {
                let (message, (receipt, answered)) = (fleet.status_message(&status), oneshot::channel());
                (self.status, self.receipt) = (Some(status), Some(answered));
                return Some((message, Some(receipt)));
            }
        }
        let Outbound { to, payload, receipt } = fleet.outgoing.take()?;
        let message = match to {
            Destination::Feed(feed) => fleet.message(feed, payload),
            Destination::Reply(address) => addresses::message(address, payload),
        };
        Some((message, receipt))
    }

    /// The connection is kept even if the status is refused, since a group's e-stop may still come through it.
    fn status_answered(&mut self, delivery: Option<Delivery>) {
        self.receipt = None;
        let Some(delivery) = delivery else { return };
        let refusal = if let Delivery::Refused(why) = delivery { Some(why) } else { None };
        let robot = &self.fleet.robot;
        let explain = |why| format!("the broker refuses it: {why}; do the credentials belong to {robot}?");
        self.host.faults.set("fleet status", refusal.map(explain));
    }

    fn read_own_status(&mut self, message: &Received) {
        let status = message.payload.as_ref().ok().and_then(|payload| serde_json::from_slice(payload).ok());
        if status.is_some_and(|status: RobotStatus| status.instance.as_ref() != Some(&self.fleet.instance)) {
            self.clash.sighted();
            self.note_clash();
        }
    }

    fn note_clash(&self) {
        let robot = &self.fleet.robot;
        let clash = format!("another robot has the same `robotId`, {robot}; give each robot its own");
        self.host.faults.set("fleet", self.clash.is_certain().then_some(clash));
        self.fleet.status_changed();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_spread_and_at_most_two_seconds_apart() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..200).map(|_| backoff.next()).collect();
        assert!(pauses[0] <= FIRST_RETRY && pauses.iter().all(|pause| *pause <= LONGEST_RETRY));
        let short = pauses.iter().filter(|pause| **pause < LONGEST_RETRY / 2).count();
        assert!((20..180).contains(&short), "{short} of 200 pauses are short");
    }
}
