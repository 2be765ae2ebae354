//! The ways in which an op can end without a result, sorted by what may catch them.

use skillrt_contracts::run::RunError;
use skillrt_lang::program::EvalError;
use skillrt_safety::StopReason;

/// The class of an error that has no more particular one.
pub(crate) const OP_ERROR: &str = "OpError";
/// The class of an error that names one of the engine's limits.
pub(crate) const LIMIT_EXCEEDED: &str = "LimitExceededError";
pub(crate) const MISSING_SKILL: &str = "MissingSkillReferenceError";
pub(crate) const SHELL_NOT_ALLOWED: &str = "ShellBinaryNotAllowedError";
pub(crate) const TIMEOUT: &str = "OpTimeoutError";

#[derive(Debug)]
pub(crate) enum Halt {
    /// The op was tried, and failed. Its `(fallback:)` catches this, or else its target's `else:`.
    Failed(Box<Failure>),
    /// The op was not tried: it is not allowed, or its arguments have no value. Only `else:` catches this.
    Refused(Box<Failure>),
    /// The `timeout=` of an enclosing `execute_skill` has passed. Nothing in the child catches this.
    Abandoned,
    /// The run has been cut. Nothing catches this.
    Cut,
}

impl Halt {
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) | Self::Refused(failure) => Some(failure),
            Self::Abandoned | Self::Cut => None,
        }
    }

    /// The reason given for the stops that it causes.
    pub(crate) fn stop_reason(&self) -> StopReason {
        let timed_out = self.failure().is_none_or(|failure| failure.class == TIMEOUT);
        if timed_out { StopReason::Timeout } else { StopReason::Error }
    }

    /// Makes a refusal something that a fallback catches, for what goes wrong once an op has been tried.
    pub(crate) fn tried(self) -> Self {
        match self {
            Self::Refused(failure) => Self::Failed(failure),
            other => other,
        }
    }

    /// Names the kind of the op that halted, unless that is known.
    pub(crate) fn in_op(mut self, kind: &'static str) -> Self {
        if let Self::Failed(failure) | Self::Refused(failure) = &mut self {
            failure.op_kind.get_or_insert(kind);
        }
        self
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) class: &'static str,
    pub(crate) message: String,
    remediation: Option<String>,
    op_kind: Option<&'static str>,
}

impl Failure {
    pub(crate) fn new(class: &'static str, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), remediation: None, op_kind: None }
    }

    pub(crate) fn cure(self, remediation: impl Into<String>) -> Self {
        Self { remediation: Some(remediation.into()), ..self }
    }

    pub(crate) fn failed(self) -> Halt {
        Halt::Failed(Box::new(self))
    }

    pub(crate) fn refused(self) -> Halt {
        Halt::Refused(Box::new(self))
    }

    /// The record for a result. `op_kind` overrides the kind of the op that failed.
    pub(crate) fn record(&self, target: &str, op_kind: Option<&str>) -> RunError {
        let op_kind = op_kind.or(self.op_kind).unwrap_or("?");
        let remediation = self.remediation.clone();
        RunError { remediation, ..RunError::new(target, op_kind, self.class, &self.message) }
    }
}

impl From<EvalError> for Halt {
    fn from(error: EvalError) -> Self {
        let failure = |class| Failure::new(class, error.to_string());
        let failure = match error {
            EvalError::Interrupted => return Self::Cut,
            // Programs know this error by the op kind `?`, whichever op it is in.
            EvalError::Unresolved(_) => Failure { op_kind: Some("?"), ..failure("UnresolvedVariableError") }
                .cure("Bind it before this point, or give it a default with `|fallback:\"...\"`."),
            EvalError::Mismatch(_) => failure("TypeMismatchError"),
            EvalError::Invalid(_) => failure("Error"),
            EvalError::TooLarge(_) => {
                failure(LIMIT_EXCEEDED).cure("Handle less at once, or raise `maxValueBytes`.")
            }
            EvalError::OutOfMemory(_) => failure(LIMIT_EXCEEDED)
                .cure("Run it again when fewer large runs are under way, or raise `maxTotalRunBytes`."),
            EvalError::TooDeep(_) => {
                failure(LIMIT_EXCEEDED).cure("Flatten the data, or raise `maxNestingDepth`.")
            }
        };
        failure.refused()
    }
}
