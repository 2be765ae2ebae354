//! Skillscript source to syntax tree, diagnostics and program.
//!
//! Everything here is a pure function of its arguments: no I/O and no clock.

mod attempts;
mod builtin;
pub mod completion;
mod cron;
mod diagnostic;
mod duration;
pub mod expression;
mod inline;
pub mod lint;
mod parser;
pub mod program;
pub mod render;
mod surface;
pub mod syntax;

pub use attempts::{AttemptsError, MAX_ATTEMPTS, parse_attempts};
pub use builtin::{Builtin, BuiltinTool};
pub use cron::{Cron, CronError};
pub use diagnostic::{Diagnostic, Severity};
pub use duration::{DurationError, parse_delay, parse_duration, parse_milliseconds};
pub use inline::{InlineError, expand_inlines};
pub use parser::{Limits, Parsed, parse, parse_with};
pub use surface::Surface;
