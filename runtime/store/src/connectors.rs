//! The built-in connectors through which a skill reaches the stores.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Args, Call, Connector, ConnectorError, ToolSpec};
use skillrt_contracts::store::{DataQuery, DataStore, NewData, SkillStore, SkillVersion, StoreError};
use tokio::sync::Semaphore;

const DEFAULT_LIMIT: u32 = 10;
const SEARCH_ARGUMENTS: [&str; 5] = ["query", "mode", "limit", "domain_tags", "permissive_filters"];

/// `$ data_read` and `$ data_write`.
pub struct DataConnector {
    store: Arc<dyn DataStore>,
    disk: Disk,
}

impl DataConnector {
    /// The names to register it under. The bare form of an op calls the tool of the same name.
    pub const NAMES: [&str; 2] = ["data_read", "data_write"];
    /// What discovery calls it.
    pub const CLASS: &str = "DataStoreMcpConnector";

    /// The connector for `store`.
    pub fn new(store: Arc<dyn DataStore>) -> Self {
        Self { store, disk: Disk::new() }
    }
}

#[async_trait]
impl Connector for DataConnector {
    fn class(&self) -> &str {
        Self::CLASS
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        let search = "Searches the data store. Takes query, and optionally limit, mode and domain_tags.";
        let write = "Adds a record. Takes content, and optionally tags, metadata, recipients and expires_at.";
        Ok(describe(self, &[("data_read", search), ("query", search), ("data_write", write)]))
    }

    fn is_read_only(&self, tool: &str) -> bool {
        matches!(tool, "data_read" | "query")
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        let store = Arc::clone(&self.store);
        match call.tool {
            "data_read" | "query" => {
                let query = data_query(&call.args)?;
                Ok(json!({ "items": self.disk.read(move || store.search(&query)).await? }))
            }
            "data_write" => {
                let entry = new_data(&call.args)?;
                let record = self.disk.write(move || store.write(entry)).await?;
                Ok(json!({ "id": record.id, "created_at": record.created_at }))
            }
            other => Err(ConnectorError::Invalid(format!("the data store has no tool {other:?}"))),
        }
    }
}

fn data_query(args: &Args) -> Result<DataQuery, ConnectorError> {
    let unknown = args.keys().find(|name| !SEARCH_ARGUMENTS.contains(&name.as_str()));
    if let Some(name) = unknown.filter(|_| !is_true(args, "permissive_filters")) {
        return Err(ConnectorError::Classed {
            class: "UnsupportedFilterError",
            message: format!(
                "the data store cannot filter by `{name}`; drop it, or add permissive_filters=true"
            ),
        });
    }
    let limit = text(args, "limit").and_then(|limit| limit.trim().parse().ok()).filter(|limit| *limit > 0);
    Ok(DataQuery {
        text: required_text(args, "query")?,
        mode: text(args, "mode").unwrap_or_else(|| "fts".to_owned()),
        tags: texts(args, "domain_tags"),
        limit: limit.unwrap_or(DEFAULT_LIMIT),
    })
}

fn new_data(args: &Args) -> Result<NewData, ConnectorError> {
    let mut metadata = args.get("metadata").and_then(Value::as_object).cloned().unwrap_or_default();
    for name in ["recipients", "expires_at"] {
        metadata.extend(
            args.get(name).filter(|value| !value.is_null()).map(|value| (name.into(), value.clone())),
        );
    }
    Ok(NewData { content: required_text(args, "content")?, tags: texts(args, "tags"), metadata })
}

/// Decides what becomes of a skill that another skill writes. It may block.
pub trait SkillWriter: Send + Sync {
    /// Stores `source` under `name`, or refuses. `author` is the author of the skill that is writing.
    fn write(
        &self,
        name: &str,
        source: &str,
        overwrite: bool,
        author: Option<&str>,
    ) -> Result<SkillVersion, StoreError>;
}

/// `$ skill_read` and `$ skill_write`.
pub struct SkillConnector {
    store: Arc<dyn SkillStore>,
    writer: Arc<dyn SkillWriter>,
    disk: Disk,
}

impl SkillConnector {
    /// The names to register it under. The bare form of an op calls the tool of the same name.
    pub const NAMES: [&str; 2] = ["skill_read", "skill_write"];
    /// What discovery calls it.
    pub const CLASS: &str = "SkillStoreMcpConnector";

    /// A connector that reads from `store`, and writes only through `writer`.
    pub fn new(store: Arc<dyn SkillStore>, writer: Arc<dyn SkillWriter>) -> Self {
        Self { store, writer, disk: Disk::new() }
    }

    async fn read(&self, args: &Args) -> Result<Value, ConnectorError> {
        let (store, name, version) =
            (Arc::clone(&self.store), required_text(args, "name")?, text(args, "version"));
        let load =
            move || version.map_or_else(|| store.load(&name), |version| store.load_version(&name, &version));
        let skill = self.disk.read(load).await?;
        Ok(json!({
            "name": skill.name, "version": skill.version, "content_hash": skill.content_hash,
            "source": skill.source, "status": skill.status,
        }))
    }

    async fn write(&self, args: &Args, author: Option<&str>) -> Result<Value, ConnectorError> {
        let (name, source) = (required_text(args, "name")?, required_text(args, "source")?);
        let (writer, overwrite, author) =
            (Arc::clone(&self.writer), is_true(args, "overwrite"), author.map(str::to_owned));
        let SkillVersion { name, version, content_hash, status, .. } =
            self.disk.write(move || writer.write(&name, &source, overwrite, author.as_deref())).await?;
        Ok(json!({ "name": name, "version": version, "content_hash": content_hash, "status": status }))
    }
}

#[async_trait]
impl Connector for SkillConnector {
    fn class(&self) -> &str {
        Self::CLASS
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        let read = "Returns a stored skill's source and status. Takes name, and optionally version.";
        let write = "Stores a skill as a draft. Takes name and source, and optionally overwrite.";
        Ok(describe(self, &[("skill_read", read), ("skill_write", write)]))
    }

    fn is_read_only(&self, tool: &str) -> bool {
        tool == "skill_read"
    }

    async fn call(&self, call: Call<'_>) -> Result<Value, ConnectorError> {
        match call.tool {
            "skill_read" => self.read(&call.args).await,
            "skill_write" => self.write(&call.args, call.author).await,
            other => Err(ConnectorError::Invalid(format!("the skill store has no tool {other:?}"))),
        }
    }
}

/// Runs a store's blocking calls one at a time. A stalled disk then holds one thread, and a call that is cut
/// while it waits for its turn is never made.
pub(crate) struct Disk(Arc<Semaphore>);

impl Disk {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(1)))
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        self.run(work).await.map_err(classed)
    }

    /// After a failure of the storage itself, nobody knows whether the write took effect.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        self.run(work).await.map_err(|error| match error {
            StoreError::Storage(cause) => ConnectorError::Unanswered(cause),
            other => classed(other),
        })
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let turn = Arc::clone(&self.0).acquire_owned().await.expect("the semaphore is never closed");
        crate::off_thread(move || {
            let _turn = turn;
            work()
        })
        .await
    }
}

fn classed(error: StoreError) -> ConnectorError {
    ConnectorError::Classed { class: error.class(), message: error.to_string() }
}

fn describe(connector: &dyn Connector, tools: &[(&str, &str)]) -> Vec<ToolSpec> {
    let spec = |&(name, description): &(&str, &str)| ToolSpec {
        name: name.to_owned(),
        description: Some(description.to_owned()),
        input_schema: None,
        read_only: connector.is_read_only(name),
    };
    tools.iter().map(spec).collect()
}

/// Anything but null and the empty string reads as text, since `query=42` arrives as a number.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        other => Some(other.to_string()),
    }
}

fn text(args: &Args, name: &str) -> Option<String> {
    args.get(name).and_then(as_text)
}

fn required_text(args: &Args, name: &str) -> Result<String, ConnectorError> {
    let missing = || classed(StoreError::Refused(format!("`{name}` is required, and must not be empty")));
    text(args, name).ok_or_else(missing)
}

fn texts(args: &Args, name: &str) -> Vec<String> {
    match args.get(name) {
        Some(Value::Array(items)) => items.iter().filter_map(as_text).collect(),
        _ => text(args, name).into_iter().collect(),
    }
}

fn is_true(args: &Args, name: &str) -> bool {
    args.get(name) == Some(&Value::Bool(true))
}
