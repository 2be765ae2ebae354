//! Opens the port, waits for the device's greeting, and turns its lines into events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::termios::{self, FlushArg};
use serde_json::Value;
use skillrt_contracts::connector::{Args, ConnectorError};
use skillrt_safety::IdleStop;
use skillrt_safety::guard::GuardCopy;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

use super::SerialConfig;
use super::config::Dialect;
use super::grbl;
use super::lines::{Line, Splitter};
use super::reply::{self, ReplyPattern};
use super::wire::LineWriter;
use crate::device::link::{Link, LinkError};
use crate::device::tap::Direction;
use crate::device::{
    Connection, Delivery, Effect, Event, Opened, Operation, Protocol, ReplyRules, Request, Tools, Transport,
    find_tool,
};
use crate::entry::class::ToolInfo;
use crate::entry::config::Pattern;
use crate::entry::motion::Motion;
use crate::port::Port;

/// The default of `readyTimeoutMs`.
const READY_TIMEOUT: Duration = Duration::from_secs(5);
/// A device that has said nothing for this long is between lines, and has said all that it had to.
const QUIET: Duration = Duration::from_millis(50);

pub(super) struct Serial {
    pub config: Arc<SerialConfig>,
    pub catalog: Arc<[ToolInfo]>,
    /// Present for an actuator that has a stop.
    pub motion: Option<Motion>,
    pub line_limit: usize,
    pub link: Link,
}

impl Protocol for Serial {
    type Body = Vec<u8>;
    type Message = Line;
    type Pattern = ReplyPattern;

    fn judge(reply: &ReplyPattern, line: &Line, position: u64) -> Option<Result<(), ConnectorError>> {
        reply.judge(line, position)
    }
}

impl Transport for Serial {
    type Connection = SerialConnection;

    fn rules(&self) -> ReplyRules<Self> {
        let commands = self.config.tools.values().filter(|tool| !tool.read_only);
        ReplyRules {
            delivery: Delivery::Direct,
            stop: self.config.stop_message().awaits,
            keepalive: self.config.keepalive_message().awaits,
            keepalive_timeout: None,
            late_reply: self.config.late_reply_ms.map(|millis| millis.0),
            acknowledgements: commands.flat_map(|tool| tool.awaits().patterns().to_vec()).collect(),
        }
    }

    async fn connect(&self, reader: &Handle) -> Result<Opened<Self>, LinkError> {
        let (config, port) = (&self.config, self.config.port().open(reader).await?);
        let streams: Vec<_> = (config.tools.iter().filter(|(_, tool)| tool.is_streamed()))
            .filter_map(|(name, tool)| Some((name.clone(), tool.awaits().patterns().first()?.clone())))
            .collect();
        if !streams.is_empty() {
            // Nothing says how old that is.
            _ = termios::tcflush(&port, FlushArg::TCIFLUSH);
        }
        let mut connection = SerialConnection {
            config: Arc::clone(config),
            link: self.link.clone(),
            splitter: Splitter::new(self.line_limit, config.reply_end.as_deref().unwrap_or_default()),
            received: Arc::default(),
            heard_at: Instant::now(),
            is_first_line_whole: false,
            streams,
            grbl_reports: grbl::Reports::default(),
            port,
        };
        if let Some(banner) = &config.ready {
            self.await_greeting(&mut connection, banner).await?;
        }
        let port = &connection.port;
        let writer = LineWriter::new(self, port.writer()?, Arc::clone(&connection.received));
        let guard_copy =
            self.motion.map(|_| GuardCopy::new(port, config.stop_message().bytes)).transpose()?;
        Ok(Opened { connection, writer: Some(Box::new(writer)), guard_copy })
    }

    fn decode(&self, tool: &str, lines: &[Line]) -> Result<Value, ConnectorError> {
        reply::result(self.config.tools[tool].awaits().patterns(), lines)
    }
}

impl Serial {
    fn check_length(&self, line: &[u8]) -> Result<(), ConnectorError> {
        if line.len() > self.line_limit {
            return Err(ConnectorError::Invalid(reply::too_long("the line", self.line_limit)));
        }
        let in_budget = |motion: &Motion| self.config.check_wire_time(line.len(), motion.stop_budget);
        self.motion.iter().try_for_each(in_budget).map_err(|error| ConnectorError::Invalid(error.to_string()))
    }

    /// A board that has restarted hears nothing before its banner. One that has not may be moving, so the stop is
    /// written at once.
    async fn await_greeting(&self, reader: &mut SerialConnection, banner: &Pattern) -> Result<(), LinkError> {
        let (stop, was_kept_up, opened_at) =
            (self.config.stop_message(), reader.port.was_kept_up, Instant::now());
        if self.motion.is_some_and(|motion| motion.idle != IdleStop::Skip) {
            reader.write(&stop.bytes)?;
        }
        let answered = self.motion.filter(|motion| motion.idle == IdleStop::Confirm && motion.confirms);
        if was_kept_up && answered.is_none() {
            return Ok(());
        }
        let answers_stop =
            |line: &Line| stop.awaits.patterns().last().is_some_and(|it| it.judge(line, 0).is_some());
        let is_banner = |line: &Line| line.find(banner, 0).is_some();
        let limit = self.config.ready_timeout_ms.map_or(READY_TIMEOUT, |millis| millis.0);
        // A board that did not restart may have dropped the stop, as Grbl does just after an alarm.
        let repeat =
            answered.filter(|_| was_kept_up).and_then(|motion| motion.repeat).unwrap_or(Duration::MAX);
        let greeting = timeout(limit, async {
            loop {
                let greeting = reader.skip_to(|line| is_banner(line) || (was_kept_up && answers_stop(line)));
                match timeout(repeat, greeting).await {
                    Ok(greeting) => return greeting,
                    Err(_) => reader.write(&stop.bytes)?,
                }
            }
        });
        let Ok(greeting) = greeting.await else {
            reader.port.hang_up_at_close()?;
            return Err(LinkError::Unreachable(format!(
                "no line matched `ready` ({}) within {limit:?}, and the last heard was \"{}\"; check `baud`, or raise \
                 `readyTimeoutMs`",
                banner.as_str(),
                self.link.last_heard()
            )));
        };
        let is_in_time = answered.is_some_and(|motion| opened_at.elapsed() <= motion.stop_budget);
        let greeting = greeting?;
        if is_banner(&greeting) && !(was_kept_up && is_in_time && answers_stop(&greeting)) {
            self.link.report_restart();
        }
        // The answer to that first stop may come after the banner, and must not pass for the next stop's.
        timeout(QUIET, reader.skip_to(|_| false)).await.map_or(Ok(()), |lost| lost.map(drop))
    }
}

impl Tools for Serial {
    const CLASS: &'static str = super::CLASS;

    fn catalog(&self) -> Option<Arc<[ToolInfo]>> {
        Some(Arc::clone(&self.catalog))
    }

    fn encode(&self, name: &str, args: &Args) -> Result<Operation<Self>, ConnectorError> {
        let tool = find_tool(&self.config.tools, name)?;
        let line = self.config.encode(tool, args)?;
        if tool.is_streamed() {
            return Ok(Operation::Reading { max_age: tool.max_age_ms.map(|age| age.0), is_stream: true });
        }
        self.check_length(&line)?;
        let awaits = reply::without_echo(tool.awaits(), &line, tool.read_only);
        Ok(Operation::Request { body: line, awaits, timeout: None })
    }

    fn after_call(
        &self,
        name: &str,
        args: &Args,
    ) -> Result<Option<(Duration, Request<Self>)>, ConnectorError> {
        let tool = find_tool(&self.config.tools, name)?;
        let Some(check) = &tool.check else { return Ok(None) };
        let body = self.config.encode_check(tool, check, args)?;
        self.check_length(&body)?;
        let read = Request {
            tool: format!("{name}.check"),
            effect: Effect::Read,
            awaits: reply::without_echo(check.awaits(), &body, true),
            body,
            timeout: None,
            is_timed: false,
        };
        Ok(Some((check.after_ms.map(|millis| millis.0).unwrap_or_default(), read)))
    }
}

/// The reading side of an open port.
pub(super) struct SerialConnection {
    config: Arc<SerialConfig>,
    link: Link,
    port: Port,
    splitter: Splitter,
    /// How many bytes have been taken from the port.
    received: Arc<AtomicU64>,
    heard_at: Instant,
    /// A port may be opened in the middle of a streamed line, and the end of `12.5` reads as `2.5`.
    is_first_line_whole: bool,
    streams: Vec<(String, ReplyPattern)>,
    grbl_reports: grbl::Reports,
}

impl SerialConnection {
    /// Writes before the link is open to anybody else.
    fn write(&self, bytes: &[u8]) -> Result<(), LinkError> {
        self.link.record(Direction::Sent, bytes);
        self.port.writer()?.write(bytes)?;
        Ok(())
    }

    /// Waits for input, and returns the lines that it completes. Cancel safe.
    async fn lines(&mut self) -> Result<Vec<Line>, LinkError> {
        let mut buffer = [0; 1024];
        let count = match self.incomplete_until() {
            None => self.port.read(&mut buffer).await?,
            Some(ends_at) => match timeout_at(ends_at.into(), self.port.read(&mut buffer)).await {
                Ok(count) => count?,
                Err(_) => return Ok(Vec::from_iter(self.splitter.end_line())),
            },
        };
        let is_first = self.received.fetch_add(count as u64, SeqCst) == 0;
        self.is_first_line_whole |= is_first && self.heard_at.elapsed() > QUIET;
        self.heard_at = Instant::now();
        self.link.hear(&buffer[..count]);
        Ok(buffer[..count].iter().filter_map(|byte| self.splitter.push(*byte)).collect())
    }

    async fn skip_to(&mut self, is_wanted: impl Fn(&Line) -> bool) -> Result<Line, LinkError> {
        loop {
            if let Some(line) = self.lines().await?.into_iter().find(&is_wanted) {
                return Ok(line);
            }
            tokio::task::consume_budget().await;
        }
    }
}

impl Connection<Serial> for SerialConnection {
    fn incomplete_until(&self) -> Option<std::time::Instant> {
        let silence = self.config.reply_end_ms.filter(|_| self.splitter.has_partial_line())?;
        Some(self.heard_at.into_std() + silence.0)
    }

    async fn read(&mut self, events: &mut Vec<Event<Serial>>) -> Result<(), LinkError> {
        for mut line in self.lines().await? {
            if self.config.dialect == Some(Dialect::Grbl) {
                let Some(text) = self.grbl_reports.translate(&line.text) else { continue };
                line.text = text;
            }
            let fits =
                |pattern: &Option<Pattern>| pattern.as_ref().is_some_and(|it| line.find(it, 0).is_some());
            if fits(&self.config.fault) {
                events.push(Event::Fault {
                    text: format!("the device said \"{}\"", line.escaped()),
                    position: line.position,
                });
            }
            let (is_whole, earlier) = (line.position > 0 || self.is_first_line_whole, events.len());
            let streams = self.streams.iter().filter(|_| is_whole);
            for (tool, _) in streams.filter(|(_, reply)| reply.judge(&line, 0).is_some()) {
                events.push(Event::Reading { tool: tool.clone(), message: line.clone(), is_retained: false });
            }
            if !self.streams.is_empty() && events.len() == earlier && !self.config.recognizes(&line) {
                events.push(Event::Unrecognized(line.escaped()));
            }
            events.push(match fits(&self.config.ready) {
                true => Event::Restarted { position: line.position, banner: line },
                false => Event::Message(line),
            });
        }
        Ok(())
    }
}
