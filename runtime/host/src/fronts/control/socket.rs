//! The lock on a home, and the two sockets that go with it.
//!
//! The control socket is a file, whose permissions say who may use it. The spare socket has no file, so nothing that
//! happens to the disk can take it away. It serves only orders that stop, and only to root and the owner's own user.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::fcntl::{self, OFlag};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;
use skillrt_safety::Peer;

use crate::home::Home;

pub(super) const SOCKET: &str = "control.sock";
const USER_AND_GROUP: u32 = 0o660;
const ROOT_USER: u32 = 0;

/// The right to open a home's ports and its journal. The kernel frees it when the process dies.
pub struct Ownership {
    home: Home,
    spare: Option<Spare>,
    socket: Socket,
    /// The state directory, locked. It is the last to be dropped.
    state: File,
}

/// The control socket. Dropping it removes its file.
struct Socket {
    listener: UnixListener,
    path: PathBuf,
    file: Metadata,
}

struct Spare {
    listener: UnixListener,
    /// The home's inode is the socket's name. While this is open, no other folder is given that inode.
    _root: OwnedFd,
}

impl Ownership {
    /// Takes the home, unless another process has it. Clients that connect wait from here on, until served.
    pub fn try_take(home: &Home) -> io::Result<Option<Self>> {
        // An owner whose state folder was deleted has lost its lock, and is about to take it again.
        if connect_spare(home).is_some() {
            return Ok(None);
        }
        let Some(state) = lock_state(home)? else { return Ok(None) };
        let socket = Socket::bind(home, &state)?;
        // Anyone can take the spare's name, which must not keep a runtime from starting.
        Ok(Some(Self { home: home.clone(), spare: Spare::bind(home).ok(), socket, state }))
    }

    /// Whether the socket's file is the one that this process made. If it is, so is the locked folder around it.
    pub(super) fn is_intact(&self) -> bool {
        self.socket.is_in_place()
    }

    /// Takes the lock and makes the sockets again, as far as they were deleted or replaced.
    pub(super) fn restore(&mut self) -> io::Result<()> {
        if let Ok(spare) = Spare::bind(&self.home) {
            self.spare = Some(spare);
        }
        if !is_same_file(&self.home.state_dir(), &self.state.metadata()?) {
            self.state =
                lock_state(&self.home)?.ok_or_else(|| io::Error::other("another process has the home"))?;
        }
        self.socket = Socket::bind(&self.home, &self.state)?;
        Ok(())
    }

    pub(super) fn listener(&self) -> &UnixListener {
        &self.socket.listener
    }

    pub(super) fn spare_listener(&self) -> Option<&UnixListener> {
        self.spare.as_ref().map(|spare| &spare.listener)
    }
}

fn lock_state(home: &Home) -> io::Result<Option<File>> {
    home.make_state_dir()?;
    let state = File::open(home.state_dir())?;
    match state.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(state))?),
    }
}

/// Whether a process holds the home's lock. This makes nothing.
pub(super) fn is_locked(home: &Home) -> bool {
    File::open(home.state_dir())
        .is_ok_and(|state| matches!(state.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub(super) fn is_same_file(path: &Path, file: &Metadata) -> bool {
    fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (file.dev(), file.ino()))
}

impl Socket {
    fn bind(home: &Home, state: &File) -> io::Result<Self> {
        let path = home.state_dir().join(SOCKET);
        // One that is there belongs to a process that died.
        let _ = fs::remove_file(&path);
        let listener = listen(&address(home, state)?)?;
        skillrt_files::adopt(&path, Some(USER_AND_GROUP))?;
        Ok(Self { listener, file: fs::metadata(&path)?, path })
    }

    fn is_in_place(&self) -> bool {
        !self.path.is_symlink() && is_same_file(&self.path, &self.file)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Spare {
    fn bind(home: &Home) -> io::Result<Self> {
        let root = fcntl::open(home.root(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Self { listener: listen(&spare_address(&fs::metadata(home.root())?)?)?, _root: root })
    }
}

/// Connects to the home's owner, if one listens and has room for another connection. A link is not the owner's socket.
pub(super) fn connect(home: &Home) -> io::Result<Option<UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound, WouldBlock};
    if home.state_dir().join(SOCKET).is_symlink() {
        return Ok(None);
    }
    match File::open(home.state_dir()).and_then(|state| dial(&address(home, &state)?)) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | WouldBlock) => Ok(None),
        connected => connected.map(Some),
    }
}

/// Connects to the owner's spare socket, if it would serve this user. A stranger who has taken its name is ignored.
pub(super) fn connect_spare(home: &Home) -> Option<UnixStream> {
    let root = fs::metadata(home.root()).ok()?;
    let stream = dial(&spare_address(&root).ok()?).ok()?;
    let (ours, theirs) = (geteuid().as_raw(), Peer::of(stream.as_fd()).ok()?.user);
    (ours == theirs || (ours == ROOT_USER && theirs == root.uid())).then_some(stream)
}

/// Whether the client at the far end of `stream` may use the spare socket.
pub(super) fn may_use_spare(stream: &impl AsFd) -> bool {
    let ours = geteuid().as_raw();
    Peer::of(stream.as_fd()).is_ok_and(|client| [ROOT_USER, ours].contains(&client.user))
}

fn non_blocking_socket() -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    Ok(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?)
}

fn listen(address: &UnixAddr) -> io::Result<UnixListener> {
    let socket = non_blocking_socket()?;
    socket::bind(socket.as_raw_fd(), address)?;
    socket::listen(&socket, Backlog::MAXALLOWABLE)?;
    Ok(socket.into())
}

/// Fails at a full backlog, where `UnixStream::connect` would wait for ever.
fn dial(address: &UnixAddr) -> io::Result<UnixStream> {
    let stream = UnixStream::from(non_blocking_socket()?);
    socket::connect(stream.as_raw_fd(), address)?;
    stream.set_nonblocking(false).map(|()| stream)
}

/// A socket's address holds about 100 bytes, so a home with a longer path is reached through its open directory.
fn address(home: &Home, state: &File) -> io::Result<UnixAddr> {
    Ok(UnixAddr::new(&home.state_dir().join(SOCKET))
        .or_else(|_| UnixAddr::new(format!("/proc/self/fd/{}/{SOCKET}", state.as_raw_fd()).as_str()))?)
}

fn spare_address(root: &Metadata) -> io::Result<UnixAddr> {
    Ok(UnixAddr::new_abstract(format!("skillrt/{}:{}", root.dev(), root.ino()).as_bytes())?)
}
