//! Why an expression has no value.

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// A reference names a variable or field that is not bound.
    #[error("`${{{0}}}` has no value")]
    Unresolved(Box<str>),
    /// A comparison or filter got a value of the wrong type.
    #[error("{0}")]
    Mismatch(Box<str>),
    /// An operand makes no sense for some other reason.
    #[error("{0}")]
    Invalid(Box<str>),
    /// A value would be larger than this many bytes.
    #[error("a value is larger than the limit of {0} bytes")]
    TooLarge(usize),
    /// A value would be nested deeper than this.
    #[error("a value is nested deeper than the limit of {0} levels")]
    TooDeep(usize),
    /// The [`Meter`](super::Meter) has no memory to spare: all runs together may take this many bytes.
    #[error("all runs together have reached the limit of {0} bytes, which is maxTotalRunBytes")]
    OutOfMemory(usize),
    /// The [`Meter`](super::Meter) called the work off.
    #[error("the run was cut")]
    Interrupted,
}

/// The start of `text` in quotes, for a message.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
