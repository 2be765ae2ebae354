//! Signed deploys, and the list of skills in the robot's status.

use std::sync::Arc;

use serde::Deserialize;
use skillrt_connectors::mqtt::Received;
use skillrt_contracts::store::{StoreError, StoredSkill};
use skillrt_lang::Severity;
use tokio::sync::watch;

use super::Fleet;
use super::inbox::{self, id_of, rejection};
use super::messages::{Progress, Refusal, Report, SkillState};
use crate::fronts::Host;
use crate::runs::Rejection;
use crate::skills::{SkillRef, authoring, editing};

/// The payload on `deploy`.
#[derive(Deserialize)]
struct Deploy {
    name: String,
    source: String,
}

pub(super) async fn receive(host: &Host, fleet: &Arc<Fleet>, message: &Received) -> Report {
    let (id, fleet) = (id_of(message), Arc::clone(fleet));
    let installed = async {
        let deploy = inbox::payload_of(message).and_then(inbox::parse)?;
        host.blocking(move |host| install(host, &deploy).map(|()| fleet.list_skills(host))).await
    };
    match installed.await {
        Ok(()) => Report::new(id, None, Progress::Accepted),
        Err(refusal) => rejection(message, id, refusal),
    }
}

/// The signature is checked first, so that nothing from a stranger is even parsed.
fn install(host: &Host, Deploy { name, source }: &Deploy) -> Result<(), Refusal> {
    let catalog = host.catalog();
    let unsigned = |why| Refusal::new("not-approved", format!("a deploy needs a valid signature, and {why}"));
    catalog.approval().verify(source).map_err(unsigned)?;
    let origin = format!("{name}.skill.md");
    let skill = catalog.find(&SkillRef::Source { text: source.clone(), origin }).map_err(unstored)?;
    if skill.header().name.as_ref().is_none_or(|signed| signed.value != *name) {
        let reason = format!("its name is {name:?}, but it was signed as the skill {:?}", skill.name());
        return Err(Refusal::new("name", reason));
    }
    skill.program().map_err(Rejection::from)?;
    let findings = authoring::lint(&host.setup, source).findings;
    if let Some(error) = findings.iter().find(|finding| finding.severity == Severity::Error) {
        return Err(Refusal::new("flawed", format!("it cannot run on this robot: {}", error.message)));
    }
    let revision = skill.header().revision.ok_or_else(|| {
        Refusal::new("revision", "it has no `# Revision:`; add one, approve it again and deploy that")
    })?;
    {
        let _editing = editing::exclusive();
        match catalog.store().load(name) {
            Err(StoreError::NoSuchSkill(_)) => {}
            stored => check_newer(source, revision, &stored.map_err(unstored)?)?,
        }
        host.setup.editor().check_triggers(name, source).map_err(|why| Refusal::new("clash", why))?;
        catalog.store().save(name, source, None).map_err(unstored)?;
    }
    host.triggers.refresh();
    tracing::info!("the fleet has deployed revision {revision} of {name}");
    Ok(())
}

fn check_newer(source: &str, revision: u64, stored: &StoredSkill) -> Result<(), Refusal> {
    match revision_of(stored).filter(|present| revision <= *present) {
        None => Ok(()),
        Some(_) if stored.source == source => {
            Err(Refusal::new(Refusal::CURRENT, format!("revision {revision} is stored already")))
        }
        Some(present) => Err(Refusal::new(
            "revision",
            format!("its revision, {revision}, is not above the stored one, {present}; raise `# Revision:`"),
        )),
    }
}

fn revision_of(skill: &StoredSkill) -> Option<u64> {
    skillrt_lang::parse(&skill.source).skill.header.revision
}

fn unstored(error: StoreError) -> Refusal {
    Refusal::new("not-stored", error)
}

impl Fleet {
    /// Reads the skills for the status. It waits for the disk.
    pub(super) fn list_skills(&self, host: &Host) {
        let store = host.catalog().store();
        let describe = |skill: StoredSkill| {
            let revision = revision_of(&skill);
            (skill.name, SkillState { revision, status: skill.status, hash: skill.version })
        };
        let names = store.names().unwrap_or_default();
        let skills = names.iter().filter_map(|name| store.load(name).ok()).map(describe).collect();
        self.skills.send_replace(skills);
        self.status_changed();
    }
}

/// Keeps the status true of skills that are changed on the robot itself.
pub(super) async fn follow_skills<T>(host: Host, fleet: Arc<Fleet>, mut changes: watch::Receiver<T>) {
    while changes.changed().await.is_ok() {
        let fleet = Arc::clone(&fleet);
        host.blocking(move |host| fleet.list_skills(host)).await;
    }
}
