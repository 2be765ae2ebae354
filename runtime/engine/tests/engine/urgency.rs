//! When a run asks its host for a faster thread, and what it never does there.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde_json::{Value, json};
use skillrt_contracts::connector::{Call, Connector, ConnectorError, ToolSpec};
use skillrt_engine::{RunRequest, Urgency};

use crate::rig::*;

/// Notes, for each call, whether the run was urgent.
#[derive(Default)]
struct Witness {
    urgency: Urgency,
    seen: Mutex<Vec<bool>>,
}

#[async_trait]
impl Connector for Witness {
    fn class(&self) -> &str {
        "Witness"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn is_read_only(&self, _: &str) -> bool {
        true
    }

    async fn call(&self, _: Call<'_>) -> Result<Value, ConnectorError> {
        self.seen.lock().unwrap().push(self.urgency.is_urgent());
        Ok(json!({ "x": 1 }))
    }
}

/// Whether each call of `eye`, which takes urgent calls, and of `web`, which takes none, found the run urgent.
async fn seen(body: &str) -> Vec<bool> {
    let witness = Arc::new(Witness::default());
    let rig = Rig::wired(|setup| {
        setup.connectors.add("eye", witness.clone());
        setup.connectors.add("web", witness.clone());
        setup.connectors.allow_urgent_calls("eye");
        let tells = (
            "tells",
            "# Autonomous: true\n# Output: agent: operator",
            "$ clock.sleep ms=5\nemit(text=\"there\")",
        );
        stored(setup, &[("child", "", "$ eye.read"), tells]);
    })
    .await;
    let request = RunRequest::new(skill("# Autonomous: true", body));
    let outcome = rig.request(RunRequest { urgency: Some(witness.urgency.clone()), ..request }).await;
    assert!(outcome.result.is_clean(), "{:#}", json!(outcome.result));
    assert!(!witness.urgency.is_urgent(), "its result and its record are made at ordinary priority");
    witness.seen.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_wait_or_a_sleep_makes_a_run_urgent_only_while_it_moves_something() {
    let wait = "$ eye.read until=\"x > 0\"";
    assert_eq!(
        seen(&format!("{wait}\n$ base.drive\n$ eye.read\n{wait}\n$ eye.read")).await,
        [false, false, true, true]
    );
    assert_eq!(
        seen("$ clock.sleep ms=5\n$ eye.read\n$ base.drive\n$ clock.sleep ms=5\n$ eye.read").await,
        [false, true]
    );
    assert_eq!(seen(&format!("$ base.drive\n{wait}\n$ base.stop\n{wait}")).await, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn s4_an_urgent_run_does_nothing_that_may_take_long() {
    let long_loop = format!(
        "$set L = {:?}\nforeach I in ${{L}}:\n  foreach J in ${{L}}:\n    $set X = 1\n$ eye.read",
        [0; 100]
    );
    let large = format!(
        "$set T = \"{}\"\n{}$ clock.sleep ms=5\n$ eye.read",
        "x".repeat(1000),
        "$set T = \"${T}${T}\"\n".repeat(7)
    );
    for work in [
        "$ web.read",
        "$ web.read until=\"x > 0\"",
        "execute_skill(name=\"child\")",
        "execute_skill(name=\"tells\")\n$ eye.read",
        &long_loop,
        &large,
    ] {
        assert_eq!(seen(&format!("$ base.drive\n$ clock.sleep ms=5\n{work}")).await, [false], "{work}");
    }
}
