//! `MqttConnector`: a device or a sensor behind a broker, on a connection of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillrt_contracts::connector::{Args, Call, Connector, ConnectorError, ToolSpec};
use skillrt_safety::Actuator;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::broker::Broker;
use super::config::{MqttConfig, Tool};
use super::driver;
use super::epochs::Epochs;
use super::message::{self, Form, Reply};
use super::session::Received;
use crate::calls;
use crate::class::{Config, Setup};
use crate::ledger::{Intent, Ledger, Outcome, Ticket};
use crate::link::Link;

/// How long after connecting a sensor with no `maxAgeMs` is given to publish.
const FIRST_READING: Duration = Duration::from_secs(2);

pub(super) struct MqttConnector(Arc<Device>);

/// What the callers and the link's task share.
pub(super) struct Device {
    pub config: MqttConfig,
    pub broker: Broker,
    pub client_id: String,
    pub largest_payload: usize,
    pub link: Link,
    pub actuator: Option<Actuator>,
    pub epochs: Mutex<Epochs>,
    connection: Mutex<Option<Arc<Connection>>>,
    /// Asks the link's task to take leave of the broker, and then to close the connection's `requests`.
    pub leaving: CancellationToken,
}

/// What calls need of one connection. Nothing in it outlives that connection.
pub(super) struct Connection {
    /// A call with no `expect` is owed only the broker's acknowledgement.
    pub ledger: Ledger<Option<Reply>>,
    /// For requests that move nothing.
    pub requests: mpsc::Sender<Request>,
    /// The newest message for each `subscribe` tool.
    pub readings: watch::Sender<HashMap<String, Reading>>,
    pub opened_at: Instant,
}

/// A call on its way to the link's task, which fills in the epoch.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub ticket: Ticket,
    pub tool: String,
    pub args: Args,
}

#[derive(Clone)]
pub(super) struct Reading {
    pub message: Received,
    pub at: Instant,
}

impl MqttConnector {
    pub(super) fn start(config: MqttConfig, broker: Broker, setup: Setup<'_>) -> Self {
        let epochs = setup.context.home.join("state/epochs").join(hex::encode(setup.name));
        let device = Arc::new(Device {
            client_id: config.client_id(setup.name, setup.actuator.is_some()),
            config,
            broker,
            largest_payload: setup.context.limits.mqtt_message,
            link: setup.link.clone(),
            actuator: setup.actuator.map(|(actuator, _)| actuator),
            epochs: Mutex::new(Epochs::load(epochs)),
            connection: Mutex::new(None),
            leaving: CancellationToken::new(),
        });
        let served = Arc::clone(&device);
        setup.link.keep_open(move || driver::serve(Arc::clone(&served)));
        Self(device)
    }

    async fn publish(&self, connection: &Connection, tool: &Tool, form: Form<'_>, call: Call<'_>) -> Outcome {
        let args = tool.args.accept(&call.args)?;
        let limit = self.0.largest_payload;
        if form.fill(&args, u64::MAX)?.payload.len() > limit {
            return Err(ConnectorError::Invalid(format!(
                "the message is over the limit of {limit} bytes (maxFleetMessageBytes)"
            )));
        }
        let reply = tool.expect.as_ref().map(|expect| expect.reply(&args)).transpose()?;
        let intent = if call.gate.is_some() { Intent::Command } else { Intent::Read };
        let mut claim = connection.ledger.claim(reply, intent).await;
        let request = Request { ticket: claim.ticket, tool: call.tool.to_owned(), args };
        match call.gate {
            _ if connection.requests.is_closed() => return Err(self.0.link.unavailable()),
            Some(gate) => gate.send(&serde_json::to_vec(&request).expect("a request is plain JSON")).await?,
            None => connection.requests.send(request).await.map_err(|_| self.0.link.unavailable())?,
        }
        claim.answer().await
    }

    async fn read(&self, connection: &Connection, name: &str, tool: &Tool) -> Outcome {
        let (filter, max_age) =
            (tool.subscribe.as_deref().unwrap_or_default(), tool.max_age_ms.map(|age| age.0));
        // Nothing says how old a retained message is.
        let usable = |readings: &HashMap<String, Reading>| {
            readings.get(name).filter(|reading| max_age.is_none() || !reading.message.retained).cloned()
        };
        let mut readings = connection.readings.subscribe();
        let first_due = connection.opened_at + max_age.unwrap_or(FIRST_READING);
        _ = timeout_at(first_due, readings.wait_for(|readings| usable(readings).is_some())).await;

        let reading = usable(&readings.borrow());
        match (reading, max_age) {
            (Some(Reading { at, .. }), Some(max_age)) if at.elapsed() > max_age => {
                Err(ConnectorError::Rejected(format!(
                    "the newest message on {filter} is {} ms old, and `maxAgeMs` is {}",
                    at.elapsed().as_millis(),
                    max_age.as_millis()
                )))
            }
            (Some(reading), _) => message::value_of(&reading.message, self.0.largest_payload),
            (None, _) if readings.borrow().contains_key(name) => Err(ConnectorError::Rejected(format!(
                "{filter} has only a retained message, whose age is unknown; remove `maxAgeMs` to accept it"
            ))),
            (None, _) => Err(ConnectorError::Rejected(format!("no message has arrived on {filter}"))),
        }
    }
}

impl Device {
    pub(super) fn connection(&self) -> MutexGuard<'_, Option<Arc<Connection>>> {
        self.connection.lock().expect("nothing panics while it holds the connection")
    }

    /// Ends the run that owns the device, and only then fails the calls, which that run could otherwise catch.
    pub(super) async fn hang_up(&self) {
        if let Some(actuator) = &self.actuator {
            actuator.link_down().await;
        }
        let connection = self.connection().take();
        connection.iter().for_each(|connection| connection.ledger.close());
    }
}

#[async_trait]
impl Connector for MqttConnector {
    fn class(&self) -> &str {
        super::CLASS
    }

    async fn open(&self) -> Result<(), ConnectorError> {
        self.0.link.ready(self.0.actuator.as_ref()).await?;
        self.0.connection().iter().for_each(|connection| connection.ledger.forget_stopped());
        Ok(())
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(self.0.config.tools().unwrap_or_default())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        self.0.config.tools.get(tool).is_some_and(Tool::is_read_only)
    }

    fn takes_text(&self, tool: &str, argument: &str) -> bool {
        self.0.config.tools.get(tool).is_some_and(|tool| tool.args.takes_text(argument))
    }

    fn max_blind(&self, tool: &str) -> Option<Duration> {
        self.0.config.tools.get(tool)?.subscribe.is_none().then_some(skillrt_contracts::connector::MAX_BLIND)
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        let device = &self.0;
        let tool = calls::find_tool(&device.config.tools, call.tool)?;
        calls::require_gate(&call, device.actuator.is_some() && !tool.is_read_only())?;
        let connection = device.connection().clone().ok_or_else(|| device.link.unavailable())?;
        match tool.form() {
            Some(form) => self.publish(&connection, tool, form, call).await,
            None => {
                tool.args.accept(&call.args)?;
                self.read(&connection, call.tool, tool).await
            }
        }
    }

    async fn close(&self) {
        let device = &self.0;
        let connection = device.connection().clone();
        device.leaving.cancel();
        if let Some(connection) = connection {
            connection.requests.closed().await;
        }
        device.link.close().await;
        device.hang_up().await;
    }
}
