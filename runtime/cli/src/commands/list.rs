use serde::Serialize;
use skillrt_host::contracts::status::{SkillStatus, header_value};
use skillrt_host::contracts::store::{SkillStore, StoreError, StoredSkill};
use skillrt_host::skills::declarations::{event_clashes, misnamed};

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Tone};

/// List the stored skills
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt list --status Draft")]
pub(crate) struct Args {
    /// Only Draft, Approved or Disabled skills
    #[arg(long)]
    status: Option<SkillStatus>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    status: SkillStatus,
    version: String,
    description: Option<String>,
    /// Why a skill that says that it is approved would be refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<String>,
    /// Why some trigger does not start a skill that can run.
    #[serde(skip_serializing_if = "Option::is_none")]
    not_triggered: Option<String>,
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let (catalog, clashes) = (&setup.catalog, event_clashes(&setup));
    let skills = readable_skills(&**catalog.store())?;
    let is_whole = skills.len() == catalog.store().names()?.len();
    let clash_of =
        |name| clashes.iter().find(|(skills, _)| skills.contains(&name)).map(|(_, why)| why.clone());
    let is_empty = skills.is_empty() && is_whole;
    let listed: Vec<_> = skills
        .into_iter()
        .filter(|skill| args.status.is_none_or(|status| status == skill.status))
        .map(|skill| Listed {
            description: header_value(&skill.source, "Description")
                .filter(|text| !text.is_empty())
                .map(str::to_owned),
            refused: (skill.status == SkillStatus::Approved)
                .then(|| catalog.why_unrunnable(&*catalog.get(&skill.name).ok()?))
                .flatten(),
            not_triggered: (skill.status == SkillStatus::Approved)
                .then(|| misnamed(&skill.name, &skill.source).or_else(|| clash_of(skill.name.clone())))
                .flatten(),
            name: skill.name,
            status: skill.status,
            version: skill.version,
        })
        .collect();
    context.print(&listed, |listed| listed.iter().for_each(print));
    if is_empty && !context.json {
        output::line(format_args!(
            "No skills are in {}. `skillrt init` adds some.",
            setup.settings.paths.skills.display()
        ));
    }
    Ok(Exit::Success)
}

/// Every stored skill, with a warning for each that cannot be read.
pub(super) fn readable_skills(store: &dyn SkillStore) -> Result<Vec<StoredSkill>, StoreError> {
    let load = |name: &String| store.load(name).inspect_err(|error| output::warning(error)).ok();
    Ok(store.names()?.iter().filter_map(load).collect())
}

fn print(Listed { name, status, description, refused, not_triggered, .. }: &Listed) {
    let (tone, caveat) = match status {
        _ if refused.is_some() => (Tone::Bad, ", cannot run"),
        _ if not_triggered.is_some() => (Tone::Warning, ", trigger does not fire"),
        SkillStatus::Approved => (Tone::Good, ""),
        SkillStatus::Disabled => (Tone::Faint, ""),
        SkillStatus::Draft => (Tone::Warning, ""),
    };
    let description = description.as_ref().map(|text| format!(" — {text}")).unwrap_or_default();
    output::spans([format!("  {name} ").into(), tone.on(format!("[{status}{caveat}]")), description.into()]);
    if let Some(refusal) = refused {
        output::warning(format_args!("{name} will not run: {refusal}"));
    }
    if let Some(why) = not_triggered {
        output::warning(format_args!("{name}: {why}"));
    }
}
