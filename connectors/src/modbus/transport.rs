//! One entry's handle to its bus: it passes orders on, and turns their outcomes into events.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError, Diagnosis};
use skillrt_safety::{Epoch, Grant, IdleStop, PriorityMutex};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ModbusConfig;
use super::bus::{Bus, Failure, OpenBus, Outcome, Purpose};
use super::diagnosis::Examination;
use super::frame::Request;
use crate::device::link::{Link, LinkError};
use crate::device::{
    Awaits, CallId, Connection, Delivery, Event, Opened, Operation, Outgoing, Protocol, ReplyRules, Source,
    Tools, Transport, Writer, find_tool,
};
use crate::entry::class::ToolInfo;
use crate::entry::motion::Motion;

/// How often the read that shows an adapter's echo is tried, while it brings only noise.
const ECHO_TRIES: usize = 3;
/// One failure may be a unit that is busy.
const FAILED_READS_FOR_FAULT: u32 = 2;
/// How often the end of a request is looked for, where nothing is at stake.
pub(super) const IDLE_CHECK: Duration = Duration::from_millis(2);

pub(super) struct Modbus {
    pub config: Arc<ModbusConfig>,
    pub catalog: Arc<[ToolInfo]>,
    pub bus: Arc<Bus>,
    /// Its place among the bus's members.
    pub place: usize,
    pub motion: Option<Motion>,
    pub link: Link,
    pub home: PathBuf,
    pub real_time: Handle,
    /// Present while `doctor` examines the unit.
    pub examiner: Arc<Examiner>,
    /// Whether its last connection ended with a command unanswered, which the unit may yet carry out.
    pub has_left_command: Arc<AtomicBool>,
}

/// Where the outcomes of probes go.
pub(super) type Examiner = PriorityMutex<Option<UnboundedSender<Outcome>>>;

impl Protocol for Modbus {
    type Body = Arc<[Request]>;
    /// The data of each answer.
    type Message = Vec<Vec<u8>>;
    type Pattern = ();
}

impl Transport for Modbus {
    type Connection = Unit;

    fn rules(&self) -> ReplyRules<Self> {
        ReplyRules {
            delivery: Delivery::Direct,
            stop: Awaits::Label,
            keepalive: Awaits::Label,
            keepalive_timeout: None,
            late_reply: None,
            acknowledgements: Vec::new(),
        }
    }

    async fn connect(&self, _: &Handle) -> Result<Opened<Self>, LinkError> {
        let (bus, place) = (self.bus.open(&self.home, &self.real_time).await?, self.place);
        bus.attach(place, &self.link);
        let reply_timeout = self.bus.members()[place].reply_timeout;
        let stop_budget = self.motion.map(|motion| motion.stop_budget).unwrap_or_default();
        let connection = Unit {
            bus: Arc::clone(&bus),
            place,
            config: Arc::clone(&self.config),
            link: self.link.clone(),
            reply_timeout,
            stop_budget,
            has_left_command: Arc::clone(&self.has_left_command),
            stop_again_at: self.has_left_command.load(SeqCst).then(|| Instant::now() + reply_timeout),
            failed_fault_reads: 0,
            is_keepalive_half_answered: false,
            examiner: Arc::clone(&self.examiner),
        };
        self.learn_echo(&bus).await?;
        let stopped = self.motion.filter(|motion| !motion.keeps_on_abort);
        let guard_copy =
            stopped.map(|motion| bus.guard_copy(place, motion.idle != IdleStop::Skip)).transpose()?;
        let writer = UnitWriter { bus, place, stop_budget, unsent_stop: None };
        Ok(Opened { connection, writer: Some(Box::new(writer)), guard_copy })
    }

    fn decode(&self, tool: &str, messages: &[Self::Message]) -> Result<Value, ConnectorError> {
        let fields = &self.config.tools[tool].read;
        Ok(if fields.0.is_empty() {
            serde_json::json!({ "sent": true })
        } else {
            fields.decode(&messages[0])
        })
    }
}

impl Modbus {
    /// An adapter's echo of a write looks just like the unit's answer, and would confirm a stop (S5). That of a read does
    /// not, so a read comes before the first write. A member that never writes need not wait for that.
    async fn learn_echo(&self, bus: &OpenBus) -> Result<(), LinkError> {
        let member = &self.bus.members()[self.place];
        if !member.requests().any(Request::is_write) {
            return Ok(());
        }
        let _one_at_a_time = self.bus.probing.lock().await;
        for _ in 0..ECHO_TRIES {
            if bus.look(|turns| turns.echo().is_some()) {
                return Ok(());
            }
            bus.order(|turns, now| {
                turns.call(self.place, Purpose::Probe, [member.probe()].into(), None, now)
            });
            while bus.outcome(self.place).await?.0 != Purpose::Probe {}
        }
        let noisy = "each request brings only noise, so it is unknown whether the adapter echoes; \
                     check `baud`, `parity` and the wiring, or set `echo`";
        bus.look(|turns| turns.echo()).map(drop).ok_or_else(|| LinkError::Unreachable(noisy.to_owned()))
    }

    /// Has the outcomes of this member's probes passed on, until the result is dropped. `None` if they already are.
    pub(super) fn follow_probes(&self) -> Option<UnboundedReceiver<Outcome>> {
        let (mut examiner, (sender, outcomes)) = (self.examiner.lock(), unbounded_channel());
        examiner.as_ref().is_none_or(UnboundedSender::is_closed).then(|| {
            *examiner = Some(sender);
            outcomes
        })
    }
}

impl Tools for Modbus {
    const CLASS: &'static str = super::CLASS;

    fn catalog(&self) -> Option<Arc<[ToolInfo]>> {
        Some(Arc::clone(&self.catalog))
    }

    fn encode(&self, name: &str, args: &Args) -> Result<Operation<Self>, ConnectorError> {
        let tool = find_tool(&self.config.tools, name)?;
        let requests =
            tool.requests(self.config.unit, &tool.args.accept(args)?).map_err(ConnectorError::Invalid)?;
        Ok(Operation::Request { body: requests.into(), awaits: Awaits::Label, timeout: None })
    }

    async fn diagnose(&self) -> Option<Diagnosis> {
        let bus = self.bus.open(&self.home, &self.real_time).await.ok()?;
        Examination {
            bus: &bus,
            members: self.bus.members(),
            place: self.place,
            outcomes: self.follow_probes()?,
        }
        .run()
        .await
    }
}

/// The sending half. A message that it takes waits for its turn on the bus.
struct UnitWriter {
    bus: Arc<OpenBus>,
    place: usize,
    stop_budget: Duration,
    /// A stop that has been ordered, and of which a write has yet to go out.
    unsent_stop: Option<Epoch>,
}

impl Writer<Modbus> for UnitWriter {
    fn write(&mut self, message: &Outgoing<Modbus>, sending: &mut dyn FnMut(u64)) -> io::Result<()> {
        let (bus, place, budget) = (&self.bus, self.place, self.stop_budget);
        let cut_at = |grant: &Grant| grant.until.checked_sub(budget).unwrap_or(grant.now);
        if bus.loss().is_some() {
            return Err(ErrorKind::NotConnected.into());
        }
        match message {
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => {
                if self.unsent_stop != Some(*epoch) {
                    sending(0);
                    bus.order(|turns, now| turns.stop(place, *epoch, budget, now));
                }
                bus.relieve_task(place);
                self.unsent_stop = (!bus.look(|turns| turns.has_sent_stop(place))).then_some(*epoch);
                self.unsent_stop.map_or(Ok(()), |_| Err(ErrorKind::WouldBlock.into()))
            }
            Outgoing::Keepalive(grant) => {
                sending(0);
                bus.order(|turns, now| turns.keepalive(place, cut_at(grant), now));
                Ok(())
            }
            // The bus repeats a read by itself.
            Outgoing::Call(call_id, ..) if bus.look(|turns| turns.has_call(*call_id)) => Ok(()),
            Outgoing::Call(..) if !bus.look(|turns| turns.has_room(place)) => {
                Err(ErrorKind::WouldBlock.into())
            }
            Outgoing::Call(call_id, request, grant) => {
                sending(0);
                let (purpose, requests) = (Purpose::Call(*call_id), Arc::clone(&request.body));
                bus.order(|turns, now| turns.call(place, purpose, requests, grant.as_ref().map(cut_at), now));
                Ok(())
            }
        }
    }

    fn discard_unsent(&mut self) {
        self.bus.order(|turns, _| turns.withdraw_writes(self.place));
    }
}

/// The receiving half.
pub(super) struct Unit {
    bus: Arc<OpenBus>,
    place: usize,
    config: Arc<ModbusConfig>,
    link: Link,
    reply_timeout: Duration,
    stop_budget: Duration,
    examiner: Arc<Examiner>,
    has_left_command: Arc<AtomicBool>,
    /// When a command that the last connection left can no longer follow a stop.
    stop_again_at: Option<Instant>,
    /// How many keepalives in a row have had the read of `fault` refused, or left unanswered.
    failed_fault_reads: u32,
    /// Whether the unit has answered the start of a keepalive, whose read of `fault` is still to come.
    is_keepalive_half_answered: bool,
}

impl Unit {
    fn stop_again(&mut self) {
        self.stop_again_at = None;
        self.bus.order(|turns, now| turns.stop_again(self.place, now));
    }

    /// The keepalive's write may well be answered, and the run must not go on with its faults unseen.
    fn note_failed_fault_read(&mut self, error: &ConnectorError) -> Option<Event<Modbus>> {
        self.failed_fault_reads += u32::from(self.config.has_fault());
        (self.failed_fault_reads >= FAILED_READS_FOR_FAULT).then(|| {
            self.failed_fault_reads = 0;
            Event::Fault { text: format!("`fault` cannot be read: {error}"), position: 0 }
        })
    }

    fn error(&self, failure: Failure) -> ConnectorError {
        match failure {
            Failure::Refused(request, exception) => {
                let cause = request.describe(&Err(exception)).to_string();
                // The gateway has passed the request on, and does not know what became of it.
                if exception.0 == 11 {
                    ConnectorError::Unanswered(cause)
                } else {
                    ConnectorError::Rejected(cause)
                }
            }
            Failure::Unanswered(request) => ConnectorError::Unanswered(format!(
                "unit {} did not answer `{}` within {:?} (`replyTimeoutMs`); `skillrt doctor` looks for the cause",
                request.unit(),
                request.action(),
                self.reply_timeout
            )),
            Failure::Changed(value) => ConnectorError::Rejected(format!(
                "after a missed or refused request, the address of `keepalive.rewrite` holds {value}, which skillrt did not write; \
                 the unit may have restarted"
            )),
            Failure::Withdrawn(0) => {
                ConnectorError::Unavailable("it was stopped before its turn on the bus".to_owned())
            }
            Failure::Withdrawn(_) | Failure::Overtaken => {
                ConnectorError::Unanswered("it was stopped before it answered".to_owned())
            }
        }
    }
}

impl Connection<Modbus> for Unit {
    async fn read(&mut self, events: &mut Vec<Event<Modbus>>) -> Result<(), LinkError> {
        let outcome = tokio::select! {
            biased;
            outcome = self.bus.outcome(self.place) => outcome?,
            Some(()) = OptionFuture::from(self.stop_again_at.map(sleep_until)) => {
                self.stop_again();
                return Ok(());
            }
        };
        let was_half_answered = self.is_keepalive_half_answered;
        match &outcome {
            (Purpose::Keepalive, outcome) => {
                self.is_keepalive_half_answered = outcome.as_ref().is_ok_and(Vec::is_empty);
            }
            (Purpose::Stop(_), _) => (self.is_keepalive_half_answered, self.failed_fault_reads) = (false, 0),
            (Purpose::Call(_) | Purpose::Probe, _) => {}
        }
        match outcome {
            (Purpose::Call(call_id), outcome) => {
                let answer = outcome.map(Some).map_err(|failure| self.error(failure));
                events.push(Event::Answer(Source::Call(call_id), answer));
            }
            (Purpose::Stop(epoch), Ok(answers)) => match self.config.judge_stop(&answers) {
                Ok(()) => events.push(Event::Answer(Source::Stop(epoch), Ok(None))),
                Err(reading) => {
                    self.link.hear_instead(&reading);
                    self.bus.order(|turns, now| turns.read_stop_again(self.place, epoch, now));
                }
            },
            (Purpose::Keepalive, Ok(answers)) => {
                events.push(Event::Answer(Source::Keepalive, Ok(None)));
                if !answers.is_empty() {
                    self.failed_fault_reads = 0;
                    events.extend(
                        self.config.fault_in(&answers).map(|text| Event::Fault { text, position: 0 }),
                    );
                }
            }
            (Purpose::Keepalive, Err(refusal @ Failure::Refused(..))) => {
                let is_read = matches!(&refusal, Failure::Refused(request, _) if !request.is_write());
                let error = self.error(refusal);
                events.extend(is_read.then(|| self.note_failed_fault_read(&error)).flatten());
                events.push(Event::Answer(Source::Keepalive, Err(error)));
            }
            (Purpose::Keepalive, Err(silence @ Failure::Unanswered(_))) if was_half_answered => {
                let error = self.error(silence);
                events.extend(self.note_failed_fault_read(&error));
            }
            (Purpose::Keepalive, Err(change @ Failure::Changed(_))) => {
                events.push(Event::StoppedItself(self.error(change).to_string()));
            }
            (_, Err(Failure::Overtaken)) => events.push(Event::Overtaken),
            // The device layer keeps the time of these.
            (Purpose::Stop(_) | Purpose::Keepalive, Err(_)) => {}
            (Purpose::Probe, outcome) => {
                _ = self.examiner.lock().as_ref().map(|examiner| examiner.send(outcome))
            }
        }
        Ok(())
    }

    fn cancel(&mut self, call_id: CallId) {
        self.bus.order(|turns, _| turns.cancel(call_id));
    }

    fn has_open_command(&self) -> bool {
        self.bus.look(|turns| turns.is_commanding(self.place)) || self.has_late_command()
    }

    fn has_late_command(&self) -> bool {
        let (place, now) = (self.place, crate::clock::now());
        self.stop_again_at.is_some()
            || self.bus.look(|turns| turns.awaits_late_command(place, now) || turns.is_overtaken(place))
    }

    /// Whoever opens the port next must not talk into an answer.
    async fn close(self) {
        let (bus, place) = (&self.bus, self.place);
        bus.order(|turns, _| turns.leave(place));
        let answered = async {
            while bus.look(|turns| turns.is_asking() || turns.is_stopping(place)) && bus.loss().is_none() {
                sleep(IDLE_CHECK).await;
            }
        };
        _ = timeout(self.reply_timeout.max(self.stop_budget), answered).await;
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        self.examiner.lock().take();
        self.has_left_command.store(self.has_open_command(), SeqCst);
        self.bus.order(|turns, _| turns.leave(self.place));
    }
}
