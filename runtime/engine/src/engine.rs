//! The engine, what it is made from, and what goes into and comes out of a run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use skillrt_contracts::connector::Connector;
use skillrt_contracts::memory::{Account, Budget, Claim};
use skillrt_contracts::run::{InterlockTrip, RunResult, SafetyStop, TraceOp, Trigger, WaitReadings};
use skillrt_lang::program::ValueLimits;
use skillrt_safety::Run;

use crate::{Environment, Registry, Skill, SkillSource, exit};

/// Runs skills. It keeps nothing between runs, and any number may be under way at once.
pub struct Engine {
    setup: Setup,
    memory: Budget,
}

impl Engine {
    /// An engine that works by `setup`.
    pub fn new(setup: Setup) -> Self {
        Self { setup, memory: Budget::default() }
    }

    /// Limits the memory of all its runs together, and of the outcomes that have not been dropped yet.
    pub fn with_total_bytes(self, limit: usize) -> Self {
        Self { memory: Budget::new(limit), ..self }
    }

    /// That memory, for what waits to become a run.
    pub fn memory(&self) -> &Budget {
        &self.memory
    }

    /// Runs a skill to its end. The ceiling and `# Deadline:` count from this call, so open links first.
    ///
    /// `run` must be fresh, and needs no deadline of its own. To end a run early, cancel it through
    /// [`Safety`](skillrt_safety::Safety), which still gives an outcome. If this future is dropped instead,
    /// the machine stops when `run` is.
    pub async fn run(&self, request: RunRequest, run: &Run) -> Outcome {
        let claim = if self.setup.may_command_device(&request) { Claim::Motion } else { Claim::Ordinary };
        let account = self.memory.account(claim);
        account.scope(std::pin::pin!(exit::run_to_end(&self.setup, &request, run, account.clone()))).await
    }
}

/// All that an [`Engine`] is made from. The default can compute, and reach nothing.
pub struct Setup {
    /// What the operator allows.
    pub policy: Policy,
    /// How much a run may hold.
    pub limits: Limits,
    /// The secrets, and what `shell` children inherit.
    pub environment: Environment,
    /// What `$` ops and deliveries reach.
    pub connectors: Registry,
    /// Where `execute_skill` finds children.
    pub skills: Arc<dyn SkillSource>,
    /// Sees each result of a `$ connector.tool`, with secrets masked.
    pub observer: Option<Observer>,
    /// For testing skills: takes `shell`, `file_read` and `file_write` as its tools, so that no program is started
    /// and no file opened.
    pub stand_in: Option<Arc<dyn Connector>>,
}

impl Setup {
    pub(crate) fn may_command_device(&self, request: &RunRequest) -> bool {
        request.skill.authority.arm && self.connectors.has_device()
    }
}

/// Takes the names of a connector and a tool, and the tool's result. It must not block.
pub type Observer = Box<dyn Fn(&str, &str, &Value) + Send + Sync>;

impl Default for Setup {
    fn default() -> Self {
        Self {
            policy: Policy::default(),
            limits: Limits::default(),
            environment: Environment::default(),
            connectors: Registry::default(),
            skills: Arc::new(BTreeMap::new()),
            observer: None,
            stand_in: None,
        }
    }
}

/// What the operator allows. No skill can loosen any of it.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The programs that `shell` may start, spelt as a skill must spell them.
    pub shell_allowlist: Vec<String>,
    /// Whether `unsafe=true` may run. It also needs `bash` on the allowlist.
    pub unsafe_shell: bool,
    /// The directories that file ops may reach into.
    pub fs_allowlist: Vec<PathBuf>,
    /// Files and directories that file ops never reach, whatever the allowlist says (S13).
    pub protected_paths: Vec<PathBuf>,
    /// The longest that any run may take. With an actuator registered, nothing runs without it.
    pub ceiling: Option<Duration>,
    /// The limit of an op that has no `timeout=`, in a skill with no `# Timeout:`.
    pub op_timeout: Duration,
    /// The most skills in a chain of `execute_skill`, the root included. It is [`Self::DEEPEST`] at most.
    pub max_recursion_depth: usize,
}

impl Policy {
    /// Each child nests futures, whose polling takes stack. This many fit in a thread's.
    pub const DEEPEST: usize = 40;
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            shell_allowlist: Vec::new(),
            unsafe_shell: false,
            fs_allowlist: Vec::new(),
            protected_paths: Vec::new(),
            ceiling: None,
            op_timeout: Duration::from_secs(300),
            max_recursion_depth: 10,
        }
    }
}

/// How much a run may hold.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of one value.
    pub value_bytes: usize,
    /// The size of all the variables, emissions and fallback records of a run and its children.
    pub run_bytes: usize,
    /// The depth of lists and objects.
    pub nesting: usize,
    /// How many ops an [`Outcome`] lists: the first half of this and the last.
    pub trace_ops: usize,
}

impl Limits {
    pub(crate) fn of_a_value(self) -> ValueLimits {
        ValueLimits { bytes: self.value_bytes, nesting: self.nesting }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let value = ValueLimits::default();
        Self { value_bytes: value.bytes, run_bytes: 64 << 20, nesting: value.nesting, trace_ops: 1000 }
    }
}

/// One run to make.
#[derive(Clone, Debug)]
pub struct RunRequest {
    /// The root skill.
    pub skill: Skill,
    /// Values for its `# Vars:` and `# Requires:`. Other names are ignored. Text like `[a, b]` is a list.
    pub inputs: Map<String, Value>,
    /// Variables to bind in the root skill, declared or not. These win over the engine's own ambient values.
    pub ambient: Map<String, Value>,
    /// What started the run. `cron` and `event` show in `${TRIGGER_TYPE}`; any other source shows as `inline`.
    pub trigger: Option<Trigger>,
    /// The agent that asked for the run.
    pub caller: Option<String>,
    /// A ceiling for this run alone. It can only tighten [`Policy::ceiling`].
    pub ceiling: Option<Duration>,
    /// Preview: say what each op would do, and touch nothing.
    pub mechanical: bool,
    /// Whether the run and its children may change [the state](Registry::add_state). Clear it for source that the
    /// operator has not approved (S13).
    pub may_write_state: bool,
    /// Where this run finds its children, in place of [`Setup::skills`].
    pub skills: Option<Arc<dyn SkillSource>>,
    /// For a host that has a faster thread for urgent runs.
    pub urgency: Option<crate::Urgency>,
}

impl RunRequest {
    /// A real run of `skill`, with no inputs and no trigger.
    pub fn new(skill: Skill) -> Self {
        Self {
            skill,
            inputs: Map::new(),
            ambient: Map::new(),
            trigger: None,
            caller: None,
            ceiling: None,
            mechanical: false,
            may_write_state: true,
            skills: None,
            urgency: None,
        }
    }
}

/// What came of a run: the result for its caller, and the rest for its trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The result.
    pub result: RunResult,
    /// The ops, in the order in which they ended. A child's ops have the target `SKILL/TARGET`.
    pub ops: Vec<TraceOp>,
    /// How many more ran between the first half of those and the second.
    pub ops_omitted: u64,
    /// The result's `safety_stops`, with their timelines.
    pub stops: Vec<SafetyStop>,
    /// The trips that suspended or ended the run, oldest first.
    pub interlock_trips: Vec<InterlockTrip>,
    /// What the last waits read, against their bounds.
    pub wait_readings: Vec<WaitReadings>,
    /// Whether a command was sent to an actuator.
    pub armed: bool,
    /// The Unix time, in milliseconds, at which the run's clock started.
    pub started_at_ms: u64,
    /// How long it ran, its stops included.
    pub duration: Duration,
    /// The root skill's deadline or the ceiling, whichever was shorter.
    pub time_limit: Option<Duration>,
    /// Counts the result against the engine's total. Keep it for as long as the result.
    pub memory: Account,
}
