//! Gets an order that stops to the home's owner by any way that is left, and makes nothing on the way.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::Value;
use skillrt_safety::Peer;

use super::client::{Client, ControlError, RETRY};
use super::{Request, running, socket};
use crate::home::Home;

/// How long an owner may be silent before it is taken to be frozen.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this, an e-stop looks whether the silent owner is suspended.
const FIRST_SILENCE_TIMEOUT: Duration = Duration::from_millis(300);
/// How long an owner may take to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

/// Sends the owner `estop`, `stop`, `cancel`, `pause` or `status`. Returns `None` if the home has no owner, or if its
/// owner ends without an answer.
pub fn order(home: &Home, request: &Request) -> Result<Option<Value>, ControlError> {
    order_within(home, request, SILENCE_TIMEOUT)
}

/// Sends the e-stop, as [`order`] does. An owner that is suspended or hung is killed, as its guard would kill it if it
/// were moving something: it cannot then wake up and drive, and the caller can have the ports.
pub fn order_estop(home: &Home, on_kill: impl FnOnce(u32)) -> Result<Option<Value>, ControlError> {
    let mut answer = order_within(home, &Request::Estop, FIRST_SILENCE_TIMEOUT);
    if matches!(answer, Err(ControlError::Silent)) && !owner_of(home).is_some_and(running::is_suspended) {
        answer = order(home, &Request::Estop);
    }
    let Err(ControlError::Silent) = answer else { return answer };
    let Some(owner) = owner_of(home).filter(|owner| kill(*owner)) else { return answer };
    on_kill(owner);
    order(home, &Request::Estop)
}

/// Whether a process has the home's ports.
pub fn is_owned(home: &Home) -> bool {
    socket::is_locked(home) || socket::connect_spare(home).is_some()
}

fn order_within(home: &Home, request: &Request, timeout: Duration) -> Result<Option<Value>, ControlError> {
    let started = Instant::now();
    while started.elapsed() < EXIT_TIMEOUT {
        let Some(client) = find(home, timeout)? else { return Ok(None) };
        match client.order(request, timeout) {
            Err(ControlError::Closing | ControlError::Died) => std::thread::sleep(RETRY),
            answer => return answer.map(Some),
        }
    }
    Err(ControlError::Silent)
}

fn find(home: &Home, timeout: Duration) -> Result<Option<Client>, ControlError> {
    let started = Instant::now();
    while started.elapsed() < timeout {
        let connected = Client::connect(home);
        if let Ok(Some(_)) = connected {
            return connected;
        }
        if let Some(spare) = Client::connect_spare(home) {
            return Ok(Some(spare));
        }
        connected?;
        if !socket::is_locked(home) {
            return Ok(None);
        }
        std::thread::sleep(RETRY);
    }
    Err(ControlError::Silent)
}

/// The process that listens on the home's sockets, as the kernel knows it. Any program's socket can be put in the
/// state folder, so its listener counts only if it also holds the lock.
fn owner_of(home: &Home) -> Option<u32> {
    let listener = |stream: Option<UnixStream>| Peer::of(stream?.as_fd()).ok()?.process;
    listener(socket::connect(home).ok().flatten())
        .filter(|process| running::holds_lock(*process, &home.state_dir()))
        .or_else(|| listener(socket::connect_spare(home)))
}

fn kill(process: u32) -> bool {
    // To `kill`, 0 and below mean whole groups of processes.
    process.cast_signed() > 0 && signal::kill(Pid::from_raw(process.cast_signed()), Signal::SIGKILL).is_ok()
}
