//! Opens sessions with a device, and turns its reports into events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use firmware_bridge::frame::HALT;
use firmware_bridge::message::{Reply, Report, SessionId, StopCause, Tick, Values};
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};
use skillrt_safety::guard::GuardCopy;
use skillrt_safety::{Epoch, PriorityMutex};
use tokio::runtime::Handle;

use super::BridgeConfig;
use super::catalog::{Catalog, Item};
use super::clock::DeviceClock;
use super::handshake::{self, Greeting, Reports};
use super::wire::{BridgeWriter, Sender};
use crate::device::link::{Link, LinkError};
use crate::device::{
    Awaits, CallId, Connection, Delivery, Effect, Event, Opened, Operation, Protocol, ReplyRules, Request,
    Source, Tools, Transport,
};
use crate::entry::class::ToolInfo;
use crate::port::PortSettings;

/// For how many leases a request that moves nothing is repeated. A command has one.
const READ_LEASES: u32 = 3;

pub(super) struct Bridge {
    pub config: BridgeConfig,
    pub port: PortSettings,
    pub link: Link,
    /// The newest session. It outlives its link, so that a sensor is still known to be one while that is down.
    pub session: PriorityMutex<Option<Arc<Session>>>,
}

/// What the calls, the writer and the reader of one session share.
pub(super) struct Session {
    pub id: SessionId,
    pub clock: DeviceClock,
    pub lease: Duration,
    /// The last epoch that the host has stopped. The end of a later one is the device's own doing.
    pub stopped_through: AtomicU64,
    /// The last call that was sent, and the earliest that an honest clock could stamp its answer.
    pub last_call: (AtomicU32, AtomicU64),
    catalog: Catalog,
    tools: Arc<[ToolInfo]>,
}

/// What a call asks of the device.
#[derive(PartialEq)]
pub(super) enum Body {
    Command { tool: u8, args: Values },
    Read { sensor: u8 },
    Ping,
}

impl Bridge {
    pub(super) fn lease(&self) -> Duration {
        self.config.lease_ms.0
    }

    fn session(&self) -> Result<Arc<Session>, ConnectorError> {
        self.session.lock().clone().ok_or_else(|| self.link.unavailable())
    }
}

impl Protocol for Bridge {
    type Body = Body;
    type Message = Values;
    type Pattern = ();
}

impl Transport for Bridge {
    type Connection = BridgeConnection;

    fn rules(&self) -> ReplyRules<Self> {
        ReplyRules {
            delivery: Delivery::Direct,
            stop: Awaits::Label,
            keepalive: Awaits::Label,
            // By then the lease of the last renewal that was answered has lapsed.
            keepalive_timeout: Some(self.lease() - self.config.renewal() * 2),
            late_reply: None,
            acknowledgements: Vec::new(),
        }
    }

    async fn connect(&self, reader: &Handle) -> Result<Opened<Self>, LinkError> {
        let port = self.port.open(reader).await?;
        let guard_copy = Some(GuardCopy::new(&port, HALT.to_vec())?);
        let sender = Sender { port: port.writer()?, link: self.link.clone() };
        let mut reports = Reports::new(port, self.link.clone());
        let Greeting { id, clock, catalog } = handshake::greet(self, &sender, &mut reports).await?;
        let (lease, tools, (stopped_through, last_call)) =
            (self.lease(), catalog.describe().into(), Default::default());
        let session = Arc::new(Session { id, clock, lease, stopped_through, last_call, catalog, tools });
        *self.session.lock() = Some(Arc::clone(&session));
        let writer = Box::new(BridgeWriter { sender, session: Arc::clone(&session), sequence: 0 });
        let connection = BridgeConnection { reports, session, link: self.link.clone(), newest: Tick(0) };
        Ok(Opened { connection, writer: Some(writer), guard_copy })
    }

    fn decode(&self, tool: &str, answers: &[Values]) -> Result<Value, ConnectorError> {
        Ok(match self.session()?.catalog.find(tool)? {
            Item::Sensor(sensor) => sensor.reading(&answers[0]),
            Item::Tool(_) => "ok".into(),
        })
    }
}

impl Tools for Bridge {
    const CLASS: &'static str = super::CLASS;

    fn catalog(&self) -> Option<Arc<[ToolInfo]>> {
        self.session().ok().map(|session| Arc::clone(&session.tools))
    }

    fn encode(&self, tool: &str, args: &Args) -> Result<Operation<Self>, ConnectorError> {
        let (body, leases) = match self.session()?.catalog.find(tool)? {
            Item::Sensor(sensor) => {
                (sensor.check(args).map(|()| Body::Read { sensor: sensor.number })?, READ_LEASES)
            }
            Item::Tool(tool) => (Body::Command { tool: tool.number, args: tool.encode(args)? }, 1),
        };
        Ok(Operation::Request { body, awaits: Awaits::Label, timeout: Some(self.lease() * leases) })
    }

    /// A lease is given in the device's own time.
    fn before_command(&self) -> Option<Request<Self>> {
        let timeout = Some(self.lease() * READ_LEASES);
        let ping = || Request {
            tool: String::new(),
            effect: Effect::Read,
            body: Body::Ping,
            awaits: Awaits::Label,
            timeout,
            is_timed: false,
        };
        self.session().ok()?.clock.is_stale(crate::clock::now()).then(ping)
    }
}

/// The reading side of a session.
pub(super) struct BridgeConnection {
    reports: Reports,
    session: Arc<Session>,
    link: Link,
    newest: Tick,
}

impl Connection<Bridge> for BridgeConnection {
    async fn read(&mut self, events: &mut Vec<Event<Bridge>>) -> Result<(), LinkError> {
        let Self { reports, session, link, newest } = self;
        let ended = reports.read(|report| {
            if report.session != Some(session.id) {
                return Some(LinkError::Unreachable(
                    "the device was reset, or told to end the session".to_owned(),
                ));
            }
            // An old report that comes round again is no sign of life.
            if report.now >= *newest {
                *newest = report.now;
                session.hear(report, link, events);
            }
            None
        });
        ended.await?.map_or(Ok(()), Err)
    }
}

impl Session {
    fn hear(&self, report: Report<'_>, link: &Link, events: &mut Vec<Event<Bridge>>) {
        self.clock.hear(report.now, crate::clock::now());
        let (id, answer) = match report.reply {
            Reply::Done { id, values } => (id, Ok(Some(values))),
            Reply::Refused { id, why } => {
                (id, Err(ConnectorError::Rejected(format!("the device refused: {why}"))))
            }
            Reply::Status => return events.push(Event::Answer(Source::Keepalive, Ok(None))),
            Reply::Stopped { epoch, cause } => {
                // A refused command fails its own call, with an error that the skill may catch.
                if epoch > self.stopped_through.load(Relaxed) && cause != StopCause::CommandRefused {
                    events.push(Event::StoppedItself(cause.to_string()));
                }
                return events.push(Event::Answer(Source::Stop(Epoch(epoch.saturating_add(1))), Ok(None)));
            }
            Reply::Welcome { .. } | Reply::Tool { .. } | Reply::Sensor { .. } => return,
        };
        if id == self.last_call.0.load(Relaxed) && report.now.0 < self.last_call.1.load(Relaxed) {
            self.clock.restart(report.now, crate::clock::now());
            link.warn(
                "the device's clock is more than 1% slow, which lengthens its leases",
                "check its clock source",
            );
        }
        events.push(Event::Answer(Source::Call(CallId(id)), answer));
    }
}
