//! The one way to make a file or a folder in a home.
//!
//! Whatever is made takes the owner, the group and the access of the folder that it is made in, whoever makes it and
//! whatever their umask. So the service can use what root or an operator has left, and the reverse. Only root can
//! give a file away: another user's file takes the group and the access.
//!
//! Missing folders are made on the way. Symbolic links are followed, but see [`resolve`] for root.

mod access;
mod place;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, renameat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

pub use access::Access;
use place::Place;
pub use place::resolve;

/// A disk writes this much whole or not at all.
const SECTOR_BYTES: usize = 512;

/// Reads a file whose content may be kept or quoted, so root follows only the links that [`resolve`] allows.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_all(place::open_existing(&resolve(path)?, OFlag::empty())?)
}

/// As [`read`], for a file that only the runtime makes. A link, a pipe or a device in its place is an error.
pub fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    let (folder, name) = place::split(path)?;
    let file = place::open_existing(&resolve(folder)?.join(name), OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
    if file.metadata()?.is_file() {
        read_all(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

fn read_all(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// Makes a folder, unless it exists.
pub fn create_folder(path: &Path) -> io::Result<()> {
    place::open_folder(&resolve(path)?).map(drop)
}

/// Makes a folder that only its owner and its group can enter, unless it exists.
pub fn create_group_folder(path: &Path) -> io::Result<()> {
    let place = Place::of(&resolve(path)?)?;
    place::enter(&place.folder, &place.name, Access::without_others).map(drop)
}

/// Makes an empty file, and fails with `AlreadyExists` if anything has its name, even a link.
pub fn create_new(path: &Path) -> io::Result<File> {
    let place = Place::of_name(path)?;
    place.create(&place.name, place.access()?)
}

/// As [`create_new`], for a file that belongs to a home and lies outside it, in a folder that exists.
pub fn create_outside(path: &Path, access: Access) -> io::Result<File> {
    place::create(AT_FDCWD, path.as_os_str(), access)
}

/// Opens a file to read it and to add to its end. It is made if it is missing.
pub fn append(path: &Path) -> io::Result<File> {
    let place = Place::of(&resolve(path)?)?;
    match place.create(&place.name, place.access()?) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(place.open(OFlag::O_RDWR | OFlag::O_APPEND)?.into()),
    }
}

/// Writes a file, so that after a power cut it holds either the old bytes or the new.
///
/// A file that exists keeps its own owner, group and access.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Place::of(&resolve(path)?)?.replace(temporary_name().as_ref(), &mut |file| file.write_all(bytes))
}

/// As [`replace`], for a tiny file that one process writes often. While its length stays the same, it is written in
/// place. That costs the flash one block, where a new file and a rename cost several.
pub fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let place = Place::of(&resolve(path)?)?;
    // Another name of the file must keep the old bytes, as it does after a rename.
    let fits = |old: Metadata| old.is_file() && old.nlink() == 1 && old.len() == bytes.len() as u64;
    match place.open(OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).map(File::from) {
        Ok(mut file) if bytes.len() <= SECTOR_BYTES && file.metadata().is_ok_and(fits) => {
            file.write_all(bytes)?;
            file.sync_data()
        }
        _ => replace(path, bytes),
    }
}

/// As [`replace`], for a file that one process writes often, and whose bytes `write` gives piece by piece. Its temporary
/// file is always `NAME.new`, so repeated kills leave only one behind.
pub fn replace_as_sole_writer(
    path: &Path,
    mut write: impl FnMut(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let place = Place::of_name(path)?;
    let temporary = Path::new(&place.name).with_added_extension("new");
    match unlinkat(&place.folder, &temporary, UnlinkatFlags::NoRemoveDir) {
        Ok(()) | Err(Errno::ENOENT) => place.replace(temporary.as_os_str(), &mut write),
        Err(error) => Err(error.into()),
    }
}

/// Writes a new file that only its owner can ever read. It appears whole, and replaces nothing.
pub fn create_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (place, temporary) = (Place::of_name(path)?, temporary_name());
    let written =
        fill(place.create(temporary.as_ref(), place.access()?.private())?, &mut |file| file.write_all(bytes))
            .and_then(|()| {
                Ok(linkat(&place.folder, &*temporary, &place.folder, &*place.name, AtFlags::empty())?)
            });
    _ = unlinkat(&place.folder, &*temporary, UnlinkatFlags::NoRemoveDir);
    written.and_then(|()| place.sync())
}

/// Gives the folder's owner and group to what this user has just made by other means, such as a socket, a link or
/// SQLite's log. With a `mode`, it gets that too. A link is not followed, and no lock on the file is disturbed.
pub fn adopt(path: &Path, mode: Option<u32>) -> io::Result<()> {
    let place = Place::of_name(path)?;
    place.access()?.adopt(&place.open(OFlag::O_PATH)?, mode)
}

impl Place {
    fn replace(&self, temporary: &OsStr, write: Content<'_>) -> io::Result<()> {
        let inherited = self.access()?;
        let access = self.open(OFlag::O_PATH).map_or(Ok(inherited), |old| inherited.replacing(&old))?;
        fill(self.create(temporary, access)?, write)
            .and_then(|()| Ok(renameat(&self.folder, temporary, &self.folder, &*self.name)?))
            .inspect_err(|_| _ = unlinkat(&self.folder, temporary, UnlinkatFlags::NoRemoveDir))?;
        self.sync()
    }
}

/// Writes what a new file is to hold.
type Content<'a> = &'a mut dyn FnMut(&mut File) -> io::Result<()>;

fn fill(mut file: File, write: Content<'_>) -> io::Result<()> {
    write(&mut file)?;
    file.sync_all()
}

fn temporary_name() -> String {
    format!(".tmp{:016x}", RandomState::new().hash_one(std::process::id()))
}
