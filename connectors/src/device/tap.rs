//! A view of a link's traffic, for the `monitor` command.
//!
//! The safety thread records stops here, so recording takes no lock and allocates nothing: it is one
//! non-blocking write to a datagram socket, whose kernel buffer is the bounded queue. What does not fit is
//! counted and dropped. While nobody watches, recording is one atomic load.

use std::io::{self, IoSlice};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::broadcast::{self, error::RecvError};

/// A longer message is shown cut short.
pub(crate) const LONGEST: usize = 4096;
/// How many messages a slow monitor may fall behind.
const BACKLOG: usize = 256;

/// Which way bytes went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// To the device.
    Sent,
    /// From the device.
    Received,
}

/// One message on a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// When it passed, in microseconds since the Unix epoch.
    pub at_us: u64,
    /// Which way it went.
    pub direction: Direction,
    /// The bytes, with everything but printable ASCII escaped, so that it is safe on a terminal.
    pub text: String,
    /// How many messages were dropped since the one before.
    pub missed: u64,
}

#[derive(Default)]
pub(crate) struct Tap {
    monitors: Arc<AtomicUsize>,
    dropped: Arc<AtomicU64>,
    /// Made for the first monitor.
    outlet: OnceLock<Outlet>,
}

struct Outlet {
    socket: UnixDatagram,
    feed: broadcast::Sender<Traffic>,
}

impl Tap {
    pub(crate) fn is_watched(&self) -> bool {
        self.monitors.load(Relaxed) > 0
    }

    pub(crate) fn record(&self, direction: Direction, bytes: &[u8]) {
        if !self.is_watched() {
            return;
        }
        let Some(outlet) = self.outlet.get() else { return };
        let at_us = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
        let parts = [&at_us.to_ne_bytes()[..], &[direction as u8], &bytes[..bytes.len().min(LONGEST)]];
        if nix::sys::uio::writev(&outlet.socket, &parts.map(IoSlice::new)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn monitor(&self, links: &Handle) -> io::Result<Monitor> {
        let outlet = match self.outlet.get() {
            Some(outlet) => outlet,
            None => self.open_outlet(links)?,
        };
        let feed = outlet.feed.subscribe();
        self.monitors.fetch_add(1, Relaxed);
        Ok(Monitor { feed, monitors: Arc::clone(&self.monitors) })
    }

    fn open_outlet(&self, links: &Handle) -> io::Result<&Outlet> {
        let (socket, far_end) = UnixDatagram::pair()?;
        socket.set_nonblocking(true)?;
        far_end.set_nonblocking(true)?;
        let _context = links.enter();
        let far_end = tokio::net::UnixDatagram::from_std(far_end)?;
        Ok(self.outlet.get_or_init(|| {
            let feed = broadcast::Sender::new(BACKLOG);
            links.spawn(forward(far_end, feed.clone(), Arc::clone(&self.dropped)));
            Outlet { socket, feed }
        }))
    }
}

/// Escapes everything but printable ASCII, so that it is safe on a terminal.
pub(crate) fn escape(bytes: &[u8]) -> String {
    bytes.escape_ascii().to_string().replace("\\\"", "\"").replace("\\'", "'")
}

async fn forward(
    socket: tokio::net::UnixDatagram,
    feed: broadcast::Sender<Traffic>,
    dropped: Arc<AtomicU64>,
) {
    let mut buffer = vec![0; LONGEST + 9];
    while let Ok(length) = socket.recv(&mut buffer).await {
        let Some((at_us, [way, bytes @ ..])) = buffer[..length].split_first_chunk() else { continue };
        // With no monitor left, there is nobody to tell.
        let _ = feed.send(Traffic {
            at_us: u64::from_ne_bytes(*at_us),
            direction: if *way == Direction::Sent as u8 { Direction::Sent } else { Direction::Received },
            text: escape(bytes),
            missed: dropped.swap(0, Relaxed),
        });
    }
}

/// Follows a link's traffic. Falling behind loses messages, and never slows the link.
pub struct Monitor {
    feed: broadcast::Receiver<Traffic>,
    monitors: Arc<AtomicUsize>,
}

impl Monitor {
    /// Waits for the next message, or returns `None` once there can be no more. Cancel safe.
    pub async fn next(&mut self) -> Option<Traffic> {
        let mut missed = 0;
        loop {
            match self.feed.recv().await {
                Ok(traffic) => return Some(Traffic { missed: traffic.missed + missed, ..traffic }),
                Err(RecvError::Lagged(count)) => missed += count,
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.monitors.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn traffic_is_shown_both_ways_with_control_bytes_escaped() {
        let tap = Tap::default();
        tap.record(Direction::Sent, b"unwatched");
        let mut monitor = tap.monitor(&Handle::current()).unwrap();
        tap.record(Direction::Sent, b"SAY \"hi\"\n");
        tap.record(Direction::Received, b"\x1b[2J");

        let (first, second) = (monitor.next().await.unwrap(), monitor.next().await.unwrap());
        assert_eq!((first.direction, first.text.as_str()), (Direction::Sent, "SAY \"hi\"\\n"));
        assert_eq!((second.direction, second.text.as_str()), (Direction::Received, "\\x1b[2J"));
    }

    #[tokio::test]
    async fn s4_a_full_tap_drops_and_counts_rather_than_waits() {
        let tap = Tap::default();
        let mut monitor = tap.monitor(&Handle::current()).unwrap();
        for _ in 0..20_000 {
            tap.record(Direction::Sent, b"STOP\n");
        }
        assert!(monitor.next().await.unwrap().missed > 0);
    }
}
