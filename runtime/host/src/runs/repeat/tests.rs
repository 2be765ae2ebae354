use std::sync::Mutex;

use skillrt_contracts::trace::TraceRecord;
use tempfile::{TempDir, tempdir};
use tokio::time::{self, sleep};

use super::*;
use crate::home::lock;
use crate::runs::fixture::Fixture;
use crate::runs::observers::Observer;
use crate::runs::{Caller, Execute, Repetition};
use crate::skills::SkillRef;

/// Notes how each lap ended and in which second, and the code of each refusal.
struct Log(time::Instant, Mutex<Vec<String>>);

impl Observer for Log {
    fn run_ended(&self, trace: &TraceRecord) {
        let (lap, second) = (trace.lap.unwrap_or(0), self.0.elapsed().as_secs());
        lock(&self.1).push(format!(
            "lap {lap} {} at {second}: {}",
            trace.outcome(),
            trace.emissions.join(" ")
        ));
    }

    fn run_refused(&self, rejection: &Rejection) {
        lock(&self.1).push(rejection.code().to_owned());
    }
}

struct Patrol {
    fixture: Fixture,
    log: Arc<Log>,
    _folder: TempDir,
}

const HEADERS: &str = "# Status: Approved\n# Repeat: 10s";

fn source(headers: &str) -> String {
    format!(
        "# Skill: patrol\n{headers}\n# Vars: BAY=0\n\ngo:\n    emit(text=\"${{BAY}}\")\n    $ clock.sleep for=2s\n\ndefault: go\n"
    )
}

impl Patrol {
    /// Its laps take 2 s.
    fn new(headers: &str) -> Self {
        let (folder, log) = (tempdir().unwrap(), Arc::new(Log(time::Instant::now(), Mutex::default())));
        let patrol = Self { fixture: Fixture::start(&folder, vec![log.clone()]), log, _folder: folder };
        patrol.save(headers);
        patrol
    }

    fn save(&self, headers: &str) {
        self.fixture.setup.catalog.store().save("patrol", &source(headers), None).unwrap();
    }

    fn request(bay: &str) -> Execute {
        let inputs = [("BAY".to_owned(), bay.into())].into_iter().collect();
        Execute { inputs, ..Execute::new(SkillRef::Stored("patrol".into())) }
    }

    fn start(&self, bay: &str) -> Result<String, Rejection> {
        Ok(self.fixture.runs.submit(&Self::request(bay))?.run_id().to_owned())
    }

    /// All that has happened, an hour from now. Nothing may be left by then.
    async fn ending(&self) -> Vec<String> {
        pass(3600).await;
        assert_eq!(self.fixture.runs.list(), []);
        lock(&self.log.1).clone()
    }
}

async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn laps_follow_with_the_same_inputs_and_the_id_of_any_of_them_cancels_the_series() {
    let patrol = Patrol::new(HEADERS);
    let (runs, first) = (&patrol.fixture.runs, patrol.start("7").unwrap());
    pass(30).await;
    let [next] = &runs.list()[..] else { panic!("one lap waits") };
    assert!(next.lap == Some(4) && next.due_in_ms.is_some() && next.run_id != first);
    assert!(!runs.cancel(&skillrt_store::new_run_id().to_string()));
    assert!(runs.cancel(&first));
    assert_eq!(
        patrol.ending().await,
        ["lap 1 clean at 2: 7", "lap 2 clean at 14: 7", "lap 3 clean at 26: 7", "cancelled"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_or_an_estop_ends_the_series_even_if_it_is_lifted_within_a_lap_or_a_gap() {
    let pause: fn(&Runs) = |runs| [true, false].into_iter().for_each(|paused| runs.set_paused(paused));
    let estop: fn(&Runs) = |runs| {
        runs.safety.engage_estop();
        runs.safety.release_estop();
    };
    for (order, second) in [(pause, 1), (pause, 5), (estop, 1), (estop, 5)] {
        let patrol = Patrol::new(HEADERS);
        patrol.start("7").unwrap();
        pass(second).await;
        order(&patrol.fixture.runs);
        let ending = patrol.ending().await;
        assert_eq!((ending.len(), ending[0].as_str()), (2, "lap 1 clean at 2: 7"), "{ending:?}");
        assert!(["paused", "cancelled"].contains(&ending[1].as_str()), "{ending:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_lap_is_admitted_with_the_skill_as_it_is_then() {
    for (edited, last) in [
        ("# Status: Draft\n# Repeat: 10s", "not-approved"),
        ("# Status: Approved", "repeat-ended"),
        ("# Status: Approved\n# Repeat: 10s\n# Deadline: 1s", "lap 2 deadline-exceeded at 13: 7"),
    ] {
        let patrol = Patrol::new(HEADERS);
        patrol.start("7").unwrap();
        pass(5).await;
        patrol.save(edited);
        assert_eq!(patrol.ending().await, ["lap 1 clean at 2: 7", last]);
    }
}

#[tokio::test(start_paused = true)]
async fn between_laps_the_skill_still_runs_as_far_as_its_overlap_rule_goes() {
    let patrol = Patrol::new(HEADERS);
    patrol.start("7").unwrap();
    pass(5).await;
    assert!(matches!(patrol.start("8"), Err(Rejection::Overlap)));

    let patrol = Patrol::new(&format!("{HEADERS}\n# Overlap: restart"));
    patrol.start("7").unwrap();
    pass(5).await;
    let second = patrol.start("8").unwrap();
    pass(15).await;
    patrol.fixture.runs.cancel(&second);
    assert_eq!(
        patrol.ending().await,
        ["lap 1 clean at 2: 7", "cancelled", "lap 1 clean at 7: 8", "lap 2 clean at 19: 8", "cancelled"]
    );
}

#[tokio::test(start_paused = true)]
async fn s13_only_a_stored_and_approved_skill_repeats_and_never_in_a_preview() {
    let sent = SkillRef::Source { text: source(HEADERS), origin: "source".into() };
    for (headers, request, told) in [
        (HEADERS, Execute { caller: Caller::Agent(None), ..Execute::new(sent) }, Some(Repetition::Once)),
        ("# Status: Draft\n# Repeat: 10s", Patrol::request("7"), Some(Repetition::Once)),
        (HEADERS, Execute { mechanical: true, ..Patrol::request("7") }, None),
    ] {
        let patrol = Patrol::new(headers);
        assert_eq!(patrol.fixture.runs.execute(request).await.repetition, told);
        assert_eq!(patrol.ending().await.len(), 1);
    }
}
