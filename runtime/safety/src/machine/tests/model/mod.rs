//! Every order of events, within bounds: the real machine and the real firmware, searched by stateright.
//!
//! `system` says what can happen, `link` carries the frames, and `key` says when two states are the same. The
//! promises are checked by the `World` of the random search, and by `link` for what the motors really do. `plants`
//! shows that the search can fail. `docs/safety.md` gives the bounds.

mod key;
mod link;
mod plants;
mod situations;
mod system;

use std::collections::HashMap;
use std::env;
use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stateright::{Checker, Model, Property};

use self::plants::Plant;
use self::system::{Bounds, Step, System};

const PROMISES: &str = "every promise holds";

/// What takes seconds without optimisation: one fault, and two runs that contend.
const SMALL: [Bounds; 2] =
    [Bounds { commands: 1, faults: 1, deadline: 3 }, Bounds { commands: 2, faults: 0, deadline: 3 }];

/// The bounds that `cargo xtask model` has asked for.
fn requested_bounds() -> Option<Bounds> {
    let setting = |name| env::var(name).ok().map(|text| text.parse().expect(name));
    Some(Bounds {
        commands: setting("MODEL_COMMANDS")?,
        faults: setting("MODEL_FAULTS")?,
        deadline: setting("MODEL_DEADLINE")?,
    })
}

#[derive(Clone)]
struct State {
    key: Vec<u8>,
    /// `None` once a promise is broken.
    system: Option<Box<System>>,
}

impl State {
    fn new(system: Box<System>) -> Self {
        Self { key: key::of(&system), system: Some(system) }
    }

    fn is(&self, condition: fn(&System) -> bool) -> bool {
        self.system.as_deref().is_some_and(condition)
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key.hash(hasher);
    }
}

struct Search {
    bounds: Bounds,
    plant: Option<Plant>,
    /// The first promise that was broken.
    broken: OnceLock<String>,
    /// Whether the search is over, and stateright is taking the steps of a counterexample again.
    is_replaying: AtomicBool,
}

impl Search {
    fn new(bounds: Bounds, plant: Option<Plant>) -> Self {
        Self { bounds, plant, broken: OnceLock::new(), is_replaying: false.into() }
    }

    /// The promise that can be broken in the fewest steps, and those steps.
    fn counterexample(self) -> Option<(String, Vec<Step>)> {
        let checker = self.checker().finish_when(stateright::HasDiscoveries::AnyFailures).spawn_bfs().join();
        let broken = checker.model().broken.get()?.clone();
        checker.model().is_replaying.store(true, Relaxed);
        Some((broken, checker.discovery(PROMISES)?.into_actions()))
    }
}

impl Model for Search {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        System::starts(self.bounds).into_iter().map(Box::new).map(State::new).collect()
    }

    /// stateright would go on to the end of its queue after a broken promise, and print a panic for each other way to it.
    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        if self.broken.get().is_none() || self.is_replaying.load(Relaxed) {
            state.system.iter().for_each(|system| system.possible_steps(steps));
        }
    }

    /// The checks are assertions, so a broken promise arrives here as a panic. All such states have one key, so the
    /// search keeps the way to the first.
    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut system = state.system.clone()?;
        let stepped = panic::catch_unwind(AssertUnwindSafe(|| {
            match self.plant {
                Some(plant) => plant.take(&mut system, step),
                None => system.take(step),
            }
            State::new(system)
        }));
        Some(stepped.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
            self.broken.get_or_init(|| text.or(panic.downcast_ref().cloned()).unwrap_or_default());
            State { key: Vec::new(), system: None }
        }))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = situations::within(self.bounds);
        properties.push(Property::always(PROMISES, |_, state: &State| state.system.is_some()));
        properties
    }
}

#[test]
fn s1_to_s8_and_s16_hold_in_every_reachable_state() {
    requested_bounds().map_or(SMALL.to_vec(), |bounds| vec![bounds]).into_iter().for_each(search_within);
}

fn search_within(bounds: Bounds) {
    // Depth first, which needs little memory. There is no limit on depth, states or time, so only a failure ends it early.
    let search = Search::new(bounds, None).checker().finish_when(stateright::HasDiscoveries::AnyFailures);
    let checker = search.spawn_dfs().join();
    if checker.model().broken.get().is_some() {
        let (broken, steps) = Search::new(bounds, None).counterexample().unwrap();
        panic!("{broken}, after {steps:?}");
    }
    let reached = checker.discoveries();
    for situation in situations::within(bounds) {
        assert!(reached.contains_key(situation.name), "the search never got to where {}", situation.name);
    }
    let (states, steps) = (checker.unique_state_count(), checker.state_count());
    println!("{bounds:?}: {states} states, {steps} steps, and {} situations reached", reached.len());
}

#[test]
fn each_planted_fault_has_a_short_counterexample() {
    for (plant, promise) in Plant::ALL {
        let search = Search::new(plant.bounds(), Some(plant));
        let (broken, steps) = search.counterexample().unwrap_or_else(|| panic!("{plant:?} was not found"));
        println!("{plant:?} breaks \"{broken}\" in {} steps: {steps:?}", steps.len());
        assert!(broken.contains(promise) && steps.len() <= 12, "{plant:?}: {broken}, after {steps:?}");
    }
}

/// If the key left out something that matters, the search would skip states that it has not really seen.
#[test]
fn states_with_one_key_have_the_same_future() {
    let search =
        Search::new(requested_bounds().unwrap_or(Bounds { commands: 2, faults: 2, deadline: 3 }), None);
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let mut futures = HashMap::new();
    let (walks, mut compared) = (if requested_bounds().is_some() { 10_000 } else { 300 }, 0);
    for _ in 0..walks {
        let (mut choices, mut way) = (search.init_states(), Vec::new());
        for _ in 0..25 {
            let choice = random.next_u32() as usize % choices.len();
            let (state, steps): (_, Vec<_>);
            state = choices.swap_remove(choice);
            (steps, choices) = search.next_steps(&state).into_iter().unzip();
            assert_eq!(search.broken.get(), None, "one step after the choices {way:?}");
            way.push(choice);
            let mut future = std::hash::DefaultHasher::new();
            (format!("{steps:?}"), &choices).hash(&mut future);
            if let Some(earlier) = futures.insert(state.key, future.finish()) {
                assert_eq!(earlier, future.finish(), "the futures differ after the choices {way:?}");
                compared += 1;
            }
        }
    }
    println!("{compared} states had the future of an earlier state with the same key");
    assert!(compared > walks);
}
