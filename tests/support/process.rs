//! A child process, whose output can be read at any time.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{Child, Command, ExitStatus};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use serde_json::Value;

use super::{poll, wait_until};

/// A running child, which is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        // The files are in memory, so that a busy disk does not hold up a device that logs before it answers.
        let [stdout, stderr] =
            [(); 2].map(|()| File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC).unwrap()));
        // Appending keeps the processes of one shell from writing over each other.
        let append = |file| File::options().append(true).open(path_of(file)).unwrap();
        command.stdout(append(&stdout)).stderr(append(&stderr));
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.id().cast_signed())
    }

    /// For `SIGSTOP`, it waits until every thread is suspended. They run on until one of them has taken the signal.
    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
        if signal == Signal::SIGSTOP {
            waitid(Id::Pid(self.pid()), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
                .unwrap();
        }
    }

    /// Waits until a command is in a loop that asks the runtime again and again, and prints nothing meanwhile.
    ///
    /// The kernel counts how often its main thread has blocked. A start blocks a few times, and each round of the loop at least once.
    #[track_caller]
    pub(crate) fn wait_until_polling(&self) {
        const MORE_THAN_A_START: u32 = 30;
        wait_until("the command to poll", || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
            let blocked = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            blocked.unwrap().trim().parse::<u32>().unwrap() > MORE_THAN_A_START
        });
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What has been written to standard output so far.
    pub(crate) fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What has been written to standard error so far.
    pub(crate) fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Output {
        let Some(status) = poll(|| self.child.try_wait().unwrap()) else {
            panic!("the process did not exit\nstdout: {}\nstderr: {}", self.stdout(), self.stderr());
        };
        Output { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("standard error of process {}:\n{}", self.id(), self.stderr());
        }
    }
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

fn text_of(file: &File) -> String {
    let bytes = std::fs::read(path_of(file)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a finished process left.
#[derive(Debug)]
pub(crate) struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub(crate) fn exited(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that each of `phrases` was printed, on either stream.
    #[track_caller]
    pub(crate) fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            let said = self.stdout.contains(phrase) || self.stderr.contains(phrase);
            assert!(said, "{phrase:?} was not printed\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        }
        self
    }

    /// Standard output, as JSON.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("not JSON: {error}\nstdout: {}\nstderr: {}", self.stdout, self.stderr),
        }
    }
}
