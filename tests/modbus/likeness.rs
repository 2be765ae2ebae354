//! The simulated drive of the rig, the benchmark and the examples loses the stops that the real libraries lose.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use skillrt_rig::priority::as_hardware;
use skillrt_sim::modbus::{Bus, Frame, with_crc};

use super::*;

/// Starts a drive, and gives its bus to an experiment.
type Bench<'a> = &'a dyn Fn(&dyn Fn(&Bus) -> Vec<Frame>) -> Vec<Frame>;

/// Sends `first`, and a stop after each of the pauses. Returns which stops were echoed.
///
/// A stall of the whole computer changes the pauses on the wire. That would be another experiment, so it is made again.
/// Each try has a new drive: pymodbus keeps the bytes of a broken frame through any silence.
fn echoes_after<const N: usize>(bench: Bench<'_>, first: &[u8], pauses_ms: [u64; N]) -> [bool; N] {
    const MOST_DRIFT_MS: u64 = 40;
    let stop = with_crc(&[1, 6, 0, 0, 0x04, 0x7E]);
    for _ in 0..10 {
        let log = bench(&|bus| send(bus, first, &stop, &pauses_ms));
        let starts = Vec::from_iter(log.iter().filter(|it| it.from == Station::Host).map(|it| it.start));
        let pauses = starts.windows(2).map(|pair| (pair[1] - pair[0]).as_millis() as u64);
        let has_drifted = starts.len() != N + 1
            || pauses.zip(pauses_ms).any(|(made, meant)| made.abs_diff(meant) > MOST_DRIFT_MS);
        // A drive that was held up answers late, and its echo would be taken for that of a later stop.
        let is_late = |pair: &[Frame]| {
            pair[1].from != Station::Host
                && pair[1].start.saturating_duration_since(pair[0].end).as_millis() as u64 > MOST_DRIFT_MS
        };
        if !has_drifted && !log.windows(2).any(is_late) {
            let mut answers = log.split(|frame| frame.from == Station::Host).skip(2);
            return pauses_ms.map(|_| answers.next().unwrap().iter().any(|frame| frame.bytes == stop));
        }
    }
    panic!("the times on the wire were never those of {pauses_ms:?} ms");
}

fn send(bus: &Bus, first: &[u8], stop: &[u8], pauses_ms: &[u64]) -> Vec<Frame> {
    let mut port =
        OpenOptions::new().write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(bus.path()).unwrap();
    // The pauses must not grow with the load.
    as_hardware(|| {
        port.write_all(first)?;
        for pause in pauses_ms {
            let_time_pass(Duration::from_millis(*pause));
            port.write_all(stop)?;
        }
        Ok(())
    })
    .unwrap();
    observe_for(Duration::from_millis(500));
    bus.log()
}

fn after_an_absent_unit(bench: Bench<'_>) -> [bool; 2] {
    echoes_after(bench, &with_crc(&[ABSENT, 3, 0, 3, 0, 1]), [50, 200])
}

fn after_half_a_frame(bench: Bench<'_>) -> [bool; 4] {
    echoes_after(bench, &[1, 6, 0], [50, 100, 100, 800])
}

#[track_caller]
fn assert_like_libmodbus(bench: Bench<'_>) {
    assert_eq!(after_an_absent_unit(bench), [false, true]);
    assert_eq!(after_half_a_frame(bench), [false, false, false, true]);
    let absent_then_read = [ABSENT, 1].map(|unit| with_crc(&[unit, 3, 0, 3, 0, 1])).concat();
    assert_eq!(echoes_after(bench, &absent_then_read, [50, 100, 800]), [false, false, true]);
}

/// Whether it takes a later stop depends on how the bytes happen to be grouped when it reads them.
#[test]
fn pymodbus_loses_a_stop_after_half_a_frame() {
    let bench: Bench<'_> = &|experiment| experiment(Drives::start(Peer::Pymodbus, Duration::ZERO).bus());
    assert_eq!(after_an_absent_unit(bench), [true, true]);
    assert!(!after_half_a_frame(bench)[0]);
}

#[test]
fn libmodbus_loses_one_stop_after_an_absent_unit_and_all_after_half_a_frame_until_a_long_silence() {
    assert_like_libmodbus(&|experiment| experiment(Drives::start(Peer::Libmodbus, Duration::ZERO).bus()));
}

#[test]
fn the_simulated_drive_loses_the_same() {
    assert_like_libmodbus(&|experiment| {
        let (bus, _drive) = as_hardware(|| {
            let bus = Bus::start(BAUD, 1)?;
            let drive = Drive::plug_into(&bus.device_paths()[0], 1, BAUD.gap())?;
            Ok((bus, drive))
        })
        .unwrap();
        experiment(&bus)
    });
}
