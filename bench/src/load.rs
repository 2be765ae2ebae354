//! The worst that a controller is put through: every core busy, skills that spin, and a disk that has stalled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::Result;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::home::{Daemon, Home};
use crate::http::Connection;
use crate::wait_until;

/// With the run that is measured, these fill the default `maxConcurrentRuns`.
const SPINNING_SKILLS: usize = 31;

/// Threads that never sleep, until this is dropped. A daemon that we start is in their scheduling group.
pub(crate) struct BusyCores(Arc<AtomicBool>);

impl BusyCores {
    /// One for each core.
    pub(crate) fn start() -> Result<Self> {
        Ok(Self::for_at_most(Duration::MAX, thread::available_parallelism()?.get()))
    }

    pub(crate) fn for_at_most(limit: Duration, threads: usize) -> Self {
        let (is_over, started) = (Arc::new(AtomicBool::new(false)), Instant::now());
        for _ in 0..threads {
            let is_over = Arc::clone(&is_over);
            thread::spawn(move || {
                while !is_over.load(Relaxed) && started.elapsed() < limit {
                    hint::black_box(());
                }
            });
        }
        Self(is_over)
    }
}

impl Drop for BusyCores {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A `$set` of the list `L`, with `length` items.
pub(crate) fn list_of(length: usize) -> String {
    format!("$set L = {:?}", Vec::from_iter(0..length))
}

/// The whole load, on one daemon. Drop it before the daemon, which waits for its disk.
pub(crate) struct Load {
    _cores: BusyCores,
    /// Holds the trace database's write lock.
    _database: rusqlite::Connection,
    journal_draft: std::path::PathBuf,
}

impl Load {
    /// Stores the skill that spins. Call it before the daemon starts.
    pub(crate) fn prepare(home: &Home) -> Result<()> {
        let loops = ["A", "B", "C", "D"].iter().enumerate();
        let loops = loops.map(|(depth, name)| format!("{}foreach {name} in ${{L}}:", "    ".repeat(depth)));
        let body = "    ".repeat(4) + r#"$set X = "${A}-${D}""#;
        let ops: Vec<_> = [list_of(1000)].into_iter().chain(loops).chain([body]).collect();
        home.skill("spin", &[], &ops.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub(crate) fn apply(home: &Home, daemon: &Daemon) -> Result<Self> {
        let database = rusqlite::Connection::open(home.path().join("traces/traces.db"))?;
        database.execute_batch("BEGIN IMMEDIATE")?;
        // The journal's next copy goes here, and opening a pipe that nobody reads never returns.
        let journal_draft = home.path().join("state/journal.new");
        wait_until("the journal to rest", || Ok(mkfifo(&journal_draft, Mode::S_IRWXU).is_ok()))?;
        let mut http = Connection::open(daemon.port)?;
        (0..SPINNING_SKILLS).try_for_each(|_| http.fire("spin").map(drop))?;
        wait_until("the skills to spin", || Self::is_spinning(daemon))?;
        Ok(Self { _cores: BusyCores::start()?, _database: database, journal_draft })
    }

    pub(crate) fn is_spinning(daemon: &Daemon) -> Result<bool> {
        Ok(Connection::open(daemon.port)?.metric(r#"skillrt_runs{state="running"}"#)? >= SPINNING_SKILLS)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        // Opened both ways, the pipe lets the waiting writer go on.
        let release = std::fs::File::options().read(true).write(true).open(&self.journal_draft);
        _ = std::fs::remove_file(&self.journal_draft);
        drop(release);
    }
}
