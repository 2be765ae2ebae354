//! A child process that cannot be left behind.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A child that is killed when this is dropped. It is not reaped before then, so its id stays its own.
pub struct Process(pub Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// Signals the child alone, and none of its own children.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// The processes that any of its threads has started.
    pub fn children(&self) -> Result<Vec<Pid>> {
        let mut children = String::new();
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            children += &fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        }
        Ok(children.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw).collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
