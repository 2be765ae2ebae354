//! What matters when a skill moves a machine.

use std::collections::HashSet;
use std::time::Duration;

use super::composition::named_skill;
use super::connectors::{full_name, qualified};
use super::{Place, Report, Rule, Subject, error, warning};
use crate::diagnostic::quoted;
use crate::lint::Environment;
use crate::lint::subject::{references, sites};
use crate::program::{ValueLimits, bare_argument};
use crate::syntax::{Form, Json, Op, OpKind, Value};
use crate::{Builtin, parse_delay, parse_milliseconds};

pub(super) const RULES: &[Rule] = &[
    error(
        "argument-outside-limits",
        outside_limits,
        "A literal argument that the tool's type or limits refuse.",
    ),
    warning("deadline-above-ceiling", above_ceiling, "A deadline that the operator's ceiling cuts short."),
    warning(
        "deadline-too-short",
        too_short,
        "Sleeps and a stop budget that together use up the deadline or the ceiling.",
    ),
    warning(
        "motion-after-unchecked-child",
        after_unchecked_child,
        "Motion after a child skill whose errors are read only after that motion.",
    ),
];

fn outside_limits(subject: &Subject<'_>, report: &mut Report) {
    let Some(check) = subject.environment.check_argument else { return };
    for (site, call, connector) in qualified(subject) {
        let Some(schema) = connector.limits.get(&call.tool.value) else { continue };
        for argument in &call.arguments {
            let name = &argument.name.value;
            let takes_text = schema["properties"][name]["type"] == "string";
            if let Some(Err(cause)) =
                constant(&argument.value, takes_text).map(|value| check(schema, name, &value))
            {
                let cure = "pass a value that fits; the runtime refuses the call, and never clamps a value";
                report.add(
                    site.at(argument.value.template.span),
                    format!("{}: {cause}", full_name(call)),
                    cure,
                );
            }
        }
    }
}

/// What a tool is sent for a value in which nothing is substituted.
fn constant(value: &Value, takes_text: bool) -> Option<serde_json::Value> {
    let text = value.template.literal()?;
    Some(match value.form {
        Form::Quoted => text.into(),
        _ if takes_text => text.into(),
        _ => bare_argument(text, ValueLimits::default()).ok()?.to_json(),
    })
}

fn above_ceiling(subject: &Subject<'_>, report: &mut Report) {
    let (Some(deadline), Some(ceiling)) = (&subject.header.deadline, subject.environment.ceiling) else {
        return;
    };
    if deadline.value.fixed().is_some_and(|deadline| deadline > ceiling) {
        let message =
            format!("every run ends at the operator's ceiling of {ceiling:?}, before this deadline");
        report.add(
            Place::at(deadline.span),
            message,
            "shorten the deadline, or ask the operator to raise the ceiling",
        );
    }
}

fn too_short(subject: &Subject<'_>, report: &mut Report) {
    let environment = subject.environment;
    let own = subject
        .header
        .deadline
        .as_ref()
        .and_then(|deadline| Some((deadline.value.fixed()?, Place::at(deadline.span))));
    let ceiling = environment.ceiling.map(|ceiling| (ceiling, Place::WHOLE_SKILL));
    let Some((limit, place)) = own.into_iter().chain(ceiling).min_by_key(|(limit, _)| *limit) else { return };
    let order = subject.skill.run_order();
    let sleeps = order
        .iter()
        .map(|target| least_sleep(&target.ops, environment))
        .fold(Duration::ZERO, Duration::saturating_add);
    let budgets = order.iter().flat_map(|target| target.all_ops()).filter_map(|op| arms(op, environment));
    let budget = budgets.max().unwrap_or_default();
    if sleeps.saturating_add(budget) >= limit {
        let message = format!(
            "the run has {limit:?}, but it sleeps for {sleeps:?} and needs {budget:?} to stop, so it is always cut"
        );
        report.add(place, message, "allow more time, or sleep less");
    }
}

/// The time that a block sleeps whichever way it goes, as far as the source shows.
fn least_sleep(block: &[Op], environment: &Environment) -> Duration {
    let of_op = |op: &Op| match &op.kind {
        OpKind::Call(call)
            if environment.builtin(call).is_some_and(|call| call.builtin == Builtin::Clock) =>
        {
            let literal = |name| call.argument(name)?.value.template.literal();
            let time = literal("for").map(parse_delay).or(literal("ms").map(parse_milliseconds))?.ok()?;
            op.timeout.as_ref().map_or(Some(time), |timeout| Some(timeout.value.fixed()?.min(time)))
        }
        OpKind::If { otherwise: Some(_), .. } => {
            op.blocks().into_iter().map(|inner| least_sleep(inner, environment)).min()
        }
        OpKind::Foreach { list: Value { form: Form::Json(Json::List(items)), .. }, body, .. } => {
            Some(least_sleep(body, environment).saturating_mul(items.len().try_into().ok()?))
        }
        _ => None,
    };
    block.iter().filter_map(of_op).fold(Duration::ZERO, Duration::saturating_add)
}

/// The largest stop budget among the actuators that the op, or the child that it names, arms.
fn arms(op: &Op, environment: &Environment) -> Option<Duration> {
    match &op.kind {
        OpKind::Call(call) => environment.arms(call.connector_name(), &call.tool.value),
        OpKind::ExecuteSkill { .. } => {
            let child = environment.skill(named_skill(op)?.0)?;
            child.calls.iter().filter_map(|(connector, tool)| environment.arms(connector, tool)).max()
        }
        _ => None,
    }
}

/// A parent goes on from a child's failure while a later line may still read the errors. If none does, the parent fails
/// at once, and nothing more moves.
fn after_unchecked_child(subject: &Subject<'_>, report: &mut Report) {
    let in_output = subject.skill.template.iter().flat_map(|text| text.references());
    let all = subject.references().map(|(_, reference)| reference).chain(in_output);
    let with_errors_read: HashSet<&str> =
        all.filter(|it| it.path.iter().any(|field| field == "errors")).map(|it| it.root.as_str()).collect();
    // The children since the last finding, by the variable that holds each result.
    let mut unchecked = indexmap::IndexMap::new();
    for site in subject.skill.run_order().into_iter().flat_map(sites).filter(|site| !site.is_in_handler) {
        for reference in references(site.op)
            .into_iter()
            .filter(|found| found.path.first().is_some_and(|field| field == "errors"))
        {
            unchecked.swap_remove(&Some(reference.root.as_str()));
        }
        if let Some((_, child)) = unchecked.last().filter(|_| arms(site.op, subject.environment).is_some()) {
            let cure = "bind the child with `-> R` and guard this with `if not ${R.errors}:`";
            report.add(site.place(), format!("this moves a machine even if the skill {child} failed"), cure);
            unchecked.clear();
        }
        if let (OpKind::ExecuteSkill { name, .. }, None) = (&site.op.kind, &site.op.fallback) {
            let binding = site.op.binding.as_ref().map(|binding| binding.value.as_str());
            if with_errors_read.contains(binding.unwrap_or(&site.target.name.value)) {
                unchecked.insert(binding, quoted(&name.text));
            }
        }
    }
}
