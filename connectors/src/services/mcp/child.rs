//! The life of one MCP server process: its start, its messages, the doubt when it falls silent, and its end.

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
use super::protocol::{self, Answer, Dialect, Hello, Incoming, Server};
use crate::services::service::{Flight, Lane, lock, recalled};

/// How many messages may wait to be written, in each of the two queues.
const QUEUE: usize = 64;
/// After a request has been given up, the server has this long to answer a ping.
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// More messages than this in a second, that answer no request, are a flood.
const FLOOD: u32 = 2000;
/// The time allowed, once the process or its output has ended, for its last words and its status to come.
const LAST_WORDS: Duration = Duration::from_millis(100);
const STDERR_KEPT: usize = 2048;
const NEWLINE_CURE: &str =
    r#"; it may need "framing": "newline", as every server built with an MCP SDK does"#;
const LSP_CURE: &str = r#"; it may need "framing": "lsp""#;

/// How to start the server.
pub(super) struct Launch {
    pub(super) program: String,
    pub(super) args: Vec<String>,
    /// The whole of the child's environment.
    pub(super) environment: BTreeMap<String, String>,
    pub(super) framing: Framing,
    pub(super) hello: Hello,
    pub(super) init_timeout: Duration,
    pub(super) shutdown_timeout: Duration,
    pub(super) answer_limit: usize,
}

pub(super) struct Child {
    launch: Arc<Launch>,
    phase: watch::Sender<Phase>,
    dialect: OnceLock<Dialect>,
    /// Stops and short notices, which pass whatever waits in `ordinary`.
    urgent: mpsc::Sender<Outgoing>,
    ordinary: mpsc::Sender<Outgoing>,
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
    Doubted,
    Ended(String),
}

struct Outgoing {
    frame: Vec<u8>,
    /// For a request, which is left unwritten if its sender has gone or recalled it.
    request: Option<(u64, CancellationToken)>,
}

struct Waiter {
    lane: Lane,
    memory: Borrower,
    answer: oneshot::Sender<Result<Answer, ConnectorError>>,
}

struct Queues {
    urgent: mpsc::Receiver<Outgoing>,
    ordinary: mpsc::Receiver<Outgoing>,
}

impl Child {
    /// Starts the process and the handshake on `runtime`, where they go on whether or not anybody waits.
    pub(super) fn start(launch: Arc<Launch>, runtime: &Handle) -> Arc<Self> {
        let ((urgent, from_urgent), (ordinary, from_ordinary)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let child = Arc::new(Self {
            launch,
            phase: watch::Sender::new(Phase::Starting),
            dialect: OnceLock::new(),
            urgent,
            ordinary,
            waiting: Mutex::default(),
            next_id: AtomicU64::new(1),
            stderr: Mutex::default(),
            closing: CancellationToken::new(),
        });
        let this = Arc::clone(&child);
        runtime.spawn(async move {
            let reason = this.live(Queues { urgent: from_urgent, ordinary: from_ordinary }).await;
            this.phase.send_replace(Phase::Ended(reason));
            lock(&this.waiting).clear();
        });
        child
    }

    pub(super) fn has_served(&self) -> bool {
        self.dialect.get().is_some()
    }

    pub(super) fn delay_cause(&self) -> Option<String> {
        let Launch { program, framing, .. } = &*self.launch;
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
    async fn live(&self, queues: Queues) -> String {
        let Launch { program, args, environment, shutdown_timeout, .. } = &*self.launch;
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
            sleep(if self.closing.is_cancelled() { Duration::ZERO } else { LAST_WORDS }).await;
            status.map_or_else(|error| error.to_string(), |status| format!("ended ({status})"))
        };
        let overstay = async {
            self.closing.cancelled().await;
            sleep(*shutdown_timeout).await;
        };
        let fate = tokio::select! {
            biased;
            fate = exit => fate,
            fate = self.write(stdin, queues) => fate,
            fate = self.read(stdout) => fate,
            fate = self.attend() => fate,
            () = overstay => "was shut down".to_owned(),
            never = self.keep_last_words(stderr) => match never {},
        };
        if self.has_served() {
            return format!("{program} {fate}");
        }
        // A server that reads lines may meet our header with silence, with an error, or by exiting.
        let cure = if self.launch.framing == Framing::Lsp { NEWLINE_CURE } else { "" };
        format!("{program} {fate}{cure}{}", self.last_words())
    }

    /// Whether a frame is still wanted is decided just before its first byte, and it is then written whole (S3).
    async fn write(&self, mut stdin: ChildStdin, mut queues: Queues) -> String {
        loop {
            let Outgoing { frame, request } = tokio::select! {
                biased;
                Some(outgoing) = queues.urgent.recv() => outgoing,
                () = self.closing.cancelled() => break,
                Some(outgoing) = queues.ordinary.recv() => outgoing,
            };
            match request {
                Some((id, recall)) if recall.is_cancelled() => self.deliver(id, Err(recalled())),
                Some((id, _)) if !lock(&self.waiting).contains_key(&id) => {}
                _ if stdin.write_all(&frame).await.is_ok() => {}
                _ => return soon("closed its input").await,
            }
        }
        drop(stdin);
        std::future::pending().await
    }

    async fn read(&self, stdout: ChildStdout) -> String {
        let mut stdout = BufReader::new(stdout);
        let (mut strays, mut since) = (0, Instant::now());
        loop {
            let message = match self.launch.framing.read(&mut stdout, self.launch.answer_limit).await {
                Ok(Some(message)) => message,
                Ok(None) => return soon("closed its output").await,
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

    /// Shakes hands, and from then on settles each doubt with a ping.
    async fn attend(&self) -> String {
        if let Err(fate) = self.shake_hands().await {
            return fate;
        }
        self.pass(Phase::Starting, Phase::Ready);
        loop {
            self.reach(|phase| *phase == Phase::Doubted).await;
            let answered = timeout(PING_TIMEOUT, self.ask("ping", json!({}), &Flight::call())).await.is_ok();
            // A server that takes one request at a time may be busy with another run's.
            if !answered && !lock(&self.waiting).values().any(|waiter| waiter.lane == Lane::Call) {
                return "was killed: it stopped answering".to_owned();
            }
            self.pass(Phase::Doubted, Phase::Ready);
        }
    }

    async fn shake_hands(&self) -> Result<(), String> {
        let Launch { hello, init_timeout, framing, .. } = &*self.launch;
        let answer =
            timeout(*init_timeout, self.request("initialize", hello.params(), &Flight::call())).await;
        let cure = if *framing == Framing::Newline { LSP_CURE } else { "" };
        let dialect = answer
            .map_err(|_| format!("did not answer within {init_timeout:?}{cure}"))?
            .and_then(|answer| hello.agree(answer))
            .map_err(|error| format!("refused the handshake: {error}"))?;
        if !self.dialect.get_or_init(|| dialect).is_stateless() {
            self.notify(&protocol::initialized());
        }
        Ok(())
    }

    async fn keep_last_words(&self, mut stderr: ChildStderr) -> Infallible {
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
    fn last_words(&self) -> String {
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
                self.urgent.try_send(Outgoing { frame: self.launch.framing.encode(message), request: None });
        }
    }

    fn give_up(&self, id: u64) {
        self.notify(&protocol::cancellation(id));
        self.pass(Phase::Ready, Phase::Doubted);
    }

    async fn request(&self, method: &str, params: Value, flight: &Flight) -> Result<Answer, ConnectorError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, mut answer) = oneshot::channel();
        lock(&self.waiting)
            .insert(id, Waiter { lane: flight.lane, memory: Borrower::current(), answer: sender });
        let _entry = Entry { child: self, id, recall: &flight.recall };

        // One pipe keeps order, and a stop that passes this request in the queue has recalled it first.
        flight.arrived.cancel();
        let frame = self.launch.framing.encode(&protocol::request(id, method, params));
        let queue = if flight.lane == Lane::Stop { &self.urgent } else { &self.ordinary };
        if queue.send(Outgoing { frame, request: Some((id, flight.recall.clone())) }).await.is_err() {
            return Err(ConnectorError::Unavailable(self.ended().await));
        }
        let answer = match flight.recall.run_until_cancelled(&mut answer).await {
            Some(answer) => answer,
            None => {
                self.give_up(id);
                answer.await
            }
        };
        match answer {
            Ok(answer) => answer,
            Err(_) => Err(ConnectorError::Unanswered(self.ended().await + &self.last_words())),
        }
    }
}

#[async_trait]
impl Server for Child {
    fn answer_limit(&self) -> usize {
        self.launch.answer_limit
    }

    async fn ask(&self, method: &str, params: Value, flight: &Flight) -> Result<Answer, ConnectorError> {
        let starting = || ConnectorError::Unavailable("the server is starting".into());
        self.request(method, self.dialect.get().ok_or_else(starting)?.complete(params), flight).await
    }
}

/// A request's place among those that wait. Dropped before the answer, it cancels the request.
struct Entry<'a> {
    child: &'a Child,
    id: u64,
    recall: &'a CancellationToken,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let was_waiting = lock(&self.child.waiting).remove(&self.id).is_some();
        if was_waiting && !self.recall.is_cancelled() {
            self.child.give_up(self.id);
        }
    }
}

/// Gives `fate` unless the process's exit, which says more, follows shortly.
async fn soon(fate: &str) -> String {
    sleep(LAST_WORDS * 3).await;
    fate.to_owned()
}
