//! Why a text is no expression.

use super::{Kind, MAX_BYTES, MAX_DEPTH};
use crate::diagnostic::quoted;
use crate::syntax::Span;

/// Why a text is no expression, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
pub struct ParseError {
    /// What is wrong.
    pub problem: Problem,
    /// The bytes of the text at fault. It is empty if something is missing at the end.
    pub span: Span,
}

/// What can be wrong with the text of an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// It is past [`MAX_BYTES`].
    #[error("it is longer than the limit of {MAX_BYTES} bytes")]
    TooLong,
    /// It is past [`MAX_DEPTH`].
    #[error("it is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    /// A field, a value or a `(` should come here.
    #[error("a field or a value is missing")]
    MissingValue,
    /// This text cannot stand here.
    #[error("{} cannot stand here", quoted(.0))]
    Unexpected(String),
    /// A quote or a parenthesis is never closed.
    #[error("a `{0}` is never closed")]
    Unclosed(char),
    /// As in `0 < x < 5`.
    #[error("comparisons cannot be chained")]
    ChainedComparison,
    /// As in `x -1`.
    #[error("{} is neither a number nor arithmetic", quoted(.0))]
    UnspacedOperator(String),
    /// No function has this name.
    #[error("there is no function {}", quoted(.0))]
    UnknownFunction(String),
    /// A function has too few or too many arguments. This is how it is called.
    #[error("this function is called as `{0}`")]
    Arguments(&'static str),
    /// This text stands where something of that kind is needed.
    #[error("{} is not {}", quoted(.0), .1.noun())]
    Mismatch(String, Kind),
    /// A condition does not depend on the reading.
    #[error("it names no field of the reading")]
    NoField,
    /// A formula has a word or a text where it needs a number. It has no reading, so no word is a field.
    #[error("{} is not a number or a reference", quoted(.0))]
    NotAnOperand(String),
    /// A `${NAME}` outside a skill, or a secret's marker anywhere.
    #[error("{} cannot be filled in here", quoted(.0))]
    Substitution(String),
}

impl Problem {
    /// How to mend it.
    pub fn cure(&self) -> &'static str {
        match self {
            Self::TooLong | Self::TooDeep => "make it simpler",
            Self::Unexpected(text) if text.starts_with(['<', '>', '=']) => {
                "the comparisons are `==`, `!=`, `<`, `<=`, `>` and `>=`; put other text in quotes"
            }
            Self::Unexpected(text) if text.contains(['&', '|', '!']) => {
                "write `and`, `or` and `not` as words"
            }
            Self::Unexpected(text) if text.starts_with(',') => "write a decimal point, as in `1.5`",
            Self::Unexpected(text) if text.contains(['“', '”', '„', '‘', '’']) => {
                "use straight quotes"
            }
            Self::MissingValue | Self::Unexpected(_) => {
                "write it like `x >= 1.5 and state == 'in place'`, with text of several words in quotes"
            }
            Self::Unclosed(_) => "close it",
            Self::ChainedComparison => "join them with `and`, as in `x > 0 and x < 5`",
            Self::UnspacedOperator(_) => "put a space on each side of an operator, or put text in quotes",
            Self::UnknownFunction(_) => {
                "the functions are abs, min, max, clamp, round, floor, ceil, sqrt, hypot, sin, cos, atan2 and \
                 wrap180; put a field with parentheses in its name in backticks"
            }
            Self::Arguments(_) => "give it those arguments",
            Self::Mismatch(_, Kind::Boolean) => "compare it with something, as in `x >= 1.5`",
            Self::Mismatch(..) => {
                "write a number with no unit, or a field; to the right of `==` or `!=`, put a field in parentheses"
            }
            Self::NoField => "name a field, as in `x >= 1.5`; `${NAME}` is always a value, and never a field",
            Self::NotAnOperand(_) => "write a variable as `${NAME}`, and a number with no unit",
            Self::Substitution(_) => "write the value out",
        }
    }
}

impl Kind {
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Boolean => "true or false",
            Self::Any => "a value",
        }
    }
}
