//! Reads a file or a program's output into a run's memory, within its limits.

use std::io;

use skillrt_contracts::memory::{self, Exhausted};
use skillrt_lang::program::EvalError;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::memory::out_of_memory;

/// Memory is borrowed for this much at first, and then for a quarter more at a time.
const FIRST_PART_BYTES: usize = 32 << 10;

/// Fails as soon as there is more than `limit`, or than all runs together may take. See [`limit_behind`].
pub(super) async fn read_at_most(mut source: impl AsyncRead + Unpin, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let part = (bytes.len() / 4).max(FIRST_PART_BYTES).min(limit + 1 - bytes.len());
        memory::borrow(part).map_err(io::Error::other)?;
        bytes.reserve_exact(part);
        let count = (&mut source).take(part as u64).read_to_end(&mut bytes).await?;
        if bytes.len() > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if count < part {
            bytes.shrink_to_fit();
            return Ok(bytes);
        }
    }
}

/// The limit that made [`read_at_most`] fail, if one did.
pub(super) fn limit_behind(error: &io::Error, value_bytes: usize) -> Option<EvalError> {
    let exhausted = error.get_ref().and_then(|cause| cause.downcast_ref::<Exhausted>());
    let too_large = (error.kind() == io::ErrorKind::FileTooLarge).then_some(EvalError::TooLarge(value_bytes));
    exhausted.copied().map(out_of_memory).or(too_large)
}

/// The text of `bytes`. Each byte that is not UTF-8 becomes a replacement character, which takes three.
pub(super) fn into_text(bytes: Vec<u8>) -> Result<String, EvalError> {
    String::from_utf8(bytes).or_else(|error| {
        memory::borrow(3 * error.as_bytes().len()).map_err(out_of_memory)?;
        Ok(String::from_utf8_lossy(error.as_bytes()).into_owned())
    })
}
