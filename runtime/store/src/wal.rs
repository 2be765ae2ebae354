//! The `-wal` and `-shm` files of an open database, which somebody may delete as if they were left over.
//!
//! SQLite then goes on committing to a file that no other process can see, and that is lost when this process ends.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::sqlite::beside;

/// The files as they were when the database was opened.
#[derive(Debug)]
pub(crate) struct WalFiles {
    database: Seen,
    files: [Seen; 2],
}

#[derive(Debug)]
struct Seen {
    path: PathBuf,
    inode: Option<u64>,
}

impl Seen {
    fn at(path: PathBuf) -> Self {
        Self { inode: inode(&path), path }
    }

    fn is_unchanged(&self) -> bool {
        inode(&self.path) == self.inode
    }
}

impl WalFiles {
    pub(crate) fn of(database: &Path) -> Self {
        let target = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
        let files = ["-wal", "-shm"].map(|suffix| Seen::at(beside(&target, suffix)));
        Self { database: Seen::at(database.to_owned()), files }
    }

    pub(crate) fn exist(&self) -> bool {
        self.files.iter().all(|file| file.inode.is_some())
    }

    /// Whether one has been deleted or replaced since.
    pub(crate) fn are_lost(&self) -> bool {
        !self.files.iter().all(Seen::is_unchanged)
    }

    /// Whether the database itself has been neither moved nor deleted.
    pub(crate) fn is_database_in_place(&self) -> bool {
        self.database.is_unchanged()
    }

    /// Moves what `db` has committed to the lost files into the database. After that, `db` must be closed.
    pub(crate) fn rescue(&self, db: &Connection) -> rusqlite::Result<()> {
        let counts = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(1)?, row.get::<_, i64>(2)?));
        let (pages, moved) = db.query_row("PRAGMA wal_checkpoint(FULL)", [], counts)?;
        if moved != pages || pages < 0 {
            let busy = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_BUSY);
            return Err(rusqlite::Error::SqliteFailure(busy, Some("database is locked".to_owned())));
        }
        // Another process that has the lost files open must not move the same pages again.
        db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
        // Closing would delete a new log by its name, unread.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        if pages > 0 {
            // A new log was begun on the database as it was without these pages, and would damage it now.
            self.files.iter().for_each(|file| drop(fs::remove_file(&file.path)));
        }
        Ok(())
    }
}

pub(crate) fn inode(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|file| file.ino())
}
