//! Gives expressions their values.

mod argument;
mod condition;
mod formula;

use std::borrow::Cow;
use std::time::Duration;

pub use formula::FormulaError;

use super::expression::{Part, Reference, Sequence, Source};
use super::{Assigned, EvalError, Items, Slot, Template, TimeLimit, Value, Variables, filter, json};
use crate::parse_duration;
use crate::syntax::FilterKind;

/// Less work than this is not worth a call of the [`Meter`] of its own.
const SMALL_WORK_BYTES: usize = 64;
/// What one part of a template counts for, even if it prints nothing.
const PART_WORK_BYTES: usize = 8;

/// Watches the work of an [`Evaluator`]. Between two calls, at most one value is gone through.
pub trait Meter {
    /// Counts `bytes` of work. An error ends the evaluation.
    fn spend(&mut self, bytes: usize) -> Result<(), EvalError>;

    /// Is told of text that may be about to become a list or an object, which can take far more memory.
    fn before_parsing(&mut self, _text: &str) -> Result<(), EvalError> {
        Ok(())
    }
}

/// Computes with a run's variables. What a variable holds is never read as a reference or a secret marker.
pub struct Evaluator<'a> {
    variables: &'a Variables,
    meter: &'a mut dyn Meter,
    secrets: &'a [(&'a str, &'a str)],
    /// Whether references print as [`Value::text_as_given`].
    as_given: bool,
}

impl<'a> Evaluator<'a> {
    /// An evaluator that leaves secret markers as they are.
    #[inline]
    pub fn new(variables: &'a Variables, meter: &'a mut dyn Meter) -> Self {
        Self { variables, meter, secrets: &[], as_given: false }
    }

    /// Fills in these secrets, given as names and values. What comes out is for a sink alone.
    pub fn revealing(self, secrets: &'a [(&'a str, &'a str)]) -> Self {
        Self { secrets, ..self }
    }

    /// The text of `template`.
    pub fn text(&mut self, template: &Template) -> Result<String, EvalError> {
        let mut text = String::new();
        self.print(template, &mut text)?;
        Ok(text)
    }

    /// The text of `template`, with each value [as it was given](Value::text_as_given).
    pub fn text_as_given(&mut self, template: &Template) -> Result<String, EvalError> {
        self.as_given(|this| this.text(template))
    }

    fn as_given<T>(&mut self, compute: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.as_given, true);
        let result = compute(self);
        self.as_given = before;
        result
    }

    /// The duration of `limit`.
    pub fn duration(&mut self, limit: &TimeLimit) -> Result<Duration, EvalError> {
        match limit {
            TimeLimit::Fixed(duration) => Ok(*duration),
            TimeLimit::Computed(template) => parse_duration(&self.text(template)?)
                .map_err(|error| EvalError::Invalid(error.to_string().into())),
        }
    }

    /// What `$set` binds, where that is known ahead. Otherwise the text for [`Variables::set_literal`] is left
    /// in `buffer`, which lets a loop run without allocating.
    #[inline]
    pub fn assigned(&mut self, assigned: &Assigned, buffer: &mut String) -> Result<Option<Value>, EvalError> {
        buffer.clear();
        match &assigned.0 {
            Source::Constant(value, _) => return Ok(Some(value.clone())),
            // A copy keeps the spelling of its original.
            Source::Text(copy) if copy.0.len() == 1 => self.as_given(|this| this.print(copy, buffer))?,
            Source::Text(template) => self.print(template, buffer)?,
            Source::Json(template) => *buffer = self.json_text(template)?.0,
        }
        Ok(None)
    }

    /// What `$append` adds to `onto`: text to text, and to a list what `$set` would bind.
    pub fn appended(&mut self, assigned: &Assigned, onto: Slot) -> Result<Value, EvalError> {
        self.source(&assigned.0, matches!(self.variables.get(onto), Some(Value::Text(_))))
    }

    /// The list that a `foreach` goes through. Blank text has no items, and any other value is its own only item.
    pub fn items(&mut self, items: &Items) -> Result<Value, EvalError> {
        let value = match &items.0 {
            Sequence::Literal(source) => self.source(source, false)?,
            Sequence::Text(template) => self.text(template)?.into(),
            Sequence::Reference { reference, lenient: true } => {
                self.lookup(reference)?.map_or(Value::Null, Cow::into_owned)
            }
            Sequence::Reference { reference, lenient: false } => {
                match self.require(reference)?.into_owned() {
                    kept @ (Value::List(_) | Value::Text(_) | Value::Placeholder(_)) => kept,
                    other => other.text().into_owned().into(),
                }
            }
        };
        let list = self.list_in(&value)?;
        Ok(list.unwrap_or_else(|| Value::list((!value.is_empty()).then_some(value))))
    }

    fn source(&mut self, source: &Source, as_text: bool) -> Result<Value, EvalError> {
        let text = match source {
            Source::Constant(value, text) => return Ok(if as_text { text } else { value }.clone()),
            Source::Text(template) => self.text(template)?,
            Source::Json(template) => self.json_text(template)?.0,
        };
        if as_text {
            return Ok(text.into());
        }
        self.meter.before_parsing(&text)?;
        Value::from_literal(&text, self.variables.limits)
    }

    fn list_in(&mut self, value: &Value) -> Result<Option<Value>, EvalError> {
        if value.as_list().is_none() {
            self.meter.spend(value.size())?;
        }
        if let Some(text) = json::list_text(value) {
            self.meter.before_parsing(text)?;
        }
        json::list_in(value, self.variables.limits)
    }

    #[inline]
    fn print(&mut self, template: &Template, out: &mut String) -> Result<(), EvalError> {
        let mut counted = out.len();
        for part in &template.0 {
            self.push_part(part, out)?;
            if out.len() - counted >= SMALL_WORK_BYTES {
                self.meter.spend(out.len() - std::mem::replace(&mut counted, out.len()))?;
            }
        }
        self.meter.spend(out.len() - counted + template.0.len() * PART_WORK_BYTES)
    }

    fn print_part(&mut self, part: &Part, out: &mut String) -> Result<(), EvalError> {
        let before = out.len();
        self.push_part(part, out)?;
        self.meter.spend(out.len() - before)
    }

    /// The caller counts the work.
    #[inline(always)]
    fn push_part(&mut self, part: &Part, out: &mut String) -> Result<(), EvalError> {
        match part {
            Part::Text(text) => out.push_str(text),
            Part::Reference(reference) if self.as_given => {
                out.push_str(&self.require(reference)?.text_as_given())
            }
            Part::Reference(reference) if let Some(value) = self.plain(reference) => value.print(out),
            Part::Reference(reference) => self.require(reference)?.print(out),
            Part::Secret(name) => match self.secrets.iter().find(|(revealed, _)| revealed == name) {
                Some((_, value)) => out.push_str(value),
                None => out.extend(["{{secret.", name, "}}"]),
            },
        }
        self.variables.limits.check_size(out.len())
    }

    /// The value of the commonest reference of all: a bound variable, with no path and no filter.
    #[inline]
    fn plain(&self, reference: &Reference) -> Option<&'a Value> {
        let is_plain = reference.path.is_empty() && reference.filters.is_empty();
        self.variables.get(reference.slot).filter(|_| is_plain)
    }

    fn require(&mut self, reference: &Reference) -> Result<Cow<'a, Value>, EvalError> {
        self.lookup(reference)?.ok_or_else(|| EvalError::Unresolved(reference.name.clone()))
    }

    /// The value of `reference` after its filters; `None` if it is missing and no `fallback` rescues it.
    fn lookup(&mut self, reference: &Reference) -> Result<Option<Cow<'a, Value>>, EvalError> {
        let value = self.variables.read(reference.slot, &reference.path);
        if reference.filters.is_empty() { Ok(value) } else { self.filter(reference, value) }
    }

    fn filter(
        &mut self,
        reference: &Reference,
        mut value: Option<Cow<'a, Value>>,
    ) -> Result<Option<Cow<'a, Value>>, EvalError> {
        for (kind, argument) in &reference.filters {
            let argument = argument.as_ref().map(|argument| self.text(argument)).transpose()?;
            self.meter.spend(value.as_deref().map_or(0, Value::size))?;
            if *kind == FilterKind::Fallback {
                if value.as_deref().is_none_or(Value::is_empty) {
                    value = Some(Cow::Owned(argument.unwrap_or_default().into()));
                }
            } else if let Some(input) = &value {
                if let (FilterKind::Length | FilterKind::Contains | FilterKind::Pluck, Some(text)) =
                    (kind, json::list_text(input))
                {
                    self.meter.before_parsing(text)?;
                }
                let output = filter::apply(kind, input, argument.as_deref(), self.variables.limits)?;
                self.variables.limits.check(&output)?;
                value = Some(Cow::Owned(output));
            }
        }
        Ok(value)
    }
}
