//! Takes in the traces that the reference runtime left as `SKILL/ID.json`, when the database is first made.

use std::fs;
use std::path::Path;

use rusqlite::Connection;
use skillrt_contracts::trace::TraceRecord;

use super::change::{Change, Inserter};
use super::packing::PackedRun;
use super::prune;
use crate::file::entries;

/// Imports every trace under `folder`, oldest first, and leaves the files as they are.
///
/// Returns a notice if some could not be read. None of the runs is brought to the supervisor again.
pub(super) fn json_traces(db: &Connection, folder: &Path) -> rusqlite::Result<Option<String>> {
    let files = entries(folder).flat_map(|skill| entries(&skill));
    let files =
        files.filter(|file| file.extension().is_some_and(|extension| extension == "json") && file.is_file());
    // Each file is read twice, so that only one trace is in memory at a time.
    let mut dated: Vec<_> =
        files.map(|file| (read(&file).map(|trace| trace.completed_at_ms), file)).collect();
    dated.sort();

    let mut inserter = Inserter::new(db, prune::advance_age(db, prune::uptime())?);
    let mut unreadable = Vec::new();
    for (_, file) in dated {
        match read(&file) {
            Some(trace) => {
                inserter.apply(&Change::Run { run: PackedRun::new(trace), alert: false, report: None })?
            }
            None => unreadable.push(file),
        }
    }
    inserter.finish()?;
    Ok(unreadable.first().map(|first| {
        format!(
            "{} of the old trace files could not be read and imported, such as {}",
            unreadable.len(),
            first.display()
        )
    }))
}

pub(super) fn read(file: &Path) -> Option<TraceRecord> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}
