//! The journal's file in memory-backed storage.
//!
//! That storage is shared by all users, so the file's name is random, and a link in the state folder keeps it.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crc::{CRC_32_ISO_HDLC, Crc};
use nix::fcntl::{FallocateFlags, OFlag, fallocate};
use skillrt_files::Access;

use super::format;

pub(super) const LINK: &str = "journal.live";
/// Slots beyond these get their memory when they are first used.
const PREALLOCATED_SLOTS: usize = 32;

/// Where one home's file is to be found. All of this waits for the disk.
pub(super) struct Location {
    pub(super) state: PathBuf,
    memory: PathBuf,
    prefix: String,
}

impl Location {
    pub(super) fn new(state: &Path, memory: &Path) -> io::Result<Self> {
        // A copy of a home has the same link, and must not share the file.
        let state = skillrt_files::resolve(state)?;
        let home = Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(state.as_os_str().as_encoded_bytes());
        Ok(Self { state, memory: memory.to_owned(), prefix: format!("skillrt-{home:08x}-") })
    }

    fn linked(&self) -> Option<PathBuf> {
        let path = fs::read_link(self.state.join(LINK)).ok()?;
        let is_ours = path.parent()? == self.memory && path.file_name()?.to_str()?.starts_with(&self.prefix);
        (is_ours && !path.is_symlink()).then_some(path)
    }

    /// What the file holds, if a runtime has it open or has left it behind.
    pub(super) fn read(&self) -> Option<Vec<u8>> {
        skillrt_files::read_regular(&self.linked()?).ok().filter(|bytes| bytes.starts_with(format::HEADER))
    }

    /// Opens the file, or makes one. It counts only once it has been [filled](LiveFile::fill).
    pub(super) fn open(&self) -> io::Result<LiveFile> {
        let access = Access::of(&self.state)?;
        // The known name fails if another user's runtime, or anyone else, has made a file of it.
        if let Some(Ok(live)) = self.linked().map(|path| LiveFile::at(path, access)) {
            return Ok(live);
        }
        let name = format!("{}{:016x}", self.prefix, RandomState::new().hash_one(&self.prefix));
        let (live, link) = (LiveFile::create(self.memory.join(name), access)?, self.state.join(LINK));
        _ = fs::remove_file(&link);
        match self.link(&live.path) {
            Ok(()) => Ok(live),
            Err(error) => {
                live.remove();
                Err(io::Error::new(error.kind(), format!("{} cannot be made: {error}", link.display())))
            }
        }
    }

    fn link(&self, live: &Path) -> io::Result<()> {
        let link = self.state.join(LINK);
        symlink(live, &link).and_then(|()| skillrt_files::adopt(&link, None))
    }

    /// Makes the link again if it is missing. If that fails, recovery still has the copy on disk.
    pub(super) fn relink(&self, live: &Path) {
        if !self.state.join(LINK).is_symlink() {
            _ = self.link(live);
        }
    }

    pub(super) fn unlink(&self) {
        _ = fs::remove_file(self.state.join(LINK));
    }
}

/// The open file. Nothing here waits for the disk.
pub(super) struct LiveFile {
    file: File,
    path: PathBuf,
    access: Access,
}

impl LiveFile {
    fn at(path: PathBuf, access: Access) -> io::Result<Self> {
        match OpenOptions::new().write(true).custom_flags(OFlag::O_NOFOLLOW.bits()).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::create(path, access),
            file => Ok(Self { file: file?, path, access }),
        }
    }

    fn create(path: PathBuf, access: Access) -> io::Result<Self> {
        let live = Self { file: skillrt_files::create_outside(&path, access)?, path, access };
        fallocate(&live.file, FallocateFlags::empty(), 0, format::offset(PREALLOCATED_SLOTS) as _)
            .inspect_err(|_| live.remove())?;
        Ok(live)
    }

    /// Makes the file hold just `slots`. The header comes last: without it, the next start reads the copy on disk.
    pub(super) fn fill(self, slots: &[Option<Vec<u8>>]) -> io::Result<Self> {
        let length = self.file.metadata()?.len();
        for slot in (0..).take_while(|slot| *slot < slots.len() || format::offset(*slot) < length) {
            self.write(slot, slots.get(slot).and_then(Option::as_deref).unwrap_or(&format::EMPTY))?;
        }
        self.file.write_all_at(format::HEADER, 0).map(|()| self)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// As by systemd's `RemoveIPC`, when the runtime's user logs out.
    pub(super) fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// A new file under the same name, to which the link still leads.
    pub(super) fn recreate(&self) -> io::Result<Self> {
        Self::create(self.path.clone(), self.access)
    }

    pub(super) fn write(&self, slot: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, format::offset(slot))
    }

    /// Only its owner can delete the file, so it is emptied first.
    pub(super) fn remove(&self) {
        _ = self.file.set_len(0);
        _ = fs::remove_file(&self.path);
    }
}
