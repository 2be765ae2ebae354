//! Drives `safety-test-runtime`, and listens at the far end of its port.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::ms;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_safety-test-runtime");
const TIMEOUT: Duration = Duration::from_secs(10);

/// Lines from the runtime and its guard. They end when both have closed their copies.
pub(crate) struct Lines(BufReader<UnixStream>);

impl Lines {
    fn open() -> (Self, OwnedFd) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        (Self(BufReader::new(ours)), theirs.into())
    }

    pub(crate) fn next(&mut self) -> String {
        self.0.by_ref().lines().next().expect("another line").unwrap()
    }

    pub(crate) fn rest(&mut self) -> Vec<String> {
        self.0.by_ref().lines().map(Result::unwrap).collect()
    }
}

pub(crate) struct TestRuntime {
    process: Child,
    /// The last guard that announced itself.
    pub(crate) guard: Pid,
    pub(crate) port: Lines,
    pub(crate) stderr: Lines,
}

impl TestRuntime {
    pub(crate) fn idle() -> Self {
        let (port, theirs) = Lines::open();
        let mut runtime = Self::on(theirs, port);
        assert_eq!([runtime.port.next(), runtime.port.next()], ["stop motor", "stop spare"]);
        runtime
    }

    pub(crate) fn armed() -> Self {
        let mut runtime = Self::idle();
        assert_eq!([runtime.order("arm"), runtime.port.next()], ["ok", "drive"]);
        runtime
    }

    pub(crate) fn on_terminal(terminal: OwnedFd) -> Self {
        Self::on(terminal, Lines::open().0)
    }

    fn on(far_end: OwnedFd, port: Lines) -> Self {
        let (stderr, their_stderr) = Lines::open();
        let process =
            Command::new(PROGRAM).stdin(Stdio::piped()).stdout(far_end).stderr(their_stderr).spawn().unwrap();
        let mut runtime = Self { guard: Pid::from_raw(process.id().cast_signed()), process, port, stderr };
        assert_eq!(runtime.answer(), "ready");
        runtime
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub(crate) fn order(&mut self, order: &str) -> String {
        writeln!(self.process.stdin.as_mut().unwrap(), "{order}").unwrap();
        self.answer()
    }

    fn answer(&mut self) -> String {
        loop {
            let line = self.stderr.next();
            match line.strip_prefix("guard ") {
                Some(id) => self.guard = Pid::from_raw(id.parse().unwrap()),
                None => return line,
            }
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.id(), signal).unwrap();
    }

    /// Waits for its end, and returns the signal that brought it.
    pub(crate) fn killed_by(&mut self) -> Option<Signal> {
        eventually(|| self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().signal().map(|signal| signal.try_into().unwrap())
    }
}

impl Drop for TestRuntime {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// One field of a process's or a thread's `/proc/ID/status`.
pub(crate) fn status_field(id: Pid, name: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim().to_owned()
}

pub(crate) fn await_suspension(id: Pid) {
    eventually(|| status_field(id, "State").starts_with('T'));
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < TIMEOUT, "it never came to hold");
        thread::sleep(ms(5));
    }
}
