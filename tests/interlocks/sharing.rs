//! Those who read one tool share its readings.

use super::*;

const UNTIL_OPEN: &str = "$ cell.door until=\"closed == false\"";

#[test]
fn two_interlocks_and_two_waits_ask_a_polled_sensor_no_more_often_than_one() {
    const EVERY: Duration = Duration::from_millis(100);
    let cell = Cell::new(Kind::Polled, json!({}));
    let interlock = door_interlock(json!({ "everyMs": EVERY.as_millis() }));
    cell.home.write(
        "skillscript.config.json",
        json!({ "interlocks": { "a": interlock, "b": interlock } }).to_string(),
    );
    let _daemon = cell.home.serve();
    let mut waits = ["first", "second"].map(|name| {
        cell.home.skill_of(name, &[], &[&format!("{UNTIL_OPEN} every=200ms")]);
        cell.home.spawn(&["execute", name])
    });
    wait_until("both to wait", || cell.home.run(&["status", "--json"]).json()["runs"][1].is_object());

    let before = cell.door.polls().len();
    let polls = wait_for("20 polls", || cell.door.polls().get(before..before + 21).map(<[_]>::to_vec));
    // Four readers by themselves would ask three times as often. The margin is for repeats on a busy machine.
    assert!(polls[20] - polls[0] >= EVERY * 15, "{:?}", polls[20] - polls[0]);
    cell.door.open();
    waits.iter_mut().for_each(|wait| drop(wait.wait().exited(0)));
}

#[test]
fn a_wait_that_needs_readings_more_often_than_the_interlock_gets_them() {
    let cell = Cell::new(Kind::Polled, json!({ "maxAgeMs": 600_000, "everyMs": 300_000 }));
    cell.home.skill_of("await", &[MOVES], &[DRIVE, UNTIL_OPEN, WAIT_LONG]);
    let mut run = cell.home.spawn(&["execute", "await", "--json"]);
    wait_until("several polls", || cell.door.polls().len() > 5);
    cell.door.open();
    assert_tripped(run.wait(), "closed = false");
}

#[test]
fn s15_a_pushed_value_ends_a_wait_as_it_arrives_even_if_it_is_replaced_at_once() {
    for kind in [Kind::Streamed, Kind::Published] {
        let door = Door::closed(kind);
        let home = Home::wired(&json!({ "cell": door.entry() }));
        home.skill_of("await", &[], &[&format!("{UNTIL_OPEN} every=60s")]);
        let mut run = home.spawn(&["execute", "await"]);
        wait_until("the wait to end", || {
            door.flap();
            simulate_delay(Duration::from_millis(100));
            run.has_exited()
        });
        run.wait().exited(0);
    }
}
