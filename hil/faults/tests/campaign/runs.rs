//! Makes up skills, and runs them as the host does: accept, open the link, begin.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use skillrt_engine::contracts::connector::Connector;
use skillrt_engine::{Engine, RunRequest, Skill};
use skillrt_safety::{RunSpec, Safety};
use tokio::time::{Instant, sleep};

use crate::Millis;
use crate::episode::{STOP_BUDGET, ms};
use crate::judge::Judge;

pub(crate) struct Plan {
    priority: i64,
    deadline: Millis,
    /// `RUN` stands for the run's number.
    ops: Vec<String>,
}

impl Plan {
    /// One that nothing but a fault can fail.
    pub(crate) fn plain() -> Self {
        Self {
            priority: 0,
            deadline: 1000,
            ops: vec!["$ base.go run=RUN".into(), "$ clock.sleep ms=200".into()],
        }
    }

    fn random(rng: &mut Rng) -> Self {
        let mut ops = Vec::new();
        for _ in 0..rng.u8(1..=3) {
            let fallback = if rng.u8(..4) == 0 { " -> R (fallback: x)" } else { "" };
            let (tool, time) = (if rng.u8(..20) == 0 { "jam" } else { "go" }, rng.u64(1..300));
            ops.push(format!("$ base.{tool} run=RUN{fallback}"));
            ops.extend(match rng.u8(..8) {
                0 => None,
                1 => Some("$ base.stop".into()),
                2..5 => {
                    Some(format!("$ base.timer until=\"ms >= {time}\" every=5ms timeout=250ms{fallback}"))
                }
                _ => Some(format!("$ clock.sleep ms={time}")),
            });
        }
        Self { priority: rng.i64(0..3), deadline: rng.u64(STOP_BUDGET + 20..900), ops }
    }

    fn skill(&self, run: usize) -> Skill {
        let Self { priority, deadline, ops } = self;
        let body = ops.join("\n    ").replace("RUN", &run.to_string());
        let headers = format!("# Autonomous: true\n# Priority: {priority}\n# Deadline: {deadline}ms");
        let source = format!("{headers}\n\ngo:\n    {body}\ndefault: go\n");
        Skill::compile(&source).unwrap_or_else(|errors| panic!("{}", errors[0].render(&source, "plan")))
    }
}

pub(crate) struct Runner {
    pub(crate) engine: Engine,
    pub(crate) safety: Safety,
    pub(crate) connector: Arc<dyn Connector>,
    pub(crate) judge: Arc<Mutex<Judge>>,
}

impl Runner {
    /// One run after another, with pauses of up to `longest_pause`.
    pub(crate) async fn keep_running(&self, mut rng: Rng, longest_pause: Millis, until: Instant) {
        while Instant::now() < until {
            sleep(ms(rng.u64(1..longest_pause))).await;
            self.run(&Plan::random(&mut rng)).await;
        }
    }

    /// Returns whether the run was clean.
    pub(crate) async fn run(&self, plan: &Plan) -> bool {
        let judge = || self.judge.lock().unwrap();
        let (number, admission) = (judge().run_accepted(), self.safety.admit());
        // The run goes ahead on a link that is down too, since a link can be lost just after it has opened.
        _ = self.connector.open().await;
        judge().note("began", (number, plan.priority, plan.deadline, &plan.ops));
        judge().run_began(number, plan.deadline);
        let spec =
            RunSpec { id: number.to_string().into(), priority: plan.priority, deadline: None, admission };
        let run = self.safety.begin(spec).unwrap();
        let outcome = self.engine.run(RunRequest::new(plan.skill(number)), &run).await;

        let count = |start| plan.ops.iter().filter(|op| op.starts_with(start)).count();
        // S1 does not cover the wait for a `stop` of an actuator that the run has not armed.
        let grace = if count("$ base.stop") > 0 { STOP_BUDGET } else { 0 };
        judge().run_ended(number, count("$ base.go"), grace, &outcome);
        outcome.result.is_clean()
    }
}
