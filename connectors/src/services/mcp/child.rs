//! The life of one MCP server process: its start, its messages, a ping when it falls silent, and its end.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::ConnectorError;
use skillrt_contracts::json;
use skillrt_contracts::memory::Borrower;
use skillrt_safety::ProcessGroup;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::framing::Framing;
use super::protocol::{self, Answer, ClientInfo, Incoming, Negotiated, Server};
use crate::services::service::{Dispatch, RequestKind, lock, withdrawn_error};

/// How many messages may wait to be written, in each of the two queues.
const QUEUE: usize = 64;
/// After a request has been given up, the server has this long to answer a ping.
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// More messages than this in a second, that answer no request, are a flood.
const FLOOD: u32 = 2000;
/// The time allowed, once the process or its output has ended, for its last output and its status to come.
const EXIT_WAIT: Duration = Duration::from_millis(100);
const STDERR_KEPT: usize = 2048;
const NEWLINE_CURE: &str =
    r#"; it may need "framing": "newline", as every server built with an MCP SDK does"#;
const LSP_CURE: &str = r#"; it may need "framing": "lsp""#;

/// How to start the server.
pub(super) struct ChildSpec {
    pub(super) program: String,
    pub(super) args: Vec<String>,
    /// The whole of the child's environment.
    pub(super) environment: BTreeMap<String, String>,
    pub(super) framing: Framing,
    pub(super) client_info: ClientInfo,
    pub(super) init_timeout: Duration,
    pub(super) shutdown_timeout: Duration,
    pub(super) answer_limit: usize,
}

pub(super) struct Child {
    spec: Arc<ChildSpec>,
    phase: watch::Sender<Phase>,
    negotiated: OnceLock<Negotiated>,
    /// Stops and short notices, which pass whatever waits in `ordinary`.
    urgent: mpsc::Sender<QueuedFrame>,
    ordinary: mpsc::Sender<QueuedFrame>,
    waiting: Mutex<HashMap<u64, Waiter>>,
    next_id: AtomicU64,
    /// The end of its standard error. It may quote a secret, so it goes into errors, which are scrubbed, and no log.
    stderr: Mutex<Vec<u8>>,
    closing: CancellationToken,
}

#[derive(Clone, PartialEq)]
enum Phase {
    Starting,
    Ready,
    /// A request was given up, and the server has yet to show that it still listens.
    Probing,
    Ended(String),
}

struct QueuedFrame {
    frame: Vec<u8>,
    /// For a request, which is left unwritten if its sender has gone or withdrawn it.
    request: Option<(u64, CancellationToken)>,
}

struct Waiter {
    kind: RequestKind,
    memory: Borrower,
    answer: oneshot::Sender<Result<Answer, ConnectorError>>,
}

struct Queues {
    urgent: mpsc::Receiver<QueuedFrame>,
    ordinary: mpsc::Receiver<QueuedFrame>,
}

impl Child {
    /// Starts the process and the handshake on `runtime`, where they go on whether or not anybody waits.
    pub(super) fn start(spec: Arc<ChildSpec>, runtime: &Handle) -> Arc<Self> {
        let ((urgent, from_urgent), (ordinary, from_ordinary)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let child = Arc::new(Self {
            spec,
            phase: watch::Sender::new(Phase::Starting),
            negotiated: OnceLock::new(),
            urgent,
            ordinary,
            waiting: Mutex::default(),
            next_id: AtomicU64::new(1),
            stderr: Mutex::default(),
            closing: CancellationToken::new(),
        });
        let this = Arc::clone(&child);
        runtime.spawn(async move {
            let reason = this.run(Queues { urgent: from_urgent, ordinary: from_ordinary }).await;
            this.phase.send_replace(Phase::Ended(reason));
            lock(&this.waiting).clear();
        });
        child
    }

    pub(super) fn has_served(&self) -> bool {
        self.negotiated.get().is_some()
    }

    pub(super) fn delay_cause(&self) -> Option<String> {
        let ChildSpec { program, framing, .. } = &*self.spec;
        let cure = if *framing == Framing::Lsp { NEWLINE_CURE } else { LSP_CURE };
        (*self.phase.borrow() == Phase::Starting)
            .then(|| format!("{program} has not answered the handshake{cure}"))
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Ended(_))
    }

    pub(super) async fn ready(&self) -> Result<(), ConnectorError> {
        match self.reach(|phase| matches!(phase, Phase::Ready | Phase::Ended(_))).await {
            Phase::Ended(reason) => Err(ConnectorError::Unavailable(reason)),
            _ => Ok(()),
        }
    }

    /// Waits for the end, and returns its reason.
    pub(super) async fn ended(&self) -> String {
        match self.reach(|phase| matches!(phase, Phase::Ended(_))).await {
            Phase::Ended(reason) => reason,
            _ => unreachable!("that is the phase that was awaited"),
        }
    }

    /// Closes the server's input, and kills it if it has not left in its time.
    pub(super) fn close(&self) {
        self.closing.cancel();
    }

    async fn reach(&self, is_wanted: impl FnMut(&Phase) -> bool) -> Phase {
        self.phase.subscribe().wait_for(is_wanted).await.expect("`self` holds the sender").clone()
    }

    fn pass(&self, from: Phase, to: Phase) {
        self.phase.send_if_modified(|phase| (*phase == from).then(|| *phase = to).is_some());
    }

    /// Serves the process until it ends or must be ended, and says why. Its whole group dies on return.
    async fn run(&self, queues: Queues) -> String {
        let ChildSpec { program, args, environment, shutdown_timeout, .. } = &*self.spec;
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(environment);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = ProcessGroup::new().and_then(|group| Ok((group.spawn(&mut command)?, group)));
        let (mut process, _group) = match started {
            Ok(started) => started,
            Err(error) => return format!("cannot start {program}: {error}"),
        };
        let pipes = process.stdin.take().zip(process.stdout.take()).zip(process.stderr.take());
        let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
        let exit = async {
            let status = process.wait().await;
            sleep(if self.closing.is_cancelled() { Duration::ZERO } else { EXIT_WAIT }).await;
            status.map_or_else(|error| error.to_string(), |status| format!("ended ({status})"))
        };
        let shutdown_expired = async {
            self.closing.cancelled().await;
            sleep(*shutdown_timeout).await;
        };
        let reason = tokio::select! {
            biased;
            reason = exit => reason,
            reason = self.write(stdin, queues) => reason,
            reason = self.read(stdout) => reason,
            reason = self.supervise() => reason,
            () = shutdown_expired => "was shut down".to_owned(),
            never = self.keep_stderr(stderr) => match never {},
        };
        if self.has_served() {
            return format!("{program} {reason}");
        }
        // A server that reads lines may meet our header with silence, with an error, or by exiting.
        let cure = if self.spec.framing == Framing::Lsp { NEWLINE_CURE } else { "" };
        format!("{program} {reason}{cure}{}", self.stderr_tail())
    }

    /// Whether a frame is still wanted is decided just before its first byte, and it is then written whole (S3).
    async fn write(&self, mut stdin: ChildStdin, mut queues: Queues) -> String {
        loop {
            let QueuedFrame { frame, request } = tokio::select! {
                biased;
                Some(outgoing) = queues.urgent.recv() => outgoing,
                () = self.closing.cancelled() => break,
                Some(outgoing) = queues.ordinary.recv() => outgoing,
            };
            match request {
                Some((id, withdrawn)) if withdrawn.is_cancelled() => self.deliver(id, Err(withdrawn_error())),
                Some((id, _)) if !lock(&self.waiting).contains_key(&id) => {}
                _ if stdin.write_all(&frame).await.is_ok() => {}
                _ => return unless_it_exits("closed its input").await,
            }
        }
        drop(stdin);
        std::future::pending().await
    }

    async fn read(&self, stdout: ChildStdout) -> String {
        let mut stdout = BufReader::new(stdout);
        let (mut strays, mut since) = (0, Instant::now());
        loop {
            let message = match self.spec.framing.read(&mut stdout, self.spec.answer_limit).await {
                Ok(Some(message)) => message,
                Ok(None) => return unless_it_exits("closed its output").await,
                Err(error) => return format!("was killed: {error}"),
            };
            if let Some(id) = protocol::answered_id(&message)
                && let Err(full) = self.borrow_for(id, &message)
            {
                self.deliver(id, Err(full));
                continue;
            }
            match Incoming::parse(&message) {
                Incoming::Answer { id, answer } if lock(&self.waiting).contains_key(&id) => {
                    self.deliver(id, answer);
                    continue;
                }
                Incoming::Request { reply } => self.notify(&reply),
                Incoming::Answer { .. } | Incoming::Other => {}
            }
            if since.elapsed() > Duration::from_secs(1) {
                (strays, since) = (0, Instant::now());
            }
            strays += 1;
            if strays > FLOOD {
                return format!(
                    "was killed: it wrote over {FLOOD} messages in a second that answer no request"
                );
            }
        }
    }

    /// Charges the run that waits for `answer`, before it is parsed. Only the one message in hand is uncounted.
    fn borrow_for(&self, id: u64, answer: &[u8]) -> Result<(), ConnectorError> {
        let Some(memory) = lock(&self.waiting).get(&id).map(|waiter| waiter.memory.clone()) else {
            return Ok(());
        };
        // It is held twice: in the message, and as the value that is taken from that.
        let bytes = 2 * answer.len() + json::tree_bytes(answer);
        memory.borrow(bytes).map_err(|full| ConnectorError::Unanswered(full.to_string()))
    }

    /// Makes the handshake. From then on, it pings the server whenever a request has been given up.
    async fn supervise(&self) -> String {
        if let Err(reason) = self.initialize().await {
            return reason;
        }
        self.pass(Phase::Starting, Phase::Ready);
        loop {
            self.reach(|phase| *phase == Phase::Probing).await;
            let answered =
                timeout(PING_TIMEOUT, self.ask("ping", json!({}), &Dispatch::call())).await.is_ok();
            // A server that takes one request at a time may be busy with another run's.
            if !answered && !lock(&self.waiting).values().any(|waiter| waiter.kind == RequestKind::Call) {
                return "was killed: it stopped answering".to_owned();
            }
            self.pass(Phase::Probing, Phase::Ready);
        }
    }

    async fn initialize(&self) -> Result<(), String> {
        let ChildSpec { client_info, init_timeout, framing, .. } = &*self.spec;
        let answer =
            timeout(*init_timeout, self.request("initialize", client_info.params(), &Dispatch::call())).await;
        let cure = if *framing == Framing::Newline { LSP_CURE } else { "" };
        let negotiated = answer
            .map_err(|_| format!("did not answer within {init_timeout:?}{cure}"))?
            .and_then(|answer| client_info.agree(answer))
            .map_err(|error| format!("refused the handshake: {error}"))?;
        if !self.negotiated.get_or_init(|| negotiated).is_stateless() {
            self.notify(&protocol::initialized());
        }
        Ok(())
    }

    async fn keep_stderr(&self, mut stderr: ChildStderr) -> Infallible {
        let mut chunk = vec![0; 4096];
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            let mut kept = lock(&self.stderr);
            kept.extend_from_slice(&chunk[..length]);
            let surplus = kept.len().saturating_sub(STDERR_KEPT);
            kept.drain(..surplus);
        }
        std::future::pending().await
    }

    /// Where the start is lost, so that it might be the end of a secret, only the last whole line is given.
    fn stderr_tail(&self) -> String {
        let kept = lock(&self.stderr);
        let words = String::from_utf8_lossy(&kept);
        let last_line = || words.trim_end().rsplit_once('\n').map_or("", |(_, line)| line);
        let words = if kept.len() < STDERR_KEPT { &words } else { last_line() };
        if words.trim().is_empty() { String::new() } else { format!("; its last words were: {words}") }
    }

    fn deliver(&self, id: u64, answer: Result<Answer, ConnectorError>) {
        if let Some(waiter) = lock(&self.waiting).remove(&id) {
            // The receiver goes only just before its entry does.
            let _ = waiter.answer.send(answer);
        }
    }

    /// Half of the urgent queue is kept for stops. A server that lets the rest fill is not reading anyway.
    fn notify(&self, message: &Value) {
        if self.urgent.capacity() > QUEUE / 2 {
            let _ =
                self.urgent.try_send(QueuedFrame { frame: self.spec.framing.encode(message), request: None });
        }
    }

    fn give_up(&self, id: u64) {
        self.notify(&protocol::cancellation(id));
        self.pass(Phase::Ready, Phase::Probing);
    }

    async fn request(
        &self,
        method: &str,
        params: Value,
        dispatch: &Dispatch,
    ) -> Result<Answer, ConnectorError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut answer) = oneshot::channel();
        lock(&self.waiting)
            .insert(id, Waiter { kind: dispatch.kind, memory: Borrower::current(), answer: sender });
        let _pending = PendingRequest { child: self, id, withdrawn: &dispatch.withdrawn };

        // One pipe keeps order, and a stop that passes this request in the queue has withdrawn it first.
        dispatch.arrived.cancel();
        let frame = self.spec.framing.encode(&protocol::request(id, method, params));
        let queue = if dispatch.kind == RequestKind::Stop { &self.urgent } else { &self.ordinary };
        if queue.send(QueuedFrame { frame, request: Some((id, dispatch.withdrawn.clone())) }).await.is_err() {
            return Err(ConnectorError::Unavailable(self.ended().await));
        }
        let answer = match dispatch.withdrawn.run_until_cancelled(&mut answer).await {
            Some(answer) => answer,
            None => {
                self.give_up(id);
                answer.await
            }
        };
        match answer {
            Ok(answer) => answer,
            Err(_) => Err(ConnectorError::Unanswered(self.ended().await + &self.stderr_tail())),
        }
    }
}

#[async_trait]
impl Server for Child {
    fn answer_limit(&self) -> usize {
        self.spec.answer_limit
    }

    async fn ask(&self, method: &str, params: Value, dispatch: &Dispatch) -> Result<Answer, ConnectorError> {
        let starting = || ConnectorError::Unavailable("the server is starting".into());
        self.request(method, self.negotiated.get().ok_or_else(starting)?.complete(params), dispatch).await
    }
}

/// A request's place among those that wait. Dropped before the answer, it cancels the request.
struct PendingRequest<'a> {
    child: &'a Child,
    id: u64,
    withdrawn: &'a CancellationToken,
}

impl Drop for PendingRequest<'_> {
    fn drop(&mut self) {
        let was_waiting = lock(&self.child.waiting).remove(&self.id).is_some();
        if was_waiting && !self.withdrawn.is_cancelled() {
            self.child.give_up(self.id);
        }
    }
}

/// Gives `reason` unless the process's exit, which says more, follows shortly.
async fn unless_it_exits(reason: &str) -> String {
    sleep(EXIT_WAIT * 3).await;
    reason.to_owned()
}
