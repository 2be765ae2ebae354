//! The MCP tools. `tools.json` describes them, and each is one function from its arguments to its result.

mod capabilities;
mod flow;
mod help;
mod listing;
mod runs;
mod skills;
mod triggers;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use skillrt_contracts::store::StoreError;

use crate::fronts::Host;

/// What a client is told when it connects.
pub(crate) const INSTRUCTIONS: &str = "skillrt runs Skillscript skills, which may move real machines. Call `help` \
    before writing one, `skill_list` to see what exists, and `skill_preflight` before running one. Never repeat a \
    run that reports `uncertain_effects`: tell a person.";

/// Offered only with an actuator wired.
const ROBOT_TOOLS: [&str; 3] = ["cancel_run", "estop", "robot_status"];

/// The most traces that one call reads.
const MAX_RUNS: u32 = 1000;

/// Why a call has no result.
#[derive(Debug)]
pub(crate) enum ToolError {
    /// There is no such tool.
    Unknown,
    /// The arguments were wrong, or the tool was refused or failed.
    Failed(String),
}

impl From<StoreError> for ToolError {
    fn from(error: StoreError) -> Self {
        failed(error)
    }
}

type Answer = Result<Value, ToolError>;

/// Each tool's `name`, `description` and `inputSchema`.
pub(crate) fn list(host: &Host) -> Vec<Value> {
    let mut tools: Vec<Value> =
        serde_json::from_str(include_str!("tools.json")).expect("tools.json is a list");
    tools.retain(|tool| tool["name"].as_str().is_some_and(|name| is_offered(host, name)));
    tools
}

/// Calls a tool for the client whose identity header is `caller`. Dropping the future cancels any run that it began.
pub(crate) async fn call(host: &Host, name: &str, args: Map<String, Value>, caller: Option<&str>) -> Answer {
    match name {
        _ if !is_offered(host, name) => Err(ToolError::Unknown),
        "skill_list" => listing::list(host, parse(args)?).await,
        "skill_preflight" => listing::preflight(host, parse(args)?).await,
        "skill_read" => skills::read(host, parse(args)?).await,
        "skill_write" => skills::write(host, parse(args)?, caller).await,
        "skill_status" => skills::set_status(host, parse(args)?).await,
        "lint_skill" => skills::lint(host, parse(args)?).await,
        "compile_skill" => skills::compile(host, parse(args)?).await,
        "data_read" => skills::read_data(host, parse(args)?).await,
        "list_triggers" => triggers::list(host, parse(args)?).await,
        "register_trigger" => triggers::register(host, parse(args)?).await,
        "unregister_trigger" => triggers::unregister(host, parse(args)?).await,
        "set_trigger_enabled" => triggers::set_enabled(host, parse(args)?).await,
        "execute_skill" => runs::execute(host, parse(args)?, caller).await,
        "health_metrics" => answer(host.traces().health(parse(args)?).await?),
        "blocked_shell_attempts" => runs::blocked_shell(host, parse(args)?).await,
        "cancel_run" => runs::cancel(host, parse(args)?).await,
        "estop" => runs::estop(host).await,
        "robot_status" => answer(host.status()),
        "runtime_capabilities" => capabilities::describe(host, parse(args)?).await,
        "help" => help::answer(host, parse(args)?).await,
        _ => Err(ToolError::Unknown),
    }
}

fn is_offered(host: &Host, tool: &str) -> bool {
    !ROBOT_TOOLS.contains(&tool) || host.wiring().has_actuators()
}

/// Clients send null or an empty string for an argument that they leave out, and `20.0` for `20`.
fn parse<T: DeserializeOwned>(mut args: Map<String, Value>) -> Result<T, ToolError> {
    args.retain(|_, value| !value.is_null() && value != "");
    for value in args.values_mut().filter(|value| value.is_f64()) {
        *value = value.as_f64().map(|number| number as i64).into();
    }
    serde_path_to_error::deserialize(Value::Object(args))
        .map_err(|error| failed(format!("bad arguments: {error}")))
}

fn answer(result: impl Serialize) -> Answer {
    serde_json::to_value(result).map_err(failed)
}

fn failed(cause: impl ToString) -> ToolError {
    ToolError::Failed(cause.to_string())
}

/// Leaves out the fields of an object that have no value.
fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
