//! A terminal on the controller's port, as an operator would use to set it up.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::stat::Mode;

/// Longer than a healthy controller takes over anything that is asked here.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Console(File);

impl Console {
    /// Opens the port of a controller that has just been switched on, and waits for its banner.
    pub(super) fn open(port: &Path) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let mut console = Self(nix::fcntl::open(port, flags, Mode::empty()).unwrap().into());
        while !console.line(REPLY_TIMEOUT).expect("a banner").starts_with("Grbl") {}
        console
    }

    pub(super) fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    /// The next line that is not empty, if one comes within `timeout`.
    pub(super) fn line(&mut self, timeout: Duration) -> Option<String> {
        let (mut line, until) = (String::new(), Instant::now() + timeout);
        loop {
            let left =
                if line.is_empty() { until.saturating_duration_since(Instant::now()) } else { REPLY_TIMEOUT };
            let mut readable = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            if ppoll(&mut readable, Some(left.into()), None) == Ok(0) {
                return None;
            }
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap();
            match byte[0] {
                b'\n' if !line.is_empty() => return Some(line),
                b'\r' | b'\n' => {}
                byte => line.push(byte.into()),
            }
        }
    }
}
