//! The one place that changes skills, and that says what an agent may change (S13).
//!
//! An *agent* is an MCP client or a skill's own op. While agents are limited, all that they can add is a draft, and
//! they cannot touch an approved skill or any trigger. That holds for signed source too, which may be old, or meant
//! for another name or another robot. Every method waits for the disk.

mod review;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skillrt_contracts::status::SkillStatus;
use skillrt_contracts::store::{SkillStore, SkillVersion, StoreError, StoredSkill};
use skillrt_lang::Surface;
use skillrt_store::SkillWriter;

pub use self::review::{Command, Review};
use crate::home::settings::Settings;
use crate::skills::approval::{Approval, Signer};
use crate::skills::declarations::Survey;

/// Held from a check to the write that it allows.
static EDITING: Mutex<()> = Mutex::new(());

/// Changes the skills of one store. Afterwards, a running host's triggers need a refresh.
#[derive(Clone)]
pub struct Editor {
    store: Arc<dyn SkillStore>,
    approval: Approval,
    limits_agents: bool,
    force_draft: bool,
    max_bytes: usize,
    /// The author of what an agent without an identity writes.
    local_user: String,
    /// Judges each approval against the rest of the home.
    survey: Option<Survey>,
}

impl Editor {
    /// `limits_agents` is whether S13 applies: an actuator is wired, and `trustAgents` is not set.
    pub fn new(
        settings: &Settings,
        store: Arc<dyn SkillStore>,
        approval: Approval,
        limits_agents: bool,
    ) -> Self {
        Self {
            store,
            approval,
            limits_agents,
            force_draft: settings.policy.force_draft,
            max_bytes: settings.limits.skill_bytes,
            local_user: std::env::var("USER").unwrap_or_else(|_| "local".to_owned()),
            survey: None,
        }
    }

    pub(crate) fn within(self, survey: Survey) -> Self {
        Self { survey: Some(survey), ..self }
    }

    /// Stores a skill for an MCP client, as a draft unless the client is free to approve it.
    ///
    /// A skill that was written here before keeps its status, and belongs to the identity that first wrote it.
    pub fn write_for_agent(
        &self,
        name: &str,
        source: &str,
        overwrite: bool,
        identity: Option<&str>,
    ) -> Result<SkillVersion, StoreError> {
        let _editing = exclusive();
        let existing = self.check_write(name, source, overwrite)?;
        let owner = existing.as_ref().and_then(|skill| skill.author.as_deref());
        if let Some((owner, identity)) = owner.zip(identity).filter(|(owner, identity)| owner != identity) {
            return Err(refused(format!(
                "{name:?} belongs to {owner:?}, not to {identity:?}; choose another name"
            )));
        }
        let wanted = match &existing {
            Some(skill) if self.has_history(name)? => skill.status,
            _ => SkillStatus::of(source),
        };
        let source = match wanted {
            SkillStatus::Approved => self.approved_by_agent(source).unwrap_or_else(|_| as_draft(source)),
            status if status == SkillStatus::of(source) => source.to_owned(),
            status => status.write_into(source, None),
        };
        let source = if self.force_draft { as_draft(&source) } else { source };
        self.check_triggers(name, &source)?;
        self.store.save(name, &source, identity.or(owner).or(Some(&self.local_user)))
    }

    /// Changes a skill's status for an MCP client.
    pub fn set_status_for_agent(&self, name: &str, status: SkillStatus) -> Result<SkillVersion, StoreError> {
        let _editing = exclusive();
        let skill = self.store.load(name)?;
        self.check_not_guarded(&skill)?;
        let source = match status {
            SkillStatus::Approved => self
                .approved_by_agent(&skill.source)
                .map_err(|reason| refused(format!("an agent cannot approve {name:?} {reason}")))?,
            status => status.write_into(&skill.source, None),
        };
        self.check_triggers(name, &source)?;
        let change = self.store.save(name, &source, None)?;
        Ok(SkillVersion { previous_status: Some(skill.status), ..change })
    }

    /// Whether an MCP client may register, remove or switch a trigger.
    ///
    /// Not even a draft's: that trigger would come alive with an approval that did not show it, or take an event
    /// from a skill that is approved.
    pub fn check_agent_may_change_triggers(&self) -> Result<(), StoreError> {
        if !self.limits_agents {
            return Ok(());
        }
        Err(refused(
            "an agent cannot change triggers while an actuator is wired; declare them with `# Triggers:` in a \
             draft, and ask an operator to run `skillrt approve`",
        ))
    }

    /// Approves, for the operator, exactly the text that they were shown. Without a signer, it is not signed.
    pub fn approve(
        &self,
        reviewed: &StoredSkill,
        signer: Option<&Signer>,
    ) -> Result<SkillVersion, StoreError> {
        let StoredSkill { name, source, .. } = reviewed;
        let approved = match signer {
            Some(signer) => {
                signer.sign(source).map_err(|why| refused(format!("{name:?} cannot be signed: {why}")))?
            }
            None => SkillStatus::Approved.write_into(source, None),
        };
        let _editing = exclusive();
        if self.store.load(name)?.content_hash != reviewed.content_hash {
            return Err(refused(format!("{name:?} changed while it was being reviewed; review it again")));
        }
        self.check_approval(reviewed)?;
        self.store.save(name, &approved, None)
    }

    /// Whether [`Self::approve`] would refuse this skill for what it holds.
    pub fn check_approval(&self, skill: &StoredSkill) -> Result<(), StoreError> {
        let Some(survey) = &self.survey else { return Ok(()) };
        // A text that says that it is approved gains only a signature, and its errors are a fault already.
        if skill.status != SkillStatus::Approved {
            survey.check_text(&skill.name, &skill.source)?;
        }
        survey.check_approval(&skill.name, &skill.source)
    }

    /// Refuses an approved `source` whose triggers would not fire, or would clash with another skill's.
    pub(crate) fn check_triggers(&self, name: &str, source: &str) -> Result<(), StoreError> {
        let survey = self.survey.as_ref().filter(|_| SkillStatus::of(source) == SkillStatus::Approved);
        survey.map_or(Ok(()), |survey| survey.check_approval(name, source))
    }

    /// Removes a skill for the operator, for good.
    pub fn delete(&self, name: &str) -> Result<(), StoreError> {
        let _editing = exclusive();
        self.store.delete(name)
    }

    /// The other skills that run or inline `name`, sorted.
    pub fn dependents(&self, name: &str) -> Result<Vec<String>, StoreError> {
        let uses_it = |skill: StoredSkill| {
            Surface::of(&skillrt_lang::parse(&skill.source).skill).skills().any(|used| used == name)
        };
        let mut names = self.store.names()?;
        names.retain(|other| other != name && self.store.load(other).is_ok_and(uses_it));
        Ok(names)
    }

    /// Returns the skill that the write would replace.
    fn check_write(
        &self,
        name: &str,
        source: &str,
        overwrite: bool,
    ) -> Result<Option<StoredSkill>, StoreError> {
        if source.len() > self.max_bytes {
            let (size, limit) = (source.len(), self.max_bytes);
            return Err(refused(format!("the source is {size} bytes long, and maxSkillBytes is {limit}")));
        }
        let existing = match self.store.load(name) {
            Err(StoreError::NoSuchSkill(_)) => return Ok(None),
            loaded => loaded?,
        };
        self.check_not_guarded(&existing)?;
        if !overwrite {
            return Err(refused(format!("{name:?} exists already; pass overwrite=true to replace it")));
        }
        Ok(Some(existing))
    }

    fn check_not_guarded(&self, skill: &StoredSkill) -> Result<(), StoreError> {
        if self.limits_agents && skill.status == SkillStatus::Approved {
            return Err(refused(format!(
                "{:?} is approved, and an agent cannot change it while an actuator is wired; write the new \
                 version under another name, for an operator to review",
                skill.name
            )));
        }
        Ok(())
    }

    /// `source` as it is stored when an agent approves it, or the end of a sentence that says why it cannot.
    fn approved_by_agent(&self, source: &str) -> Result<String, String> {
        if self.limits_agents {
            return Err(
                "while an actuator is wired; an operator must review it and run `skillrt approve`".into()
            );
        }
        match self.approval.verify(source) {
            Ok(()) => Ok(source.to_owned()),
            Err(why) if self.approval.is_secured() => Err(format!("in secured mode: {why}")),
            Err(_) => Ok(SkillStatus::Approved.write_into(source, None)),
        }
    }

    /// Whether the skill's status was set through a store, as opposed to typed into its file.
    fn has_history(&self, name: &str) -> Result<bool, StoreError> {
        let versions = self.store.versions(name)?;
        Ok(versions.iter().any(|change| change.changed_by.is_some() || change.previous_status.is_some()))
    }
}

/// What a skill writes is always a draft.
impl SkillWriter for Editor {
    fn write(
        &self,
        name: &str,
        source: &str,
        overwrite: bool,
        author: Option<&str>,
    ) -> Result<SkillVersion, StoreError> {
        let _editing = exclusive();
        self.check_write(name, source, overwrite)?;
        self.store.save(name, &as_draft(source), author.or(Some(&self.local_user)))
    }
}

fn as_draft(source: &str) -> String {
    SkillStatus::Draft.write_into(source, None)
}

fn refused(message: impl Into<String>) -> StoreError {
    StoreError::Refused(message.into())
}

pub(crate) fn exclusive() -> MutexGuard<'static, ()> {
    EDITING.lock().unwrap_or_else(PoisonError::into_inner)
}
