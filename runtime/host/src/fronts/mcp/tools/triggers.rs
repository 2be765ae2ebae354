//! Listing and changing triggers.

use serde::Deserialize;
use serde_json::json;
use skillrt_contracts::store::StoreError;

use super::{Answer, ToolError, answer};
use crate::fronts::Host;
use crate::triggers::Triggers;

#[derive(Deserialize)]
pub(super) struct List {
    skill: Option<String>,
    source: Option<String>,
}

pub(super) async fn list(host: &Host, List { skill, source }: List) -> Answer {
    let mut triggers = host.blocking(|host| host.triggers.list()).await;
    triggers.retain(|trigger| {
        skill.as_ref().is_none_or(|skill| *skill == trigger.skill_name)
            && source.as_ref().is_none_or(|source| *source == trigger.source)
    });
    answer(triggers)
}

/// A misspelt `expires_at` must not mean "for ever".
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Register {
    skill_name: String,
    source: String,
    name: String,
    expires_at: Option<u64>,
}

pub(super) async fn register(
    host: &Host,
    Register { skill_name, source, name, expires_at }: Register,
) -> Answer {
    answer(change(host, move |triggers| triggers.register(&skill_name, &source, &name, expires_at)).await?)
}

#[derive(Deserialize)]
pub(super) struct Unregister {
    trigger_id: String,
}

pub(super) async fn unregister(host: &Host, Unregister { trigger_id }: Unregister) -> Answer {
    Ok(json!({ "removed": change(host, move |triggers| triggers.unregister(&trigger_id)).await? }))
}

#[derive(Deserialize)]
pub(super) struct SetEnabled {
    trigger_id: String,
    enabled: bool,
}

pub(super) async fn set_enabled(host: &Host, SetEnabled { trigger_id, enabled }: SetEnabled) -> Answer {
    answer(change(host, move |triggers| triggers.set_enabled(&trigger_id, enabled)).await?)
}

async fn change<T: Send + 'static>(
    host: &Host,
    edit: impl FnOnce(&Triggers) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, ToolError> {
    host.setup.editor().check_agent_may_change_triggers()?;
    Ok(host.blocking(|host| edit(&host.triggers)).await?)
}
