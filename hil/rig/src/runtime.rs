//! The binary under test, in a home of its own.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use serde_json::{Value, json};
use skillrt_rig::Process;
use tempfile::TempDir;

use crate::Options;
use crate::scenario::GUARD_TIMEOUT;

const SUPERVISOR: &str = "supervisor";

pub(crate) struct Home<'a> {
    folder: TempDir,
    options: &'a Options,
}

impl<'a> Home<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let folder = TempDir::with_prefix("skillrt-rig-")?;
        fs::create_dir(folder.path().join("skills"))?;
        Ok(Self { folder, options })
    }

    /// Writes connectors.json and the settings, which have `interlock` under the name `door`.
    pub(crate) fn configure(&self, connectors: &Value, interlock: Option<&Value>) -> Result<()> {
        let mut config =
            json!({ "maxDeadlineSeconds": 60, "guardTimeoutMs": GUARD_TIMEOUT.as_millis() as u64 });
        if let Some(interlock) = interlock {
            config["interlocks"] = json!({ "door": interlock });
        }
        fs::write(self.folder.path().join("skillscript.config.json"), config.to_string())?;
        Ok(fs::write(self.folder.path().join("connectors.json"), connectors.to_string())?)
    }

    /// Starts to execute `skill`.
    pub(crate) fn execute(&self, skill: &str) -> Result<Runtime> {
        self.store("trial", skill)?;
        self.start(&mut self.command(&["execute", "trial"]))
    }

    /// Starts a daemon, with a supervisor that emits the id of each failed run.
    pub(crate) fn serve(&self) -> Result<Runtime> {
        self.store(SUPERVISOR, "# Vars: TRACE_ID\n\nrun:\n    emit(text=\"${TRACE_ID}\")\n\ndefault: run\n")?;
        self.start(self.command(&["serve", "--port", "0"]).env("SKILLSCRIPT_SUPERVISOR_SKILL", SUPERVISOR))
    }

    /// Stores an approved skill. `rest` is its source after the name and the status.
    pub(crate) fn store(&self, name: &str, rest: &str) -> Result<()> {
        let source = format!("# Skill: {name}\n# Status: Approved\n{rest}");
        Ok(fs::write(self.folder.path().join(format!("skills/{name}.skill.md")), source)?)
    }

    pub(crate) fn delete_socket(&self) -> Result<()> {
        fs::remove_file(self.folder.path().join("state/control.sock")).context("the socket cannot be deleted")
    }

    /// What one of the operator's commands prints with `--json`.
    pub(crate) fn ask(&self, args: &[&str]) -> Result<Value> {
        let output = self.command(args).arg("--json").stdout(Stdio::piped()).output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }

    /// The traces of the runs that were started at `since` or later, newest first.
    pub(crate) fn traces(&self, since: SystemTime) -> Result<Vec<Value>> {
        let since_ms = since.duration_since(SystemTime::UNIX_EPOCH)?.as_millis() as u64;
        let mut traces: Vec<Value> = serde_json::from_value(self.ask(&["fires", "--all", "--limit", "50"])?)?;
        traces.retain(|trace| trace["fired_at_ms"].as_u64() >= Some(since_ms));
        Ok(traces)
    }

    fn start(&self, command: &mut Command) -> Result<Runtime> {
        let mut process = Process::spawn(command.stderr(Stdio::piped()))?;
        let mut stderr = process.0.stderr.take().expect("it is piped");
        let (ended, stderr_text) = mpsc::channel();
        thread::spawn(move || {
            let mut text = String::new();
            let _ = stderr.read_to_string(&mut text);
            ended.send(text)
        });
        Ok(Runtime { process, stderr_text })
    }

    /// Runs one of the operator's commands to its end.
    pub(crate) fn operate(&self, args: &[&str]) -> Result<()> {
        let output = self.command(args).output()?;
        // Exit code 1 is a stop that was confirmed late or not at all, which is for the motor to decide.
        ensure!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    fn command(&self, args: &[&str]) -> Command {
        // With SIGXFSZ ignored, a write past the file size limit fails as one to a full disk does.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
        command.args(&self.options.runner).arg(&self.options.binary).args(args);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.folder.path()).env("SKILLSCRIPT_HOME", self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command
    }
}

impl Drop for Home<'_> {
    /// A runtime that was killed leaves its journal in shared memory, until the next one ends in good order.
    fn drop(&mut self) {
        let _ = self.operate(&["stop"]);
    }
}

/// One `skillrt execute` or `skillrt serve`.
pub(crate) struct Runtime {
    pub process: Process,
    /// Standard error. The guard shares it, so it ends only when both processes have.
    stderr_text: mpsc::Receiver<String>,
}

impl Runtime {
    /// Kills the runtime and its guard, freezing the runtime first so that neither sees the other die.
    pub(crate) fn kill_with_guard(&self) -> Result<()> {
        self.process.signal(Signal::SIGSTOP)?;
        let guard = self.process.children()?.pop();
        kill(guard.context("the runtime's one child should be its guard")?, Signal::SIGKILL)?;
        self.process.signal(Signal::SIGKILL)
    }

    pub(crate) fn fail_file_writes(&self) -> Result<()> {
        // nix can set only this process's own limits.
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        let nothing = Rlimit { current: Some(0), maximum: Some(0) };
        prlimit(Some(Pid::from_child(&self.process.0)), Resource::Fsize, nothing)?;
        Ok(())
    }

    /// Stops one of its threads wherever it is, as a debugger does, until the result is dropped.
    pub(crate) fn freeze_thread(&self, name: &str) -> Result<FrozenThread> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.pid()))?;
        let is_it = |thread: &fs::DirEntry| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|found| found.trim_end() == name)
        };
        let thread =
            threads.flatten().find(is_it).with_context(|| format!("the runtime has no thread `{name}`"))?;
        let id = Pid::from_raw(thread.file_name().to_string_lossy().parse()?);
        ptrace::seize(id, ptrace::Options::empty()).context("the rig may not trace the runtime")?;
        let frozen = FrozenThread(id);
        ptrace::interrupt(id)?;
        waitpid(id, Some(WaitPidFlag::__WALL))?;
        Ok(frozen)
    }

    pub(crate) fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.process.pid()), flags) != Ok(WaitStatus::StillAlive)
    }

    /// Waits for the runtime and its guard to end, and returns what they said.
    pub(crate) fn wait(&self, limit: Duration) -> Option<String> {
        self.stderr_text.recv_timeout(limit).ok()
    }
}

/// Drop it on the thread that made it, which is the tracer.
pub(crate) struct FrozenThread(Pid);

impl Drop for FrozenThread {
    fn drop(&mut self) {
        // A thread that was killed meanwhile stays a zombie until its tracer has waited for it.
        if ptrace::detach(self.0, None).is_err() {
            let _ = waitpid(self.0, Some(WaitPidFlag::__WALL));
        }
    }
}
