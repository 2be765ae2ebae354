//! `$ state.get`, `set`, `add` and `delete`.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};

use super::{StateError, StateStore, number};
use crate::connectors::Disk;

/// The way from a skill to a [`StateStore`]. The engine decides who may write.
pub struct StateConnector {
    store: Arc<StateStore>,
    disk: Disk,
}

impl StateConnector {
    /// The connector for `store`.
    pub fn new(store: Arc<StateStore>) -> Self {
        Self { store, disk: Disk::new() }
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateStore) -> Result<T, StateError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let store = Arc::clone(&self.store);
        match self.disk.run(move || Ok(work(&store))).await {
            Ok(Ok(done)) => Ok(done),
            Ok(Err(StateError::Storage(error))) | Err(error) => {
                Err(ConnectorError::Unanswered(error.to_string()))
            }
            Ok(Err(refusal)) => Err(ConnectorError::Invalid(refusal.to_string())),
        }
    }
}

#[async_trait]
impl Connector for StateConnector {
    fn class(&self) -> &str {
        "StateConnector"
    }

    fn error_class(&self) -> &'static str {
        "OpError"
    }

    /// The language describes these tools, and checks their arguments.
    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        tool == "get"
    }

    fn takes_text(&self, _tool: &str, argument: &str) -> bool {
        argument == "key"
    }

    async fn call(&self, Call { tool, mut args, .. }: Call<'_>) -> Result<Value, ConnectorError> {
        let mut required = |name: &str| {
            args.remove(name).ok_or_else(|| ConnectorError::Invalid(format!("it needs `{name}=`")))
        };
        let key = required("key")?.as_str().unwrap_or_default().to_owned();
        match tool {
            "get" => {
                let wanted = key.clone();
                let found = self.run(move |store| store.get(&wanted)).await?;
                found.or_else(|| args.remove("default")).ok_or_else(|| {
                    ConnectorError::Rejected(format!(
                        "the key {key:?} has no value, and there is no `default=`"
                    ))
                })
            }
            "set" => {
                let value = required("value")?;
                self.run(move |store| store.set(&key, &value).map(|()| value)).await
            }
            "add" => {
                let by = required("by")?;
                let by = number(&by)
                    .ok_or_else(|| ConnectorError::Invalid(format!("`by=` is {by}, which is no number")))?;
                self.run(move |store| store.add(&key, by)).await
            }
            "delete" => self.run(move |store| store.delete(&key)).await.map(Value::Bool),
            other => Err(ConnectorError::Invalid(format!("the state has no tool {other:?}"))),
        }
    }
}
