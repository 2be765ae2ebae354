use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid};
use skillrt_safety::ProcessGroup;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::ms;
use crate::test_runtime::status_field;

#[tokio::test]
async fn s1_dropping_the_group_kills_grandchildren_too_even_if_its_leader_is_gone() {
    let group = ProcessGroup::new().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 & echo started; wait"]).stdout(Stdio::piped());
    let mut child = group.spawn(&mut command).unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("started"));
    let leader = getpgid(Some(Pid::from_raw(child.id().unwrap().cast_signed()))).unwrap();
    assert_eq!(status_field(leader, "PPid"), std::process::id().to_string());
    kill(leader, Signal::SIGKILL).unwrap();
    drop(group);
    // The pipe closes only when the grandchild has gone too.
    assert_eq!(tokio::time::timeout(ms(30_000), lines.next_line()).await.unwrap().unwrap(), None);
}
