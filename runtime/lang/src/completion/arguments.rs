//! The arguments of tools and ops, with their limits and their values.

use serde_json::Value;

use super::{Candidate, CandidateKind, tools, without_repeats};
use crate::Builtin;
use crate::lint::{Connector, Environment};
use crate::parser::{Callee, VERBS, is_name};

const TIMEOUT: (&str, &str) = ("timeout", "the time limit of this op, such as 250ms");
const APPROVED: (&str, &str) = ("approved", "why this op may change something, in quotes");
const WAIT: [(&str, &str); 2] = [
    ("until", "reads again until this condition is true, such as \"x >= 1.5\""),
    ("every", "the time between two readings, such as 10ms"),
];
const RETRY: [(&str, &str); 2] = [
    ("attempts", "how many times to try a child that fails"),
    ("every", "the time between two attempts, such as 500ms"),
];

/// Each keyword of an argument's schema that limits it, and the words before and after its value.
const LIMITS: [(&str, &str, &str); 10] = [
    ("minimum", "at least", ""),
    ("exclusiveMinimum", "above", ""),
    ("maximum", "at most", ""),
    ("exclusiveMaximum", "below", ""),
    ("decimals", "rounded to", " decimals"),
    ("minLength", "at least", " characters"),
    ("maxLength", "at most", " characters"),
    ("minItems", "at least", " items"),
    ("maxItems", "at most", " items"),
    ("pattern", "matching", ""),
];

fn argument((name, summary): (&str, &str)) -> Candidate {
    Candidate::new(CandidateKind::Argument, name, summary)
}

/// The arguments that `callee` takes, less those that are `given`.
pub(super) fn names(
    environment: &Environment,
    callee: &Callee,
    given: &[(String, String)],
) -> Vec<Candidate> {
    let mut names = match callee {
        Callee::Tool { connector, tool } => of_tool(environment, connector, tool),
        Callee::Verb(verb) => of_verb(environment, verb, given),
    };
    names.push(argument(TIMEOUT));
    names.retain(|candidate| !given.iter().any(|(name, _)| *name == candidate.name));
    without_repeats(names)
}

fn of_tool(environment: &Environment, connector: &str, tool: &str) -> Vec<Candidate> {
    if let Some(connector) = environment.connector(connector) {
        let is_read_only = connector.tools.get(tool).map(|tool| tool.read_only);
        let wait = WAIT.into_iter().filter(|_| is_read_only != Some(false));
        let approved = Some(APPROVED).filter(|_| is_read_only != Some(true));
        let shared = wait.chain(approved).filter(|_| !connector.is_stop(tool));
        return declared(connector, tool).chain(shared.map(argument)).collect();
    }
    let Some(tool) = Builtin::named(connector).and_then(|builtin| builtin.tool(tool)) else {
        return Vec::new();
    };
    let required = tool.required.iter().map(|name| (*name, "required"));
    let own = required.chain(tool.optional.iter().map(|name| (*name, "optional")));
    let details = [tool.description, tool.example].map(str::to_owned);
    own.map(|own| argument(own).with_details(details.clone()))
        .chain(tool.is_mutation.then(|| argument(APPROVED)))
        .collect()
}

fn of_verb(environment: &Environment, verb: &str, given: &[(String, String)]) -> Vec<Candidate> {
    let own = VERBS.iter().filter(|(known, _)| *known == verb).flat_map(|(_, names)| *names);
    let mut names: Vec<_> = own.map(|name| argument((name, &format!("an argument of {verb}")))).collect();
    if verb == "execute_skill" {
        let child =
            given.iter().find(|(name, _)| name == "name").and_then(|(_, name)| environment.skill(name));
        let inputs = child.into_iter().flat_map(|child| &child.inputs);
        names.extend(inputs.map(|name| argument((name, "an input of the child"))).chain(RETRY.map(argument)));
    }
    names.push(argument(APPROVED));
    names
}

fn schema_of<'a>(connector: &'a Connector, tool: &str) -> &'a Value {
    let described = || connector.tools.get(tool)?.schema.as_ref();
    connector.limits.get(tool).or_else(described).unwrap_or(&Value::Null)
}

/// The arguments that a tool's schema lists.
pub(super) fn declared<'a>(
    connector: &'a Connector,
    tool: &str,
) -> impl Iterator<Item = Candidate> + use<'a> {
    let schema = schema_of(connector, tool);
    schema["properties"].as_object().into_iter().flatten().map(|(name, property)| {
        let is_required = schema["required"].as_array().into_iter().flatten().any(|it| it == name);
        argument((name, &limits(property, is_required)))
            .with_details(property["description"].as_str().map(str::to_owned))
    })
}

/// Such as `number, at least -1, at most 1, required`.
fn limits(property: &Value, is_required: bool) -> String {
    let value = |keyword| property.get(keyword).filter(|value| !value.is_null());
    let mut parts: Vec<_> = property["type"].as_str().map(str::to_owned).into_iter().collect();
    parts.extend(
        LIMITS
            .iter()
            .filter_map(|(keyword, before, after)| Some(format!("{before} {}{after}", value(*keyword)?))),
    );
    parts.extend(value("enum").map(|choices| format!("one of {choices}")));
    parts.extend(value("default").map(|default| format!("{default} by default")));
    parts.extend(is_required.then(|| "required".to_owned()));
    parts.join(", ")
}

/// The values of `argument`, where there are only a few. `is_quoted` says that a quote is already open.
pub(super) fn values(
    environment: &Environment,
    callee: &Callee,
    argument: &str,
    is_quoted: bool,
) -> Vec<Candidate> {
    let text = |kind, text: &str, summary: &str| {
        let is_bare = is_quoted || (kind == CandidateKind::Value && is_name(text));
        let insert = if is_bare { text.to_owned() } else { Value::from(text).to_string() };
        Candidate { insert, ..Candidate::new(kind, text, summary) }
    };
    match (callee, argument) {
        (Callee::Tool { connector, tool }, "until") if is_quoted => {
            tools::fields(environment, connector, tool)
        }
        (Callee::Tool { connector, tool }, _) => {
            let Some(connector) = environment.connector(connector) else { return Vec::new() };
            let property = &schema_of(connector, tool)["properties"][argument];
            let booleans = [true, false].map(Value::from);
            let of_type = if property["type"] == "boolean" { &booleans[..] } else { &[] };
            let summary = format!("a value of {argument}");
            let choice = |choice: &Value| match choice.as_str() {
                Some(choice) => text(CandidateKind::Value, choice, &summary),
                None => Candidate::new(CandidateKind::Value, &choice.to_string(), &summary),
            };
            property["enum"].as_array().map_or(of_type, Vec::as_slice).iter().map(choice).collect()
        }
        (Callee::Verb(verb), _)
            if matches!((&**verb, argument), ("execute_skill", "name") | ("inline", "skill")) =>
        {
            let names = environment.skills.iter().flat_map(|skills| skills.keys());
            names.map(|name| text(CandidateKind::Skill, name, "a stored skill")).collect()
        }
        (Callee::Verb(_), _) => Vec::new(),
    }
}
