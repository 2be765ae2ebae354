//! Where a word or a quoted text ends, and what is in it. A `${...}` is passed over whole, whatever it holds.

use crate::parser::{plain_parts, reference_length};
use crate::syntax::{Part, Span};

/// The length of the word at the start of `text`: a field, a number, a keyword or bare text.
pub(super) fn word_length(text: &str) -> usize {
    let mut in_backticks = false;
    let end = find_outside_references(text, |next, rest| {
        in_backticks ^= next == '`';
        !in_backticks && (next.is_whitespace() || "(),<>=\"".contains(next) || rest.starts_with("!="))
    });
    end.unwrap_or(text.len())
}

/// The offset of the first character for which `is_it(character, text from there)` holds.
pub(super) fn find_outside_references(
    text: &str,
    mut is_it: impl FnMut(char, &str) -> bool,
) -> Option<usize> {
    let mut at = 0;
    while let Some(next) = text[at..].chars().next() {
        at += match reference_length(&text[at..]) {
            Some(length) => length,
            None if is_it(next, &text[at..]) => return Some(at),
            None => next.len_utf8(),
        };
    }
    None
}

/// Whether a word holds what people write for `and`, `or`, `not` or a quote, or a broken reference. Taken for a
/// field or for text, it would change the condition's meaning in silence.
pub(super) fn is_misleading(word: &str) -> bool {
    let is_foreign = |next: char, rest: &str| {
        "|“”„‘’≤≥≠".contains(next) || rest.starts_with("&&") || rest.starts_with("${")
    };
    word.starts_with(['!', '&'])
        || (!word.contains('`') && find_outside_references(word, is_foreign).is_some())
}

/// What a skill would fill into a text.
#[derive(PartialEq)]
pub(super) enum Filling {
    Nothing,
    /// The text as it would be if each reference were `1`.
    References(String),
    Secret,
}

pub(super) fn filling(text: &str) -> Filling {
    let mut sample = String::new();
    for part in plain_parts(text, Span::default()) {
        match part {
            Part::Text(text) => sample.push_str(&text),
            Part::Reference(_) => sample.push('1'),
            Part::Secret(_) => return Filling::Secret,
        }
    }
    if sample == text { Filling::Nothing } else { Filling::References(sample) }
}

/// The steps of a path, which dots separate. A step in backticks may hold anything else.
pub(super) fn path(word: &str) -> Option<Vec<String>> {
    let mut steps = Vec::new();
    let mut rest = word;
    loop {
        let (step, after) = match rest.strip_prefix('`') {
            Some(quoted) => quoted.split_once('`')?,
            None => rest.split_at(rest.find(['.', '`']).unwrap_or(rest.len())),
        };
        steps.push(Some(step).filter(|step| !step.is_empty())?.to_owned());
        if after.is_empty() {
            return Some(steps);
        }
        rest = after.strip_prefix('.')?;
    }
}
