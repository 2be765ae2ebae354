//! What the parser and lint have to say, and how it is shown.

use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::parser::without_lone_returns;
use crate::syntax::Span;

/// How much a diagnostic matters. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Tier 1: the skill does not run.
    Error,
    /// Tier 2: probably a mistake.
    Warning,
    /// Tier 3: advice.
    Info,
}

impl Severity {
    /// The tier: 1, 2 or 3.
    pub fn tier(self) -> u8 {
        self as u8 + 1
    }
}

/// One finding. It serializes as the finding of `lint --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnostic {
    /// The id of the rule.
    pub rule: &'static str,
    /// The rule's tier.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// How to mend it.
    pub remediation: String,
    /// The target in which it was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<String>,
    /// Facts for programs, which vary by rule.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub extras: serde_json::Map<String, serde_json::Value>,
    /// The place, unless it concerns the whole skill.
    #[serde(skip)]
    pub span: Option<Span>,
}

impl Diagnostic {
    /// The finding with its line at the start of its message, for a reader who gets no caret.
    pub fn located(&self, source: &str) -> Self {
        let line = self.span.and_then(|span| Some(Excerpt::of(&without_lone_returns(source), span)?.number));
        let message =
            line.map_or_else(|| self.message.clone(), |line| format!("line {line}: {}", self.message));
        Self { message, ..self.clone() }
    }

    /// Shows the finding with its line, a caret and the cure, as plain text with no last newline.
    /// `source` is the text that was parsed, and `origin` names its file.
    pub fn render(&self, source: &str, origin: &str) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Info => Level::INFO,
        };
        let title = level.primary_title(&self.message).id(self.rule);
        let source = without_lone_returns(source);
        let group = match self.span.and_then(|span| Excerpt::of(&source, span)) {
            Some(excerpt) if excerpt.line.len() <= LONGEST_LINE => {
                title.element(excerpt.snippet().path(origin))
            }
            Some(excerpt) => title.element(Origin::path(origin).line(excerpt.number)),
            None => title.element(Origin::path(origin)),
        };
        // A message, unlike a title, is passed through as it is, and the cure may quote the source.
        let cure = self.remediation.replace(char::is_control, " ");
        Renderer::plain().render(&[group.element(Level::HELP.message(cure))])
    }
}

/// A longer line is named and not shown: laying it out for each of its findings would take seconds.
const LONGEST_LINE: usize = 2000;

/// The first line of a span.
struct Excerpt<'a> {
    line: &'a str,
    number: usize,
    marked: Range<usize>,
}

impl<'a> Excerpt<'a> {
    fn of(source: &'a str, span: Span) -> Option<Self> {
        let (before, rest) = source.split_at_checked(span.start)?;
        let lead = before.rsplit('\n').next()?.trim_start_matches('\u{feff}').len();
        let tail = rest.lines().next().unwrap_or_default().len();
        Some(Self {
            line: &source[span.start - lead..span.start + tail],
            number: before.matches('\n').count() + 1,
            marked: lead..lead + span.range().len().min(tail),
        })
    }

    fn snippet(self) -> Snippet<'a, Annotation<'a>> {
        Snippet::source(self.line)
            .line_start(self.number)
            .annotation(AnnotationKind::Primary.span(self.marked))
    }
}

/// A piece of source in backticks, short enough for a message and with no control characters.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 60;
    if text.is_empty() {
        return "empty".to_owned();
    }
    let shown: String = text.chars().take(LONGEST).collect();
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{more}`", shown.replace(char::is_control, " "))
}

/// Names for a message, as many as a reader would look through.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAMES: usize = 20;
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(MAX_NAMES).map(quoted).collect();
    shown.extend(names.next().map(|_| "and more".to_owned()));
    if shown.is_empty() { "none".to_owned() } else { shown.join(", ") }
}

/// The candidate that `written` is most likely a slip for.
pub(crate) fn closest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Each comparison takes quadratic time, so their number and their size are both bounded.
    const MAX_NAMES: usize = 200;
    const LONGEST: usize = 40;
    let written = Some(written).filter(|written| written.len() <= LONGEST)?.to_lowercase();
    let slips = (written.len() / 3).clamp(1, 2);
    let near =
        candidates.into_iter().take(MAX_NAMES).filter(|name| name.len().abs_diff(written.len()) <= slips);
    let scored = near.map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    scored.filter(|(distance, _)| *distance <= slips).min().map(|(_, name)| name)
}

/// A cure that offers the [`closest`] candidate.
pub(crate) fn suggestion<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(written, candidates).map(|name| format!("did you mean {}?", quoted(name)))
}
