//! A runtime under measurement, in a home of its own. The reference takes the same home and the same commands.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use serde_json::{Value, json};
use skillrt_rig::{Mosquitto, Process, free_port};
use tempfile::TempDir;

use crate::{Options, wait_until};

pub(crate) struct Home {
    folder: TempDir,
    /// The program, and the arguments that come before the command.
    program: Vec<OsString>,
}

impl Home {
    /// A home for the skillrt under measurement, with `settings` as its config file.
    pub(crate) fn new(options: &Options, settings: &Value) -> Result<Self> {
        Self::of(vec![options.binary.clone().into()], options, settings)
    }

    /// A home for the reference, if one is installed.
    pub(crate) fn of_reference(options: &Options) -> Result<Option<Self>> {
        let home = |script: &PathBuf| Self::of(vec!["node".into(), script.into()], options, &json!({}));
        options.reference.as_ref().map(home).transpose()
    }

    fn of(program: Vec<OsString>, options: &Options, settings: &Value) -> Result<Self> {
        let home = Self { folder: options.scratch()?, program };
        fs::create_dir(home.path().join("skills"))?;
        home.write("skillscript.config.json", settings)?;
        Ok(home)
    }

    /// Starts each command with no way to real-time priority.
    pub(crate) fn without_real_time_rights(mut self) -> Self {
        let as_root = ["setpriv", "--bounding-set=-sys_nice"].into_iter().filter(|_| geteuid().is_root());
        self.program.splice(..0, as_root.chain(["prlimit", "--rtprio=0"]).map(OsString::from));
        self
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, file: &str, json: &Value) -> Result<()> {
        Ok(fs::write(self.path().join(file), json.to_string())?)
    }

    /// Stores an approved skill of one target, which the event of its name fires unless `headers` say otherwise.
    pub(crate) fn skill(&self, name: &str, headers: &[&str], ops: &[&str]) -> Result<()> {
        let mut source = format!("# Skill: {name}\n# Status: Approved\n# Autonomous: true\n");
        if !headers.iter().any(|header| header.starts_with("Triggers:")) {
            source += &format!("# Triggers: event: {name}\n");
        }
        source.extend(headers.iter().map(|header| format!("# {header}\n")));
        source += "\nrun:\n";
        source.extend(ops.iter().map(|op| format!("    {op}\n")));
        source += "\ndefault: run\n";
        Ok(fs::write(self.path().join(format!("skills/{name}.skill.md")), source)?)
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program[0]);
        command
            .args(&self.program[1..])
            .args(args)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.path()).env("SKILLSCRIPT_HOME", self.path());
        command.env("SKILLSCRIPT_EVENT_INGRESS_ENABLED", "true").stdin(Stdio::null());
        command
    }

    /// Runs a command, which must succeed. Returns what it printed, and how long the whole process took.
    pub(crate) fn run(&self, args: &[&str]) -> Result<(Vec<u8>, Duration)> {
        let mut command = self.command(args);
        let started = Instant::now();
        let output = command.output().with_context(|| format!("cannot start {:?}", self.program))?;
        let time = started.elapsed();
        let said = || String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into_owned();
        ensure!(output.status.success(), "`{}` failed: {}", args.join(" "), said());
        Ok((output.stdout, time))
    }

    /// Runs a command that prints JSON.
    pub(crate) fn json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&self.run(args)?.0)?)
    }

    /// The daemon's answer to `command`. It goes over the control socket, since a process would be a load of its own.
    pub(crate) fn request(&self, command: &str) -> Result<Value> {
        let mut socket = UnixStream::connect(self.path().join("state/control.sock"))?;
        socket.write_all(format!("{}\n", json!({ "version": 1, "command": command })).as_bytes())?;
        let answer = BufReader::new(socket).lines().nth(1).context("the daemon hung up")??;
        let done = serde_json::from_str::<Value>(&answer)?.get_mut("done").map(Value::take);
        done.with_context(|| format!("`{command}` failed: {answer}"))
    }

    /// How many runs its traces tell of.
    pub(crate) fn traced(&self) -> Result<usize> {
        Ok(self.json(&["health"])?["totalFires"].as_u64().context("`health` counts the runs")? as usize)
    }

    /// Starts `serve`, and waits for nothing.
    pub(crate) fn spawn(&self) -> Result<Daemon> {
        let (port, log) = (free_port()?, self.path().join("serve.log"));
        let mut command = self.command(&["serve", "--port", &port.to_string()]);
        let process = Process::spawn(command.stdout(Stdio::null()).stderr(File::create(&log)?))?;
        Ok(Daemon { process, port, log })
    }

    /// Starts `serve`, and waits until it listens.
    pub(crate) fn serve(&self) -> Result<Daemon> {
        let mut daemon = self.spawn()?;
        daemon.wait_for_port()?;
        Ok(daemon)
    }
}

/// A server that is ended in good order when this is dropped. Drop it before its home.
pub(crate) struct Daemon {
    pub process: Process,
    /// Its HTTP port.
    pub port: u16,
    pub log: PathBuf,
}

impl Daemon {
    fn wait_for_port(&mut self) -> Result<()> {
        wait_until("the daemon to listen", || {
            ensure!(self.process.0.try_wait()?.is_none(), "it ended: {}", fs::read_to_string(&self.log)?);
            Ok(TcpStream::connect(("127.0.0.1", self.port)).is_ok())
        })
    }
}

/// The settings of a robot with an actuator, which is in the fleet of `broker`.
pub(crate) fn robot(broker: &Mosquitto, id: &str) -> Value {
    json!({ "maxDeadlineSeconds": 3600, "fleet": { "url": broker.url(), "robotId": id } })
}

impl Drop for Daemon {
    /// One that is killed leaves its journal in shared memory.
    fn drop(&mut self) {
        if matches!(self.process.0.try_wait(), Ok(None)) && self.process.signal(Signal::SIGTERM).is_ok() {
            let _ = wait_until("the daemon to end", || Ok(self.process.0.try_wait()?.is_some()));
        }
    }
}
