//! From a path to an open folder and a name in it.
//!
//! Links are judged once, by [`resolve`]. From there on none is followed, so one that appears later leads nowhere.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::unistd::{fsync, geteuid};

use crate::Access;

/// As in the kernel.
const MAX_LINKS: u32 = 40;

/// The absolute path, free of links, that `path` leads to. Its end need not exist.
///
/// Root follows another user's link only to what that user owns, or to a folder of the home's owner, who is
/// taken to be the owner of the folder that holds the link, unless that is root. Otherwise
/// whoever can write in a home could have root's next command write anywhere.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    follow(PathBuf::new(), &std::path::absolute(path)?, &mut 0)
}

fn follow(mut reached: PathBuf, path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = reached.pop(),
            _ => {
                let next = reached.join(component);
                reached = match fs::symlink_metadata(&next).ok().filter(fs::Metadata::is_symlink) {
                    None => next,
                    Some(_) if *links == MAX_LINKS => return Err(Errno::ELOOP.into()),
                    Some(link) => {
                        *links += 1;
                        let target = follow(reached, &fs::read_link(&next)?, links)?;
                        check_link(&next, link.uid(), &target)?;
                        target
                    }
                };
            }
        }
    }
    Ok(reached)
}

fn check_link(link: &Path, maker: u32, target: &Path) -> io::Result<()> {
    let home_owner = || Some(fs::metadata(link.parent()?).ok()?.uid()).filter(|owner| *owner != 0);
    let is_harmless =
        |found: fs::Metadata| found.uid() == maker || (found.is_dir() && Some(found.uid()) == home_owner());
    let nearest = || target.ancestors().find_map(|path| fs::symlink_metadata(path).ok());
    if !geteuid().is_root() || maker == 0 || nearest().is_some_and(is_harmless) {
        return Ok(());
    }
    let (link, target) = (link.display(), target.display());
    let why =
        format!("root does not read or write through {link}: user {maker} owns that link, and not {target}");
    Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
}

/// Opens the folder at a resolved path, and makes those that are missing.
pub(crate) fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let root = open(AT_FDCWD, "/".as_ref(), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
    path.iter().skip(1).try_fold(root, |folder, name| enter(&folder, name, |access| access))
}

/// Opens the file at a resolved path to read it. This makes nothing.
pub(crate) fn open_existing(path: &Path, flags: OFlag) -> io::Result<File> {
    let ((folder, name), way) = (split(path)?, OFlag::O_PATH | OFlag::O_DIRECTORY);
    let root = open(AT_FDCWD, "/".as_ref(), way)?;
    let folder = folder.iter().skip(1).try_fold(root, |folder, name| open(&folder, name, way))?;
    Ok(open(&folder, name, flags | OFlag::O_RDONLY)?.into())
}

/// Opens the folder `name`. If it is missing, it is made with what `narrow` leaves of its parent's access.
pub(crate) fn enter(parent: &OwnedFd, name: &OsStr, narrow: fn(Access) -> Access) -> io::Result<OwnedFd> {
    match open(parent, name, OFlag::O_PATH | OFlag::O_DIRECTORY) {
        Err(Errno::ENOENT) => {}
        found => return Ok(found?),
    }
    let access = narrow(Access::inside(&fstat(parent)?));
    let made = match mkdirat(parent, name, access.folder_mode() - Mode::S_ISGID) {
        Err(Errno::EEXIST) => false,
        made => made.map(|()| true)?,
    };
    let folder = open(parent, name, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    if made {
        access.give(&folder, access.folder_mode())?;
    }
    Ok(folder)
}

fn open(folder: impl AsFd, name: &OsStr, flags: OFlag) -> Result<OwnedFd, Errno> {
    openat(folder, name, flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

pub(crate) fn create(folder: impl AsFd, name: &OsStr, access: Access) -> io::Result<File> {
    let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let file = openat(folder, name, flags, access.file_mode())?;
    access.give(&file, access.file_mode())?;
    Ok(file.into())
}

/// A name in a folder that exists.
pub(crate) struct Place {
    pub(crate) folder: OwnedFd,
    pub(crate) name: OsString,
}

impl Place {
    /// The place at a resolved path.
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let (folder, name) = split(path)?;
        Ok(Self { folder: open_folder(folder)?, name: name.to_owned() })
    }

    /// The place of the last name in `path`, even if that is a link.
    pub(crate) fn of_name(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let (folder, name) = split(&path)?;
        Self::of(&resolve(folder)?.join(name))
    }

    pub(crate) fn access(&self) -> io::Result<Access> {
        Ok(Access::inside(&fstat(&self.folder)?))
    }

    pub(crate) fn open(&self, flags: OFlag) -> Result<OwnedFd, Errno> {
        open(&self.folder, &self.name, flags)
    }

    /// Makes a new file in the same folder.
    pub(crate) fn create(&self, name: &OsStr, access: Access) -> io::Result<File> {
        create(&self.folder, name, access)
    }

    /// Makes the folder's names last through a power cut.
    pub(crate) fn sync(&self) -> io::Result<()> {
        Ok(fsync(open(&self.folder, ".".as_ref(), OFlag::O_RDONLY)?)?)
    }
}

pub(crate) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::ErrorKind::IsADirectory.into())
}
