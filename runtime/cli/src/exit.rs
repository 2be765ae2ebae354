//! How a command ends.

use std::fmt::Display;
use std::process::ExitCode;

use skillrt_host::StartError;
use skillrt_host::contracts::store::StoreError;
use skillrt_host::fronts::control::ControlError;
use skillrt_host::home::settings::ConfigError;
use skillrt_host::skills::approval::KeyError;
use skillrt_host::skills::install::InstallError;
use skillrt_host::store::StateError;

use crate::context::Context;
use crate::output;

/// The reference's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    /// The command did its work and the answer is no: a refusal, a finding, a run that was not clean.
    Failed = 1,
    Unexpected = 2,
    Usage = 64,
    NotFound = 66,
    /// Not the reference's: a robot of the fleet, or its broker, did not answer.
    Unanswered = 69,
}

impl Exit {
    pub(crate) fn success_if(succeeded: bool) -> Self {
        if succeeded { Self::Success } else { Self::Failed }
    }

    /// Ends the command with this code, and says why.
    pub(crate) fn because(self, message: impl Display) -> Failure {
        Failure { exit: self, message: message.to_string() }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub(crate) type Outcome = Result<Exit, Failure>;

/// An error for the user. `?` makes one of any error: a missing skill or key exits with 66, a bad setting
/// or a refusal with 1, and the rest with 2.
#[derive(Debug)]
pub(crate) struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn report(self, context: &Context) -> Exit {
        output::error(&self.message);
        if context.json {
            output::json(&serde_json::json!({ "error": self.message }));
        }
        self.exit
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let is_missing = matches!(error.downcast_ref(), Some(StoreError::NoSuchSkill(_)))
            || matches!(error.downcast_ref(), Some(KeyError::Missing { .. }));
        let is_refusal = error.is::<ConfigError>()
            || error.is::<InstallError>()
            || error.is::<KeyError>()
            || error.downcast_ref().is_some_and(|error| !matches!(error, StateError::Storage(_)))
            || matches!(error.downcast_ref(), Some(StoreError::Refused(_)))
            || matches!(error.downcast_ref(), Some(StartError::Config(_)))
            || matches!(error.downcast_ref(), Some(ControlError::Refused(_)));
        let exit = match (is_missing, is_refusal) {
            (true, _) => Exit::NotFound,
            (_, true) => Exit::Failed,
            _ => Exit::Unexpected,
        };
        exit.because(format!("{error:#}"))
    }
}
