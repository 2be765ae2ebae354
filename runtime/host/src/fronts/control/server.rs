//! The owner's end of the control socket. It runs on the links' thread, so that no skill can delay an e-stop.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use skillrt_contracts::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::protocol::{Envelope, Frame, Greeting, Request, VERSION, line_of};
use super::{Ownership, Requester, answer, socket};
use crate::fronts::Host;
use crate::home::Role;
use crate::runs::LatchCounts;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer requests are parsed off the links' thread. Every request that stops a machine is shorter.
const SHORT_REQUEST_BYTES: usize = 256;
/// A stream waits for its client beyond this.
const QUEUED_ITEMS: usize = 16;
/// Beyond this many connections that have sent no request, the oldest is closed, so that an e-stop finds a descriptor.
const MOST_SILENT_CLIENTS: usize = 256;
const STALE_SETTINGS: &str =
    "the settings have changed since the command that has the ports read them; end that command first";

/// Serves a home's sockets, from the moment that it is made.
pub(crate) struct Server {
    ownership: Ownership,
    service: Service,
    listeners: Vec<JoinHandle<()>>,
}

#[derive(Clone)]
struct Service {
    host: Host,
    /// Those who are still owed an answer.
    connections: TaskTracker,
    /// Cancelled at [`Server::open`].
    starting: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Socket {
    Control,
    Spare,
}

impl Server {
    /// Orders that stop are obeyed at once. All other requests wait for [`Server::open`].
    pub(crate) fn start(host: Host, ownership: Ownership) -> io::Result<Self> {
        let service = Service { host, connections: TaskTracker::new(), starting: CancellationToken::new() };
        let mut server = Self { ownership, service, listeners: Vec::new() };
        server.listen().map(|()| server)
    }

    pub(crate) fn open(&self) {
        self.service.starting.cancel();
    }

    /// Takes no more connections, and returns those that are still owed an answer.
    pub(crate) fn close(&mut self) -> TaskTracker {
        self.listeners.drain(..).for_each(|listener| listener.abort());
        self.open();
        self.service.connections.close();
        self.service.connections.clone()
    }

    /// Whether there is nothing to [restore](Server::restore).
    pub(super) fn is_intact(&self) -> bool {
        self.service.connections.is_closed() || self.ownership.is_intact()
    }

    pub(super) fn restore(&mut self) -> io::Result<()> {
        self.ownership.restore()?;
        tracing::warn!("the control socket was removed, and has been made again");
        self.listen()
    }

    fn listen(&mut self) -> io::Result<()> {
        let links = &self.service.host.tasks.links;
        let _inside = links.enter();
        let spare = self.ownership.spare_listener().map(|listener| (listener, Socket::Spare));
        let mut listeners = Vec::new();
        for (listener, socket) in [(self.ownership.listener(), Socket::Control)].into_iter().chain(spare) {
            let listener = UnixListener::from_std(listener.try_clone()?)?;
            listeners.push(links.spawn(accept(self.service.clone(), listener, socket)));
        }
        std::mem::replace(&mut self.listeners, listeners).iter().for_each(JoinHandle::abort);
        Ok(())
    }
}

async fn accept(service: Service, listener: UnixListener, socket: Socket) {
    let mut silent = VecDeque::<CancellationToken>::new();
    loop {
        let accepted = listener.accept().await;
        silent.retain(|reading| !reading.is_cancelled());
        match accepted {
            Ok((stream, _)) if socket == Socket::Spare && !socket::may_use_spare(&stream) => {}
            Ok((stream, _)) => {
                let excess = silent.len().saturating_sub(MOST_SILENT_CLIENTS);
                silent.drain(..excess).for_each(|reading| reading.cancel());
                let reading = CancellationToken::new();
                silent.push_back(reading.clone());
                service.connections.spawn(converse(
                    service.clone(),
                    stream,
                    socket,
                    service.host.operator.counts(),
                    reading,
                ));
            }
            Err(error) => {
                tracing::warn!("the control socket cannot take a connection: {error}");
                let pause = Duration::from_millis(if silent.is_empty() { 100 } else { 1 });
                silent.drain(..).for_each(|reading| reading.cancel());
                sleep(pause).await;
            }
        }
    }
}

/// `reading` is cancelled once the request has been read, or by the caller to drop a client that has sent none.
async fn converse(
    service: Service,
    mut stream: UnixStream,
    socket: Socket,
    latch_counts: LatchCounts,
    reading: CancellationToken,
) {
    let Service { host, starting, .. } = service;
    let (mut reader, mut writer) = stream.split();
    let greeted = writer.write_all(&line_of(&Greeting { version: VERSION, role: host.role })).await.is_ok();
    let limits = &host.settings().limits;
    let most_bytes = limits.skill_bytes * 2 + limits.value_bytes;
    let line = tokio::select! {
        biased;
        line = read_line(&mut reader, most_bytes) => line,
        () = reading.cancelled() => None,
    };
    reading.cancel();
    let Some(line) = line else { return };

    let (items, mut queued) = mpsc::channel(QUEUED_ITEMS);
    let gone = CancellationToken::new();
    let requester = Requester { items, gone: gone.clone(), latch_counts };
    let short = (line.len() <= SHORT_REQUEST_BYTES).then(|| parse(&line, usize::MAX).ok()).flatten();
    let last = match short.filter(Request::only_stops) {
        Some(request) => tokio::spawn(async move { line_of(&answer(&host, request, requester).await) }),
        // It has waited, perhaps for a frozen process to wake, until its sender gave up.
        None if !greeted => return,
        None => host.clone().tasks.spawn(async move {
            let was_held_up = !starting.is_cancelled();
            starting.cancelled().await;
            line_of(&match parse(&line, host.settings().limits.value_bytes) {
                Ok(_) if was_held_up && requester.gone.is_cancelled() => Frame::Closing,
                Ok(request) if socket == Socket::Spare && !matches!(request, Request::Status) => {
                    Frame::Refused("the spare socket takes only orders that stop".to_owned())
                }
                Ok(request) if request.starts_a_run() && has_stale_settings(&host).await => {
                    Frame::Refused(STALE_SETTINGS.to_owned())
                }
                Ok(request) => answer(&host, request, requester).await,
                Err(reason) => Frame::Refused(reason),
            })
        }),
    };
    let replies = async {
        while let Some(item) = queued.recv().await {
            let _ = writer.write_all(&line_of(&Frame::Item(item))).await;
        }
        let _ = writer.write_all(&last.await.unwrap_or_default()).await;
    };
    let hang_up = async {
        let _ = reader.read_u8().await;
        gone.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = replies => {}
        () = hang_up => {}
    }
}

/// A daemon keeps the settings that it started with, but whoever edits a limit beside a `monitor` expects it to hold.
async fn has_stale_settings(host: &Host) -> bool {
    let has_changed =
        |host: &Host| host.wiring().file().has_changed() || host.settings().file().has_changed();
    host.role != Role::Daemon && host.blocking(has_changed).await
}

/// One line, which lacks its end if it is over the limit. `None` if the client left first.
async fn read_line(reader: impl AsyncRead + Unpin, most_bytes: usize) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let mut reader = BufReader::new(reader.take(most_bytes as u64));
    timeout(REQUEST_TIMEOUT, reader.read_until(b'\n', &mut line)).await.ok()?.ok()?;
    (line.ends_with(b"\n") || line.len() == most_bytes).then_some(line)
}

fn parse(line: &[u8], value_bytes: usize) -> Result<Request, String> {
    const RESTART: &str = "restart the runtime, so that it is the same version as this command";
    if !line.ends_with(b"\n") {
        return Err("the request is larger than maxSkillBytes and maxValueBytes allow".to_owned());
    }
    json::check(line, value_bytes, json::DEEPEST).map_err(|past| format!("the request {past}"))?;
    match serde_json::from_slice::<Envelope<Request>>(line) {
        Ok(Envelope { version, request }) if version == VERSION || request.only_stops() => Ok(request),
        Ok(Envelope { version, .. }) => {
            Err(format!("the request is of version {version}, not {VERSION}; {RESTART}"))
        }
        Err(error) => Err(format!("the request is not understood ({error}); {RESTART}")),
    }
}
