//! `execute_skill` with `attempts=`.

use crate::rig::*;

const FREE: &str = "# Autonomous: true";

async fn rig_with(headers: &str, child: &str) -> Rig {
    Rig::wired(|setup| stored(setup, &[("dock", &format!("{FREE}\n{headers}"), child)])).await
}

#[tokio::test(start_paused = true)]
async fn s15_a_failed_attempt_is_stopped_before_the_next_and_only_the_last_counts() {
    // The position has no `x`, then a blank one, and then a number.
    let rig = rig_with("", "$ base.drive\n$ base.position -> P\n$ math.calc expr=\"${P.x} + 1\"").await;
    let outcome = rig.run("", "execute_skill(name=\"dock\", attempts=5, every=500ms)").await;
    assert!(outcome.result.is_clean());
    assert_eq!(
        rig.motor("base").received(),
        ["0 drive", "0 STOP", "502 drive", "502 STOP", "1004 drive", "1004 STOP"]
    );
    let retries =
        outcome.result.retries().iter().map(|retry| (retry.skill.as_str(), retry.attempt, retry.attempts));
    assert_eq!(retries.collect::<Vec<_>>(), [("dock", 1, 5), ("dock", 2, 5)]);
    assert_eq!(outcome.result.retries()[0].reason, "`${P.x}` has no value");
}

#[tokio::test(start_paused = true)]
async fn the_timeout_is_for_each_attempt_and_the_last_failure_is_the_ops() {
    let rig = rig_with("", "$ base.drive\n$ clock.sleep for=1min").await;
    let outcome = rig.run("", "execute_skill(name=\"dock\", attempts=2, timeout=1s)").await;
    assert_eq!(outcome.classes(), ["OpTimeoutError"]);
    assert_eq!(rig.motor("base").received(), ["0 drive", "1000 STOP", "1002 drive", "2002 STOP"]);

    let rig = rig_with("", "$ base.jam").await;
    let body = "execute_skill(name=\"dock\", attempts=3) -> R (fallback: no)\nemit(text=\"${R}\")";
    assert_eq!(rig.says("", body).await, ["no"]);
    assert_eq!(rig.motor("base").received().iter().filter(|line| line.ends_with("jam")).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn s1_no_cut_is_retried_and_a_cut_ends_the_wait_between_attempts() {
    let retrying = "execute_skill(name=\"dock\", attempts=3, every=10s)";
    let rig = rig_with("# Deadline: 1s", "$ base.drive\n$ clock.sleep for=1min").await;
    assert_eq!(rig.run("", retrying).await.classes(), ["RunDeadlineExceeded"]);
    assert_eq!(rig.motor("base").received(), ["0 drive", "950 STOP"]);

    let rig = rig_with("", "$ base.jam").await;
    let outcome = rig.run("# Deadline: 2s", retrying).await;
    assert_eq!((outcome.classes(), outcome.duration), (vec!["RunDeadlineExceeded"], ms(1950)));
    assert_eq!(rig.motor("base").received(), ["0 jam", "0 STOP"]);

    let rig = rig_with("", "$ base.jam").await;
    rig.motor("base").go_deaf();
    assert!(rig.run("", retrying).await.classes().contains(&"SafetyStopUnconfirmed"));
    assert_eq!(rig.motor("base").received().iter().filter(|line| line.ends_with("jam")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_declares_an_argument_gets_it_as_an_input() {
    let rig = rig_with("# Vars: attempts, every", "emit(text=\"${attempts} ${every}\")\n$ lab.fail").await;
    let body = "execute_skill(name=\"dock\", attempts=many, every=day) -> R\nif ${R.errors}:\n  emit(text=\"${R.outputs.text}\")";
    let result = rig.run("", body).await.result;
    assert_eq!((result.retries().len(), result.transcript), (0, vec!["many day".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_number_of_attempts_past_the_limit_runs_nothing() {
    for attempts in ["0", "101", "2.5", ""] {
        let rig = rig_with("", "$ base.drive").await;
        let outcome =
            rig.run(&format!("# Vars: N={attempts}"), "execute_skill(name=\"dock\", attempts=${N})").await;
        assert!(outcome.result.errors[0].message.ends_with("not a whole number from 1 to 100"), "{attempts}");
        assert_eq!(rig.motor("base").received(), [""; 0]);
    }
}
