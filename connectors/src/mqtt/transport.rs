//! `MqttConnector`: a device or a sensor behind a broker, on a connection of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};
use skillrt_safety::Epoch;
use tokio::runtime::Handle;

use super::broker::Broker;
use super::config::MqttConfig;
use super::epochs::{Block, Epochs};
use super::message::{self, Expect, MessageTemplate, ReplyPattern};
use super::session::{self, Hello, Message, PublishId, Qos, Received, Session};
use super::topic::topic_matches;
use crate::device::link::{Link, LinkError};
use crate::device::tap::{Direction, LONGEST, escape};
use crate::device::{
    Awaits, Connection, Delivery, Event, Opened, Operation, Outgoing, Protocol, ReplyRules, Source, Tools,
    Transport, find_tool,
};
use crate::entry::class::ToolInfo;

/// The default of `pingMs`. If the network fails, the broker publishes the will after one and a half of these.
const PING: Duration = Duration::from_secs(2);
/// How long the opening stop waits for the epoch's file.
const DISK_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct Mqtt {
    pub config: Arc<MqttConfig>,
    pub catalog: Arc<[ToolInfo]>,
    pub broker: Broker,
    pub client_id: String,
    pub has_stop: bool,
    pub largest_payload: usize,
    pub link: Link,
    pub epochs: Mutex<Epochs>,
}

impl Protocol for Mqtt {
    /// The epoch is filled in only as the message leaves.
    type Body = Args;
    type Message = Received;
    type Pattern = ReplyPattern;

    fn judge(reply: &ReplyPattern, message: &Received, position: u64) -> Option<Result<(), ConnectorError>> {
        reply.judge(&message.topic, message.payload.as_ref().ok().filter(|_| message.position >= position)?)
    }
}

impl Transport for Mqtt {
    type Connection = MqttConnection;

    fn rules(&self) -> ReplyRules<Self> {
        let replies =
            |expect: Option<&Expect>| Vec::from_iter(expect.and_then(|it| it.reply(&Args::new()).ok()));
        let awaits = |expect: Option<&Expect>| {
            expect.map_or(Awaits::Nothing, |_| Awaits::Patterns(replies(expect).into()))
        };
        let commands = self.config.tools.values().filter(|tool| !tool.is_read_only());
        ReplyRules {
            delivery: Delivery::Brokered,
            stop: awaits(self.config.on_abort.as_ref().and_then(|stop| stop.expect.as_ref())),
            keepalive: awaits(self.config.keepalive.as_ref().and_then(|keepalive| keepalive.expect.as_ref())),
            keepalive_timeout: None,
            late_reply: self.config.late_reply_ms.map(|millis| millis.0),
            acknowledgements: commands.flat_map(|tool| replies(tool.expect.as_ref())).collect(),
        }
    }

    async fn connect(&self, reader: &Handle) -> Result<Opened<Self>, LinkError> {
        let (config, epochs) = (&self.config, || self.epochs.lock().expect("epochs do not panic"));
        let block = epochs().next_block(SystemTime::now());
        let hello = Hello {
            client_id: self.client_id.clone(),
            will: self.has_stop.then(|| config.stop_message(block.will())),
            keep_alive: config.ping_ms.map_or(PING, |millis| millis.0),
            subscriptions: config.filters().into_iter().map(|filter| (filter, Qos::AtMostOnce)).collect(),
            largest_payload: self.largest_payload,
        };
        let session = self.broker.connect(reader, &hello).await;
        let session = session.map_err(|error| LinkError::Unreachable(error.to_string()))?;
        if self.has_stop {
            self.link.note(&format!(
                "if the network fails: the broker publishes the will after {:?}",
                session.will_delay()
            ));
        }
        if config.templates().any(MessageTemplate::uses_epoch) {
            let save = epochs().save();
            _ = tokio::time::timeout(DISK_TIMEOUT, tokio::task::spawn_blocking(save)).await;
        }
        let (config, link, url) = (Arc::clone(config), self.link.clone(), self.broker.url().to_string());
        let (stops, unacknowledged, unsent) = Default::default();
        let connection = MqttConnection { config, link, url, session, block, stops, unacknowledged, unsent };
        Ok(Opened { connection, writer: None, guard_copy: None })
    }

    fn decode(&self, tool: &str, messages: &[Received]) -> Result<Value, ConnectorError> {
        let message = &messages[0];
        // An empty message is how a retained value is withdrawn. It can acknowledge a command, but says no value.
        if message.payload.as_deref().is_ok_and(|payload| payload.trim_ascii().is_empty())
            && find_tool(&self.config.tools, tool)?.is_read_only()
        {
            let cause = format!("the message on {:?} is empty, and so is no reading", message.topic);
            return Err(ConnectorError::Unanswered(cause));
        }
        message::value_of(message, self.largest_payload)
    }
}

impl Tools for Mqtt {
    const CLASS: &'static str = super::CLASS;

    fn catalog(&self) -> Option<Arc<[ToolInfo]>> {
        Some(Arc::clone(&self.catalog))
    }

    fn encode(&self, name: &str, args: &Args) -> Result<Operation<Self>, ConnectorError> {
        let (tool, limit) = (find_tool(&self.config.tools, name)?, self.largest_payload);
        let args = tool.args.accept(args)?;
        let Some(template) = tool.template() else {
            return Ok(Operation::Reading { max_age: tool.max_age_ms.map(|age| age.0), is_stream: false });
        };
        if template.fill(&args, u64::MAX)?.payload.len() > limit {
            let cause = format!("the message is over the limit of {limit} bytes (maxFleetMessageBytes)");
            return Err(ConnectorError::Invalid(cause));
        }
        // With no `expect`, the broker's acknowledgement is the answer.
        let reply = tool.expect.as_ref().map(|expect| expect.reply(&args)).transpose()?;
        let awaits = reply.map_or(Awaits::Label, |reply| Awaits::Patterns([reply].into()));
        Ok(Operation::Request { body: args, awaits, timeout: None })
    }
}

/// One connection to the broker.
pub(super) struct MqttConnection {
    config: Arc<MqttConfig>,
    link: Link,
    url: String,
    session: Session,
    block: Block,
    /// The epochs of this connection's first stop, and of its last.
    stops: Option<(Epoch, Epoch)>,
    /// Who sent each publish, and whether the broker's acknowledgement is its answer.
    unacknowledged: HashMap<PublishId, (Source, bool)>,
    /// What could not be published, and why.
    unsent: Vec<(Source, String)>,
}

impl MqttConnection {
    /// What `{epoch}` stands for now.
    fn epoch(&self) -> u64 {
        self.block.after(self.stops.map_or(0, |(first, last)| last.0 - first.0))
    }

    fn lost(&self, cause: impl std::fmt::Display) -> LinkError {
        LinkError::Unreachable(format!("lost {}: {cause}", self.url))
    }

    fn refused(&self, source: Source, cause: String) -> Result<Event<Mqtt>, LinkError> {
        match source {
            Source::Stop(_) => Err(self.lost(format!("the stop did not get through: {cause}"))),
            _ => Ok(Event::Answer(source, Err(ConnectorError::Rejected(cause)))),
        }
    }

    fn hear(&self, message: Received, events: &mut Vec<Event<Mqtt>>) {
        let payload = message.payload.as_deref().unwrap_or(b"(too large)");
        let text = shown(&message.topic, payload);
        let remark = if message.retained { "(retained, so its age is unknown) " } else { "" };
        self.link.hear_message(&[remark.as_bytes(), &text].concat());
        for (tool, _) in self.config.tools.iter().filter(|(_, tool)| {
            tool.subscribe.as_ref().is_some_and(|filter| topic_matches(filter, &message.topic))
        }) {
            events.push(Event::Reading {
                tool: tool.clone(),
                message: message.clone(),
                is_retained: message.retained,
            });
        }
        // A retained message says what once was, and answers nothing (S5).
        if !message.retained {
            if self.config.fault.as_ref().is_some_and(|fault| fault.fits(&message.topic, payload)) {
                events.push(Event::Fault {
                    text: format!("the device said \"{}\"", escape(&text)),
                    position: message.position,
                });
            }
            events.push(Event::Message(message));
        }
    }
}

impl Connection<Mqtt> for MqttConnection {
    async fn read(&mut self, events: &mut Vec<Event<Mqtt>>) -> Result<(), LinkError> {
        if let Some((source, cause)) = self.unsent.pop() {
            return self.refused(source, cause).map(|event| events.push(event));
        }
        if self.epoch() == self.block.will() {
            return Err(self.lost("this connection has used all its epochs"));
        }
        let (id, delivery) = match self.session.next().await.map_err(|error| self.lost(error))? {
            session::Event::Acknowledged(id, delivery) => (id, delivery),
            session::Event::Message(message) => {
                self.hear(message, events);
                return Ok(());
            }
        };
        let Some((source, is_answer)) = self.unacknowledged.remove(&id) else { return Ok(()) };
        events.push(match (source, delivery) {
            (_, session::Delivery::Refused(why)) => {
                self.refused(source, format!("the broker refused the message: {why}"))?
            }
            (Source::Call(_), session::Delivery::NoSubscriber) => {
                self.refused(source, "no device is subscribed to the topic".to_owned())?
            }
            _ if is_answer => Event::Answer(source, Ok(None)),
            _ => Event::Delivered(source),
        });
        Ok(())
    }

    fn send(&mut self, outgoing: &Outgoing<Mqtt>) -> Option<u64> {
        let (config, position) = (&self.config, self.session.position());
        let message = match outgoing {
            Outgoing::Call(_, _, None) if !self.session.has_room() => return None,
            Outgoing::Call(_, request, grant) => {
                let tool = &config.tools[&request.tool];
                let expires_in = grant.map(|grant| grant.until.saturating_duration_since(grant.now));
                let filled = tool.template()?.fill(&request.body, self.epoch());
                filled.map(|message| Message { qos: tool.qos.unwrap_or(config.qos), expires_in, ..message })
            }
            Outgoing::Stop(epoch) | Outgoing::ExtraStop(epoch, _) => {
                self.stops = Some((self.stops.map_or(*epoch, |(first, _)| first), *epoch));
                Ok(config.stop_message(self.epoch()))
            }
            Outgoing::Keepalive(_) => {
                let filled = config.keepalive.as_ref()?.template().fill(&Args::new(), self.epoch());
                filled.map(|message| Message { qos: Qos::AtMostOnce, ..message })
            }
        };
        let is_answer =
            matches!(outgoing, Outgoing::Call(_, request, _) if matches!(request.awaits, Awaits::Label));
        let published = message.map_err(|error| error.to_string()).and_then(|message| {
            let id = self.session.publish(&message).map_err(|error| error.to_string())?;
            self.link.record(Direction::Sent, &shown(&message.topic, &message.payload));
            Ok(id)
        });
        match published {
            Ok(id) => _ = self.unacknowledged.insert(id, (outgoing.source(), is_answer)),
            Err(cause) => self.unsent.push((outgoing.source(), cause)),
        }
        Some(position)
    }

    async fn close(self) {
        self.session.disconnect().await;
    }
}

fn shown(topic: &str, payload: &[u8]) -> Vec<u8> {
    [topic.as_bytes(), b" ", &payload[..payload.len().min(LONGEST)]].concat()
}
