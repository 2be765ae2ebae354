//! Interlocks, judged by what the motors received (S16).

use serde_json::json;
use skillrt_engine::{Outcome, RunRequest, Setup};
use skillrt_safety::{Interlock, InterlockSpec, InterlockState, OnTrip, Verdict};
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::*;

const FREE: &str = "# Autonomous: true";
const WAIT: OnTrip = OnTrip::Wait { clear: ms(100) };
const GOOD: Verdict<'_> = Verdict::Satisfied;
const NEAR: Verdict<'_> = Verdict::Violated("range = 0.3");
/// Something is in the way from 200 to 1100 ms, so the interlock clears at 1200.
const OBSTACLE: &[(u64, Verdict<'_>)] = &[(0, GOOD), (200, NEAR), (1100, GOOD)];
const LEG: &str = "$ base.cruise speed=1\n$ clock.sleep ms=500";

/// The rig with a gripper, and the interlock `bumper` over that and `base`. It allows `base.cruise` backwards.
struct Cell {
    rig: Rig,
    bumper: Interlock,
    start: Instant,
}

impl Cell {
    async fn new(on_trip: OnTrip) -> Self {
        Self::with(on_trip, None, |_| {}).await
    }

    async fn with(on_trip: OnTrip, max_age: Option<u64>, configure: impl FnOnce(&mut Setup)) -> Self {
        let (rig, bumper) = Rig::interlocked(on_trip, max_age.map(ms), configure).await;
        Self { rig, bumper, start: Instant::now() }
    }

    async fn at(&self, time: u64) {
        sleep_until(self.start + ms(time)).await;
    }

    /// Runs a skill, while the sensor gives each of `readings` at its time.
    async fn run(&self, readings: &[(u64, Verdict<'_>)], headers: &str, body: &str) -> Outcome {
        let sensor = async {
            for (time, verdict) in readings {
                if *time > 0 {
                    self.at(*time).await;
                }
                self.bumper.report(self.rig.safety.now(), *verdict);
            }
        };
        tokio::join!(biased; sensor, self.rig.run(headers, body)).1
    }

    fn received(&self, motor: &str) -> Vec<String> {
        self.rig.motor(motor).received()
    }
}

#[tokio::test(start_paused = true)]
async fn s16_a_trip_ends_the_run_and_nothing_catches_it() {
    let child = (
        "leg",
        FREE,
        "$ base.cruise speed=1\n$ clock.sleep ms=500 -> S (fallback: x)\nhandler:\n$ belt.drive",
    );
    let cell = Cell::with(OnTrip::End, None, |setup| stored(setup, &[child])).await;
    let body = "execute_skill(name=\"leg\", attempts=3) -> R (fallback: x)\nhandler:\n$ belt.drive";
    let outcome = cell.run(OBSTACLE, FREE, body).await;
    assert_eq!(cell.received("base"), ["0 cruise 1", "200 STOP"]);
    assert_eq!((cell.received("belt"), outcome.result.fallbacks()), (vec![], &[][..]));
    assert_eq!(
        (outcome.classes(), outcome.stopped()),
        (vec!["InterlockTripped"], vec!["base interlock true".into()])
    );
    assert_eq!(outcome.result.errors[0].message, "the interlock `bumper` tripped on the reading range = 0.3");
    let trip = json!({ "interlock": "bumper", "cause": "violated", "reading": "range = 0.3", "at_ms": 200.0, "resumed": false });
    assert_eq!(json!(outcome.interlock_trips), json!([trip]));
}

#[tokio::test(start_paused = true)]
async fn s16_every_way_of_losing_the_reading_is_a_trip_that_says_why() {
    let (junk, unplugged) = (Verdict::Unreadable("it is not JSON"), Verdict::LinkLost("it was unplugged"));
    for (readings, received, why) in [
        (&[(0, GOOD), (100, GOOD)][..], &["0 cruise 1", "400 STOP"][..], "it had no new reading for 300 ms"),
        (&[(0, GOOD), (50, junk)], &["0 cruise 1", "50 STOP"], "its reading cannot be used: it is not JSON"),
        (
            &[(0, GOOD), (50, unplugged)],
            &["0 cruise 1", "50 STOP"],
            "the link to its sensor was lost: it was unplugged",
        ),
        (&[(120, GOOD)], &["120 cruise 1", "420 STOP"], "it had no new reading for 300 ms"),
        (&[(301, GOOD)], &[], "its sensor has given no reading"),
    ] {
        let cell = Cell::with(OnTrip::End, Some(300), |_| {}).await;
        let outcome = cell.run(readings, FREE, LEG).await;
        assert_eq!(cell.received("base"), received);
        assert_eq!(outcome.result.errors[0].message, format!("the interlock `bumper` tripped because {why}"));
    }
}

#[tokio::test(start_paused = true)]
async fn s16_a_trip_between_two_legs_forbids_the_second_whatever_the_priority() {
    let cell = Cell::new(OnTrip::End).await;
    let body = "$ base.drive\n$ base.stop\n$ clock.sleep ms=300\n$ base.drive -> A (fallback: x)";
    let outcome = cell.run(OBSTACLE, "# Autonomous: true\n# Priority: 9", body).await;
    assert_eq!(cell.received("base"), ["0 drive", "0 STOP"]);
    assert_eq!((outcome.classes(), outcome.uncertain()), (vec!["InterlockTripped"], vec![]));
    assert_eq!(outcome.interlock_trips[0].at_ms, 302.0);
}

#[tokio::test(start_paused = true)]
async fn s16_an_estop_interlock_keeps_everything_stopped_until_the_release() {
    let cell = Cell::new(OnTrip::Estop).await;
    assert_eq!(cell.run(&OBSTACLE[..2], FREE, LEG).await.classes(), ["InterlockTripped"]);
    assert!(!cell.rig.safety.release_estop() && cell.rig.safety.estop_interlock().is_some());
    assert_eq!(cell.run(&[(0, GOOD)], FREE, "$ belt.drive").await.classes(), ["EmergencyStop"]);
    assert!(cell.rig.safety.release_estop());
    cell.rig.says(FREE, "$ base.drive").await;
}

#[tokio::test(start_paused = true)]
async fn s16_a_robot_can_back_away_and_do_nothing_else() {
    for refused in ["cruise speed=0.1", "cruise", "cruise speed=back", "drive"] {
        let cell = Cell::new(OnTrip::End).await;
        let body =
            format!("$ base.cruise speed=-1\n$ clock.sleep ms=300\n$ base.cruise speed=0\n$ base.{refused}");
        let outcome = cell.run(OBSTACLE, FREE, &body).await;
        assert_eq!(cell.received("base"), ["0 cruise -1", "300 cruise 0", "300 STOP"]);
        assert_eq!(outcome.classes(), ["InterlockTripped"]);
    }
    let cell = Cell::new(OnTrip::End).await;
    cell.run(OBSTACLE, FREE, "$ base.drive\n$ base.cruise speed=-1\n$ clock.sleep ms=300").await;
    assert_eq!(cell.received("base")[2..], ["200 STOP"], "`drive` may still be under way");
}

#[tokio::test(start_paused = true)]
async fn s16_a_run_waits_with_everything_stopped_and_then_drives_the_rest_of_its_time() {
    let cell = Cell::new(WAIT).await;
    let look = async {
        cell.at(1150).await;
        let status = cell.rig.safety.status();
        assert_eq!(
            (status.interlocks[0].state, &*status.suspended[0].interlock),
            (InterlockState::Clearing, "bumper")
        );
        assert_eq!(cell.rig.run(FREE, "$ belt.drive").await.classes(), ["ActuatorBusy"]);
    };
    let body = "$ belt.cruise speed=2\n$ base.cruise speed=3\n$ base.cruise speed=1\n$ clock.sleep ms=500 timeout=600ms";
    let (outcome, ()) = tokio::join!(cell.run(OBSTACLE, FREE, body), look);
    assert!(outcome.result.is_clean() && cell.rig.safety.status().suspended.is_empty());
    assert_eq!(cell.received("base"), ["0 cruise 3", "0 cruise 1", "200 STOP", "1200 cruise 1", "1500 STOP"]);
    assert_eq!(cell.received("belt"), ["0 cruise 2", "200 STOP", "1200 cruise 2"]);
    assert_eq!(outcome.stopped(), ["base interlock true", "belt interlock true", "base run-end true"]);
    let trip = json!({ "interlock": "bumper", "cause": "violated", "reading": "range = 0.3", "at_ms": 200.0,
                       "waited_ms": 1000.0, "resumed": true });
    assert_eq!(json!(outcome.interlock_trips), json!([trip]));
}

#[tokio::test(start_paused = true)]
async fn s16_a_run_waits_as_often_as_it_must_and_a_flapping_sensor_starts_nothing() {
    let cell = Cell::new(WAIT).await;
    let readings = [(0, GOOD), (100, NEAR), (150, GOOD), (240, NEAR), (300, GOOD), (500, NEAR), (600, GOOD)];
    let outcome = cell.run(&readings, FREE, LEG).await;
    assert_eq!(
        cell.received("base"),
        ["0 cruise 1", "100 STOP", "400 cruise 1", "500 STOP", "700 cruise 1", "1000 STOP"]
    );
    assert_eq!(outcome.interlock_trips.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn s16_a_first_command_waits_even_if_it_is_not_resumable() {
    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(&[(0, NEAR), (1100, GOOD)], FREE, "$ base.drive timeout=50ms").await;
    assert_eq!(cell.received("base"), ["1200 drive", "1200 STOP"]);
    assert!(outcome.result.is_clean());
}

#[tokio::test(start_paused = true)]
async fn s16_a_command_that_waits_replaces_the_backing_away_that_it_stopped() {
    let cell = Cell::new(WAIT).await;
    cell.run(OBSTACLE, FREE, &format!("$ base.cruise speed=-1\n$ clock.sleep ms=300\n{LEG}")).await;
    assert_eq!(cell.received("base"), ["0 cruise -1", "300 STOP", "1200 cruise 1", "1700 STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s16_motion_that_the_skill_has_stopped_does_not_come_back() {
    let cell = Cell::new(WAIT).await;
    cell.run(OBSTACLE, FREE, &format!("$ belt.cruise speed=2\n$ belt.stop\n{LEG}")).await;
    assert_eq!(cell.received("belt"), ["0 cruise 2", "0 STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s16_a_move_that_is_not_resumable_is_never_repeated() {
    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(OBSTACLE, FREE, "$ base.drive\n$ clock.sleep ms=500").await;
    assert_eq!(cell.received("base"), ["0 drive", "200 STOP"]);
    assert_eq!((outcome.classes(), outcome.duration), (vec!["InterlockTripped"], ms(202)));
}

#[tokio::test(start_paused = true)]
async fn s16_a_command_in_flight_is_sent_once_more_with_the_rest_of_its_timeout() {
    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(OBSTACLE, FREE, "$ base.goto timeout=501ms").await;
    assert_eq!(cell.received("base"), ["0 goto", "200 STOP", "1200 goto", "1500 STOP"]);
    assert!(outcome.result.is_clean());

    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(OBSTACLE, FREE, "$ base.goto timeout=400ms").await;
    assert_eq!(cell.received("base")[2..], ["1200 goto", "1400 STOP"]);
    assert_eq!((outcome.classes(), outcome.uncertain()), (vec!["OpTimeoutError"], vec!["base.goto"]));

    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(OBSTACLE, "# Autonomous: true\n# Deadline: 1", "$ base.goto").await;
    assert_eq!((outcome.classes(), outcome.uncertain()), (vec!["RunDeadlineExceeded"], vec!["base.goto"]));
}

#[tokio::test(start_paused = true)]
async fn s16_whatever_ends_the_run_during_its_wait_nothing_is_sent_again() {
    for (end, class) in [
        ("estop", "EmergencyStop"),
        ("cancel", "RunCancelled"),
        ("shutdown", "RunCancelled"),
        ("takeover", "RunCancelled"),
        ("deadline", "RunDeadlineExceeded"),
    ] {
        let cell = Cell::new(WAIT).await;
        let safety = &cell.rig.safety;
        let interfere = async {
            cell.at(950).await;
            match end {
                "estop" => {
                    safety.engage_estop();
                    assert!(safety.release_estop());
                }
                "cancel" => assert!(safety.cancel("run")),
                "shutdown" => safety.shut_down(),
                "takeover" => {
                    _ = cell.rig.says("# Autonomous: true\n# Priority: 1", "$ base.cruise speed=-1").await
                }
                _ => {}
            }
        };
        let headers = format!("{FREE}\n# Deadline: {}", if end == "deadline" { 1 } else { 60 });
        let (outcome, ()) = tokio::join!(cell.run(OBSTACLE, &headers, LEG), interfere);
        cell.at(5000).await;
        assert_eq!(
            cell.received("base").iter().filter(|line| line.ends_with("cruise 1")).count(),
            1,
            "{end}"
        );
        let trip = &outcome.interlock_trips[0];
        assert_eq!(
            (outcome.classes(), trip.resumed, trip.waited_ms.unwrap() >= 750.0),
            (vec![class], false, true)
        );
        let names_the_wait =
            outcome.result.errors[0].message.contains("while it waited: the interlock `bumper`");
        assert_eq!(names_the_wait, end == "deadline");
    }
}

#[tokio::test(start_paused = true)]
async fn s16_a_run_that_is_dropped_during_its_wait_leaves_nothing_to_resume() {
    let cell = Cell::new(WAIT).await;
    assert!(tokio::time::timeout(ms(500), cell.run(OBSTACLE, FREE, LEG)).await.is_err());
    cell.run(&[(0, GOOD)], FREE, "$ clock.sleep ms=5000").await;
    assert_eq!(cell.received("base"), ["0 cruise 1", "200 STOP"]);
    assert!(cell.rig.safety.status().actuators.iter().all(|actuator| actuator.owner.is_none()));
}

#[tokio::test(start_paused = true)]
async fn s16_a_stop_that_is_not_confirmed_ends_the_wait() {
    let cell = Cell::new(WAIT).await;
    cell.rig.motor("base").go_deaf();
    let outcome = cell.run(OBSTACLE, FREE, LEG).await;
    assert_eq!((outcome.classes(), outcome.duration), (vec!["SafetyStopUnconfirmed"], ms(250)));
}

#[tokio::test(start_paused = true)]
async fn s16_a_command_that_fails_when_it_is_sent_again_ends_the_run() {
    let cell = Cell::new(WAIT).await;
    let body = "$ belt.cruise speed=2\n$ base.once\n$ clock.sleep ms=500 -> S (fallback: x)";
    let outcome = cell.run(OBSTACLE, FREE, body).await;
    assert_eq!(cell.received("base"), ["0 once", "200 STOP", "1200 once", "1200 STOP"]);
    assert_eq!(cell.received("belt")[2..], ["1200 cruise 2", "1200 STOP"]);
    let (error, trips) = (&outcome.result.errors[0], &outcome.interlock_trips);
    assert_eq!(error.inner_cause.as_deref(), Some("`base.once` could not be sent again: not twice"));
    assert_eq!((outcome.classes(), trips.len(), trips[0].resumed), (vec!["InterlockTripped"], 1, false));
}

#[tokio::test(start_paused = true)]
async fn s16_a_trip_during_the_resumption_suspends_the_run_again() {
    let cell = Cell::new(WAIT).await;
    let readings = [(0, GOOD), (400, NEAR), (500, GOOD), (700, NEAR), (800, GOOD)];
    let outcome = cell.run(&readings, FREE, "$ base.goto\n$ belt.cruise speed=2\n$ clock.sleep ms=200").await;
    assert_eq!(
        cell.received("base"),
        ["0 goto", "400 STOP", "600 goto", "700 STOP", "900 goto", "1300 STOP"]
    );
    assert_eq!(cell.received("belt"), ["300 cruise 2", "400 STOP", "1200 cruise 2"]);
    assert!(outcome.result.is_clean());
}

#[tokio::test(start_paused = true)]
async fn s16_other_work_goes_on_during_a_wait_but_its_timeout_stands_still_and_the_skill_does_not_advance() {
    let cell = Cell::new(WAIT).await;
    let outcome = cell.run(OBSTACLE, FREE, "$ base.cruise speed=1\n$ lab.hang timeout=300ms").await;
    assert_eq!(
        (outcome.classes(), &cell.received("base")[3]),
        (vec!["OpTimeoutError"], &"1300 STOP".to_owned())
    );

    let cell = Cell::new(WAIT).await;
    let outcome =
        cell.run(OBSTACLE, FREE, "$ base.cruise speed=1\n$ lab.slow timeout=250ms\n$ belt.drive").await;
    assert_eq!((outcome.result.is_clean(), cell.received("belt")), (true, vec!["1200 drive".into()]));
}

#[tokio::test(start_paused = true)]
async fn s15_s16_a_suspended_wait_reads_nothing_and_is_not_blind() {
    let cell = Cell::new(WAIT).await;
    let body = "$ base.cruise speed=1\n$ base.position until=\"x >= 5\" every=80ms timeout=400ms";
    let outcome = cell.run(OBSTACLE, FREE, body).await;
    assert!(outcome.result.is_clean(), "{:?}", outcome.result.errors);
    // It reads at 0, 80, 100 and 180 ms, and then at 1200 and 1280.
    assert_eq!(cell.received("base"), ["0 cruise 1", "200 STOP", "1200 cruise 1", "1280 STOP"]);

    let cell = Cell::new(WAIT).await;
    let readings = [(0, GOOD), (100, NEAR), (1100, GOOD)];
    let outcome = cell.run(&readings, FREE, "$ base.cruise speed=1\n$ base.dark until=\"x > 1\"").await;
    assert_eq!(cell.received("base")[2..], ["1200 cruise 1", "1400 STOP"]);
    assert!(outcome.result.errors[0].message.contains("maxBlindMs"));
}

#[tokio::test(start_paused = true)]
async fn s15_s16_a_slow_resumption_does_not_leave_a_wait_blind() {
    let cell = Cell::new(WAIT).await;
    let readings = [(0, GOOD), (400, NEAR), (1100, GOOD)];
    let outcome = cell.run(&readings, FREE, "$ base.goto\n$ base.position until=\"x > 999\"").await;
    assert_eq!(cell.received("base")[2..], ["1200 goto", "1400 STOP"]);
    assert_eq!((outcome.classes(), outcome.uncertain()), (vec!["InterlockTripped"], vec!["base.goto"]));
}

#[tokio::test(start_paused = true)]
async fn s16_a_childs_timeout_stands_still_and_its_deadline_does_not() {
    let skills = [("pause", "", "$ clock.sleep ms=300"), ("leg", "# Autonomous: true\n# Deadline: 1", LEG)];
    let cell = Cell::with(WAIT, None, |setup| stored(setup, &skills)).await;
    let body = "$ base.cruise speed=1\nexecute_skill(name=\"pause\", timeout=400ms)\n$ clock.sleep ms=100";
    assert!(cell.run(OBSTACLE, FREE, body).await.result.is_clean());
    assert_eq!(
        cell.received("base")[2..],
        ["1200 cruise 1", "1400 STOP"],
        "the motion is still the parent's"
    );

    let cell = Cell::with(WAIT, None, |setup| stored(setup, &skills)).await;
    let outcome = cell.run(OBSTACLE, FREE, "execute_skill(name=\"leg\")").await;
    assert_eq!((outcome.classes(), cell.received("base").len()), (vec!["RunDeadlineExceeded"], 2));

    let cell = Cell::with(WAIT, None, |setup| stored(setup, &skills)).await;
    let readings = [(0, GOOD), (200, NEAR), (300, GOOD)];
    cell.run(&readings, FREE, "execute_skill(name=\"leg\")\n$ clock.sleep ms=1000").await;
    assert_eq!(cell.received("base")[2..], ["400 cruise 1", "700 STOP"], "the motion is still the child's");
}

#[tokio::test(start_paused = true)]
async fn s16_a_trip_ends_a_hold_and_it_does_not_resume() {
    let cell = Cell::new(WAIT).await;
    let spec = InterlockSpec { blocks: vec![cell.rig.motor("belt").id], ..cell.bumper.spec().clone() };
    let curtain = cell.rig.safety.add_interlock(spec).unwrap();
    curtain.report(cell.rig.safety.now(), GOOD);
    assert!(cell.rig.run(FREE, "$ belt.cruise speed=2").await.result.is_clean());
    for (time, verdict) in [(100, NEAR), (150, GOOD)] {
        cell.at(time).await;
        curtain.report(cell.rig.safety.now(), verdict);
    }
    sleep(ms(1000)).await;
    assert_eq!(cell.received("belt"), ["0 cruise 2", "100 STOP"]);
}

#[tokio::test(start_paused = true)]
async fn s16_a_gripper_keeps_its_part_through_a_wait_a_trip_and_the_estop() {
    for on_trip in [WAIT, OnTrip::End, OnTrip::Estop] {
        let cell = Cell::new(on_trip).await;
        let outcome = cell.run(OBSTACLE, FREE, &format!("$ gripper.drive\n{LEG}")).await;
        assert_eq!(
            (cell.received("gripper"), outcome.result.is_clean()),
            (vec!["0 drive".into()], on_trip == WAIT)
        );
        assert!(outcome.stopped().iter().all(|stop| stop.starts_with("base")));
    }
}

#[tokio::test(start_paused = true)]
async fn s16_a_gripper_takes_no_command_under_a_trip_and_none_twice() {
    let cell = Cell::new(OnTrip::End).await;
    assert_eq!(cell.run(&[(0, NEAR)], FREE, "$ gripper.drive").await.classes(), ["InterlockTripped"]);
    let mut unapproved = RunRequest::new(skill(FREE, "$ gripper.drive"));
    unapproved.skill.authority.arm = false;
    assert_eq!(cell.rig.request(unapproved).await.classes(), ["UnapprovedMotionError"]);
    assert_eq!(cell.received("gripper"), [""; 0]);

    let cell = Cell::new(WAIT).await;
    let outcome =
        cell.run(OBSTACLE, FREE, "$ gripper.goto timeout=250ms\n$ gripper.stop\n$ gripper.drive").await;
    assert_eq!(cell.received("gripper"), ["0 goto", "1200 drive"]);
    assert!(outcome.result.is_clean() && outcome.stopped().is_empty());
}
