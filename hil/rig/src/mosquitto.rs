//! A Mosquitto on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use crate::Process;

const START_LIMIT: Duration = Duration::from_secs(10);

/// A loopback port on which nothing listens just now.
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// A broker that lets anyone in, and keeps nothing across a restart.
pub struct Mosquitto {
    /// Where it listens, also after a restart.
    pub port: u16,
    program: PathBuf,
    config: NamedTempFile,
    /// `None` while the broker is dead.
    process: Option<Process>,
}

impl Mosquitto {
    /// Returns once it listens.
    pub fn start(program: &Path) -> Result<Self> {
        let (port, config) = (free_port()?, NamedTempFile::new()?);
        fs::write(
            &config,
            format!("listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"),
        )?;
        let mut broker = Self { port, program: program.into(), config, process: None };
        broker.restore()?;
        Ok(broker)
    }

    /// Its address, as a connector's or a fleet's `url`.
    pub fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    /// Ends it without a word to its clients.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Leaves its connections open and silent.
    pub fn freeze(&self) -> Result<()> {
        self.process.as_ref().map_or(Ok(()), |process| process.signal(Signal::SIGSTOP))
    }

    /// Thaws the broker, or restarts it and waits until it listens.
    pub fn restore(&mut self) -> Result<()> {
        if let Some(process) = &self.process {
            return process.signal(Signal::SIGCONT);
        }
        let mut command = Command::new(&self.program);
        self.process = Some(Process::spawn(command.arg("-c").arg(self.config.path()).stderr(Stdio::null()))?);
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            ensure!(started.elapsed() < START_LIMIT, "{} does not listen", self.program.display());
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}
