//! A device as its callers see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::{Value, json};
use skillrt_contracts::connector::{
    Args, Call, Connector, ConnectorError, Diagnosis, Gate, SharedReads, ToolSpec,
};
use skillrt_safety::{Actuator, PriorityMutex, Safety};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::link::Link;
use super::pushed::NoReading;
use super::readings::{Feeds, Readable};
use super::replies::Outcome;
use super::shared::{Progress, SharedState};
use super::state::StopTiming;
use super::task;
use super::transport::{Awaits, CallId, Delivery, Effect, Request, Transport};
use crate::entry::class::{Setup, ToolInfo};
use crate::entry::config;

/// How often a run that is about to begin looks whether an old stop has been answered.
const SETTLE_CHECK: Duration = Duration::from_millis(2);

/// Turns the calls of a device's tools into requests, and its messages into results.
pub(crate) trait Tools: Transport {
    const CLASS: &'static str;

    /// `None` until the device has listed them. The list outlives its connection.
    fn catalog(&self) -> Option<Arc<[ToolInfo]>>;

    /// Checks the arguments, and says what to send.
    fn encode(&self, tool: &str, args: &Args) -> Result<Operation<Self>, ConnectorError>;

    /// A read that must be answered before the next command can be encoded for the wire.
    fn before_command(&self) -> Option<Request<Self>> {
        None
    }

    /// A read that must succeed for this call to succeed, and how long after the call's reply to send it.
    fn after_call(
        &self,
        _tool: &str,
        _args: &Args,
    ) -> Result<Option<(Duration, Request<Self>)>, ConnectorError> {
        Ok(None)
    }

    /// See [`Connector::diagnose`].
    fn diagnose(&self) -> impl Future<Output = Option<Diagnosis>> + Send {
        async { None }
    }
}

/// What a call of a tool comes to.
pub(crate) enum Operation<T: Transport> {
    Request {
        body: T::Body,
        awaits: Awaits<T::Pattern>,
        timeout: Option<Duration>,
    },
    /// The newest value that the device has pushed. A stream has no silences, unlike a sensor that reports changes.
    Reading {
        max_age: Option<Duration>,
        is_stream: bool,
    },
}

pub(crate) fn find_tool<'a, T>(tools: &'a IndexMap<String, T>, name: &str) -> Result<&'a T, ConnectorError> {
    tools.get(name).ok_or_else(|| {
        let known = config::quoted(tools.keys().map(String::as_str));
        ConnectorError::Invalid(format!("there is no tool {name:?}; this connector has {known}"))
    })
}

/// One entry's device, across all of its connections.
pub(crate) struct Device<T: Transport> {
    pub(super) transport: T,
    pub(super) link: Link,
    pub(super) actuator: Option<Actuator>,
    pub(super) stop_timing: StopTiming,
    /// The runtime on which its link is read.
    pub(super) reader: Handle,
    /// Until when a command of the last connection may still arrive.
    pub(super) in_doubt_until: PriorityMutex<Option<Instant>>,
    safety: Safety,
    max_blind: Duration,
    resumable_tools: Vec<String>,
    pub(super) feeds: Arc<Feeds>,
    /// Present while it has a connection.
    pub(super) shared: PriorityMutex<Option<Arc<SharedState<T>>>>,
}

impl<T: Transport> Device<T> {
    /// Returns at once. The link opens in the background.
    pub(crate) fn start(transport: T, setup: Setup<'_>) -> Arc<Self> {
        let (actuator, motion) = setup.actuator.unzip();
        // A service's TLS and JSON are too heavy for the real-time thread.
        let is_real_time = setup.is_real_time && transport.rules().delivery != Delivery::Unordered;
        let stop_timing = motion.map(|motion| StopTiming {
            budget: motion.stop_budget,
            keepalive: motion.keepalive.unwrap_or_default(),
            idle: motion.idle,
            keeps_on_abort: motion.keeps_on_abort,
        });
        let device = Arc::new(Self {
            transport,
            link: setup.link,
            actuator,
            stop_timing: stop_timing.unwrap_or_default(),
            reader: if is_real_time { &setup.context.real_time } else { &setup.context.links }.clone(),
            in_doubt_until: PriorityMutex::new(None),
            safety: setup.context.safety.clone(),
            max_blind: setup.max_blind,
            resumable_tools: setup.resumable_tools,
            feeds: setup.feeds,
            shared: PriorityMutex::new(None),
        });
        let served = Arc::clone(&device);
        device.link.keep_open(move || task::serve(Arc::clone(&served)));
        device
    }

    fn connection(&self) -> Result<Arc<SharedState<T>>, ConnectorError> {
        self.shared.lock().clone().ok_or_else(|| self.link.unavailable())
    }

    /// See [`Connector::open`].
    pub(crate) async fn prepare(&self) -> Result<(), ConnectorError> {
        self.link.ready(self.actuator.as_ref()).await?;
        while self.connection()?.call(|inner, now| inner.state.prepare_for_run(now)) {
            tokio::time::sleep(SETTLE_CHECK).await;
        }
        Ok(())
    }

    /// What a call of a tool does. A command to an actuator must have come through a run's gate.
    pub(crate) fn effect(
        &self,
        is_read_only: bool,
        gate: Option<&dyn Gate>,
    ) -> Result<Effect, ConnectorError> {
        match (is_read_only, &self.actuator, gate) {
            (_, Some(_), Some(_)) => Ok(Effect::Command),
            (true, ..) => Ok(Effect::Read),
            (false, None, _) => Ok(Effect::Write),
            (false, Some(_), None) => {
                Err(ConnectorError::Invalid("only a run can command an actuator".to_owned()))
            }
        }
    }

    /// Sends `request` when it is its turn, and waits for the answer.
    #[cfg(feature = "web")]
    pub(crate) async fn exchange(&self, request: Request<T>, gate: Option<&dyn Gate>) -> Outcome<T> {
        self.exchange_on(&*self.connection()?, request, gate).await
    }

    async fn exchange_on(
        &self,
        shared: &SharedState<T>,
        request: Request<T>,
        gate: Option<&dyn Gate>,
    ) -> Outcome<T> {
        static NEXT_CALL_ID: AtomicU32 = AtomicU32::new(0);
        let (call_id, request) = (CallId(NEXT_CALL_ID.fetch_add(1, Ordering::Relaxed)), Arc::new(request));
        let (is_urgent, (caller, mut progress)) = (!self.safety.is_at_rest(), mpsc::unbounded_channel());
        let _call = OpenCall { shared, call_id };
        let has_turn = shared.call(|inner, now| {
            inner.callers.as_mut()?.insert(call_id, caller);
            Some(inner.state.submit(call_id, Arc::clone(&request), is_urgent, now))
        });
        let has_turn = has_turn.ok_or_else(|| self.link.unavailable())?;
        if let Some(gate) = gate.filter(|_| request.effect == Effect::Command) {
            if !has_turn && progress.recv().await.is_none() {
                return Err(self.link.unavailable());
            }
            let _staged = shared.stage(call_id, &request);
            gate.send(&call_id.to_bytes()).await?;
            self.link.clear_fault();
        }
        match progress.recv().await {
            Some(Progress::Finished(outcome)) => outcome,
            _ => Err(ConnectorError::Unanswered("the link was lost before the device answered".to_owned())),
        }
    }

    async fn reading(&self, tool: &str, max_age: Option<Duration>) -> Result<T::Message, ConnectorError> {
        loop {
            let shared = self.connection()?;
            let arrival = shared.first_reading.notified();
            match shared.step(|inner, now| inner.state.readings.get(tool, max_age, now)) {
                Err(NoReading::NotYet(until)) => _ = tokio::time::timeout_at(until.into(), arrival).await,
                reading => return reading.map_err(|cause| ConnectorError::Rejected(cause.to_string())),
            }
        }
    }
}

/// Tells the state when its caller has gone, however that happens.
struct OpenCall<'a, T: Transport> {
    shared: &'a SharedState<T>,
    call_id: CallId,
}

impl<T: Transport> Drop for OpenCall<'_, T> {
    fn drop(&mut self) {
        self.shared.call(|inner, now| {
            inner.callers.as_mut().map(|callers| callers.remove(&self.call_id));
            inner.state.abandon(self.call_id, now);
        });
    }
}

impl<T: Tools> Device<T> {
    fn tool<R>(&self, name: &str, look: impl FnOnce(&ToolInfo) -> R) -> Option<R> {
        self.transport.catalog()?.iter().find(|tool| tool.spec.name == name).map(look)
    }

    /// For `is_timed`, see [`Request::is_timed`].
    async fn call_tool(&self, call: Call<'_>, is_timed: bool) -> Result<Value, ConnectorError> {
        // Taken first, so that a request never goes to a later connection than the one that it was checked against.
        let shared = self.connection();
        let operation = match self.transport.catalog() {
            Some(_) => self.transport.encode(call.tool, &call.args)?,
            None => return Err(self.link.unavailable()),
        };
        let effect = self.effect(self.is_read_only(call.tool), call.gate)?;
        let messages = match operation {
            Operation::Reading { max_age, is_stream } => {
                // No machine moves by a stream that has died (S15).
                let max_age = max_age.or((is_stream && !self.safety.is_at_rest()).then_some(self.max_blind));
                vec![self.reading(call.tool, max_age).await?]
            }
            Operation::Request { body, awaits, timeout } => {
                let (check, shared) = (self.transport.after_call(call.tool, &call.args)?, shared?);
                if let Some(read) = self.transport.before_command().filter(|_| effect == Effect::Command) {
                    let answer = self.exchange_on(&shared, read, None).await;
                    answer.map_err(|error| ConnectorError::Unavailable(error.to_string()))?;
                }
                let request = Request { tool: call.tool.to_owned(), effect, body, awaits, timeout, is_timed };
                let messages = self.exchange_on(&shared, request, call.gate).await?;
                if let Some((pause, read)) = check {
                    tokio::time::sleep(pause).await;
                    // The machine may be moving by now (S15).
                    let read = Request { timeout: Some(self.max_blind), ..read };
                    self.exchange_on(&shared, read, None).await.map_err(|error| match error {
                        // That would say that nothing was sent.
                        ConnectorError::Unavailable(cause) => ConnectorError::Unanswered(cause),
                        error => error,
                    })?;
                }
                messages
            }
        };
        // A sensor takes no command that would show it to be well again.
        if self.actuator.is_none() {
            self.link.clear_fault();
        }
        if messages.is_empty() {
            Ok(json!({ "sent": true }))
        } else {
            self.transport.decode(call.tool, &messages)
        }
    }
}

#[async_trait]
impl<T: Tools> Connector for Device<T> {
    fn class(&self) -> &str {
        T::CLASS
    }

    async fn open(&self) -> Result<(), ConnectorError> {
        self.prepare().await
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        if self.transport.catalog().is_none() {
            self.link.opened().await?;
        }
        Ok(self
            .transport
            .catalog()
            .iter()
            .flat_map(|tools| tools.iter())
            .map(|tool| tool.spec.clone())
            .collect())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        self.tool(tool, |tool| tool.spec.read_only) == Some(true)
    }

    fn is_resumable(&self, tool: &str) -> bool {
        self.resumable_tools.iter().any(|name| name == tool)
    }

    fn takes_text(&self, tool: &str, argument: &str) -> bool {
        self.tool(tool, |tool| crate::entry::args::takes_text(&tool.spec, argument)) == Some(true)
    }

    fn result_fields(&self, tool: &str) -> Option<Vec<String>> {
        self.tool(tool, |tool| tool.fields.clone())?
    }

    fn max_blind(&self, tool: &str) -> Option<Duration> {
        (self.tool(tool, |tool| tool.is_pushed) != Some(true)).then_some(self.max_blind)
    }

    async fn await_first_reading(&self, tool: &str) {
        // A stream may have to be started by a command.
        if self.transport.catalog().is_some()
            && let Ok(Operation::Reading { max_age, is_stream: false }) =
                self.transport.encode(tool, &Default::default())
        {
            _ = self.reading(tool, max_age).await;
        }
    }

    fn follow(&self, tool: &str) -> Option<Box<dyn SharedReads>> {
        self.feeds.follow(tool, self.max_blind(tool).is_none())
    }

    fn last_heard(&self) -> Option<String> {
        Some(self.link.last_heard())
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        self.call_tool(call, false).await
    }

    async fn diagnose(&self) -> Option<Diagnosis> {
        self.connection().ok()?;
        self.link.closing().run_until_cancelled(self.transport.diagnose()).await?
    }

    async fn close(&self) {
        self.link.close().await;
    }
}

#[async_trait]
impl<T: Tools> Readable for Device<T> {
    fn reader(&self) -> Handle {
        self.reader.clone()
    }

    async fn connected(&self) -> Result<(), ConnectorError> {
        self.link.until_up().await;
        Ok(())
    }

    async fn poll(&self, tool: &str) -> Result<Value, ConnectorError> {
        self.call_tool(Call { tool, args: Args::new(), author: None, gate: None }, true).await
    }
}
