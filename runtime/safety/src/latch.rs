//! The file that makes the e-stop outlast the process (S8).

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The e-stop is engaged while this file exists, whatever it holds: no damage to it can release a machine.
///
/// These calls wait for the disk. Stop the machine first.
#[derive(Clone, Debug)]
pub struct Latch {
    path: PathBuf,
}

impl Latch {
    /// Names the file.
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// A latch that cannot be read is engaged.
    pub fn is_engaged(&self) -> bool {
        !fs::symlink_metadata(&self.path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Latches, durably.
    pub fn engage(&self) -> io::Result<()> {
        let mut file = match skillrt_files::create_new(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return self.sync_folder(),
            file => file?,
        };
        // The text is for whoever finds the file. On a full disk the empty file latches just as well.
        _ = file.write_all(b"skillrt latch, version 1. It holds for as long as this file exists.\n");
        self.sync_folder()
    }

    /// Unlatches, durably.
    pub fn release(&self) -> io::Result<()> {
        if self.is_engaged() {
            fs::remove_file(&self.path)?;
            self.sync_folder()?;
        }
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(self.path.parent().unwrap_or(Path::new("/")))?.sync_all()
    }
}
