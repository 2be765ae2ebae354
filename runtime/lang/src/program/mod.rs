//! A skill made ready to run: variables are slots, filters are resolved and constants are built.
//!
//! A [`Program`] is immutable, so one serves every run of a skill. A run keeps its [`Variables`] beside it, and
//! computes with an [`Evaluator`]. Whatever touches the world is left to the engine, as an [`Effect`].

mod error;
mod evaluate;
mod expression;
mod filter;
mod json;
mod literal;
mod lower;
mod op;
mod value;
mod variables;

use std::time::Duration;

pub use error::EvalError;
pub use evaluate::{Evaluator, FormulaError, Meter};
pub use expression::{Argument, Assigned, Condition, Formula, Items, Template, TimeLimit, Until};
pub(crate) use filter::apply as apply_filter;
use indexmap::IndexSet;
pub(crate) use literal::bare_argument;
pub use op::{Action, BuiltinCall, Call, Child, Effect, EffectKind, Notify, Op, Shell};
pub use value::{Value, ValueLimits};
pub use variables::{Mark, Slot, Variables};

use crate::syntax::OutputKind;

/// A runnable skill, made by [`Program::lower`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Program {
    /// `# Skill:`
    pub name: Option<String>,
    /// `# Priority:`
    pub priority: i32,
    /// `# Deadline:`
    pub deadline: Option<TimeLimit>,
    /// `# Timeout:`
    pub timeout: Option<TimeLimit>,
    /// `# Repeat:`. The engine makes one run; whoever starts runs starts the next.
    pub repeat: Option<Duration>,
    /// `# Event-type:`
    pub event_type: Option<String>,
    /// The secrets that `# Requires:` declares.
    pub secrets: Vec<String>,
    /// The variables of `# Vars:` and `# Requires:`.
    pub inputs: Vec<Input>,
    /// The targets that a run visits, in order.
    pub targets: Vec<Target>,
    /// The text outside targets.
    pub template: Option<Template>,
    /// The variables whose `errors` that text names.
    pub template_reads_errors: Vec<Slot>,
    /// Where the output goes. Never empty.
    pub outputs: Vec<Output>,
    /// The variables of `# Returns:`.
    pub returns: Vec<Slot>,
    /// Every op as a trace shows it, indexed by [`Op::id`].
    pub listing: Vec<Listed>,
    /// The variables' names, indexed by slot.
    names: IndexSet<String>,
}

impl Program {
    /// The slot of a variable, if the skill mentions it.
    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.names.get_index_of(name).map(Slot)
    }

    /// Whether the skill declares an input of this name.
    pub fn has_input(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| self.name_of(input.slot) == name)
    }

    /// The effects in every block of every target that a run visits, in no fixed order.
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        let blocks =
            self.targets.iter().flat_map(|target| std::iter::once(&target.ops).chain(&target.handler));
        let mut pending: Vec<&Op> = blocks.flatten().collect();
        std::iter::from_fn(move || {
            loop {
                match &pending.pop()?.action {
                    Action::Effect(effect) => return Some(&**effect),
                    Action::If(branches) => pending.extend(branches.iter().flat_map(|(_, block)| block)),
                    Action::Foreach(_, _, block) => pending.extend(block),
                    _ => {}
                }
            }
        })
    }

    /// The name of the variable in one of this program's slots.
    pub fn name_of(&self, slot: Slot) -> &str {
        &self.names[slot.0]
    }
}

/// A variable that the caller may supply.
#[derive(Debug)]
pub struct Input {
    /// The variable.
    pub slot: Slot,
    /// Its text when the caller gives none. Without one the input is required.
    pub default: Option<String>,
}

/// A named block of ops.
#[derive(Debug)]
pub struct Target {
    /// The target's name.
    pub name: String,
    /// The body.
    pub ops: Vec<Op>,
    /// The `else:` block.
    pub handler: Option<Vec<Op>>,
    /// `${name.output}`
    pub output: Slot,
    /// Whether anything reads [`Self::output`]. If not, a run need not hold a second copy of each result.
    pub output_is_read: bool,
}

/// One `# Output:`.
#[derive(Debug)]
pub struct Output {
    /// The channel.
    pub kind: OutputKind,
    /// Its key in a result: `KIND` or `KIND:TARGET`, as written.
    pub key: String,
    /// The agent that it is delivered to.
    pub agent: Option<Template>,
}

/// What a trace says of an op, apart from how it went.
#[derive(Debug)]
pub struct Listed {
    /// The kind of op, such as `$` or `emit`.
    pub kind: &'static str,
    /// The index of its target in [`Program::targets`].
    pub target: usize,
    /// The op as written.
    pub body: String,
    /// For a `$` op, the name before the dot, or `primary`.
    pub connector: Option<String>,
    /// The variables whose `errors` the op names, or an op in one of its blocks does.
    pub reads_errors: Vec<Slot>,
}
