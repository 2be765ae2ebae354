//! Files as people save them, and files that no person would.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skillrt_lang::{Limits, lint, parse_with};

use crate::{clean, invariants, refused, skill_of};

const SKILL: &str = include_str!("../../../../fuzz/seeds/skills/everything.skill.md");

/// Ops that use every kind of expression, a section sign, and a value for them.
const TEMPLATES: &str = include_str!("../../../../fuzz/seeds/templates/everything");

/// A condition that uses the whole grammar, a section sign, and a reading for it.
const EXPRESSION: &str = include_str!("../../../../fuzz/seeds/expressions/everything");

fn meaning(source: &str) -> String {
    invariants::meaning(&clean(source))
}

#[test]
fn every_way_of_saving_a_skill_means_the_same() {
    let in_string = |line: &str| line.ends_with("one") || line.ends_with("=\"\"\"");
    let padded = SKILL.lines().map(|line| format!("{line}{}\n", if in_string(line) { "" } else { " \t" }));
    for (name, saved) in [
        ("CRLF", SKILL.replace('\n', "\r\n")),
        ("CR", SKILL.replace('\n', "\r")),
        ("byte-order mark", format!("\u{feff}{SKILL}")),
        ("blank first lines", format!("\n  \n{SKILL}")),
        ("no last newline", SKILL.trim_end().to_owned()),
        ("trailing spaces", padded.collect()),
        ("indent of two", SKILL.replace("    ", "  ")),
        ("indent of seven", SKILL.replace("    ", "       ")),
        ("in Markdown", format!("# Notes\n\tprose\n```skillscript\n{SKILL}```\nmore prose")),
    ] {
        assert_eq!(meaning(&saved), meaning(SKILL), "{name}");
    }
}

#[test]
fn s10_a_doubtful_header_is_named() {
    for (headers, marked, words) in [
        ("# Deadline: 0,5", "0,5", "with a point"),
        ("# Deadline: 5m", "5m", "not a duration"),
        ("# Deadline:", "", "is empty"),
        ("# Deadline: 1\n# Deadline: 9", "# Deadline: 9", "repeated"),
        ("# deadline: 1", "deadline", "wrong case"),
        (" # Deadline: 1", "# Deadline: 1", "indented"),
        ("# Priority: 1.5", "1.5", "whole number"),
        ("# Overlap: wait", "wait", "`queue`"),
        ("# Vars: A=1,", ",", "part of the default"),
        ("# Vars: A=“x”", "“", "curly"),
        ("# Vars: A=1, A=2", "A", "twice"),
        ("# Requires: secret.MY-KEY", "secret.MY-KEY", "not a secret"),
    ] {
        refused(&skill_of(headers, "emit()"), marked, words);
    }
    refused(&skill_of("", "# Deadline: 1\nemit()"), "# Deadline: 1", "indented");
    refused("# Deadline: 1\n```skill\ntext\n```", "# Deadline: 1", "outside the fenced");
}

#[test]
fn a_signed_status_supersedes_a_draft_beneath_it_and_nothing_stricter() {
    let under_a_signature = |status| format!("# Status: Approved v3:abc\n# Status: {status}\ntext");
    assert_eq!(clean(&under_a_signature("Draft")).header.approval_token.as_deref(), Some("v3:abc"));
    refused(&under_a_signature("Disabled"), "# Status: Disabled", "repeated");
}

#[test]
fn doubtful_characters_are_named() {
    refused("go:\n\temit()\n\temit()\ndefault: go", "\t", "a tab");
    refused("go:\n\u{a0}emit()\ndefault: go", "\u{a0}", "U+00A0");
    for statement in ["emit(text=“a, b”)", "$ a.b x=“a b”", "$set A = “a”", "if ${A} == “a”:\n    emit()"]
    {
        refused(&skill_of("", statement), "“", "curly");
    }
    refused(&skill_of("", "emit(text=\"a”)"), "\"", "curly");
    refused("g\0o\0", "\0", "UTF-8");
}

#[test]
fn a_repeated_target_or_default_is_refused() {
    refused("a:\n  emit()\na:\n  emit()\ndefault: a", "a", "already a target");
    refused("a:\n  emit()\nb:\n  emit()\ndefault: a\ndefault: b", "b", "one default");
}

#[test]
fn each_limit_is_named() {
    let limits = Limits { source_bytes: 300, nesting: 2 };
    let message = |source: &str| parse_with(source, limits).diagnostics.pop().map(|fault| fault.message);
    assert!(message(&"x".repeat(301)).unwrap().contains("limit on skill source is 300"));
    for (within, beyond) in [
        ("if ${A}:\n if ${A}:\n  emit()", "if ${A}:\n if ${A}:\n  if ${A}:\n   emit()"),
        ("if ((${A})):\n emit()", "if (((${A}))):\n emit()"),
        ("$ a.b x=[[1]]", "$ a.b x=[[[1]]]"),
    ] {
        assert_eq!(message(&skill_of("", within)), None);
        assert!(message(&skill_of("", beyond)).unwrap().contains("limit of 2"), "{beyond}");
    }
}

/// Pieces of the grammar, from which random skills are made that reach far into the parser.
const PIECES: &[&str] = &[
    "\n",
    "\n    ",
    "\n        ",
    "\r",
    "\t",
    " ",
    "\"",
    "'",
    "\"\"\"",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "${",
    "$(",
    "$$",
    "{{secret.",
    "}}",
    "|",
    ":",
    ",",
    "=",
    "==",
    "<",
    ">",
    "->",
    "#",
    "# ",
    ".",
    "A",
    "0",
    "é",
    "“",
    "\u{feff}",
    "go:",
    "else:",
    "default: ",
    "if ",
    "elif ",
    "not ",
    " in ",
    "foreach I in ",
    "$ a.b ",
    "$set A = ",
    "$append A ",
    "emit(text=",
    "shell(argv=",
    "until=",
    "(fallback: ",
    "# Vars: ",
    "# Requires: ",
    "# Output: ",
    "# Triggers: cron: ",
    "# Deadline: ",
    "```skill\n",
    "\n```",
];

fn edits_of(original: &'static str) -> impl Strategy<Value = String> {
    let edit = (any::<prop::sample::Index>(), 0..12_usize, prop::sample::select(PIECES));
    prop::collection::vec(edit, 1..12).prop_map(move |edits| {
        let mut source = original.to_owned();
        for (place, removed, piece) in edits {
            let start = source.floor_char_boundary(place.index(source.len() + 1));
            source.replace_range(start..source.floor_char_boundary(start + removed.saturating_sub(6)), piece);
        }
        source
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_edit_of_a_skill_is_read_or_refused_cleanly(source in edits_of(SKILL)) {
        invariants::skill(&source);
    }

    #[test]
    fn any_edit_of_an_expression_is_read_or_refused_cleanly(text in edits_of(EXPRESSION)) {
        let (expression, reading) = text.split_once('§').unwrap_or((&text, ""));
        invariants::expression(expression, reading);
    }

    #[test]
    fn s11_a_value_stays_data_in_any_template(text in edits_of(TEMPLATES)) {
        let (ops, value) = text.split_once('§').unwrap_or((&text, ""));
        invariants::templates(ops, value);
    }
}

#[test]
fn what_the_reference_runs_by_guessing_is_refused_at_its_place() {
    let in_a_target = [
        ("", "$ a.b x=1 x=2"),
        ("# Deadline: 1\n# Deadline: 2", "emit()"),
        ("# Vars: A=1, A=2", "emit()"),
        ("# deadline: 1", "emit()"),
        ("# Priority: high", "emit()"),
        ("", "emit(text=\"a\" b)"),
        ("", "$ a.b x=1 stray"),
        ("", "emit(text=\"a\", colour=\"red\")"),
        ("", "emit(text=“a”)"),
        ("", "emit(text=\"a\") emit(text=\"b\")"),
    ];
    let sources = in_a_target.map(|(headers, body)| skill_of(headers, body));
    for source in sources.iter().map(String::as_str).chain(["go:\n  emit()\ngo:\n  emit()\ndefault: go"]) {
        let errors = lint::errors(&skillrt_lang::parse(source), &lint::Environment::default());
        assert!(errors.first().is_some_and(|error| error.span.is_some()), "{source}");
    }
}

#[test]
fn a_string_that_spans_lines_by_a_stray_triple_quote_has_no_carriage_return() {
    let source = "go:\n    emit(text=\"\"a\"\"\"b\n    c\"\"\")\ndefault: go\n";
    assert!(skillrt_lang::parse(source).diagnostics.is_empty());
    invariants::skill(source);
}
