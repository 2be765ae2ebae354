use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use skillrt_contracts::run::class;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::runs::fixture::Fixture;
use crate::runs::observers::Observer;
use crate::runs::{Caller, Origin, Rejection};

fn start(folder: &TempDir, observers: Vec<Arc<dyn Observer>>) -> (Fixture, Arc<Operator>) {
    let fixture = Fixture::start(folder, observers);
    let (home, runs) = (Home::new(folder.path()), Arc::clone(&fixture.runs));
    let operator = Operator::new(home, Role::Daemon, runs, fixture.faults.clone());
    fixture.take_stops();
    (fixture, operator)
}

#[tokio::test]
async fn s8_an_estop_stops_at_its_first_poll_and_outlasts_a_restart_until_it_is_released() {
    let folder = tempdir().unwrap();
    let (fixture, operator) = start(&folder, Vec::new());
    let mut estop = Box::pin(operator.estop());
    let early = (&mut estop).now_or_never();
    assert_eq!(fixture.take_stops(), 1);
    match early {
        Some(latched) => latched.unwrap(),
        None => estop.await.unwrap(),
    }

    let (restarted, operator) = start(&folder, Vec::new());
    assert!(restarted.safety.status().estop);
    operator.release_estop(operator.counts()).await.unwrap();
    assert!(!restarted.safety.status().estop);
    assert!(!start(&folder, Vec::new()).0.safety.status().estop);
}

#[tokio::test]
async fn s8_an_order_to_lift_a_latch_never_undoes_a_later_one() {
    let folder = tempdir().unwrap();
    let (fixture, operator) = start(&folder, Vec::new());
    let arrival = operator.counts();
    operator.estop().await.unwrap();
    operator.pause().await.unwrap();

    let refusal = operator.release_estop(arrival).await.unwrap_err();
    assert_eq!(refusal.to_string(), "the e-stop stays engaged: it was engaged again meanwhile");
    assert!(operator.resume(arrival).await.is_err());
    assert!(fixture.safety.status().estop && fixture.runs.is_paused() && operator.are_latches_stored());
}

#[tokio::test]
async fn s14_an_estop_that_cannot_be_stored_stops_all_the_same_and_says_so() {
    let folder = tempdir().unwrap();
    let (fixture, operator) = start(&folder, Vec::new());
    std::fs::write(folder.path().join("state"), "a file in the place of the folder").unwrap();

    let error = operator.estop().await.unwrap_err().to_string();

    assert!(error.starts_with("the e-stop is engaged, but a restart would release it"), "{error}");
    assert_eq!((fixture.take_stops(), fixture.safety.status().estop), (1, true));
    assert!(fixture.faults.all()[0].starts_with(ESTOP_NOT_STORED));
}

#[tokio::test]
async fn a_pause_refuses_triggers_but_not_the_operator_and_outlasts_a_restart() {
    let folder = tempdir().unwrap();
    start(&folder, Vec::new()).1.pause().await.unwrap();
    let (fixture, operator) = start(&folder, Vec::new());
    fixture.save("greet", "emit(text=\"hello\")");
    let admit = |origin| fixture.runs.admit(fixture.job("greet", origin));

    assert!(matches!(admit(Origin::Trigger), Err(Rejection::Paused)));
    assert!(admit(Origin::Direct(Caller::Operator)).unwrap().ended().await.result.is_clean());
    operator.resume(operator.counts()).await.unwrap();
    assert!(admit(Origin::Trigger).unwrap().ended().await.result.is_clean());
}

#[tokio::test]
async fn s4_a_stop_cancels_runs_and_those_on_their_way_and_latches_nothing() {
    let folder = tempdir().unwrap();
    let (fixture, operator) = start(&folder, Vec::new());
    fixture.save("idle", "$ clock.sleep ms=60000");
    let admitted = fixture.runs.admit(fixture.job("idle", Origin::Trigger)).unwrap();
    let on_its_way = fixture.job("idle", Origin::Trigger);

    operator.stop().await;

    assert_eq!((fixture.take_stops(), fixture.safety.status().estop), (1, false));
    assert_eq!(admitted.ended().await.result.errors[0].class, class::RUN_CANCELLED);
    assert!(matches!(fixture.runs.admit(on_its_way), Err(Rejection::Cancelled)));
}

#[tokio::test]
async fn s8_a_latch_file_that_appears_is_obeyed_and_announced() {
    struct Changes(AtomicUsize);
    impl Observer for Changes {
        fn latch_changed(&self) {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
    let (folder, changes) = (tempdir().unwrap(), Arc::new(Changes(0.into())));
    let (fixture, operator) = start(&folder, vec![changes.clone()]);
    let home = Home::new(folder.path());
    store_latch(&home, &home.estop_latch()).unwrap();

    operator.obey_latches();

    assert_eq!((fixture.take_stops(), fixture.safety.status().estop), (1, true));
    assert!(changes.0.load(Ordering::SeqCst) > 0);
}
