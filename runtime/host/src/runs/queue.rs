//! Who waits, who runs, and who goes next. Pure: it has no clock and starts nothing itself.

use std::sync::Arc;

use skillrt_lang::syntax::Overlap;

/// Every admitted run that has not finished, in order of arrival.
///
/// Runs start in that order (S12), one at a time: the next goes once the last has taken its first step.
/// A run is passed only while it waits for an earlier run of its own skill, or for a link that the later run
/// does not use.
pub(super) struct Queue<T> {
    most_running: usize,
    most_waiting: usize,
    places: Vec<Place<T>>,
}

/// One run's place in the queue.
pub(super) struct Place<T> {
    pub id: Arc<str>,
    /// Runs with the same key are runs of the same skill.
    pub key: Arc<str>,
    pub overlap: Overlap,
    /// The connectors that it needs, by index.
    pub links: Arc<[usize]>,
    /// Whether it gets a place even in a full queue.
    pub is_reserved: bool,
    pub stage: Stage,
    pub run: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// It is a lap that is not due yet. It holds back only later runs of its own skill.
    NotDue,
    /// It has not yet looked at its links.
    Arrived,
    /// One of its links is not open yet.
    Opening,
    /// It waits only for its turn.
    Ready,
    /// It has been told to go, and has not yet taken its first step.
    Launching,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NoPlace {
    /// The skill still runs, and skips overlapping runs.
    Overlap,
    Full,
}

impl<T> Queue<T> {
    pub(super) fn new(most_running: usize, most_waiting: usize) -> Self {
        Self { most_running, most_waiting, places: Vec::new() }
    }

    /// Gives the run the last place, and returns the runs that its arrival must cancel.
    pub(super) fn admit(&mut self, place: Place<T>) -> Result<impl Iterator<Item = &mut T>, NoPlace> {
        if place.overlap == Overlap::Skip && self.places.iter().any(|earlier| earlier.key == place.key) {
            return Err(NoPlace::Overlap);
        }
        if !place.is_reserved && self.places.len() >= self.most_running + self.most_waiting {
            return Err(NoPlace::Full);
        }
        self.places.push(place);
        let (new, earlier) = self.places.split_last_mut().expect("a place was just added");
        let displaced =
            earlier.iter_mut().filter(|old| new.overlap == Overlap::Restart && old.key == new.key);
        Ok(displaced.map(|old| &mut old.run))
    }

    /// Notes that a run has reached `stage`.
    pub(super) fn advance(&mut self, id: &str, stage: Stage) {
        if let Some(place) = self.find(id) {
            place.stage = place.stage.max(stage);
        }
    }

    pub(super) fn remove(&mut self, id: &str) {
        self.places.retain(|place| &*place.id != id);
    }

    /// The run whose turn has come, if any. Call this after every change.
    pub(super) fn next(&mut self) -> Option<&mut T> {
        let is_launching = self.places.iter().any(|place| place.stage == Stage::Launching);
        if is_launching || self.running() >= self.most_running {
            return None;
        }
        let index = self.first_free()?;
        let place = &mut self.places[index];
        place.stage = Stage::Launching;
        Some(&mut place.run)
    }

    pub(super) fn find(&mut self, id: &str) -> Option<&mut Place<T>> {
        self.places.iter_mut().find(|place| &*place.id == id)
    }

    pub(super) fn places(&self) -> &[Place<T>] {
        &self.places
    }

    pub(super) fn places_mut(&mut self) -> impl Iterator<Item = &mut Place<T>> {
        self.places.iter_mut()
    }

    fn running(&self) -> usize {
        self.places.iter().filter(|place| place.stage >= Stage::Launching).count()
    }

    fn first_free(&self) -> Option<usize> {
        let mut awaited: Vec<usize> = Vec::new();
        for (index, place) in
            self.places.iter().enumerate().filter(|(_, place)| place.stage < Stage::Launching)
        {
            let follows_itself = || self.places[..index].iter().any(|earlier| earlier.key == place.key);
            if place.overlap != Overlap::Parallel && follows_itself() {
                continue;
            }
            match place.stage {
                Stage::NotDue => {}
                Stage::Arrived => return None,
                Stage::Ready if !place.links.iter().any(|link| awaited.contains(link)) => return Some(index),
                _ => awaited.extend(place.links.iter()),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Names = Queue<&'static str>;

    /// Admits the run `id` of the skill named by its first letter.
    fn admit(
        queue: &mut Names,
        id: &'static str,
        overlap: Overlap,
        links: &[usize],
    ) -> Result<Vec<&'static str>, NoPlace> {
        let place = Place {
            id: id.into(),
            key: id[..1].into(),
            overlap,
            links: links.into(),
            is_reserved: false,
            stage: Stage::Arrived,
            run: id,
        };
        queue.admit(place).map(|displaced| displaced.map(|id| *id).collect())
    }

    fn admit_ready(
        queue: &mut Names,
        id: &'static str,
        overlap: Overlap,
    ) -> Result<Vec<&'static str>, NoPlace> {
        admit(queue, id, overlap, &[]).inspect(|_| queue.advance(id, Stage::Ready))
    }

    fn start_all(queue: &mut Names) -> Vec<&'static str> {
        std::iter::from_fn(|| queue.next().copied().inspect(|id| queue.advance(id, Stage::Running))).collect()
    }

    #[test]
    fn s12_runs_start_in_order_of_arrival_whichever_is_ready_first() {
        let mut queue = Names::new(8, 8);
        admit(&mut queue, "a1", Overlap::Parallel, &[]).unwrap();
        admit_ready(&mut queue, "b1", Overlap::Parallel).unwrap();
        assert_eq!(queue.next(), None);
        queue.advance("a1", Stage::Ready);
        assert_eq!(queue.next().copied(), Some("a1"));
        assert_eq!(queue.next(), None, "b1 waits until a1 has taken its first step");
        queue.advance("a1", Stage::Running);
        assert_eq!(start_all(&mut queue), ["b1"]);
    }

    #[test]
    fn s12_a_closed_link_holds_back_only_the_runs_that_share_it() {
        let mut queue = Names::new(8, 8);
        for (id, links, stage) in
            [("a1", 0, Stage::Opening), ("b1", 0, Stage::Ready), ("c1", 1, Stage::Ready)]
        {
            admit(&mut queue, id, Overlap::Parallel, &[links]).unwrap();
            queue.advance(id, stage);
        }
        assert_eq!(start_all(&mut queue), ["c1"]);
        queue.advance("a1", Stage::Ready);
        assert_eq!(start_all(&mut queue), ["a1", "b1"]);
    }

    #[test]
    fn skip_refuses_a_second_run_until_the_first_has_gone() {
        let mut queue = Names::new(8, 8);
        admit_ready(&mut queue, "a1", Overlap::Skip).unwrap();
        assert_eq!(admit_ready(&mut queue, "a2", Overlap::Skip), Err(NoPlace::Overlap));
        queue.remove("a1");
        assert_eq!(admit_ready(&mut queue, "a3", Overlap::Skip), Ok(vec![]));
    }

    #[test]
    fn queue_runs_one_at_a_time_and_lets_other_skills_pass() {
        let mut queue = Names::new(8, 8);
        for id in ["a1", "a2", "a3", "b1"] {
            admit_ready(&mut queue, id, Overlap::Queue).unwrap();
        }
        assert_eq!(start_all(&mut queue), ["a1", "b1"]);
        queue.remove("a1");
        assert_eq!(start_all(&mut queue), ["a2"]);
    }

    #[test]
    fn restart_cancels_the_old_run_and_starts_once_it_has_gone() {
        let mut queue = Names::new(8, 8);
        admit_ready(&mut queue, "a1", Overlap::Restart).unwrap();
        admit_ready(&mut queue, "b1", Overlap::Restart).unwrap();
        start_all(&mut queue);
        assert_eq!(admit_ready(&mut queue, "a2", Overlap::Restart), Ok(vec!["a1"]));
        assert_eq!(queue.next(), None);
        queue.remove("a1");
        assert_eq!(start_all(&mut queue), ["a2"]);
    }

    #[test]
    fn past_both_limits_a_run_is_refused() {
        let mut queue = Names::new(2, 1);
        for id in ["a1", "a2", "a3"] {
            admit_ready(&mut queue, id, Overlap::Parallel).unwrap();
        }
        assert_eq!(admit_ready(&mut queue, "a4", Overlap::Parallel), Err(NoPlace::Full));
        assert_eq!(start_all(&mut queue), ["a1", "a2"]);
        assert_eq!(admit_ready(&mut queue, "a4", Overlap::Parallel), Err(NoPlace::Full));
        queue.remove("a2");
        assert_eq!(start_all(&mut queue), ["a3"]);
    }
}
