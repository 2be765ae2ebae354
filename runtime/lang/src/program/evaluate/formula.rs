//! `math.calc`

use super::Evaluator;
use crate::diagnostic::quoted;
use crate::expression::{Kind, Unknown};
use crate::program::error::excerpt;
use crate::program::{EvalError, Formula, Value};

/// Why a formula has no result, although all of its references have values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormulaError {
    /// A reference, given as written, is blank.
    #[error("{} is empty", quoted(.0))]
    Empty(String),
    /// A reference holds something that its place in the formula cannot take.
    #[error("{} is {}, which is not {}", quoted(.written), excerpt(.given), .needed.noun())]
    Mismatch {
        /// The reference as written.
        written: String,
        /// Its value.
        given: String,
        /// What it must be.
        needed: Kind,
    },
    /// The arithmetic has no result.
    #[error("{cause}{}", if .operands.is_empty() { String::new() } else { format!(", with {}", .operands.join(", ")) })]
    NotFinite {
        /// What went wrong, such as a division by zero.
        cause: &'static str,
        /// Each reference, with its value.
        operands: Vec<String>,
    },
    /// The result is text, or a number is compared with text.
    #[error("it has text where it needs a number, or true or false")]
    NotNumeric,
}

impl Evaluator<'_> {
    /// The number or the boolean that `formula` gives. The outer error is that of a reference.
    pub fn calculate(&mut self, formula: &Formula) -> Result<Result<Value, FormulaError>, EvalError> {
        self.meter.spend(formula.text.len())?;
        let mut size = 0;
        let operands = formula.parameters.iter().map(|template| {
            let operand = Value::from(self.text_as_given(template)?);
            self.grow(&mut size, operand.size()).map(|()| operand)
        });
        Ok(formula.apply(&operands.collect::<Result<Vec<_>, _>>()?))
    }
}

impl Formula {
    fn apply(&self, operands: &[Value]) -> Result<Value, FormulaError> {
        let parameters = self.expression.parameters().iter().zip(operands);
        let named =
            parameters.map(|(parameter, operand)| (&self.text[parameter.span.range()], parameter, operand));
        for (written, parameter, operand) in named.clone() {
            if operand.is_empty() && !(parameter.is_quoted && parameter.kind == Kind::Any) {
                return Err(FormulaError::Empty(written.to_owned()));
            }
            if !parameter.kind.admits(operand) {
                let (written, given) = (written.to_owned(), operand.text().into_owned());
                return Err(FormulaError::Mismatch { written, given, needed: parameter.kind });
            }
        }
        match self.expression.evaluate(&Value::Null, operands) {
            Ok(result @ (Value::Bool(_) | Value::Number(_) | Value::Long(_))) => Ok(result),
            // A lone reference gives the text that it holds.
            Ok(text) => (Value::from_numeral(&text.text())
                .or_else(|| text.text().parse().ok().map(Value::Bool)))
            .ok_or(FormulaError::NotNumeric),
            Err(Unknown::NotFinite) => Err(FormulaError::NotFinite {
                cause: self.expression.non_finite_cause(&Value::Null, operands),
                operands: named
                    .filter_map(|(written, _, operand)| Some(format!("{written} = {}", operand.number()?)))
                    .collect(),
            }),
            Err(Unknown::Missing | Unknown::Garbled) => Err(FormulaError::NotNumeric),
        }
    }
}
