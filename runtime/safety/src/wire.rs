//! What a connector lends to the safety core.

use std::io;

use crate::{Epoch, Grant};

/// The sending half of an open link to an actuator. There is no actuator without a stop.
///
/// Every method is called under the safety lock, often on the real-time thread. None may block, log, or call
/// back into this crate, and `stop` and `renew` may not allocate. A link that cannot be written this way uses
/// a [`Mailbox`](crate::Mailbox).
pub trait Wire: Send {
    /// Sends one command. [`io::ErrorKind::WouldBlock`] means that none of it was taken; the caller asks again.
    fn command(&mut self, bytes: &[u8], grant: Grant) -> io::Result<()>;

    /// Sends a request that moves nothing, by the same rules as a command.
    fn query(&mut self, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Sends the stop. Nothing that was commanded before it may reach the device after it.
    ///
    /// Returns `Ok` once all of it is out. After any error it is called again shortly, and should go on from
    /// where it was. After `Ok` it is called again only to repeat a stop that was not confirmed.
    fn stop(&mut self, epoch: Epoch) -> io::Result<()>;

    /// Drops a command that has been taken and not yet sent. This is called in place of [`Wire::stop`] for an actuator
    /// that [takes no stop](crate::Actuator::keep_on_abort), and may not allocate either.
    fn discard_unsent(&mut self) {}

    /// The budget of a stop is over, and [`StopRules::reader_decides`](crate::StopRules) is set. Wake the link's
    /// reader, which reads what has arrived and then confirms the stop or calls
    /// [`Actuator::fail_stop`](crate::Actuator::fail_stop). So a busy CPU faults no healthy device (S14).
    fn stop_overdue(&mut self, _epoch: Epoch) {}

    /// Feeds the device's watchdog, or renews its lease. It is not retried: a device that goes unfed stops.
    fn renew(&mut self, _grant: Grant) {}
}
