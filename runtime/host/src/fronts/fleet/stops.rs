//! The orders that stop: the e-stop, cancels and the pause. Each is acted on where it is read, and waits on nothing
//! (S4). Its answer follows once the actuators have had their time (S14).
//!
//! A desk repeats these orders under one `order_id`. A repeat is answered again, and stops nothing a second time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Deserialize;
use skillrt_connectors::mqtt::Received;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::inbox::{self, id_of, malformed, rejection};
use super::messages::{Answer, Refusal};
use super::topics::Order;
use super::{Fleet, VIA};
use crate::diagnostics::status::{ActuatorState, ActuatorStatus};
use crate::fronts::Host;
use crate::runs::RunStatus;

/// How long the answer to an e-stop or a pause waits for the disk.
const LATCH_TIMEOUT: Duration = Duration::from_secs(1);
/// How many orders are remembered, and how many may await their answers. Past that, an order is only obeyed.
pub(super) const MOST_ORDERS: usize = 64;
/// A longer payload is not searched for the keys of [`Tags`].
const LONGEST_TAGGED: usize = 1024;

/// Which runs to cancel.
#[derive(Clone, Debug)]
pub(super) enum Cancel {
    Run(String),
    Event(String),
    /// Those that the fleet started.
    Fleet,
    All,
}

impl Cancel {
    pub(super) fn read(payload: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Payload {
            run_id: Option<String>,
            id: Option<String>,
            all: Option<bool>,
        }
        match inbox::parse(payload)? {
            Payload { run_id: Some(run_id), .. } => Ok(Self::Run(run_id)),
            Payload { id: Some(id), .. } => Ok(Self::Event(id)),
            Payload { all: Some(true), .. } => Ok(Self::All),
            _ => Err(malformed("a cancel has a `run_id`, an `id` or `\"all\": true`")),
        }
    }

    /// Whether it is meant for an event from the fleet that has no run yet.
    pub(super) fn names_event(&self, id: Option<&str>) -> bool {
        match self {
            Self::Run(_) => false,
            Self::Event(named) => id == Some(named),
            Self::Fleet | Self::All => true,
        }
    }

    fn names_run(&self, run: &RunStatus) -> bool {
        match self {
            Self::Run(run_id) => run.has_id(run_id),
            Self::Event(_) => self.names_event(run.event_id.as_deref()),
            Self::Fleet => run.via.as_deref() == Some(VIA),
            Self::All => true,
        }
    }
}

/// The optional keys of an order. A fault in them never keeps it from being obeyed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tags {
    order_id: Option<String>,
    /// With `"all": true`, it also stops the actuators that no run has armed.
    stop: bool,
}

impl Tags {
    fn of(message: &Received) -> Self {
        let payload = message.payload.as_deref().ok().filter(|payload| payload.len() <= LONGEST_TAGGED);
        payload.and_then(|payload| serde_json::from_slice(payload).ok()).unwrap_or_default()
    }
}

/// An e-stop that has been engaged, and awaits its latch and its answer.
pub(super) struct Estop {
    order_id: Option<String>,
    is_repeat: bool,
}

/// Any payload engages it, even a retained or an oversized one. An empty one only clears what was retained.
pub(super) fn estop_handler(host: Host, engaged: mpsc::Sender<Estop>) -> impl FnMut(&Received) {
    let mut last = None;
    move |message| {
        if message.payload.as_ref().is_ok_and(|payload| payload.is_empty()) {
            return;
        }
        let order_id = Tags::of(message).order_id;
        let is_repeat = order_id.is_some() && order_id == last && host.safety.status().estop;
        if !is_repeat {
            host.operator.engage_estop();
        }
        // If this one's follow-up is dropped, its next repeat must not pass for latched.
        last = engaged.try_send(Estop { order_id: order_id.clone(), is_repeat }).ok().and(order_id);
    }
}

/// Latches and answers each e-stop. However many come, one write of the latch is under way at a time.
pub(super) async fn follow_up_estops(host: Host, fleet: Arc<Fleet>, mut engaged: mpsc::Receiver<Estop>) {
    let (mut batch, mut stalled, mut is_latched) = (Vec::new(), None, false);
    while engaged.recv_many(&mut batch, MOST_ORDERS).await > 0 {
        if !is_latched || batch.iter().any(|estop| !estop.is_repeat) {
            let unfinished = stalled.take().and_then(|mut write| {
                let write_ended: Option<std::io::Result<()>> = FutureExt::now_or_never(&mut write);
                write_ended.is_none().then_some(write)
            });
            let mut write = unfinished.unwrap_or_else(|| Box::pin(host.operator.latch_estop()));
            host.operator.until_stopped().await;
            let written = timeout(LATCH_TIMEOUT, &mut write).await;
            is_latched = matches!(written, Ok(Ok(())));
            stalled = written.is_err().then_some(write);
        }
        batch.dedup_by(|one, other| one.order_id == other.order_id);
        let answer =
            Answer { latched: Some(is_latched), ..with_halts(fleet.answer(Order::Estop), &host, |_| true) };
        for Estop { order_id, .. } in batch.drain(..) {
            fleet.outgoing.answer(&Answer { order_id, ..answer.clone() });
        }
    }
}

/// Obeys cancels and pauses.
pub(super) struct Stops {
    host: Host,
    fleet: Arc<Fleet>,
    /// The last cancels by their `order_id`, with the runs that each found.
    cancels: VecDeque<(String, Vec<String>)>,
    unanswered: Arc<Semaphore>,
}

impl Stops {
    pub(super) fn new(host: Host, fleet: Arc<Fleet>) -> Self {
        Self { host, fleet, cancels: VecDeque::new(), unanswered: Arc::new(Semaphore::new(MOST_ORDERS)) }
    }

    pub(super) fn cancel(&mut self, message: &Received) {
        let cancel = match inbox::payload_of(message).and_then(Cancel::read) {
            Ok(cancel) => cancel,
            Err(refusal) => return self.fleet.outgoing.reply(&rejection(message, id_of(message), refusal)),
        };
        let (Tags { order_id, stop }, host) = (Tags::of(message), self.host.clone());
        let id = match &cancel {
            Cancel::Run(id) | Cancel::Event(id) => Some(id.clone()),
            Cancel::Fleet | Cancel::All => None,
        };
        let (is_for_all, is_stop) = (id.is_none(), id.is_none() && stop);
        let earlier = self.cancels.iter().find(|(earlier, _)| Some(earlier) == order_id.as_ref());
        let runs = earlier.map(|(_, runs)| runs.clone()).unwrap_or_else(|| {
            let runs = self.fleet.cancel(&host, &cancel);
            if is_stop {
                host.safety.stop_all();
            }
            self.cancels.truncate(MOST_ORDERS - 1);
            order_id.iter().for_each(|order_id| self.cancels.push_front((order_id.clone(), runs.clone())));
            runs
        });
        let answer = Answer { id, order_id, ..self.fleet.answer(Order::Cancel) };
        self.answer_later(async move {
            match is_stop {
                true => host.operator.until_stopped().await,
                false => host.runs.until_ended(&runs).await,
            }
            if is_for_all && !is_stop {
                host.safety.settled().await;
            }
            // A cancel does not speak for what other runs move.
            let is_concerned = |actuator: &ActuatorStatus| match actuator.state {
                _ if is_stop || actuator.owner.as_ref().is_some_and(|owner| runs.contains(owner)) => true,
                ActuatorState::Stopped | ActuatorState::Kept | ActuatorState::Faulted => true,
                ActuatorState::Armed => false,
                _ => is_for_all || actuator.has_late_command,
            };
            let answer =
                if is_for_all || !runs.is_empty() { with_halts(answer, &host, is_concerned) } else { answer };
            Answer { cancelled: Some(runs), ..answer }
        });
    }

    pub(super) fn pause(&self, message: &Received) {
        if let Err(refusal) = inbox::payload_of(message) {
            return self.fleet.outgoing.reply(&rejection(message, None, refusal));
        }
        if self.host.runs.is_paused() && self.unanswered.available_permits() == 0 {
            return;
        }
        let answer = Answer { order_id: Tags::of(message).order_id, ..self.fleet.answer(Order::Pause) };
        let host = self.host.clone();
        let mut pause =
            Box::pin(futures_util::future::maybe_done(async move { host.operator.pause().await }));
        // The first poll holds the triggers, so that no event behind this order runs.
        let _ = pause.as_mut().now_or_never();
        self.answer_later(async move {
            let _ = timeout(LATCH_TIMEOUT, pause.as_mut()).await;
            Answer { latched: Some(matches!(pause.as_mut().take_output(), Some(Ok(())))), ..answer }
        });
    }

    fn answer_later(&self, answer: impl Future<Output = Answer> + Send + 'static) {
        let Ok(place) = Arc::clone(&self.unanswered).try_acquire_owned() else { return };
        let fleet = Arc::clone(&self.fleet);
        self.host.tasks.spawn_on_links(async move {
            let answer = answer.await;
            fleet.outgoing.answer(&answer);
            drop(place);
        });
    }
}

impl Fleet {
    /// Returns the runs that it found.
    pub(super) fn cancel(&self, host: &Host, cancel: &Cancel) -> Vec<String> {
        // In this order, an event that is being admitted is caught here or by the intake.
        self.inbox.withdraw(cancel.clone());
        match cancel {
            Cancel::All => host.runs.cancel_all(),
            _ => host.runs.cancel_where(|run| cancel.names_run(run)),
        }
    }
}

/// Adds what is known now of each actuator that is `wanted`.
fn with_halts(answer: Answer, host: &Host, wanted: impl Fn(&ActuatorStatus) -> bool) -> Answer {
    let connectors = host.status().connectors.into_iter();
    let actuators = connectors.filter_map(|each| Some((each.name, each.actuator.filter(&wanted)?)));
    let (kept, halted): (Vec<_>, Vec<_>) = actuators.partition(|(_, actuator)| actuator.keeps_on_abort);
    Answer {
        actuators: Some(halted.into_iter().map(|(name, actuator)| (name, actuator.into())).collect()),
        kept: kept.into_iter().map(|(name, _)| name).collect(),
        ..answer
    }
}
