//! The numbers that `{epoch}` stands for.
//!
//! Each connection takes a block of them, above every block before it. Its stops count up from the block's start,
//! and its will, which is fixed as it connects, has the block's last number, and so outranks all its commands.
//! Blocks follow the clock, and a file keeps them rising on a board whose clock restarts in 1970.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// With one block a second, every number stays exact in JavaScript until the year 2255.
const BLOCK_SIZE: u64 = 1_000_000;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    block: u32,
}

/// The numbers of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block(u64);

impl Block {
    /// The epoch after `stops` stops on this connection.
    pub(super) fn after(self, stops: u64) -> u64 {
        self.0 * BLOCK_SIZE + stops.min(BLOCK_SIZE - 1)
    }

    pub(super) fn will(self) -> u64 {
        self.after(BLOCK_SIZE)
    }
}

/// Hands out one actuator's blocks.
pub(super) struct Epochs {
    file: PathBuf,
    last: u64,
}

impl Epochs {
    /// Without a file that can be read, the clock alone decides.
    pub(super) fn load(file: PathBuf) -> Self {
        let stored =
            std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        Self { file, last: stored.map_or(0, |stored| stored.block.into()) }
    }

    pub(super) fn next_block(&mut self, now: SystemTime) -> Block {
        let clock = now.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs());
        self.last = clock.max(self.last + 1);
        Block(self.last)
    }

    /// Returns the work of storing the last block, which blocks on the disk.
    pub(super) fn save(&self) -> impl FnOnce() + use<> {
        let (file, block) = (self.file.clone(), u32::try_from(self.last).unwrap_or(u32::MAX));
        move || {
            if let Err(error) = replace(&file, &Stored { version: 1, block }) {
                tracing::warn!(
                    "cannot write {}, so {{epoch}} rests on the clock alone: {error}",
                    file.display()
                );
            }
        }
    }
}

fn replace(file: &Path, stored: &Stored) -> std::io::Result<()> {
    skillrt_files::replace(file, &serde_json::to_vec(stored)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s3_epochs_rise_across_a_restart_even_into_1970() {
        let home = tempfile::tempdir().unwrap();
        let mut before = Epochs::load(home.path().join("state/arm"));
        let old = before.next_block(SystemTime::now());
        before.save()();

        let new = Epochs::load(home.path().join("state/arm")).next_block(UNIX_EPOCH);
        assert!(old.after(0) < old.after(1) && old.after(1) < old.will() && old.will() < new.after(0));
        assert!(new.will() < 1 << f64::MANTISSA_DIGITS);
    }
}
