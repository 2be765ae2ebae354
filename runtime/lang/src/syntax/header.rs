//! What the `# Key: value` lines declare.

use std::time::Duration;

use super::{Name, Span, Spanned, Template};

/// The headers of a skill. An absent header leaves its field empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// `# Skill:`
    pub name: Option<Name>,
    /// `# Description:`
    pub description: Option<String>,
    /// `# Tags:`, in lower case and without repeats.
    pub tags: Vec<String>,
    /// `# Type:`
    pub skill_type: SkillType,
    /// `# Status:`. A skill without one is a draft.
    pub status: Option<Spanned<Status>>,
    /// What follows `Approved` on the status line, such as `v3:SIGNATURE`.
    pub approval_token: Option<String>,
    /// `# Autonomous: true`, which authorizes every mutation.
    pub autonomous: bool,
    /// `# Timeout:`, the default limit of one op.
    pub timeout: Option<Spanned<TimeLimit>>,
    /// `# Deadline:`, the limit of the whole run.
    pub deadline: Option<Spanned<TimeLimit>>,
    /// `# Priority:`, 0 by default.
    pub priority: i32,
    /// `# Overlap:`. The default depends on whether the skill can arm an actuator.
    pub overlap: Option<Overlap>,
    /// `# Repeat:`, the time from the end of a clean run to the start of the next.
    pub repeat: Option<Spanned<Duration>>,
    /// `# Revision:`
    pub revision: Option<u64>,
    /// `# Vars:`
    pub vars: Vec<Var>,
    /// `# Returns:`
    pub returns: Vec<Name>,
    /// `# Requires: user-var:KEY -> NAME`
    pub requires: Vec<Requirement>,
    /// `# Requires: secret.NAME`, without the prefix.
    pub secrets: Vec<Name>,
    /// `# Requires: connector_type.feature`
    pub capabilities: Vec<Name>,
    /// `# Triggers:`
    pub triggers: Vec<Trigger>,
    /// `# Output:`
    pub outputs: Vec<Output>,
    /// `# Event-type:`
    pub event_type: Option<Name>,
    /// `# Templates:`
    pub templates: Vec<Name>,
    /// The comments that have the shape of a header.
    pub remarks: Vec<Remark>,
}

/// A `# Key: value` line whose key is no header.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// What stands before the colon.
    pub key: Name,
    /// What follows it.
    pub value: String,
}

impl Header {
    /// The variables of `# Vars:`, then those of `# Requires:`.
    pub fn inputs(&self) -> impl Iterator<Item = &Name> {
        self.vars.iter().map(|var| &var.name).chain(self.requires.iter().map(|lookup| &lookup.name))
    }

    /// The declared status, or `Draft`.
    pub fn status(&self) -> Status {
        self.status.as_ref().map_or(Status::Draft, |status| status.value)
    }
}

/// Whether a skill is run or inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SkillType {
    /// It has ops to run.
    #[default]
    Procedural,
    /// Its text is pasted into other skills by `inline`.
    Data,
}

/// Where a skill is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Being written. Its triggers do not fire.
    Draft,
    /// Cleared to run.
    Approved,
    /// Never runs.
    Disabled,
}

/// What a trigger does while the same skill still runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// The new run is dropped, and that is recorded.
    Skip,
    /// The new run waits for the old one.
    Queue,
    /// The old run is cancelled.
    Restart,
    /// Both run.
    Parallel,
}

/// A deadline, timeout or interval.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeLimit {
    /// Written out. Never zero.
    Fixed(Duration),
    /// Holds references: render it, then give it to [`parse_duration`](crate::parse_duration).
    Computed(Template),
}

impl TimeLimit {
    /// The duration, where it is known before the run.
    pub fn fixed(&self) -> Option<Duration> {
        match self {
            Self::Fixed(duration) => Some(*duration),
            Self::Computed(_) => None,
        }
    }
}

/// One input.
#[derive(Clone, Debug, PartialEq)]
pub struct Var {
    /// The variable.
    pub name: Name,
    /// The default, less its quotes; `[a, b]` stands for a list. Without one the input is required.
    pub default: Option<String>,
}

/// A variable that is looked up before the run, unless the caller supplies it.
#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    /// Where to look.
    pub scope: VarScope,
    /// What to look for.
    pub key: String,
    /// The variable to bind.
    pub name: Name,
    /// The value if nothing is found.
    pub fallback: Option<String>,
}

/// The namespace of a [`Requirement`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VarScope {
    /// `user-var:`
    User,
    /// `system-var:`
    System,
}

impl VarScope {
    /// The scope as it is written.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user-var",
            Self::System => "system-var",
        }
    }
}

/// Something that fires the skill.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// Its kind.
    pub source: TriggerSource,
    /// The cron expression or the event's name, as written.
    pub name: Name,
}

/// The kind of a [`Trigger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriggerSource {
    /// The clock.
    Cron,
    /// A named event.
    Event,
}

impl TriggerSource {
    /// The source as it is written.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cron => "cron",
            Self::Event => "event",
        }
    }
}

/// Where the output goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// The channel.
    pub kind: OutputKind,
    /// The agent or the path. `text` and `none` have none; the other kinds always have one.
    pub target: Option<Template>,
    /// The whole declaration.
    pub span: Span,
}

/// The channel of an [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// Returned to the caller.
    Text,
    /// Delivered to an agent as context.
    Agent,
    /// Delivered to an agent as a playbook.
    Template,
    /// Labelled with a path.
    File,
    /// Nowhere.
    None,
}

impl OutputKind {
    /// The kind as it is written.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Agent => "agent",
            Self::Template => "template",
            Self::File => "file",
            Self::None => "none",
        }
    }

    /// Whether an agent receives the output.
    pub fn is_for_agent(self) -> bool {
        matches!(self, Self::Agent | Self::Template)
    }
}
