//! The expressions of a program. An [`Evaluator`](super::Evaluator) gives them values.

use std::time::Duration;

use super::{Slot, Value};
use crate::expression::Expression;
use crate::syntax::{Comparison, FilterKind};

/// Text with references and secret markers in it.
#[derive(Debug)]
pub struct Template(pub(super) Vec<Part>);

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    Reference(Reference),
    Secret(String),
}

#[derive(Debug)]
pub(super) struct Reference {
    pub(super) slot: Slot,
    pub(super) path: Vec<String>,
    pub(super) filters: Vec<(FilterKind, Option<Template>)>,
    /// The variable and the path as written, for messages.
    pub(super) name: Box<str>,
}

/// The value of a tool's argument.
#[derive(Debug)]
pub struct Argument {
    pub(super) shape: Shape,
    /// What a tool that takes text gets, where that differs: for `007`, which is otherwise the number 7.
    pub(super) as_text: Option<Template>,
}

#[derive(Debug)]
pub(super) enum Shape {
    Constant(Value),
    Text(Template),
    /// Written without quotes, so its text decides its type.
    Bare(Template),
    /// Written without quotes, and JSON only once its references are filled in, as `{"x": ${X}}` is.
    Json(Template),
    List(Vec<Shape>),
    Object(Vec<(String, Shape)>),
}

/// The right side of `$set` or `$append`.
#[derive(Debug)]
pub struct Assigned(pub(super) Source);

#[derive(Debug)]
pub(super) enum Source {
    /// The value, and the text that spells it.
    Constant(Value, Value),
    /// Text, which may turn out to spell a list.
    Text(Template),
    /// A JSON literal with references in its strings.
    Json(Template),
}

/// What a `foreach` goes through.
#[derive(Debug)]
pub struct Items(pub(super) Sequence);

#[derive(Debug)]
pub(super) enum Sequence {
    /// Written in brackets.
    Literal(Source),
    /// One reference. The spelling `$(NAME)` is lenient: it takes a missing value or null for no items.
    Reference {
        reference: Reference,
        lenient: bool,
    },
    Text(Template),
}

/// The condition of an `if` or `elif`.
#[derive(Debug)]
pub struct Condition(pub(super) Test);

#[derive(Debug)]
pub(super) enum Test {
    Truthy(Reference),
    Compare(Operand, Comparison, Operand),
    /// `==` or `!=` with a number that is not in quotes, which is given as written.
    EqualsNumber {
        left: Operand,
        number: Value,
        negated: bool,
    },
    In {
        item: Operand,
        list: Reference,
        negated: bool,
    },
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
}

#[derive(Debug)]
pub(super) enum Operand {
    Reference(Reference),
    Constant(Value),
}

/// A deadline, timeout or interval.
#[derive(Debug)]
pub enum TimeLimit {
    /// Written out.
    Fixed(Duration),
    /// Known once its references are.
    Computed(Template),
}

/// `until="x >= 1.5" every=10ms`
#[derive(Debug)]
pub struct Until {
    /// What ends the wait, given the values of its [parameters](super::Evaluator::parameters).
    pub condition: Expression,
    pub(super) parameters: Vec<Template>,
    /// The time between readings.
    pub every: Option<TimeLimit>,
}

/// `expr="${X} + 0.5"`
#[derive(Debug)]
pub struct Formula {
    pub(super) expression: Expression,
    pub(super) parameters: Vec<Template>,
    /// The expression as written.
    pub text: String,
}

impl Template {
    /// The text, if nothing in it is substituted.
    pub fn literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }
}
