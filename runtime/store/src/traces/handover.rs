//! Runs that a process could not store before it ended, left as `.waiting/ID.json` for the next to open the database.
//!
//! This keeps whole traces through a lock or damage, even for a command that has no journal. A full disk defeats it.

use std::io;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::change::{Change, Inserter};
use super::import::read;
use super::packing::PackedRun;
use super::prune;
use crate::file::entries;
use crate::sqlite::to_json;

/// No skill has such a name.
const FOLDER: &str = ".waiting";

pub(super) fn leave(database: &Path, run: &PackedRun) -> io::Result<()> {
    let file = database.with_file_name(FOLDER).join(&run.id).with_added_extension("json");
    skillrt_files::replace(&file, to_json(&run.unpack()?).as_bytes())
}

pub(super) fn files(database: &Path) -> Vec<PathBuf> {
    let folder = database.with_file_name(FOLDER);
    let mut files: Vec<_> =
        entries(&folder).filter(|file| file.extension() == Some("json".as_ref())).collect();
    files.sort();
    files
}

/// Stores the runs that were left, and deletes their files.
pub(super) fn collect(db: &mut Connection, database: &Path) -> rusqlite::Result<()> {
    let mut stored = files(database);
    if stored.is_empty() {
        return Ok(());
    }
    let transaction = db.transaction()?;
    let mut inserter = Inserter::new(&transaction, prune::advance_age(&transaction, prune::uptime())?);
    for file in std::mem::take(&mut stored) {
        if let Some(trace) = read(&file) {
            inserter.apply(&Change::Run { run: PackedRun::new(trace), alert: false, report: None })?;
            stored.push(file);
        }
    }
    inserter.finish()?;
    transaction.commit()?;
    // One that stays is stored again, which changes nothing.
    stored.iter().for_each(|file| drop(std::fs::remove_file(file)));
    Ok(())
}
