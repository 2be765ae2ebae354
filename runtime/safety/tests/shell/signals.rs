use std::thread;

use nix::sys::signal::Signal;

use crate::ms;
use crate::test_runtime::{TestRuntime, await_suspension, eventually};

#[test]
fn s6_a_signal_stops_the_machine_and_leaves_the_ending_to_the_runtime() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut runtime = TestRuntime::armed();
        runtime.signal(signal);
        assert_eq!(runtime.port.next(), "stop motor");
        assert_eq!([runtime.order("await the shutdown"), runtime.order("arm")], ["ok", "Cut(Shutdown)"]);
    }
}

#[test]
fn a_second_signal_ends_the_runtime_only_after_time_for_its_records() {
    let mut runtime = TestRuntime::idle();
    for _ in 0..2 {
        runtime.signal(Signal::SIGTERM);
        thread::sleep(ms(300));
        assert_eq!(runtime.order("await the shutdown"), "ok");
    }
    thread::sleep(ms(1600));
    runtime.signal(Signal::SIGTERM);
    assert_eq!(runtime.killed_by(), Some(Signal::SIGTERM));
}

#[test]
fn s6_ctrl_z_waits_for_the_stop_before_it_suspends() {
    let mut runtime = TestRuntime::armed();
    runtime.order("busy");
    runtime.signal(Signal::SIGTSTP);
    await_suspension(runtime.id());
    assert_eq!([runtime.port.next(), runtime.port.next()], ["stop motor", "stop spare"]);

    runtime.signal(Signal::SIGCONT);
    eventually(|| runtime.order("arm") == "ok");
}

#[test]
fn ctrl_z_does_not_wait_for_ever_for_a_stop_that_is_never_taken() {
    let mut runtime = TestRuntime::armed();
    runtime.order("deaf");
    runtime.signal(Signal::SIGTSTP);
    await_suspension(runtime.id());
    assert_eq!(runtime.port.rest(), ["the guard stops motor", &format!("{:>4095}", "the guard stops spare")]);
}

#[test]
fn s6_a_panic_on_any_thread_waits_for_the_stop_and_aborts() {
    let mut runtime = TestRuntime::armed();
    runtime.order("busy");
    runtime.order("panic");
    assert_eq!(runtime.port.rest(), ["stop motor"]);
    assert_eq!(runtime.killed_by(), Some(Signal::SIGABRT));
}
