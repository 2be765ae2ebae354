//! The arguments of tools.

use serde_json::Value;

use super::connectors::{detached_tool, full_name, qualified};
use super::{Report, Rule, Subject, error, names, warning};
use crate::diagnostic::{listed, quoted};
use crate::lint::Tool;
use crate::lint::subject::Site;
use crate::parser::is_name;
use crate::syntax::{Call, Kwarg, Template};

pub(super) const RULES: &[Rule] = &[
    error("colon-kwarg-syntax", colon, "`name:value` in place of `name=value`."),
    error("stray-argument", stray, "A word in a call that is not `name=value`."),
    warning("unknown-connector-arg", unknown, "An argument that the tool does not describe."),
    warning("missing-required-connector-arg", missing, "A call that lacks a required argument."),
    warning("unknown-llm-arg", unknown_for_llm, "An argument that `$ llm` does not take."),
    warning("unknown-llm-model", unknown_model, "A `model=` that is not available."),
    warning("unknown-data-read-arg", unknown_for_data_read, "An argument that `$ data_read` does not take."),
    warning("deprecated-addressed-to", addressed_to, "`addressed_to=` on `$ data_write`, which ignores it."),
];

fn colon_key(word: &Template) -> Option<&str> {
    word.text.split_once(':').map(|(key, _)| key).filter(|key| is_name(key))
}

fn colon(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls() {
        for (word, key) in call.strays.iter().filter_map(|word| Some((word, colon_key(word)?))) {
            let cure = format!("write {}", quoted(&format!("{key}=...")));
            report.add(site.at(word.span), "an argument takes `=`, not `:`", cure).with("kwarg", key);
        }
    }
}

fn stray(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls() {
        let is_explained = detached_tool(subject, call).is_some()
            || call.strays.iter().any(|word| colon_key(word).is_some());
        if let Some(word) = call.strays.first().filter(|_| !is_explained) {
            let cure = "write `$ connector.tool name=value -> RESULT`, and quote a value that holds spaces";
            report.add(site.at(word.span), format!("{} would not be sent", quoted(&word.text)), cure);
        }
    }
}

/// The calls whose tool has a schema.
fn with_schemas<'a>(
    subject: &Subject<'a>,
) -> impl Iterator<Item = (Site<'a>, &'a Call, &'a Tool, &'a Value)> {
    qualified(subject).filter_map(|(site, call, connector)| {
        let tool = connector.tools.get(&call.tool.value).filter(|_| connector.allows(&call.tool.value))?;
        Some((site, call, tool, tool.schema.as_ref()?))
    })
}

/// The arguments that reach `tool`.
fn sent<'a>(call: &'a Call, tool: &Tool) -> impl Iterator<Item = &'a Kwarg> {
    let polls = tool.read_only;
    call.arguments
        .iter()
        .filter(move |argument| !(polls && matches!(&*argument.name.value, "until" | "every")))
}

fn report_unknown<'a>(
    report: &mut Report,
    site: Site<'_>,
    call: &Call,
    given: impl Iterator<Item = &'a Kwarg>,
    known: &[&str],
) {
    for name in given.map(|argument| &argument.name).filter(|name| !known.contains(&name.value.as_str())) {
        let message = format!("{} has no argument {}", full_name(call), quoted(&name.value));
        report
            .add_once(site.at(name.span), message, format!("it takes {}", listed(known.iter().copied())))
            .suggest(&name.value, known.iter().copied().chain(["timeout", "approved"]))
            .with("kwarg", &name.value);
    }
}

fn unknown(subject: &Subject<'_>, report: &mut Report) {
    for (site, call, tool, schema) in with_schemas(subject) {
        if let Some(properties) =
            schema["properties"].as_object().filter(|_| schema["additionalProperties"] != true)
        {
            report_unknown(
                report,
                site,
                call,
                sent(call, tool),
                &names(properties.keys()).collect::<Vec<_>>(),
            );
        }
    }
}

fn missing(subject: &Subject<'_>, report: &mut Report) {
    for (site, call, _, schema) in with_schemas(subject) {
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing: Vec<_> = required.filter(|name| call.argument(name).is_none()).collect();
        if !missing.is_empty() {
            report.add_once(
                site.at(call.tool.span),
                format!("{} needs {}", full_name(call), listed(missing)),
                "add each as `name=value`",
            );
        }
    }
}

fn calls_of<'a>(
    subject: &Subject<'a>,
    connector: &'static str,
) -> impl Iterator<Item = (Site<'a>, &'a Call)> {
    subject.calls().filter(move |(_, call)| call.connector_name() == connector)
}

fn unknown_for_llm(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in calls_of(subject, "llm") {
        report_unknown(
            report,
            site,
            call,
            call.arguments.iter(),
            &["prompt", "maxTokens", "model", "fallback"],
        );
    }
}

fn unknown_for_data_read(subject: &Subject<'_>, report: &mut Report) {
    let known =
        ["query", "mode", "limit", "domain_tags", "filters", "min_confidence", "connector", "fallback"];
    for (site, call) in calls_of(subject, "data_read") {
        report_unknown(report, site, call, call.arguments.iter(), &known);
    }
}

fn unknown_model(subject: &Subject<'_>, report: &mut Report) {
    let Some(models) = &subject.environment.models else { return };
    for (site, call) in calls_of(subject, "llm") {
        let Some(model) = call.argument("model").map(|argument| &argument.value.template) else { continue };
        if let Some(name) = model.literal().filter(|name| !name.is_empty() && !models.contains(*name)) {
            let cure = format!("the models here are {}", listed(names(models)));
            report
                .add_once(site.at(model.span), format!("there is no model {}", quoted(name)), cure)
                .with("referenced_model", name);
        }
    }
}

fn addressed_to(subject: &Subject<'_>, report: &mut Report) {
    for (site, call) in subject.calls().filter(|(_, call)| call.tool.value == "data_write") {
        if let Some(argument) = call.argument("addressed_to") {
            report.add(
                site.at(argument.name.span),
                "`addressed_to=` has no effect",
                "write `recipients=[\"NAME\"]`",
            );
        }
    }
}
