//! The starter's `dock` skill, with the starter's settings, on a cable that loses readings.

use std::time::Duration;

use firmware_bridge::message::{Reply, Report};

use super::*;

/// Where `dock` stops by default, in metres.
const MARK: f64 = 0.55;

/// The `x` of a frame that answers `position`.
fn position_in(frame: &[u8]) -> Option<f64> {
    let mut deframer = Deframer::default();
    frame.iter().find_map(|&byte| match deframer.push(byte)? {
        Received::Message(Report { reply: Reply::Done { values, .. }, .. }) if values.len() == 4 => {
            Some(values[0].into())
        }
        _ => None,
    })
}

#[test]
fn s15_the_starter_docks_within_150_ms_of_its_mark_while_one_reading_in_ten_is_lost() {
    let (base, home) = (Base::new(), Home::new());
    home.run(&["init"]).exited(0);
    std::os::unix::fs::symlink(base.cable.path(), home.path().join("sim.port")).unwrap();
    let lost = Arc::new(Mutex::new(Vec::new()));
    let (losses, mut count) = (Arc::clone(&lost), 0);
    base.carry(move |way, frame| {
        let Some(x) = position_in(frame).filter(|_| way == Way::ToHost) else { return true };
        let mut losses = losses.lock().unwrap();
        count += 1;
        // The worst one to lose is the first that shows the mark.
        let is_lost = count % 10 == 0 || (x >= MARK && losses.iter().all(|x| *x < MARK));
        losses.extend(is_lost.then_some(x));
        !is_lost
    });

    assert_eq!(stops(&home.execute("dock").exited(0).json()), json!([["base", "requested", true]]));
    base.assert_stopped_by_host();
    let history = base.robot.body().history();
    let (creeping, stopped) =
        history.split_at(history.iter().position(|state| !state.power.is_on()).unwrap());
    let (creeping, stopped) = (creeping.last().unwrap(), stopped[0]);
    assert!(stopped.x >= MARK - 0.001, "it stopped short, at {}", stopped.x);
    let at_the_latest = creeping.advanced_to(stopped.at - Duration::from_millis(150));
    assert!(at_the_latest.x <= MARK, "it stopped late, at {}", stopped.x);
    assert!(lost.lock().unwrap().len() >= 3);
}
