use tempfile::{TempDir, tempdir};

use super::*;
use crate::runs::Caller;
use crate::runs::fixture::Fixture;

const HANDLER: &str = "on-failure";
const FAILS: &str = "$ missing.tool";
const TELLS: &str = "emit(text=\"${FAILED_SKILL} failed\")";

fn start(folder: &TempDir, handler: &str) -> Fixture {
    let fixture = Fixture::start(folder, vec![Arc::new(Alerts::new(Some(HANDLER.to_owned()), false))]);
    fixture.save(HANDLER, handler);
    fixture
}

fn supervisor(Fixture { setup, runs, faults, .. }: &Fixture) -> Supervisor<'_> {
    Supervisor { setup, runs, faults, handler: HANDLER, repeats: HashMap::new(), is_caught_up: false }
}

async fn run_skill(fixture: &Fixture, name: &str, ops: &str, origin: Origin) {
    fixture.save(name, ops);
    fixture.runs.admit(fixture.job(name, origin)).unwrap().ended().await;
    fixture.setup.traces.flush().await;
}

async fn told(fixture: &Fixture) -> Vec<String> {
    fixture.traces(Some(HANDLER)).await.into_iter().rev().flat_map(|trace| trace.emissions).collect()
}

#[tokio::test]
async fn s9_only_unattended_failures_are_told_each_once_and_oldest_first() {
    let folder = tempdir().unwrap();
    let fixture = start(&folder, TELLS);
    run_skill(&fixture, "first", FAILS, Origin::Trigger).await;
    run_skill(&fixture, "watched", FAILS, Origin::Direct(Caller::Operator)).await;
    run_skill(&fixture, "clean", TELLS, Origin::Trigger).await;
    run_skill(&fixture, "second", FAILS, Origin::Trigger).await;

    let mut supervisor = supervisor(&fixture);
    while supervisor.deliver_next().await.unwrap() {}

    assert_eq!(told(&fixture).await, ["first failed", "second failed"]);
}

#[tokio::test]
async fn s9_an_alert_outlasts_a_failed_handler_and_is_sent_when_that_is_mended() {
    let folder = tempdir().unwrap();
    let fixture = start(&folder, FAILS);
    run_skill(&fixture, "dock", FAILS, Origin::Trigger).await;
    let mut supervisor = supervisor(&fixture);

    assert!(supervisor.deliver_next().await.unwrap());
    assert!(fixture.faults.all()[0].contains("will be sent again"));
    fixture.setup.traces.flush().await;
    assert!(!supervisor.deliver_next().await.unwrap(), "the repeat is not due, and its failure is no alert");

    fixture.save(HANDLER, TELLS);
    while supervisor.deliver_next().await.unwrap() {}
    assert_eq!(told(&fixture).await, ["dock failed"]);
    assert_eq!(fixture.faults.all(), [""; 0]);
}

#[tokio::test]
async fn s9_an_alert_waits_for_the_next_daemon_when_this_one_shuts_down() {
    let folder = tempdir().unwrap();
    let fixture = start(&folder, TELLS);
    run_skill(&fixture, "dock", FAILS, Origin::Trigger).await;
    fixture.safety.shut_down();
    assert!(matches!(supervisor(&fixture).deliver_next().await, Err(Rejection::Closing)));
    fixture.setup.traces.close().await;

    let restarted = start(&folder, TELLS);
    assert!(supervisor(&restarted).deliver_next().await.unwrap());
    assert_eq!(told(&restarted).await, ["dock failed"]);
}
