//! Services as actuators, judged by what the mock device did.

use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use serde_json::json;
use skillrt_contracts::connector::Gate;
use skillrt_safety::{Actuator, ActuatorState, Cut, Ending, Run, RunSpec};
use tokio_util::sync::CancellationToken;

use super::rig::{Rig, TRANSPORTS, Transport};
use super::*;
use crate::conformance::{Example, Kit, Machine};
use crate::services::http::{self, Http};
use crate::services::service::{Dispatch, RequestKind};

struct Bench {
    rig: Rig,
    safety: Safety,
    connector: Arc<dyn Connector>,
    actuator: Actuator,
}

struct RunGate<'a>(&'a Run, &'a Actuator);

#[async_trait]
impl Gate for RunGate<'_> {
    async fn send(&self, command: &[u8]) -> Result<(), ConnectorError> {
        let answer_by = self.0.safety().now() + Duration::from_secs(60);
        self.0.command(self.1, command, answer_by).await.map_err(|_| ConnectorError::Refused)
    }
}

impl Bench {
    async fn new(transport: Transport, more: Value) -> Self {
        let (rig, context) = (Rig::default(), context());
        let started = start_in(&context, &with(rig.actuator_entry(transport).await, more));
        Self {
            rig,
            safety: context.safety,
            connector: started.connector,
            actuator: started.actuator.unwrap(),
        }
    }

    async fn begin(&self) -> Run {
        self.connector.open().await.unwrap();
        until("the stop to be confirmed", || self.actuator.state() == ActuatorState::Idle).await;
        let deadline = Some(self.safety.now() + Duration::from_secs(120));
        self.safety
            .begin(RunSpec { id: "run".into(), priority: 0, deadline, admission: self.safety.admit() })
            .unwrap()
    }

    async fn drive(&self, run: &Run, args: Value) -> Result<Value, ConnectorError> {
        let (args, gate) = (args.as_object().unwrap().clone(), RunGate(run, &self.actuator));
        self.connector.call(Call { tool: "drive", args, author: None, gate: Some(&gate) }).await
    }

    /// Cuts a run while the device holds its command, and returns whether the stop was confirmed.
    async fn cut_in_flight(&self) -> Option<bool> {
        let run = self.begin().await;
        tokio::select! {
            answer = self.drive(&run, json!({ "held": true })) => panic!("not held: {answer:?}"),
            () = self.rig.until("held", 1) => self.safety.cancel("run"),
        };
        run.finish(Ending::Failed).await;
        run.take_stops()[0].confirmed
    }

    fn motions(&self) -> Vec<String> {
        let mut tools: Vec<_> =
            self.rig.log().into_iter().map(|(tool, _)| tool).filter(|it| it != "feed").collect();
        tools.dedup_by(|tool, last| tool == last && tool == "halt");
        tools
    }
}

#[tokio::test]
async fn every_transport_passes_the_conformance_kit() {
    let examine = async |transport| {
        let bench = Bench::new(transport, json!({ "fault": "overload", "stopBudgetMs": 2000 })).await;
        let (start, is_moving) = (Example::new("drive", json!({})), &|| bench.rig.is_moving());
        let report = Kit::new(&*bench.connector)
            .answers(Example::new("echo", json!({ "n": 1 })), json!({ "n": 1 }))
            .answers(Example::new("echo", json!({ "n": "größe" })), json!({ "n": "größe" }))
            .fails(Example::new("jam", json!({})))
            .is_slow(Example::new("sleep", json!({ "ms": 600 })))
            .moves(Machine { safety: &bench.safety, actuator: &bench.actuator, start, is_moving })
            .misbehaves(&|order| bench.rig.misbehave(order))
            .run()
            .await;
        assert!(report.passed(), "{transport:?}\n{report}");
    };
    futures_util::future::join_all(TRANSPORTS.map(examine)).await;
}

#[tokio::test]
async fn s4_the_stop_does_not_wait_for_a_command_in_flight() {
    for transport in TRANSPORTS {
        let bench = Bench::new(transport, json!({})).await;
        assert_eq!(bench.cut_in_flight().await, Some(true), "{transport:?}");
        assert_eq!((bench.rig.count("halt") >= 2, bench.rig.count("drive")), (true, 0));
    }
}

#[tokio::test]
async fn s3_an_mcp_command_in_flight_is_cancelled_at_the_server() {
    for transport in [Transport::HttpMcp, Transport::StdioMcp] {
        let bench = Bench::new(transport, json!({})).await;
        bench.cut_in_flight().await;
        bench.rig.until("cancelled", 1).await;
        assert_eq!(bench.drive(&bench.begin().await, json!({})).await, Ok(json!({})), "{transport:?}");
    }
}

#[tokio::test]
async fn s3_a_command_that_the_stop_overtook_is_stopped_again_before_any_other_is_sent() {
    let bench = Bench::new(Transport::Rest, json!({ "stopBudgetMs": 1000 })).await;
    bench.cut_in_flight().await;
    let next = bench.begin().await;
    let let_through = async {
        // The stop is repeated, and the next run's command is held back, for as long as the first is not let through.
        bench.rig.until("halt", bench.rig.count("halt") + 1).await;
        bench.rig.0.release.notify_one();
    };
    assert_eq!(tokio::join!(bench.drive(&next, json!({})), let_through).0, Ok(json!({})));
    assert_eq!(bench.motions(), ["halt", "held", "halt", "drive", "halt", "drive"]);

    let epochs: Vec<_> = bench.rig.log().into_iter().filter(|(tool, _)| tool == "drive").collect();
    assert_eq!(
        epochs[0].1.unwrap() + 1,
        epochs[1].1.unwrap(),
        "the device can tell the late command by its epoch"
    );
}

#[tokio::test]
async fn s3_two_runtimes_share_no_epoch() {
    let first_epoch = async || {
        let bench = Bench::new(Transport::Rest, json!({})).await;
        bench.rig.until("halt", 1).await;
        bench.rig.log()[0].1.unwrap()
    };
    assert_ne!(first_epoch().await, first_epoch().await);
}

#[tokio::test]
async fn s5_a_late_command_whose_stop_is_refused_faults_the_actuator() {
    for idle in ["confirm", "send", "skip"] {
        let rules = json!({ "stopBudgetMs": 500, "onAbort": { "tool": "halt", "idle": idle } });
        let bench = Bench::new(Transport::Rest, rules).await;
        bench.cut_in_flight().await;
        bench.rig.0.broken.store(true, SeqCst);
        bench.rig.0.release.notify_one();
        until("the fault", || bench.actuator.state() == ActuatorState::Faulted).await;
        bench.rig.0.broken.store(false, SeqCst);
        until("the stop", || !bench.rig.is_moving() && bench.actuator.state() == ActuatorState::Idle).await;
    }
}

#[tokio::test]
async fn s3_the_stop_is_repeated_while_a_command_is_unaccounted_for() {
    let bench = Bench::new(Transport::Rest, json!({ "stopBudgetMs": 50 })).await;
    bench.cut_in_flight().await;
    bench.rig.until("halt", bench.rig.count("halt") + 3).await;
    bench.rig.0.release.notify_one();
    bench.rig.until("drive", 1).await;
    until("the last stop", || !bench.rig.is_moving()).await;
}

#[tokio::test]
async fn s3_a_command_that_lands_after_its_request_timed_out_is_stopped_and_holds_up_no_run() {
    let bench = Bench::new(Transport::Rest, json!({ "stopBudgetMs": 50, "timeoutMs": 1000 })).await;
    let run = bench.begin().await;
    let outcome = bench.drive(&run, json!({ "held": true })).await;
    assert!(matches!(outcome, Err(ConnectorError::Unanswered(_))), "{outcome:?}");
    let halts = bench.rig.count("halt");
    run.finish(Ending::Failed).await;
    bench.rig.until("halt", halts + 3).await;
    bench.rig.0.release.notify_one();
    bench.rig.until("drive", 1).await;
    until("the late command to be stopped", || !bench.rig.is_moving()).await;

    let next = bench.begin().await;
    assert_eq!(bench.drive(&next, json!({})).await, Ok(json!({})));
    // These keepalives span several of the intervals at which the stop was being repeated.
    bench.rig.until("feed", bench.rig.count("feed") + 10).await;
    assert!(bench.rig.is_moving(), "no repeat stops the next run");
}

#[tokio::test]
async fn s3_a_command_that_is_still_connecting_is_given_up_at_the_stop() {
    // A listener that never answers holds the TLS handshake for as long as we like.
    let ((listener, port), certificates) = (listen().await, super::tls::Certificates::new());
    let files = crate::tls::TlsFiles { ca_file: Some(certificates.path("ca.pem")), ..Default::default() };
    let url = format!("https://127.0.0.1:{port}").parse().unwrap();
    let request = http::request(reqwest::Method::POST, url, &Default::default(), None);
    let (http, dispatch) = (
        Http::new(true, files, &context()),
        Dispatch::new(RequestKind::Command, None, CancellationToken::new()),
    );
    let withdrawn = async {
        let connection = listener.accept().await;
        dispatch.withdrawn.cancel();
        connection
    };
    let error = tokio::join!(http.send(request, &dispatch), withdrawn).0.unwrap_err();
    assert!(matches!(&error, ConnectorError::Unavailable(cause) if cause.contains("recalled")), "{error:?}");
}

#[tokio::test]
async fn s5_a_stop_that_fails_faults_the_actuator_until_one_succeeds() {
    for transport in TRANSPORTS {
        let bench = Bench::new(transport, json!({ "stopBudgetMs": 50 })).await;
        let run = bench.begin().await;
        bench.drive(&run, json!({})).await.unwrap();
        bench.rig.0.broken.store(true, SeqCst);

        assert!(matches!(run.until_cut().await, Cut::LinkLost(_)), "failed keepalives end the run");
        run.finish(Ending::Failed).await;
        assert_eq!(
            (run.take_stops()[0].confirmed, bench.actuator.state()),
            (Some(false), ActuatorState::Faulted)
        );

        bench.rig.0.broken.store(false, SeqCst);
        until("a repeated stop", || bench.actuator.state() == ActuatorState::Idle).await;
        assert!(!bench.rig.is_moving(), "{transport:?}");
    }
}

#[tokio::test]
async fn s6_the_watchdog_is_fed_only_while_armed() {
    let bench = Bench::new(Transport::StdioMcp, json!({})).await;
    let run = bench.begin().await;
    assert_eq!(bench.rig.count("feed"), 0);
    bench.drive(&run, json!({})).await.unwrap();
    bench.rig.until("feed", 3).await;
    run.finish(Ending::Failed).await;
    let fed = bench.rig.count("feed");
    // No event shows that a keepalive is not coming, so several intervals are watched.
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(bench.rig.count("feed"), fed);
}

#[tokio::test]
async fn s2_a_driver_that_dies_ends_the_run_and_its_successor_is_stopped_first() {
    let bench = Bench::new(Transport::StdioMcp, json!({})).await;
    let run = bench.begin().await;
    bench.drive(&run, json!({})).await.unwrap();
    bench.rig.0.kill.notify_one();
    let cut = run.until_cut().await;
    assert!(matches!(cut, Cut::LinkLost(_)), "{cut:?}");
    bench.rig.until("halt", 2).await;
    assert_eq!(bench.motions(), ["halt", "drive", "halt"]);
}

#[tokio::test]
async fn s11_an_argument_outside_the_operators_limits_arms_nothing() {
    let limits = json!({ "tools": { "drive": { "args": { "speed": { "type": "number", "maximum": 1 } } } } });
    let bench = Bench::new(Transport::HttpMcp, limits).await;
    let run = bench.begin().await;
    for args in [json!({ "speed": 2 }), json!({ "speed": 1, "turbo": true })] {
        assert!(matches!(bench.drive(&run, args).await, Err(ConnectorError::Invalid(_))));
    }
    assert_eq!(bench.actuator.state(), ActuatorState::Idle);
    assert_eq!(bench.drive(&run, json!({ "speed": "0.5" })).await, Ok(json!({ "speed": 0.5 })));
}

#[tokio::test]
async fn s10_limits_for_a_misspelt_tool_close_the_connector() {
    let bench = Bench::new(Transport::StdioMcp, json!({ "tools": { "drvie": { "args": {} } } })).await;
    assert!(bench.connector.open().await.unwrap_err().to_string().contains("`drvie`"));
    assert!(matches!(call(&*bench.connector, "echo", json!({})).await, Err(ConnectorError::Unavailable(_))));
}

#[tokio::test]
async fn a_service_that_keeps_its_state_is_fed_while_armed_and_is_sent_no_stop() {
    for transport in [Transport::Rest, Transport::StdioMcp] {
        let bench = Bench::new(transport, json!({ "onAbort": "keep" })).await;
        for fed in [1, 2] {
            let run = bench.begin().await;
            bench.drive(&run, json!({})).await.unwrap();
            bench.rig.until("feed", fed).await;
            run.finish(Ending::Failed).await;
        }
        assert_eq!(bench.motions(), ["drive", "drive"]);
    }
}
