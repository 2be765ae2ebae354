//! `execute_skill(attempts=, every=)`: when a child that has failed is run again.

use std::time::Duration;

use skillrt_contracts::run::Retry;
use skillrt_lang::program::{Child, Program};
use skillrt_lang::{parse_attempts, parse_delay};
use skillrt_safety::StopReason;

use crate::frame::Frame;
use crate::halt::{Failure, Halt, OP_ERROR};
use crate::op_log::abridged;

/// A run lists only its first retries, so that a loop around them cannot fill its memory.
const MAX_RECORDED_RETRIES: usize = 100;

/// How often a child may be run, and how long to wait after a failure.
#[derive(Clone, Copy)]
pub(super) struct RetryPolicy {
    pub(super) attempts: u32,
    every: Duration,
}

impl Frame<'_, '_> {
    /// An argument that `program` declares as an input is only that input.
    pub(super) fn retry_policy(&mut self, child: &Child, program: &Program) -> Result<RetryPolicy, Halt> {
        let option = |name: &str| child.argument(name).filter(|_| !program.has_input(name));
        let invalid = |message: String| Failure::new(OP_ERROR, message).refused();
        let Some(attempts) = self.optional_text(option("attempts"))? else {
            return Ok(RetryPolicy { attempts: 1, every: Duration::ZERO });
        };
        let every =
            self.optional_text(option("every"))?.map_or(Ok(Duration::ZERO), |every| parse_delay(&every));
        Ok(RetryPolicy {
            attempts: parse_attempts(&attempts).map_err(|error| invalid(error.to_string()))?,
            every: every.map_err(|error| invalid(format!("`every=`: {error}")))?,
        })
    }

    /// Stops what is moving (S15), records the failed `attempt`, and waits until the next is due.
    pub(super) async fn prepare_retry(
        &mut self,
        skill: &str,
        attempt: u32,
        RetryPolicy { attempts, every }: RetryPolicy,
        cause: &str,
        stop_reason: StopReason,
    ) -> Result<(), Halt> {
        self.session.stop_motion(stop_reason).await?;
        if self.session.retries.len() < MAX_RECORDED_RETRIES {
            let (skill, reason) = (skill.to_owned(), abridged(cause).to_string());
            self.session.retries.push(Retry { skill, attempt, attempts, reason });
        }
        self.sleep_for("execute_skill", every, None).await
    }
}
