//! The rules, by subject. Each module lists its own in `RULES`, above their checks.

mod appends;
mod arguments;
mod builtins;
mod composition;
mod connectors;
mod headers;
mod outputs;
mod overlap;
mod references;
mod robots;
mod secrets;
mod shell;
mod structure;
mod waits;

use super::Rule;
use super::report::{Place, Report};
use super::subject::Subject;
use crate::Severity;

pub(super) const ALL: [&[Rule]; 14] = [
    appends::RULES,
    arguments::RULES,
    builtins::RULES,
    composition::RULES,
    connectors::RULES,
    headers::RULES,
    outputs::RULES,
    overlap::RULES,
    references::RULES,
    robots::RULES,
    secrets::RULES,
    shell::RULES,
    structure::RULES,
    waits::RULES,
];

type Check = fn(&Subject<'_>, &mut Report);

const fn error(id: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule { id, severity: Severity::Error, summary, check }
}

const fn warning(id: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule { id, severity: Severity::Warning, summary, check }
}

const fn advice(id: &'static str, check: Check, summary: &'static str) -> Rule {
    Rule { id, severity: Severity::Info, summary, check }
}

/// The keys of a map or the members of a set, as candidates and for messages.
fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    names.into_iter().map(String::as_str)
}
