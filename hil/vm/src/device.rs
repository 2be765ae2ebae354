//! A motor controller that takes lines of text. It moves from a `DRIVE` until the next `STOP`, whatever else happens.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Line {
    Drive,
    Stop,
    Other(String),
}

#[derive(Clone, Default)]
pub(crate) struct Device(Arc<Shared>);

#[derive(Default)]
struct Shared {
    received: Mutex<Vec<(Instant, Line)>>,
    changed: Condvar,
}

impl Device {
    /// Answers on these wires until they are cut.
    pub(crate) fn connect(&self, wires: UnixStream) {
        let device = self.clone();
        thread::spawn(move || {
            for text in BufReader::new(&wires).split(b'\n').map_while(Result::ok) {
                let (line, answer) = match &text[..] {
                    b"" => continue,
                    b"STOP" => (Line::Stop, "STOPPED\n"),
                    _ if text.starts_with(b"DRIVE ") => (Line::Drive, "OK\n"),
                    _ => (Line::Other(text.escape_ascii().to_string()), "ERR\n"),
                };
                device.lock().push((Instant::now(), line));
                device.0.changed.notify_all();
                _ = (&wires).write_all(answer.as_bytes());
            }
        });
    }

    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    /// All that has arrived since [`Device::forget`].
    pub(crate) fn received(&self) -> Vec<Line> {
        self.lock().iter().map(|(_, line)| line.clone()).collect()
    }

    /// The lines that have arrived after `since`.
    pub(crate) fn received_since(&self, since: Instant) -> Vec<Line> {
        self.lock().iter().filter(|(at, _)| *at > since).map(|(_, line)| line.clone()).collect()
    }

    /// When `wanted` first arrived after `since`. Waits up to `limit` for that.
    pub(crate) fn wait_for(&self, wanted: &Line, since: Instant, limit: Duration) -> Option<Instant> {
        let find = |received: &[(Instant, Line)]| {
            received.iter().find(|(at, line)| *at > since && line == wanted).map(|(at, _)| *at)
        };
        let waited =
            self.0.changed.wait_timeout_while(self.lock(), limit, |received| find(received).is_none());
        find(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Instant, Line)>> {
        self.0.received.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
