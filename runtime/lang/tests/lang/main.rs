//! Source in; tree, findings or text out.

mod completion;
mod expression;
mod input;
mod invariants;
mod lint;
mod parser;
mod render;
mod surface;

use skillrt_lang::parse;
use skillrt_lang::syntax::{Op, Skill};

/// A skill of one target, whose ops are the lines of `body`.
fn skill_of(headers: &str, body: &str) -> String {
    let ops: String = body.lines().map(|line| format!("    {line}\n")).collect();
    format!("{headers}\ngo:\n{ops}default: go\n")
}

#[track_caller]
fn clean(source: &str) -> Skill {
    let parsed = parse(source);
    let shown: Vec<_> = parsed.diagnostics.iter().map(|fault| fault.render(source, "test")).collect();
    assert!(shown.is_empty(), "{}", shown.join("\n"));
    parsed.skill
}

#[track_caller]
fn op(statement: &str) -> Op {
    let mut ops = clean(&skill_of("# Vars: N=1", statement)).targets.remove(0).ops;
    assert_eq!(ops.len(), 1, "{ops:?}");
    ops.remove(0)
}

/// Asserts that parsing fails at one place, which is `marked`, and that the finding says `words`.
#[track_caller]
fn refused(source: &str, marked: &str, words: &str) {
    let mut faults = parse(source).diagnostics;
    faults.dedup_by_key(|fault| fault.span);
    let [fault] = &faults[..] else { panic!("expected one fault in {source:?}, got {faults:#?}") };
    let shown = fault.render(source, "test");
    assert_eq!(fault.span.map(|span| &source[span.range()]), Some(marked), "{shown}");
    assert!(shown.contains(words), "{shown}");
}
