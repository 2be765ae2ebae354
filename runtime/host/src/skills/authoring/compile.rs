//! `skillrt compile` and the tool `compile_skill`.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};
use skillrt_contracts::store::StoreError;
use skillrt_lang::lint::Environment;
use skillrt_lang::render::{Format, Rendering};
use skillrt_lang::syntax::{Skill, SkillType};
use skillrt_lang::{Diagnostic, Parsed, Severity};

use super::RunningHome;
use super::lint::{examine, for_agents};
use super::provenance::{Provenance, SkillStamp};
use super::{LintReport, parse};
use crate::skills::Setup;

/// A skill as text, with its inputs and its data skills filled in.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Compiled {
    /// `# Skill:`
    pub skill_name: Option<String>,
    /// The text.
    pub rendered: String,
    resolved_variables: IndexMap<String, String>,
    target_order: Vec<String>,
    triggers: Vec<Value>,
    outputs: Vec<Value>,
    /// Lint's warnings and advice.
    #[serde(skip)]
    pub findings: Vec<Diagnostic>,
    /// What went into the text.
    #[serde(skip)]
    pub provenance: Provenance,
}

/// Why a skill could not be compiled.
#[derive(Clone, Debug)]
pub enum CompileError {
    /// Lint found these errors.
    Flawed(Vec<Diagnostic>),
    /// An input has no value, or a data skill cannot be inlined.
    Incomplete(String),
}

/// Compiles `source`. It may be meant for any machine, so lint is told only of the stored skills.
pub fn compile(
    setup: &Setup,
    source: &str,
    inputs: &Map<String, Value>,
    format: Format,
) -> Result<Compiled, CompileError> {
    build(setup, parse(setup, source), Environment::default(), source, inputs, format)
}

/// Compiles `source` against a running host, and gives the answer of `compile_skill`.
pub async fn compile_source(home: &RunningHome, source: &str, inputs: &Map<String, Value>) -> Value {
    let (parsed, environment) = examine(home, source).await;
    // The reader of the text runs its commands, so the allowlist here does not bear on them.
    let environment = Environment { shell_allowlist: None, ..environment };
    let (text, inputs) = (source.to_owned(), inputs.clone());
    match home
        .blocking(move |home| build(&home.setup, parsed, environment, &text, &inputs, Format::Prompt))
        .await
    {
        Ok(compiled) => {
            let mut answer = json!(compiled);
            answer["warnings"] = summaries(&compiled.findings, Severity::Warning, source).into();
            answer["advisories"] = summaries(&compiled.findings, Severity::Info, source).into();
            answer["errors"] = json!([]);
            answer
        }
        Err(CompileError::Incomplete(message)) => refusal(&message),
        Err(CompileError::Flawed(errors)) => {
            let mut answer = refusal(&summaries(&errors, Severity::Error, source).join("\n"));
            answer["lint_findings"] = for_agents(&errors, source).into();
            answer
        }
    }
}

fn summaries(findings: &[Diagnostic], severity: Severity, source: &str) -> Vec<String> {
    let chosen = findings.iter().filter(|finding| finding.severity == severity);
    chosen.map(|finding| format!("{}: {}", finding.rule, finding.located(source).message)).collect()
}

fn refusal(message: &str) -> Value {
    json!({
        "skill_name": null, "rendered": null, "resolved_variables": {}, "target_order": [], "triggers": [],
        "outputs": [], "on_error": null, "warnings": [], "advisories": [], "errors": [message],
    })
}

fn build(
    setup: &Setup,
    parsed: Parsed,
    environment: Environment,
    source: &str,
    inputs: &Map<String, Value>,
    format: Format,
) -> Result<Compiled, CompileError> {
    let LintReport { mut findings, error_count, .. } = LintReport::of(setup, &parsed, environment);
    if error_count > 0 {
        findings.truncate(error_count);
        return Err(CompileError::Flawed(findings));
    }
    let mut skill = parsed.skill;
    let inlined = inline(setup, &mut skill).map_err(CompileError::Incomplete)?;
    let rendering =
        Rendering::new(&skill, inputs).map_err(|missing| CompileError::Incomplete(missing.to_string()))?;
    let header = &skill.header;
    let skill_name = header.name.as_ref().map(|name| name.value.clone());
    // A file may carry the name of a stored skill and differ from it.
    let stored = skill_name.as_ref().and_then(|name| setup.catalog.store().load(name).ok());
    let stamp = stored.filter(|stored| stored.source == source).as_ref().map(SkillStamp::of);
    Ok(Compiled {
        provenance: Provenance::new(skill_name.clone(), stamp, inlined),
        skill_name,
        rendered: rendering.text(format),
        resolved_variables: rendering.inputs().clone(),
        target_order: skill.run_order().iter().map(|target| target.name.value.clone()).collect(),
        triggers: header
            .triggers
            .iter()
            .map(|trigger| json!({ "source": trigger.source.as_str(), "name": trigger.name.value }))
            .collect(),
        outputs: outputs(&skill, &rendering),
        findings,
    })
}

fn outputs(skill: &Skill, rendering: &Rendering<'_>) -> Vec<Value> {
    let declared = skill.header.outputs.iter().map(|output| match &output.target {
        Some(target) => json!({ "kind": output.kind.as_str(), "target": rendering.fill(target) }),
        None => json!({ "kind": output.kind.as_str() }),
    });
    declared.chain(skill.header.outputs.is_empty().then(|| json!({ "kind": "text" }))).collect()
}

/// Pastes in the data skills, each of which must be approved, and says which they were.
fn inline(setup: &Setup, skill: &mut Skill) -> Result<Vec<SkillStamp>, String> {
    let mut inlined = Vec::new();
    let lookup = |name: &str| {
        let stored = match setup.catalog.store().load(name) {
            Err(StoreError::NoSuchSkill(_)) => return Ok(None),
            loaded => loaded.map_err(|error| error.to_string())?,
        };
        let data = Some(parse(setup, &stored.source).skill)
            .filter(|skill| skill.header.skill_type == SkillType::Data);
        if data.is_some() {
            setup.catalog.admit_for_inlining(&stored)?;
            inlined.push(SkillStamp::of(&stored));
        }
        Ok::<_, String>(data)
    };
    skillrt_lang::expand_inlines(skill, setup.catalog.limits(), lookup).map_err(|error| error.to_string())?;
    Ok(inlined)
}
