//! A skill as text for a reader: instructions for an agent, a description for a person, or a diagram.

mod diagram;
mod steps;

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::Write;

pub use diagram::diagram;
use indexmap::IndexMap;
use serde_json::Map;
use steps::Step;

use crate::program::{Value, ValueLimits, apply_filter};
use crate::syntax::{FilterKind, Header, Part, Reference, Skill, Target, Template};

/// Who the text is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Numbered steps that an agent can follow with its own tools.
    #[default]
    Prompt,
    /// Paragraphs for a person.
    Prose,
}

/// The inputs that have neither a value nor a default.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the skill needs a value for {}", .0.join(", "))]
pub struct MissingInputs(pub Vec<String>);

/// A skill whose inputs are known.
pub struct Rendering<'a> {
    skill: &'a Skill,
    inputs: IndexMap<String, String>,
    /// The variables that ops bind, whose references must wait for the run.
    rebound: HashSet<&'a str>,
    /// The bytes that filling in may still go through, since one long input could be named many times.
    room: Cell<usize>,
}

impl<'a> Rendering<'a> {
    /// Gives each input its value from `given`, or else its default.
    pub fn new(skill: &'a Skill, given: &Map<String, serde_json::Value>) -> Result<Self, MissingInputs> {
        let inputs = inputs(&skill.header, given)?;
        Ok(Self {
            skill,
            inputs,
            rebound: skill.bound_variables().collect(),
            room: Cell::new(ValueLimits::default().bytes),
        })
    }

    /// Each input and its value, in the order of declaration.
    pub fn inputs(&self) -> &IndexMap<String, String> {
        &self.inputs
    }

    /// The text of `template` with the inputs filled in. Every other reference stays as it is, and so does
    /// any that would take the text past the limit on one value.
    pub fn fill(&self, template: &Template) -> String {
        let mut text = String::new();
        for part in &template.parts {
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Secret(secret) => text.push_str(&secret.text),
                Part::Reference(reference) => {
                    text.push_str(self.value_of(reference).as_ref().unwrap_or(&reference.text))
                }
            }
        }
        text
    }

    /// The whole skill in `format`.
    pub fn text(&self, format: Format) -> String {
        let header = &self.skill.header;
        let mut text = format!("# Skill: {}\n", header.name.as_ref().map_or("(unnamed)", |name| &name.value));
        if let Some(description) = &header.description {
            let _ = writeln!(text, "\n{description}");
        }
        if !self.inputs.is_empty() {
            text.push_str("\n## Inputs\n\n");
            text.extend(self.inputs.iter().map(|(name, value)| format!("- {name} = {value}\n")));
        }
        for (index, target) in self.skill.run_order().into_iter().enumerate() {
            let _ = writeln!(text, "\n## {}. {}\n", index + 1, target.name.value);
            self.write_target(&mut text, target, format);
        }
        if let Some(gap) = &header.repeat {
            let _ = writeln!(
                text,
                "\n## Repeat\n\nIf nothing failed, wait {:?} and start again, until stopped.",
                gap.value
            );
        }
        if let Some(template) = &self.skill.template {
            let _ = writeln!(text, "\n## Output\n\n{}", self.fill(template));
        }
        text.trim_end().to_owned()
    }

    fn write_target(&self, text: &mut String, target: &Target, format: Format) {
        let write = |text: &mut String, steps: Vec<Step>| match format {
            Format::Prompt => steps.iter().for_each(|step| step.write_item(text, 0)),
            Format::Prose => text.extend([Step::sentences(&steps), "\n".to_owned()]),
        };
        if !target.needs.is_empty() {
            let needs: Vec<_> = target.needs.iter().map(|need| need.value.as_str()).collect();
            let _ = writeln!(text, "This follows {}.\n", needs.join(", "));
        }
        write(text, self.steps(&target.ops));
        if let Some(handler) = &target.handler {
            text.push_str("\nIf any of that fails:\n\n");
            write(text, self.steps(handler));
        }
    }

    fn value_of(&self, reference: &Reference) -> Option<String> {
        let is_final = reference.path.is_empty() && !self.rebound.contains(reference.root.as_str());
        let input = self.inputs.get(&reference.root).filter(|_| is_final)?;
        let limits = ValueLimits::default();
        self.room.set(self.room.get().checked_sub(input.len())?);
        let mut value = Value::from_literal(input, limits).ok()?;
        for filter in &reference.filters {
            let argument = filter.argument.as_ref().map_or(Some(None), |text| text.literal().map(Some))?;
            value = match filter.kind {
                FilterKind::Fallback if value.is_empty() => argument.unwrap_or_default().into(),
                FilterKind::Fallback => value,
                _ => apply_filter(&filter.kind, &value, argument, limits).ok()?,
            };
            self.room.set(self.room.get().checked_sub(value.size())?);
        }
        Some(value.text().into_owned())
    }
}

fn inputs(
    header: &Header,
    given: &Map<String, serde_json::Value>,
) -> Result<IndexMap<String, String>, MissingInputs> {
    let defaults = header.vars.iter().map(|var| (&var.name.value, &var.default));
    let fallbacks = header.requires.iter().map(|lookup| (&lookup.name.value, &lookup.fallback));
    let as_text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut values: IndexMap<String, Option<String>> = IndexMap::new();
    for (name, default) in defaults.chain(fallbacks) {
        let value = values.entry(name.clone()).or_default();
        *value = given.get(name).map(as_text).or_else(|| default.clone()).or(value.take());
    }
    let missing: Vec<_> =
        values.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone()).collect();
    let known = values.into_iter().filter_map(|(name, value)| Some((name, value?)));
    if missing.is_empty() { Ok(known.collect()) } else { Err(MissingInputs(missing)) }
}
