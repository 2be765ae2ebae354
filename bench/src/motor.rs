//! Motors behind a pseudo-terminal or a broker, which note when each line reaches them.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use serde_json::{Value, json};
use skillrt_rig::Mosquitto;
use skillrt_safety::RealTime;
use skillrt_sim::Pty;

use crate::WAIT_TIMEOUT;
use crate::mqtt::{Client, Message};

pub(crate) const DRIVE: &str = "DRIVE";
pub(crate) const STOP: &str = "STOP";
/// Ends the motor's thread.
const UNPLUG: &str = "UNPLUG";
/// Above all that is measured, so that a device's own lateness is no part of a figure.
pub(crate) const HARDWARE_PRIORITY: u8 = 90;

/// A line that has reached the motor.
pub(crate) struct Line {
    pub text: String,
    pub at: Instant,
    /// How long after that the motor had sent its answer, if it gives any.
    pub answered_in: Duration,
}

/// Dropping it unplugs it.
pub(crate) struct Motor {
    pub path: PathBuf,
    pub lines: mpsc::Receiver<Line>,
    port: Port,
    answers: bool,
    thread: Option<JoinHandle<Result<()>>>,
}

/// The host's end of a motor's cable, for a floor to write to.
#[derive(Clone)]
pub(crate) struct Port(Arc<File>);

impl Port {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let flags = OFlag::O_WRONLY | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        Ok(Self(Arc::new(nix::fcntl::open(path, flags, Mode::empty())?.into())))
    }

    pub(crate) fn send(&self, line: &str) -> Result<()> {
        Ok(self.0.as_ref().write_all(&[line.as_bytes(), b"\n"].concat())?)
    }
}

impl Motor {
    /// One that confirms each line, as a real one should.
    pub(crate) fn answering() -> Result<Self> {
        Self::plug_in(true)
    }

    pub(crate) fn silent() -> Result<Self> {
        Self::plug_in(false)
    }

    fn plug_in(answers: bool) -> Result<Self> {
        let (pty, (heard, lines)) = (Pty::open()?, mpsc::channel());
        let (path, port) = (pty.path.clone(), Port::open(&pty.path)?);
        let thread = Some(thread::spawn(move || listen(&pty, answers, &heard)));
        Ok(Self { path, lines, port, answers, thread })
    }

    pub(crate) fn port(&self) -> Port {
        self.port.clone()
    }

    /// Its entry in connectors.json, with the tool `drive`.
    pub(crate) fn entry(&self, stop_budget_ms: u64) -> Value {
        let message = |line: &str| match self.answers {
            true => json!({ "send": format!("{line}\n"), "expect": format!("^{line} DONE") }),
            false => json!({ "send": format!("{line}\n") }),
        };
        json!({ "class": "SerialConnector", "config": {
            "path": self.path, "stopBudgetMs": stop_budget_ms,
            "onAbort": message(STOP), "tools": { "drive": message(DRIVE) },
        } })
    }

    /// Skips other lines, and returns when this one came.
    pub(crate) fn expect(&self, wanted: &str) -> Result<Instant> {
        loop {
            let line = self.lines.recv_timeout(WAIT_TIMEOUT).with_context(|| format!("no {wanted} came"))?;
            if line.text == wanted {
                return Ok(line.at);
            }
        }
    }
}

impl Drop for Motor {
    fn drop(&mut self) {
        if self.port.send(UNPLUG).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Starts a motor that confirms each message until `broker` has gone. Returns its entry, and what it hears.
pub(crate) fn behind_broker(broker: &Mosquitto, name: &str) -> Result<(Value, mpsc::Receiver<Line>)> {
    let (commands, answers) = (format!("{name}/command"), format!("{name}/answer"));
    let message = |line: &str| json!({ "topic": commands, "payload": line, "expect": { "topic": answers, "match": format!("^{line} DONE") } });
    let config =
        json!({ "url": broker.url(), "onAbort": message(STOP), "tools": { "drive": message(DRIVE) } });
    let (mut client, (heard, lines)) = (Client::connect(broker.port, &[&commands])?, mpsc::channel());
    thread::spawn(move || -> Result<()> {
        RealTime::request(HARDWARE_PRIORITY);
        loop {
            let Message { payload, at, .. } = client.next()?;
            let text = String::from_utf8(payload)?;
            client.publish(&answers, format!("{text} DONE"))?;
            heard.send(Line { text, at, answered_in: at.elapsed() })?;
        }
    });
    Ok((json!({ "class": "MqttConnector", "config": config }), lines))
}

fn listen(pty: &Pty, answers: bool, heard: &mpsc::Sender<Line>) -> Result<()> {
    RealTime::request(HARDWARE_PRIORITY);
    let mut pending = String::new();
    loop {
        match poll(&mut [PollFd::new(pty.device.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled?,
        };
        let at = Instant::now();
        pending += str::from_utf8(&pty.read()?)?;
        while let Some((text, rest)) = pending.split_once('\n') {
            if text == UNPLUG {
                return Ok(());
            }
            if answers {
                pty.write(format!("{text} DONE\n").as_bytes());
            }
            heard.send(Line { text: text.into(), at, answered_in: at.elapsed() })?;
            pending = rest.into();
        }
    }
}
