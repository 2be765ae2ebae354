//! The triggers that are in force, declared in approved skills or registered.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use skillrt_contracts::store::StoreError;
use skillrt_lang::Cron;
use tokio::sync::watch;

use super::scanner::Scanner;
use crate::home::clock::now_seconds;
use crate::home::faults::{self, Faults};
use crate::home::{Tasks, lock};
use crate::skills::Setup;
use crate::skills::declarations::{CRON, EVENT, Sources, Survey, Table, Trigger};

/// Every trigger of a home.
///
/// Nothing here asks who may change a trigger. The methods that change one wait for the disk; firing never does.
pub struct Triggers {
    survey: Survey,
    faults: Faults,
    /// Read when first needed, and locked for the whole of a change.
    sources: Mutex<Option<Sources>>,
    /// Locked only while `sources` is.
    scanner: Mutex<Scanner>,
    table: watch::Sender<Arc<Table>>,
}

impl Triggers {
    pub(crate) fn new(setup: &Setup, faults: Faults) -> Self {
        let (sources, scanner, table) = Default::default();
        Self { survey: Survey::of(setup), faults, sources, scanner, table }
    }

    /// Every trigger in force, enabled or not.
    pub fn list(&self) -> Vec<Trigger> {
        let (table, now) = (self.table(), now_seconds());
        // A lookup can read the whole skill, so each skill gets one, however many events it has.
        let mut known = HashMap::new();
        let live = table.all().iter().filter(|trigger| !trigger.has_expired(now));
        live.map(|trigger| {
            let skill = &trigger.skill_name;
            trigger.with_params(|| known.entry(skill).or_insert_with(|| self.vars_of(skill)).clone())
        })
        .collect()
    }

    /// Adds a trigger that outlasts a restart. An event that another trigger has passes to this one, unless
    /// either skill can move the machine.
    pub fn register(
        &self,
        skill_name: &str,
        source: &str,
        name: &str,
        expires_at: Option<u64>,
    ) -> Result<Trigger, StoreError> {
        check(source, name).map_err(StoreError::Refused)?;
        if expires_at.is_some_and(|expiry| expiry <= now_seconds()) {
            return Err(StoreError::Refused(
                "`expires_at` has passed; give it in seconds of Unix time".into(),
            ));
        }
        if let Err(missing @ StoreError::NoSuchSkill(_)) = self.survey.catalog.store().load(skill_name) {
            return Err(missing);
        }
        let trigger = Trigger {
            id: format!("trig-{:012x}", uuid::Uuid::new_v4().as_u64_pair().0 >> 16),
            declarative: false,
            expires_at,
            ..Trigger::declared(skill_name, source, name, now_seconds())
        };
        self.change(|sources| {
            sources.saved.push(trigger.clone());
            lock(&self.scanner).scan(&self.survey, sources)?;
            check_no_clash(sources, &trigger)?;
            let is_replaced = |old: &Trigger| {
                source == EVENT && old.source == EVENT && old.name == trigger.name && old.id != trigger.id
            };
            sources.saved.retain(|old| old.declarative || !is_replaced(old));
            Ok(())
        })?;
        Ok(self.described(&trigger))
    }

    /// Removes a trigger, and says whether there was one. A declared one returns when its skill changes or the
    /// runtime restarts.
    pub fn unregister(&self, id: &str) -> Result<bool, StoreError> {
        self.change(|sources| {
            sources.saved.retain(|trigger| trigger.declarative || trigger.id != id);
            sources.skills.values_mut().for_each(|skill| skill.triggers.retain(|trigger| trigger.id != id));
            Ok(self.table().with_id(id).is_some())
        })
    }

    /// Switches a trigger on or off, across restarts, and returns it if there is one.
    pub fn set_enabled(&self, id: &str, enabled: bool) -> Result<Option<Trigger>, StoreError> {
        self.change(|sources| {
            let Some(trigger) = self.table().with_id(id).cloned() else { return Ok(None) };
            let trigger = Trigger { enabled, ..trigger };
            match sources.saved.iter_mut().find(|saved| saved.id == id) {
                Some(saved) => saved.enabled = enabled,
                None => sources.saved.push(trigger.clone()),
            }
            sources.saved.retain(|saved| !(saved.declarative && saved.enabled));
            check_no_clash(sources, &trigger)?;
            Ok(Some(self.described(&trigger)))
        })
    }

    /// Removes every trigger of a skill that has been deleted.
    pub fn forget_skill(&self, name: &str) -> Result<(), StoreError> {
        self.change(|sources| {
            sources.saved.retain(|trigger| trigger.skill_name != name);
            sources.skills.remove(name);
            Ok(())
        })
    }

    /// Reads again what the skills declare. A daemon also does this by itself when their files change.
    pub fn refresh(&self) {
        let refreshed = self.change(|sources| lock(&self.scanner).scan(&self.survey, sources));
        self.faults.set("skills", refreshed.err());
    }

    /// Calls `commit`, which changes several skills, and takes them in together, so that no mixture is ever in force.
    pub(crate) fn across_release<T>(&self, commit: impl FnOnce() -> T) -> T {
        let mut sources = lock(&self.sources);
        let outcome = commit();
        if let (Some(sources), Ok(names)) = (sources.as_mut(), self.survey.catalog.store().names()) {
            // The scanner would take a missing file for the middle of a save.
            sources.skills.retain(|name, _| names.contains(name));
        }
        drop(sources);
        self.refresh();
        outcome
    }

    /// [`Triggers::refresh`], on a thread that may wait for the disk.
    pub(crate) async fn refresh_off_thread(self: &Arc<Self>, tasks: &Tasks) {
        let triggers = Arc::clone(self);
        tasks.blocking(move || triggers.refresh()).await;
    }

    /// What keeps triggers from firing, as of the last refresh.
    pub(crate) fn faults(&self) -> Vec<String> {
        self.table().faults()
    }

    /// The trigger that an event of this name fires.
    pub(crate) fn for_event(&self, name: &str) -> Option<Trigger> {
        self.table().for_event(name).filter(|trigger| trigger.is_live()).cloned()
    }

    /// Wakes after each change to the triggers or the skills.
    pub(crate) fn changes(&self) -> watch::Receiver<Arc<Table>> {
        self.table.subscribe()
    }

    pub(super) fn table(&self) -> Arc<Table> {
        Arc::clone(&self.table.borrow())
    }

    fn described(&self, trigger: &Trigger) -> Trigger {
        trigger.with_params(|| self.vars_of(&trigger.skill_name))
    }

    fn vars_of(&self, skill: &str) -> Vec<String> {
        self.survey
            .catalog
            .get(skill)
            .map(|skill| skill.vars().map(str::to_owned).collect())
            .unwrap_or_default()
    }

    /// Applies `edit` and saves what it changed. If it fails, or that cannot be saved, nothing changes.
    fn change<T>(&self, edit: impl FnOnce(&mut Sources) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut guard = lock(&self.sources);
        let current = guard.get_or_insert_with(|| Sources { saved: self.load(), ..Sources::default() });
        let mut edited = current.clone();
        let outcome = edit(&mut edited)?;
        if edited.saved != current.saved {
            edited.saved.retain(|trigger| !trigger.has_expired(now_seconds()));
            let stored: Vec<_> = edited.saved.iter().map(Trigger::to_stored).collect();
            skillrt_store::triggers::save(&self.survey.trigger_file, &stored)?;
        }
        let (before, mut after) = (self.table(), Table::of(&edited, now_seconds()));
        after.is_saving = lock(&self.scanner).is_saving();
        let known: HashSet<_> = before.shadowed.iter().map(|(loser, winner)| (&loser.id, winner)).collect();
        for (loser, winner) in
            after.shadowed.iter().filter(|(loser, winner)| !known.contains(&(&loser.id, winner)))
        {
            tracing::warn!(
                "the event {} starts {winner}, and not {}: an event has one skill",
                loser.name,
                loser.skill_name
            );
        }
        *current = edited;
        self.table.send_replace(Arc::new(after));
        Ok(outcome)
    }

    fn load(&self) -> Vec<Trigger> {
        let stored = skillrt_store::triggers::load(&self.survey.trigger_file).unwrap_or_else(|error| {
            self.faults.set("triggers", Some(error));
            Vec::new()
        });
        let file = self.survey.trigger_file.display();
        let unusable = stored.iter().find_map(|trigger| {
            let cause = check(&trigger.source, &trigger.name).err()?;
            Some(format!("{file}: {} never fires, because {cause}; mend it, and restart", trigger.id))
        });
        self.faults.set(faults::TRIGGERS_AT_START, unusable);
        stored.into_iter().map(Trigger::from_stored).collect()
    }
}

fn check(source: &str, name: &str) -> Result<(), String> {
    match source {
        CRON => Cron::parse(name).map(drop).map_err(|error| error.to_string()),
        EVENT if name.trim().is_empty() => Err("an event needs a name".to_owned()),
        EVENT => Ok(()),
        other => Err(format!("{other:?} is not a source of triggers: use cron or event")),
    }
}

/// Refuses a trigger whose event another skill claims, if either can move the machine.
fn check_no_clash(sources: &Sources, trigger: &Trigger) -> Result<(), StoreError> {
    let table = Table::of(sources, now_seconds());
    let clash = table.clashes.get(&trigger.name).filter(|_| trigger.enabled && trigger.source == EVENT);
    clash.map_or(Ok(()), |clash| Err(StoreError::Refused(format!("with this trigger, {clash}"))))
}
