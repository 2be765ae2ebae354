use std::time::Duration;

use serde_json::json;
use skillrt_connectors::Entry;
use skillrt_contracts::status::SkillStatus::{Approved, Disabled, Draft};
use skillrt_store::FilesystemSkillStore;
use tempfile::TempDir;

use super::*;
use crate::skills::approval::KeyFiles;

const APPROVED: &str = "# Skill: dock\n# Status: Approved\n\nDocking.\n";

struct Bench {
    editor: Editor,
    signer: Signer,
    _home: TempDir,
}

fn bench(secured: bool, limits_agents: bool) -> Bench {
    let home = tempfile::tempdir().unwrap();
    let keys = KeyFiles { private: home.path().join("a.key"), public: home.path().join("a.pub") };
    keys.provision().unwrap();
    let editor = Editor {
        store: Arc::new(FilesystemSkillStore::new(home.path())),
        approval: Approval::load(secured, &keys.public),
        limits_agents,
        force_draft: false,
        max_bytes: 1000,
        local_user: "local".into(),
        survey: None,
    };
    Bench { editor, signer: keys.signer().unwrap(), _home: home }
}

#[test]
fn an_agent_approves_only_as_far_as_the_mode_allows() {
    for (secured, limits_agents, unsigned, signed) in [
        (false, false, Approved, Approved),
        (true, false, Draft, Approved),
        (false, true, Draft, Draft),
        (true, true, Draft, Draft),
    ] {
        let Bench { editor, signer, _home } = bench(secured, limits_agents);
        let write = |name, source: &str| editor.write_for_agent(name, source, false, None).unwrap().status;
        assert_eq!(write("unsigned", APPROVED), unsigned);
        assert_eq!(write("signed", &signer.sign(APPROVED).unwrap()), signed);
        assert_eq!(editor.set_status_for_agent("unsigned", Approved).is_ok(), unsigned == Approved);
        assert_eq!(editor.write("by-a-skill", APPROVED, false, None).unwrap().status, Draft);
    }
}

#[test]
fn s13_an_agent_cannot_change_an_approved_skill() {
    let Bench { editor, _home, .. } = bench(false, true);
    editor.store.save("dock", APPROVED, None).unwrap();

    assert!(editor.write_for_agent("dock", "Ramming.", true, None).is_err());
    assert!(editor.write("dock", "Ramming.", true, None).is_err());
    assert!(editor.set_status_for_agent("dock", Disabled).is_err());
    assert!(editor.check_agent_may_change_triggers().is_err());
    assert_eq!(editor.store.load("dock").unwrap().source, APPROVED);
}

#[test]
fn s13_a_second_status_line_does_not_outlive_the_first() {
    let Bench { editor, _home, .. } = bench(false, true);
    editor.write_for_agent("dock", &format!("# status: APPROVED\n{APPROVED}"), false, None).unwrap();
    assert_eq!(editor.store.load("dock").unwrap().source, "# Status: Draft\n# Skill: dock\n\nDocking.\n");
}

#[test]
fn s13_the_operator_approves_only_the_text_that_was_shown() {
    let Bench { editor, signer, _home } = bench(true, true);
    editor.write_for_agent("dock", APPROVED, false, None).unwrap();
    let shown = editor.store.load("dock").unwrap();
    editor.write_for_agent("dock", "Ramming.", true, None).unwrap();
    assert!(editor.approve(&shown, Some(&signer)).is_err());

    editor.approve(&editor.store.load("dock").unwrap(), Some(&signer)).unwrap();
    assert_eq!(editor.approval.admit(&editor.store.load("dock").unwrap().source), Ok(()));
}

#[test]
fn overwriting_keeps_the_status_and_the_owner() {
    let Bench { editor, _home, .. } = bench(false, false);
    editor.write_for_agent("dock", "Docking.", false, Some("unit-7")).unwrap();
    editor.set_status_for_agent("dock", Disabled).unwrap();

    assert!(editor.write_for_agent("dock", APPROVED, false, Some("unit-7")).is_err());
    assert!(editor.write_for_agent("dock", APPROVED, true, Some("unit-9")).is_err());
    assert!(editor.write_for_agent("dock", &"x".repeat(1001), true, None).is_err());
    assert_eq!(editor.write_for_agent("dock", APPROVED, true, None).unwrap().status, Disabled);
}

#[test]
fn a_review_follows_children_and_leaves_out_stops() {
    let Bench { editor, _home, .. } = bench(false, true);
    let parent = "# Deadline: 9s\n# Triggers: cron: 0 2 * * *\ngo:\n  execute_skill(name=\"child\")\n";
    let child =
        "go:\n  $ base.drive speed=1\n  $ base.stop\n  $ plc.poll\n  execute_skill(name=\"parent\")\n";
    editor.store.save("parent", parent, None).unwrap();
    editor.store.save("child", child, None).unwrap();
    let base = json!({ "class": "BridgeConnector", "config": { "path": "/dev/null", "holdMs": 200 } });

    let (entries, ceiling) = ([Entry::parse("base", &base).unwrap()], Some(Duration::from_secs(5)));
    let review = Review::of(&editor.store.load("parent").unwrap(), &*editor.store, &entries, ceiling);

    let [command] = &review.commands[..] else { panic!("{review:?}") };
    assert_eq!(
        (command.op.as_str(), command.skill.as_str(), command.hold_ms),
        ("drive speed=1", "child", 200.0)
    );
    assert_eq!((review.longest_run_ms, review.bound_by_ceiling), (Some(5000.0), true));
    assert_eq!((review.triggers, review.services), (vec!["cron: 0 2 * * *".into()], ["plc".into()].into()));
    assert_eq!(editor.dependents("child").unwrap(), ["parent"]);
}
