use std::fs;

use skillrt_contracts::status::SkillStatus;
use skillrt_contracts::store::{SkillStore, StoreError};

use super::*;

const DRAFT: &str = "# Skill: dock\n# Status: Draft\n\nDocking.\n";
const APPROVED: &str = "# Skill: dock\r\n# Status: Approved\r\n\r\nAngedockt ✓";

fn with_each_store(check: impl Fn(&dyn SkillStore)) {
    let home = tempfile::tempdir().unwrap();
    check(&FilesystemSkillStore::new(home.path().join("skills")));
    check(&SqliteSkillStore::new(home.path().join("db/skills.db")));
}

#[test]
fn a_skill_comes_back_as_it_was_saved_with_its_history_and_first_author() {
    with_each_store(|store| {
        assert!(store.names().unwrap().is_empty());
        let first = store.save("dock", DRAFT, Some("planner")).unwrap();
        let second = store.save("dock", APPROVED, Some("operator")).unwrap();

        let skill = store.load("dock").unwrap();
        assert_eq!((skill.source.as_str(), skill.status), (APPROVED, SkillStatus::Approved));
        assert_eq!(skill.author.as_deref(), Some("planner"));
        assert_eq!(skill.version, content_hash(APPROVED)[..12]);
        assert_eq!(second.previous_status, Some(SkillStatus::Draft));
        assert_eq!(store.versions("dock").unwrap(), [first, second]);
        assert_eq!(store.names().unwrap(), ["dock"]);
    });
}

#[test]
fn deleting_frees_the_name() {
    with_each_store(|store| {
        store.save("dock", DRAFT, Some("planner")).unwrap();
        store.delete("dock").unwrap();
        assert_eq!(store.delete("dock"), Err(no_such_skill("dock")));
        assert_eq!(store.versions("dock"), Err(no_such_skill("dock")));
        store.save("dock", DRAFT, None).unwrap();
        assert_eq!(store.load("dock").unwrap().author, None);
    });
}

#[test]
fn a_stamp_never_hides_a_change() {
    with_each_store(|store| {
        store.save("dock", DRAFT, None).unwrap();
        let before = store.stamp("dock");
        store.save("dock", &DRAFT.replace("Docking", "Dockinq"), None).unwrap();
        assert!(before.is_none() || before != store.stamp("dock"));
    });
}

#[test]
fn no_name_leads_out_of_the_store() {
    with_each_store(|store| {
        for name in ["", "../dock", "/dock", ".dock", "do\nck", &"d".repeat(201)] {
            assert!(matches!(store.save(name, DRAFT, None), Err(StoreError::Refused(_))), "{name:?}");
        }
    });
    let home = tempfile::tempdir().unwrap();
    FilesystemSkillStore::new(home.path()).save("dock", DRAFT, None).unwrap();
    let inner = FilesystemSkillStore::new(home.path().join("inner"));
    inner.save("lift", DRAFT, None).unwrap();
    assert_eq!(inner.load("../dock"), Err(no_such_skill("../dock")));
    assert_eq!(inner.delete("../dock"), Err(no_such_skill("../dock")));
}

#[test]
fn a_file_made_by_hand_is_a_skill_and_a_torn_history_is_passed_over() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("tür auf.skill.md"), DRAFT).unwrap();
    fs::write(home.path().join("._tür auf.skill.md"), [0xff]).unwrap();
    fs::write(home.path().join("tür auf.versions.jsonl"), "{\"name\": \"t").unwrap();
    let store = FilesystemSkillStore::new(home.path());

    assert_eq!(store.names().unwrap(), ["tür auf"]);
    assert_eq!(store.versions("tür auf").unwrap()[0].content_hash, content_hash(DRAFT));
    let change = store.save("tür auf", APPROVED, Some("operator")).unwrap();
    assert_eq!(store.versions("tür auf").unwrap(), [change]);
}

#[test]
fn sqlite_keeps_the_text_of_every_version_in_the_order_of_its_last_use() {
    let home = tempfile::tempdir().unwrap();
    let store = SqliteSkillStore::new(home.path().join("skills.db"));
    let [draft, approved, _] =
        [DRAFT, APPROVED, DRAFT].map(|source| store.save("dock", source, None).unwrap().version);

    assert_eq!(store.load_version("dock", &approved).unwrap().source, APPROVED);
    assert!(matches!(store.load_version("dock", "0"), Err(StoreError::NoSuchVersion { .. })));
    let history: Vec<_> = store.versions("dock").unwrap().into_iter().map(|change| change.version).collect();
    assert_eq!(history, [approved, draft]);
}

#[test]
fn s9_a_damaged_database_is_kept_and_reported() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("skills.db"), [7; 4096]).unwrap();
    let store = SqliteSkillStore::new(home.path().join("skills.db"));

    assert!(store.names().unwrap_err().to_string().contains("damaged"));
    assert!(crate::damaged_copies(&home.path().join("skills.db")).is_empty(), "a reader moves nothing");
    crate::set_aside_if_unreadable(&home.path().join("skills.db")).unwrap();
    assert_eq!(fs::read(home.path().join("skills.db.damaged-1")).unwrap(), [7; 4096]);
    store.save("dock", DRAFT, None).unwrap();
}
