//! The conditions of `if`, `elif` and `until=`.

use std::borrow::Cow;

use super::Evaluator;
use crate::program::error::excerpt;
use crate::program::expression::{Operand, Reference, Test};
use crate::program::{Condition, EvalError, Until, Value};
use crate::syntax::Comparison;

impl<'a> Evaluator<'a> {
    /// Whether `condition` holds.
    #[inline]
    pub fn holds(&mut self, condition: &Condition) -> Result<bool, EvalError> {
        match &condition.0 {
            Test::Compare(left, comparison, right) => self.compares(left, *comparison, right),
            other => self.test(other),
        }
    }

    /// The values for the parameters of `until`. One that would keep every reading from settling it is an error.
    pub fn parameters(&mut self, until: &Until) -> Result<Vec<Value>, EvalError> {
        let mut size = 0;
        let values =
            until.parameters.iter().zip(until.condition.parameters()).map(|(template, parameter)| {
                let value = Value::from(self.text_as_given(template)?);
                self.grow(&mut size, value.size())?;
                if parameter.kind.admits(&value) {
                    return Ok(value);
                }
                let (given, needed) = (excerpt(&value.text()), parameter.kind.noun());
                Err(EvalError::Mismatch(format!("`until=` is given {given} where it needs {needed}").into()))
            });
        values.collect()
    }

    fn test(&mut self, test: &Test) -> Result<bool, EvalError> {
        match test {
            Test::Truthy(reference) => Ok(self.lookup(reference)?.is_some_and(|value| value.is_truthy())),
            Test::Compare(left, comparison, right) => self.compares(left, *comparison, right),
            Test::EqualsNumber { left, number, negated } => {
                let mut room = None;
                let left = self.side(left, &mut room)?;
                self.meter.spend(left.size())?;
                Ok((left.is_same_number(number) == Some(true)) != *negated)
            }
            Test::In { item, list, negated } => {
                Ok(self.finds(item, list)?.is_some_and(|found| found != *negated))
            }
            Test::Not(test) => Ok(!self.test(test)?),
            Test::All(tests) => Ok(!self.any_is(false, tests)?),
            Test::Any(tests) => self.any_is(true, tests),
        }
    }

    fn any_is(&mut self, wanted: bool, tests: &[Test]) -> Result<bool, EvalError> {
        for test in tests {
            if self.test(test)? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn compares(
        &mut self,
        left: &Operand,
        comparison: Comparison,
        right: &Operand,
    ) -> Result<bool, EvalError> {
        let (mut left_room, mut right_room) = (None, None);
        let (left_value, right_value) =
            (self.side(left, &mut left_room)?, self.side(right, &mut right_room)?);
        self.meter.spend(left_value.size() + right_value.size())?;
        if comparison.orders() {
            return Ok(comparison.holds(&number(left_value, left)?, &number(right_value, right)?));
        }
        // Two numbers print alike only if they are equal, so they need not be printed.
        let is_equal = match (left_value, right_value) {
            (Value::Number(left), Value::Number(right)) => left == right,
            (Value::Text(left), Value::Text(right)) => left == right,
            _ => left_value.text() == right_value.text(),
        };
        Ok(is_equal == (comparison == Comparison::Equal))
    }

    /// One side of a comparison. A value that has to be computed is kept in `room`.
    #[inline(always)]
    fn side<'b>(&mut self, operand: &'b Operand, room: &'b mut Option<Value>) -> Result<&'b Value, EvalError>
    where
        'a: 'b,
    {
        Ok(match operand {
            Operand::Constant(value) => value,
            Operand::Reference(reference) if let Some(value) = self.plain(reference) => value,
            Operand::Reference(reference) => room.insert(self.lookup_or_blank(reference)?),
        })
    }

    /// In a comparison, a missing value is empty text.
    fn lookup_or_blank(&mut self, reference: &Reference) -> Result<Value, EvalError> {
        let value = match self.lookup(reference)? {
            Some(value) => value,
            None => self.filter(reference, Some(Cow::Owned("".into())))?.expect("filters lose no value"),
        };
        Ok(value.into_owned())
    }

    /// Whether `item` prints like an element of `list`; `None` if the item is missing.
    fn finds(&mut self, item: &Operand, list: &Reference) -> Result<Option<bool>, EvalError> {
        let elements = match self.lookup(list)? {
            Some(value) if value.stands_for_a_result() => Some(Value::list([value.into_owned()])),
            Some(value) => self.list_in(&value)?,
            None => None,
        };
        let Some(elements) = elements else {
            return Err(EvalError::Invalid(
                format!("`in` needs a list, and `${{{}}}` is none", list.name).into(),
            ));
        };
        let item = match item {
            Operand::Reference(reference) => self.lookup(reference)?,
            Operand::Constant(value) => Some(Cow::Borrowed(value)),
        };
        let Some(item) = item else { return Ok(None) };
        self.meter.spend(elements.size() + item.size())?;
        let wanted = item.text();
        Ok(Some(elements.as_list().unwrap_or_default().iter().any(|element| element.text() == wanted)))
    }
}

#[inline]
fn number(value: &Value, origin: impl std::fmt::Display) -> Result<f64, EvalError> {
    value.number().ok_or_else(|| {
        EvalError::Mismatch(format!("{origin} is {}, which is no number", excerpt(&value.text())).into())
    })
}

impl std::fmt::Display for Operand {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Reference(reference) => write!(formatter, "`${{{}}}`", reference.name),
            Self::Constant(_) => formatter.write_str("the bound of the comparison"),
        }
    }
}
