//! What /proc says of the runtimes on this machine. It is only read: no other home is connected to.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::socket::{SOCKET, is_same_file};
use nix::sys::stat;

use crate::home::Home;
use crate::skills::Setup;

/// The homes, other than `home`, whose ports a process has. Any user sees those outside containers whose paths fit a
/// socket's address. The others are seen by their own user and by root.
pub fn other_running_homes(home: &Home) -> Vec<PathBuf> {
    let sockets = read("/proc/net/unix");
    let listening = sockets.lines().filter_map(listening_path).filter(|path| path.ends_with(SOCKET));
    let locked = file_locks().into_iter().flat_map(|lock| lock.paths());
    let folders = listening.filter_map(Path::parent).map(Path::to_owned).chain(locked);
    let homes: BTreeSet<_> = folders
        .filter(|folder| folder.ends_with("state"))
        .filter_map(|state| Some(state.parent()?.to_owned()))
        .collect();
    let own = fs::metadata(home.root()).ok();
    homes.into_iter().filter(|path| !own.as_ref().is_some_and(|own| is_same_file(path, own))).collect()
}

/// Whether the device at `path` is there, and no process has locked it as a runtime does.
fn is_port_free(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|port| {
        let (major, minor) = (stat::major(port.dev()), stat::minor(port.dev()));
        let file = format!("{major:02x}:{minor:02x}:{}", port.ino());
        file_locks().iter().all(|lock| lock.file != file)
    })
}

/// Whether the process has locked the file at `path`.
pub(super) fn holds_lock(pid: u32, path: &Path) -> bool {
    let is_held = |file| file_locks().iter().any(|lock| lock.pid == pid.to_string() && lock.is_on(&file));
    fs::metadata(path).is_ok_and(is_held)
}

/// Whether the process has been stopped by a signal or a debugger.
pub(super) fn is_suspended(pid: u32) -> bool {
    let stat = read(&format!("/proc/{pid}/stat"));
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The path in a line of /proc/net/unix, if the socket listens. The path may hold spaces.
fn listening_path(line: &str) -> Option<&Path> {
    const LISTENING: &str = "00010000";
    let path = &line[line.find(" /")? + 1..];
    (line.split(' ').nth(3) == Some(LISTENING)).then_some(Path::new(path))
}

struct FileLock {
    pid: String,
    /// `MAJOR:MINOR:INODE`.
    file: String,
}

fn file_locks() -> Vec<FileLock> {
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, file, ..] => Some(FileLock { pid: pid.to_owned(), file: file.to_owned() }),
        _ => None,
    };
    read("/proc/locks").lines().filter_map(parse).collect()
}

impl FileLock {
    /// Only the inode is compared, since some file systems give `stat` another device number.
    fn is_on(&self, file: &fs::Metadata) -> bool {
        self.file.ends_with(&format!(":{}", file.ino()))
    }

    /// The paths by which the holder has the file open, if this user may see them.
    fn paths(&self) -> Vec<PathBuf> {
        let open = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        let is_it = |link: &PathBuf| fs::metadata(link).is_ok_and(|it| self.is_on(&it));
        open.map(|entry| entry.path()).filter(is_it).filter_map(|link| link.read_link().ok()).collect()
    }
}

/// Whether the home has actuators, and each one's serial port is there and not in use. This opens nothing.
pub fn has_free_actuators(setup: &Setup) -> bool {
    let mut actuators = setup.wiring.entries().iter().filter(|entry| entry.motion().is_some());
    setup.wiring.has_actuators()
        && actuators.all(|entry| {
            let path =
                setup.wiring.file().expanded(&[entry.name(), "config", "path"], &setup.settings.environment);
            path.is_ok_and(|path| path.as_str().map(Path::new).is_none_or(is_port_free))
        })
}
