//! Opens a file only if the operator allows it, with no gap between the check and the open.
//!
//! The path is resolved to one without links, and that is checked. It is then opened one component at a time with
//! `O_NOFOLLOW`, so a link put in its way meanwhile fails the open and cannot lead elsewhere. All of this blocks.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat, fstatat, mkdirat};

const LONGEST_PATH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

/// Where file ops may go.
pub(super) struct PathPolicy {
    pub(super) allowed: Vec<PathBuf>,
    pub(super) protected: Vec<PathBuf>,
}

pub(super) enum Opened {
    Regular(File),
    /// In non-blocking mode.
    Fifo(File),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error("it is outside the directories of SKILLSCRIPT_FS_ALLOWLIST")]
    Outside,
    #[error("it belongs to the runtime, which no skill may read or change")]
    Protected,
    #[error("it is a device or a part of the kernel, which a skill reaches only through a connector")]
    Device,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for OpenError {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl PathPolicy {
    /// To write, this makes the missing directories and the file, and empties a regular one.
    pub(super) fn open(&self, path: &Path, access: Access) -> Result<Opened, OpenError> {
        let path = self.check(path, access)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let directory = open_directory(parent, access)?;
        // Merely opening a device can act on it, as it resets many a board.
        if let Ok(found) = fstatat(&directory, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            refuse_device(&found)?;
        }
        let mode = if access == Access::Write { OFlag::O_WRONLY | OFlag::O_CREAT } else { OFlag::O_RDONLY };
        let flags = mode | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = File::from(openat(&directory, name, flags, Mode::from_bits_truncate(0o666))?);
        match refuse_device(&fstat(&file)?)? {
            SFlag::S_IFIFO => Ok(Opened::Fifo(file)),
            _ if access == Access::Write => Ok(file.set_len(0).map(|()| Opened::Regular(file))?),
            _ => Ok(Opened::Regular(file)),
        }
    }

    fn check(&self, path: &Path, access: Access) -> Result<PathBuf, OpenError> {
        if path.as_os_str().len() > LONGEST_PATH {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let path = resolve(path).map_err(|_| OpenError::Outside)?;
        let is_under = |roots: &[PathBuf]| {
            roots.iter().flat_map(|root| resolve(root)).any(|root| path.starts_with(root))
        };
        if !is_under(&self.allowed) {
            Err(OpenError::Outside)
        } else if is_under(&self.protected) {
            Err(OpenError::Protected)
        } else if reaches_the_kernel(&path, access) {
            Err(OpenError::Device)
        } else {
            Ok(path)
        }
    }
}

/// A write under /sys or /proc can drive a pin, and a process's directory shows its secrets and its ports.
fn reaches_the_kernel(path: &Path, access: Access) -> bool {
    match path.strip_prefix("/proc") {
        Ok(rest) => {
            access == Access::Write
                || rest.to_string_lossy().starts_with(|first: char| first.is_ascii_digit())
        }
        Err(_) => access == Access::Write && path.starts_with("/sys"),
    }
}

/// The absolute path with every link followed, as far as it exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

fn open_directory(path: &Path, access: Access) -> Result<OwnedFd, Errno> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut directory = fcntl::open("/", flags, Mode::empty())?;
    for name in path.iter().skip(1) {
        directory = match openat(&directory, name, flags, Mode::empty()) {
            Err(Errno::ENOENT) if access == Access::Write => {
                match mkdirat(&directory, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => openat(&directory, name, flags, Mode::empty())?,
                    Err(errno) => return Err(errno),
                }
            }
            opened => opened?,
        };
    }
    Ok(directory)
}

/// Returns the type of any other file.
fn refuse_device(file: &FileStat) -> Result<SFlag, OpenError> {
    match SFlag::from_bits_truncate(file.st_mode) & SFlag::S_IFMT {
        SFlag::S_IFCHR | SFlag::S_IFBLK | SFlag::S_IFSOCK => Err(OpenError::Device),
        kind => Ok(kind),
    }
}
