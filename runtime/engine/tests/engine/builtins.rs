//! `math.calc`, `clock.sleep for=`, and the gates before `state`.

use std::sync::Arc;

use skillrt_engine::{Authority, RunRequest, Skill};

use crate::rig::*;

const FREE: &str = "# Autonomous: true";

#[tokio::test(start_paused = true)]
async fn math_gives_numbers_and_booleans_that_tools_get_as_such() {
    for (expr, result) in [
        ("${P.x} + 0.5", "2"),
        ("wrap180(10 - ${HEADING})", "20"),
        ("-${P.x} * 2", "-3"),
        ("round(hypot(${P.x}, 1), 2)", "1.8"),
        ("${P.x} > 1 and ${HEADING} != 350", "false"),
        ("'${NONE}' == ''", "true"),
        ("${HEADING}", "350"),
    ] {
        let body = format!(
            "$ json_parse {{\"x\": 1.5}} -> P\n$ math.calc expr=\"{expr}\" -> T\n$ lab.echo got=${{T}} -> R\nemit(text=\"${{R}}\")"
        );
        assert_eq!(
            Rig::new().says("# Vars: HEADING=+0350, NONE=", &body).await,
            [format!("{{\"got\":{result}}}")]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_calculation_without_a_result_names_the_cause_and_sends_no_command() {
    for (expr, given, cause) in [
        ("1 / ${N}", "0", "it divides by zero, with ${N} = 0"),
        ("abs(5 % (${N} - 2)) > 1", "2", "it divides by zero, with ${N} = 2"),
        ("sqrt(${N})", "-4", "it takes the square root of a negative number, with ${N} = -4"),
        ("clamp(0, 2, 1)", "", "the low bound of `clamp` is above the high one"),
        ("1e308 * ${N}", "10", "a number in it is too large, with ${N} = 10"),
        ("${N} + 1", "", "`${N}` is empty"),
        ("${N}", "", "`${N}` is empty"),
        ("${N} * 2", "1 + 1", "`${N}` is \"1 + 1\", which is not a number"),
        ("${N}", "far", "it has text where it needs a number, or true or false"),
    ] {
        let rig = Rig::wired(|_| {}).await;
        let body = format!("$ math.calc expr=\"{expr}\" -> T\n$ base.drive");
        let outcome = rig.run(&format!("{FREE}\n# Vars: N=\"{given}\""), &body).await;
        assert_eq!(outcome.classes(), ["OpError"]);
        assert_eq!(outcome.result.errors[0].message, format!("`math.calc` cannot compute `{expr}`: {cause}"));
        assert_eq!(rig.motor("base").received(), [""; 0]);
    }
    let caught = "$ math.calc expr=\"1 / 0\" -> T (fallback: 7)\nemit(text=\"${T}\")";
    assert_eq!(Rig::new().says("", caught).await, ["7"]);
}

#[tokio::test(start_paused = true)]
async fn a_builtin_call_that_cannot_work_is_refused_before_anything_moves() {
    for op in [
        "$ math.calc expr=\"x + 1\"",
        "$ math.calc expr=\"1 +\"",
        "$ clock.sleep for=5m",
        "$ state.add key=n",
    ] {
        for body in [op, "execute_skill(name=\"child\")"] {
            let rig = Rig::wired(|setup| stored(setup, &[("child", FREE, op)])).await;
            assert_eq!(rig.run(FREE, &format!("$ base.drive\n{body}")).await.classes(), ["OpError"], "{op}");
            assert_eq!(rig.motor("base").received(), [""; 0]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_registered_connector_wins_over_math_and_state() {
    let rig = Rig::with(|setup| {
        setup.connectors.add("math", Arc::new(Lab));
        setup.connectors.add("state", Arc::new(Lab));
        setup.connectors.add_state(Arc::new(Lab));
    });
    let body = "$ math.calc expr=\"x +\" -> A\n$ state.add item=1 -> B\nemit(text=\"${A} ${B}\")";
    assert_eq!(rig.says("", body).await, [r#"{"expr":"x +"} {"item":1}"#]);
}

#[tokio::test(start_paused = true)]
async fn math_needs_no_authority_and_a_preview_computes_what_it_can() {
    let body = "$ math.calc expr=\"2 * ${N}\" -> A\n$ lab.pose -> P\n$ math.calc expr=\"${P.x} + ${A}\" -> B";
    let preview =
        RunRequest { mechanical: true, ..RunRequest::new(skill("# Vars: N=4\n# Repeat: 2s", body)) };
    assert_eq!(
        Rig::new().request(preview).await.result.transcript,
        [
            "Would compute 2 * ${N}, which is 8 (preview).",
            "Would call lab.pose with {} (preview).",
            "Would compute ${P.x} + ${A} (preview).",
            "Would run again, 2s after each clean run (preview)."
        ]
    );
    let authority = Authority { effects: false, arm: false };
    let unsigned = Skill { authority, ..skill("", "$ math.calc expr=\"1 + 1\"") };
    assert_eq!(Rig::new().request(RunRequest::new(unsigned)).await.result.outputs["text"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_takes_minutes_and_computed_lengths() {
    let rig = Rig::wired(|_| {}).await;
    let body = "$ base.drive\n$ clock.sleep for=20min\n$ math.calc expr=\"0.5 / 0.25\" -> T\n$ clock.sleep for=${T}\n\
                $ clock.sleep for=0";
    assert!(rig.run(FREE, body).await.result.is_clean());
    assert_eq!(rig.motor("base").received(), ["0 drive", "1202000 STOP"]);
    assert_eq!(rig.run("# Vars: T=", "$ clock.sleep for=${T}").await.classes(), ["OpError"]);
}

#[tokio::test(start_paused = true)]
async fn s13_a_state_write_is_a_mutation_and_needs_the_runs_permission_in_children_too() {
    for op in ["$ state.set key=n value=1", "$ state.add key=n by=1", "$ state.delete key=n"] {
        let rig = Rig::with(|setup| {
            setup.connectors.add_state(Arc::new(Lab));
            stored(setup, &[("child", FREE, op)]);
        });
        let untrusted = |body| RunRequest { may_write_state: false, ..RunRequest::new(skill(FREE, body)) };
        assert!(rig.run(FREE, op).await.result.is_clean());
        assert_eq!(rig.run("", op).await.classes(), ["UnconfirmedMutationError"]);
        assert_eq!(rig.request(untrusted(op)).await.classes(), ["UnapprovedStateWriteError"]);
        let parent = untrusted("execute_skill(name=\"child\") -> R\nemit(text=\"${R.errors.0.class}\")");
        assert_eq!(rig.request(parent).await.result.transcript, ["UnapprovedStateWriteError"]);
        assert!(rig.request(untrusted("$ state.get key=n")).await.result.is_clean());
    }
}
