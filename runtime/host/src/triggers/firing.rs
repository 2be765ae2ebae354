//! Finds the skill that a trigger starts. A fire that meets a save waits for its end.

use std::sync::Arc;
use std::time::Instant;

use skillrt_contracts::store::StoreError;
use tokio::sync::OwnedMutexGuard;

use super::survey::{Condition, Reading};
use super::table::Table;
use super::watcher::RECHECK;
use super::{EVENT, Trigger, is_live};
use crate::catalog::CompiledSkill;
use crate::{Host, Rejection, lock};

/// A skill whose files are whole, and are those from which the trigger was read.
pub(crate) struct Cleared {
    pub skill: Arc<CompiledSkill>,
    /// The skill's next fire waits until this is dropped, so keep it until the run has its place (S12).
    _turn: OwnedMutexGuard<()>,
}

impl Host {
    /// Clears `trigger`, which fired at `since`, to start its skill.
    pub(crate) async fn clear_to_fire(
        &self,
        trigger: &Trigger,
        since: Instant,
    ) -> Result<Cleared, Rejection> {
        let (triggers, name) = (self.triggers(), &trigger.skill_name);
        let turn = Arc::clone(lock(&triggers.turns).entry(name.clone()).or_default());
        let clear = async {
            let _turn = turn.lock_owned().await;
            let (mut tables, mut has_refreshed) = (triggers.table.subscribe(), false);
            loop {
                let table = Arc::clone(&tables.borrow_and_update());
                let skill = self.catalog().get(name);
                let now = self.catalog().fingerprint(name, skill.as_ref());
                let known = table.skills.get(name);
                if known.map_or(now.is_missing(name), |known| known.fingerprint.holds_in(&now)) {
                    table.check(trigger, known)?;
                    let skill = skill?;
                    return skill.check_approved().map(|()| Cleared { skill, _turn });
                }
                if !std::mem::replace(&mut has_refreshed, true) {
                    // The watcher does not see every change: the file may be a link, or on another machine.
                    self.blocking(|host| host.triggers().refresh()).await;
                } else if let (Err(error @ StoreError::Storage(_)), false) = (skill, table.is_saving) {
                    return Err(error.into());
                } else if tokio::time::timeout(RECHECK, tables.changed()).await.is_err() {
                    has_refreshed = false;
                }
            }
        };
        let limit = self.settings().limits.start_delay;
        tokio::time::timeout_at((since + limit).into(), clear).await.unwrap_or(Err(Rejection::Late(limit)))
    }

    /// Why an event that no trigger has is refused. It may be meant for a skill whose triggers cannot be read.
    pub(crate) fn unknown_event(&self, name: String) -> Rejection {
        let table = self.triggers().table();
        let is_unknown = |skill: &str| table.skills[skill].triggers.is_empty();
        match table.problems.iter().find(|problem| is_unknown(&problem.skill)) {
            Some(problem) => {
                Rejection::Broken(format!("{}; {}", Rejection::UnknownEvent(name), problem.message))
            }
            None => Rejection::UnknownEvent(name),
        }
    }
}

impl Table {
    fn check(&self, trigger: &Trigger, skill: Option<&Reading>) -> Result<(), Rejection> {
        let name = &trigger.skill_name;
        if let Some(clash) = self.clashes.get(&trigger.name).filter(|_| trigger.source == EVENT) {
            return Err(Rejection::Clash(clash.to_string()));
        }
        match skill.map(|skill| &skill.condition) {
            Some(Condition::Broken(why)) => {
                Err(Rejection::Broken(format!("the skill {name} cannot run: {why}")))
            }
            Some(Condition::Copy) => Err(Rejection::Broken(format!(
                "{name}.skill.md fires no trigger: its name is not its `# Skill:`"
            ))),
            _ if self.with_id(&trigger.id).is_some_and(is_live) => Ok(()),
            _ if trigger.source == EVENT => Err(Rejection::UnknownEvent(trigger.name.clone())),
            _ => Err(Rejection::Withdrawn),
        }
    }
}
