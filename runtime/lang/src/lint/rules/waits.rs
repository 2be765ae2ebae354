//! `until=` and `every=`.

use super::composition::named_skill;
use super::connectors::full_name;
use super::{Report, Rule, Subject, error, warning};
use crate::Severity;
use crate::diagnostic::quoted;
use crate::lint::Environment;
use crate::syntax::{Call, WaitFault, WaitedTool};

pub(super) const RULES: &[Rule] = &[
    error(
        "invalid-until",
        invalid_until,
        "An `until=` or `every=` that cannot work, in the skill or in a child. Only a warning where the tool is unknown.",
    ),
    warning(
        "until-compares-text",
        compares_text,
        "A field's name to the right of `==` or `!=`, where it is text.",
    ),
];

fn invalid_until(subject: &Subject<'_>, report: &mut Report) {
    let environment = subject.environment;
    for (site, call) in subject.calls() {
        let Some(argument) = call.argument("until").or(call.argument("every")) else { continue };
        let Some((fault, severity)) = fault(call, environment) else { continue };
        let place = site.at(argument.value.template.locate(fault.span));
        report
            .add(place, format!("{}: {}", full_name(call), fault.message), fault.cure)
            .soften_if(true, severity);
    }
    for site in &subject.sites {
        let Some((name, span)) = named_skill(site.op) else { continue };
        for call in environment.skill(name).into_iter().flat_map(|child| &child.waits) {
            if let Some((fault, Severity::Error)) = fault(call, environment) {
                let message =
                    format!("in the skill {}, {}: {}", quoted(name), full_name(call), fault.message);
                report.add(site.at(span), message, fault.cure);
            }
        }
    }
}

/// Why the call's wait cannot work, and how sure that is.
fn fault(call: &Call, environment: &Environment) -> Option<(WaitFault, Severity)> {
    // Of the built-in tools only `state.get` takes these arguments, and it is read-only.
    if let Some(builtin) = environment.builtin(call).filter(|_| environment.connectors.is_some()) {
        let fault = call.poll_fault.as_deref().filter(|_| builtin.fault.is_none());
        return fault.map(|fault| (fault.clone(), Severity::Error));
    }
    let connector = environment.connector(call.connector_name());
    let tool = connector.and_then(|connector| connector.tools.get(&call.tool.value));
    let declares = |name| {
        tool.and_then(|tool| tool.schema.as_ref()).is_some_and(|it| it["properties"].get(name).is_some())
    };
    let Some(condition) = call.condition() else {
        let (message, cure) =
            ("`every=` has no `until=`".into(), "add one, such as `until=\"x >= 1.5\"`".into());
        let is_stray = tool?.read_only && !declares("every");
        return is_stray
            .then_some((WaitFault { message, cure, span: None, compares: false }, Severity::Error));
    };
    let is_actuator = connector.is_some_and(|connector| connector.stop_budget.is_some());
    let waited = WaitedTool {
        is_read_only: tool.map(|tool| tool.read_only),
        is_device: is_actuator,
        declares_until: declares("until"),
        fields: connector
            .and_then(|connector| connector.result_fields.get(&call.tool.value))
            .map(Vec::as_slice),
    };
    let severity = if is_actuator || tool.is_some() { Severity::Error } else { Severity::Warning };
    Some((waited.waits(condition).err()?, severity))
}

fn compares_text(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls() {
        let (Some(poll), Some(until)) = (&call.poll, call.argument("until")) else { continue };
        let connector = subject.environment.connector(call.connector_name());
        let known = connector.and_then(|connector| connector.result_fields.get(&call.tool.value));
        for span in poll.condition.bare_words() {
            let word = &until.value.template.text[span.range()];
            let is_field = known.is_some_and(|known| known.iter().any(|field| field == word))
                || poll.condition.fields().iter().any(|field| field.name() == word);
            if is_field {
                report.add(
                    site.at(until.value.template.locate(Some(*span))),
                    format!("{} is text here, and not the field of that name", quoted(word)),
                    format!("write `({word})` for the field, or `'{word}'` for the text"),
                );
            }
        }
    }
}
