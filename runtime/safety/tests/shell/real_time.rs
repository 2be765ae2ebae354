use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::libc;
use nix::sys::mman::{MlockAllFlags, mlockall, munlockall};
use nix::unistd::Pid;
use skillrt_safety::{RealTime, unsent_bytes};

use crate::test_runtime::{TestRuntime, status_field};

/// The `SCHED_FIFO` priority that the kernel shows for a thread.
fn priority_of(thread: Pid) -> Option<u8> {
    let stat = fs::read_to_string(format!("/proc/{thread}/task/{thread}/stat")).unwrap();
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    (fields[38].parse() == Ok(libc::SCHED_FIFO)).then(|| fields[37].parse().unwrap())
}

#[test]
fn s4_the_safety_thread_and_the_guard_take_the_rights_that_there_are_and_say_which() {
    let mut runtime = TestRuntime::idle();
    let threads = fs::read_dir(format!("/proc/{}/task", runtime.id())).unwrap();
    let mut threads =
        threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Pid::from_raw));
    let safety = threads.find(|thread| status_field(*thread, "Name") == "safety").unwrap();
    let memory_locked = status_field(runtime.id(), "VmLck") != "0 kB";
    let granted = RealTime { priority: priority_of(safety), memory_locked };
    assert_eq!(runtime.order("rights"), format!("{granted:?}"));
    assert_eq!(priority_of(runtime.guard), granted.priority);

    let permitted = Command::new("chrt").args(["--fifo", "10", "true"]).output().unwrap().status.success();
    assert_eq!(granted.priority == Some(10), permitted);
}

#[test]
fn s4_memory_is_locked_where_it_may_be_but_only_as_it_is_used() {
    let permitted = mlockall(MlockAllFlags::from_bits_retain(libc::MCL_CURRENT | libc::MCL_ONFAULT))
        .and_then(|()| munlockall())
        .is_ok();
    let runtime = TestRuntime::idle();
    let kib = |name| status_field(runtime.id(), name).trim_end_matches(" kB").parse::<u64>().unwrap();
    assert!(!permitted || kib("VmLck") > kib("VmLib"), "the code that stops a machine can be paged out");
    assert!(kib("RssAnon") < kib("VmData") / 2, "stacks that were never used take up memory");
}

#[test]
fn s4_bytes_count_as_unsent_until_they_have_left() {
    let (mut port, mut far_end) = UnixStream::pair().unwrap();
    port.write_all(b"DRIVE").unwrap();
    assert!(unsent_bytes(port.as_fd()).unwrap() >= 5);
    far_end.read_exact(&mut [0; 5]).unwrap();
    assert_eq!(unsent_bytes(port.as_fd()).unwrap(), 0);
    assert!(unsent_bytes(fs::File::open("/dev/null").unwrap().as_fd()).is_err());
}
