//! Which skill files are being saved, so that none is taken for whole when it is half written.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

// nix's `Inotify` must own its descriptor, and so must tokio, which waits on this one.
use rustix::fs::inotify::{self, ReadFlags, WatchFlags};
use tokio::sync::Notify;

use crate::home::lock;

/// An editor may leave a file missing or empty for this long in the middle of a save.
pub(crate) const LONGEST_GAP: Duration = Duration::from_secs(2);
/// A program that has written nothing for this long, and has not closed the file, is stuck.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const SUFFIX: &str = ".skill.md";

/// What inotify has told of the folder of skills. Until it is given a [`FolderWatch`], it knows of no save.
#[derive(Default)]
pub(crate) struct Saves {
    state: Mutex<Option<State>>,
    changed: Notify,
}

/// Where the saving of one file stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Save {
    /// Nobody has touched it.
    None,
    /// It has changed, and may be about to change again.
    Recent,
    /// A program is writing it.
    Open,
    /// A program began to write it long ago, and has not closed it.
    Stuck,
}

/// Watches the folder of skills, and its parent for the folder's being made or replaced.
pub(crate) struct FolderWatch {
    inotify: Arc<dyn AsFd + Send + Sync>,
    folder: PathBuf,
    parent_watch: Option<i32>,
}

struct State {
    watch: FolderWatch,
    writes: HashMap<String, LastWrite>,
}

struct LastWrite {
    at: Instant,
    is_open: bool,
}

impl FolderWatch {
    /// `inotify` must not block.
    pub(crate) fn new(inotify: Arc<dyn AsFd + Send + Sync>, folder: PathBuf) -> io::Result<Self> {
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let parent_watch =
            folder.parent().and_then(|parent| inotify::add_watch(&inotify, parent, arrivals).ok());
        let watch = Self { inotify, folder, parent_watch };
        watch.add_folder().map(|()| watch)
    }

    fn add_folder(&self) -> io::Result<()> {
        let contents = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        match inotify::add_watch(&self.inotify, &self.folder, contents | names) {
            Ok(_) | Err(rustix::io::Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Saves {
    pub(crate) fn follow(&self, watch: FolderWatch) {
        *lock(&self.state) = Some(State { watch, writes: HashMap::new() });
    }

    /// Waits until the skills may have changed. Only one task may wait.
    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Takes in all that has happened until now, and returns that instant. Call it before reading a file.
    pub(crate) fn catch_up(&self) -> Instant {
        // The watcher's task reports a failure.
        let _ = self.read_events();
        Instant::now()
    }

    /// What has been done to a skill's file `since` an instant. Call it after reading the file.
    pub(crate) fn of(&self, skill: &str, since: Instant) -> Save {
        self.catch_up();
        match lock(&self.state).as_ref().and_then(|state| state.writes.get(skill)) {
            Some(LastWrite { at, is_open: true }) if at.elapsed() > WRITE_TIMEOUT => Save::Stuck,
            Some(LastWrite { is_open: true, .. }) => Save::Open,
            Some(LastWrite { at, .. }) if *at >= since => Save::Recent,
            _ => Save::None,
        }
    }

    /// Reads events until that fails, as it does with `WouldBlock` once there are no more.
    pub(crate) fn read_events(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        let Some(State { watch, writes }) = state.as_mut() else { return Ok(()) };
        writes.retain(|_, write| write.is_open || write.at.elapsed() <= LONGEST_GAP);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&watch.inotify, &mut buffer);
        loop {
            let event = events.next()?;
            let file = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let is_in_parent = Some(event.wd()) == watch.parent_watch;
            if is_in_parent && file != watch.folder.file_name() {
                continue;
            }
            if is_in_parent || event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                writes.clear();
                watch.add_folder()?;
            }
            let skill = file.and_then(OsStr::to_str).and_then(|file| file.strip_suffix(SUFFIX));
            let is_news = match skill {
                Some(skill) => note(writes, skill, event.events()),
                // Such as the database of the SQLite store, which counts once its writer has closed it.
                None => !event.events().intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB),
            };
            if is_news {
                self.changed.notify_one();
            }
        }
    }
}

/// Returns whether this is more than a further write to a file that is open.
fn note(writes: &mut HashMap<String, LastWrite>, skill: &str, what: ReadFlags) -> bool {
    let was_open = writes.get(skill).is_some_and(|write| write.is_open);
    let is_open = what.contains(ReadFlags::MODIFY) || (was_open && what.contains(ReadFlags::ATTRIB));
    writes.insert(skill.to_owned(), LastWrite { at: Instant::now(), is_open });
    !(was_open && is_open)
}
