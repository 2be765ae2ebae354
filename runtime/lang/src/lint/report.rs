//! How a rule records what it finds.

use std::collections::HashSet;

use super::Rule;
use crate::diagnostic::suggestion;
use crate::syntax::{Span, Target};
use crate::{Diagnostic, Severity};

/// One rule says no more than this about one skill.
const MAX_FINDINGS: usize = 100;

/// Where a finding is.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    block: Option<&'a str>,
    span: Option<Span>,
}

impl<'a> Place<'a> {
    pub(super) const WHOLE_SKILL: Self = Self { block: None, span: None };

    /// A place in no target.
    pub(super) fn at(span: Span) -> Self {
        Self { block: None, span: Some(span) }
    }

    /// A place in a header, for the rules that name the headers as their block.
    pub(super) fn in_front_matter(span: Span) -> Self {
        Self { block: Some("(frontmatter)"), span: Some(span) }
    }

    pub(super) fn within(target: &'a Target, span: Span) -> Self {
        Self { block: Some(&target.name.value), span: Some(span) }
    }
}

/// The findings of one rule.
pub(super) struct Report {
    rule: &'static Rule,
    findings: Vec<Diagnostic>,
    said: HashSet<(Option<String>, String)>,
}

impl Report {
    pub(super) fn new(rule: &'static Rule) -> Self {
        Self { rule, findings: Vec::new(), said: HashSet::new() }
    }

    pub(super) fn add(
        &mut self,
        place: Place<'_>,
        message: impl Into<String>,
        cure: impl Into<String>,
    ) -> NewFinding<'_> {
        if self.findings.len() >= MAX_FINDINGS {
            return NewFinding(None);
        }
        self.findings.push(Diagnostic {
            rule: self.rule.id,
            severity: self.rule.severity,
            message: message.into(),
            remediation: cure.into(),
            block: place.block.map(str::to_owned),
            extras: serde_json::Map::new(),
            span: place.span,
        });
        NewFinding(self.findings.last_mut())
    }

    /// As [`Self::add`], unless the same has been said of the same target.
    pub(super) fn add_once(
        &mut self,
        place: Place<'_>,
        message: String,
        cure: impl Into<String>,
    ) -> NewFinding<'_> {
        let is_new = self.findings.len() < MAX_FINDINGS
            && self.said.insert((place.block.map(str::to_owned), message.clone()));
        if is_new { self.add(place, message, cure) } else { NewFinding(None) }
    }

    pub(super) fn into_findings(self) -> impl Iterator<Item = Diagnostic> {
        self.findings.into_iter()
    }
}

/// The finding that was just added, to be filled in. If it was dropped, that costs nothing.
pub(super) struct NewFinding<'a>(Option<&'a mut Diagnostic>);

impl NewFinding<'_> {
    /// Adds a fact for programs.
    pub(super) fn with(self, key: &str, value: &str) -> Self {
        self.edit(|finding| drop(finding.extras.insert(key.to_owned(), value.into())))
    }

    /// Offers the candidate that `written` looks like a misspelling of, if there is one, in place of the cure.
    pub(super) fn suggest<'c>(self, written: &str, candidates: impl IntoIterator<Item = &'c str>) -> Self {
        self.edit(|finding| {
            if let Some(cure) = suggestion(written, candidates) {
                finding.remediation = cure;
            }
        })
    }

    pub(super) fn soften_if(self, condition: bool, severity: Severity) -> Self {
        if condition { self.edit(|finding| finding.severity = severity) } else { self }
    }

    fn edit(mut self, change: impl FnOnce(&mut Diagnostic)) -> Self {
        self.0.as_deref_mut().map(change);
        self
    }
}
