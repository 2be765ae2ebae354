//! The skill being linted, indexed in the ways that several rules need.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Environment;
use super::report::Place;
use crate::Parsed;
use crate::syntax::{
    AMBIENT_VARIABLES, Call, Condition, Header, Op, OpKind, Operand, Reference, Shell, Skill, Span, Target,
    Template, TimeLimit, walk,
};

pub(super) struct Subject<'a> {
    pub(super) parsed: &'a Parsed,
    pub(super) skill: &'a Skill,
    pub(super) header: &'a Header,
    pub(super) environment: &'a Environment,
    /// Every op, in source order.
    pub(super) sites: Vec<Site<'a>>,
    /// The inputs, and the variables that ops bind.
    pub(super) variables: BTreeSet<&'a str>,
    pub(super) targets: HashSet<&'a str>,
    origins: HashMap<&'a str, Origin<'a>>,
}

/// An op, and where it stands.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) target: &'a Target,
    pub(super) op: &'a Op,
    /// Whether it is inside an `if`, a `foreach` or the target's handler.
    pub(super) is_nested: bool,
    pub(super) is_in_handler: bool,
}

/// What last binds a variable, in source order.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    /// A default, or a `$set` with nothing substituted.
    Literal(&'a str),
    /// A `$` op: a tool, `json_parse` or a child skill.
    Dispatch(&'a Op),
    /// A command, a loop, a built-in tool, or a `$set` of references.
    Computed,
}

impl<'a> Subject<'a> {
    pub(super) fn new(parsed: &'a Parsed, environment: &'a Environment) -> Self {
        let skill = &parsed.skill;
        let sites: Vec<_> = skill.targets.iter().flat_map(sites).collect();
        let vars = skill.header.vars.iter();
        let defaults =
            vars.filter_map(|var| Some((&*var.name.value, Origin::Literal(var.default.as_ref()?))));
        Self {
            parsed,
            skill,
            header: &skill.header,
            environment,
            variables: skill.variables().collect(),
            targets: skill.targets.iter().map(|target| target.name.value.as_str()).collect(),
            origins: defaults.chain(sites.iter().filter_map(|site| origin(site.op))).collect(),
            sites,
        }
    }

    pub(super) fn origin(&self, variable: &str) -> Option<Origin<'a>> {
        self.origins.get(variable).copied()
    }

    /// Whether anything can give the root of `reference` a value.
    pub(super) fn can_bind(&self, reference: &Reference) -> bool {
        let root = reference.root.as_str();
        self.variables.contains(root)
            || AMBIENT_VARIABLES.contains(&root)
            || (self.targets.contains(root) && reference.path.first().is_some_and(|field| field == "output"))
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = (Site<'a>, &'a Call)> {
        self.sites.iter().filter_map(|site| match &site.op.kind {
            OpKind::Call(call) => Some((*site, call)),
            _ => None,
        })
    }

    pub(super) fn shells(&self) -> impl Iterator<Item = (Site<'a>, &'a Shell)> {
        self.sites.iter().filter_map(|site| match &site.op.kind {
            OpKind::Shell(shell) => Some((*site, shell)),
            _ => None,
        })
    }

    pub(super) fn references(&self) -> impl Iterator<Item = (Site<'a>, &'a Reference)> {
        self.sites.iter().flat_map(|site| references(site.op).into_iter().map(|reference| (*site, reference)))
    }

    pub(super) fn emits(&self) -> bool {
        self.sites.iter().any(|site| matches!(site.op.kind, OpKind::Emit(_)))
    }
}

impl<'a> Site<'a> {
    pub(super) fn at(self, span: Span) -> Place<'a> {
        Place::within(self.target, span)
    }

    pub(super) fn place(self) -> Place<'a> {
        self.at(self.op.span)
    }
}

pub(super) fn sites(target: &Target) -> impl Iterator<Item = Site<'_>> {
    let site = move |op, is_nested, is_in_handler| Site { target, op, is_nested, is_in_handler };
    let body = target.ops.iter().map(std::slice::from_ref).flat_map(|op| walk(op).enumerate());
    let handler = walk(target.handler.as_deref().unwrap_or_default());
    body.map(move |(index, op)| site(op, index > 0, false)).chain(handler.map(move |op| site(op, true, true)))
}

fn origin(op: &Op) -> Option<(&str, Origin<'_>)> {
    let (name, origin) = match &op.kind {
        OpKind::Set(name, value) => {
            (name, value.template.literal().map_or(Origin::Computed, Origin::Literal))
        }
        OpKind::Foreach { item, .. } => (item, Origin::Computed),
        OpKind::Call(Call { builtin: Some(_), .. }) | OpKind::Shell(_) => {
            (op.binding.as_ref()?, Origin::Computed)
        }
        _ if is_dispatch(op) => (op.binding.as_ref()?, Origin::Dispatch(op)),
        _ => return None,
    };
    Some((&name.value, origin))
}

/// Whether the op is one of those that can be written with `$ `.
pub(super) fn is_dispatch(op: &Op) -> bool {
    matches!(op.kind, OpKind::Call(_) | OpKind::JsonParse(_) | OpKind::ExecuteSkill { .. })
}

/// The op's own text that is substituted: not its conditions, its fallback or its blocks.
pub(super) fn templates(op: &Op) -> Vec<&Template> {
    let mut templates: Vec<&Template> = match &op.kind {
        OpKind::Set(_, value) | OpKind::Append(_, value) | OpKind::Foreach { list: value, .. } => {
            vec![&value.template]
        }
        OpKind::Emit(text) | OpKind::Reason(text) | OpKind::JsonParse(text) => vec![text],
        OpKind::Shell(Shell::Command(command) | Shell::Unsafe(command)) => vec![command],
        OpKind::Shell(Shell::Argv(words)) => words.iter().collect(),
        OpKind::Call(call) => call.arguments.iter().map(|argument| &argument.value.template).collect(),
        OpKind::ExecuteSkill { name, inputs, arguments } => {
            let values = inputs.iter().chain(arguments.iter().map(|argument| &argument.value));
            std::iter::once(name).chain(values.map(|value| &value.template)).collect()
        }
        OpKind::FileRead { path, encoding } => std::iter::once(path).chain(encoding).collect(),
        OpKind::FileWrite { path, content } => vec![path, content],
        OpKind::Notify(notify) => {
            let optional = [&notify.message, &notify.event_type, &notify.correlation_id];
            std::iter::once(&notify.agent).chain(optional.into_iter().flatten()).collect()
        }
        OpKind::If { .. } | OpKind::Inline(_) => Vec::new(),
    };
    if let Some(TimeLimit::Computed(timeout)) = op.timeout.as_ref().map(|timeout| &timeout.value) {
        templates.push(timeout);
    }
    templates
}

/// The references in the op's own text and conditions.
pub(super) fn references(op: &Op) -> Vec<&Reference> {
    let mut references: Vec<_> = templates(op).into_iter().flat_map(Template::references).collect();
    visit_conditions(op, &mut |reference| references.push(reference), &mut |_| {});
    references
}

/// Visits the references and the literals in the op's conditions.
pub(super) fn visit_conditions<'a>(
    op: &'a Op,
    on_reference: &mut dyn FnMut(&'a Reference),
    on_literal: &mut dyn FnMut(&'a Template),
) {
    let OpKind::If { branches, .. } = &op.kind else { return };
    let mut pending: Vec<&Condition> = branches.iter().rev().map(|branch| &branch.condition).collect();
    while let Some(condition) = pending.pop() {
        let mut visit = |operand: &'a Operand| match operand {
            Operand::Reference(reference) => on_reference(reference),
            Operand::Literal(text) | Operand::Number(text) => on_literal(text),
        };
        match condition {
            Condition::Truthy(reference) => on_reference(reference),
            Condition::Compare(left, _, right) => [left, right].into_iter().for_each(visit),
            Condition::In { item, list, .. } => {
                visit(item);
                on_reference(list);
            }
            Condition::Not(inner) => pending.push(inner),
            Condition::All(terms) | Condition::Any(terms) => pending.extend(terms.iter().rev()),
        }
    }
}
