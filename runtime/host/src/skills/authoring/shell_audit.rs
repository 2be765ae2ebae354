//! The programs that the stored skills run.

use std::collections::BTreeMap;

use serde::Serialize;
use skillrt_contracts::store::StoreError;
use skillrt_lang::Surface;

use super::parse;
use crate::skills::Setup;

/// What an allowlist must hold for every stored skill to run. It serializes as `shell-audit --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShellAudit {
    /// How many skills are stored.
    pub skills_scanned: usize,
    /// Each program, in alphabetical order.
    pub binaries: Vec<ProgramUse>,
    /// The programs as the value of `SKILLSCRIPT_SHELL_ALLOWLIST`.
    pub allowlist_value: String,
    /// Why the list may lack a program: one sentence for each such skill.
    #[serde(skip)]
    pub gaps: Vec<String>,
}

/// One program, and who runs it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ProgramUse {
    /// The program, as the skills name it.
    pub binary: String,
    /// The skills.
    pub used_by: Vec<String>,
}

impl ShellAudit {
    /// Reads every stored skill.
    pub fn of(setup: &Setup) -> Result<Self, StoreError> {
        let store = setup.catalog.store();
        let names = store.names()?;
        let (mut users, mut gaps) = (BTreeMap::<String, Vec<String>>::new(), Vec::new());
        for name in &names {
            let parsed = match store.load(name) {
                Ok(stored) => parse(setup, &stored.source),
                Err(error) => {
                    gaps.push(error.to_string());
                    continue;
                }
            };
            let surface = Surface::of(&parsed.skill);
            for binary in surface.shell_binaries {
                users.entry(binary.to_owned()).or_default().push(name.clone());
            }
            gaps.extend(
                (!surface.computed_binaries.is_empty())
                    .then(|| format!("{name} picks a program while it runs")),
            );
            gaps.extend(
                (!parsed.diagnostics.is_empty())
                    .then(|| format!("{name} has lines that cannot be read; lint it")),
            );
        }
        // The value is meant to be pasted, so a name that would add an entry or a command stays out of it.
        let is_plain =
            |name: &&str| name.chars().all(|next| next.is_alphanumeric() || "/._+-".contains(next));
        let (plain, odd): (Vec<_>, Vec<_>) = users.keys().map(String::as_str).partition(is_plain);
        gaps.extend(
            odd.iter().map(|name| format!("the program {name:?} has an unusual name; add it by hand")),
        );
        let allowlist_value = plain.join(",");
        let binaries = users.into_iter().map(|(binary, used_by)| ProgramUse { binary, used_by }).collect();
        Ok(Self { skills_scanned: names.len(), binaries, allowlist_value, gaps })
    }
}
