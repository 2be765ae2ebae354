//! What a call means to a [`Builtin`] connector.

use super::{Span, Template};
use crate::Builtin;
use crate::expression::Expression;

/// A call, as the built-in connector that it names would take it.
#[derive(Clone, Debug, PartialEq)]
pub struct BuiltinCall {
    /// The connector.
    pub builtin: Builtin,
    /// Whether the tool changes something.
    pub is_mutation: bool,
    /// The `expr=` of `math.calc`, unless there is a fault.
    pub formula: Option<Formula>,
    /// Why the call can never work. Lint and the engine both report this, so they agree.
    pub fault: Option<BuiltinFault>,
}

/// `expr="${X} + 0.5"`
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    /// The expression. It names no field.
    pub expression: Expression,
    /// What fills each of its parameters.
    pub parameters: Vec<Template>,
    /// The expression as written.
    pub text: String,
}

/// What is wrong with a [`BuiltinCall`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuiltinFault {
    /// What is wrong. It names the tool.
    pub message: String,
    /// How to mend it.
    pub cure: String,
    /// Where it is in the source.
    pub span: Span,
}
