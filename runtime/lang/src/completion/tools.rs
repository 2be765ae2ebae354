//! Connectors, their tools, and the fields of the tools' results.

use super::{Candidate, CandidateKind, arguments, without_repeats};
use crate::diagnostic::listed;
use crate::lint::{Connector, Environment};
use crate::{Builtin, BuiltinTool};

pub(super) fn connectors(environment: &Environment) -> Vec<Candidate> {
    let candidate = |name: &str, summary: &str, details: Vec<String>| {
        let tools = tools(environment, name);
        let names = tools.iter().map(|tool| tool.name.as_str());
        let tools = (!tools.is_empty()).then(|| format!("Tools: {}.", listed(names)));
        Candidate::new(CandidateKind::Connector, name, summary).with_details(tools.into_iter().chain(details))
    };
    let configured = environment.connectors.iter().flatten().map(|(name, connector)| {
        let budget = connector.stop_budget.map(|budget| format!("Its stop budget is {budget:?}."));
        let summary = if budget.is_some() { "an actuator" } else { "a connector" };
        let unknown = (!connector.has_fixed_tools).then(|| NOT_ASKED.to_owned());
        candidate(name, summary, unknown.into_iter().chain(budget).collect())
    });
    let built_in = Builtin::ALL.map(|builtin| candidate(builtin.name(), "built in", Vec::new()));
    without_repeats(configured.chain(built_in).collect())
}

const NOT_ASKED: &str =
    "Only the device or the server knows all of its tools and limits, and it was not asked.";

pub(super) fn tools(environment: &Environment, name: &str) -> Vec<Candidate> {
    let Some(connector) = environment.connector(name) else {
        return Builtin::named(name).into_iter().flat_map(Builtin::tools).map(built_in).collect();
    };
    // Where only the far end has the whole list, the operator's limits and allowlist still name some tools.
    let named = connector.limits.keys().chain(connector.allowed_tools.iter().flatten());
    let names = connector.tools.keys().chain(named.filter(|_| !connector.has_fixed_tools));
    let stop = connector.is_stop("stop").then(|| {
        Candidate::new(CandidateKind::Tool, "stop", "stops the actuator")
            .with_details(["Every actuator has this tool. It needs no authorization.".to_owned()])
    });
    let allowed = names.filter(|tool| connector.allows(tool) && !connector.is_stop(tool));
    without_repeats(allowed.map(|tool| configured(connector, tool)).chain(stop).collect())
}

fn built_in(tool: &BuiltinTool) -> Candidate {
    Candidate::new(CandidateKind::Tool, tool.name, "built in")
        .with_details([tool.description, tool.example].map(str::to_owned))
}

fn configured(connector: &Connector, name: &str) -> Candidate {
    let tool = connector.tools.get(name);
    let summary = match tool {
        Some(tool) if tool.read_only => "only reads",
        Some(_) if connector.stop_budget.is_some() => "moves a machine",
        _ => "a tool",
    };
    let description = tool.and_then(|tool| tool.description.clone());
    let arguments = arguments::declared(connector, name)
        .map(|argument| format!("{} {}", argument.insert, argument.summary));
    let fields = connector.result_fields.get(name).filter(|fields| !fields.is_empty());
    let fields = fields.map(|fields| format!("Result: {}.", listed(fields.iter().map(String::as_str))));
    let unknown = tool.is_none().then(|| NOT_ASKED.to_owned());
    Candidate::new(CandidateKind::Tool, name, summary)
        .with_details(description.into_iter().chain(arguments).chain(fields).chain(unknown))
}

pub(super) fn fields(environment: &Environment, connector: &str, tool: &str) -> Vec<Candidate> {
    let fields = environment.connector(connector).and_then(|known| known.result_fields.get(tool));
    let candidate =
        |name: &String| Candidate::new(CandidateKind::Field, name, format!("from {connector}.{tool}"));
    fields.into_iter().flatten().map(candidate).collect()
}
