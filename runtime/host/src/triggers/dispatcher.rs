//! Turns a trigger that fires into a run. A fire that meets a save of its skill waits for the end of that save.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use skillrt_contracts::run;
use skillrt_contracts::store::StoreError;
use tokio::sync::OwnedMutexGuard;

use super::registry::Triggers;
use crate::home::{Tasks, clock, lock};
use crate::runs::{Accepted, Arrival, Event, Job, Origin, Rejection, Runs, fired};
use crate::skills::Setup;
use crate::skills::catalog::CompiledSkill;
use crate::skills::declarations::{CRON, Condition, Declaration, EVENT, Table, Trigger};

/// How often the skills are read again while a save is under way. At other times nothing is polled.
pub(super) const RECHECK: Duration = Duration::from_millis(100);
const LONGEST_NAME_RECORDED: usize = 200;

/// Starts the runs of events and of cron.
pub struct Dispatcher {
    /// For each skill, the line in which its fires wait for a save to end (S12).
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    setup: Setup,
    triggers: Arc<Triggers>,
    runs: Arc<Runs>,
    tasks: Tasks,
}

/// A skill whose files are whole, and are those from which the trigger was read.
struct Found {
    skill: Arc<CompiledSkill>,
    /// The skill's next fire waits until this is dropped, so keep it until the run has its place (S12).
    _turn: OwnedMutexGuard<()>,
}

impl Dispatcher {
    pub(crate) fn new(setup: Setup, triggers: Arc<Triggers>, runs: Arc<Runs>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self { turns: Mutex::default(), setup, triggers, runs, tasks })
    }

    /// Admits the run that an event triggers, and returns at once. Runs start in the order of these calls (S12).
    ///
    /// This looks at the skill's file, so do not call it on the links' runtime.
    pub async fn event(&self, event: Event) -> Result<Accepted, Rejection> {
        self.event_since(event, Instant::now(), self.runs.arrival()).await
    }

    /// [`Dispatcher::event`], for one that has already waited `since` it came.
    pub(crate) async fn event_since(
        &self,
        event: Event,
        since: Instant,
        arrival: Arrival,
    ) -> Result<Accepted, Rejection> {
        let ids = match event.id {
            Some(_) => Some(self.setup.traces.event_ids().await),
            None => None,
        };
        let Some(trigger) = self.triggers.for_event(&event.name) else {
            let name: String = event.name.chars().take(LONGEST_NAME_RECORDED).collect();
            let unknown = self.unknown_event(name.clone());
            self.runs.refusals.record("", fired(EVENT, name, None), &unknown);
            return Err(unknown);
        };
        let fired = fired(EVENT, trigger.name.clone(), Some(trigger.id.clone()));
        let admitted = self.skill_of(&trigger, since).await.and_then(|found| {
            let job = self.runs.job(Arc::clone(&found.skill), Origin::Trigger, fired.clone());
            self.runs.admit_once(Job { since, arrival, ..job }.with_event(event)?, ids)
        });
        admitted.inspect_err(|rejection| self.runs.refusals.record(&trigger.skill_name, fired, rejection))
    }

    /// Admits the run that was due `at` this time, or records that it was `missed`.
    pub(super) fn cron(self: &Arc<Self>, trigger: &Trigger, at: Timestamp, missed: bool) {
        let fired_at_ms = at.as_millisecond().unsigned_abs();
        let fired =
            run::Trigger { fired_at_ms, ..fired(CRON, trigger.name.clone(), Some(trigger.id.clone())) };
        let lateness = Duration::from_millis(clock::now_ms().saturating_sub(fired_at_ms));
        let since = Instant::now().checked_sub(lateness).unwrap_or_else(Instant::now);
        let (this, trigger, arrival) = (Arc::clone(self), trigger.clone(), self.runs.arrival());
        let mut fire = Box::pin(async move {
            let found = match missed {
                true => Err(Rejection::Late(this.setup.settings.limits.start_delay)),
                false => this.skill_of(&trigger, since).await,
            };
            let admitted = found.and_then(|found| {
                let job = this.runs.job(Arc::clone(&found.skill), Origin::Trigger, fired.clone());
                this.runs.admit(Job { since, arrival, ..job })
            });
            if let Err(rejection) = admitted {
                this.runs.refusals.record(&trigger.skill_name, fired, &rejection);
            }
        });
        // Only a fire that meets a save has to wait, and it must not hold up the others.
        if (&mut fire).now_or_never().is_none() {
            self.tasks.spawn(fire);
        }
    }

    /// The skill that `trigger`, which fired at `since`, may start.
    async fn skill_of(&self, trigger: &Trigger, since: Instant) -> Result<Found, Rejection> {
        let (triggers, name) = (&self.triggers, &trigger.skill_name);
        let turn = Arc::clone(lock(&self.turns).entry(name.clone()).or_default());
        let find = async {
            let _turn = turn.lock_owned().await;
            let (mut tables, mut has_refreshed) = (triggers.changes(), false);
            loop {
                let table = Arc::clone(&tables.borrow_and_update());
                let skill = self.setup.catalog.get(name);
                let now = self.setup.catalog.fingerprint(name, skill.as_ref());
                let known = table.skills.get(name);
                if known.map_or(now.is_missing(name), |known| known.fingerprint.holds_in(&now)) {
                    check(&table, trigger, known)?;
                    let skill = skill?;
                    return Ok(skill.check_approved().map(|()| Found { skill, _turn })?);
                }
                if !std::mem::replace(&mut has_refreshed, true) {
                    // The watcher does not see every change: the file may be a link, or on another machine.
                    triggers.refresh_off_thread(&self.tasks).await;
                } else if let (Err(error @ StoreError::Storage(_)), false) = (skill, table.is_saving) {
                    return Err(error.into());
                } else if tokio::time::timeout(RECHECK, tables.changed()).await.is_err() {
                    has_refreshed = false;
                }
            }
        };
        let limit = self.setup.settings.limits.start_delay;
        tokio::time::timeout_at((since + limit).into(), find).await.unwrap_or(Err(Rejection::Late(limit)))
    }

    /// Why an event that no trigger has is refused. It may be meant for a skill whose triggers cannot be read.
    fn unknown_event(&self, name: String) -> Rejection {
        let table = self.triggers.table();
        let is_unknown = |skill: &str| table.skills[skill].triggers.is_empty();
        match table.problems.iter().find(|problem| is_unknown(&problem.skill)) {
            Some(problem) => {
                Rejection::Broken(format!("{}; {}", Rejection::UnknownEvent(name), problem.message))
            }
            None => Rejection::UnknownEvent(name),
        }
    }
}

/// Whether `trigger` is still in force, and its skill can run.
fn check(table: &Table, trigger: &Trigger, skill: Option<&Declaration>) -> Result<(), Rejection> {
    let name = &trigger.skill_name;
    if let Some(clash) = table.clashes.get(&trigger.name).filter(|_| trigger.source == EVENT) {
        return Err(Rejection::Clash(clash.to_string()));
    }
    match skill.map(|skill| &skill.condition) {
        Some(Condition::Broken(why)) => Err(Rejection::Broken(format!("the skill {name} cannot run: {why}"))),
        Some(Condition::Copy) => Err(Rejection::Broken(format!(
            "{name}.skill.md fires no trigger: its name is not its `# Skill:`"
        ))),
        _ if table.with_id(&trigger.id).is_some_and(Trigger::is_live) => Ok(()),
        _ if trigger.source == EVENT => Err(Rejection::UnknownEvent(trigger.name.clone())),
        _ => Err(Rejection::Withdrawn),
    }
}
