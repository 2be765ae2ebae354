//! When each cron trigger fires next, whatever the wall clock does (S12). Pure: the time is an argument.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use skillrt_lang::Cron;

use crate::home::clock::is_set;

/// Each start and each clock step opens a span, and only recent ones can be returned to.
const SPANS_KEPT: usize = 16;

/// A stretch of wall time, from a first fire to a last, that has had its fires.
pub(super) type Span = RangeInclusive<Timestamp>;

/// No instant fires twice, a gap is never made up for, and nothing fires while the clock is unset.
///
/// It remembers the stretches of time that it has served, not just the latest fire. A clock that was wrongly far
/// ahead therefore does not silence cron once it is put right.
pub(super) struct Timetable {
    zone: TimeZone,
    /// How late a fire may be.
    max_lateness: Duration,
    slots: Vec<Slot>,
    served: Vec<Span>,
    /// Whether the clock has run smoothly since the last span's last fire.
    unbroken: bool,
}

struct Slot {
    id: String,
    cron: Cron,
    next: Option<Timestamp>,
}

/// An instant of one trigger that has come.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Due {
    pub id: String,
    pub at: Timestamp,
    /// It is too late to run it.
    pub missed: bool,
}

impl Timetable {
    pub(super) fn new(zone: TimeZone, max_lateness: Duration, served: Vec<Span>) -> Self {
        Self { zone, max_lateness, slots: Vec::new(), served, unbroken: false }
    }

    /// Replaces the triggers. One that stays keeps its next instant, even if that has just come.
    pub(super) fn set(&mut self, triggers: impl IntoIterator<Item = (String, Cron)>, now: Timestamp) {
        let known: HashMap<_, _> = self.slots.drain(..).map(|slot| (slot.id, slot.next)).collect();
        let slot = |(id, cron): (String, Cron)| {
            let next = known.get(&id).copied().unwrap_or_else(|| self.after(&cron, now));
            Slot { id, cron, next }
        };
        self.slots = triggers.into_iter().map(slot).collect();
    }

    /// What has come by `now`: at most one instant for each trigger. `stepped` says that the clock was set.
    pub(super) fn advance(&mut self, now: Timestamp, stepped: bool) -> Vec<Due> {
        let has_come = |slot: &Slot| slot.next.filter(|next| *next <= now);
        let is_missed = |at: Timestamp| now.duration_since(at).unsigned_abs() > self.max_lateness;
        let due: Vec<Due> = (self.slots.iter())
            .filter_map(|slot| {
                has_come(slot).map(|at| Due { id: slot.id.clone(), at, missed: is_missed(at) })
            })
            .collect();
        self.unbroken &= !stepped && !due.iter().any(|due| due.missed);
        let fired = due.iter().filter(|due| !due.missed).map(|due| due.at);
        if let (Some(first), Some(last)) = (fired.clone().min(), fired.max()) {
            self.serve(first..=last);
        }
        let mut slots = std::mem::take(&mut self.slots);
        for slot in slots.iter_mut().filter(|slot| stepped || has_come(slot).is_some()) {
            slot.next = self.after(&slot.cron, now);
        }
        self.slots = slots;
        due
    }

    pub(super) fn next_instant(&self) -> Option<Timestamp> {
        self.slots.iter().filter_map(|slot| slot.next).min()
    }

    /// What to give [`Self::new`] after a restart.
    pub(super) fn served(&self) -> &[Span] {
        &self.served
    }

    fn serve(&mut self, span: Span) {
        match self.served.last_mut().filter(|_| self.unbroken) {
            Some(last) => *last = *last.start()..=*span.end(),
            None => self.served.push(span),
        }
        self.served.drain(..self.served.len().saturating_sub(SPANS_KEPT));
        self.unbroken = true;
    }

    /// The first instant after `time` that has not been served.
    fn after(&self, cron: &Cron, mut time: Timestamp) -> Option<Timestamp> {
        while is_set(time) {
            let next = cron.next_after(&time.to_zoned_datetime(self.zone.clone()))?.timestamp();
            match self.served.iter().find(|span| span.contains(&next)) {
                Some(span) => time = *span.end(),
                None => return Some(next),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    /// One trigger, on a wall clock that the test moves.
    struct Bench {
        timetable: Timetable,
        now: Timestamp,
        fired: Vec<String>,
    }

    fn at(time: &str) -> Timestamp {
        format!("{time}Z").parse().unwrap()
    }

    impl Bench {
        fn start(cron: &str, zone: &str, now: &str, served: Vec<Span>) -> Self {
            let mut timetable = Timetable::new(TimeZone::get(zone).unwrap(), Duration::from_secs(10), served);
            timetable.set([("t".to_owned(), Cron::parse(cron).unwrap())], at(now));
            Self { timetable, now: at(now), fired: Vec::new() }
        }

        fn utc(cron: &str, now: &str) -> Self {
            Self::start(cron, "UTC", now, Vec::new())
        }

        fn wake(&mut self, now: Timestamp, stepped: bool) {
            self.now = now;
            let due = self.timetable.advance(now, stepped).into_iter().filter(|due| !due.missed);
            self.fired.extend(due.map(|due| due.at.to_string()[11..19].to_owned()));
        }

        fn run_for(&mut self, minutes: i64) -> Vec<String> {
            let end = self.now + SignedDuration::from_mins(minutes);
            while let Some(next) = self.timetable.next_instant().filter(|next| *next <= end) {
                self.wake(next + SignedDuration::from_micros(80), false);
            }
            self.now = end;
            std::mem::take(&mut self.fired)
        }

        fn step_to(&mut self, time: &str) {
            self.wake(at(time), true);
        }
    }

    #[test]
    fn a_trigger_fires_on_its_instants_and_not_at_the_start() {
        assert_eq!(Bench::utc("* * * * *", "2027-01-04T08:00:00.3").run_for(2), ["08:01:00", "08:02:00"]);
        assert_eq!(Bench::utc("*/30 * * * * *", "2027-01-04T08:00:01").run_for(1), ["08:00:30", "08:01:00"]);
    }

    #[test]
    fn s12_a_board_that_boots_in_1970_fires_nothing_until_its_clock_is_set() {
        let mut bench = Bench::utc("* * * * *", "1970-01-01T00:00:10");
        assert!(bench.run_for(5).is_empty());
        bench.step_to("2027-01-04T08:00:20");
        assert_eq!(bench.run_for(1), ["08:01:00"]);
    }

    #[test]
    fn s12_a_step_forward_makes_no_burst() {
        let mut bench = Bench::utc("* * * * *", "2027-01-04T08:00:30");
        bench.step_to("2027-01-04T09:00:30");
        assert_eq!(bench.run_for(1), ["09:01:00"]);
    }

    #[test]
    fn a_small_step_over_an_instant_loses_no_fire() {
        let mut bench = Bench::utc("0 2 * * *", "2027-01-04T01:59:59.9");
        bench.step_to("2027-01-04T02:00:00.2");
        assert_eq!(bench.run_for(60), ["02:00:00"]);
    }

    #[test]
    fn s12_a_step_back_repeats_nothing() {
        let mut bench = Bench::utc("*/20 * * * *", "2027-01-04T07:50:00");
        assert_eq!(bench.run_for(75), ["08:00:00", "08:20:00", "08:40:00", "09:00:00"]);
        bench.step_to("2027-01-04T08:05:00");
        assert_eq!(bench.run_for(80), ["09:20:00"]);
    }

    #[test]
    fn a_clock_that_was_years_ahead_does_not_silence_cron() {
        let mut bench = Bench::utc("* * * * *", "2027-01-04T08:00:30");
        bench.run_for(1);
        bench.step_to("2099-01-01T00:00:30");
        bench.run_for(2);
        bench.step_to("2027-01-04T08:03:30");
        assert_eq!(bench.run_for(1), ["08:04:00"]);
    }

    #[test]
    fn s12_a_restart_repeats_nothing_even_with_the_clock_set_back() {
        let mut bench = Bench::utc("* * * * *", "2027-01-04T08:00:30");
        assert_eq!(bench.run_for(1), ["08:01:00"]);
        for restart in ["2027-01-04T08:01:05", "2027-01-04T08:00:55"] {
            let mut again = Bench::start("* * * * *", "UTC", restart, bench.timetable.served().to_vec());
            assert_eq!(again.run_for(2).first().unwrap(), "08:02:00");
        }
    }

    #[test]
    fn s12_a_process_that_was_suspended_misses_its_fire_and_carries_on() {
        let mut bench = Bench::utc("* * * * *", "2027-01-04T08:00:30");
        let missed = Due { id: "t".to_owned(), at: at("2027-01-04T08:01:00"), missed: true };
        assert_eq!(bench.timetable.advance(at("2027-01-04T08:09:30"), false), [missed]);
        assert_eq!(bench.timetable.next_instant(), Some(at("2027-01-04T08:10:00")));
    }

    #[test]
    fn s12_summer_time_fires_a_fixed_hour_once_and_a_wildcard_every_real_minute() {
        // Berlin skips 02:00 to 03:00 on the first night, and has it twice on the second.
        for (night, fire) in [("2027-03-27T22:00:30", "01:00:00"), ("2027-10-30T22:00:30", "00:00:00")] {
            assert_eq!(Bench::start("0 2 * * *", "Europe/Berlin", night, Vec::new()).run_for(360), [fire]);
            assert_eq!(Bench::start("* * * * *", "Europe/Berlin", night, Vec::new()).run_for(360).len(), 360);
        }
    }

    #[test]
    fn replacing_the_triggers_at_an_instant_loses_no_fire() {
        let mut bench = Bench::utc("* * * * *", "2027-01-04T08:00:30");
        let same = [("t".to_owned(), Cron::parse("* * * * *").unwrap())];
        bench.timetable.set(same, at("2027-01-04T08:01:00.001"));
        assert_eq!(bench.run_for(1), ["08:01:00"]);
    }
}
