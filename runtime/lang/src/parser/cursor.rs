//! What kind of word belongs at a cursor. The statement there is usually unfinished, so the syntax tree lacks it.

use super::lines::{Line, Lines, fenced};
use super::scan::{Kind, is_word_character, take_key, take_name, tokens};
use super::statement::may_span_lines;
use super::without_lone_returns;
use crate::syntax::Span;

/// Stands in for the word at the cursor. It looks like an argument, so that its line can continue a call.
const PLACEHOLDER: &str = "x=";

/// What is called.
#[derive(Debug, PartialEq)]
pub(crate) enum Callee {
    /// `$ connector.tool`. A bare `$ tool` has its name in both places.
    Tool { connector: String, tool: String },
    /// `verb(...)`
    Verb(String),
}

/// What may be written at a place.
#[derive(Debug, PartialEq)]
pub(crate) enum Expected {
    HeaderKey,
    HeaderValue {
        key: String,
    },
    Op,
    Connector,
    Tool {
        connector: String,
    },
    /// `given` has the name and the text of each argument before it.
    Argument {
        callee: Callee,
        given: Vec<(String, String)>,
    },
    Value {
        callee: Callee,
        argument: String,
        is_quoted: bool,
    },
    Variable,
    Field {
        variable: String,
    },
}

/// The word at `offset`, which may be empty, and what is expected there. `None` in comments and free text.
pub(crate) fn expected_at(source: &str, offset: usize) -> Option<(Span, Expected)> {
    let source = without_lone_returns(source);
    let (before, after) = source.split_at_checked(offset)?;
    let before = before.trim_end_matches(is_in_word);
    let word = Span { start: before.len(), end: source.len() - after.trim_start_matches(is_in_word).len() };
    let text = format!("{}{PLACEHOLDER}", code_before(&source, word.start)?);
    let Line { indent, text } = last_statement(&text)?;
    let typed = text.strip_suffix(PLACEHOLDER)?;
    if let Some(reference) = in_reference(typed) {
        return Some((word, reference));
    }
    if indent.is_empty() {
        return Some((word, in_header(typed)?));
    }
    match typed {
        "" => Some((word, Expected::Op)),
        "$" => Some((Span { start: word.start - 1, ..word }, Expected::Op)),
        _ => Some((word, typed.strip_prefix("$ ").map_or_else(|| in_verb(typed), in_call)?)),
    }
}

fn is_in_word(character: char) -> bool {
    is_word_character(character) || character == '-'
}

/// The skill up to `offset`, unless that is in the Markdown around its fence.
fn code_before(source: &str, offset: usize) -> Option<&str> {
    let text = source.strip_prefix('\u{feff}').unwrap_or(source);
    let code = fenced(text).ok().flatten().map_or(text, |fence| fence.code);
    let start = code.as_ptr().addr() - source.as_ptr().addr();
    code.get(..offset.checked_sub(start)?)
}

fn last_statement(code: &str) -> Option<Line<'_>> {
    let (mut lines, mut last) = (Lines::new(code), None);
    while let Some(mut line) = lines.peek() {
        if !line.indent.is_empty() && may_span_lines(line.text) {
            line.text = lines.take_statement(line);
        } else {
            lines.next();
        }
        last = Some(line);
    }
    last
}

fn in_reference(typed: &str) -> Option<Expected> {
    if typed.ends_with("${") {
        return Some(Expected::Variable);
    }
    let (variable, rest) = take_name(typed.rsplit_once("${")?.1, "")?;
    (rest == ".").then(|| Expected::Field { variable: variable.to_owned() })
}

fn in_header(typed: &str) -> Option<Expected> {
    match typed.strip_prefix('#')?.trim() {
        "" => Some(Expected::HeaderKey),
        key => Some(Expected::HeaderValue { key: key.strip_suffix(':')?.to_owned() }),
    }
}

/// `typed` follows `$ `.
fn in_call(typed: &str) -> Option<Expected> {
    let Some((name, arguments)) = take_name(typed.trim_start(), ":-.") else {
        return typed.trim().is_empty().then_some(Expected::Connector);
    };
    let callee = match name.split_once('.').unwrap_or((name, name)) {
        (connector, "") => {
            return arguments.is_empty().then(|| Expected::Tool { connector: connector.into() });
        }
        (verb @ "execute_skill", _) => Callee::Verb(verb.to_owned()),
        (connector, tool) => Callee::Tool { connector: connector.to_owned(), tool: tool.to_owned() },
    };
    in_arguments(callee, arguments, char::is_whitespace)
}

fn in_verb(typed: &str) -> Option<Expected> {
    let (verb, rest) = take_name(typed, "")?;
    in_arguments(Callee::Verb(verb.to_owned()), rest.trim_start().strip_prefix('(')?, |next| next == ',')
}

fn in_arguments(callee: Callee, typed: &str, is_separator: fn(char) -> bool) -> Option<Expected> {
    let (mut given, mut start) = (Vec::new(), 0);
    for token in tokens(typed).filter(|token| token.depth == 0) {
        match token.kind {
            Kind::Comment if token.end == typed.len() => return None,
            // The arguments have ended.
            Kind::Character(')') => return None,
            Kind::Character('-') if typed[token.start..].starts_with("->") => return None,
            Kind::Character(next) if is_separator(next) => {
                let argument = take_key(typed[start..token.start].trim());
                given.extend(argument.map(|(name, text)| (name.into(), text.trim_matches('"').into())));
                start = token.end;
            }
            _ => {}
        }
    }
    match typed[start..].trim_start() {
        "" => Some(Expected::Argument { callee, given }),
        last => {
            let (argument, value) = take_key(last)?;
            let is_quoted = tokens(value).next().is_some_and(|token| token.kind == Kind::OpenString);
            (is_quoted || value.is_empty()).then(|| Expected::Value {
                callee,
                argument: argument.to_owned(),
                is_quoted,
            })
        }
    }
}
