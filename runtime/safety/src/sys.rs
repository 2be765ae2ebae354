//! The calls that have no safe wrapper. This is all of the `unsafe` code on the host.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::io;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::process::{Resource, getrlimit};

/// Moves the calling thread to `SCHED_FIFO`, at `wanted` or else at the most that its limit allows.
pub fn raise_priority(wanted: u8) -> Option<u8> {
    let limit = getrlimit(Resource::Rtprio).current.and_then(|limit| u8::try_from(limit).ok());
    [wanted, wanted.min(limit.unwrap_or(wanted))].into_iter().find(|priority| {
        // SAFETY: all zeroes is a valid `sched_param`, and the thread named is the calling one.
        // This is the pthread call because musl's `sched_setscheduler` always fails.
        unsafe {
            let mut param: libc::sched_param = std::mem::zeroed();
            param.sched_priority = i32::from(*priority);
            libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &raw const param) == 0
        }
    })
}

/// Keeps every page in memory from its first use, so that code that has stopped a device once, as it does when
/// a link opens, never waits for the disk to do so again.
pub(crate) fn lock_memory() -> bool {
    // Under a limit, locking future mappings would turn that limit into failed allocations.
    let unlimited = getrlimit(Resource::Memlock).current.is_none();
    let future = if unlimited { MlockAllFlags::FUTURE } else { MlockAllFlags::empty() };
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::ONFAULT | future).is_ok()
}

/// Has the GNU C library give large blocks and the end of its heap back when they are freed. Left alone, it
/// raises both thresholds to the largest block that it has seen, and never merges the smallest blocks.
///
/// It also keeps to one heap, as the static binary's allocator does, since a thread's own heap cannot shrink while
/// memory is locked. So call this before the threads start.
pub fn keep_little_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: each call sets one of the allocator's parameters, under its lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_MXFAST, 0);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Hands back the free memory that lies between blocks in use, which the GNU C library would keep.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) fn ignore_signal(signal: libc::c_int) {
    // SAFETY: ignoring a signal installs no handler, so no code runs in a signal's context.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub(crate) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`. With no new action, the call only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Who is at the far end of a Unix socket, as the kernel knows it.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its process's id, unless that is outside this process's container.
    pub process: Option<u32>,
    /// Its user's id.
    pub user: u32,
}

impl Peer {
    /// Asks the kernel. rustix's call for this cannot represent a process outside the container.
    pub fn of(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (into, mut size) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
        // SAFETY: SO_PEERCRED writes at most `size` bytes, which is the size of `peer`.
        match unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, into, &raw mut size)
        } {
            0 => Ok(Self { process: u32::try_from(peer.pid).ok().filter(|id| *id != 0), user: peer.uid }),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// How many bytes wait in a terminal's output queue.
pub fn unsent_bytes(port: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: TIOCOUTQ writes one `int`, and `count` is one.
    match unsafe { libc::ioctl(port.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(usize::try_from(count).unwrap_or(0)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A mutex whose holder runs at the priority of its highest waiter.
///
/// With an ordinary mutex, a busy CPU could keep the holder, and so the safety thread, waiting without limit.
pub struct PriorityMutex<T> {
    /// Boxed, because a pthread mutex may not move.
    raw: Box<UnsafeCell<libc::pthread_mutex_t>>,
    value: UnsafeCell<T>,
}

// SAFETY: the pthread mutex is on the heap and tied to no thread while it is unlocked.
unsafe impl<T: Send> Send for PriorityMutex<T> {}
// SAFETY: the value is reached only through `Locked`, of which there is one at a time.
unsafe impl<T: Send> Sync for PriorityMutex<T> {}

impl<T> PriorityMutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        let raw = Box::new(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER));
        let mut attributes = MaybeUninit::<libc::pthread_mutexattr_t>::uninit();
        // SAFETY: the attributes are initialised before use and destroyed after it, and the mutex is not yet
        // shared. Where the kernel has no priority inheritance the C library refuses it, and the mutex is
        // left an ordinary one.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_settype(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ERRORCHECK);
            libc::pthread_mutexattr_setprotocol(attributes.as_mut_ptr(), libc::PTHREAD_PRIO_INHERIT);
            libc::pthread_mutex_init(raw.get(), attributes.as_ptr());
            libc::pthread_mutexattr_destroy(attributes.as_mut_ptr());
        }
        Self { raw, value: UnsafeCell::new(value) }
    }

    /// Panics, where a plain mutex would hang, if this thread holds the lock already.
    pub fn lock(&self) -> Locked<'_, T> {
        // SAFETY: the mutex is initialised, and stays at its address until `self` is dropped.
        let error = unsafe { libc::pthread_mutex_lock(self.raw.get()) };
        assert_eq!(error, 0, "a lock is not taken twice by one thread");
        Locked { mutex: self, same_thread: PhantomData }
    }
}

/// The value of a [`PriorityMutex`], which is unlocked when this is dropped.
pub struct Locked<'a, T> {
    mutex: &'a PriorityMutex<T>,
    /// The thread that locked must be the one that unlocks.
    same_thread: PhantomData<*const ()>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock for as long as `self` lives.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread holds the lock, and `self` is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for Locked<'_, T> {
    fn drop(&mut self) {
        // SAFETY: this thread locked the mutex, since `Locked` cannot be sent to another.
        unsafe { libc::pthread_mutex_unlock(self.mutex.raw.get()) };
    }
}
