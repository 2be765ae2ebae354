//! `allow`: the commands that a tripped interlock lets through, so that a robot can back away (S16).

use std::time::Instant;

use skillrt_contracts::connector::Args;
use skillrt_lang::expression::Expression;
use skillrt_lang::program::{Value, ValueLimits};
use skillrt_safety::{CommandSpec, InterlockId};

#[derive(Clone)]
pub(crate) struct AllowRule {
    pub(crate) interlock: InterlockId,
    pub(crate) connector: String,
    pub(crate) tool: String,
    pub(crate) condition: Expression,
}

/// Tells the gate which interlocks allow a command. A condition that its arguments do not settle allows nothing.
pub(crate) fn judge(
    rules: &[AllowRule],
    connector: &str,
    tool: &str,
    args: &Args,
    answer_by: Instant,
) -> CommandSpec {
    let applies = |rule: &AllowRule| rule.connector == connector && rule.tool == tool;
    // The tools that have no rule share the number 0. No interlock allows them, so they need not be told apart.
    let Some(first) = rules.iter().position(applies) else { return CommandSpec::new(answer_by) };
    let args = Value::from_json(args.clone().into(), ValueLimits::default());
    let is_met =
        |rule: &&AllowRule| args.as_ref().is_ok_and(|args| rule.condition.holds(args, &[]) == Ok(true));
    let allowed_by =
        rules.iter().filter(|rule| applies(rule)).filter(is_met).map(|rule| rule.interlock).collect();
    CommandSpec { allowed_by, tool: first + 1, ..CommandSpec::new(answer_by) }
}
