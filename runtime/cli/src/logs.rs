//! Logs on standard error that never block whoever writes them (S4).
//!
//! Lines wait in a bounded queue for a thread of their own. When it is full they are dropped and counted.

use std::fmt::{self, Write as _};
use std::io::IsTerminal;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::output::{self, Tone};

const QUEUE_LINES: usize = 256;
const MAX_LINE_BYTES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

enum Entry {
    Line(Level, Option<jiff::Timestamp>, String),
    Flush(SyncSender<()>),
}

static QUEUE: OnceLock<SyncSender<Entry>> = OnceLock::new();
static DROPPED: AtomicUsize = AtomicUsize::new(0);

/// Sends this process's logs at `level` and above to standard error. `SKILLRT_LOG` overrides the level.
pub(crate) fn start(level: Level) {
    let chosen = std::env::var("SKILLRT_LOG").ok().and_then(|name| name.parse().ok());
    let ours = Targets::new().with_target("skillrt", chosen.unwrap_or(LevelFilter::from_level(level)));
    let lines = Lines { timed: level > Level::WARN };
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(lines));
}

/// Waits, not for long, until what has been logged is written.
pub(crate) fn flush() {
    let (done, written) = sync_channel(1);
    if QUEUE.get().is_some_and(|queue| queue.try_send(Entry::Flush(done)).is_ok()) {
        let _ = written.recv_timeout(FLUSH_TIMEOUT);
    }
}

struct Lines {
    timed: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        // systemd's journal keeps the time itself.
        static JOURNALLED: LazyLock<bool> = LazyLock::new(|| {
            std::env::var_os("JOURNAL_STREAM").is_some() && !std::io::stderr().is_terminal()
        });
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut line = fields.message + &fields.others;
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        let time = (self.timed && !*JOURNALLED).then(jiff::Timestamp::now);
        if QUEUE
            .get_or_init(start_writer)
            .try_send(Entry::Line(*event.metadata().level(), time, line))
            .is_err()
        {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}

fn start_writer() -> SyncSender<Entry> {
    let (queue, entries) = sync_channel(QUEUE_LINES);
    // Without the thread the queue is closed, and lines are dropped like any others that cannot be written.
    let _ =
        std::thread::Builder::new().name("logs".into()).spawn(move || entries.into_iter().for_each(write));
    queue
}

fn write(entry: Entry) {
    if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
        output::warning(format!(
            "{dropped} log lines were dropped, because standard error was not read in time"
        ));
    }
    match entry {
        Entry::Flush(done) => drop(done.send(())),
        Entry::Line(level, time, line) => {
            let label = match level {
                Level::ERROR => Tone::Bad.on("error: "),
                Level::WARN => Tone::Warning.on("warning: "),
                _ => "".into(),
            };
            let time = time.map(|time| Tone::Faint.on(format!("{time:.3} ")));
            // Indented, a line break inside a message cannot pass for an entry of its own.
            output::aside(time.into_iter().chain([label, line.replace('\n', "\n  ").into()]));
        }
    }
}
