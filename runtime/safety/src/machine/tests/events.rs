//! What can happen to the machine, and how often the search makes it happen.

use proptest::prelude::*;

pub(super) const RUNS: usize = 4;
pub(super) const DEVICES: usize = 3;
/// The device that has a hold time.
pub(super) const HOLDING: usize = 1;
/// One more actuator, which takes no stop.
pub(super) const GRIPPER: usize = DEVICES;
pub(super) const SENSORS: usize = 4;

/// What a command is to the interlocks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Kind {
    pub(super) tool: usize,
    pub(super) allowed_by: [bool; SENSORS],
    pub(super) is_resumable: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// Time passes, and the timer fires on time.
    Wait(u64),
    /// Time passes, and the next event gets in ahead of the timer.
    Stall(u64),
    Admit,
    Begin {
        run: usize,
        priority: i64,
        deadline_ms: Option<u64>,
        queued: bool,
    },
    Command {
        run: usize,
        device: usize,
        timeout_ms: u64,
        kind: Kind,
    },
    Grip {
        run: usize,
    },
    /// The run ends its suspension if it may, and sends its commands again.
    Resume {
        run: usize,
    },
    Reading {
        sensor: usize,
        age_ms: u64,
        is_good: bool,
    },
    Answer {
        run: usize,
        device: usize,
    },
    Disarm {
        run: usize,
        device: usize,
    },
    RequestStop {
        run: usize,
        device: usize,
    },
    Enter {
        run: usize,
        deadline_ms: u64,
    },
    Leave {
        run: usize,
    },
    Finish {
        run: usize,
        clean: bool,
    },
    End {
        run: usize,
    },
    Cancel {
        run: usize,
    },
    CancelHold {
        device: usize,
    },
    Confirm {
        device: usize,
        stale: bool,
    },
    Jam {
        device: usize,
        jammed: bool,
    },
    Link {
        device: usize,
        up: bool,
    },
    DeviceStops {
        device: usize,
    },
    Guard {
        up: bool,
    },
    Estop {
        engage: bool,
    },
    StopAll,
    ShutDown,
    /// Every fault is repaired, so that the search spends its time on machines that can move.
    Repair,
    /// A short run drives [`HOLDING`] and ends clean, which chance alone seldom brings about.
    LeaveHold {
        run: usize,
    },
}

pub(super) fn event() -> impl Strategy<Value = Event> {
    use Event::*;
    let mostly = || prop::bool::weighted(0.85);
    let pair = || (0..RUNS, 0..DEVICES);
    let kind = (0..2_usize, prop::array::uniform(prop::bool::weighted(0.3)), mostly())
        .prop_map(|(tool, allowed_by, is_resumable)| Kind { tool, allowed_by, is_resumable });
    prop_oneof![
        60 => (0..40_u64).prop_map(Wait),
        10 => (0..120_u64).prop_map(Stall),
        4 => Just(Admit),
        130 => (0..RUNS, 0..3_i64, prop::option::weighted(0.95, 0..900_u64), mostly())
            .prop_map(|(run, priority, deadline_ms, fresh)| Begin { run, priority, deadline_ms, queued: !fresh }),
        260 => (pair(), 0..300_u64, kind)
            .prop_map(|((run, device), timeout_ms, kind)| Command { run, device, timeout_ms, kind }),
        25 => (0..RUNS).prop_map(|run| Grip { run }),
        120 => (0..RUNS).prop_map(|run| Resume { run }),
        50 => (0..SENSORS, prop_oneof![3 => Just(0), 1 => 0..200_u64])
            .prop_map(|(sensor, age_ms)| Reading { sensor, age_ms, is_good: true }),
        // The later sensors are those that make a run wait.
        20 => (prop_oneof![0..SENSORS, 2..SENSORS], 0..200_u64)
            .prop_map(|(sensor, age_ms)| Reading { sensor, age_ms, is_good: false }),
        120 => pair().prop_map(|(run, device)| Answer { run, device }),
        10 => pair().prop_map(|(run, device)| Disarm { run, device }),
        10 => pair().prop_map(|(run, device)| RequestStop { run, device }),
        15 => (0..RUNS, 0..300_u64).prop_map(|(run, deadline_ms)| Enter { run, deadline_ms }),
        25 => (0..RUNS).prop_map(|run| Leave { run }),
        25 => (0..RUNS, mostly()).prop_map(|(run, clean)| Finish { run, clean }),
        15 => (0..RUNS).prop_map(|run| End { run }),
        6 => (0..RUNS).prop_map(|run| Cancel { run }),
        6 => (0..DEVICES).prop_map(|device| CancelHold { device }),
        140 => (0..DEVICES, mostly()).prop_map(|(device, fresh)| Confirm { device, stale: !fresh }),
        15 => (0..DEVICES, mostly()).prop_map(|(device, free)| Jam { device, jammed: !free }),
        15 => (0..DEVICES, mostly()).prop_map(|(device, up)| Link { device, up }),
        3 => (0..DEVICES).prop_map(|device| DeviceStops { device }),
        10 => mostly().prop_map(|up| Guard { up }),
        15 => mostly().prop_map(|release| Estop { engage: !release }),
        2 => Just(StopAll),
        1 => Just(ShutDown),
        50 => Just(Repair),
        20 => (0..RUNS).prop_map(|run| LeaveHold { run }),
    ]
}
