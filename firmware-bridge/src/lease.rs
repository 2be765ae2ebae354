//! One session's record of which leases may still be honoured. It decides; the device acts.

use crate::message::{Lease, SessionId, StopCause, Tick};

/// An open session. It ends by being dropped, and all its leases end with it.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) id: SessionId,
    pub(crate) nonce: u32,
    running: Option<Lease>,
    latch: Option<Latch>,
}

/// The last stop. It bars its own epoch and every earlier one, so only a new run can move the device again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Latch {
    pub(crate) epoch: u64,
    pub(crate) cause: StopCause,
}

/// Where a lease that has just arrived stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It is newer than any seen so far.
    Fresh,
    /// It belongs to another session.
    Foreign,
    /// Its epoch has been stopped.
    Stopped,
    /// It is a repeat, or a newer one has overtaken it.
    Superseded,
}

impl Session {
    pub(crate) fn new(id: SessionId, nonce: u32) -> Self {
        Self { id, nonce, running: None, latch: None }
    }

    pub(crate) fn running(&self) -> Option<Lease> {
        self.running
    }

    pub(crate) fn latch(&self) -> Option<Latch> {
        self.latch
    }

    pub(crate) fn standing(&self, lease: &Lease) -> Standing {
        let order = |lease: &Lease| (lease.epoch, lease.sequence);
        if lease.session != self.id {
            Standing::Foreign
        } else if self.latch.is_some_and(|latch| lease.epoch <= latch.epoch) {
            Standing::Stopped
        } else if self.running.is_some_and(|running| order(lease) <= order(&running)) {
            Standing::Superseded
        } else {
            Standing::Fresh
        }
    }

    /// Starts a [`Standing::Fresh`] lease, in place of the one that is running.
    pub(crate) fn start(&mut self, lease: Lease) {
        self.running = Some(lease);
    }

    /// Takes a [`Standing::Fresh`] lease only if it continues the one that is running.
    pub(crate) fn renew(&mut self, lease: Lease) {
        if self.running.is_some_and(|running| running.epoch == lease.epoch) {
            self.running = Some(lease);
        }
    }

    pub(crate) fn has_lapsed(&self, now: Tick) -> bool {
        self.running.is_some_and(|lease| now >= lease.until)
    }

    /// Ends the running lease, with its epoch, and every epoch up to `epoch`.
    pub(crate) fn stop(&mut self, epoch: u64, cause: StopCause) {
        let epoch = self.running.take().map_or(epoch, |running| running.epoch.max(epoch));
        if self.latch.is_none_or(|latch| epoch > latch.epoch) {
            self.latch = Some(Latch { epoch, cause });
        }
    }
}
