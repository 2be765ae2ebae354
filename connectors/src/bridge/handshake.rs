//! Opens a session: stops the device, learns what it is, and checks that it is the one that the operator meant.

use std::time::Duration;

use firmware_bridge::frame::{Deframer, HALT, Received, VERSION};
use firmware_bridge::message::{Reply, Report, Request, SessionId};
use tokio::time::timeout_at;

use super::catalog::Catalog;
use super::clock::DeviceClock;
use super::transport::Bridge;
use super::wire::{self, Sender};
use crate::device::link::{Link, LinkError};
use crate::device::tap::Direction;
use crate::port::Port;

/// A board that resets when its port is opened may print noise for a couple of seconds.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// The first frame after a start is often lost.
const RETRY: Duration = Duration::from_millis(100);

/// The reading side of a port, as reports.
pub(super) struct Reports {
    port: Port,
    link: Link,
    deframer: Deframer,
    buffer: [u8; 512],
    unread: std::ops::Range<usize>,
}

impl Reports {
    pub(super) fn new(port: Port, link: Link) -> Self {
        Self { port, link, deframer: Deframer::default(), buffer: [0; _], unread: 0..0 }
    }

    /// Reads once, unless something is unread, and gives `pick` each report until it wants one. Cancel safe.
    pub(super) async fn read<T>(
        &mut self,
        mut pick: impl FnMut(Report<'_>) -> Option<T>,
    ) -> Result<Option<T>, LinkError> {
        if self.unread.is_empty() {
            self.unread = 0..self.port.read(&mut self.buffer).await?;
        }
        for place in self.unread.by_ref() {
            match self.deframer.push::<Report<'_>>(self.buffer[place]) {
                Some(Received::Message(report)) => {
                    wire::show(&self.link, Direction::Received, &report.reply);
                    if let Some(picked) = pick(report) {
                        return Ok(Some(picked));
                    }
                }
                Some(Received::OtherVersion(version)) => {
                    return Err(LinkError::Mismatch(format!(
                        "the firmware speaks version {version} of the bridge, and skillrt {VERSION}; update the older"
                    )));
                }
                Some(Received::Halt) | None => {}
            }
        }
        Ok(None)
    }
}

/// What a device has said of itself.
pub(super) struct Greeting {
    pub id: SessionId,
    pub clock: DeviceClock,
    pub catalog: Catalog,
}

pub(super) async fn greet(
    bridge: &Bridge,
    sender: &Sender,
    reports: &mut Reports,
) -> Result<Greeting, LinkError> {
    // This stops even a device of another version. The hello stops one of ours, so a loss does not matter.
    let _ = sender.port.write(HALT);
    let mut handshake = Handshake { bridge, sender, reports };
    let (id, clock, items) = handshake.hello().await?;
    let mut catalog = Catalog::default();
    for index in 0..items {
        handshake.describe(index, id, &clock, &mut catalog).await?;
    }
    catalog.tighten(&bridge.config.tools)?;
    Ok(Greeting { id, clock, catalog })
}

struct Handshake<'a> {
    bridge: &'a Bridge,
    sender: &'a Sender,
    reports: &'a mut Reports,
}

impl Handshake<'_> {
    async fn hello(&mut self) -> Result<(SessionId, DeviceClock, u8), LinkError> {
        let (bridge, ours) = (self.bridge, fastrand::u32(..));
        self.ask(Request::Hello { nonce: ours }, |report| match (report.session, report.reply) {
            (Some(id), Reply::Welcome { nonce, identity, max_lease_ms, items }) if nonce == ours => {
                let clock = DeviceClock::new(report.now, crate::clock::now());
                Some(accept(bridge, identity, max_lease_ms).map(|()| (id, clock, items)))
            }
            _ => None,
        })
        .await
    }

    async fn describe(
        &mut self,
        wanted: u8,
        id: SessionId,
        clock: &DeviceClock,
        catalog: &mut Catalog,
    ) -> Result<(), LinkError> {
        self.ask(Request::Describe { index: wanted }, |report| {
            if report.session != Some(id) {
                return Some(Err(LinkError::Unreachable(
                    "the device was reset during the handshake".to_owned(),
                )));
            }
            clock.hear(report.now, crate::clock::now());
            match report.reply {
                Reply::Tool { index, name, about, params } if index == wanted => {
                    Some(catalog.add_tool(name, about, &params))
                }
                Reply::Sensor { index, name, about, fields } if index == wanted => {
                    Some(catalog.add_sensor(name, about, &fields))
                }
                Reply::Refused { id, why } if id == u32::from(wanted) => Some(Err(LinkError::Mismatch(
                    format!("the firmware cannot describe its item {wanted}: {why}"),
                ))),
                _ => None,
            }
        })
        .await
    }

    /// Repeats `request` until `pick` finds its answer.
    async fn ask<T>(
        &mut self,
        request: Request,
        mut pick: impl FnMut(Report<'_>) -> Option<Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let started = crate::clock::now();
        while crate::clock::now() - started < HANDSHAKE_TIMEOUT {
            // A port that takes nothing gives no answer, and one that is lost fails the read.
            let _ = self.sender.send(&request);
            let retry_at = tokio::time::Instant::now() + RETRY;
            while let Ok(picked) = timeout_at(retry_at, self.reports.read(&mut pick)).await {
                match picked? {
                    Some(answer) => return answer,
                    None if retry_at.elapsed() > Duration::ZERO => break,
                    None => tokio::task::consume_budget().await,
                }
            }
        }
        let port = &self.bridge.port;
        Err(LinkError::Unreachable(format!(
            "no bridge firmware answers on {}; check the board, and that it runs at {} baud",
            port.path.display(),
            port.baud
        )))
    }
}

fn accept(bridge: &Bridge, identity: &str, max_lease_ms: u16) -> Result<(), LinkError> {
    if let Some(pinned) = bridge.config.identity.as_deref().filter(|pinned| *pinned != identity) {
        let path = bridge.port.path.display();
        return Err(LinkError::Mismatch(format!(
            "the device on {path} is {identity:?}, not {pinned:?}; correct `path` or `identity`"
        )));
    }
    if bridge.lease() > Duration::from_millis(max_lease_ms.into()) {
        return Err(LinkError::Mismatch(format!(
            "the firmware accepts a lease of at most {max_lease_ms} ms; lower `leaseMs`"
        )));
    }
    Ok(())
}
