use std::fs;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use skillrt_safety::Latch;

#[test]
fn s8_the_latch_holds_until_it_is_released_whatever_becomes_of_its_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("estop");
    assert!(!Latch::new(path.clone()).is_engaged());
    Latch::new(path.clone()).engage().unwrap();
    assert!(Latch::new(path.clone()).is_engaged());
    fs::write(&path, "").unwrap();
    let latch = Latch::new(path);
    assert!(latch.is_engaged());
    latch.release().unwrap();
    assert!(!latch.is_engaged());
    latch.release().unwrap();
}

#[test]
fn s8_a_latch_that_cannot_be_read_is_engaged() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    assert!(Latch::new(not_a_folder.path().join("estop")).is_engaged());
}

/// No test can cut the power, but the kernel tells of the opening that a folder's sync needs.
#[test]
fn s8_the_latchs_folder_is_opened_for_a_sync_after_each_change() {
    let folder = tempfile::tempdir().unwrap();
    let (latch, watch) =
        (Latch::new(folder.path().join("estop")), Inotify::init(InitFlags::IN_NONBLOCK).unwrap());
    watch.add_watch(folder.path(), AddWatchFlags::IN_OPEN).unwrap();
    for change in [Latch::engage, Latch::release] {
        change(&latch).unwrap();
        let last = watch.read_events().unwrap().pop().unwrap();
        assert_eq!(last.mask, AddWatchFlags::IN_OPEN | AddWatchFlags::IN_ISDIR);
    }
}
