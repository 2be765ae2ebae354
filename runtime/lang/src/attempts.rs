//! The `attempts=` of `execute_skill`.

use crate::diagnostic::quoted;

/// The most attempts at one child. With it, a retry is as bounded as a `foreach`.
pub const MAX_ATTEMPTS: u32 = 100;

/// Why a text is no number of attempts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`attempts=` is {}, which is not a whole number from 1 to {MAX_ATTEMPTS}", quoted(.0))]
pub struct AttemptsError(String);

/// Reads how many times a child may be run, the first time included.
pub fn parse_attempts(text: &str) -> Result<u32, AttemptsError> {
    let attempts = text.trim().parse().ok().filter(|attempts| (1..=MAX_ATTEMPTS).contains(attempts));
    attempts.ok_or_else(|| AttemptsError(text.to_owned()))
}
