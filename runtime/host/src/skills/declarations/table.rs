//! Which triggers exist. It reads no file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use skillrt_lang::Cron;
use skillrt_store::content_hash;
use skillrt_store::triggers::StoredTrigger;

use super::survey::{Condition, Declaration};
use crate::home::clock::now_seconds;

pub(crate) const CRON: &str = "cron";
pub(crate) const EVENT: &str = "event";

/// Something that starts a skill. It serializes as an item of the MCP tool `list_triggers`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Trigger {
    /// Names it to those who change it. A declared trigger keeps its id across restarts.
    pub id: String,
    /// The skill that it starts.
    pub skill_name: String,
    /// `cron` or `event`.
    pub source: String,
    /// The cron expression, or the event's name in lower case.
    pub name: String,
    /// When it was registered, or when its skill last changed, in seconds of Unix time.
    pub registered_at: u64,
    /// Whether the skill's header declares it.
    pub declarative: bool,
    /// Whether it fires.
    pub enabled: bool,
    /// When it lapses, in seconds of Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
    /// For an event, the skill's `# Vars:`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Vec<String>>,
}

impl Trigger {
    pub(crate) fn from_stored(stored: StoredTrigger) -> Self {
        let StoredTrigger { id, skill_name, source, name, declarative, enabled, registered_at, expires_at } =
            stored;
        let name = if source == EVENT { name.to_lowercase() } else { name };
        Self { id, skill_name, source, name, registered_at, declarative, enabled, expires_at, params: None }
    }

    pub(crate) fn declared(skill_name: &str, source: &str, name: &str, registered_at: u64) -> Self {
        let hash = content_hash(&format!("{skill_name}\n{source}\n{name}"));
        Self::from_stored(StoredTrigger {
            id: format!("decl-{}", &hash[..12]),
            skill_name: skill_name.to_owned(),
            source: source.to_owned(),
            name: name.to_owned(),
            declarative: true,
            enabled: true,
            registered_at,
            expires_at: None,
        })
    }

    pub(crate) fn to_stored(&self) -> StoredTrigger {
        let Self { id, skill_name, source, name, registered_at, declarative, enabled, expires_at, .. } =
            self.clone();
        StoredTrigger { id, skill_name, source, name, declarative, enabled, registered_at, expires_at }
    }

    /// Only an event has parameters, so only an event calls `vars`.
    pub(crate) fn with_params(&self, vars: impl FnOnce() -> Vec<String>) -> Self {
        Self { params: (self.source == EVENT).then(vars), ..self.clone() }
    }

    /// Whether it is a cron trigger for a day such as 30 February.
    fn names_no_date(&self) -> bool {
        let start = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        self.source == CRON && Cron::parse(&self.name).is_ok_and(|cron| cron.next_after(&start).is_none())
    }

    /// Whether it fires now.
    pub(crate) fn is_live(&self) -> bool {
        self.enabled && !self.has_expired(now_seconds())
    }

    pub(crate) fn has_expired(&self, now_seconds: u64) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now_seconds)
    }
}

/// Where triggers come from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    /// The trigger file: what was registered, and the declared triggers that were switched off.
    pub saved: Vec<Trigger>,
    /// Every stored skill, as it was when its last save had ended.
    pub skills: BTreeMap<String, Declaration>,
}

impl Sources {
    pub(crate) fn has_registered(&self, skill: &str) -> bool {
        self.saved.iter().any(|trigger| !trigger.declarative && trigger.skill_name == skill)
    }
}

/// An event that several approved skills claim, of which one can move the machine.
pub(crate) struct Clash {
    event: String,
    pub skills: Vec<String>,
}

impl fmt::Display for Clash {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (event, skills) = (&self.event, self.skills.join(" and "));
        write!(
            formatter,
            "the event {event} is claimed by {skills}, and one of them can move the machine; leave the event to one \
             skill, by disabling the other or changing its trigger"
        )
    }
}

/// A reason why triggers that are meant to fire do not.
pub(crate) struct Problem {
    /// The skill's file, the event or the trigger's id. It stays the same for as long as the problem lasts.
    pub subject: String,
    pub skill: String,
    pub message: String,
    /// When the skill last changed, in seconds of Unix time, or 0.
    pub changed_at: u64,
}

/// The triggers in force.
#[derive(Default)]
pub(crate) struct Table {
    triggers: Vec<Trigger>,
    by_id: HashMap<String, usize>,
    by_event: HashMap<String, usize>,
    pub skills: BTreeMap<String, Declaration>,
    /// Each trigger whose event another has, with the skill that has it.
    pub shadowed: Vec<(Trigger, String)>,
    /// By the event's name.
    pub clashes: BTreeMap<String, Clash>,
    pub problems: Vec<Problem>,
    /// Whether a skill is being saved, so that this table will soon be replaced.
    pub is_saving: bool,
}

impl Table {
    pub(crate) fn of(sources: &Sources, now_seconds: u64) -> Self {
        let (switched_off, registered): (Vec<_>, Vec<_>) = sources
            .saved
            .iter()
            .filter(|saved| !saved.has_expired(now_seconds))
            .partition(|saved| saved.declarative);
        let mut declared: Vec<Trigger> = sources.skills.values().flat_map(|it| it.triggers.clone()).collect();
        declared.sort_by_key(|trigger| trigger.registered_at);
        let switched_off: HashSet<_> = switched_off.iter().map(|off| &off.id).collect();
        for trigger in &mut declared {
            trigger.enabled = !switched_off.contains(&trigger.id);
        }
        let all: Vec<Trigger> = declared.into_iter().chain(registered.into_iter().cloned()).collect();
        let mut table = Self { skills: sources.skills.clone(), ..Self::default() };
        let guarded = table.judge_claims(&all);
        for trigger in all {
            let is_guarded = trigger.source == EVENT && guarded.contains(&trigger.name);
            if is_guarded { table.add_guarded(trigger) } else { table.add(trigger) }
        }
        table.by_id =
            table.triggers.iter().enumerate().map(|(index, trigger)| (trigger.id.clone(), index)).collect();
        table.problems = table.find_problems();
        table
    }

    /// Notes the clashes, and returns the events that a skill which can move the machine claims.
    fn judge_claims(&mut self, all: &[Trigger]) -> HashSet<String> {
        let mut claims = BTreeMap::<&String, BTreeSet<&String>>::new();
        for trigger in all.iter().filter(|trigger| trigger.source == EVENT && self.is_claim(trigger)) {
            claims.entry(&trigger.name).or_default().insert(&trigger.skill_name);
        }
        claims.retain(|_, skills| skills.iter().any(|skill| self.skills[*skill].can_move));
        for (event, skills) in claims.iter().filter(|(_, skills)| skills.len() > 1) {
            let (event, skills) = ((*event).clone(), skills.iter().copied().cloned().collect());
            self.clashes.insert(event.clone(), Clash { event, skills });
        }
        claims.into_keys().cloned().collect()
    }

    fn is_claim(&self, trigger: &Trigger) -> bool {
        trigger.enabled && self.skills.get(&trigger.skill_name).is_some_and(Declaration::is_in_use)
    }

    /// A trigger that is switched off, or whose skill is not approved, takes no event from a machine's skill.
    fn add_guarded(&mut self, trigger: Trigger) {
        if self.is_claim(&trigger) {
            self.by_event.insert(trigger.name.clone(), self.triggers.len());
        }
        self.triggers.push(trigger);
    }

    /// An event starts one skill. A registered trigger wins it from a declared one, and a later from an earlier.
    fn add(&mut self, trigger: Trigger) {
        let new = self.triggers.len();
        let index = if trigger.source == EVENT {
            *self.by_event.entry(trigger.name.clone()).or_insert(new)
        } else {
            new
        };
        if index == new {
            return self.triggers.push(trigger);
        }
        let winner = trigger.skill_name.clone();
        let loser = std::mem::replace(&mut self.triggers[index], trigger);
        if loser.skill_name != winner {
            self.shadowed.push((loser, winner));
        }
    }

    fn find_problems(&self) -> Vec<Problem> {
        let problem = |subject, skill: &String, message| Problem {
            subject,
            skill: skill.clone(),
            message,
            changed_at: self.skills[skill].changed_at,
        };
        let broken = self.skills.iter().filter_map(|(name, declaration)| {
            let Condition::Broken(why) = &declaration.condition else { return None };
            let message = format!("the skill {name} cannot run, so no trigger of it fires: {why}");
            Some(problem(format!("{name}.skill.md"), name, message))
        });
        let clashes =
            self.clashes.values().map(|it| problem(it.event.clone(), &it.skills[0], it.to_string()));
        let in_use = self.triggers.iter().filter(|trigger| self.is_claim(trigger));
        let dateless =
            in_use.filter(|it| it.names_no_date()).map(|Trigger { id, skill_name, name, .. }| {
                let message = format!(
                    "the trigger `cron: {name}` of {skill_name} never fires; give it a date that exists"
                );
                problem(id.clone(), skill_name, message)
            });
        broken.chain(clashes).chain(dateless).collect()
    }

    pub(crate) fn faults(&self) -> Vec<String> {
        self.problems.iter().map(|problem| problem.message.clone()).collect()
    }

    /// The first clash that `skill` is part of.
    pub(crate) fn clash_with(&self, skill: &str) -> Option<String> {
        self.clashes.values().find(|clash| clash.skills.iter().any(|it| it == skill)).map(Clash::to_string)
    }

    pub(crate) fn all(&self) -> &[Trigger] {
        &self.triggers
    }

    pub(crate) fn with_id(&self, id: &str) -> Option<&Trigger> {
        self.by_id.get(id).map(|index| &self.triggers[*index])
    }

    pub(crate) fn for_event(&self, name: &str) -> Option<&Trigger> {
        self.by_event.get(&name.to_lowercase()).map(|index| &self.triggers[*index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declaring(skills: &[(&str, u64)]) -> Sources {
        let entry = |(skill, at): &(&str, u64)| {
            let triggers = vec![Trigger::declared(skill, EVENT, "Jam", *at)];
            (
                skill.to_string(),
                Declaration { condition: Condition::Ready, triggers, ..Declaration::default() },
            )
        };
        Sources { saved: Vec::new(), skills: skills.iter().map(entry).collect() }
    }

    #[test]
    fn s14_an_event_that_can_move_the_machine_passes_to_no_other_skill() {
        let mut sources = declaring(&[("newer", 2), ("older", 1)]);
        sources.skills.get_mut("older").unwrap().can_move = true;
        assert!(Table::of(&sources, 0).clash_with("newer").unwrap().contains("newer and older"));

        sources.saved.push(Trigger { enabled: false, ..Trigger::declared("newer", EVENT, "Jam", 2) });
        sources.saved.push(Trigger { declarative: false, ..Trigger::declared("deleted", EVENT, "jam", 3) });
        let table = Table::of(&sources, 0);
        assert_eq!((table.for_event("jam").unwrap().skill_name.as_str(), table.faults()), ("older", vec![]));
    }

    #[test]
    fn an_event_goes_to_one_skill_and_the_loser_is_reported() {
        let mut sources = declaring(&[("newer", 2), ("older", 1)]);
        let table = Table::of(&sources, 0);
        assert_eq!(table.for_event("JAM").unwrap().skill_name, "newer");
        assert_eq!((table.all().len(), table.shadowed[0].0.skill_name.as_str()), (1, "older"));

        sources
            .saved
            .push(Trigger { declarative: false, ..Trigger::declared("registered", EVENT, "jam", 0) });
        assert_eq!(Table::of(&sources, 0).for_event("jam").unwrap().skill_name, "registered");
    }

    #[test]
    fn a_declared_trigger_that_was_switched_off_stays_off_when_its_skill_changes() {
        let mut sources = declaring(&[("clear", 9)]);
        sources.saved.push(Trigger { enabled: false, ..Trigger::declared("clear", EVENT, "Jam", 1) });
        assert!(!Table::of(&sources, 0).for_event("jam").unwrap().enabled);
    }
}
