//! `clock`, `math` and `state`.

use super::composition::named_skill;
use super::{Report, Rule, Subject, advice, error};
use crate::Severity;
use crate::diagnostic::quoted;

pub(super) const RULES: &[Rule] = &[
    error(
        "invalid-builtin-call",
        invalid_call,
        "A call of `clock`, `math` or `state` that cannot work, in the skill or in a child. Only a warning where the connectors \
         are unknown.",
    ),
    advice(
        "plugin-collision",
        hidden,
        "A configured connector that hides the built-in `clock`, `math` or `state`.",
    ),
];

fn invalid_call(subject: &Subject<'_>, report: &mut Report) {
    let environment = subject.environment;
    let may_be_configured = environment.connectors.is_none();
    for (site, call) in subject.calls() {
        if let Some(fault) = environment.builtin(call).and_then(|builtin| builtin.fault.as_ref()) {
            report
                .add(site.at(fault.span), &fault.message, &fault.cure)
                .soften_if(may_be_configured, Severity::Warning);
        }
    }
    for site in &subject.sites {
        let Some((name, span)) = named_skill(site.op) else { continue };
        let calls = environment.skill(name).into_iter().flat_map(|child| &child.faulty_builtin_calls);
        for fault in calls.filter_map(|call| environment.builtin(call)?.fault.as_ref()) {
            report
                .add(site.at(span), format!("in the skill {}, {}", quoted(name), fault.message), &fault.cure)
                .soften_if(may_be_configured, Severity::Warning);
        }
    }
}

fn hidden(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls().filter(|(_, call)| subject.environment.builtin(call).is_none()) {
        if call.builtin.as_ref().is_some_and(|it| it.builtin.tool(&call.tool.value).is_some()) {
            let message =
                format!("this goes to the configured `{}`, not the built-in one", call.connector_name());
            report.add_once(site.place(), message, "to use the built-in one, rename the connector");
        }
    }
}
