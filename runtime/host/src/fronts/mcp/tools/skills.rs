//! Reading, checking and writing one skill, and reading one record.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillrt_contracts::status::SkillStatus;
use skillrt_contracts::store::{SkillVersion, StoreError, StoredSkill};

use super::{Answer, ToolError, answer, failed};
use crate::fronts::Host;
use crate::skills::authoring::{RunningHome, compile_source, lint_source};
use crate::skills::editing::Editor;

#[derive(Deserialize)]
pub(super) struct Read {
    name: String,
    version: Option<String>,
}

pub(super) async fn read(host: &Host, Read { name, version }: Read) -> Answer {
    let StoredSkill { name, version, status, source, .. } = host
        .blocking(move |host| {
            let store = host.catalog().store();
            version.map_or_else(|| store.load(&name), |version| store.load_version(&name, &version))
        })
        .await?;
    Ok(json!({ "name": name, "version": version, "status": status, "source": source }))
}

#[derive(Deserialize)]
pub(super) struct Write {
    name: String,
    source: String,
    #[serde(default)]
    overwrite: bool,
}

pub(super) async fn write(
    host: &Host,
    Write { name, source, overwrite }: Write,
    caller: Option<&str>,
) -> Answer {
    let caller = caller.map(str::to_owned);
    let change =
        edit(host, move |editor| editor.write_for_agent(&name, &source, overwrite, caller.as_deref()))
            .await?;
    answer(SkillVersion { previous_status: None, changed_by: None, ..change })
}

#[derive(Deserialize)]
pub(super) struct SetStatus {
    name: String,
    new_state: SkillStatus,
}

pub(super) async fn set_status(host: &Host, SetStatus { name, new_state }: SetStatus) -> Answer {
    answer(edit(host, move |editor| editor.set_status_for_agent(&name, new_state)).await?)
}

/// Makes a change, and returns once the skill's triggers follow it.
async fn edit(
    host: &Host,
    change: impl FnOnce(&Editor) -> Result<SkillVersion, StoreError> + Send + 'static,
) -> Result<SkillVersion, ToolError> {
    Ok(host.blocking(|host| change(&host.setup.editor()).inspect(|_| host.triggers.refresh())).await?)
}

#[derive(Deserialize)]
pub(super) struct Check {
    source: Option<String>,
    name: Option<String>,
    #[serde(default)]
    inputs: Map<String, Value>,
}

pub(super) async fn lint(host: &Host, Check { source, name, .. }: Check) -> Answer {
    let source = source_of(host, source, name).await?;
    Ok(lint_source(&running_home(host), &source).await)
}

pub(super) async fn compile(host: &Host, Check { source, name, inputs }: Check) -> Answer {
    let source = source_of(host, source, name).await?;
    Ok(compile_source(&running_home(host), &source, &inputs).await)
}

async fn source_of(host: &Host, source: Option<String>, name: Option<String>) -> Result<String, ToolError> {
    match (source, name) {
        (Some(source), _) => Ok(source),
        (None, Some(name)) => Ok(host.blocking(move |host| host.catalog().store().load(&name)).await?.source),
        (None, None) => Err(failed("give `source`, or the `name` of a stored skill")),
    }
}

#[derive(Deserialize)]
pub(super) struct ReadData {
    id: String,
    store: Option<String>,
}

pub(super) async fn read_data(host: &Host, ReadData { id, store }: ReadData) -> Answer {
    if let Some(other) = store.filter(|store| store != "primary") {
        return Err(failed(format!("there is no data store {other:?}; the only one is \"primary\"")));
    }
    let store = host.wiring().data_store().ok_or_else(|| failed("no data store is wired"))?.clone();
    answer(host.blocking(move |_| store.get(&id)).await?)
}

fn running_home(host: &Host) -> RunningHome {
    RunningHome { setup: host.setup.clone(), connectors: host.connectors.clone(), tasks: host.tasks.clone() }
}
