//! Reads what each skill declares, and whether its triggers can fire.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use skillrt_contracts::status::{SkillStatus, header_value, line_value, lines};
use skillrt_contracts::store::{StoreError, StoredSkill};
use skillrt_contracts::text::strip_bom;
use skillrt_lang::lint;

use super::table::{Sources, Table, Trigger};
use crate::home::clock::now_seconds;
use crate::home::wiring::Wiring;
use crate::skills::authoring::motion_errors;
use crate::skills::catalog::{Catalog, CompiledSkill, Fingerprint};
use crate::skills::{Setup, SkillRef};

const CUT_SHORT: &str = "its file is empty or cut short; restore it, or delete it";

/// One skill, as far as triggers are concerned.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Declaration {
    /// The texts that were read: its own, and those of the skills that it runs or inlines.
    pub fingerprint: Fingerprint,
    pub condition: Condition,
    /// What its header declares.
    pub triggers: Vec<Trigger>,
    pub can_move: bool,
    /// When its file last changed, in seconds of Unix time, or 0.
    pub changed_at: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Condition {
    /// It is approved, has triggers, and can run.
    Ready,
    /// No trigger is meant to start it: it has none, or it is a draft, is disabled or is gone.
    #[default]
    Idle,
    /// It is a copy of another skill's file.
    Copy,
    /// Triggers are meant to start it, and cannot. The text says why, and calls the skill "it".
    Broken(String),
}

/// Reads the skills of one home. Every method waits for the disk.
#[derive(Clone)]
pub(crate) struct Survey {
    pub(crate) catalog: Arc<Catalog>,
    wiring: Arc<Wiring>,
    pub(crate) trigger_file: PathBuf,
}

impl Survey {
    pub(crate) fn of(setup: &Setup) -> Self {
        Self {
            catalog: Arc::clone(&setup.catalog),
            wiring: Arc::clone(&setup.wiring),
            trigger_file: setup.settings.paths.triggers.clone(),
        }
    }

    /// What keeps triggers from firing, as the files show it.
    pub(crate) fn faults(&self) -> Vec<String> {
        match self.read_all() {
            Ok(sources) => Table::of(&sources, now_seconds()).faults(),
            Err(error) => vec![format!("skills: {error}")],
        }
    }

    /// Refuses to let `source` become the approved skill `name` if its triggers would not work, or would keep
    /// another skill's from working. With a device wired, also if it has a wait or a stop that cannot work.
    pub(crate) fn check_approval(&self, name: &str, source: &str) -> Result<(), StoreError> {
        let refuse = |why: String| Err(StoreError::Refused(format!("{name:?} cannot be approved: {why}")));
        let origin = format!("{name}.skill.md");
        if self.wiring.can_command_devices() {
            let parsed = skillrt_lang::parse_with(source, self.catalog.limits());
            if let Some(error) = motion_errors(&self.catalog, &self.wiring, &parsed).first() {
                return refuse(format!("it would not work as written:\n{}", error.render(source, &origin)));
            }
        }
        let skill = self.catalog.find(&SkillRef::Source { text: source.to_owned(), origin })?;
        let triggers = declared_in(name, source, 0);
        if let Some(why) = misnamed(name, source).filter(|_| !triggers.is_empty()) {
            return refuse(why);
        }
        let mut sources = self.read_all()?;
        // A skill whose signature does not fit is not approved, and is judged when it is signed again.
        let is_approved = |other: &String| {
            let stored = self.catalog.store().load(other).ok();
            stored.is_none_or(|stored| self.catalog.approval().admit(&stored.source).is_ok())
        };
        sources
            .skills
            .retain(|other, declaration| declaration.condition == Condition::Ready || is_approved(other));
        let can_move = self.can_move(&skill);
        let candidate =
            Declaration { condition: Condition::Ready, triggers, can_move, ..Declaration::default() };
        sources.skills.insert(name.to_owned(), candidate);
        Table::of(&sources, now_seconds()).clash_with(name).map_or(Ok(()), refuse)
    }

    /// With an actuator wired, refuses a text that has errors of its own, whatever the other skills hold.
    pub(crate) fn check_text(&self, name: &str, source: &str) -> Result<(), StoreError> {
        let parsed = skillrt_lang::parse_with(source, self.catalog.limits());
        let errors = lint::errors(&parsed, &lint::Environment::default());
        errors.first().filter(|_| self.wiring.can_command_devices()).map_or(Ok(()), |error| {
            let finding = error.render(source, &format!("{name}.skill.md"));
            Err(StoreError::Refused(format!(
                "{name:?} cannot be approved, because it cannot run:\n{finding}"
            )))
        })
    }

    fn read_all(&self) -> Result<Sources, StoreError> {
        let saved = skillrt_store::triggers::peek(&self.trigger_file).into_iter().map(Trigger::from_stored);
        let mut sources = Sources { saved: saved.collect(), skills: BTreeMap::new() };
        for name in self.catalog.store().names()? {
            let declaration = self.read(&name, sources.has_registered(&name), None);
            sources.skills.insert(name, declaration);
        }
        Ok(sources)
    }

    /// Reads one skill. `before` supplies the triggers of a file that is too broken to show them.
    pub(crate) fn read(&self, name: &str, is_registered: bool, before: Option<&Declaration>) -> Declaration {
        let stored = self.catalog.store().load(name);
        let idle = Declaration {
            fingerprint: Fingerprint::of_file(name, stored.as_ref()),
            ..Declaration::default()
        };
        let was_in_use = before.is_some_and(Declaration::is_in_use);
        let broken = |why: String, idle: Declaration| Declaration {
            condition: Condition::Broken(why),
            triggers: before.map(|before| before.triggers.clone()).unwrap_or_default(),
            can_move: before.map_or(self.wiring.can_command_devices(), |before| before.can_move),
            ..idle
        };
        let stored = match stored {
            Ok(stored) => stored,
            Err(StoreError::NoSuchSkill(_)) => return idle,
            Err(_) if before.is_some() && !was_in_use => return idle,
            Err(error) => return broken(format!("its file cannot be read: {error}"), idle),
        };
        let StoredSkill { source, updated_at, .. } = &stored;
        let idle = Declaration { changed_at: *updated_at, ..idle };
        let has_triggers = is_registered || trigger_lines(source).next().is_some();
        match declared_status(source) {
            None | Some(Ok(SkillStatus::Approved))
                if before.is_none_or(Declaration::is_cut_short) && is_cut_short(source) =>
            {
                return broken(CUT_SHORT.to_owned(), idle);
            }
            Some(Ok(SkillStatus::Approved)) if has_triggers => {}
            None if has_triggers && any_line(source, "Status").any(|it| it.starts_with("Approved")) => {
                return broken("its `# Status:` line is indented, or below an op".to_owned(), idle);
            }
            None if was_in_use => return broken("its file has lost its `# Status:` line".to_owned(), idle),
            Some(Err(why)) if has_triggers => return broken(why, idle),
            // A mistake in the `# Triggers:` line itself looks like its removal, but for the error.
            Some(Ok(SkillStatus::Approved))
                if was_in_use || any_line(source, "Triggers").next().is_some() => {}
            _ => return idle,
        }
        if let Some(why) = misnamed(name, source) {
            let original =
                header_value(source, "Skill").and_then(|name| self.catalog.store().load(name).ok());
            let condition = if original.is_some() { Condition::Copy } else { Condition::Broken(why) };
            return Declaration { condition, ..idle };
        }
        // This also compiles the skill, so that its first fire does not have to.
        let Ok(skill) = self.catalog.get(name) else { return broken("it has just changed".to_owned(), idle) };
        let idle = Declaration { fingerprint: self.catalog.fingerprint(name, Ok(&skill)), ..idle };
        let (triggers, can_move) = (declared_in(name, source, *updated_at), self.can_move(&skill));
        match self.catalog.why_unrunnable(&skill) {
            Some(why) if triggers.is_empty() => broken(why, idle),
            Some(why) => {
                let known = broken(why, idle);
                Declaration { triggers, can_move: can_move || known.can_move, ..known }
            }
            None if !has_triggers => idle,
            None if can_move && header_value(source, "Skill").is_none() => {
                let why = format!("it could be a stray copy; add the line `# Skill: {name}` if it is not");
                Declaration { condition: Condition::Broken(why), ..idle }
            }
            None => Declaration { condition: Condition::Ready, triggers, can_move, ..idle },
        }
    }

    fn can_move(&self, skill: &Arc<CompiledSkill>) -> bool {
        self.catalog.reach_of(skill).commands_device(&self.wiring, |index, tool| {
            self.wiring.entries()[index]
                .tools()
                .into_iter()
                .flatten()
                .any(|it| it.name == tool && it.read_only)
        })
    }
}

impl Declaration {
    /// Whether too little was left of its file, when it was first read, to tell whether it had triggers.
    pub(crate) fn is_cut_short(&self) -> bool {
        matches!(&self.condition, Condition::Broken(why) if why == CUT_SHORT)
    }

    /// Whether triggers are meant to start it.
    pub(crate) fn is_in_use(&self) -> bool {
        matches!(self.condition, Condition::Ready | Condition::Broken(_))
    }
}

/// Each event that is refused because several skills claim it: those skills, and a message.
pub fn event_clashes(setup: &Setup) -> Vec<(Vec<String>, String)> {
    let sources = Survey::of(setup).read_all().unwrap_or_default();
    let table = Table::of(&sources, now_seconds());
    table.clashes.into_values().map(|clash| (clash.skills.clone(), clash.to_string())).collect()
}

/// Why the file of an approved skill fires no trigger, if its name is not its `# Skill:`.
pub fn misnamed(file: &str, source: &str) -> Option<String> {
    let name = header_value(source, "Skill").filter(|name| *name != file)?;
    Some(format!(
        "its file is {file}.skill.md and its header says `# Skill: {name}`, so it fires no trigger; delete the file \
         if it is a copy, or make the two names the same"
    ))
}

/// As a power cut leaves a file that was being saved: with no trigger, and with zeros or nothing but header lines.
fn is_cut_short(source: &str) -> bool {
    let is_header = |line: &str| line.is_empty() || line.starts_with('#');
    let has_no_body = strip_bom(source).lines().map(str::trim).all(is_header);
    (has_no_body || source.contains('\0')) && trigger_lines(source).next().is_none()
}

/// Unlike [`SkillStatus::of`], this tells a draft from a file whose status is missing or misspelt.
fn declared_status(source: &str) -> Option<Result<SkillStatus, String>> {
    header_value(source, "Status")?.split_whitespace().next().map(str::parse)
}

/// The value of each `# key:` line, even of one that is out of place.
fn any_line<'a>(source: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    lines(source).filter_map(move |(line, _)| line_value(&source[line], key))
}

fn trigger_lines(source: &str) -> impl Iterator<Item = &str> {
    lines(source)
        .filter(|(_, in_header)| *in_header)
        .filter_map(|(line, _)| line_value(&source[line], "Triggers"))
}

/// A source that does not parse may have lost its header, so then its `# Triggers:` lines are parsed alone.
fn declared_in(name: &str, source: &str, changed_at: u64) -> Vec<Trigger> {
    let parse = |source: &str| skillrt_lang::parse(source).skill.header.triggers;
    let mut declared = parse(source);
    if declared.is_empty() {
        declared = trigger_lines(source).flat_map(|line| parse(&format!("# Triggers: {line}\n"))).collect();
    }
    let mut seen = HashSet::new();
    (declared.iter())
        .map(|each| Trigger::declared(name, each.source.as_str(), &each.name.value, changed_at))
        .filter(|trigger| seen.insert(trigger.id.clone()))
        .collect()
}
