//! Whether a call can reach its tool, and may.

use super::{Report, Rule, Subject, advice, error, names, warning};
use crate::diagnostic::{listed, quoted};
use crate::lint::Connector;
use crate::lint::subject::{Site, is_dispatch};
use crate::parser::is_name;
use crate::syntax::{Call, Op, OpKind, Shell, Template};
use crate::{Builtin, Severity};

pub(super) const RULES: &[Rule] = &[
    error("unknown-connector", unknown_connector, "A connector that is not configured."),
    error("unknown-connector-class", unknown_class, "A connector whose entry has an unknown class."),
    error(
        "unwired-primary-connector",
        unwired,
        "A `$ tool` with no connector name, which nothing provides. Only advice if it has a fallback.",
    ),
    error("connector-as-tool", missing_dot, "`$ connector tool`, with a space for the dot."),
    error("disallowed-tool", disallowed, "A tool outside the connector's `allowed_tools`."),
    error("unknown-tool-on-connector", unknown_tool, "A tool that the connector does not have."),
    warning(
        "unconfirmed-mutation",
        unconfirmed,
        "An op that changes or moves something, with no `approved=` or `# Autonomous: true`.",
    ),
    advice("unverified-qualified-tool", unverified, "A tool that the connector has not described."),
    advice("unbounded-no-deadline", unbounded, "A call with no timeout, deadline or ceiling."),
];

/// The calls of the form `connector.tool` whose connector is known.
pub(super) fn qualified<'a>(
    subject: &Subject<'a>,
) -> impl Iterator<Item = (Site<'a>, &'a Call, &'a Connector)> {
    let environment = subject.environment;
    subject.calls().filter_map(|(site, call)| {
        Some((site, call, environment.connector(&call.connector.as_ref()?.value)?))
    })
}

pub(super) fn full_name(call: &Call) -> String {
    let connector = call.connector.as_ref().map(|name| format!("{}.", name.value));
    quoted(&(connector.unwrap_or_default() + &call.tool.value))
}

fn unknown_connector(subject: &Subject<'_>, report: &mut Report) {
    let Some(connectors) = &subject.environment.connectors else { return };
    let cure =
        format!("add it to connectors.json; the connectors here are {}", listed(names(connectors.keys())));
    for (site, call) in subject.calls().filter(|(_, call)| call.builtin.is_none()) {
        let Some(name) = call.connector.as_ref().filter(|name| !connectors.contains_key(&name.value)) else {
            continue;
        };
        report
            .add_once(site.at(name.span), format!("there is no connector {}", quoted(&name.value)), &cure)
            .suggest(&name.value, names(connectors.keys()).chain(Builtin::ALL.map(Builtin::name)))
            .with("referenced_connector", &name.value);
    }
}

fn unknown_class(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls() {
        if let Some(class) = subject.environment.unknown_classes.get(call.connector_name()) {
            let message =
                format!("{} has the unknown class {}", quoted(call.connector_name()), quoted(class));
            report.add_once(site.place(), message, "correct its `class` in connectors.json");
        }
    }
}

fn unwired(subject: &Subject<'_>, report: &mut Report) {
    let Some(connectors) = &subject.environment.connectors else { return };
    let is_unwired = |call: &Call| call.connector.is_none() && !connectors.contains_key(&call.tool.value);
    let mut calls: Vec<_> = subject.calls().filter(|(_, call)| is_unwired(call)).collect();
    // One call without a fallback makes it an error, so those speak first.
    calls.sort_by_key(|(site, _)| site.op.fallback.is_some());
    for (site, call) in calls {
        let cure = "name its connector, as in `$ connector.tool`, or configure one for it in connectors.json";
        report
            .add_once(site.at(call.tool.span), format!("nothing answers {}", full_name(call)), cure)
            .soften_if(site.op.fallback.is_some(), Severity::Info)
            .with("tool", &call.tool.value);
    }
}

/// The word after a bare connector's name, where it was meant as the tool.
pub(super) fn detached_tool<'a>(subject: &Subject<'_>, call: &'a Call) -> Option<&'a Template> {
    let word = call.strays.first().filter(|word| is_name(&word.text.replace('-', "_")))?;
    (call.connector.is_none() && subject.environment.connector(&call.tool.value).is_some()).then_some(word)
}

fn missing_dot(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls() {
        if let Some(tool) = detached_tool(subject, call) {
            let cure = format!("write {}", quoted(&format!("$ {}.{}", call.tool.value, tool.text)));
            report.add_once(
                site.at(call.tool.span),
                format!("{} is a connector, not a tool", full_name(call)),
                cure,
            );
        }
    }
}

fn disallowed(subject: &Subject<'_>, report: &mut Report) {
    for (site, call, connector) in
        qualified(subject).filter(|(_, call, connector)| !connector.allows(&call.tool.value))
    {
        let allowed = listed(names(connector.allowed_tools.iter().flatten()));
        let cure = format!("ask the operator to add it to `allowed_tools`, which has {allowed}");
        report.add_once(site.at(call.tool.span), format!("{} is not allowed", full_name(call)), cure);
    }
}

fn is_described(call: &Call, connector: &Connector) -> bool {
    connector.is_stop(&call.tool.value) || connector.tools.contains_key(&call.tool.value)
}

fn unknown_tool(subject: &Subject<'_>, report: &mut Report) {
    for (site, call, connector) in qualified(subject).filter(|(_, _, connector)| connector.has_fixed_tools) {
        if connector.allows(&call.tool.value) && !is_described(call, connector) {
            let cure = format!("its tools are {}", listed(names(connector.tools.keys())));
            report
                .add_once(site.at(call.tool.span), format!("there is no tool {}", full_name(call)), cure)
                .suggest(&call.tool.value, names(connector.tools.keys()));
        }
    }
}

fn unverified(subject: &Subject<'_>, report: &mut Report) {
    // Lint opens no port, so this would be said of every call to a device that announces its tools.
    let is_unopened = |connector: &Connector| connector.stop_budget.is_some() && connector.tools.is_empty();
    for (site, call, connector) in
        qualified(subject).filter(|(_, _, connector)| !connector.has_fixed_tools && !is_unopened(connector))
    {
        if !(connector.allows(&call.tool.value) && is_described(call, connector)) {
            let message = format!("{} cannot be checked before it runs", full_name(call));
            report.add_once(
                site.at(call.tool.span),
                message,
                "make sure that the connector has this tool, and these arguments",
            );
        }
    }
}

/// What an op does that needs authorization. An actuator's tools are judged by what it says of them.
fn mutation(subject: &Subject<'_>, op: &Op) -> Option<String> {
    match &op.kind {
        OpKind::Call(call)
            if let Some(connector) = subject.environment.connector(call.connector_name())
                && connector.stop_budget.is_some() =>
        {
            let moves = connector.tools.get(&call.tool.value).is_some_and(|tool| !tool.read_only);
            (moves && !connector.is_stop(&call.tool.value))
                .then(|| format!("{} moves a machine", full_name(call)))
        }
        OpKind::Call(call) if let Some(builtin) = subject.environment.builtin(call) => {
            builtin.is_mutation.then(|| format!("{} changes the robot's state", full_name(call)))
        }
        // The rule for unsafe commands says this of them.
        OpKind::Shell(Shell::Unsafe(_)) => None,
        _ => op.is_mutation().then(|| "this op changes something".to_owned()),
    }
}

fn unconfirmed(subject: &Subject<'_>, report: &mut Report) {
    for site in subject.sites.iter().filter(|site| !site.op.approved && !subject.header.autonomous) {
        if let Some(effect) = mutation(subject, site.op) {
            let cure = "add `approved=\"why\"` to it, or `# Autonomous: true` to the skill";
            report.add(site.place(), format!("{effect}, and is not authorized"), cure);
        }
    }
}

fn unbounded(subject: &Subject<'_>, report: &mut Report) {
    if subject.header.deadline.is_some()
        || subject.header.timeout.is_some()
        || subject.environment.ceiling.is_some()
    {
        return;
    }
    let can_wait = |site: &&Site<'_>| match &site.op.kind {
        OpKind::Call(call) if let Some(builtin) = subject.environment.builtin(call) => {
            builtin.builtin != Builtin::Math
        }
        kind => is_dispatch(site.op) || matches!(kind, OpKind::Shell(_) | OpKind::Notify(_)),
    };
    if let Some(site) = subject.sites.iter().filter(can_wait).find(|site| site.op.timeout.is_none()) {
        let cure = "give it `timeout=`, or give the skill `# Timeout:` or `# Deadline:`";
        report.add(site.place(), "the skill sets no limit on how long this may take", cure);
    }
}
