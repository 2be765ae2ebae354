//! A command's end of the control socket. It blocks, and needs no runtime and no settings.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::protocol::{Envelope, Frame, Greeting, Request, VERSION, line_of};
use super::socket::{self, Ownership};
use crate::home::{Home, Role};

/// How long the owner may take over anything but a run.
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a run may wait for the owner to show that it is awake.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const RETRY: Duration = Duration::from_millis(5);

/// Who has the home's ports.
pub enum Reached {
    /// Another process.
    Owner(Client),
    /// Nobody did, so the caller has them now.
    Vacant(Ownership),
}

/// Why a request has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ControlError {
    /// The runtime said no, for this reason.
    #[error("{0}")]
    Refused(String),
    /// The owner is exiting and has done nothing. [`reach`] again.
    #[error("the runtime is shutting down")]
    Closing,
    /// The owner died with the request in hand.
    #[error("the runtime ended before it answered; `skillrt fires --all` shows what ran")]
    Died,
    /// The owner is frozen.
    #[error("the runtime does not answer; end its process, which stops the machine, and start it again")]
    Silent,
    /// The owner took an order, and has not said that it is done.
    #[error("the runtime took the order, and did not finish it in time; its disk may be stalled")]
    Unfinished,
    /// The lock or the socket cannot be used.
    #[error("{state}: {cause}\n  help: run this as the runtime's user, or as a member of its group")]
    Unreachable {
        /// The home's state directory.
        state: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The answer is not of this version's making.
    #[error(
        "the runtime's answer cannot be read ({0}); restart it, so that it is the same version as this command"
    )]
    Garbled(#[from] serde_json::Error),
}

/// Connects to the process that owns the home, or else takes the home.
pub fn reach(home: &Home) -> Result<Reached, ControlError> {
    let started = Instant::now();
    // An owner has the lock and no socket for a moment at its start and at its end.
    while started.elapsed() < TIMEOUT {
        if let Some(client) = Client::connect(home)? {
            return Ok(Reached::Owner(client));
        }
        if let Some(ownership) = Ownership::try_take(home).map_err(|cause| unreachable(home, cause))? {
            return Ok(Reached::Vacant(ownership));
        }
        std::thread::sleep(RETRY);
    }
    Err(ControlError::Silent)
}

fn unreachable(home: &Home, cause: io::Error) -> ControlError {
    ControlError::Unreachable { state: home.state_dir(), cause }
}

/// A connection, good for one request.
pub struct Client {
    stream: BufReader<UnixStream>,
    role: Option<Role>,
}

impl Client {
    /// Connects to the process that owns the home, if there is one.
    pub fn connect(home: &Home) -> Result<Option<Self>, ControlError> {
        let connect = || {
            let Some(stream) = socket::connect(home)? else { return Ok(None) };
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            Ok(Some(Self { stream: BufReader::new(stream), role: None }))
        };
        connect().map_err(|cause| unreachable(home, cause))
    }

    /// Connects to the owner's spare socket, which takes only what [`Client::order`] sends.
    pub(super) fn connect_spare(home: &Home) -> Option<Self> {
        socket::connect_spare(home).map(|stream| Self { stream: BufReader::new(stream), role: None })
    }

    /// Sends a request that is safe to leave with a frozen owner. The owner has `timeout` to show that it is awake.
    pub(super) fn order(mut self, request: &Request, timeout: Duration) -> Result<Value, ControlError> {
        self.send(request);
        let _ = self.stream.get_ref().set_read_timeout(Some(timeout));
        self.role()?;
        let _ = self.stream.get_ref().set_read_timeout(Some(TIMEOUT));
        match self.read::<Frame>() {
            Err(ControlError::Silent) => Err(ControlError::Unfinished),
            last => last?.ok_or(ControlError::Died)?.into_answer(),
        }
    }

    /// If this fails, what is read next says why.
    fn send(&self, request: &Request) {
        let _ = self.stream.get_ref().write_all(&line_of(&Envelope { version: VERSION, request }));
    }

    /// What kind of process the owner is.
    pub fn role(&mut self) -> Result<Role, ControlError> {
        let role = match self.role {
            Some(role) => role,
            None => self.read::<Greeting>()?.ok_or(ControlError::Closing)?.role,
        };
        Ok(*self.role.insert(role))
    }

    /// A function that cancels the request, from any thread. The answer still comes.
    pub fn canceller(&self) -> io::Result<impl Fn() + Send + use<>> {
        let stream = self.stream.get_ref().try_clone()?;
        Ok(move || drop(stream.shutdown(Shutdown::Write)))
    }

    /// Sends the request, passes each item to `on_item`, and returns the answer.
    pub fn ask(mut self, request: &Request, mut on_item: impl FnMut(Value)) -> Result<Value, ControlError> {
        if request.starts_a_run() {
            // Left in the socket of a suspended owner, it would run whenever that woke (S12).
            let _ = self.stream.get_ref().set_read_timeout(Some(GREETING_TIMEOUT));
            self.role()?;
        }
        self.send(request);
        self.role()?;
        if request.is_open_ended() {
            let _ = self.stream.get_ref().set_read_timeout(None);
        }
        loop {
            match self.read()?.ok_or(ControlError::Died)? {
                Frame::Item(item) => on_item(item),
                last => return last.into_answer(),
            }
        }
    }

    /// The next message, or `None` if the connection has ended.
    fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, ControlError> {
        let mut line = Vec::new();
        match self.stream.read_until(b'\n', &mut line) {
            Ok(_) if line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&line)?)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ControlError::Silent),
            _ => Ok(None),
        }
    }
}

impl Frame {
    pub(crate) fn into_answer(self) -> Result<Value, ControlError> {
        match self {
            Self::Item(answer) | Self::Done(answer) => Ok(answer),
            Self::Refused(reason) => Err(ControlError::Refused(reason)),
            Self::Closing => Err(ControlError::Closing),
        }
    }
}
