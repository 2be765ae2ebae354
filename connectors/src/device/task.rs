//! The task that serves one connection: it reads the link, and carries out what the state decides.
//!
//! Nothing is carried from one connection to the next, so no command is ever replayed (S3).

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use skillrt_contracts::connector::ConnectorError;
use skillrt_safety::{ActuatorState, Cut, Mailbox, Order, Orders, Refusal, Wire};
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use super::connector::Device;
use super::input::{InputClock, Throttle};
use super::link::{LinkError, LinkState};
use super::readings::Reading;
use super::shared::{Progress, SharedState};
use super::state::{Action, State};
use super::transport::{CallId, Connection, Event, Opened, Outgoing, Transport};
use super::wire::{DeviceWire, Output};

const MOST_WIRE_EVENTS: usize = 256;
/// How soon a link that had no room, or that could not be closed yet, is tried again.
const RETRY: Duration = Duration::from_millis(1);
/// How many reads of input that has already arrived come before a timer, and before one that would fault the device.
/// Only a flood needs more.
const READS_BEFORE_TIMER: usize = 4;
const READS_BEFORE_VERDICT: usize = 512;
/// How often to look whether a late command has expired.
const LATE_COMMAND_RECHECK: Duration = Duration::from_millis(50);
/// How long closing waits for a late command, and for a late reply.
const LATE_COMMAND_TIMEOUT: Duration = Duration::from_secs(1);
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// The life of one connection. Connecting and closing are done here, at ordinary priority. `Ok` means that the link has
/// been closed.
pub(super) async fn serve<T: Transport>(device: Arc<Device<T>>) -> Result<(), LinkError> {
    let connecting = device.transport.connect(&device.reader);
    let Some(opened) = device.link.closing().run_until_cancelled(connecting).await else { return Ok(()) };
    let run = |opened| AbortOnDropHandle::new(device.reader.spawn(Task::run(Arc::clone(&device), opened)));
    let Ok((mut connection, mut ended)) = run(opened?).await else { return Ok(()) };
    // A link that is closing is not opened again, but that command needs its stop (S3).
    if ended.is_err() && device.link.closing().is_cancelled() && connection.has_open_command() {
        drop(connection);
        let Ok(last) = run(device.transport.connect(&device.reader).await?).await else { return Ok(()) };
        (connection, ended) = last;
    }
    // A clean disconnect from a broker discards the will, so it is done only once the device is known to be stopped (S6).
    if ended.is_ok() && device.actuator.as_ref().is_none_or(|it| it.state() == ActuatorState::Idle) {
        connection.close().await;
    }
    ended
}

struct Task<'a, T: Transport> {
    device: &'a Arc<Device<T>>,
    shared: Arc<SharedState<T>>,
    connection: &'a mut T::Connection,
    /// Present for an actuator whose messages this task sends.
    orders: Option<Orders>,
    /// Present for a port that has no actuator, and so no stop to give way to.
    wire: Option<DeviceWire<T>>,
    has_writer: bool,
    /// Calls for which the link had no room.
    backlog: VecDeque<Outgoing<T>>,
    events: Vec<Event<T>>,
    input_clock: InputClock,
    /// What the safety core was last told.
    has_late_command: bool,
}

impl<'a, T: Transport> Task<'a, T> {
    async fn run(device: Arc<Device<T>>, opened: Opened<T>) -> (T::Connection, Result<(), LinkError>) {
        let Opened { mut connection, writer, guard_copy } = opened;
        let ended = async {
            let mut task =
                Task::start(&device, &mut connection, writer, guard_copy).map_err(LinkError::from)?;
            let ended = task.serve().await;
            task.disconnect(&ended).await;
            ended
        };
        let ended = ended.await;
        (connection, ended)
    }

    fn start(
        device: &'a Arc<Device<T>>,
        connection: &'a mut T::Connection,
        writer: Option<Box<dyn super::Writer<T>>>,
        guard_copy: Option<skillrt_safety::guard::GuardCopy>,
    ) -> std::io::Result<Self> {
        let is_idle = || device.actuator.as_ref().is_none_or(|it| it.state() == ActuatorState::Idle);
        let (wire_events, received) = rtrb::RingBuffer::new(MOST_WIRE_EVENTS);
        let mut state =
            State::new(device.transport.rules(), device.stop_timing, !is_idle(), crate::clock::now());
        state.inherit_doubt(*device.in_doubt_until.lock());
        let (shared, has_writer) = (Arc::new(SharedState::new(state, received)?), writer.is_some());
        let (output, orders) = match writer {
            Some(writer) => (Some(Output::Port(writer)), None),
            None if device.actuator.is_none() => (None, None),
            None => Mailbox::new().map(|(mailbox, orders)| (Some(Output::Mailbox(mailbox)), Some(orders)))?,
        };
        let (staged, wakeup) = (Arc::clone(&shared.staged), Arc::clone(&shared.wakeup));
        let mut wire = output.map(|output| DeviceWire {
            output,
            staged,
            wire_events,
            wakeup,
            last_stop: None,
            has_taken_call: false,
        });
        *device.shared.lock() = Some(Arc::clone(&shared));
        if let Some(actuator) = &device.actuator {
            actuator.link_up(Box::new(wire.take().expect("an actuator has a wire")), guard_copy);
        }
        // Otherwise the link is up once the opening stop has been seen to get through.
        if has_writer || is_idle() {
            device.link.set(LinkState::Up);
        }
        Ok(Self {
            device,
            shared,
            connection,
            orders,
            wire,
            has_writer,
            backlog: VecDeque::new(),
            events: Vec::new(),
            input_clock: InputClock::default(),
            has_late_command: false,
        })
    }

    /// Returns `Ok` when the link is closed, or else why the connection is lost.
    async fn serve(&mut self) -> Result<(), LinkError> {
        let (mut throttle, mut close_by) = (Throttle { read_at: crate::clock::now() }, None::<Instant>);
        loop {
            let is_stuck = self.act()?;
            let (wake, is_quiet) =
                self.shared.step(|it, now| (it.state.next_wake(now), it.state.is_quiet(now)));
            let now = crate::clock::now();
            let is_settling = close_by.is_some() && self.is_settling();
            if !is_settling && close_by.is_some_and(|at| at <= now || is_quiet) {
                return Ok(());
            }
            let close_at = if is_settling { Some(now + RETRY) } else { close_by };
            let recheck_at = self.has_late_command.then(|| now + LATE_COMMAND_RECHECK);
            let wake =
                wake.into_iter().chain(recheck_at).chain(close_at).chain(is_stuck.then(|| now + RETRY)).min();
            let may_read = throttle.read_at <= now;
            let look_at =
                self.input_clock.next_look(self.device.feeds.look_interval(), now).filter(|_| may_read);
            tokio::select! {
                biased;
                Some(order) = async { Some(self.orders.as_mut()?.next().await) } => self.obey(order),
                () = self.device.link.closing().cancelled(), if close_by.is_none() => {
                    let limit = if self.has_open_requests() { LATE_COMMAND_TIMEOUT } else { LATE_REPLY_TIMEOUT };
                    close_by = Some(crate::clock::now() + limit);
                }
                (read, times) = self.input_clock.time(self.connection.read(&mut self.events)), if may_read => {
                    self.handle_events(read, times.arrived)?;
                    throttle.charge(times.began);
                }
                () = sleep_until(wake.unwrap_or(now).into()), if wake.is_some() => self.fire_timers().await?,
                () = self.shared.wakeup.woken() => {}
                () = sleep_until(look_at.unwrap_or(now).into()), if look_at.is_some() => {}
                () = sleep_until(throttle.read_at.into()), if !may_read => {}
            }
        }
    }

    fn has_open_requests(&self) -> bool {
        self.shared.step(|inner, _| inner.state.has_open_requests())
    }

    /// Whether a stop may still be needed, or is under way. The safety core must hear how it ends (S5). Each has its own
    /// time limit.
    fn is_settling(&self) -> bool {
        self.connection.has_open_command()
            || self.device.actuator.as_ref().is_some_and(|it| it.state() == ActuatorState::Stopping)
    }

    /// Tells the safety core whether a command may still take effect after its stop (S14).
    fn report_late_command(&mut self) {
        let has_one =
            self.connection.has_late_command() || self.shared.step(|inner, _| inner.state.has_late_command());
        if std::mem::replace(&mut self.has_late_command, has_one) != has_one {
            self.device.actuator.iter().for_each(|actuator| actuator.set_late_command(has_one));
        }
    }

    fn obey(&self, order: Order) {
        self.shared.step(|inner, now| match order {
            Order::Stop(epoch) => inner.state.order_stop(epoch, now),
            Order::Keepalive(grant) => inner.state.order_keepalive(grant, now),
            Order::Command(bytes, grant) => {
                CallId::from_bytes(&bytes)
                    .into_iter()
                    .for_each(|call_id| inner.state.order_command(call_id, grant, now));
            }
        });
    }

    fn handle_events(&mut self, read: Result<(), LinkError>, arrived: Instant) -> Result<(), LinkError> {
        // Each is acted on before the next is judged, so that a fault's stop is on record by then.
        for event in std::mem::take(&mut self.events) {
            self.share(&event, arrived);
            self.shared.step(|inner, now| inner.state.handle(event, now));
            self.act()?;
        }
        read
    }

    /// Tells the subscribers of pushed tools. This comes first, since an interlock may be among them.
    fn share(&self, event: &Event<T>, arrived: Instant) {
        let feeds = &self.device.feeds;
        match event {
            Event::Reading { tool, message, is_retained } => {
                let (device, name, message) = (Arc::clone(self.device), tool.clone(), message.clone());
                let decode = move || device.transport.decode(&name, &[message]);
                feeds.push(tool, Reading::new(arrived, *is_retained, decode));
            }
            Event::Unrecognized(line) => feeds.disturb(&format!("the line \"{line}\" fits no pattern")),
            Event::Fault { text, .. } => feeds.disturb(text),
            Event::Restarted { .. } => feeds.disturb("the device has restarted"),
            Event::Message(_)
            | Event::Answer(..)
            | Event::Delivered(_)
            | Event::StoppedItself(_)
            | Event::Overtaken => {}
        }
    }

    /// Reads what has already arrived, and only then lets the state find anything missing (S14).
    async fn fire_timers(&mut self) -> Result<(), LinkError> {
        let now = crate::clock::now();
        let is_judging = self.shared.step(|inner, _| inner.state.is_judging(now));
        self.read_what_has_arrived(if is_judging { READS_BEFORE_VERDICT } else { READS_BEFORE_TIMER })
            .await?;
        if let Some(complete_at) = self.connection.incomplete_until().filter(|_| is_judging) {
            sleep_until(complete_at.into()).await;
            self.read_what_has_arrived(READS_BEFORE_TIMER).await?;
        }
        self.shared.step(|inner, _| inner.state.advance(now));
        Ok(())
    }

    async fn read_what_has_arrived(&mut self, most_reads: usize) -> Result<(), LinkError> {
        for count in 0..most_reads {
            // This has the runtime look at its descriptors, and lets the other links have their turn.
            if count % READS_BEFORE_TIMER == 0 {
                tokio::task::yield_now().await;
            }
            if let Some(order) = self.orders.as_mut().and_then(|orders| orders.next().now_or_never()) {
                self.obey(order);
                self.act()?;
            }
            let read = self.input_clock.time(self.connection.read(&mut self.events));
            let Some((read, times)) = tokio::task::unconstrained(read).now_or_never() else { break };
            self.handle_events(read, times.arrived)?;
        }
        Ok(())
    }

    /// Carries out the state's actions. Returns whether the link has no room for something.
    fn act(&mut self) -> Result<bool, LinkError> {
        // First, so that a confirmed stop is never taken for the last word.
        self.report_late_command();
        for message in std::mem::take(&mut self.backlog) {
            self.send(message);
        }
        while let Some(action) = self.shared.step(|inner, _| inner.state.poll_action()) {
            let (link, actuator) = (&self.device.link, self.device.actuator.iter());
            match action {
                Action::Send(message) => self.send(message),
                Action::Release(call_id) => self.shared.step(|it, _| it.tell(call_id, Progress::Released)),
                Action::Finish(call_id, outcome) => {
                    self.shared.step(|it, _| it.tell(call_id, Progress::Finished(outcome)))
                }
                Action::Cancel(call_id) => self.connection.cancel(call_id),
                Action::ConfirmStop(epoch) => actuator.for_each(|it| it.confirm_stop(epoch)),
                Action::FailStop(epoch) => actuator.for_each(|it| it.fail_stop(epoch)),
                Action::RepeatStop => actuator.for_each(|it| it.repeat_stop()),
                Action::StopIfIdle => actuator.for_each(|it| _ = it.stop_if_idle()),
                Action::StopAfterLateCommand => actuator.for_each(|it| it.stop_after_late_command()),
                Action::Interrupt(cut, cause) => {
                    actuator.for_each(|it| it.interrupt(cut, &cause));
                    link.report_fault(cause);
                }
                Action::ReportSpareLine(tool) => link.warn(
                    &format!(
                        "a spare line follows the reply to `{tool}`, and fits a command's `expect`: \"{}\"",
                        link.last_heard()
                    ),
                    &format!(
                        "make the `expect` of `{tool}` a list, with a pattern for each line of its reply"
                    ),
                ),
                Action::AnnounceReading => self.shared.first_reading.notify_waiters(),
                Action::Show(state) => link.set(state),
                Action::Reconnect(error) => return Err(error),
            }
        }
        let is_unfinished = self.shared.step(|inner, _| std::mem::take(&mut inner.needs_flush))
            && matches!(self.query(&[]), Ok(false));
        if is_unfinished {
            self.shared.step(|inner, _| inner.needs_flush = true);
        }
        Ok(is_unfinished || !self.backlog.is_empty())
    }

    fn send(&mut self, message: Outgoing<T>) {
        let shared = Arc::clone(&self.shared);
        // All in one step, so that a call whose caller leaves meanwhile is either unsent or on record.
        let was_sent = shared.step(|inner, now| match &message {
            Outgoing::Call(call_id, ..) if !inner.state.is_wanted(*call_id) => true,
            Outgoing::Call(call_id, request, _) if self.has_writer => {
                let _staged = shared.stage(*call_id, request);
                self.query(&call_id.to_bytes()).unwrap_or_else(|refusal| {
                    let error = ConnectorError::Unavailable(format!("cannot write to the port: {refusal}"));
                    inner.tell(*call_id, Progress::Finished(Err(error)));
                    true
                })
            }
            _ => {
                self.connection.send(&message).map(|at| inner.state.sent(message.source(), at, now)).is_some()
            }
        });
        if !was_sent && self.backlog.iter().all(|waiting| waiting.source() != message.source()) {
            self.backlog.push_back(message);
        }
    }

    /// Returns whether the port had room.
    fn query(&mut self, bytes: &[u8]) -> Result<bool, Refusal> {
        let written = match (&mut self.wire, &self.device.actuator) {
            (Some(wire), _) => wire.query(bytes).map_err(Refusal::Wire),
            (None, actuator) => actuator.as_ref().ok_or(Refusal::Offline)?.try_query(bytes),
        };
        match written {
            Err(Refusal::Wire(error)) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Ends the run that owns the device, and only then fails the calls, which that run could otherwise catch.
    async fn disconnect(mut self, ended: &Result<(), LinkError>) {
        let lost = ended.as_ref().err().map(ToString::to_string);
        if let Some((actuator, reason)) = self.device.actuator.as_ref().zip(lost.as_ref()) {
            actuator.interrupt(Cut::LinkLost, reason);
        }
        self.device.feeds.disconnect(lost);
        *self.device.in_doubt_until.lock() = self.shared.step(|inner, now| inner.state.in_doubt_until(now));
        self.report_late_command();
        if let Some(actuator) = &self.device.actuator {
            actuator.link_down().await;
        }
        self.device.shared.lock().take();
        self.shared.step(|inner, _| inner.callers.take());
        self.shared.first_reading.notify_waiters();
    }
}
