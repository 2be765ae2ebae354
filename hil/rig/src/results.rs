//! What a campaign of faults has found.

use std::time::Duration;

/// How a trial ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The trial passed.
    Stopped,
    /// The motor ran past its bound.
    Late,
    /// The motor started again after its stop.
    Restarted,
    /// The motor stopped, but the runtime's records do not say what happened.
    Misreported,
    /// The trial could not be carried out, or the runtime never ended.
    Broken,
}

/// One trial.
pub struct Record {
    /// Which trial it was, from 0.
    pub number: usize,
    /// How it ended.
    pub verdict: Verdict,
    /// From the fault until the motor was off.
    pub latency: Option<Duration>,
    /// How many attempts came to nothing before this one.
    pub false_starts: usize,
    /// What the runtime said, or what went wrong.
    pub note: String,
}

/// The trials of one fault.
pub struct Tally {
    /// The fault's name.
    pub name: &'static str,
    /// What happens in it, in one sentence.
    pub about: &'static str,
    /// The longest time that the motor may run on.
    pub bound: Duration,
    /// Its trials.
    pub records: Vec<Record>,
}

/// All the trials.
pub struct Campaign {
    /// What was tested and how, in one line.
    pub title: String,
    /// How long that took.
    pub took: Duration,
    /// The trials, by fault.
    pub tallies: Vec<Tally>,
}

impl Campaign {
    /// Whether every trial passed.
    pub fn passed(&self) -> bool {
        self.tallies.iter().all(|tally| tally.failures().next().is_none())
    }

    pub(crate) fn count(&self, verdict: Verdict) -> usize {
        self.tallies.iter().map(|tally| tally.count(verdict)).sum()
    }

    /// How often the motor ran when it should not have.
    pub fn misses(&self) -> usize {
        self.count(Verdict::Late) + self.count(Verdict::Restarted)
    }
}

impl Tally {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.verdict != Verdict::Stopped)
    }

    pub(crate) fn count(&self, verdict: Verdict) -> usize {
        self.records.iter().filter(|record| record.verdict == verdict).count()
    }

    pub(crate) fn false_starts(&self) -> usize {
        self.records.iter().map(|record| record.false_starts).sum()
    }

    /// The times from fault to motor off, shortest first.
    pub(crate) fn latencies(&self) -> Vec<Duration> {
        let mut latencies: Vec<_> = self.records.iter().filter_map(|record| record.latency).collect();
        latencies.sort();
        latencies
    }
}
