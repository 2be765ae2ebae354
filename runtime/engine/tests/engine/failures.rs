//! What becomes of motion when an op or a child fails, judged by what the motor received.

use std::sync::Arc;

use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};
use skillrt_engine::{Authority, RunRequest, Setup, Skill};

use crate::rig::*;

const FREE: &str = "# Autonomous: true";
const DELIVERED: &str = "emit(text=\"delivered\")";

/// `bad` drives and fails, `good` only drives, and `flaky` fails if its `N` is 1. The rest call `bad`.
fn children(setup: &mut Setup) {
    let skills = [
        ("bad", FREE, "$ belt.drive\n$ clock.sleep ms=10\n$ lab.fail"),
        ("good", FREE, "$ belt.drive"),
        ("flaky", "# Vars: N", "if ${N} == \"1\":\n  $ lab.fail"),
        ("backs-off", FREE, "$ lab.fail\nhandler:\n$ belt.drive"),
        ("careless", "", "execute_skill(name=\"bad\") -> R"),
        ("careful", "", "execute_skill(name=\"bad\") -> R\nif ${R.errors}:\n  emit(text=\"no\")"),
    ];
    stored(setup, &skills);
}

#[tokio::test(start_paused = true)]
async fn s15_all_that_moves_is_stopped_and_confirmed_before_a_handler_or_a_fallback() {
    for (op, at, reason) in [
        ("$ base.position until=\"x < 0\" timeout=100ms -> A", 100, "timeout"),
        ("$ lab.hang timeout=100ms -> A", 100, "timeout"),
        ("$ lab.fail -> A", 0, "error"),
        ("$ json_parse { -> A", 0, "error"),
        ("execute_skill(name=\"missing\") -> A", 0, "error"),
    ] {
        for rest in ["\nhandler:\n$ base.back", " (fallback: x)\n$ base.back"] {
            let rig = Rig::wired(|_| {}).await;
            let outcome = rig.run(FREE, &format!("$ base.drive\n$ belt.drive\n{op}{rest}")).await;
            let (stop, back) = (format!("{at} STOP"), format!("{} back", at + 2));
            assert_eq!(rig.motor("base").received()[..3], ["0 drive", &stop, &back], "{op}{rest}");
            assert_eq!(rig.motor("belt").received(), ["0 drive", &stop], "{op}{rest}");
            assert_eq!(outcome.stopped()[0], format!("base {reason} true"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn s15_an_error_in_a_computation_or_in_a_handler_stops_before_the_next_target() {
    let source = "# Autonomous: true\n# Vars: N=far\n\nfirst:\n    $ base.drive\n    if ${N} > 1:\n        $set A = b\n\
                  else:\n    $ base.back\n    $ lab.fail\n\nsecond: first\n    $ clock.sleep ms=900\n\ndefault: second\n";
    let rig = Rig::wired(|_| {}).await;
    let outcome = rig.request(RunRequest::new(Skill::compile(source).unwrap())).await;
    assert_eq!(rig.motor("base").received(), ["0 drive", "0 STOP", "2 back", "2 STOP"]);
    assert_eq!(outcome.duration, ms(904));
}

#[tokio::test(start_paused = true)]
async fn s15_no_handler_runs_after_a_stop_that_is_not_confirmed() {
    for rest in ["\nhandler:", " (fallback: x)"] {
        let rig = Rig::wired(|_| {}).await;
        rig.motor("base").go_deaf();
        let outcome = rig.run(FREE, &format!("$ base.drive\n$ lab.fail -> A{rest}\n{DELIVERED}")).await;
        assert_eq!(outcome.classes().last(), Some(&"SafetyStopUnconfirmed"));
        assert!(outcome.result.transcript.is_empty() && outcome.result.fallbacks().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn s15_a_childs_handler_waits_for_the_parents_motion_and_leaves_none_of_its_own() {
    let rig = Rig::wired(children).await;
    let body = "$ base.drive\nexecute_skill(name=\"backs-off\") -> R\nemit(text=\"${R.errors|length}\")\n$ clock.sleep ms=900";
    assert_eq!(rig.says(FREE, body).await, ["1"]);
    assert_eq!(rig.motor("base").received(), ["0 drive", "0 STOP"]);
    assert_eq!(rig.motor("belt").received(), ["2 drive", "2 STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s14_a_childs_failure_that_is_never_read_is_the_parents_error() {
    for body in [
        "execute_skill(name=\"bad\")",
        "execute_skill(name=\"bad\") -> R",
        "execute_skill(name=\"bad\") -> R\n$set COPY = \"${R}\"",
        "execute_skill(name=\"careless\") -> R",
        "execute_skill(name=\"bad\") -> R\nif ${LOUD}:\n  emit(text=\"${R.errors}\")",
        "execute_skill(name=\"bad\") -> R\nif ${LOUD} and ${R.errors}:\n  emit(text=\"no\")",
        "execute_skill(name=\"bad\") -> R\nexecute_skill(name=\"good\") -> R\nemit(text=\"${R.errors}\")",
        "foreach N in [bad, good]:\n  execute_skill(name=\"${N}\") -> R\n  if ${N} == \"good\":\n    emit(text=\"${R.errors}\")",
    ] {
        let rig = Rig::wired(children).await;
        let outcome = rig.run("# Vars: LOUD=false", &format!("{body}\n{DELIVERED}")).await;
        assert_eq!(outcome.classes(), ["OpError"], "{body}");
        assert!(outcome.result.errors[0].message.contains("the skill `bad` failed: `lab.fail`"), "{body}");
        assert!(outcome.result.transcript.is_empty(), "{body}");
        assert_eq!(rig.motor("belt").received(), ["0 drive", "10 STOP"], "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn s14_a_parent_that_reads_the_errors_or_has_a_fallback_goes_on() {
    for (headers, body) in [
        ("", "execute_skill(name=\"bad\") -> R (fallback: x)"),
        ("", "execute_skill(name=\"careful\") -> R"),
        ("", "execute_skill(name=\"bad\") -> R\n$ clock.sleep ms=5\nif not ${R.errors}:\n  $ lab.fail"),
        (
            "",
            "foreach N in [1, 2, 1]:\n  execute_skill(name=\"flaky\", N=\"${N}\") -> R\n  $set E = \"${R.errors}\"",
        ),
        ("# Skill: report\n\nFailures: ${R.errors|length}", "execute_skill(name=\"bad\") -> R"),
    ] {
        let rig = Rig::wired(children).await;
        assert_eq!(rig.says(headers, &format!("{body}\n{DELIVERED}")).await, ["delivered"], "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn s14_an_unread_failure_reaches_the_handler_and_is_not_lost_behind_another() {
    let rig = Rig::wired(children).await;
    let handler = "handler:\nemit(text=\"${ERROR_CONTEXT.kind}\")";
    let outcome = rig.run("", &format!("execute_skill(name=\"bad\")\n{handler}")).await;
    assert_eq!(outcome.result.transcript, ["OpError"]);
    assert!(outcome.ops.iter().any(|op| op.target == "go" && op.errored));

    let body = "execute_skill(name=\"bad\") -> R\n$ lab.hang timeout=1ms\nemit(text=\"${R.errors}\")";
    let outcome = rig.run("", &format!("{body}\n{handler}")).await;
    assert_eq!(outcome.classes(), ["OpError", "OpTimeoutError"]);
    assert_eq!(outcome.result.transcript, ["OpTimeoutError"]);
}

#[tokio::test(start_paused = true)]
async fn s14_no_fallback_makes_a_run_clean_whose_command_to_a_device_got_no_answer() {
    let rig = Rig::with(|setup| setup.connectors.add_device("grip", Arc::new(Lab)));
    let unanswered = rig.run("", "$ grip.hang timeout=5ms -> A (fallback: x)").await;
    assert_eq!((unanswered.classes(), unanswered.uncertain()), (vec![], vec!["grip.hang"]));
    for op in ["$ grip.fail", "$ grip.watch timeout=5ms", "$ lab.hang timeout=5ms"] {
        assert!(rig.run("", &format!("{op} -> A (fallback: x)")).await.result.is_clean(), "{op}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_can_reach_no_device_goes_on_from_an_unread_failure() {
    let parent = skill("", &format!("execute_skill(name=\"flaky\", N=\"1\")\n{DELIVERED}"));
    let harmless = Skill { authority: Authority { effects: true, arm: false }, ..parent.clone() };
    for (rig, parent) in [(Rig::with(children), parent), (Rig::wired(children).await, harmless)] {
        let result = rig.request(RunRequest::new(parent)).await.result;
        assert!(result.is_clean() && result.transcript == ["delivered"]);
    }
}

#[tokio::test(start_paused = true)]
async fn s14_the_fallback_of_a_failed_child_has_its_errors_until_it_is_replaced() {
    for call in ["name=\"bad\"", "name=\"missing\"", "name=\"bad\", timeout=5ms", "name=\"careful\""] {
        let rig = Rig::wired(children).await;
        let body = format!(
            "execute_skill({call}) -> C (fallback: failed)\nif not ${{C.errors}}:\n  $ base.drive\n\
             emit(text=\"${{C}} ${{C.errors|length}} ${{C.errors.0.target}}\")\n\
             execute_skill(name=\"good\") -> C (fallback: failed)\nemit(text=\"${{C.errors|length}}\")"
        );
        assert_eq!(rig.says(FREE, &body).await, ["failed 1 go", "0"], "{call}");
        assert!(rig.motor("base").received().is_empty(), "{call}");
    }

    let source = "# Autonomous: true\n\ncheck:\n    execute_skill(name=\"bad\") -> C (fallback: failed)\n\n\
                  go: check\n    if not ${check.output.errors}:\n        $ base.drive\n\ndefault: go\n";
    let rig = Rig::wired(children).await;
    assert!(rig.request(RunRequest::new(Skill::compile(source).unwrap())).await.result.is_clean());
    assert!(rig.motor("base").received().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_connector_names_the_class_of_its_own_errors() {
    let rig = Rig::with(|setup| setup.connectors.add("valve", Arc::new(Valve)));
    assert_eq!(rig.run("", "$ lab.fail").await.classes(), ["Error"]);
    assert_eq!(rig.run("", "$ valve.open").await.classes(), ["ValveError"]);
}

struct Valve;

#[async_trait::async_trait]
impl Connector for Valve {
    fn class(&self) -> &str {
        "Valve"
    }

    fn error_class(&self) -> &'static str {
        "ValveError"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    async fn call(&self, _: Call<'_>) -> Result<serde_json::Value, ConnectorError> {
        Err(ConnectorError::Rejected("stuck".into()))
    }
}
