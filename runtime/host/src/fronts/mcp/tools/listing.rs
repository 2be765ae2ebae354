//! Describing stored skills: all of them briefly, or one in full.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};
use skillrt_contracts::status::SkillStatus;
use skillrt_contracts::store::{StoreError, StoredSkill};
use skillrt_lang::Surface;
use skillrt_lang::syntax::{
    Header, Name, Output, OutputKind, Requirement, Skill, Trigger, TriggerSource, Var,
};
use skillrt_store::content_hash;
use skillrt_store::traces::FiresFilter;

use super::{Answer, MAX_RUNS, capabilities, flow};
use crate::fronts::Host;

const RECENT_FIRES: u32 = 20;
const CATALOG_VERSION_DIGITS: usize = 16;

#[derive(Deserialize)]
pub(super) struct List {
    #[serde(default)]
    filter: Filter,
    if_none_match: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    audience: Audience,
    status: Option<SkillStatus>,
    trigger_kind: Option<String>,
    domain_tags: Vec<String>,
    name_prefix: String,
    author: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Audience {
    #[default]
    Agent,
    All,
    Headless,
}

impl Audience {
    /// The key of each group in the answer, with the category of its skills.
    fn groups(self) -> &'static [(&'static str, &'static str)] {
        let all = &[("receives", "augmenting"), ("skills", "template"), ("headless", "headless")];
        match self {
            Self::Agent => &all[..2],
            Self::All => all,
            Self::Headless => &all[2..],
        }
    }
}

impl Filter {
    fn admits_stored(&self, stored: &StoredSkill) -> bool {
        stored.status == self.status.unwrap_or(SkillStatus::Approved)
            && stored.name.starts_with(&self.name_prefix)
            && (self.author.is_none() || self.author == stored.author)
    }

    fn admits_header(&self, header: &Header) -> bool {
        let has_trigger =
            |kind: &String| header.triggers.iter().any(|trigger| trigger.source.as_str() == kind);
        self.trigger_kind.as_ref().is_none_or(has_trigger)
            && self.domain_tags.iter().all(|tag| header.tags.contains(&tag.to_lowercase()))
    }
}

pub(super) async fn list(host: &Host, List { filter, if_none_match }: List) -> Answer {
    let audience = filter.audience;
    let (entries, version) = host.blocking(move |host| entries(host, &filter)).await?;
    if if_none_match.is_some_and(|known| known == version) {
        return Ok(json!({ "not_modified": true, "catalog_version": version }));
    }
    let mut catalog = json!({});
    for (group, category) in audience.groups() {
        catalog[group] = entries.iter().filter(|entry| entry["category"] == *category).cloned().collect();
    }
    catalog["catalog_version"] = version.into();
    Ok(catalog)
}

/// The entries that pass the filter, and a token that changes when any skill does.
fn entries(host: &Host, filter: &Filter) -> Result<(Vec<Value>, String), StoreError> {
    let store = host.catalog().store();
    let (mut entries, mut versions) = (Vec::new(), String::new());
    for stored in store.names()?.iter().filter_map(|name| store.load(name).ok()) {
        versions.extend([&stored.name, "/", &stored.content_hash]);
        let skill = filter.admits_stored(&stored).then(|| skillrt_lang::parse(&stored.source).skill);
        entries.extend(
            skill
                .filter(|skill| filter.admits_header(&skill.header))
                .map(|skill| entry(host, &stored, &skill)),
        );
    }
    Ok((entries, content_hash(&versions)[..CATALOG_VERSION_DIGITS].to_owned()))
}

fn entry(host: &Host, stored: &StoredSkill, skill: &Skill) -> Value {
    let header = &skill.header;
    let first_prose =
        || stored.source.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    json!({
        "name": stored.name,
        "category": category(header),
        "description": header.description.as_deref().or_else(first_prose).unwrap_or_default(),
        "tags": header.tags,
        "status": stored.status,
        "gate_ok": host.catalog().approval().admit(&stored.source).is_ok(),
        "vars": each(&header.vars, var),
        "output": each(&header.outputs, output),
        "triggers": each(&header.triggers, trigger),
        "returns": each(&header.returns, name),
        "requires": each(&header.requires, requirement),
        "secret_requires": each(&header.secrets, name),
        "effectful_footprint": footprint(&Surface::of(skill)),
        "author": stored.author,
    })
}

fn category(header: &Header) -> &'static str {
    let delivers = |kind| header.outputs.iter().any(|output| output.kind == kind);
    if delivers(OutputKind::Agent) {
        "augmenting"
    } else if delivers(OutputKind::Template) || header.triggers.is_empty() {
        "template"
    } else {
        "headless"
    }
}

#[derive(Deserialize)]
pub(super) struct Preflight {
    name: String,
    fire_limit: Option<u32>,
}

pub(super) async fn preflight(host: &Host, Preflight { name, fire_limit }: Preflight) -> Answer {
    let fires = FiresFilter::latest(Some(&name), fire_limit.unwrap_or(RECENT_FIRES).min(MAX_RUNS));
    let (mut described, tools) = host.blocking(move |host| describe(host, &name)).await?;
    let mut schemas = Vec::new();
    for (connector, tool) in &tools {
        schemas.extend(capabilities::tool_schema(host, Some(connector), tool).await);
    }
    described["connector_tools"] = json!(Some(schemas).filter(|schemas| !schemas.is_empty()));
    described["recent_fires"] = json!(host.traces().fires(fires).await?);
    Ok(described)
}

/// What the store alone can tell of a skill, and the connector and tool of each call that it makes.
fn describe(host: &Host, skill_name: &str) -> Result<(Value, BTreeSet<(String, String)>), StoreError> {
    let store = host.catalog().store();
    let (stored, versions) = (store.load(skill_name)?, store.versions(skill_name)?);
    let skill = skillrt_lang::parse(&stored.source).skill;
    let (header, surface) = (&skill.header, Surface::of(&skill));
    let approval = match host.catalog().approval().admit(&stored.source) {
        Ok(()) => json!({ "gate_ok": true }),
        Err(refusal) => json!({ "gate_ok": false, "reason": refusal.to_string() }),
    };
    let created_at = versions.first().map_or(stored.updated_at, |first| first.changed_at);
    let mut described = json!({
        "metadata": metadata(&stored, header, created_at),
        "contract": {
            "vars": each(&header.vars, |var| name(&var.name)),
            "returns": each(&header.returns, name),
            "requires": each(&header.requires, requirement),
            "secret_requires": each(&header.secrets, name),
            "effectful_footprint": footprint(&surface),
            "flow": flow::of(&skill),
        },
        "approval": approval,
        "versions": versions,
    });
    if host.wiring().can_command_devices() {
        described["motion"] = json!(host.setup.review(&stored));
    }
    let calls = surface.calls.iter().filter_map(|call| Some((call.connector.as_ref()?, &call.tool)));
    Ok((described, calls.map(|(connector, tool)| (connector.value.clone(), tool.value.clone())).collect()))
}

fn metadata(stored: &StoredSkill, header: &Header, created_at: u64) -> Value {
    let StoredSkill { version, content_hash, status, updated_at, author, .. } = stored;
    let unless_empty = |list: Value| Some(list).filter(|list| *list != json!([]));
    super::without_nulls(json!({
        "name": stored.name, "version": version, "content_hash": content_hash, "status": status,
        "created_at": created_at, "updated_at": updated_at, "author": author,
        "description": header.description, "tags": header.tags,
        "vars": unless_empty(each(&header.vars, |var| name(&var.name))),
        "returns": unless_empty(each(&header.returns, name)),
    }))
}

fn footprint(surface: &Surface<'_>) -> Value {
    json!({
        "connectors": surface.connectors,
        "builtins": surface.bare_tools,
        "shell_binaries": surface.shell_binaries.union(&surface.computed_binaries).collect::<Vec<_>>(),
        "unsafe_shell": surface.unsafe_shells,
        "file_writes": surface.file_writes.len(),
        "file_reads": surface.file_reads.len(),
        "notifies": surface.notified.len(),
    })
}

fn each<T>(items: &[T], describe: fn(&T) -> Value) -> Value {
    items.iter().map(describe).collect()
}

fn name(name: &Name) -> Value {
    name.value.as_str().into()
}

fn var(var: &Var) -> Value {
    json!({ "name": var.name.value, "required": var.default.is_none(), "default": var.default })
}

fn output(output: &Output) -> Value {
    let target = output.target.as_ref().map(|target| &target.text);
    super::without_nulls(json!({ "kind": output.kind.as_str(), "target": target }))
}

fn trigger(trigger: &Trigger) -> Value {
    match trigger.source {
        TriggerSource::Cron => json!({ "kind": "cron", "expression": trigger.name.value }),
        TriggerSource::Event => json!({ "kind": "event", "event_name": trigger.name.value }),
    }
}

fn requirement(Requirement { scope, key, name, fallback }: &Requirement) -> Value {
    let trailer = fallback.as_ref().map(|fallback| format!(" (fallback: {fallback})")).unwrap_or_default();
    let raw = format!("{}:{key} -> {}{trailer}", scope.as_str(), name.value);
    json!({ "namespace": scope.as_str(), "key": key, "target": name.value, "fallback": fallback, "raw": raw })
}
