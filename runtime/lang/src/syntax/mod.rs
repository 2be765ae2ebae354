//! The syntax tree: a skill as its author wrote it, with the place of every part.
//!
//! The parser builds a tree from any input. Only a tree that came with no error may be run.

mod builtin;
mod condition;
mod header;
mod op;
mod template;
mod wait;

use std::collections::HashMap;
use std::ops::Range;

pub use builtin::{BuiltinCall, BuiltinFault, Formula};
pub use condition::{Comparison, Condition, Operand};
pub use header::{
    Header, Output, OutputKind, Overlap, Remark, Requirement, SkillType, Status, TimeLimit, Trigger,
    TriggerSource, Var, VarScope,
};
pub use op::{Branch, Call, Kwarg, Notify, Op, OpKind, Shell};
pub use template::{Filter, FilterKind, Form, Json, Part, Reference, Secret, Template, Value};
pub use wait::{Poll, WaitFault, WaitedTool};

/// The variables that the runtime binds for every run.
pub const AMBIENT_VARIABLES: [&str; 7] =
    ["NOW", "USER", "SESSION_CONTEXT", "TRIGGER_TYPE", "TRIGGER_PAYLOAD", "EVENT", "ERROR_CONTEXT"];

/// A range of bytes in the text that was given to the parser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// One past the last byte.
    pub end: usize,
}

impl Span {
    /// The span as a range, for slicing the source.
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// A value and the place where it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Spanned<T> {
    /// What was written.
    pub value: T,
    /// Where.
    pub span: Span,
}

/// The name of a variable, target, tool or skill.
pub type Name = Spanned<String>;

/// A whole skill.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skill {
    /// The `# Key: value` lines.
    pub header: Header,
    /// The text outside targets, which is the skill's output.
    pub template: Option<Template>,
    /// The targets, in source order. No two share a name.
    pub targets: Vec<Target>,
    /// The target that `default:` names.
    pub default: Option<Name>,
}

/// A named block of ops.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// The target's name.
    pub name: Name,
    /// The targets that run first, in order.
    pub needs: Vec<Name>,
    /// The body.
    pub ops: Vec<Op>,
    /// The `else:` block, which runs when an op of the body fails.
    pub handler: Option<Vec<Op>>,
}

impl Skill {
    /// The goal of a run: the target that `default:` names, or else the last one.
    pub fn entry(&self) -> Option<&Target> {
        match &self.default {
            Some(name) => self.targets.iter().find(|target| target.name.value == name.value),
            None => self.targets.last(),
        }
    }

    /// The targets that a run visits, each after those that it needs. Unknown names and the edges that
    /// close a cycle are passed over; lint refuses both.
    pub fn run_order(&self) -> Vec<&Target> {
        let mut unvisited: HashMap<&str, &Target> =
            self.targets.iter().map(|target| (target.name.value.as_str(), target)).collect();
        let entry = self.entry().and_then(|entry| unvisited.remove(entry.name.value.as_str()));
        let mut path: Vec<_> = entry.map(|entry| (entry, entry.needs.iter())).into_iter().collect();
        let mut order = Vec::new();
        while let Some((target, needs)) = path.last_mut() {
            if let Some(next) = needs.find_map(|need| unvisited.remove(need.value.as_str())) {
                path.push((next, next.needs.iter()));
            } else {
                order.push(*target);
                path.pop();
            }
        }
        order
    }

    /// Every op of every target, nested ones too, in source order.
    pub fn ops(&self) -> impl Iterator<Item = (&Target, &Op)> {
        self.targets.iter().flat_map(|target| target.all_ops().map(move |op| (target, op)))
    }

    /// The name of each input and of each variable that an op binds, with repeats.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.header.inputs().map(|name| name.value.as_str()).chain(self.bound_variables())
    }

    pub(crate) fn bound_variables(&self) -> impl Iterator<Item = &str> {
        self.ops().filter_map(|(_, op)| match &op.kind {
            OpKind::Set(name, _) | OpKind::Append(name, _) | OpKind::Foreach { item: name, .. } => {
                Some(&*name.value)
            }
            _ => op.binding.as_ref().map(|name| &*name.value),
        })
    }
}

impl Target {
    pub(crate) fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Op>> {
        std::iter::once(&mut self.ops).chain(&mut self.handler)
    }

    /// Every op of the body and the handler, nested ones too, in source order.
    pub fn all_ops(&self) -> impl Iterator<Item = &Op> {
        walk(&self.ops).chain(walk(self.handler.as_deref().unwrap_or_default()))
    }
}

/// The ops of a block and of the blocks inside it, in source order.
pub fn walk(block: &[Op]) -> impl Iterator<Item = &Op> {
    let mut pending = vec![block.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(op) = pending.last_mut()?.next() {
                pending.extend(op.blocks().into_iter().rev().map(<[Op]>::iter));
                return Some(op);
            }
            pending.pop();
        }
    })
}
