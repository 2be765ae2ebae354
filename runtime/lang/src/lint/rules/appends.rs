//! `$append`, and what it appends to.

use std::collections::{HashMap, HashSet};

use super::{Place, Report, Rule, Subject, advice, error};
use crate::diagnostic::quoted;
use crate::lint::subject::{Origin, Site};
use crate::syntax::{FilterKind, Name, Op, OpKind, Value};

pub(super) const RULES: &[Rule] = &[
    error(
        "uninitialized-append",
        uninitialized,
        "`$append` to a variable that gets no first value from an input or an enclosing `$set`.",
    ),
    error(
        "foreach-local-accumulator-target",
        loop_local,
        "`$append` to a variable that is reset each time round the loop.",
    ),
    error("append-to-non-list", to_non_list, "`$append` to a number, a boolean, null or an object."),
    advice("append-structured-to-string", result_to_text, "`$append` of a whole result to text."),
];

/// Where the `$set` that starts the variable of an `$append` stands.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Nowhere,
    /// Only in the same block, which is in a loop.
    InSameTurn,
    InScope,
}

/// Visits each `$append` in `block`. `outer` holds what the blocks around it set.
fn visit_appends<'a>(
    block: &'a [Op],
    outer: &mut Vec<HashSet<&'a str>>,
    in_loop: bool,
    visit: &mut dyn FnMut(&'a Name, Start),
) {
    let set_name = |op: &'a Op| match &op.kind {
        OpKind::Set(name, _) => Some(name.value.as_str()),
        _ => None,
    };
    outer.push(block.iter().filter_map(set_name).collect());
    for op in block {
        if let OpKind::Append(name, _) = &op.kind {
            visit(
                name,
                match outer.iter().position(|names| names.contains(name.value.as_str())) {
                    None => Start::Nowhere,
                    Some(level) if in_loop && level + 1 == outer.len() => Start::InSameTurn,
                    Some(_) => Start::InScope,
                },
            );
        }
        for inner in op.blocks() {
            visit_appends(inner, outer, in_loop || matches!(op.kind, OpKind::Foreach { .. }), visit);
        }
    }
    outer.pop();
}

/// The variables, in the bodies of targets, that are appended to and start at `wanted`.
fn appends_that_start<'a>(subject: &Subject<'a>, wanted: Start) -> Vec<(Place<'a>, &'a str)> {
    let mut found = Vec::new();
    for target in &subject.skill.targets {
        visit_appends(&target.ops, &mut Vec::new(), false, &mut |name, start| {
            found.extend((start == wanted).then(|| (Place::within(target, name.span), name.value.as_str())));
        });
    }
    found
}

fn uninitialized(subject: &Subject<'_>, report: &mut Report) {
    let inputs: HashSet<&str> = subject.header.inputs().map(|name| name.value.as_str()).collect();
    for (place, name) in
        appends_that_start(subject, Start::Nowhere).into_iter().filter(|(_, name)| !inputs.contains(name))
    {
        let cure = "start it with `$set NAME = []` or `\"\"` in this block or one around it, or in `# Vars:`";
        report.add(place, format!("{} has no value to append to", quoted(name)), cure).with("var_name", name);
    }
}

fn loop_local(subject: &Subject<'_>, report: &mut Report) {
    for (place, name) in appends_that_start(subject, Start::InSameTurn) {
        let message = format!("{} starts again on each turn of the loop", quoted(name));
        report.add(place, message, "move its `$set` above the `foreach`").with("var_name", name);
    }
}

/// Each `$append` in the body of a target, with the last literal that its variable is given up to there.
fn appends_to_literals<'a>(subject: &Subject<'a>) -> Vec<(Site<'a>, &'a Name, &'a Value, &'a str)> {
    let defaults =
        subject.header.vars.iter().filter_map(|var| Some((&var.name.value, var.default.as_deref()?)));
    let mut literals: HashMap<_, _> = defaults.collect();
    let mut found = Vec::new();
    for site in subject.sites.iter().filter(|site| !site.is_in_handler) {
        match &site.op.kind {
            OpKind::Set(name, value) => {
                literals.extend(value.template.literal().map(|text| (&name.value, text)))
            }
            OpKind::Append(name, value) => {
                found.extend(literals.get(&name.value).map(|text| (*site, name, value, text.trim())))
            }
            _ => {}
        }
    }
    found
}

fn is_neither_list_nor_text(literal: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    matches!(literal, "true" | "false" | "null")
        || (literal.len() < 64 && literal.strip_prefix('-').unwrap_or(literal).splitn(2, '.').all(is_digits))
        || (literal.starts_with('{') && literal.ends_with('}'))
}

fn to_non_list(subject: &Subject<'_>, report: &mut Report) {
    for (site, name, _, literal) in
        appends_to_literals(subject).into_iter().filter(|found| is_neither_list_nor_text(found.3))
    {
        let message = format!(
            "{} starts as {}, which is neither a list nor text",
            quoted(&name.value),
            quoted(literal)
        );
        report
            .add(site.at(name.span), message, "start it as `[]` or `\"\"`; `$append` does not add numbers")
            .with("var_name", &name.value);
    }
}

fn result_to_text(subject: &Subject<'_>, report: &mut Report) {
    for (site, name, value, literal) in appends_to_literals(subject) {
        let is_text = !literal.starts_with('[') && !is_neither_list_nor_text(literal);
        let whole = value
            .template
            .sole_reference()
            .filter(|found| found.path.is_empty() && !found.has_filter(&FilterKind::Json));
        if let Some(result) = whole
            .filter(|result| is_text && matches!(subject.origin(&result.root), Some(Origin::Dispatch(_))))
        {
            let message = format!(
                "{} may be a list or an object, and {} is text",
                quoted(&result.root),
                quoted(&name.value)
            );
            report.add(site.at(result.span), message, "append one field, or say what is meant with `|json`");
        }
    }
}
