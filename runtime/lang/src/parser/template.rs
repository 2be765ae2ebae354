//! References and secret markers in text.

use super::scan::{is_name, take_name, take_while};
use super::source::Source;
use crate::syntax::{Filter, FilterKind, Part, Reference, Secret, Span, Template};

/// No marker is longer than this, which keeps the search for its end short.
const LONGEST_MARKER: usize = 256;

/// Makes templates of text that came from one stretch of source, and finds the place of each part there.
///
/// Escapes and indents make the text differ from its source, so each part is searched for, in order.
pub(super) struct Templates<'a> {
    source: Source<'a>,
    whole: Span,
    unsearched: &'a str,
}

impl<'a> Templates<'a> {
    pub(super) fn new(source: Source<'a>, raw: &'a str) -> Self {
        Self { source, whole: source.span(raw), unsearched: raw }
    }

    pub(super) fn parse(&mut self, text: String) -> Template {
        let parts = parts(&text, false, &mut |written| self.locate(written));
        Template { text, parts, span: self.whole }
    }

    /// As [`Self::parse`], but `$$(` and `$${` stand for bash's own `$(` and `${`.
    pub(super) fn parse_for_bash(&mut self, text: String) -> Template {
        let parts = parts(&text, true, &mut |written| self.locate(written));
        Template { text, parts, span: self.whole }
    }

    fn locate(&mut self, written: &str) -> Span {
        let (unescaped, _) = take_while(written, |next| !matches!(next, '"' | '\\' | '\n' | '\t'));
        let Some(at) = self.unsearched.find(unescaped) else {
            self.unsearched = "";
            return self.whole;
        };
        let from_there = &self.unsearched[at..];
        let length = if from_there.starts_with(written) { written.len() } else { unescaped.len() };
        self.unsearched = &from_there[length..];
        self.source.span(&from_there[..length])
    }
}

/// The parts of `text`, all of which are said to be at `span`.
pub(crate) fn plain_parts(text: &str, span: Span) -> Vec<Part> {
    parts(text, false, &mut |_| span)
}

fn parts(text: &str, for_bash: bool, locate: &mut dyn FnMut(&str) -> Span) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut rest = text;
    while let Some(at) = rest.find(['$', '{']) {
        push_text(&mut parts, &rest[..at]);
        rest = &rest[at..];
        let length = if for_bash && (rest.starts_with("$$(") || rest.starts_with("$${")) {
            push_text(&mut parts, &rest[1..3]);
            3
        } else if let Some(shape) = Shape::at_start_of(rest) {
            parts.push(Part::Reference(shape.reference(locate(shape.text))));
            shape.text.len()
        } else if let Some((marker, name)) = secret_marker(rest) {
            let name = is_name(name).then(|| name.to_owned());
            parts.push(Part::Secret(Secret { name, text: marker.to_owned(), span: locate(marker) }));
            marker.len()
        } else {
            push_text(&mut parts, &rest[..1]);
            1
        };
        rest = &rest[length..];
    }
    push_text(&mut parts, rest);
    parts
}

pub(super) fn push_text(parts: &mut Vec<Part>, text: &str) {
    Part::Text(text.to_owned()).push_onto(parts);
}

/// The marker at the start of `text`, and the name in it.
fn secret_marker(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix("{{")?.trim_start().strip_prefix("secret.")?;
    let length = inside.bytes().take(LONGEST_MARKER).position(|byte| byte == b'}')?;
    let rest = inside[length..].strip_prefix("}}")?;
    Some((&text[..text.len() - rest.len()], inside[..length].trim_end()))
}

/// The length of the reference at the start of `text`, if it lies on one line.
pub(crate) fn reference_length(text: &str) -> Option<usize> {
    Shape::at_start_of(text).filter(|shape| !shape.text.contains('\n')).map(|shape| shape.text.len())
}

/// The reference at the start of `text`, a slice of the source, and what follows it.
pub(super) fn take_reference<'a>(source: Source<'_>, text: &'a str) -> Option<(Reference, &'a str)> {
    let shape = Shape::at_start_of(text)?;
    Some((shape.reference(source.span(shape.text)), &text[shape.text.len()..]))
}

/// A reference, as slices of its text.
struct Shape<'a> {
    text: &'a str,
    path: &'a str,
    filters: Vec<(&'a str, Option<&'a str>)>,
}

impl<'a> Shape<'a> {
    /// Nothing outside quotes may hold a `$`, so failed attempts do not overlap and scanning stays linear.
    fn at_start_of(text: &'a str) -> Option<Self> {
        let close = match text.as_bytes() {
            [b'$', b'{', ..] => '}',
            [b'$', b'(', ..] => ')',
            _ => return None,
        };
        let is_plain =
            |next: char| next != close && !matches!(next, '|' | '$' | '"') && !next.is_whitespace();
        let (path, mut rest) = take_while(&text[2..], is_plain);
        let mut filters = Vec::new();
        while let Some(filter) = rest.trim_start().strip_prefix('|') {
            let (name, after_name) = take_name(filter.trim_start(), "")?;
            let (argument, after) = match after_name.trim_start().strip_prefix(':').map(str::trim_start) {
                None => (None, after_name),
                Some(argument) => {
                    let (argument, after) = match argument.chars().next()? {
                        quote @ ('"' | '\'') => argument[1..].split_once(quote)?,
                        _ => take_while(argument, is_plain),
                    };
                    (Some(argument), after)
                }
            };
            filters.push((name, argument));
            rest = after;
        }
        let rest = rest.trim_start().strip_prefix(close).filter(|_| !path.is_empty())?;
        Some(Self { text: &text[..text.len() - rest.len()], path, filters })
    }

    fn reference(&self, span: Span) -> Reference {
        let mut path = self.path.split('.').map(str::to_owned);
        let argument = |text: &str| Template { text: text.to_owned(), parts: plain_parts(text, span), span };
        let filter = |&(name, text): &(&str, Option<&str>)| Filter {
            kind: FilterKind::named(name),
            argument: text.map(argument),
        };
        Reference {
            root: path.next().unwrap_or_default(),
            path: path.collect(),
            filters: self.filters.iter().map(filter).collect(),
            legacy: self.text.starts_with("$("),
            text: self.text.to_owned(),
            span,
        }
    }
}
