//! Discovery: what is wired and allowed here. It names no credential, address or command line.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use skillrt_contracts::connector::ToolSpec;
use skillrt_store::{DataConnector, SkillConnector};

use super::{Answer, without_nulls};
use crate::fronts::Host;
use crate::home::connectors::RunningConnector;

/// How long a connector has to list its tools.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub(super) struct Request {
    include: Option<Vec<String>>,
    tool: Option<String>,
}

pub(super) async fn describe(host: &Host, Request { include, tool }: Request) -> Answer {
    let is_wanted = |key: &str| include.as_ref().is_none_or(|keys| keys.iter().any(|wanted| wanted == key));
    let sections = policy(host).into_iter().chain(substrate(host)).filter(|(key, _)| is_wanted(key));
    let mut described: Map<_, _> = sections.map(|(key, section)| (key.to_owned(), section)).collect();
    if is_wanted("mcpConnectors") {
        let wired = join_all(host.connectors.iter().map(wired_connector)).await;
        described.insert("mcpConnectors".into(), built_in_connectors(host).chain(wired).collect());
    }
    if let Some(spec) = tool {
        let (connector, tool) =
            spec.split_once('.').map_or((None, spec.as_str()), |(name, tool)| (Some(name), tool));
        described.insert("toolSchema".into(), tool_schema(host, connector, tool).await.into());
    }
    Ok(described.into())
}

fn policy(host: &Host) -> [(&'static str, Value); 8] {
    let (settings, approval) = (host.settings(), host.catalog().approval());
    let supervisor = settings.supervisor_skill.as_ref();
    let shell = json!({
        "mode": "structural-spawn",
        "unsafe_enabled": settings.policy.unsafe_shell,
        "allowlist": allowlist(&settings.policy.shell_allowlist),
        "description": "`shell` starts only these programs, directly. `unsafe=true` goes through bash, and needs \
            both `unsafe_enabled` and `bash` on the list.",
    });
    let files = json!({
        "allowlist": allowlist(&settings.policy.fs_allowlist),
        "description": "`file_read` and `file_write` work only under these folders of the controller, and never \
            on its settings, skills, keys or devices.",
    });
    [
        ("runtimeVersion", env!("CARGO_PKG_VERSION").into()),
        ("runtimeMode", if host.settings().http.dashboard { "dashboard" } else { "serve" }.into()),
        ("triggersFilePath", settings.paths.triggers.to_string_lossy().into()),
        (
            "supervisor",
            supervisor.map(|skill| json!({ "skill": skill, "agent": settings.supervisor_agent })).into(),
        ),
        (
            "securedApproval",
            json!({ "enabled": approval.is_secured(), "public_key_present": approval.key_error().is_none() }),
        ),
        ("shellExecution", shell),
        ("fsExecution", files),
        ("mcpConnectorClasses", json!(skillrt_connectors::class_names().collect::<Vec<_>>())),
    ]
}

fn allowlist(entries: &[impl Serialize]) -> Value {
    if entries.is_empty() { "(unset, so every such op is refused)".into() } else { json!(entries) }
}

fn substrate(host: &Host) -> [(&'static str, Value); 4] {
    let wiring = host.wiring();
    let skills =
        json!({ "supports_writes": true, "supports_versioning": true, "supports_audit_trail": true });
    let skills = entry("primary", wiring.skill_store().class(), "skill_store", skills, json!({}));
    let data = wiring.data_store().map(|store| {
        let features = json!({ "supports_writes": true, "supports_tag_filter": true });
        let manifest = json!({ "supported_modes": ["fts"], "supported_filters": ["domain_tags"] });
        entry("primary", store.class(), "data_store", features, manifest)
    });
    let model = wiring.local_model.as_ref().map(|config| {
        let manifest = without_nulls(json!({ "kind": "ollama", "default_model": config["defaultModelTag"] }));
        entry("default", "OllamaLocalModel", "local_model", json!({ "supports_timeout": true }), manifest)
    });
    let agent = wiring.webhook.as_ref().map(|_| {
        entry("primary", "WebhookAgentConnector", "agent_connector", json!({ "deliver": true }), json!({}))
    });
    [("skillStores", Some(skills)), ("dataStores", data), ("localModels", model), ("agentConnectors", agent)]
        .map(|(key, entry)| (key, entry.into_iter().collect()))
}

fn entry(name: &str, class: &str, kind: &str, features: Value, manifest: Value) -> Value {
    json!({
        "name": name, "implementation": class, "contract_version": "1.0.0", "connector_type": kind,
        "features": features, "manifest": { "capabilities_version": "1", "manifest": manifest },
    })
}

fn connector_entry(name: &str, class: &str, allowed_tools: Option<&[String]>, manifest: Value) -> Value {
    let mut entry = entry(name, class, "mcp_connector", json!({}), manifest);
    entry["allowed_tools"] = json!(allowed_tools);
    entry
}

fn built_in_connectors(host: &Host) -> impl Iterator<Item = Value> {
    let model = host.wiring().local_model.iter().map(|_| ("llm", "LocalModelMcpConnector"));
    let data = host.wiring().data_store().into_iter().flat_map(|_| DataConnector::NAMES);
    let data = data.map(|name| (name, DataConnector::CLASS));
    let all = model.chain(data).chain(SkillConnector::NAMES.map(|name| (name, SkillConnector::CLASS)));
    all.filter(|(name, _)| host.connectors.iter().all(|wired| wired.name != *name))
        .map(|(name, class)| connector_entry(name, class, None, json!({ "tools_available": [name] })))
}

async fn wired_connector(wired: &RunningConnector) -> Value {
    let tools = tools_of(wired).await;
    let names: Vec<_> = tools.iter().flatten().map(|tool| &tool.name).collect();
    let actuator = wired.motion.map(|motion| match motion.keeps_on_abort {
        true => json!({ "keeps_on_abort": true }),
        false => {
            json!({ "stop_budget_ms": motion.stop_budget.as_millis(), "hold_ms": motion.hold.as_millis() })
        }
    });
    let manifest = without_nulls(json!({ "tools_available": names, "actuator": actuator }));
    let mut entry = connector_entry(&wired.name, wired.class, wired.allowed_tools.as_deref(), manifest);
    if let Err(cause) = &tools {
        entry["manifest_error"] = cause.as_str().into();
    }
    entry
}

/// The tools that a skill may call.
pub(super) async fn tools_of(wired: &RunningConnector) -> Result<Vec<ToolSpec>, String> {
    let asked = tokio::time::timeout(TIMEOUT, wired.connector.tools()).await;
    let mut tools =
        asked.map_err(|_| "it did not list its tools in time")?.map_err(|error| error.to_string())?;
    tools.retain(|tool| wired.allowed_tools.as_ref().is_none_or(|allowed| allowed.contains(&tool.name)));
    Ok(tools)
}

/// The first tool of that name, in `connector` or in any, with the shape of its last result.
pub(super) async fn tool_schema(host: &Host, connector: Option<&str>, tool: &str) -> Option<Value> {
    for wired in host.connectors.iter().filter(|wired| connector.is_none_or(|name| name == wired.name)) {
        let Some(spec) = tools_of(wired).await.into_iter().flatten().find(|spec| spec.name == tool) else {
            continue;
        };
        let observed = host.traces().shape(&wired.name, tool).await.ok().flatten();
        return Some(without_nulls(json!({
            "connector": wired.name,
            "name": spec.name,
            "description": spec.description,
            "input_schema": spec.input_schema,
            "read_only": spec.read_only.then_some(true),
            "observed_output_shape": observed.as_ref().map(|observed| &observed.shape),
            "observed_at_ms": observed.as_ref().map(|observed| observed.observed_at_ms),
        })));
    }
    None
}
