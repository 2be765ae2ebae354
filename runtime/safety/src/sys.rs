//! System calls, above all those that have no safe wrapper. This is all of the `unsafe` code on the host.
#![allow(unsafe_code)]

mod allocator;

use std::cell::{Cell, UnsafeCell};
use std::io::{self, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{SigHandler, Signal};
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg};
use nix::unistd::Pid;

pub use self::allocator::Allocator;

thread_local! {
    static IS_REAL_TIME: Cell<bool> = const { Cell::new(false) };
}

/// Moves the calling thread to `SCHED_FIFO`, at `wanted` or else at the most that its limit allows.
pub fn raise_priority(wanted: u8) -> Option<u8> {
    let limit = getrlimit(Resource::RLIMIT_RTPRIO).ok().and_then(|(limit, _)| u8::try_from(limit).ok());
    let granted = [wanted, wanted.min(limit.unwrap_or(wanted))]
        .into_iter()
        .find(|priority| set_policy(libc::SCHED_FIFO, *priority));
    granted.inspect(|_| IS_REAL_TIME.set(true))
}

/// Moves the calling thread to the lowest real-time priority, which no thread or program that it starts inherits.
/// Without real-time rights it does nothing.
pub fn raise_to_lowest_real_time() {
    set_policy(libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, 1);
}

/// Moves the calling thread back to ordinary priority, and lets the threads that have waited for it run.
pub(crate) fn lower_priority() {
    set_policy(libc::SCHED_OTHER, 0);
    IS_REAL_TIME.set(false);
    std::thread::yield_now();
}

fn set_policy(policy: libc::c_int, priority: u8) -> bool {
    // SAFETY: all zeroes is a valid `sched_param`, and the thread named is the calling one.
    // This is the pthread call because musl's `sched_setscheduler` always fails.
    unsafe {
        let mut param: libc::sched_param = std::mem::zeroed();
        param.sched_priority = priority.into();
        libc::pthread_setschedparam(libc::pthread_self(), policy, &raw const param) == 0
    }
}

/// Whether [`raise_priority`] has succeeded on the calling thread.
pub(crate) fn is_real_time() -> bool {
    IS_REAL_TIME.get()
}

/// Asks for the shortest time slice for the calling thread, so that it runs soon after it wakes on a busy processor.
///
/// Its share of the processor stays the same, so this needs no rights. Linux before 6.12 ignores it.
pub fn request_short_slice() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: all zeroes is a valid `sched_attr`. Each call uses at most `size` bytes of it, for the calling thread.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            // The programs that a skill starts get the usual slice.
            attributes.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Keeps every page in memory from its first use, so that code that has stopped a device once, as it does when
/// a link opens, never waits for the disk to do so again.
pub(crate) fn lock_memory() -> bool {
    // Under a limit, locking future mappings would turn that limit into failed allocations.
    let unlimited = getrlimit(Resource::RLIMIT_MEMLOCK).is_ok_and(|(limit, _)| limit == RLIM_INFINITY);
    let future = if unlimited { MlockAllFlags::MCL_FUTURE } else { MlockAllFlags::empty() };
    mlockall(MlockAllFlags::MCL_CURRENT | MlockAllFlags::from_bits_retain(libc::MCL_ONFAULT) | future).is_ok()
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

pub(crate) fn ignore_signal(signal: Signal) {
    // SAFETY: ignoring a signal installs no handler, so no code runs in a signal's context.
    _ = unsafe { nix::sys::signal::signal(signal, SigHandler::SigIgn) };
}

/// nix's `sigaction` cannot read an action without setting one.
pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`. With no new action, the call only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// A child that has ended or been suspended, if there is one. It fails once there are no children.
///
/// nix's `waitpid` loses the status of a child that a real-time signal has ended.
pub(crate) fn poll_children() -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the call writes one `int`, and `status` is one.
    let child =
        Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) })?;
    Ok((child != 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status))))
}

/// The control message that carries one descriptor.
#[repr(C)]
struct Attachment {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

/// Sends one packet, without blocking. nix's `sendmsg` allocates, which nothing under the safety lock may do.
pub(crate) fn send_packet(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    attached: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: all zeroes is valid for both structures. The call only reads `data` and `attachment`, which outlive
    // it. On Linux a control message's data follows its header with no gap, as the field does in `Attachment`.
    let sent = unsafe {
        let (mut packet, mut attachment): (libc::msghdr, Attachment) = std::mem::zeroed();
        (packet.msg_iov, packet.msg_iovlen) = (&raw mut data, 1);
        if let Some(attached) = attached {
            attachment.header.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
            (attachment.header.cmsg_level, attachment.header.cmsg_type) =
                (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            attachment.descriptor = attached.as_raw_fd();
            (packet.msg_control, packet.msg_controllen) =
                ((&raw mut attachment).cast(), size_of::<Attachment>() as _);
        }
        libc::sendmsg(socket.as_raw_fd(), &raw const packet, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
    };
    Ok(Errno::result(sent).map(drop)?)
}

/// Blocks for one packet, and returns its length and the descriptor that came with it.
pub(crate) fn receive_packet(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
) -> nix::Result<(usize, Option<OwnedFd>)> {
    let (mut data, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(RawFd));
    let packet =
        recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let attached = packet.cmsgs().into_iter().flatten().find_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    });
    // SAFETY: the kernel has just opened this descriptor, and nothing else knows of it.
    Ok((packet.bytes, attached.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })))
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
    /// Asks the kernel.
    pub fn of(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let peer = getsockopt(&socket, PeerCredentials)?;
        Ok(Self { process: u32::try_from(peer.pid()).ok().filter(|id| *id != 0), user: peer.uid() })
    }
}

#[allow(unreachable_pub, reason = "the macros make public functions")]
mod ioctl {
    use nix::libc;

    nix::ioctl_read_bad!(output_queue_length, libc::TIOCOUTQ, libc::c_int);
    nix::ioctl_none_bad!(end_exclusive_mode, libc::TIOCNXCL);
    // A `struct serial_rs485` is eight words, of which the first has the flags.
    nix::ioctl_read_bad!(get_rs485, libc::TIOCGRS485, [u32; 8]);
    nix::ioctl_readwrite_bad!(set_rs485, libc::TIOCSRS485, [u32; 8]);
    // GPIO_V2_LINE_SET_VALUES_IOCTL, whose `struct gpio_v2_line_values` is the values and then the mask.
    nix::ioctl_readwrite!(set_line_values, 0xB4, 0x0F, [u64; 2]);
}

/// Gives each line in `mask`, of a GPIO line request, its bit of `values`.
pub(crate) fn set_lines(request: BorrowedFd<'_>, values: u64, mask: u64) -> nix::Result<()> {
    let mut argument = [values, mask];
    // SAFETY: the call reads two `u64`s, and `argument` is that.
    unsafe { ioctl::set_line_values(request.as_raw_fd(), &raw mut argument) }.map(drop)
}

/// Has the kernel switch a port's RS-485 driver on for each frame. The delays and the polarity that the board has set are
/// kept. If it has set none, RTS is on while sending.
pub fn enable_rs485(port: BorrowedFd<'_>) -> io::Result<()> {
    const ENABLED: u32 = 1;
    const RTS_ON_SEND: u32 = 2;
    const RTS_AFTER_SEND: u32 = 4;
    let mut settings = [0; 8];
    // SAFETY: the call writes one `struct serial_rs485`, and `settings` is as large as that.
    unsafe { ioctl::get_rs485(port.as_raw_fd(), &raw mut settings) }?;
    settings[0] |= if settings[0] & RTS_AFTER_SEND == 0 { ENABLED | RTS_ON_SEND } else { ENABLED };
    // SAFETY: the call reads and writes the same structure.
    unsafe { ioctl::set_rs485(port.as_raw_fd(), &raw mut settings) }?;
    if settings[0] & ENABLED == 0 { Err(io::ErrorKind::Unsupported.into()) } else { Ok(()) }
}

/// How many bytes wait in a terminal's output queue.
pub fn unsent_bytes(port: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count = 0;
    // SAFETY: TIOCOUTQ writes one `int`, and `count` is one.
    unsafe { ioctl::output_queue_length(port.as_raw_fd(), &raw mut count) }?;
    Ok(usize::try_from(count).unwrap_or(0))
}

/// Lets other processes open a terminal again. Anything that is no terminal is left as it is.
pub(crate) fn end_exclusive_mode(port: BorrowedFd<'_>) {
    // SAFETY: TIOCNXCL takes no argument.
    _ = unsafe { ioctl::end_exclusive_mode(port.as_raw_fd()) };
}

/// Where the kernel has no priority inheritance the C library refuses it, and the mutex is left an ordinary one.
///
/// # Safety
///
/// No other thread may use `mutex` yet, and it may not move afterwards.
unsafe fn initialise_priority_mutex(mutex: *mut libc::pthread_mutex_t) {
    let mut attributes = MaybeUninit::<libc::pthread_mutexattr_t>::uninit();
    // SAFETY: the attributes are initialised before use and destroyed after it.
    unsafe {
        libc::pthread_mutexattr_init(attributes.as_mut_ptr());
        libc::pthread_mutexattr_settype(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ERRORCHECK);
        libc::pthread_mutexattr_setprotocol(attributes.as_mut_ptr(), libc::PTHREAD_PRIO_INHERIT);
        libc::pthread_mutex_init(mutex, attributes.as_ptr());
        libc::pthread_mutexattr_destroy(attributes.as_mut_ptr());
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
        // SAFETY: the mutex is not yet shared, and stays in its box.
        unsafe { initialise_priority_mutex(raw.get()) };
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
