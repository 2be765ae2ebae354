//! Children that cannot outlive their op, or the runtime.

use std::io;
use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// A process group that is killed when this is dropped, and when the runtime dies in any way.
///
/// Its leader is a shell that waits on a pipe from the runtime, and kills the group when the pipe closes. The
/// kernel's parent-death signal would reach the direct child only. A process that leaves the group escapes.
#[derive(Debug)]
pub struct ProcessGroup {
    /// Never waited for before the drop, so that the group's id cannot pass to another process.
    _leader: Child,
    id: Pid,
}

impl ProcessGroup {
    /// Starts an empty group, on the current tokio runtime.
    pub fn new() -> io::Result<Self> {
        let leader = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let id = leader.id().map(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self { id: id.expect("a child that has not been waited for has an id"), _leader: leader })
    }

    /// Starts `command` inside the group.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw()).spawn()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        _ = killpg(self.id, Signal::SIGKILL);
    }
}
