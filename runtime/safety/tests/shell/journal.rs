use std::fs;
use std::path::Path;
use std::time::Instant;

use skillrt_safety::{Ending, Journal, JournalEntry, Recovery, Refusal, Run, Safety};
use tempfile::TempDir;

use crate::test_runtime::eventually;
use crate::{begin, drive, ms, spec, wire_up};

struct Home {
    state: TempDir,
    memory: TempDir,
}

impl Home {
    fn new() -> Self {
        Self { state: tempfile::tempdir().unwrap(), memory: tempfile::tempdir().unwrap() }
    }

    fn open(&self) -> (Journal, Recovery) {
        Journal::open(self.state.path(), self.memory.path()).unwrap()
    }

    /// What the next start would find after a power cut: the disk's files, and nothing in memory.
    fn after_power_cut(&self) -> Self {
        let home = Self::new();
        fs::copy(self.state.path().join("journal"), home.state.path().join("journal")).unwrap();
        home
    }

    fn await_copy_holding(&self, text: &str) {
        let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(text);
        eventually(|| fs::read(self.state.path().join("journal")).is_ok_and(holds));
    }
}

fn found(recovery: &Recovery) -> Vec<(&str, String)> {
    recovery.interrupted.iter().map(|run| (run.note.as_str(), run.armed.join(" "))).collect()
}

fn journalled(safety: &Safety, journal: &Journal, note: &str) -> (Run, JournalEntry) {
    let (run, entry) = (begin(safety, note, ms(60_000)), journal.entry(note.into()));
    run.journal_to(entry.clone());
    (run, entry)
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[tokio::test(start_paused = true)]
async fn s9_a_crash_leaves_each_run_that_armed_with_what_it_had_not_stopped() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let [arm, base] = ["arm", "base"].map(|name| wire_up(&safety, spec(name, false)).0);
    let (journal, _) = home.open();
    let (traced, entry) = journalled(&safety, &journal, "traced");
    drive(&traced, &arm).await;
    traced.finish(Ending::Clean).await;
    entry.close();
    let (mover, _) = journalled(&safety, &journal, "mover");
    drive(&mover, &arm).await;
    drive(&mover, &base).await;
    mover.request_stop(&arm).await;
    let (refused, _) = journalled(&safety, &journal, "refused");
    assert!(matches!(refused.command(&base, b"DRIVE", safety.now() + ms(10)).await, Err(Refusal::Busy)));
    let _reader = journalled(&safety, &journal, "reader");

    // A second crash, before recovery has recorded them, loses nothing.
    for _ in 0..2 {
        let (_, recovery) = home.open();
        assert!(recovery.unclean && !recovery.incomplete && recovery.damaged.is_none());
        assert_eq!(found(&recovery), [("mover", "base".into()), ("refused", String::new())]);
    }
    let (_, recovery) = home.open();
    recovery.interrupted.iter().for_each(|run| run.entry.close());
    assert_eq!(found(&home.open().1), []);
}

#[tokio::test(start_paused = true)]
async fn s9_a_power_cut_leaves_the_copy_on_disk() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (journal, _) = home.open();
    let (_, early) = home.after_power_cut().open();
    assert!(early.unclean && early.incomplete && early.interrupted.is_empty() && early.damaged.is_none());
    assert!(Journal::was_left_open(home.after_power_cut().state.path()));

    // Longer than the pause between copies, so that the next copy depends on the thread being woken.
    std::thread::sleep(ms(1200));
    let (run, _) = journalled(&safety, &journal, "mover");
    drive(&run, &wire_up(&safety, spec("base", false)).0).await;
    home.await_copy_holding("mover");
    assert_eq!(found(&home.after_power_cut().open().1), [("mover", "base".into())]);
    assert_eq!(journal.fault(), None);

    // A start that dies before it has filled the file in memory leaves that file blank.
    let live = fs::read_link(home.state.path().join("journal.live")).unwrap();
    fs::write(live, [0; 8192]).unwrap();
    assert_eq!(found(&home.open().1), [("mover", "base".into())]);
}

#[tokio::test(start_paused = true)]
async fn s9_a_damaged_journal_is_kept_and_its_whole_records_are_read() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (journal, _) = home.open();
    for name in ["first", "second"] {
        drive(&journalled(&safety, &journal, name).0, &wire_up(&safety, spec("base", false)).0).await;
    }
    journal.close();
    let whole = fs::read(home.state.path().join("journal")).unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;

    for (damage, survivors) in [(&whole[..whole.len() - 3], 1), (&flipped[..], 1), (&[][..], 0)] {
        let home = Home::new();
        fs::write(home.state.path().join("journal"), damage).unwrap();
        let (_, recovery) = home.open();
        assert!(recovery.unclean);
        assert_eq!(recovery.interrupted.len(), survivors);
        assert_eq!(fs::read(recovery.damaged.unwrap()).unwrap(), damage);
    }
}

#[test]
fn a_clean_close_leaves_nothing_to_recover() {
    let home = Home::new();
    for _ in 0..2 {
        let (journal, recovery) = home.open();
        assert!(!recovery.unclean && Journal::was_left_open(home.state.path()));
        journal.close();
        assert!(is_empty(home.memory.path()) && !Journal::was_left_open(home.state.path()));
    }
}

#[tokio::test(start_paused = true)]
async fn s9_what_cannot_be_journalled_is_not_sent() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (base, wire) = wire_up(&safety, spec("base", false));
    let (run, _) = journalled(&safety, &home.open().0, &"x".repeat(5000));
    for _ in 0..2 {
        assert!(matches!(run.command(&base, b"DRIVE", safety.now()).await, Err(Refusal::Unrecorded(_))));
    }
    assert_eq!(wire.sent(), ["STOP"]);
}

#[test]
fn s9_a_copy_that_cannot_be_written_is_a_fault_until_a_later_attempt_succeeds() {
    let home = Home::new();
    let obstacle = home.state.path().join("journal.new");
    fs::create_dir(&obstacle).unwrap();
    let (journal, _) = home.open();
    assert!(journal.fault().unwrap().contains("Is a directory"));
    fs::remove_dir(obstacle).unwrap();
    eventually(|| journal.fault().is_none());
    assert!(home.after_power_cut().open().1.unclean);
}

#[test]
fn s9_a_copy_that_cannot_be_read_is_damage_and_no_clean_shutdown() {
    let home = Home::new();
    fs::create_dir(home.state.path().join("journal")).unwrap();
    let (_, recovery) = home.open();
    assert!(recovery.unclean && recovery.damaged.is_some());
}

#[tokio::test(start_paused = true)]
async fn the_disk_rests_for_a_second_between_copies() {
    let (home, safety, started) = (Home::new(), Safety::simulated(4), Instant::now());
    let (run, _) = journalled(&safety, &home.open().0, "mover");
    drive(&run, &wire_up(&safety, spec("base", false)).0).await;
    home.await_copy_holding("mover");
    assert!(started.elapsed() >= ms(1000));
}

#[tokio::test(start_paused = true)]
async fn s9_an_entry_may_fill_its_block_and_never_spills_into_the_next() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let ((journal, _), (base, _)) = (home.open(), wire_up(&safety, spec("base", false)));
    // A block also holds the length, the checksum, and `base` with three counts.
    let longest = "x".repeat(4096 - 6 - 8);
    drive(&journalled(&safety, &journal, &longest).0, &base).await;
    let (run, _) = journalled(&safety, &journal, &format!("{longest}x"));
    assert!(matches!(run.command(&base, b"DRIVE", safety.now() + ms(10)).await, Err(Refusal::Unrecorded(_))));
    assert_eq!(found(&home.open().1), [(longest.as_str(), "base".into())]);
}

#[tokio::test(start_paused = true)]
async fn s9_damage_in_memory_is_reported_once_and_spares_the_other_entries() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (run, _) = journalled(&safety, &home.open().0, "mover");
    drive(&run, &wire_up(&safety, spec("base", false)).0).await;
    let live = fs::read_link(home.state.path().join("journal.live")).unwrap();
    let mut bytes = fs::read(&live).unwrap();
    bytes[3 * 4096] = 1;
    fs::write(&live, &bytes).unwrap();
    for is_first in [true, false] {
        let (_, recovery) = home.open();
        assert_eq!(
            (recovery.damaged.is_some(), found(&recovery)),
            (is_first, vec![("mover", "base".into())])
        );
    }
    assert_eq!(fs::read(live).unwrap().len(), bytes.len());
}

#[tokio::test(start_paused = true)]
async fn s9_without_memory_nothing_arms_until_it_is_back_and_the_fault_names_it() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    fs::remove_dir(home.memory.path()).unwrap();
    let ((journal, _), (base, wire)) = (home.open(), wire_up(&safety, spec("base", false)));
    assert!(journal.fault().unwrap().contains(home.memory.path().to_str().unwrap()));
    let (run, _) = journalled(&safety, &journal, "mover");
    assert!(matches!(run.command(&base, b"DRIVE", safety.now()).await, Err(Refusal::Unrecorded(_))));
    assert_eq!(wire.sent(), ["STOP"]);

    fs::create_dir(home.memory.path()).unwrap();
    eventually(|| journal.fault().is_none());
    drive(&run, &base).await;
    assert_eq!(found(&home.open().1), [("mover", "base".into())]);
}

#[tokio::test(start_paused = true)]
async fn s9_a_live_file_that_is_deleted_comes_back_with_its_entries() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (journal, _) = home.open();
    let live = fs::read_link(home.state.path().join("journal.live")).unwrap();
    fs::remove_file(&live).unwrap();
    drive(&journalled(&safety, &journal, "mover").0, &wire_up(&safety, spec("base", false)).0).await;
    fs::remove_file(&live).expect("arming has made it again");

    eventually(|| fs::read(&live).is_ok_and(|bytes| bytes.starts_with(b"skillrt")));
    let (_, recovery) = home.open();
    assert_eq!((recovery.incomplete, found(&recovery)), (false, vec![("mover", "base".into())]));
}

#[tokio::test(start_paused = true)]
async fn s9_waiting_notes_leave_room_for_failures_and_those_for_runs_that_arm() {
    let (home, safety) = (Home::new(), Safety::simulated(4));
    let (journal, _) = home.open();
    let fill = |keep: fn(&JournalEntry, String) -> bool| {
        (0..).take_while(|_| keep(&journal.entry(String::new()), "n".into())).count()
    };
    assert_eq!([fill(JournalEntry::keep), fill(JournalEntry::keep_failure)], [1024, 2048]);

    let (run, entry) = journalled(&safety, &journal, "mover");
    drive(&run, &wire_up(&safety, spec("base", false)).0).await;
    assert!(entry.keep_failure("failed".into()));
    let last = Journal::peek(home.state.path(), home.memory.path()).pop();
    assert_eq!(last, Some(("failed".into(), vec!["base".into()])));
}
