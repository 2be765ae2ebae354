//! Lowers templates, values and conditions.

use super::Lowering;
use crate::program::expression::{Operand, Part, Reference, Sequence, Shape, Source, Test};
use crate::program::variables::names_errors;
use crate::program::{Argument, Assigned, Items, Template, TimeLimit, Value, ValueLimits, literal};
use crate::syntax::{self, Comparison, Form, Json};

impl Lowering<'_> {
    pub(super) fn template(&mut self, template: &syntax::Template) -> Template {
        let parts = template.parts.iter().map(|part| match part {
            syntax::Part::Text(text) | syntax::Part::Secret(syntax::Secret { name: None, text, .. }) => {
                Part::Text(text.clone())
            }
            syntax::Part::Reference(reference) => Part::Reference(self.reference(reference)),
            syntax::Part::Secret(syntax::Secret { name: Some(name), .. }) => {
                self.secrets.insert(name.clone());
                Part::Secret(name.clone())
            }
        });
        Template(parts.collect())
    }

    pub(super) fn optional(&mut self, template: &Option<syntax::Template>) -> Option<Template> {
        template.as_ref().map(|template| self.template(template))
    }

    /// `target.output` and `EVENT.fired_at...` are variables of their own, though their names hold a dot.
    fn reference(&mut self, reference: &syntax::Reference) -> Reference {
        let root = reference.root.as_str();
        let (slot, path) = match reference.path.split_first() {
            Some((field, rest))
                if (field == "output" && self.target_names.contains(root))
                    || (root == "EVENT" && field.starts_with("fired_at")) =>
            {
                (self.read(&format!("{root}.{field}")), rest)
            }
            _ => (self.read(root), reference.path.as_slice()),
        };
        self.errors_read.extend(names_errors(path).then_some(slot));
        let filters =
            reference.filters.iter().map(|filter| (filter.kind.clone(), self.optional(&filter.argument)));
        Reference { slot, path: path.to_vec(), filters: filters.collect(), name: reference.dotted().into() }
    }

    pub(super) fn time_limit(&mut self, limit: &syntax::TimeLimit) -> TimeLimit {
        match limit {
            syntax::TimeLimit::Fixed(duration) => TimeLimit::Fixed(*duration),
            syntax::TimeLimit::Computed(template) => TimeLimit::Computed(self.template(template)),
        }
    }

    pub(super) fn assigned(&mut self, value: &syntax::Value) -> Assigned {
        Assigned(match value.template.literal() {
            Some(text) if let Ok(constant) = Value::from_literal(text, ValueLimits::default()) => {
                Source::Constant(constant, text.into())
            }
            _ if matches!(value.form, Form::Json(_)) => Source::Json(self.template(&value.template)),
            _ => Source::Text(self.template(&value.template)),
        })
    }

    pub(super) fn items(&mut self, list: &syntax::Value) -> Items {
        Items(match list.template.sole_reference() {
            Some(reference) => {
                Sequence::Reference { reference: self.reference(reference), lenient: reference.legacy }
            }
            None if list.template.text.starts_with('[') => Sequence::Literal(self.assigned(list).0),
            None => Sequence::Text(self.template(&list.template)),
        })
    }

    pub(super) fn argument(&mut self, value: &syntax::Value) -> Argument {
        let template = &value.template;
        let has_secret = template.parts.iter().any(|part| matches!(part, syntax::Part::Secret(_)));
        let shape = match (&value.form, template.literal()) {
            (Form::Json(json), _) => self.json(json),
            (Form::Bare, Some(text))
                if let Ok(constant) = literal::bare_argument(text, ValueLimits::default()) =>
            {
                Shape::Constant(constant)
            }
            (Form::Bare, _) if matches!(template.parts.first(), Some(syntax::Part::Text(text)) if text.starts_with(['[', '{'])) => {
                Shape::Json(self.template(template))
            }
            (Form::Bare, _) if !has_secret => Shape::Bare(self.template(template)),
            _ => self.string(template),
        };
        Argument { shape, as_text: (value.form != Form::Quoted).then(|| self.template(template)) }
    }

    fn string(&mut self, template: &syntax::Template) -> Shape {
        template
            .literal()
            .map_or_else(|| Shape::Text(self.template(template)), |text| Shape::Constant(text.into()))
    }

    fn json(&mut self, json: &Json) -> Shape {
        match json {
            Json::Scalar(serde_json::Value::Bool(flag)) => Shape::Constant(Value::Bool(*flag)),
            Json::Scalar(scalar) => Shape::Constant(scalar.as_f64().map_or(Value::Null, Value::Number)),
            Json::Text(template) => self.string(template),
            Json::List(items) => Shape::List(items.iter().map(|item| self.json(item)).collect()),
            Json::Object(fields) => {
                Shape::Object(fields.iter().map(|(key, item)| (key.clone(), self.json(item))).collect())
            }
        }
    }

    pub(super) fn test(&mut self, condition: &syntax::Condition) -> Test {
        match condition {
            syntax::Condition::Truthy(reference) => Test::Truthy(self.reference(reference)),
            syntax::Condition::Compare(left, comparison, syntax::Operand::Number(number))
                if !comparison.orders() =>
            {
                let (number, negated) = (number.text.as_str().into(), *comparison == Comparison::NotEqual);
                Test::EqualsNumber { left: self.operand(left, false), number, negated }
            }
            syntax::Condition::Compare(left, comparison, right) => {
                let numeric = comparison.orders();
                Test::Compare(self.operand(left, numeric), *comparison, self.operand(right, numeric))
            }
            syntax::Condition::In { item, list, negated } => {
                Test::In { item: self.operand(item, false), list: self.reference(list), negated: *negated }
            }
            syntax::Condition::Not(inner) => Test::Not(Box::new(self.test(inner))),
            syntax::Condition::All(all) => Test::All(all.iter().map(|inner| self.test(inner)).collect()),
            syntax::Condition::Any(any) => Test::Any(any.iter().map(|inner| self.test(inner)).collect()),
        }
    }

    fn operand(&mut self, operand: &syntax::Operand, numeric: bool) -> Operand {
        match operand {
            syntax::Operand::Reference(reference) => Operand::Reference(self.reference(reference)),
            syntax::Operand::Literal(written) | syntax::Operand::Number(written) => {
                let number = literal::number(&written.text).filter(|_| numeric);
                Operand::Constant(number.map_or_else(|| written.text.as_str().into(), Value::Number))
            }
        }
    }
}
