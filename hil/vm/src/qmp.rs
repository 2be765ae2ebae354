//! QEMU's machine protocol: one JSON object on each line.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

/// The connection that controls the emulator.
pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    pub(crate) fn new(socket: UnixStream) -> Result<Self> {
        let mut qmp = Self(BufReader::new(socket));
        qmp.execute("qmp_capabilities", json!({}))?;
        Ok(qmp)
    }

    /// Returns the command's result. Events that come before it are dropped.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({ "execute": command, "arguments": arguments });
        self.0.get_ref().write_all(format!("{request}\n").as_bytes())?;
        for line in (&mut self.0).lines() {
            let mut message: Value = serde_json::from_str(&line.context("QEMU does not answer")?)?;
            if let Some(result) = message.get_mut("return") {
                return Ok(result.take());
            } else if let Some(error) = message.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
        }
        bail!("QEMU has ended")
    }
}
