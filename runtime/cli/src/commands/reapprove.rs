use serde::Serialize;
use skillrt_host::contracts::status::SkillStatus;
use skillrt_host::skills::approval::KeyFiles;

use super::approve::print_review;
use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::output::{self, Tone};

/// List the approved skills that lack a valid signature, or sign them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  skillrt reapprove\n  skillrt reapprove --apply")]
pub(crate) struct Args {
    /// Only this skill
    name: Option<String>,
    /// Sign them, as they are now
    #[arg(long)]
    apply: bool,
}

#[derive(Serialize)]
struct Unsigned {
    name: String,
    reason: String,
    signed: bool,
}

pub(crate) fn run(Args { name, apply }: Args, context: &Context) -> Outcome {
    let setup = context.setup()?;
    let (store, approval) = (setup.catalog.store(), setup.catalog.approval());
    if let Some(error) = approval.key_error() {
        return Err(error.clone().into());
    }
    let (skills, wanted) = match name {
        Some(name) => match store.load(&name)? {
            skill if skill.status == SkillStatus::Approved => (vec![skill], 1),
            _ => {
                return Err(
                    Exit::Failed.because(format!("{name} is not approved; use `skillrt approve {name}`"))
                );
            }
        },
        None => (super::list::readable_skills(&**store)?, store.names()?.len()),
    };
    let unread = wanted.saturating_sub(skills.len());
    let approved = skills.into_iter().filter(|skill| skill.status == SkillStatus::Approved);
    let lacking: Vec<_> =
        approved.filter_map(|skill| Some((approval.verify(&skill.source).err()?, skill))).collect();
    let signer =
        (apply && !lacking.is_empty()).then(|| KeyFiles::of(&setup.settings).signer()).transpose()?;

    let mut report = Vec::new();
    for (refusal, skill) in lacking {
        if !context.json {
            output::spans([Tone::Strong.on(&skill.name), format!(": {refusal}").into()]);
            print_review(&setup.review(&skill));
            output::line("");
        }
        let signing = signer.as_ref().map(|signer| setup.editor().approve(&skill, Some(signer)));
        let signed = signing.is_some_and(|signing| signing.inspect_err(|error| output::error(error)).is_ok());
        report.push(Unsigned { name: skill.name, reason: refusal.to_string(), signed });
    }
    let signed = report.iter().filter(|skill| skill.signed).count();
    context.print(&report, |report| match (report.len(), apply) {
        (0, _) if unread > 0 => {
            output::line(format_args!("{unread} of {wanted} skills could not be checked."))
        }
        (0, _) => output::line("Every approved skill has a valid signature."),
        (all, true) => output::line(format_args!("Signed {signed} of {all}.")),
        (_, false) => {
            output::line("Nothing was changed. Read each skill; then --apply signs them as they are.")
        }
    });
    Ok(Exit::success_if(unread == 0 && (!apply || signed == report.len())))
}
