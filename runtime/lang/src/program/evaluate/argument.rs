//! What goes to a sink: a tool's arguments and a program's words.

use std::borrow::Cow;

use super::Evaluator;
use crate::program::expression::{Part, Shape};
use crate::program::value::ITEM_BYTES;
use crate::program::{Argument, EvalError, Shell, Template, Value, json, literal};

impl Evaluator<'_> {
    /// The named arguments of a call, which together may be as large as one value.
    ///
    /// One for which `takes_text` holds is the text as it was given, whatever else that text may look like.
    pub fn arguments<'b>(
        &mut self,
        arguments: impl IntoIterator<Item = &'b (String, Argument)>,
        takes_text: impl Fn(&str) -> bool,
    ) -> Result<serde_json::Map<String, serde_json::Value>, EvalError> {
        let mut size = 0;
        let evaluated = arguments.into_iter().map(|(name, argument)| {
            let value = if takes_text(name) {
                self.as_given(|this| this.text_argument(argument, &mut size))?
            } else {
                self.shape(&argument.shape, &mut size)?
            };
            Ok((name.clone(), value.to_json()))
        });
        evaluated.collect()
    }

    /// The value of one argument.
    pub fn argument(&mut self, argument: &Argument) -> Result<Value, EvalError> {
        self.shape(&argument.shape, &mut 0)
    }

    /// The value of one argument, with references filled in as [`Self::text_as_given`] does.
    pub fn argument_as_given(&mut self, argument: &Argument) -> Result<Value, EvalError> {
        self.as_given(|this| this.argument(argument))
    }

    fn text_argument(&mut self, argument: &Argument, size: &mut usize) -> Result<Value, EvalError> {
        let text = match (&argument.shape, &argument.as_text) {
            (shape, None) => return self.shape(shape, size),
            (Shape::Json(_) | Shape::List(_) | Shape::Object(_), Some(json)) => self.json_text(json)?.0,
            (_, Some(template)) => self.text(template)?,
        };
        self.grow(size, text.len()).map(|()| text.into())
    }

    /// The program and the arguments of a `shell` op, which together may be as large as one value.
    pub fn words(&mut self, shell: &Shell) -> Result<Vec<String>, EvalError> {
        match shell {
            Shell::Command(command) => self.split(command),
            Shell::Unsafe(script) => Ok(vec!["bash".into(), "-c".into(), self.text(script)?]),
            Shell::Argv(words) => {
                let mut size = 0;
                let evaluated = words.iter().map(|word| {
                    let word = self.text(word)?;
                    self.grow(&mut size, word.len()).map(|()| word)
                });
                evaluated.collect()
            }
        }
    }

    pub(super) fn grow(&self, size: &mut usize, bytes: usize) -> Result<(), EvalError> {
        *size += bytes;
        self.variables.limits.check_size(*size)
    }

    fn shape(&mut self, shape: &Shape, size: &mut usize) -> Result<Value, EvalError> {
        let limits = self.variables.limits;
        let value = match shape {
            Shape::List(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|item| self.shape(item, size)).collect();
                return items.map(Value::list);
            }
            Shape::Object(fields) => {
                let fields = fields.iter().map(|(key, item)| Ok((key.clone(), self.shape(item, size)?)));
                return fields.collect::<Result<Vec<_>, _>>().map(Value::object);
            }
            Shape::Constant(value) => value.clone(),
            Shape::Text(template) => self.text(template)?.into(),
            Shape::Bare(template) => self.bare(template)?,
            Shape::Json(template) => match self.json_text(template)? {
                (text, true) if let Ok(value) = Value::parse(&text, limits)? => value,
                _ => self.text(template)?.into(),
            },
        };
        self.grow(size, value.size())?;
        Ok(value)
    }

    fn bare(&mut self, template: &Template) -> Result<Value, EvalError> {
        let value = match template.0.as_slice() {
            [Part::Reference(reference)] => self.require(reference)?,
            _ => Cow::Owned(self.text(template)?.into()),
        };
        self.meter.spend(value.size())?;
        match value.as_ref() {
            Value::Text(text) | Value::Placeholder(text) => {
                self.meter.before_parsing(text)?;
                literal::bare_argument(text, self.variables.limits)
            }
            _ => Ok(value.into_owned()),
        }
    }

    /// The text of a template that the author wrote as JSON, and whether it has kept the author's structure.
    ///
    /// What is filled in between quotes is escaped. Elsewhere it must be whole values, so data can add no key.
    pub(super) fn json_text(&mut self, template: &Template) -> Result<(String, bool), EvalError> {
        let (mut text, mut in_string, mut intact) = (String::new(), false, true);
        for part in &template.0 {
            let start = text.len();
            self.print_part(part, &mut text)?;
            if matches!(part, Part::Text(_)) {
                in_string ^=
                    text[start..].replace(r"\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
            } else if in_string {
                let quoted = json::print(&text.split_off(start));
                text.push_str(&quoted[1..quoted.len() - 1]);
            } else {
                intact &= json::is_json(&format!("[{}]", &text[start..]));
            }
        }
        self.meter.before_parsing(&text)?;
        Ok((text, intact))
    }

    /// Splits a command at white space outside quotes, and drops the quotes. A secret is never split.
    fn split(&mut self, command: &Template) -> Result<Vec<String>, EvalError> {
        let (mut words, mut word, mut quote, mut size) = (Vec::new(), String::new(), None, 0);
        for part in &command.0 {
            let mut piece = String::new();
            self.print_part(part, &mut piece)?;
            self.grow(&mut size, piece.len())?;
            if matches!(part, Part::Secret(_)) {
                word.push_str(&piece);
                continue;
            }
            for character in piece.chars() {
                match quote {
                    Some(open) if character == open => quote = None,
                    None if matches!(character, '"' | '\'') => quote = Some(character),
                    None if literal::is_space(character) && word.is_empty() => {}
                    None if literal::is_space(character) => {
                        self.grow(&mut size, ITEM_BYTES)?;
                        words.push(std::mem::take(&mut word));
                    }
                    _ => word.push(character),
                }
            }
        }
        words.extend((!word.is_empty()).then_some(word));
        Ok(words)
    }
}
