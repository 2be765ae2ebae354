//! One open skill, and the answers about it in the protocol's shapes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skillrt_lang::completion::{Candidate, CandidateKind};
use skillrt_lang::syntax::Span;
use skillrt_lang::{Diagnostic, Severity};
use url::Url;

use super::position::{LineIndex, Position};
use crate::home::Home;
use crate::home::settings::ConfigError;
use crate::skills::authoring::Workspace;

pub(super) struct Document {
    /// A buffer that was never saved has none.
    path: Option<PathBuf>,
    /// The editor's text, saved or not.
    text: String,
    version: Option<i64>,
    /// The files behind the last findings, unless the text has changed since.
    checked_against: Option<Vec<(PathBuf, Option<Stamp>)>>,
}

/// Differs once a file has been written or replaced: its inode, its size, and the time of its last change.
#[derive(PartialEq)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|file| Self(file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }
}

impl Document {
    pub(super) fn open(uri: &str, text: String, version: Option<i64>) -> Self {
        let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file");
        Self { path: url.and_then(|url| url.to_file_path().ok()), text, version, checked_against: None }
    }

    pub(super) fn edit(&mut self, text: String, version: Option<i64>) {
        (self.text, self.version, self.checked_against) = (text, version, None);
    }

    pub(super) fn version(&self) -> Option<i64> {
        self.version
    }

    pub(super) fn has_unchecked_edits(&self) -> bool {
        self.checked_against.is_none()
    }

    pub(super) fn needs_check(&self) -> bool {
        let has_changed = |(path, stamp): &(PathBuf, Option<Stamp>)| Stamp::of(path) != *stamp;
        self.checked_against.as_ref().is_none_or(|files| files.iter().any(has_changed))
    }

    /// The home's problems, and then lint's findings.
    pub(super) fn check(&mut self) -> Vec<Value> {
        // The stamps are older than the reading that counts, so a save in between brings another check.
        let files = self.workspace().map(|workspace| workspace.files()).unwrap_or_default();
        let stamped =
            files.into_iter().map(|path| (Stamp::of(&path), path)).map(|(stamp, path)| (path, stamp));
        self.checked_against = Some(stamped.collect());

        let lines = LineIndex::of(&self.text);
        let of_home = |message: &str| diagnostic(&lines, None, Severity::Warning, "home", message);
        let of_skill = |Diagnostic { rule, severity, message, remediation, span, .. }| {
            diagnostic(&lines, span, severity, rule, &format!("{message}\nhelp: {remediation}"))
        };
        match self.workspace() {
            Ok(workspace) => (workspace.problems().iter().map(|problem| of_home(problem)))
                .chain(workspace.lint(&self.text).into_iter().map(of_skill))
                .collect(),
            Err(error) => vec![of_home(&error.to_string())],
        }
    }

    pub(super) fn complete(&self, position: Position) -> Option<Value> {
        let lines = LineIndex::of(&self.text);
        let offset = lines.offset(position);
        let (word, candidates) = self.workspace().ok()?.complete(&self.text, offset)?;
        let typed = lines.range(Span { end: offset, ..word });
        let item = |(index, candidate): (usize, Candidate)| {
            json!({
                "label": candidate.name,
                "kind": item_kind(candidate.kind),
                "detail": candidate.summary,
                "documentation": candidate.details,
                // A tool's own arguments come before those that every op has.
                "sortText": format!("{index:05}"),
                "textEdit": { "range": typed, "newText": candidate.insert },
            })
        };
        Some(candidates.into_iter().enumerate().map(item).collect())
    }

    pub(super) fn hover(&self, position: Position) -> Option<Value> {
        let lines = LineIndex::of(&self.text);
        let (word, found) = self.workspace().ok()?.describe(&self.text, lines.offset(position))?;
        let text = format!("{}: {}\n\n{}", found.name, found.summary, found.details);
        // An operator's description is text, so it must not be read as Markdown.
        Some(
            json!({ "range": lines.range(word), "contents": { "kind": "plaintext", "value": text.trim_end() } }),
        )
    }

    /// The home that the file is in, or else the one that every other command uses.
    fn workspace(&self) -> Result<Workspace, ConfigError> {
        Workspace::load(&self.path.as_deref().and_then(Workspace::home_above).map_or_else(Home::locate, Ok)?)
    }
}

/// Without a span, it is shown on the first line.
fn diagnostic(lines: &LineIndex, span: Option<Span>, severity: Severity, code: &str, message: &str) -> Value {
    let range = lines.range(span.unwrap_or_else(|| lines.line(0)));
    // The protocol numbers errors, warnings and information as lint numbers its tiers.
    json!({ "range": range, "severity": severity.tier(), "source": "skillrt", "code": code, "message": message })
}

/// The protocol's `CompletionItemKind`, which chooses an icon.
fn item_kind(kind: CandidateKind) -> u8 {
    match kind {
        CandidateKind::Tool => 3,
        CandidateKind::Field => 5,
        CandidateKind::Variable => 6,
        CandidateKind::Connector => 9,
        CandidateKind::Argument => 10,
        CandidateKind::Value => 12,
        CandidateKind::Header | CandidateKind::Op => 14,
        CandidateKind::Skill => 17,
    }
}
