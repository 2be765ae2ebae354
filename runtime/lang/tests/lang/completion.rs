//! Completion and hover. `|` marks the cursor.

use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;
use skillrt_lang::completion::{Candidate, complete, describe};
use skillrt_lang::lint::{Connector, Environment, StoredSkill, Tool};
use skillrt_lang::parse;

fn robot() -> Environment {
    let drive = json!({ "required": ["speed"], "properties": {
        "speed": { "type": "number", "minimum": -1, "maximum": 1, "description": "In m/s." },
        "gear": { "type": "string", "enum": ["low", "very high"], "default": "low" },
        "lamp": { "type": "boolean", "default": false },
    } });
    let base = Connector {
        tools: [
            (
                "drive".into(),
                Tool { description: Some("Drives.".into()), schema: Some(drive), read_only: false },
            ),
            ("position".into(), Tool { read_only: true, ..Tool::default() }),
            ("reset".into(), Tool::default()),
        ]
        .into(),
        allowed_tools: Some(vec!["drive".into(), "position".into(), "misspelt".into()]),
        has_fixed_tools: true,
        result_fields: [("position".into(), vec!["x".into(), "y".into()])].into(),
        stop_budget: Some(Duration::from_millis(50)),
        ..Connector::default()
    };
    let bridge = Connector {
        limits: [("lift".into(), json!({ "properties": { "to": { "minimum": null, "maximum": 2 } } }))]
            .into(),
        stop_budget: Some(Duration::from_millis(100)),
        ..Connector::default()
    };
    Environment {
        connectors: Some([("base".into(), base), ("fork-arm".into(), bridge)].into()),
        skills: Some([("dock".into(), StoredSkill::of(&parse("# Vars: BAY\n").skill))].into()),
        ceiling: Some(Duration::from_secs(20)),
        ..Environment::default()
    }
}

fn candidates(marked: &str, environment: &Environment) -> Vec<Candidate> {
    let source = marked.replace('|', "");
    let found = complete(&source, marked.find('|').expect("a cursor"), &parse(&source).skill, environment);
    found.map(|(_, candidates)| candidates).unwrap_or_default()
}

/// What would be inserted, for each candidate.
fn offered(marked: &str) -> Vec<String> {
    candidates(marked, &robot()).into_iter().map(|candidate| candidate.insert).collect()
}

fn offered_in_op(marked: &str) -> Vec<String> {
    offered(&format!("# Vars: N=1\ngo:\n    $ base.position -> P\n    {marked}\n\ndefault: go\n"))
}

fn hover(marked: &str) -> Option<String> {
    let source = marked.replace('|', "");
    let (word, found) =
        describe(&source, marked.find('|').expect("a cursor"), &parse(&source).skill, &robot())?;
    Some(format!("{}: {}\n{}", &source[word.range()], found.summary, found.details))
}

#[test]
fn a_call_is_completed_part_by_part() {
    for (marked, expected) in [
        ("$ |", &["base", "fork-arm", "clock", "math", "state"][..]),
        ("$ base.|", &["drive", "position", "stop"]),
        ("$ base.dr|ive speed=1", &["drive", "position", "stop"]),
        ("$ fork-arm.|", &["lift", "stop"]),
        ("$ clock.|", &["sleep"]),
        ("$ base.drive |", &["speed=", "gear=", "lamp=", "approved=", "timeout="]),
        ("$ base.drive gear=\"a b=\" speed=1 |", &["lamp=", "approved=", "timeout="]),
        ("$ base.drive speed=1\n        gear=low\n        la|", &["lamp=", "approved=", "timeout="]),
        ("$ base.position |", &["until=", "every=", "timeout="]),
        ("$ base.stop |", &["timeout="]),
        ("$ fork-arm.lift |", &["to=", "until=", "every=", "approved=", "timeout="]),
        ("$ state.add |", &["key=", "by=", "approved=", "timeout="]),
        ("$ base.drive gear=|", &["low", "\"very high\""]),
        ("$ base.drive gear=\"|\"", &["low", "very high"]),
        ("$ base.drive lamp=|", &["true", "false"]),
        ("$ base.position until=\"x > 1 and |\"", &["x", "y"]),
        ("emit(text=\"at ${P.|}\")", &["x", "y"]),
        ("file_read(|)", &["path=", "encoding=", "approved=", "timeout="]),
        ("file_read(\n        path=\"a, b\",\n        |\n    )", &["encoding=", "approved=", "timeout="]),
        ("execute_skill(name=|)", &["\"dock\""]),
        (
            "execute_skill(name=\"dock\", |",
            &["inputs=", "BAY=", "attempts=", "every=", "approved=", "timeout="],
        ),
    ] {
        assert_eq!(offered_in_op(marked), expected, "{marked}");
    }
    assert_eq!(offered_in_op("$ base.drive speed=${|")[..3], ["N", "P", "NOW"]);
}

#[test]
fn a_configured_connector_hides_the_built_in_one_of_its_name() {
    let mut environment = robot();
    let connectors = environment.connectors.as_mut().unwrap();
    connectors.insert("state".into(), connectors["fork-arm"].clone());
    let tools: Vec<_> =
        candidates("go:\n    $ state.|", &environment).into_iter().map(|it| it.name).collect();
    assert_eq!(tools, ["lift", "stop"]);
}

#[test]
fn headers_and_ops_are_offered_where_they_can_stand() {
    for marked in ["# |", "\u{feff}# De|", "# Skill: a\r# |", "Notes\n```skill\n# |\n```\n"] {
        assert!(offered(marked).contains(&"Deadline: ".to_owned()), "{marked}");
    }
    assert_eq!(offered("# Overlap: |"), ["skip", "queue", "restart", "parallel"]);
    for marked in ["|", "em|", "$s|"] {
        assert!(offered_in_op(marked).contains(&"emit".to_owned()), "{marked}");
    }
}

#[test]
fn nothing_is_offered_in_free_text_or_after_the_arguments() {
    for marked in [
        "# $ base.|",
        "$ base.drive # so |",
        "$ base.drive speed=0.|",
        "$ base.drive speed=1 -> |",
        "$ base.drive speed=[1, |",
        "$ nobody.|",
        "emit(text=\"$ base.|\")",
        "emit(text=\"a\") |",
        "$set T = \"\"\"\n    $ base.|\n    \"\"\"",
    ] {
        assert_eq!(offered_in_op(marked), [""; 0], "{marked}");
    }
    for marked in ["Docked at |", "# |\n```skill\ngo:\n```\n", "```skill\ngo:\n```\n# |"] {
        assert_eq!(offered(marked), [""; 0], "{marked}");
    }
}

#[test]
fn hover_gives_the_limits_and_says_what_is_not_known() {
    let in_op = |marked: &str| hover(&format!("go:\n    {marked}\n"));
    assert_eq!(
        in_op("$ base.dr|ive").unwrap(),
        "drive: moves a machine\nDrives.\nspeed= number, at least -1, at most 1, required\n\
         gear= string, one of [\"low\",\"very high\"], \"low\" by default\nlamp= boolean, false by default"
    );
    assert_eq!(
        in_op("$ base.drive |speed=1").unwrap(),
        "speed: number, at least -1, at most 1, required\nIn m/s."
    );
    assert_eq!(
        in_op("$ b|ase.drive").unwrap(),
        "base: an actuator\nTools: `drive`, `position`, `stop`.\nIts stop budget is 50ms."
    );
    let lift = in_op("$ fork-arm.l|ift").unwrap();
    assert!(
        lift.starts_with("lift: a tool\nto= at most 2\n") && lift.ends_with("it was not asked."),
        "{lift}"
    );
    assert!(in_op("$s|et A = 1").unwrap().starts_with("$set: "));
    assert!(hover("# Dead|line: 30s").unwrap().ends_with("ends every run after 20s."));
    assert_eq!(in_op("$ base.re|set"), None);
}

proptest! {
    #[test]
    fn no_text_and_no_offset_makes_it_panic(
        pieces in prop::collection::vec(prop::sample::select(&[
            "\n", "\r", "    ", " ", "#", "$", "$ ", "${", "}", "base", ".", "drive", "speed", "=", "\"", "\"\"\"", "emit(",
            ")", "[", ",", "->", ":", "é", "🤖", "\u{feff}", "\u{200b}", "```", "```skill\n",
        ][..]), 0..24)
    ) {
        let (source, environment) = (pieces.concat(), robot());
        let skill = parse(&source).skill;
        for offset in 0..source.len() + 2 {
            if let Some((word, _)) = complete(&source, offset, &skill, &environment) {
                prop_assert!(source.get(word.range()).is_some() && (word.start..=word.end).contains(&offset));
            }
        }
    }
}
