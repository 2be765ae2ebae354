//! What may be written at a place in a skill, and what a word means: completion and hover for an editor.
//!
//! The names come from the parser's own tables and from lint's [`Environment`], so nothing is offered that lint would
//! call unknown. All text is plain, and not Markdown.

mod arguments;
mod tools;
mod vocabulary;

use crate::lint::Environment;
use crate::parser::{Expected, expected_at};
use crate::syntax::{AMBIENT_VARIABLES, OpKind, Skill, Span};

/// A word that may be written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Candidate {
    /// The word.
    pub name: String,
    /// What it names.
    pub kind: CandidateKind,
    /// What to insert, such as `speed=`.
    pub insert: String,
    /// A few words to stand beside it in a list.
    pub summary: String,
    /// Further lines about it. It may be empty.
    pub details: String,
}

/// What a [`Candidate`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CandidateKind {
    /// The key of a `# Key: value` line.
    Header,
    /// The start of a statement.
    Op,
    /// What stands before the dot.
    Connector,
    /// What stands after the dot.
    Tool,
    /// An argument of a tool or an op.
    Argument,
    /// One of a fixed set of values.
    Value,
    /// A variable of the skill or the runtime.
    Variable,
    /// A field of a tool's result.
    Field,
    /// A stored skill.
    Skill,
}

impl Candidate {
    fn new(kind: CandidateKind, name: &str, summary: impl Into<String>) -> Self {
        let insert = match kind {
            CandidateKind::Header => format!("{name}: "),
            CandidateKind::Argument => format!("{name}="),
            _ => name.to_owned(),
        };
        Self { name: name.to_owned(), kind, insert, summary: summary.into(), details: String::new() }
    }

    fn with_details(self, lines: impl IntoIterator<Item = String>) -> Self {
        Self { details: lines.into_iter().collect::<Vec<_>>().join("\n"), ..self }
    }
}

/// The word at the byte `offset` of `source`, which may be empty, and all that may stand in its place.
///
/// `skill` is what could be parsed of `source`. The editor narrows the list down to what has been typed.
pub fn complete(
    source: &str,
    offset: usize,
    skill: &Skill,
    environment: &Environment,
) -> Option<(Span, Vec<Candidate>)> {
    let (word, expected) = expected_at(source, offset)?;
    let candidates = match expected {
        Expected::HeaderKey => vocabulary::headers(environment),
        Expected::HeaderValue { key } => vocabulary::header_values(&key),
        Expected::Op => vocabulary::ops(),
        Expected::Connector => tools::connectors(environment),
        Expected::Tool { connector } => tools::tools(environment, &connector),
        Expected::Argument { callee, given } => arguments::names(environment, &callee, &given),
        Expected::Value { callee, argument, is_quoted } => {
            arguments::values(environment, &callee, &argument, is_quoted)
        }
        Expected::Variable => variables(skill),
        Expected::Field { variable } => fields_of_variable(skill, environment, &variable),
    };
    Some((word, candidates))
}

/// The word at the byte `offset` of `source`, and what it means.
pub fn describe(
    source: &str,
    offset: usize,
    skill: &Skill,
    environment: &Environment,
) -> Option<(Span, Candidate)> {
    let (word, candidates) = complete(source, offset, skill, environment)?;
    Some((word, candidates.into_iter().find(|candidate| candidate.name == source[word.range()])?))
}

fn variables(skill: &Skill) -> Vec<Candidate> {
    let inputs = skill.header.inputs().map(|name| (name.value.as_str(), "an input"));
    let bound = skill.bound_variables().map(|name| (name, "set by an op"));
    let ambient = AMBIENT_VARIABLES.map(|name| (name, "set by the runtime"));
    without_repeats(
        (inputs.chain(bound).chain(ambient))
            .map(|(name, origin)| Candidate::new(CandidateKind::Variable, name, origin))
            .collect(),
    )
}

fn fields_of_variable(skill: &Skill, environment: &Environment, variable: &str) -> Vec<Candidate> {
    let binders =
        skill.ops().filter(|(_, op)| op.binding.as_ref().is_some_and(|name| name.value == variable));
    let fields = binders.flat_map(|(_, op)| match &op.kind {
        OpKind::Call(call) => tools::fields(environment, call.connector_name(), &call.tool.value),
        _ => Vec::new(),
    });
    without_repeats(fields.collect())
}

/// Keeps the first candidate of each name.
fn without_repeats(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    let mut seen = std::collections::HashSet::new();
    candidates.retain(|candidate| seen.insert(candidate.name.clone()));
    candidates
}
