//! The task that owns the robot's connection to the broker. It runs at real-time priority, so that an e-stop waits
//! behind no ordinary work (S4).
//!
//! It only moves packets, engages the e-stop, and passes an event straight to the intake when that overtakes nothing.
//! Everything else crosses to `link` by queues that take no lock.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use skillrt_connectors::mqtt::{Delivery, Error, Event, Message, Received, Session};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use super::inbox::bytes_of;
use super::suspension::SuspensionDetector;
use super::topics::Order;
use crate::home::duty::{BURST, Duty};

/// How much may wait for `link`, in each of two queues.
const QUEUE_BYTES: usize = 4 << 20;
const QUEUED_PUBLISHES: usize = 16;

/// A message from the broker.
pub(super) struct Incoming {
    pub message: Received,
    /// What its topic is for, unless it is none of the fleet's orders.
    pub order: Option<Order>,
    /// The earliest time at which it may have come.
    pub since: Instant,
    /// How many events, deploys and pings were dropped just before it, because the queue was full.
    pub dropped: usize,
    /// Keep it until the message has been acted on. Until then, no later message can pass it.
    pub room: OwnedSemaphorePermit,
}

/// Takes a message, with its [`Incoming::order`] and [`Incoming::since`], or gives it back to be queued.
pub(super) trait Shortcut:
    FnMut(Received, Option<Order>, Instant) -> Option<Received> + Send + 'static
{
}

impl<F: FnMut(Received, Option<Order>, Instant) -> Option<Received> + Send + 'static> Shortcut for F {}

/// A message for the broker, and who hears what became of it.
pub(super) type Publish = (Message, Option<oneshot::Sender<Delivery>>);

/// `link`'s end of the task.
pub(super) struct Socket {
    /// Ends when the connection does.
    pub incoming: mpsc::UnboundedReceiver<Incoming>,
    /// Dropping it ends the connection in good order, once all is sent.
    pub outgoing: mpsc::Sender<Publish>,
    /// Fails with the reason why the connection was lost.
    pub task: JoinHandle<Result<(), Error>>,
}

impl Socket {
    /// `on_estop` and `shortcut` are called on `runtime`'s thread, so they must not wait.
    ///
    /// `shortcut` is offered a message only if all earlier ones have been acted on (S12).
    pub(super) fn spawn(
        runtime: &Handle,
        mut session: Session,
        orders: HashMap<String, Order>,
        mut pulse: SuspensionDetector,
        mut on_estop: impl FnMut(&Received) + Send + 'static,
        mut shortcut: impl Shortcut,
    ) -> Self {
        let (heard, incoming) = mpsc::unbounded_channel();
        let (outgoing, mut publishes) = mpsc::channel::<Publish>(QUEUED_PUBLISHES);
        let [stops, others] = [QUEUE_BYTES; 2].map(|bytes| Arc::new(Semaphore::new(bytes)));
        let serve = async move {
            let (mut receipts, mut dropped) = (HashMap::new(), 0);
            let mut beats = tokio::time::interval(pulse.period);
            beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                let event = tokio::select! {
                    event = session.next() => event?,
                    publish = publishes.recv(), if session.has_room() => {
                        let Some((message, receipt)) = publish else { break };
                        match (session.publish(&message), receipt) {
                            (Ok(id), Some(receipt)) => drop(receipts.insert(id, receipt)),
                            (Err(why), Some(receipt)) => drop(receipt.send(Delivery::Refused(why.to_string()))),
                            (_, None) => {}
                        }
                        continue;
                    }
                    _ = beats.tick() => {
                        pulse.beat(Instant::now());
                        continue;
                    }
                };
                let message = match event {
                    Event::Message(message) => message,
                    Event::Acknowledged(id, delivery) => {
                        receipts.remove(&id).map(|receipt| receipt.send(delivery));
                        continue;
                    }
                };
                let (order, since) = (orders.get(&message.topic).copied(), pulse.beat(Instant::now()));
                if order == Some(Order::Estop) {
                    on_estop(&message);
                    continue;
                }
                let is_next = dropped == 0
                    && [&stops, &others].iter().all(|queue| queue.available_permits() == QUEUE_BYTES);
                let Some(message) = (if is_next { shortcut(message, order, since) } else { Some(message) })
                else {
                    continue;
                };
                let bytes = bytes_of(&message).min(QUEUE_BYTES) as u32;
                let room = match order {
                    // These are never refused for load, and no flood of events takes their room.
                    Some(Order::Cancel | Order::Pause) => {
                        Arc::clone(&stops).acquire_many_owned(bytes).await.ok()
                    }
                    _ => Arc::clone(&others).try_acquire_many_owned(bytes).ok(),
                };
                match room {
                    Some(room) => {
                        let dropped = std::mem::take(&mut dropped);
                        let _ = heard.send(Incoming { message, order, since, dropped, room });
                    }
                    None => dropped += 1,
                }
            }
            session.disconnect().await;
            Ok(())
        };
        Self { incoming, outgoing, task: runtime.spawn(throttled(serve)) }
    }
}

/// Gives `work` half of its thread's time at most, so that no flood starves what has a lower priority.
///
/// tokio's budget ends each poll after some tens of messages, and the rests fall between polls.
async fn throttled<T>(work: impl Future<Output = T>) -> T {
    let (mut work, mut duty) = (std::pin::pin!(work), Duty::one_in(2, Instant::now()));
    loop {
        let step = poll_fn(|context| {
            let began = Instant::now();
            match work.as_mut().poll(context) {
                Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
                Poll::Pending => rest_after(&mut duty, began, Instant::now())
                    .map_or(Poll::Pending, |at| Poll::Ready(Err(at))),
            }
        });
        match step.await {
            Ok(outcome) => return outcome,
            Err(rested_at) => tokio::time::sleep_until(rested_at.into()).await,
        }
    }
}

/// A poll that was preempted looks long, so it counts as two bursts at most.
fn rest_after(duty: &mut Duty, began: Instant, ended: Instant) -> Option<Instant> {
    duty.worked((ended - began).min(BURST * 2), ended)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use skillrt_connectors::mqtt::Hello;
    use tokio::runtime::{Builder, Runtime};

    use super::*;
    use crate::fronts::fleet::FleetSettings;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// A socket whose topics are `e` for events, `c` for cancels and `s` for the e-stop.
    struct Connected {
        socket: Socket,
        broker: TcpStream,
        estops: std::sync::mpsc::Receiver<()>,
        _real_time: Runtime,
    }

    impl Connected {
        fn new(shortcut: impl Shortcut) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("mqtt://{}", listener.local_addr().unwrap()).try_into().unwrap();
            let far_end = std::thread::spawn(move || {
                let (mut far_end, _) = listener.accept().unwrap();
                far_end.write_all(&[0x20, 3, 0, 0, 0]).unwrap();
                far_end
            });
            let ordinary = Builder::new_current_thread().enable_all().build().unwrap();
            let real_time = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
            let (keep_alive, subscriptions) = (PATIENCE, Vec::new());
            let hello =
                Hello { client_id: "r1".into(), will: None, keep_alive, subscriptions, largest_payload: 100 };
            let broker = FleetSettings::at(&url).broker("".as_ref()).unwrap();
            let session = ordinary.block_on(broker.connect(real_time.handle(), &hello)).unwrap();

            let orders = [("e", Order::Event), ("c", Order::Cancel), ("s", Order::Estop)];
            let orders = orders.map(|(topic, order)| (topic.to_owned(), order)).into();
            let (pulse, (engaged, estops)) =
                (SuspensionDetector::new(keep_alive, Instant::now()), std::sync::mpsc::channel());
            let on_estop = move |_: &Received| engaged.send(()).unwrap();
            let socket = Socket::spawn(real_time.handle(), session, orders, pulse, on_estop, shortcut);
            Self { socket, broker: far_end.join().unwrap(), estops, _real_time: real_time }
        }

        /// Sends a message on each of `topics`, and then the e-stop. Returns what waits for `link` once that is heard.
        fn deliver(&mut self, topics: &str) -> Vec<Incoming> {
            let packets = topics.bytes().chain(*b"s").flat_map(|topic| [0x30, 5, 0, 1, topic, 0, b'x']);
            self.broker.write_all(&Vec::from_iter(packets)).unwrap();
            self.estops.recv_timeout(PATIENCE).unwrap();
            std::iter::from_fn(|| self.socket.incoming.try_recv().ok()).collect()
        }
    }

    #[test]
    fn s12_an_event_takes_the_shortcut_only_if_it_overtakes_nothing() {
        let mut connected =
            Connected::new(|message, order, _| (order != Some(Order::Event)).then_some(message));
        let topics = |waiting: &[Incoming]| String::from_iter(waiting.iter().map(|it| &*it.message.topic));
        let mut in_hand = connected.deliver("eece");
        assert_eq!(topics(&in_hand), "ce");
        in_hand.remove(0);
        assert_eq!(topics(&connected.deliver("e")), "e");
        drop(in_hand);
        assert_eq!(topics(&connected.deliver("e")), "");
    }

    #[test]
    fn s4_the_estop_is_heard_behind_a_flood_while_no_ordinary_thread_runs() {
        const FLOOD: usize = 20_000;
        let waiting = Connected::new(|message, _, _| Some(message)).deliver(&("e".repeat(FLOOD) + "c"));
        let (cancel, events) = waiting.split_last().unwrap();
        assert_eq!((cancel.order, events.len() + cancel.dropped), (Some(Order::Cancel), FLOOD));
        assert!(events.len() <= QUEUE_BYTES / 1024);
    }

    #[test]
    fn s4_a_poll_that_was_preempted_costs_the_estop_no_long_rest() {
        let began = Instant::now();
        let ended = began + Duration::from_millis(80);
        assert_eq!(rest_after(&mut Duty::one_in(2, began), began, ended), Some(ended + BURST * 2));
    }
}
