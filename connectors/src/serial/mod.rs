//! `SerialConnector`: any device that takes lines of text, described in connectors.json.

mod config;
mod connection;
#[cfg(any(test, fuzzing))]
pub(crate) mod invariants;
mod lines;
mod wire;

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use serde_json::Value;
use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};
use skillrt_safety::Actuator;

use self::config::Fixed;
pub(crate) use self::config::SerialConfig;
use self::connection::Connection;
use crate::calls;
use crate::class::{Config, Setup};
use crate::link::Link;

pub(crate) const CLASS: &str = "SerialConnector";

struct SerialConnector(Arc<Device>);

/// What the callers and the link's task share.
struct Device {
    name: String,
    config: SerialConfig,
    stop: Fixed,
    keepalive: Fixed,
    line_limit: usize,
    link: Link,
    actuator: Option<Actuator>,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl SerialConnector {
    fn start(config: SerialConfig, setup: Setup<'_>) -> Self {
        let device = Arc::new(Device {
            name: setup.name.to_owned(),
            stop: config.stop_message(),
            keepalive: config.keepalive_message(),
            config,
            line_limit: setup.context.limits.serial_line,
            link: setup.link.clone(),
            actuator: setup.actuator.map(|(actuator, _)| actuator),
            connection: Mutex::new(None),
        });
        let served = Arc::clone(&device);
        setup.link.keep_open(move || connection::serve(Arc::clone(&served)));
        Self(device)
    }
}

impl Device {
    fn connection(&self) -> MutexGuard<'_, Option<Arc<Connection>>> {
        self.connection.lock().expect("nothing panics while it holds the connection")
    }

    /// Ends the run that owns the device, and only then fails the calls, which that run could otherwise catch.
    async fn hang_up(&self) {
        if let Some(actuator) = &self.actuator {
            actuator.link_down().await;
        }
        let connection = self.connection().take();
        connection.iter().for_each(|connection| connection.ledger(self).close());
    }

    fn check_length(&self, line: &[u8]) -> Result<(), String> {
        if line.len() > self.line_limit {
            return Err(self.too_long("the line"));
        }
        let Some(actuator) = &self.actuator else { return Ok(()) };
        self.config.check_wire_time(line.len(), self.stop.bytes.len(), actuator.spec().stop_budget)
    }

    fn too_long(&self, what: &str) -> String {
        format!(
            "{what} is longer than the limit of {} bytes for a serial line (maxSerialLineBytes)",
            self.line_limit
        )
    }
}

#[async_trait]
impl Connector for SerialConnector {
    fn class(&self) -> &str {
        CLASS
    }

    async fn open(&self) -> Result<(), ConnectorError> {
        let device = &self.0;
        device.link.ready(device.actuator.as_ref()).await?;
        let Some(connection) = device.connection().clone() else { return Err(device.link.unavailable()) };
        connection.ledger(device).forget_stopped();
        // A repeated stop may yet be answered again. That is better waited for before the run's clock starts.
        if let Some(stopped) = &device.stop.reply
            && device.config.tools.values().any(|tool| tool.reply().as_ref() == Some(stopped))
        {
            connection.ledger(device).settled(stopped).await;
        }
        Ok(())
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(self.0.config.tools().unwrap_or_default())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        self.0.config.tools.get(tool).is_some_and(|tool| tool.read_only)
    }

    fn takes_text(&self, tool: &str, argument: &str) -> bool {
        self.0.config.tools.get(tool).is_some_and(|tool| tool.args.takes_text(argument))
    }

    fn result_fields(&self, tool: &str) -> Option<Vec<String>> {
        self.0.config.result_fields(tool)
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        let device = &self.0;
        let tool = calls::find_tool(&device.config.tools, call.tool)?;
        calls::require_gate(&call, device.actuator.is_some() && !tool.read_only)?;
        let line = device.config.encode(tool, &call.args)?;
        device.check_length(&line).map_err(ConnectorError::Invalid)?;
        let connection = device.connection().clone().ok_or_else(|| device.link.unavailable())?;
        connection.call(device, &line, tool.reply(), call.gate).await
    }

    async fn close(&self) {
        self.0.link.close().await;
        self.0.hang_up().await;
    }
}
