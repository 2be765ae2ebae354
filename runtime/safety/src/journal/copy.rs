//! The journal's copy on disk, and the thread that looks after both files, off every run's path.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::live::Location;
use super::{Inner, Table, format, lock};

pub(super) const COPY: &str = "journal";
/// The least pause between copies, which spares an SD card. A power cut can lose this much.
const COPY_INTERVAL: Duration = Duration::from_secs(1);
/// A run that is traced within this time needs no copy.
const SHORT_RUN: Duration = Duration::from_millis(100);

/// The copy that the last runtime left, if any. One that cannot be read comes back empty, which is damage.
pub(super) fn read(state: &Path) -> Option<Vec<u8>> {
    match skillrt_files::read_regular(&state.join(COPY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        bytes => Some(bytes.unwrap_or_default()),
    }
}

pub(super) fn keep_damaged(state: &Path, bytes: &[u8]) -> PathBuf {
    let mut names = (1..).map(|number| state.join(format!("{COPY}.damaged-{number}")));
    let path = names.find(|path| !path.exists() && !path.is_symlink()).expect("the names never end");
    // The runtime must come up even where the evidence cannot be saved.
    _ = skillrt_files::replace(&path, bytes);
    path
}

/// Writes the first copy, which marks the runtime as running before anything can arm, and starts the thread
/// that keeps it up to date until the journal is closed.
pub(super) fn start(journal: Arc<Inner>, location: Location) -> io::Result<JoinHandle<()>> {
    let mut copier = Copier { journal, location, on_disk: None };
    copier.restore_live_file();
    copier.copy();
    thread::Builder::new().name("journal".into()).spawn(move || {
        let mut interval = COPY_INTERVAL;
        while copier.await_change(interval) {
            copier.restore_live_file();
            interval = if copier.lacks_only_new_entries() {
                // Those have used this much of their interval.
                COPY_INTERVAL.saturating_sub(SHORT_RUN)
            } else {
                copier.copy();
                COPY_INTERVAL
            };
        }
        copier.finish();
    })
}

struct Copier {
    journal: Arc<Inner>,
    location: Location,
    /// The records that the copy is known to hold.
    on_disk: Option<Vec<Vec<u8>>>,
}

impl Copier {
    /// Opens the live file if there is none that works, and links it again if its link was deleted.
    fn restore_live_file(&self) {
        let working = lock(&self.journal.table).live_file().ok().map(|live| live.path().to_owned());
        if let Some(path) = working {
            return self.location.relink(&path);
        }
        // This waits for the disk, so the table is not locked meanwhile.
        let opened = self.location.open();
        let mut table = lock(&self.journal.table);
        table.live = opened.and_then(|live| live.fill(&table.slots)).map_err(|error| error.to_string());
    }

    fn lacks_only_new_entries(&self) -> bool {
        let table = lock(&self.journal.table);
        self.on_disk.as_ref().is_some_and(Vec::is_empty)
            && table.open_entries > 0
            && table.last_empty.elapsed() < SHORT_RUN
    }

    fn copy(&mut self) {
        let mut table = lock(&self.journal.table);
        let records: Vec<_> = table.slots.iter().flatten().cloned().collect();
        table.dirty = false;
        drop(table);

        // A state folder that is gone is for the home's owner to make again.
        let is_deleted = || self.location.state.is_dir() && !self.location.state.join(COPY).exists();
        if self.on_disk.as_ref() != Some(&records) || is_deleted() {
            let written = skillrt_files::replace_as_sole_writer(&self.location.state.join(COPY), |file| {
                write(file, &records)
            });
            self.on_disk = written.is_ok().then_some(records);
            let mut table = lock(&self.journal.table);
            table.dirty |= written.is_err();
            table.copy_error = written.err().map(|error| error.to_string());
        }
    }

    /// Returns `false` once the journal is closed. While an entry is open or the live file is missing, it returns
    /// after each interval, since nothing announces that the file was deleted or that there is room for one.
    fn await_change(&self, interval: Duration) -> bool {
        let Inner { table, changed, .. } = &*self.journal;
        let pause = |table, time| {
            let paused = changed.wait_timeout_while(table, time, |table: &mut Table| !table.closed);
            paused.unwrap_or_else(PoisonError::into_inner).0
        };
        let table = pause(lock(table), interval.saturating_sub(SHORT_RUN));
        let is_idle = |table: &Table| !table.dirty && table.live.is_ok() && table.open_entries == 0;
        let table = changed.wait_while(table, |table| is_idle(table) && !table.closed);
        !pause(table.unwrap_or_else(PoisonError::into_inner), SHORT_RUN).closed
    }

    fn finish(mut self) {
        if lock(&self.journal.table).open_entries > 0 {
            self.restore_live_file();
            return self.copy();
        }
        _ = fs::remove_file(self.location.state.join(COPY));
        if let Ok(live) = &lock(&self.journal.table).live {
            live.remove();
        }
        self.location.unlink();
    }
}

/// Each record goes straight to its block. An image of the file would take 4 KiB of memory for each open entry.
fn write(file: &File, records: &[Vec<u8>]) -> io::Result<()> {
    file.write_all_at(format::HEADER, 0)?;
    records.iter().enumerate().try_for_each(|(slot, record)| file.write_all_at(record, format::offset(slot)))
}
