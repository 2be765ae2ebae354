//! An emulated computer that a test can give commands to, plug devices into, and cut the power of. It knows nothing of
//! skillrt. `cargo xtask vm` makes the kernel and the disk that it boots.

mod guest;
mod qmp;
mod shell;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
pub use guest::{Guest, Hardware};
pub use qmp::Qmp;
pub use shell::{Output, Shell, quote};

/// How long anything may take in a guest. It is generous, because an emulator on a busy computer is very slow.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// Calls `look` until it finds something. `what` completes the sentence "gave up waiting for".
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < WAIT_TIMEOUT {
        let looked = Instant::now();
        if let Some(found) = look()? {
            return Ok(found);
        }
        // Looking into a guest takes its processor from what is waited for.
        sleep(Duration::from_millis(20) + looked.elapsed() * 2);
    }
    bail!("gave up waiting for {what}")
}
