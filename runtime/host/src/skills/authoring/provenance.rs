//! The record of what went into a compiled skill, and whether that still holds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrt_contracts::store::{SkillStore, StoreError, StoredSkill};

/// The version of the record's format, and of the language.
const VERSION: &str = "1.0";

/// The content of a `NAME.provenance.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    provenance_version: String,
    language_version: String,
    compiler_version: String,
    compiled_at: String,
    source_skill: SourceSkill,
    data_skills_inlined: Vec<SkillStamp>,
}

/// The compiled skill. Its version and hash are known if it was stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct SourceSkill {
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_hash: Option<String>,
}

/// One text of a stored skill.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SkillStamp {
    name: String,
    version: String,
    content_hash: String,
}

impl SkillStamp {
    pub(super) fn of(skill: &StoredSkill) -> Self {
        Self {
            name: skill.name.clone(),
            version: skill.version.clone(),
            content_hash: skill.content_hash.clone(),
        }
    }
}

/// How a [`Provenance`] compares with the store. It serializes as the output of `audit --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Audit {
    audited_at: String,
    provenance: Provenance,
    /// One for each data skill that is not as it was.
    pub findings: Vec<AuditFinding>,
    /// Whether there are findings.
    pub is_stale: bool,
}

/// A data skill that has changed or gone.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AuditFinding {
    /// `stale-data-skill` or `missing-data-skill`.
    pub rule: &'static str,
    severity: &'static str,
    skill_name: String,
    recorded_content_hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_content_hash: Option<String>,
    /// What happened, and what to do.
    pub message: String,
}

impl Provenance {
    pub(super) fn new(name: Option<String>, stored: Option<SkillStamp>, inlined: Vec<SkillStamp>) -> Self {
        let (version, content_hash) = stored.map(|stamp| (stamp.version, stamp.content_hash)).unzip();
        Self {
            provenance_version: VERSION.to_owned(),
            language_version: VERSION.to_owned(),
            compiler_version: env!("CARGO_PKG_VERSION").to_owned(),
            compiled_at: now(),
            source_skill: SourceSkill { name, version, content_hash },
            data_skills_inlined: inlined,
        }
    }

    /// Compares each data skill with what `store` holds now.
    pub fn audit(self, store: &dyn SkillStore) -> Result<Audit, StoreError> {
        let checked =
            self.data_skills_inlined.iter().filter_map(|recorded| check(recorded, store).transpose());
        let findings: Vec<_> = checked.collect::<Result<_, _>>()?;
        Ok(Audit { audited_at: now(), provenance: self, is_stale: !findings.is_empty(), findings })
    }
}

fn check(recorded: &SkillStamp, store: &dyn SkillStore) -> Result<Option<AuditFinding>, StoreError> {
    let (rule, severity, change, current_content_hash) = match store.load(&recorded.name) {
        Ok(current) if current.content_hash == recorded.content_hash => return Ok(None),
        Ok(current) => {
            ("stale-data-skill", "warning", "has changed; compile again", Some(current.content_hash))
        }
        Err(StoreError::NoSuchSkill(_)) => ("missing-data-skill", "error", "is no longer stored", None),
        Err(error) => return Err(error),
    };
    Ok(Some(AuditFinding {
        rule,
        severity,
        message: format!("the data skill {:?} {change}", recorded.name),
        skill_name: recorded.name.clone(),
        recorded_content_hash: recorded.content_hash.clone(),
        current_content_hash,
    }))
}

fn now() -> String {
    format!("{:.3}", Timestamp::now())
}
