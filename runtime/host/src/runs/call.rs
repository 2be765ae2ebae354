//! One call of one tool, written as a skill, so that it is admitted and gated like any other run.

use std::fmt::Write as _;
use std::time::Duration;

use serde_json::{Map, Value};
use skillrt_connectors::Entry;
use skillrt_contracts::connector::ToolSpec;

use super::request::Execute;
use crate::home::settings::TraceMode;
use crate::skills::approval::{KeyError, KeyFiles};
use crate::skills::{Setup, SkillRef};

/// How long a device may take to answer. It may be moving meanwhile, and a new entry's `expect` is often wrong.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time to answer, however short the jog.
const LEAST_TIMEOUT: Duration = Duration::from_millis(250);

/// What `skillrt call` was given.
#[derive(Clone, Debug)]
pub struct ToolCall {
    /// The entry of connectors.json.
    pub connector: String,
    /// Its tool.
    pub tool: String,
    /// The arguments, each as the text that was typed.
    pub arguments: Map<String, Value>,
    /// How long the run goes on after the answer, and with it the motion.
    pub duration: Option<Duration>,
}

/// Why a call cannot be made. Nothing has been sent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// A name that no skill could write.
    #[error("{0:?} is not a name: use letters, digits, `_` and `-`, and start with a letter")]
    BadName(String),
    /// The connector is not wired.
    #[error("{0}")]
    NoConnector(String),
    /// In secured mode, only what the operator has signed has effects.
    #[error("in secured mode a call is signed with the operator's private key, and {0}")]
    Unsigned(KeyError),
}

impl ToolCall {
    /// The run that makes the call. It emits the tool's result, and returns it as `RESULT`.
    pub fn to_execute(&self, setup: &Setup) -> Result<Execute, CallError> {
        let entry = setup.wiring.entry(&self.connector).map_err(CallError::NoConnector)?;
        let (mut text, inputs) = write(self, entry)?;
        if setup.settings.policy.secured {
            let signer = KeyFiles::of(&setup.settings).signer().map_err(CallError::Unsigned)?;
            text = signer.sign(&text).expect("no line of it escapes a signature");
        }
        let skill = SkillRef::Source { text, origin: "call".to_owned() };
        Ok(Execute { inputs, trace: TraceMode::On, ceiling: setup.settings.ceiling, ..Execute::new(skill) })
    }
}

/// The skill's source and its inputs. Of the values, only plain numbers are written out, so that the trace shows them.
fn write(call: &ToolCall, entry: &Entry) -> Result<(String, Map<String, Value>), CallError> {
    let (connector, tool) = (name(&call.connector, "")?, name(&call.tool, ":.")?);
    let spec = entry.tools().into_iter().flatten().find(|spec| spec.name == tool);
    let (mut op, mut values) = (format!("$ {connector}.{tool}"), Map::new());
    for (key, typed) in &call.arguments {
        let (key, field) = (name(key, ".")?, format!("v{}", values.len() + 1));
        let value = typed_value(typed, key, spec.as_ref());
        // Where only the device knows whether it takes text, the engine decides by what was typed.
        let text = typed.as_str().map(str::trim).filter(|_| !value.is_string());
        let _ = match &value {
            Value::Number(_) if let Some(digits) = text.filter(|text| !text.contains(['e', 'E'])) => {
                write!(op, " {key}={digits}")
            }
            Value::String(_) => write!(op, " {key}=\"${{ARGS.{field}}}\""),
            _ => write!(op, " {key}=${{ARGS.{field}}}"),
        };
        let is_structure = value.is_array() || value.is_object();
        values.insert(field, if is_structure { typed.clone() } else { value });
    }
    let motion = entry.motion().filter(|_| !spec.is_some_and(|spec| spec.read_only));
    if (motion.is_some() || entry.is_device()) && !call.arguments.contains_key("timeout") {
        let timeout =
            call.duration.map_or(ANSWER_TIMEOUT, |duration| duration.clamp(LEAST_TIMEOUT, ANSWER_TIMEOUT));
        let _ = write!(op, " timeout={}ms", timeout.as_millis());
    }
    let mut ops = vec![op + " -> RESULT", "emit(text=\"${RESULT}\")".to_owned()];
    ops.extend(
        call.duration.map(|duration| format!("$ clock.sleep ms={}", duration.as_micros() as f64 / 1e3)),
    );
    // The operator's `holdMs` would keep it moving for longer than was asked.
    let is_held = motion.is_some_and(|motion| !motion.hold.is_zero());
    ops.extend(is_held.then(|| format!("$ {connector}.stop")));
    let header = "# Skill: call\n# Status: Approved\n# Autonomous: true\n# Vars: ARGS\n# Returns: RESULT";
    let text = format!("{header}\n\ncall:\n    {}\n\ndefault: call\n", ops.join("\n    "));
    Ok((text, Map::from_iter([("ARGS".to_owned(), values.into())])))
}

/// Text that is JSON is that value, unless the tool is known to take text there.
fn typed_value(typed: &Value, key: &str, spec: Option<&ToolSpec>) -> Value {
    let schema = spec.and_then(|spec| spec.input_schema.as_ref());
    let takes_text = schema.is_some_and(|schema| schema["properties"][key]["type"] == "string");
    let parsed = typed.as_str().filter(|_| !takes_text).and_then(|text| serde_json::from_str(text).ok());
    parsed.unwrap_or_else(|| typed.clone())
}

fn name<'a>(text: &'a str, also: &str) -> Result<&'a str, CallError> {
    let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c) || also.contains(c));
    if is_name { Ok(text) } else { Err(CallError::BadName(text.to_owned())) }
}
