//! Pseudo-terminals that stand in for serial ports, and the threads that serve them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::pty;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::stat::Mode;
use nix::sys::termios::{self, SetArg};

const OPEN_FLAGS: OFlag =
    OFlag::O_RDWR.union(OFlag::O_NOCTTY).union(OFlag::O_NONBLOCK).union(OFlag::O_CLOEXEC);

/// The device's end of a pseudo-terminal. A host opens `path`, and may close and reopen it at will.
#[derive(Debug)]
pub struct Pty {
    /// The port, as a host names it.
    pub path: PathBuf,
    /// What the device reads and writes. It never blocks.
    pub device: OwnedFd,
    /// Held so that the terminal stays raw, and does not hang up, between hosts.
    host: OwnedFd,
}

impl Pty {
    /// Makes a raw terminal.
    pub fn open() -> io::Result<Self> {
        let device = pty::posix_openpt(OPEN_FLAGS)?;
        pty::unlockpt(&device)?;
        let path = PathBuf::from(pty::ptsname_r(&device)?);
        Ok(Self { host: open_raw(&path)?, path, device: device.into() })
    }

    /// Takes what the host has written, which may be nothing.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        // A real port forgets its exclusive mode at the last close, even of a host that was killed. This one is never
        // closed, so it is told to. The host's file lock still keeps a second host out.
        // nix has this call only as an unsafe one.
        rustix::termios::ioctl_tiocnxcl(&self.host)?;
        read(&self.device)
    }

    /// Sends to the host as a UART does: bytes that nobody takes are lost.
    pub fn write(&self, bytes: &[u8]) {
        send(&self.device, bytes);
    }
}

/// Opens a terminal for bytes as they are, without blocking.
pub(crate) fn open_raw(path: &Path) -> io::Result<OwnedFd> {
    let terminal = nix::fcntl::open(path, OPEN_FLAGS, Mode::empty())?;
    let mut settings = termios::tcgetattr(&terminal)?;
    termios::cfmakeraw(&mut settings);
    termios::tcsetattr(&terminal, SetArg::TCSANOW, &settings)?;
    Ok(terminal)
}

/// Takes what has arrived, which may be nothing.
pub(crate) fn read(terminal: impl AsFd) -> io::Result<Vec<u8>> {
    let mut buffer = [0; 4096];
    match nix::unistd::read(terminal, &mut buffer) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(length) => Ok(buffer[..length].to_vec()),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

/// Sends as a UART does: bytes that nobody takes are lost.
pub(crate) fn send(terminal: impl AsFd, bytes: &[u8]) {
    let _ = nix::unistd::write(terminal, bytes);
}

/// A thread that sleeps on descriptors and takes orders. Dropping it ends the thread.
#[derive(Debug)]
pub(crate) struct Worker<T> {
    orders: mpsc::Sender<Option<T>>,
    wake_up: Arc<EventFd>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

/// The worker's side.
pub(crate) struct Inbox<T> {
    orders: mpsc::Receiver<Option<T>>,
    wake_up: Arc<EventFd>,
}

impl<T: Send + 'static> Worker<T> {
    pub(crate) fn spawn(
        name: &str,
        work: impl FnOnce(Inbox<T>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let wake_up = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (orders, received) = mpsc::channel();
        let inbox = Inbox { orders: received, wake_up: wake_up.clone() };
        let thread = thread::Builder::new().name(name.into()).spawn(|| work(inbox))?;
        Ok(Self { orders, wake_up, thread: Some(thread) })
    }
}

impl<T> Worker<T> {
    pub(crate) fn order(&self, order: T) {
        self.send(Some(order));
    }

    fn send(&self, order: Option<T>) {
        if self.orders.send(order).is_ok() {
            let _ = self.wake_up.write(1);
        }
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.send(None);
        self.thread.take().map(JoinHandle::join);
    }
}

impl<T> Inbox<T> {
    /// Sleeps until there are bytes or orders, or for `limit`. Returns the orders, or `None` when it is time to end.
    pub(crate) fn wait(&self, on: &[BorrowedFd<'_>], limit: Option<Duration>) -> io::Result<Option<Vec<T>>> {
        let descriptors = on.iter().copied().chain([self.wake_up.as_fd()]);
        let mut polled: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut polled, limit.map(Into::into), None) {
            Ok(_) | Err(Errno::EINTR) => read(&self.wake_up)?,
            Err(error) => return Err(error.into()),
        };
        Ok(self.orders.try_iter().collect())
    }
}
