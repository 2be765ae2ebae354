//! What becomes of a damaged trace database. Anyone may mark it, and only the home's owner replaces it.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use skillrt_contracts::store::StoreError;

use super::salvage::salvage;
use crate::file::fault;
use crate::sqlite::{PAGE_BYTES, beside, create, is_damage, move_aside, open};

/// Beside a database that has been found damaged, until it is replaced.
fn marker(database: &Path) -> PathBuf {
    beside(database, ".needs-repair")
}

pub(super) fn is_marked(database: &Path) -> bool {
    marker(database).exists()
}

pub(super) fn mark(database: &Path) {
    // Without the marker, the owner still finds the damage when it starts or meets it.
    let _ = skillrt_files::create_new(&marker(database));
}

pub(super) fn unmark(database: &Path) {
    let _ = fs::remove_file(marker(database));
}

pub(super) fn unrepaired(database: &Path) -> StoreError {
    let what =
        "it is damaged, so records may be missing; the runtime repairs it, and so does `skillrt doctor`";
    fault(database, what)
}

/// Reads the whole file, and says whether it is damaged.
pub(super) fn is_found(database: &Path) -> bool {
    let check = |db: Connection| db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
    open(database).and_then(check).map_or_else(|error| is_damage(&error), |verdict| verdict != "ok")
}

/// What can be read of the file, in a temporary database that takes no change.
pub(super) fn readable_part(database: &Path) -> rusqlite::Result<Connection> {
    let mut copy = Connection::open("")?;
    salvage(database, &mut copy)?;
    copy.pragma_update(None, "query_only", true).map(|()| copy)
}

/// Replaces the file by what can be read of it, and says what was done. If that fails, the file is as it was.
pub(super) fn repair(database: &Path) -> Result<String, StoreError> {
    let draft = beside(database, ".repaired");
    let discard = || ["", "-journal"].map(|suffix| fs::remove_file(beside(&draft, suffix)).is_ok());
    discard();
    create(&draft)?;
    let salvaged = open(&draft).and_then(|mut copy| {
        copy.pragma_update(None, "page_size", PAGE_BYTES)?;
        salvage(database, &mut copy)
    });
    let replaced = salvaged
        .map_err(std::io::Error::other)
        .and_then(|incomplete| Ok((move_aside(database, Some(&draft))?, incomplete)));
    discard();
    let (kept, incomplete) = replaced
        .map_err(|error| fault(database, format_args!("it is damaged, and its repair failed: {error}")))?;
    unmark(database);
    let outcome = match incomplete.is_empty() {
        true => "Every record was recovered".to_owned(),
        false => {
            format!("What could be read was recovered, but rows may be lost from: {}", incomplete.join(", "))
        }
    };
    Ok(fault(database, format_args!("it was damaged, and is kept as {}. {outcome}", kept.display()))
        .to_string())
}
