//! Source text to syntax tree.
//!
//! The grammar is made of lines. [`document`] sorts the lines at the margin into headers, targets and output
//! text, [`block`] follows the indentation beneath a target, and the other modules each read one construct
//! from a slice of the source. A statement that cannot be read costs one diagnostic, and parsing goes on
//! after it.

mod block;
mod builtin;
mod call;
mod condition;
mod cursor;
mod document;
mod header;
mod intrinsic;
mod lines;
mod scan;
mod source;
mod statement;
mod template;
mod value;

use std::borrow::Cow;

pub(crate) use cursor::{Callee, Expected, expected_at};
pub(crate) use header::{HEADER_KEYS, RESULT_FIELDS};
pub(crate) use intrinsic::VERBS;
pub(crate) use scan::is_name;
use source::{Fault, Source};
pub(crate) use template::{plain_parts, reference_length};

use crate::Diagnostic;
use crate::syntax::{Name, Skill, Span};

/// How large a skill may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of the source in bytes.
    pub source_bytes: usize,
    /// The depth of blocks, of conditions and of JSON literals. It is [`Self::DEEPEST`] at most.
    pub nesting: usize,
}

impl Limits {
    /// The tree is built and walked by recursion, so no setting may make it deep enough to fill a stack. This
    /// also leaves room for the envelope of a message, within what the JSON parser takes.
    pub const DEEPEST: usize = 100;
}

impl Default for Limits {
    fn default() -> Self {
        Self { source_bytes: 1 << 20, nesting: 64 }
    }
}

/// All that could be read of a skill, and what stood in the way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parsed {
    /// The tree, without the statements that could not be read.
    pub skill: Skill,
    /// The faults, in source order. Lint reports these with its own.
    pub diagnostics: Vec<Diagnostic>,
    /// The lines `word:` that were taken for output text, because nothing is indented beneath them.
    pub(crate) labels: Vec<Name>,
}

/// Parses a skill under the default [`Limits`].
pub fn parse(source: &str) -> Parsed {
    parse_with(source, Limits::default())
}

/// Parses a skill. It never fails or panics, and takes time in proportion to the source.
pub fn parse_with(source: &str, limits: Limits) -> Parsed {
    if let Err(fault) = admit(source, limits) {
        return Parsed { diagnostics: fault.into_diagnostics().collect(), ..Parsed::default() };
    }
    let text = without_lone_returns(source);
    document::parse(Source { text: &text, nesting: limits.nesting.min(Limits::DEEPEST) })
}

fn admit(source: &str, limits: Limits) -> Result<(), Fault> {
    let (size, limit) = (source.len(), limits.source_bytes);
    if size > limit {
        let message = format!(
            "the skill is {size} bytes long, and the limit on skill source is {limit} (maxSkillBytes)"
        );
        return Err(Fault::new(None, message, "split it into several skills, or raise the limit"));
    }
    match source.find('\0') {
        Some(start) => {
            let span = Span { start, end: start + 1 };
            Err(Fault::new(Some(span), "the skill holds a NUL byte", "save the file as UTF-8 text"))
        }
        None => Ok(()),
    }
}

/// Turns each carriage return that ends a line by itself into a line feed, as a signature does. Every byte
/// keeps its offset.
pub(crate) fn without_lone_returns(source: &str) -> Cow<'_, str> {
    if source.match_indices('\r').all(|(at, _)| source[at..].starts_with("\r\n")) {
        return source.into();
    }
    source.split("\r\n").map(|piece| piece.replace('\r', "\n")).collect::<Vec<_>>().join("\r\n").into()
}
