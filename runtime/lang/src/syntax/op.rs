//! The statements of a target.

use super::{BuiltinCall, Condition, Name, Poll, Span, Spanned, Template, TimeLimit, Value, WaitFault};
use crate::expression::Expression;

/// One statement, with the trailers and arguments that every op may have.
#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    /// What it does.
    pub kind: OpKind,
    /// `-> NAME`
    pub binding: Option<Name>,
    /// `(fallback: VALUE)`
    pub fallback: Option<Value>,
    /// Whether it carries an `approved=` that is not empty.
    pub approved: bool,
    /// `timeout=`
    pub timeout: Option<Spanned<TimeLimit>>,
    /// What a trace shows of the op, with nothing substituted.
    pub body: String,
    /// The statement, less any block beneath it.
    pub span: Span,
}

/// The kinds of statement.
#[derive(Clone, Debug, PartialEq)]
pub enum OpKind {
    /// `$set NAME = VALUE`
    Set(Name, Value),
    /// `$append NAME VALUE`
    Append(Name, Value),
    /// `emit(text=...)`
    Emit(Template),
    /// `? TEXT`, which emits `Reason: TEXT`. Deprecated.
    Reason(Template),
    /// `if`, with its `elif` and `else` parts.
    If {
        /// The `if` and each `elif`.
        branches: Vec<Branch>,
        /// The `else:` block.
        otherwise: Option<Vec<Op>>,
    },
    /// `foreach ITEM in LIST:`
    Foreach {
        /// The loop's variable.
        item: Name,
        /// What to go through.
        list: Value,
        /// The block.
        body: Vec<Op>,
    },
    /// `$ connector.tool k=v` or `$ tool k=v`, except the two below.
    Call(Call),
    /// `$ json_parse TEXT`. Quotes are part of the text.
    JsonParse(Template),
    /// `execute_skill(name=...)` or `$ execute_skill name=...`
    ExecuteSkill {
        /// The child.
        name: Template,
        /// `inputs=`
        inputs: Option<Value>,
        /// Every other argument; each is an input too.
        arguments: Vec<Kwarg>,
    },
    /// `inline(skill=...)`
    Inline(Name),
    /// `shell(...)`
    Shell(Shell),
    /// `file_read(path=..., encoding=...)`
    FileRead {
        /// The file.
        path: Template,
        /// `utf8` or `base64`, unless the author erred.
        encoding: Option<Template>,
    },
    /// `file_write(path=..., content=...)`
    FileWrite {
        /// The file.
        path: Template,
        /// What it will hold.
        content: Template,
    },
    /// `notify(agent=...)`
    Notify(Box<Notify>),
}

/// A condition and the block that it guards.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    /// The condition.
    pub condition: Condition,
    /// The condition as written.
    pub text: String,
    /// The block.
    pub body: Vec<Op>,
}

/// A call of a connector's tool.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The name before the dot.
    pub connector: Option<Name>,
    /// The tool. In the bare form it also names the connector.
    pub tool: Name,
    /// The arguments, without `timeout=` and `approved=`. No two share a name.
    ///
    /// `until=` and `every=` stay here, because a tool that is not read-only may have such arguments.
    pub arguments: Vec<Kwarg>,
    /// What `until=` and `every=` mean on a read-only tool, where both can be read.
    pub poll: Option<Box<Poll>>,
    /// Why they cannot, if there is an `until=`.
    pub poll_fault: Option<Box<WaitFault>>,
    /// Words that are not `name=value`. They are not sent.
    pub strays: Vec<Template>,
    /// What the call means if it names `clock`, `math` or `state`, and no configured connector has that name.
    pub builtin: Option<Box<BuiltinCall>>,
}

/// `name=value`
#[derive(Clone, Debug, PartialEq)]
pub struct Kwarg {
    /// The name.
    pub name: Name,
    /// The value.
    pub value: Value,
}

/// The three forms of `shell`.
#[derive(Clone, Debug, PartialEq)]
pub enum Shell {
    /// `command=`: split into words after substitution, and run without a shell.
    Command(Template),
    /// `argv=`: one word for each element. Never empty.
    Argv(Vec<Template>),
    /// `command=` with `unsafe=true`, for bash. `$$(` and `$${` are already literal text, and so is a
    /// `$(word)` that names none of the skill's variables.
    Unsafe(Template),
}

/// The arguments of `notify`.
#[derive(Clone, Debug, PartialEq)]
pub struct Notify {
    /// Who is told.
    pub agent: Template,
    /// What they are told; by default, what has been emitted so far.
    pub message: Option<Template>,
    /// The agent connectors to use; by default, all.
    pub connectors: Option<Vec<String>>,
    /// A label for routing.
    pub event_type: Option<Template>,
    /// An id for the reply.
    pub correlation_id: Option<Template>,
}

/// A tool with one of these words in its name, between underscores, changes something.
const MUTATING_WORDS: [&str; 27] = [
    "archive",
    "clear",
    "consolidate",
    "create",
    "delete",
    "deploy",
    "destroy",
    "drop",
    "expire",
    "finalize",
    "insert",
    "move",
    "overwrite",
    "patch",
    "prune",
    "purge",
    "put",
    "remove",
    "rename",
    "reset",
    "rotate",
    "set",
    "truncate",
    "update",
    "upsert",
    "wipe",
    "write",
];

impl OpKind {
    /// What traces and diagrams call this kind of op.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Set(..) => "$set",
            Self::Append(..) => "$append",
            Self::Emit(_) => "emit",
            Self::Reason(_) => "?",
            Self::If { .. } => "if",
            Self::Foreach { .. } => "foreach",
            Self::Call(_) | Self::JsonParse(_) | Self::ExecuteSkill { .. } => "$",
            Self::Inline(_) => "inline",
            Self::Shell(_) => "shell",
            Self::FileRead { .. } => "file_read",
            Self::FileWrite { .. } => "file_write",
            Self::Notify(_) => "notify",
        }
    }
}

impl Op {
    /// The blocks directly beneath this op, in source order.
    pub fn blocks(&self) -> Vec<&[Op]> {
        match &self.kind {
            OpKind::If { branches, otherwise } => {
                branches.iter().map(|branch| &branch.body).chain(otherwise).map(Vec::as_slice).collect()
            }
            OpKind::Foreach { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    pub(crate) fn blocks_mut(&mut self) -> Vec<&mut Vec<Op>> {
        match &mut self.kind {
            OpKind::If { branches, otherwise } => {
                branches.iter_mut().map(|branch| &mut branch.body).chain(otherwise).collect()
            }
            OpKind::Foreach { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    /// Whether the source alone shows that the op needs `approved=` or `# Autonomous: true`. What a
    /// connector says of its tools comes on top of this.
    pub fn is_mutation(&self) -> bool {
        match &self.kind {
            OpKind::Call(call) => call.tool.value.split('_').any(|word| MUTATING_WORDS.contains(&word)),
            OpKind::FileWrite { .. } | OpKind::Shell(Shell::Unsafe(_)) => true,
            _ => false,
        }
    }
}

impl Call {
    /// The connector that answers the call. For a bare tool it is the one with the tool's name, and no other.
    pub fn connector_name(&self) -> &str {
        &self.connector.as_ref().unwrap_or(&self.tool).value
    }

    /// The condition of its `until=`, if it has one, or why that is no wait.
    pub fn condition(&self) -> Option<Result<&Expression, &WaitFault>> {
        self.poll.as_ref().map(|poll| Ok(&poll.condition)).or(self.poll_fault.as_deref().map(Err))
    }

    /// The argument of this name.
    pub fn argument(&self, name: &str) -> Option<&Kwarg> {
        self.arguments.iter().find(|argument| argument.name.value == name)
    }
}
