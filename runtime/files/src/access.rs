//! Who owns a new file, and who may use it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, SFlag, fchmod, fchmodat, fstat, stat};
use nix::unistd::{Gid, Uid, fchownat, geteuid};

const STICKY: u32 = 0o1000;
const FILE_BITS: u32 = 0o666;
/// With set-group-ID.
const FOLDER_BITS: u32 = 0o2777;

/// The owner, the group and the permissions that a folder passes on.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// `None` in a folder that all users share, such as `/tmp`. There the maker and the umask decide.
    owner: Option<(Uid, Gid)>,
    mode: u32,
}

impl Access {
    /// What is passed on by the folder at `path`.
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::inside(&stat(path)?))
    }

    pub(crate) fn inside(folder: &FileStat) -> Self {
        match folder.st_mode & STICKY != 0 && folder.st_mode & 0o002 != 0 {
            true => Self { owner: None, mode: 0o777 },
            false => Self { owner: Some(owner_of(folder)), mode: folder.st_mode & FOLDER_BITS | 0o700 },
        }
    }

    pub(crate) fn without_others(self) -> Self {
        Self { mode: self.mode & !0o007, ..self }
    }

    pub(crate) fn private(self) -> Self {
        Self { mode: 0o600, ..self }
    }

    /// The access for a file that takes the place of `old`.
    pub(crate) fn replacing(self, old: impl AsFd) -> io::Result<Self> {
        let old = fstat(old)?;
        if old.st_mode & SFlag::S_IFMT.bits() != SFlag::S_IFREG.bits() {
            return Ok(self);
        }
        if geteuid().is_root() || geteuid().as_raw() == old.st_uid {
            return Ok(Self { owner: Some(owner_of(&old)), mode: old.st_mode });
        }
        // The file changes hands, so its last owner must be able to reach it through the group.
        Ok(Self { mode: old.st_mode | self.mode & 0o070, ..self })
    }

    pub(crate) fn file_mode(self) -> Mode {
        Mode::from_bits_truncate(self.mode & FILE_BITS)
    }

    pub(crate) fn folder_mode(self) -> Mode {
        Mode::from_bits_truncate(self.mode & FOLDER_BITS)
    }

    /// Hands over what was just made. A refusal is no error, since some filesystems have no owners or modes.
    ///
    /// Only what differs is set: the service's sandbox forbids a `chmod` that names set-group-ID.
    pub(crate) fn give(self, made: impl AsFd, mode: Mode) -> io::Result<()> {
        let found = fstat(&made)?;
        self.give_owner(&made, &found);
        if self.owner.is_some() && Mode::from_bits_truncate(found.st_mode) != mode {
            _ = fchmod(made, mode);
        }
        Ok(())
    }

    /// As [`Self::give`], for an `O_PATH` descriptor. What another user made, or has a second name, is left alone.
    pub(crate) fn adopt(self, made: &impl AsFd, mode: Option<u32>) -> io::Result<()> {
        let found = fstat(made)?;
        if found.st_uid == geteuid().as_raw() && found.st_nlink == 1 {
            self.give_owner(made, &found);
            if let Some(mode) = mode {
                // `fchmod` takes no such descriptor.
                let path = format!("/proc/self/fd/{}", made.as_fd().as_raw_fd());
                _ = fchmodat(
                    AT_FDCWD,
                    path.as_str(),
                    Mode::from_bits_truncate(mode),
                    FchmodatFlags::FollowSymlink,
                );
            }
        }
        Ok(())
    }

    fn give_owner(self, made: impl AsFd, found: &FileStat) {
        if let Some((user, group)) = self.owner.filter(|owner| *owner != owner_of(found)) {
            _ = fchownat(made, "", geteuid().is_root().then_some(user), Some(group), AtFlags::AT_EMPTY_PATH);
        }
    }
}

fn owner_of(file: &FileStat) -> (Uid, Gid) {
    (Uid::from_raw(file.st_uid), Gid::from_raw(file.st_gid))
}
