//! The stop gets through, and no command comes after it.

use std::sync::Arc;

use super::*;
use crate::support::{Relay, Signal, wait_until};

fn epochs(arm: &Client) -> Vec<u64> {
    arm.messages().iter().map(|command| command.json()["epoch"].as_u64().unwrap()).collect()
}

#[test]
fn s2_a_deadline_stops_the_arm_in_both_protocols_and_a_clean_exit_fires_no_will() {
    for changes in [json!({ "protocol": 5 }), json!({ "protocol": "3.1.1" }), json!({ "qos": 0 })] {
        let broker = Broker::start();
        let (arm, home) = (arm(&broker), home_with(&broker.url(), changes));
        home.skill_of("reach", &["# Deadline: 2s"], &[MOVE, LONG_SLEEP]);

        let result = home.execute("reach").exited(1).json();
        assert_told(&arm, STOP_MOVE_STOP);
        assert_eq!(stops_of(&result), json!([["arm", "deadline", true]]));
        let first = epochs(&arm)[0];
        assert_eq!(epochs(&arm), [first, first, first + 1]);
        assert_eq!(
            arm.wait_for(is_move).json(),
            json!({ "do": "move", "joint": "elbow", "angle": 1.5, "epoch": first })
        );
    }
}

#[test]
fn s6_the_will_stops_the_arm_and_outranks_every_command_until_the_next_start() {
    for (signal, protocol) in [(Signal::SIGKILL, "5"), (Signal::SIGKILL, "3.1.1"), (Signal::SIGSTOP, "5")] {
        let broker = Broker::start();
        // The broker's own timeout must not be what fires the will.
        let changes = json!({ "protocol": protocol, "pingMs": 600_000 });
        let (arm, home) = (arm(&broker), home_with(&broker.url(), changes));
        home.skill_of("reach", &[], &[MOVE, LONG_SLEEP]);

        let mut run = home.spawn(&["execute", "reach"]);
        arm.wait_for(is_move);
        run.signal(signal);
        run.wait();
        assert_told(&arm, STOP_MOVE_STOP);

        home.skill_of("reach", &[], &[MOVE]);
        home.execute("reach").exited(0);
        assert_told(&arm, &["stop", "move", "stop", "move", "stop"]);
        let [_, command, will, reopening, ..] = epochs(&arm)[..] else { panic!("too few messages") };
        assert!(command < will && will < reopening, "{:?}", epochs(&arm));
    }
}

#[test]
fn s5_a_retained_stopped_confirms_nothing() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::start();
        let state = broker.watch("arm/state");
        state.retain("arm/state", "stopped");
        state.wait_for(|_| true);
        let (dead_arm, home) =
            (broker.watch("arm/cmd"), home_with(&broker.url(), json!({ "protocol": protocol })));
        home.skill_of("reach", &[], &[MOVE]);

        home.execute("reach").exited(1).says(&["ActuatorFaulted"]);
        assert_told(&dead_arm, &["stop"]);
    }
}

#[test]
fn s6_an_unconfirmed_stop_is_repeated_and_the_will_is_kept() {
    let broker = Broker::start();
    let mut is_moving = false;
    let arm = Client::answering(broker.port, "arm/cmd", move |command| {
        is_moving |= is_move(command);
        answer(command).filter(|_| is_move(command) || !is_moving)
    });
    let home = home_with(&broker.url(), json!({}));
    home.skill_of("reach", &[], &[MOVE]);

    let result = home.execute("reach").exited(1).says(&["SafetyStopUnconfirmed"]).json();
    assert_eq!(stops_of(&result), json!([["arm", "run-end", false]]));
    arm.wait_for(|command| command.json()["epoch"].as_u64().unwrap() % 1_000_000 == 999_999);
    assert!(arm.messages().len() >= 5, "{:?}", arm.messages());
}

#[test]
fn s3_nothing_is_replayed_after_a_broker_restart() {
    let mut broker = Broker::start();
    let relay = Relay::to(broker.port);
    let (before, home) = (arm(&broker), home_with(&relay.url(), json!({})));
    home.skill_of("reach", &[], &[MOVE, "$ clock.sleep ms=15000", MOVE]);
    home.skill_of("nudge", &[], &[MOVE]);
    let _daemon = home.serve();

    let mut run = home.spawn(&["execute", "reach", "--json"]);
    before.wait_for(is_move);
    broker.kill();
    assert_eq!(stops_of(&run.wait().exited(1).json()), json!([["arm", "link-lost", false]]));
    home.execute("nudge").exited(1);

    // The arm is back before the runtime, so that it would see a replay.
    relay.stall();
    broker.restart();
    let after = arm(&broker);
    relay.resume();
    assert_told(&after, &["stop"]);
    home.execute("nudge").exited(0);
    assert_told(&after, STOP_MOVE_STOP);
}

#[test]
fn s3_a_command_held_up_in_a_stalled_link_never_arrives() {
    let broker = Broker::start();
    let relay = Arc::new(Relay::to(broker.port));
    let (stall, mut has_stalled) = (Arc::clone(&relay), false);
    // The link stalls as soon as the first move is through, so the second is left inside it.
    let arm = Client::answering(broker.port, "arm/cmd", move |command| {
        if is_move(command) && !std::mem::replace(&mut has_stalled, true) {
            stall.stall_uploads();
        }
        answer(command)
    });
    let home = home_with(&relay.url(), json!({ "pingMs": 600_000 }));
    home.skill_of("reach", &["# Deadline: 3s"], &[MOVE, &MOVE.replace("elbow", "wrist")]);
    let _daemon = home.serve();

    let result = home.execute("reach").exited(1).json();
    assert_eq!(stops_of(&result), json!([["arm", "deadline", false]]));
    assert!(result["uncertain_effects"].to_string().contains("move"), "the second move was sent: {result:#}");
    wait_until("the reconnection's stop", || epochs(&arm).last() >= Some(&(epochs(&arm)[0] + 1_000_000)));
    relay.resume();
    assert_told(&arm, STOP_MOVE_STOP);
    assert_eq!(arm.messages().iter().filter(|command| is_move(command)).count(), 1);
}

#[test]
fn s6_a_link_that_falls_silent_ends_the_run_and_the_broker_sends_the_will() {
    let broker = Broker::start();
    let relay = Relay::to(broker.port);
    let (arm, home) = (arm(&broker), home_with(&relay.url(), json!({ "pingMs": 1000 })));
    home.skill_of("reach", &[], &[MOVE, LONG_SLEEP]);

    let mut run = home.spawn(&["execute", "reach", "--json"]);
    arm.wait_for(is_move);
    relay.stall();
    assert_eq!(stops_of(&run.wait().exited(1).json()), json!([["arm", "link-lost", false]]));
    assert_told(&arm, STOP_MOVE_STOP);
}

#[test]
fn s6_the_keepalive_is_sent_only_while_armed() {
    let broker = Broker::start();
    let keepalive = json!({ "topic": "arm/cmd", "payload": { "do": "feed" }, "everyMs": 20 });
    let (arm, home) = (arm(&broker), home_with(&broker.url(), json!({ "keepalive": keepalive })));
    let pause = "$ clock.sleep ms=500";
    home.skill_of("reach", &[], &[pause, MOVE, pause, "$ arm.stop", pause]);

    home.execute("reach").exited(0);
    assert_told(&arm, &["stop", "move", "feed", "stop"]);
}
