//! The ops of a program.

use super::{Argument, Assigned, Condition, Formula, Items, Slot, Template, TimeLimit, Until, Value};
use crate::Builtin;
use crate::syntax::{BuiltinFault, WaitFault};

/// One statement.
#[derive(Debug)]
pub struct Op {
    /// Its index in [`Program::listing`](super::Program::listing).
    pub id: usize,
    /// What it does.
    pub action: Action,
}

/// What an op does. All but [`Action::Effect`] only compute.
#[derive(Debug)]
pub enum Action {
    /// `$set`
    Set(Slot, Assigned),
    /// `$append`
    Append(Slot, Assigned),
    /// `emit`
    Emit(Template),
    /// Runs the first block whose condition holds. An `else:` has none.
    If(Vec<(Option<Condition>, Vec<Op>)>),
    /// `foreach`
    Foreach(Slot, Items, Vec<Op>),
    /// An `inline` of this skill, which could not be expanded.
    Unexpanded(String),
    /// An op that must pass the gates.
    Effect(Box<Effect>),
}

/// An op that must pass the gates, with its trailers.
#[derive(Debug)]
pub struct Effect {
    /// What it does.
    pub kind: EffectKind,
    /// `-> NAME`
    pub binding: Option<Slot>,
    /// `(fallback: VALUE)`
    pub fallback: Option<Value>,
    /// `timeout=`
    pub timeout: Option<TimeLimit>,
    /// Whether the source alone shows that it changes something.
    pub is_mutation: bool,
    /// Whether `approved=` or `# Autonomous: true` allows it to.
    pub may_mutate: bool,
    /// The secrets that it names.
    pub secrets: Vec<String>,
}

/// The ops that must pass the gates.
#[derive(Debug)]
pub enum EffectKind {
    /// `$ connector.tool` or `$ tool`
    Call(Call),
    /// `$ json_parse`
    JsonParse(Template),
    /// `execute_skill`
    Child(Child),
    /// `shell`
    Shell(Shell),
    /// `file_read`
    FileRead {
        /// The file.
        path: Template,
        /// `utf8` or `base64`.
        encoding: Option<Template>,
    },
    /// `file_write`
    FileWrite {
        /// The file.
        path: Template,
        /// What it will hold.
        content: Template,
    },
    /// `notify`
    Notify(Notify),
}

/// A call of a connector's tool.
#[derive(Debug)]
pub struct Call {
    /// The connector. In the bare form, the tool's name.
    pub connector: String,
    /// The tool.
    pub tool: String,
    /// `connector.tool`, or `tool` in the bare form.
    pub label: String,
    /// The arguments, with `until=` and `every=` still among them.
    pub arguments: Vec<(String, Argument)>,
    /// What those two mean on a read-only tool, or why they mean nothing. `None` if there is no `until=`.
    pub until: Option<Result<Until, WaitFault>>,
    /// What the call means if it names `clock`, `math` or `state`, and no configured connector has that name.
    pub builtin: Option<Box<BuiltinCall>>,
}

/// A call, as the built-in connector that it names would take it.
#[derive(Debug)]
pub struct BuiltinCall {
    /// The connector.
    pub builtin: Builtin,
    /// Whether the tool changes something.
    pub is_mutation: bool,
    /// The `expr=` of `math.calc`, unless there is a fault.
    pub formula: Option<Formula>,
    /// Why the call can never work.
    pub fault: Option<BuiltinFault>,
}

/// A run of another skill.
#[derive(Debug)]
pub struct Child {
    /// Its name.
    pub name: Template,
    /// `inputs=`, an object.
    pub inputs: Option<Argument>,
    /// Further inputs, which win over those. `attempts=` and `every=` are among them.
    pub arguments: Vec<(String, Template)>,
}

impl Child {
    /// The value of the argument of this name.
    pub fn argument(&self, name: &str) -> Option<&Template> {
        self.arguments.iter().find_map(|(each, value)| (each == name).then_some(value))
    }
}

/// The three forms of `shell`.
#[derive(Debug)]
pub enum Shell {
    /// Split into words, and run without a shell.
    Command(Template),
    /// One word for each element.
    Argv(Vec<Template>),
    /// A script for bash.
    Unsafe(Template),
}

/// The arguments of `notify`.
#[derive(Debug)]
pub struct Notify {
    /// Who is told.
    pub agent: Template,
    /// What they are told; by default, the transcript so far.
    pub message: Option<Template>,
    /// The agent connectors to use; by default, all.
    pub connectors: Option<Vec<String>>,
    /// A label for routing.
    pub event_type: Option<Template>,
    /// An id for the reply.
    pub correlation_id: Option<Template>,
}
