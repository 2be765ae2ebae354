//! The level of the board's pins, and the wheels that they drive.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::broadcast;

use crate::{Power, State, World};

pub(crate) const FULL_DUTY: u16 = 10_000;
/// How many changes of power are remembered. The oldest are forgotten.
const HISTORY: usize = 4096;

#[derive(Debug)]
pub(crate) struct Hardware {
    pub(crate) duty: [u16; 2],
    pub(crate) reverse: [bool; 2],
    pub(crate) enable: bool,
    pub(crate) emergency_stop: bool,
    state: State,
    world: World,
    history: VecDeque<State>,
}

impl Hardware {
    /// Brings the robot and its world up to the present. It is called at each change of power.
    fn state(&mut self) -> State {
        let before = self.state;
        self.state = before.advanced_to(Instant::now());
        self.world.advance(self.state.at - before.at, before.power.is_on());
        self.state
    }

    fn power(&self) -> Power {
        let [left, right] = [0, 1].map(|side| {
            let duty = i32::from(self.duty[side]) * i32::from(self.enable);
            f64::from(if self.reverse[side] { -duty } else { duty }) / f64::from(FULL_DUTY)
        });
        Power { left, right }
    }
}

/// A robot's motors, wheels and surroundings, as an onlooker sees them.
#[derive(Debug)]
pub struct Body {
    hardware: Mutex<Hardware>,
    power_changed: Condvar,
    changes: broadcast::Sender<State>,
}

impl Body {
    pub(crate) fn new() -> Arc<Self> {
        let hardware = Hardware {
            duty: [0; 2],
            reverse: [false; 2],
            enable: false,
            emergency_stop: false,
            state: State::at_rest(Instant::now()),
            world: World::default(),
            history: VecDeque::new(),
        };
        Arc::new(Self {
            hardware: Mutex::new(hardware),
            power_changed: Condvar::new(),
            changes: broadcast::Sender::new(64),
        })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Hardware> {
        self.hardware.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The robot as it is now.
    pub fn state(&self) -> State {
        self.lock().state()
    }

    /// Its surroundings and its battery, as they are now.
    pub fn world(&self) -> World {
        self.change_world(|world, _| *world)
    }

    /// Gives `change` the world and the robot, as they are at one instant.
    pub fn change_world<T>(&self, change: impl FnOnce(&mut World, &State) -> T) -> T {
        let mut hardware = self.lock();
        let state = hardware.state();
        change(&mut hardware.world, &state)
    }

    /// Puts something `distance` metres in front of the robot. It stays at that place until it is removed.
    pub fn put_obstacle(&self, distance: f64) {
        self.change_world(|world, robot| world.put_obstacle(robot, distance));
    }

    /// Takes the obstacle away.
    pub fn remove_obstacle(&self) {
        self.change_world(|world, _| world.obstacle = None);
    }

    /// The robot at each of the last 4,096 changes of its motors' power, oldest first.
    pub fn history(&self) -> Vec<State> {
        self.lock().history.iter().copied().collect()
    }

    /// The robot at each later change of its motors' power. A reader that falls 64 behind misses some.
    pub fn changes(&self) -> broadcast::Receiver<State> {
        self.changes.subscribe()
    }

    /// The first change after `since` that left the power on, or off. Waits up to `limit` for one.
    pub fn wait_for_power(&self, on: bool, since: Instant, limit: Duration) -> Option<State> {
        let find = |hardware: &Hardware| {
            let recent =
                hardware.history.range(hardware.history.partition_point(|state| state.at <= since)..);
            recent.copied().find(|state| state.power.is_on() == on)
        };
        let waited = self.power_changed.wait_timeout_while(self.lock(), limit, |now| find(now).is_none());
        find(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }

    pub(crate) fn write(&self, change: impl FnOnce(&mut Hardware)) {
        let mut hardware = self.lock();
        change(&mut hardware);
        let power = hardware.power();
        if power != hardware.state.power {
            let state = hardware.state().with_power(power);
            hardware.state = state;
            if hardware.history.len() == HISTORY {
                hardware.history.pop_front();
            }
            hardware.history.push_back(state);
            self.power_changed.notify_all();
            let _ = self.changes.send(state);
        }
    }
}
