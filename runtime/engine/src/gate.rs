//! The gate that a connector is given with each command.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use skillrt_contracts::connector::{ConnectorError, Gate};
use skillrt_safety::{Actuator, CommandSpec, Refusal, Run};

/// One command's way to the wire. It remembers what became of the command, whatever the connector then says.
pub(crate) struct CommandGate<'a> {
    run: &'a Run,
    actuator: &'a Actuator,
    spec: CommandSpec,
    was_sent: AtomicBool,
    refusal: OnceLock<Refusal>,
}

impl<'a> CommandGate<'a> {
    pub(crate) fn new(run: &'a Run, actuator: &'a Actuator, spec: CommandSpec) -> Self {
        Self { run, actuator, spec, was_sent: AtomicBool::new(false), refusal: OnceLock::new() }
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.was_sent.load(Ordering::Relaxed)
    }

    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        self.refusal.get()
    }
}

#[async_trait]
impl Gate for CommandGate<'_> {
    async fn send(&self, command: &[u8]) -> Result<(), ConnectorError> {
        self.run.command_with(self.actuator, command, &self.spec).await.map_err(|refusal| {
            _ = self.refusal.set(refusal);
            ConnectorError::Refused
        })?;
        self.was_sent.store(true, Ordering::Relaxed);
        Ok(())
    }
}
