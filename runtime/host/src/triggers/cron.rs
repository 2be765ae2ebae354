//! Sleeps until the timetable's next instant, or until somebody sets the clock.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::io::Errno;
// On 32-bit ARM, nix's timers end in 2038.
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use serde::{Deserialize, Serialize};
use skillrt_lang::Cron;
use tokio::sync::watch;

use super::readable::Readable;
use super::timetable::{Span, Timetable};
use super::{Dispatcher, Triggers};
use crate::home::faults::Faults;
use crate::home::settings::Settings;
use crate::home::{Tasks, clock};
use crate::skills::declarations::{CRON, Table};

const FORMAT_VERSION: u32 = 1;

/// `state/cron.json`: the spans that have had their fires, in seconds of Unix time.
#[derive(Serialize, Deserialize)]
struct Served {
    version: u32,
    served: Vec<(i64, i64)>,
}

/// Prepares the daemon's cron task. Must be called inside the runtime that is to run it.
pub(crate) fn task(
    settings: &Settings,
    triggers: Arc<Triggers>,
    dispatcher: Arc<Dispatcher>,
    faults: Faults,
    tasks: Tasks,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let file = settings.home.state_dir().join("cron.json");
    let served = load(&file).unwrap_or_else(|damage| {
        faults.set("cron at start", Some(damage));
        Vec::new()
    });
    let zone = settings.time_zone.clone().unwrap_or_else(TimeZone::system);
    let timetable = Timetable::new(zone, settings.limits.start_delay, served);
    let alarm = Alarm::new()?;
    if !clock::is_set(Timestamp::now()) {
        tracing::warn!("the clock is not set, so cron triggers wait until it is");
    }
    Ok(async move {
        let (served, to_save) = watch::channel(Vec::new());
        tokio::select! {
            Err(error) = fire(&triggers, &dispatcher, timetable, &alarm, served) => faults.set("cron's timer", Some(error)),
            () = save(&tasks, &faults, file, to_save) => {}
        }
    })
}

async fn fire(
    triggers: &Triggers,
    dispatcher: &Arc<Dispatcher>,
    mut timetable: Timetable,
    alarm: &Alarm,
    served: watch::Sender<Vec<Span>>,
) -> io::Result<()> {
    let mut tables = triggers.changes();
    tables.mark_changed();
    loop {
        let stepped = tokio::select! {
            biased;
            _ = tables.changed() => {
                timetable.set(schedules(&tables.borrow_and_update()), Timestamp::now());
                continue;
            }
            stepped = alarm.wait(timetable.next_instant()) => stepped?,
        };
        if stepped {
            tracing::info!("the clock was set; cron makes up for no gap, and repeats no fire");
        }
        let (due, table) = (timetable.advance(Timestamp::now(), stepped), triggers.table());
        for due in &due {
            if let Some(trigger) = table.with_id(&due.id).filter(|trigger| trigger.is_live()) {
                dispatcher.cron(trigger, due.at, due.missed);
            }
        }
        if !due.is_empty() {
            // The runs take their first steps now, so that no command waits behind the save.
            tokio::task::yield_now().await;
            served.send_replace(timetable.served().to_vec());
        }
    }
}

fn schedules(table: &Table) -> impl Iterator<Item = (String, Cron)> {
    let live = table.all().iter().filter(|trigger| trigger.source == CRON && trigger.is_live());
    live.filter_map(|trigger| Some((trigger.id.clone(), Cron::parse(&trigger.name).ok()?)))
}

/// Saves behind the fires, which never wait for the disk. A start fires nothing that is past in any case, so the
/// file matters only when the clock has also been set back.
async fn save(tasks: &Tasks, faults: &Faults, file: PathBuf, mut spans: watch::Receiver<Vec<Span>>) {
    while spans.changed().await.is_ok() {
        let seconds = |span: &Span| (span.start().as_second(), span.end().as_second());
        let served = Served {
            version: FORMAT_VERSION,
            served: spans.borrow_and_update().iter().map(seconds).collect(),
        };
        let (file, text) = (file.clone(), serde_json::json!(served).to_string());
        let saved = tasks.blocking(move || skillrt_files::overwrite(&file, text.as_bytes())).await;
        faults.set("cron", saved.err());
    }
}

fn load(file: &Path) -> Result<Vec<Span>, String> {
    let read = || {
        let Served { version: FORMAT_VERSION, served } =
            serde_json::from_slice(&std::fs::read(file).ok()?).ok()?
        else {
            return None;
        };
        let span =
            |(first, last)| Some(Timestamp::from_second(first).ok()?..=Timestamp::from_second(last).ok()?);
        served.into_iter().map(span).collect()
    };
    if !file.exists() {
        return Ok(Vec::new());
    }
    read().ok_or_else(|| match skillrt_store::set_aside(file) {
        Ok(kept) => format!("{} was damaged, and is kept as {}", file.display(), kept.display()),
        Err(error) => format!("{} is damaged, and cannot be set aside: {error}", file.display()),
    })
}

/// A timer on the wall clock.
struct Alarm(Readable);

impl Alarm {
    fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        Readable::new(timer).map(Self)
    }

    /// Waits for `instant`, or for the clock to be set. Returns whether it was set.
    async fn wait(&self, instant: Option<Timestamp>) -> io::Result<bool> {
        let at = |tv_sec| Timespec { tv_sec, tv_nsec: 0 };
        let when =
            Itimerspec { it_interval: at(0), it_value: at(instant.unwrap_or(Timestamp::MAX).as_second()) };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        let expired = match timerfd_settime(&self.0, flags, &when) {
            Ok(_) => self.0.read_with(|| Ok(rustix::io::read(&self.0, &mut [0; 8])?)).await,
            Err(error) => Err(error.into()),
        };
        match expired {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CANCELED) => Ok(true),
            expired => expired.map(|_| false),
        }
    }
}
