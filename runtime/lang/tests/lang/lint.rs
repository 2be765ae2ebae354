use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use skillrt_lang::lint::{self, Connector, Environment, StoredSkill, Tool};
use skillrt_lang::{Severity, parse};

use crate::{clean, skill_of};

fn at_most_one(_: &Value, name: &str, value: &Value) -> Result<(), String> {
    let fits = name != "speed" || value.as_f64().is_some_and(|speed| speed <= 1.0);
    if fits { Ok(()) } else { Err("`speed` must be at most 1".into()) }
}

/// A robot with a base, a server, a model and a few stored skills.
fn robot() -> Environment {
    let tool = |read_only, properties: Value| {
        let required: Vec<_> = properties.as_object().into_iter().flat_map(|map| map.keys()).collect();
        let schema = Some(json!({ "properties": properties, "required": required }));
        Tool { description: None, schema, read_only }
    };
    let base = Connector {
        tools: [
            ("drive".into(), tool(false, json!({ "speed": {} }))),
            ("position".into(), tool(true, json!({}))),
        ]
        .into(),
        has_fixed_tools: true,
        limits: [("drive".into(), json!({}))].into(),
        result_fields: [("position".into(), vec!["x".into(), "goal".into()])].into(),
        stop_budget: Some(Duration::from_millis(50)),
        ..Connector::default()
    };
    let server = Connector {
        allowed_tools: Some(vec!["list".into(), "hidden".into()]),
        tools: [("list".into(), Tool::default())].into(),
        ..Connector::default()
    };
    let bare = ["llm", "data_read", "data_write"].map(|name| (name, Connector::default()));
    let stored = |headers, body| StoredSkill::of(&clean(&skill_of(headers, body)));
    let skills = [
        ("look", stored("# Returns: X", "$set X = 1")),
        ("roll", stored("", "$ base.drive speed=1")),
        ("halt", stored("", "$ base.stop")),
        ("lost", stored("", "$ base.position until=\"X > 1\"")),
        ("wrong", stored("", "$ math.calc expr=\"1 +\"")),
        ("patrol", stored("# Repeat: 1s\n# Vars: attempts=1", "emit()")),
        ("old", stored("# Status: Disabled", "emit()")),
    ];
    Environment {
        skills: Some(skills.map(|(name, skill)| (name.to_owned(), skill)).into()),
        connectors: Some(
            [("base", base), ("server", server)]
                .into_iter()
                .chain(bare)
                .map(|(name, it)| (name.into(), it))
                .collect(),
        ),
        unknown_classes: [("arm".into(), "ArmConnector".into())].into(),
        check_argument: Some(at_most_one),
        capabilities: Some(["skill_store.supports_writes".into()].into()),
        delivers_to_agents: Some(true),
        models: Some(["default".into()].into()),
        shell_allowlist: Some(["echo".into(), "bash".into()].into()),
        unsafe_shell: Some(true),
        ceiling: Some(Duration::from_secs(2)),
        ..Environment::default()
    }
}

/// The rule of each finding; `?` marks one that is milder than its rule.
fn found(source: &str, environment: &Environment) -> String {
    let tier = |id| lint::rules().find(|rule| rule.id == id).map(|rule| rule.severity);
    let findings = lint::lint(&parse(source), environment);
    let rules = findings
        .iter()
        .map(|it| format!("{}{}", it.rule, if Some(it.severity) == tier(it.rule) { "" } else { "?" }));
    rules.collect::<Vec<_>>().join(" ")
}

const REMOTE: &str = "# Status: Approved\n# Autonomous: true\n# Vars: B\n# Triggers: event: remote";

/// Headers, the ops of one target, and what lint finds on the robot.
#[rustfmt::skip]
const IN_ONE_TARGET: &[(&str, &str, &str)] = &[
    ("", "beep()", "parse-error"),
    ("", "emit()\n  emit()", "indentation"),
    ("", "if 1 > 2:\n  emit()", "invalid-conditional-syntax"),
    ("", "if ${NOW} = 2:\n  emit()", "single-equals"),
    ("", "$set A", "malformed-op-grammar"),
    ("# Vars: while", "emit()", "reserved-keyword"),
    ("# Vars: A=0.2  # m/s", "$set B = 5 # turns\n$set C = \"a # b\"  # fine", "comment-in-value comment-in-value"),
    ("", "? why", "deprecated-question"),

    ("# Repeat: 20min", "emit()", ""),
    ("# Repeat: 3", "emit()", "parse-error"),
    ("# Repeat: forever", "emit()", "parse-error"),
    ("# Repeats: 1s", "emit()", "misspelt-header"),
    ("# Vars: A=1", "$ math.calc expr=\"max(${A}, 2) * 3\" -> B\n$ state.get key=n default=${B} -> L\nforeach I in ${L}:\n  emit()", ""),
    ("", "$ math.calc expr=\"${A} + 1\"", "undeclared-var"),
    ("# Vars: A=1", "$ math.calc expr=\"${A}+1\"", "invalid-builtin-call"),
    ("# Vars: A=1", "$ math.calc expr=\"A + 1\"", "invalid-builtin-call"),
    ("", "$ math.calc expr=1+1\n$ math.calc\n$ math.sum expr=1", "invalid-builtin-call invalid-builtin-call invalid-builtin-call"),
    ("", "$ clock.sleep for=5m\n$ clock.sleep ms=2s\n$ clock.sleep for=1ms ms=1", "invalid-builtin-call invalid-builtin-call invalid-builtin-call"),
    ("", "$ clock.sleep for=1min", "deadline-too-short"),
    ("# Autonomous: true", "$ state.add key=n by=one\n$ state.get key=\"\"", "invalid-builtin-call invalid-builtin-call"),
    ("# Autonomous: true\n# Requires: secret.PIN", "$ state.set key=n value=\"{{secret.PIN}}\"", "invalid-builtin-call"),
    ("", "$ state.add key=n by=1", "unconfirmed-mutation"),
    ("", "$ state.get key=n until=\"value >\"", "invalid-until"),
    ("", "execute_skill(name=\"wrong\")", "invalid-builtin-call"),
    ("", "execute_skill(name=\"look\", attempts=3, every=1s, timeout=1s)", ""),
    ("", "execute_skill(name=\"look\", attempts=101)", "invalid-attempts"),
    ("", "execute_skill(name=\"look\", attempts=2, every=5m)", "invalid-attempts"),
    ("", "execute_skill(name=\"look\", every=1s)", "invalid-attempts?"),
    ("", "execute_skill(name=\"patrol\", attempts=many)", "repeat-in-child"),

    ("# Status: Disabled", "emit()", "status-disabled"),
    ("# Requires: skill_store.supports_writes data_store.flies", "emit()", "unknown-capability"),
    ("# Requires: a charged battery", "emit()", ""),
    ("# Returns: X", "emit()", "unknown-returns-ref"),
    ("# Deadlne: 1", "emit()", "misspelt-limit"),
    ("# Deadline 500ms", "emit()", "misspelt-limit"),
    ("## Timeout: 5", "emit()", "misspelt-limit"),
    ("# Trigger: event: jam", "emit()", "misspelt-header"),
    ("# Note: x\n# Date: 5\n# Author: y\n# States that it is done\n# State 5\n# Steps: 3", "emit()", ""),
    ("# Delivery-context: x", "emit()", "legacy-frontmatter-header"),
    ("# Vars: A B", "emit()", "space-separated-vars"),
    ("# Vars: A=1 B=2", "emit()", "vars-space-separated"),
    ("# Status: Draft\n# Triggers: event: jam", "emit()", "draft-with-trigger"),
    ("# Triggers: cron: 0 25 * * *", "emit()", "invalid-cron"),
    ("# Triggers: cron: 0 0 13 * FRI", "emit()", "cron-day-and-weekday"),
    ("# Triggers: cron: 0 0 30 2 *", "emit()", "cron-never-fires"),
    ("# Triggers: cron: 0 0 29 2 *, cron: */5 * * * * MON-FRI, cron: 0 0 L 2 *", "emit()", ""),

    ("", "emit(text=\"${A} ${A} ${B|fallback:\"\"} ${EVENT.at} ${go.output}\")", "undeclared-var"),
    ("", "foreach I in [1]:\n  emit(text=\"${A}\")", "undeclared-var?"),
    ("", "emit(text=\"${A.b}\")", "undeclared-var?"),
    ("${A}", "$set B = 1", "unset-template-var"),
    ("", "emit(text=\"${NOW|shout}\")", "unknown-filter"),
    ("", "foreach I in [1]:\n  emit(text=\"${I|shout}\")", "unknown-filter?"),
    ("", "foreach I in [1]:\n  emit(text=\"${I|json_parse}.a\")", "unparsed-json-field-access"),
    ("", "emit(text=\"$(NOW)\")", "deprecated-substitution-shape"),
    ("# Vars: L", "emit(text=\"${L.0}\")", "numeric-subscript"),
    ("# Vars: A", "if ${A} == \"${A}\":\n  emit()", "reference-in-condition-text"),
    ("", "$ server.list -> R\nforeach I in ${R}:\n  emit()", "object-iteration-advisory"),
    ("", "$ server.list -> R\nemit(text=\"${R|length}\")", "remote-result-needs-parse"),
    ("", "$set L = [{\"a\": 1}]", "set-json-literal-advisory"),

    ("", "if ${NOW}:\n  $set L = []\n$append L 1", "uninitialized-append"),
    ("", "foreach I in [1]:\n  $set L = []\n  $append L 1", "foreach-local-accumulator-target"),
    ("", "foreach I in [1]:\n  $set L = []\n  foreach J in [1]:\n    $append L 1", ""),
    ("# Vars: N=0", "$append N 1", "append-to-non-list"),
    ("# Vars: T=", "$ server.list -> R\n$append T ${R}", "append-structured-to-string"),

    ("# Requires: secret.K", "$ server.list token={{secret.K}}", ""),
    ("# Requires: secret.K", "$ server.list (fallback: {{secret.K}})", "secret-use-only"),
    ("# Requires: secret.K", "$ server.list a=${NOW|fallback:\"{{secret.K}}\"}", "secret-use-only"),
    ("# Requires: secret.K", "if ${NOW} == \"{{secret.K}}\":\n  emit()", "secret-use-only"),
    ("# Requires: secret.K", "execute_skill(name=\"look\", K=\"{{secret.K}}\")", "secret-use-only"),
    ("", "shell(argv=[\"echo\", \"{{secret.K}}\"])", "secret-undeclared"),
    ("", "$ server.list a=\"{{secret.${NOW}}}\"", "secret-dynamic-name"),
    ("", "$ server.list password=\"hunter\"", "credential-in-args"),

    ("", "shell(argv=[\"rm\"])", "shell-binary-not-allowed"),
    ("", "shell(command=\"$$(date) ${NOW|shell}\", unsafe=true)", "unsafe-shell-op"),
    ("", "shell(command=\"$(date)\", unsafe=true)", "deprecated-substitution-shape unsafe-shell-ambiguous-subst unsafe-shell-op"),
    ("# Vars: A", "shell(command=\"echo ${A}\", unsafe=true)", "unsafe-shell-op unsafe-shell-unescaped-subst"),
    ("# Vars: A", "shell(command=\"echo '${A}'\")", "shell-quoted-var-in-command"),
    ("# Vars: A=a b", "shell(command=\"echo ${A} 'x ${A.b} y'\")", "unquoted-substitution-in-kwarg-value"),
    ("", "file_read(path=\"a\", encoding=\"hex\")", "unknown-file-encoding"),

    ("# Output: agent: a", "$set A = 1", "output-agent-target-no-emit"),
    ("# Event-type: jam", "emit()", "unused-augmenting-header"),
    ("", "notify(agent=\"a@b\")", "address-routed-wake"),
    ("${NOW}", "emit()", "emit-with-template"),

    ("", "inline(skill=\"old\")", "disabled-skill-reference reference-to-disabled-skill"),
    ("", "execute_skill(name=\"gone\")\nexecute_skill(name=\"${NOW}\")", "unknown-skill-reference"),
    ("# Templates: look, gone", "emit()", "unknown-template-reference"),
    ("", "execute_skill(name=\"look\") -> R\nemit(text=\"${R.X} ${R.Y} ${R.errors}\")", "unexported-final-var-access"),
    ("", "execute_skill(name=\"look\") -> R\nemit(text=\"${R.transcript}\")", "transcript-footgun"),

    ("", "$ crane.lift", "unknown-connector"),
    ("", "$ arm.lift", "unknown-connector unknown-connector-class"),
    ("", "$ lift (fallback: 1)\n$ lift", "unwired-primary-connector"),
    ("", "$ lift (fallback: 1)", "unwired-primary-connector?"),
    ("", "$ server list", "connector-as-tool"),
    ("", "$ server.other", "disallowed-tool unverified-qualified-tool"),
    ("", "$ base.fly", "unknown-tool-on-connector"),
    ("", "$ base.stop\n$ base.position\n$ clock.sleep ms=5", ""),
    ("", "if ${NOW}:\n  $ base.drive speed=1", "unconfirmed-mutation"),
    ("", "file_write(path=\"a\", content=\"b\")", "unconfirmed-mutation"),

    ("", "$ server.list limit: 5", "colon-kwarg-syntax"),
    ("", "$ server.list note=two words", "stray-argument"),
    ("# Autonomous: true", "$ base.drive sped=1", "missing-required-connector-arg unknown-connector-arg"),
    ("", "$ llm prompt=a max_tokens=1 model=big", "unknown-llm-arg unknown-llm-model"),
    ("", "$ data_read query=a top=1", "unknown-data-read-arg"),
    ("# Autonomous: true", "$ data_write content=a addressed_to=b", "deprecated-addressed-to"),

    ("# Autonomous: true", "$ base.drive speed=1.5", "argument-outside-limits"),
    ("# Autonomous: true", "$ base.drive speed=0,5", "argument-outside-limits"),
    ("# Autonomous: true\n# Vars: S=9", "$ base.drive speed=${S}", ""),
    ("", "$ base.position until=\"x > 1\" every=5ms", ""),
    ("", "$ base.position until=\"x > 1,5\"", "invalid-until"),
    ("# Autonomous: true", "$ base.drive speed=1 until=\"x > 1\"", "invalid-until unknown-connector-arg"),
    ("", "$ base.position until=\"x > 1 and not goal < 2\"", ""),
    ("", "$ base.position until=\"x > 1 and X < 2\"", "invalid-until"),
    ("", "$ base.position until=\"value > 1\"", "invalid-until"),
    ("", "$ base.position until=\"x > 1\" every=soon", "invalid-until"),
    ("", "$ base.position every=5ms", "invalid-until"),
    ("", "execute_skill(name=\"lost\")", "invalid-until"),
    ("", "$ server.list until=\"x > 1\"", "invalid-until"),
    ("", "$ server.list until=2026-01-01\n$ server.list until=yesterday", ""),
    ("", "$ server.hidden until=\"x >> 1\"", "invalid-until? unverified-qualified-tool"),
    ("", "$ base.position until=\"x != goal\"", "until-compares-text"),
    ("", "$ base.position until=\"x != (goal) or x == 'goal'\"", ""),

    (REMOTE, "if ${B} == \"on\":\n  $ base.drive speed=1\nelif ${B} == \"off\":\n  $ base.stop", "overlap-not-chosen"),
    (REMOTE, "if ${B} == \"off\":\n  $ base.position -> P\n  $ base.stop\nif ${B} == \"on\":\n  $ base.drive speed=1", "overlap-not-chosen"),
    (REMOTE, "$set C = ${B|trim}\nif ${C}:\n  $ base.drive speed=1\nelse:\n  $ base.drive speed=0.0", "overlap-not-chosen"),
    (REMOTE, "if ${TRIGGER_PAYLOAD} == \"off\":\n  execute_skill(name=\"halt\") (fallback: 1)\nelse:\n  execute_skill(name=\"roll\")", "overlap-not-chosen"),
    (REMOTE, "if ${B}:\n  $ base.drive speed=1\n  $ base.stop\nelse:\n  $ base.drive speed=-1\n  $ base.stop", ""),
    (REMOTE, "if ${B}:\n  $ base.drive speed=1\n$ base.stop", ""),
    (REMOTE, "$ base.drive speed=1\nif ${B}:\n  $ base.stop", ""),
    (REMOTE, "$ base.position -> P\nif ${P.x} > 1:\n  $ base.stop\nelse:\n  $ base.drive speed=1", ""),
    (REMOTE, "if ${B}:\n  $ base.stop", ""),
    ("# Autonomous: true\n# Vars: B", "if ${B}:\n  $ base.drive speed=1\nelse:\n  $ base.stop", ""),
    ("# Status: Approved\n# Autonomous: true\n# Vars: B\n# Triggers: event: remote\n# Overlap: restart", "if ${B}:\n  $ base.drive speed=1\nelse:\n  $ base.stop", ""),

    ("# Deadline: 3", "emit()", "deadline-above-ceiling"),
    ("# Deadline: 300ms\n# Autonomous: true", "$ base.drive speed=1\n$ clock.sleep ms=249", ""),
    ("# Deadline: 300ms\n# Autonomous: true", "$ base.drive speed=1\n$ clock.sleep ms=250", "deadline-too-short"),
    ("", "foreach I in [1, 2]:\n  $ clock.sleep ms=1000", "deadline-too-short"),
    ("", "if ${NOW}:\n  $ clock.sleep ms=9000\n$ clock.sleep ms=9000 timeout=1", ""),
    ("# Autonomous: true", "execute_skill(name=\"look\") -> R\n$ base.drive speed=1\nemit(text=\"${R.errors}\")", "motion-after-unchecked-child"),
    ("# Autonomous: true", "execute_skill(name=\"look\") -> R\n$ base.drive speed=1", ""),
    ("", "execute_skill(name=\"look\") -> R\nexecute_skill(name=\"roll\")\nemit(text=\"${R.errors}\")", "motion-after-unchecked-child"),
    ("", "execute_skill(name=\"look\")\nexecute_skill(name=\"roll\")", ""),
    ("# Autonomous: true", "execute_skill(name=\"look\") -> R\nif not ${R.errors}:\n  $ base.drive speed=1", ""),
    ("", "execute_skill(name=\"look\")\n$ base.stop", ""),
];

/// Whole skills, and what lint finds when it knows nothing.
#[rustfmt::skip]
const ON_THEIR_OWN: &[(&str, &str)] = &[
    ("# Skill: a", "no-targets"),
    ("a:\n emit()", "missing-default-target"),
    ("a:\n emit()\ndefault:", "no-entry-target"),
    ("a: b\n emit()\ndefault: a", "missing-dependency"),
    ("a: a\n emit()\ndefault: a", "circular-dependency"),
    ("a: b\n emit()\nb: a\n emit()\ndefault: a", "circular-dependency"),
    ("a:\n emit()\nb:\n emit()\ndefault: a", "orphan-target"),
    ("Faults:\nnone", "template-looks-like-target body-template-detected"),
    ("a:\n inline(skill=\"b\")\ndefault: a", "missing-skillstore-for-data-ref"),
    ("a:\n $ any.thing\ndefault: a", "unbounded-no-deadline"),
];

const IN_A_BARE_HOME: (&str, &str) = (
    "# Skill: a\n# Output: agent: b\n# Timeout: 1\na:\n emit()\n $ clock.sleep\n shell(command=\"x\", unsafe=true)\ndefault: a",
    "unsafe-shell-disabled output-agent-target-no-connector unsafe-shell-op duplicate-skill-name plugin-collision \
     skill-name-collision unverified-qualified-tool",
);

#[test]
fn each_rule_finds_its_fault_and_no_other() {
    let robot = robot();
    for (headers, body, expected) in IN_ONE_TARGET {
        assert_eq!(found(&skill_of(headers, body), &robot), *expected, "{headers}\n{body}");
    }
    for (source, expected) in ON_THEIR_OWN {
        assert_eq!(found(source, &Environment::default()), *expected, "{source}");
    }
    let bare_home = Environment {
        namesakes: 2,
        replaces_stored_skill: true,
        connectors: Some(BTreeMap::from([("clock".into(), Connector::default())])),
        delivers_to_agents: Some(false),
        unsafe_shell: Some(false),
        ..Environment::default()
    };
    assert_eq!(found(IN_A_BARE_HOME.0, &bare_home), IN_A_BARE_HOME.1);
}

#[test]
fn every_rule_has_a_case() {
    let expected = IN_ONE_TARGET.iter().map(|case| case.2).chain(ON_THEIR_OWN.iter().map(|case| case.1));
    let tested: BTreeSet<_> = expected.chain([IN_A_BARE_HOME.1]).flat_map(str::split_whitespace).collect();
    let untested: Vec<_> = lint::rules().map(|rule| rule.id).filter(|id| !tested.contains(id)).collect();
    assert_eq!(untested, [""; 0]);
}

#[test]
fn errors_are_the_first_tier_of_lint() {
    let robot = robot();
    for (headers, body, _) in IN_ONE_TARGET {
        let parsed = parse(&skill_of(headers, body));
        let mut all = lint::lint(&parsed, &robot);
        all.retain(|finding| finding.severity == Severity::Error);
        assert_eq!(lint::errors(&parsed, &robot), all, "{headers}\n{body}");
    }
}

#[test]
fn a_slip_is_marked_and_mended() {
    let source = skill_of("# Vars: SPEED=1", "emit(text=\"at ${SPEDE} m/s\")");
    let [finding] = &lint::lint(&parse(&source), &Environment::default())[..] else { panic!() };
    assert_eq!(finding.span.map(|span| &source[span.range()]), Some("${SPEDE}"));
    assert_eq!(finding.remediation, "did you mean `SPEED`?");
}

#[test]
fn a_fault_in_an_until_is_marked_and_mended() {
    for (until, marked, cure) in
        [("x > 1 and X < 2", "X", "did you mean `x`?"), ("x > 1 && x < 2", "&&", "`and`")]
    {
        let source = skill_of("", &format!("$ base.position until=\"{until}\""));
        let [finding] = &lint::lint(&parse(&source), &robot())[..] else { panic!("{until}") };
        assert_eq!(finding.span.map(|span| &source[span.range()]), Some(marked));
        assert!(finding.remediation.contains(cure), "{finding:?}");
    }
}

/// Run with `UPDATE_DOCS=1` to write the lists.
#[test]
fn the_manual_lists_every_rule() {
    const MARK: &str =
        "<!-- The rest is generated from the rules: UPDATE_DOCS=1 cargo test -p skillrt-lang manual -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/lint.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut expected = format!("{}{MARK}", page.split_once(MARK).unwrap().0);
    let mut rules: Vec<_> = lint::rules().collect();
    rules.sort_by_key(|rule| rule.id);
    for (severity, title) in
        [(Severity::Error, "Errors"), (Severity::Warning, "Warnings"), (Severity::Info, "Advice")]
    {
        expected += &format!("\n## {title}\n\n| Rule | Finds |\n|---|---|\n");
        let rows = rules.iter().filter(|rule| rule.severity == severity);
        expected.extend(rows.map(|rule| format!("| `{}` | {} |\n", rule.id, rule.summary)));
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    } else {
        assert!(page == expected, "docs/lint.md is out of date; the comment in it says how to renew it");
    }
}
