//! More than the limits allow is refused, takes no more memory, and keeps no stop out.

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use super::*;

/// A daemon that is driving, with room for only a few more runs of `idle`.
fn driving(motor: &Device) -> (Home, Daemon) {
    let home =
        robot(motor).env("SKILLSCRIPT_MAX_CONCURRENT_RUNS", "4").env("SKILLSCRIPT_MAX_WAITING_RUNS", "4");
    home.skill_of("idle", &["# Triggers: event: idle", "# Timeout: 600"], &["$ clock.sleep ms=500000"]);
    let daemon = home.daemon(&["dashboard"]);
    assert_eq!(event("cruise").send(daemon.port).status, 200);
    motor.wait_for(&["DRIVE"]);
    (home, daemon)
}

fn resident_kib(daemon: &Daemon) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn s4_a_flood_of_events_gets_429_and_flat_memory_and_an_estop_gets_through() {
    let motor = Device::motor();
    let (_home, daemon) = driving(&motor);
    let (refused, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let padded = Request::post("/event", &json!({ "event_name": "idle", "padding": "x".repeat(20_000) }));
    let (growth_kib, estop) = thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let started = std::time::Instant::now();
                while !is_over.load(SeqCst) && started.elapsed() < WAIT_TIMEOUT * 3 {
                    let status = padded.send(daemon.port).status;
                    assert!(matches!(status, 200 | 429), "{status}");
                    refused.fetch_add(usize::from(status == 429), SeqCst);
                }
            });
        }
        let [early, late] = [300, 1300].map(|count| {
            wait_until("refusals", || refused.load(SeqCst) >= count);
            resident_kib(&daemon)
        });
        let estop = Request::tool("estop", json!({})).send(daemon.port);
        is_over.store(true, SeqCst);
        (late.saturating_sub(early), estop)
    });
    assert!(growth_kib < 5_000, "20 MB of refused events cost {growth_kib} KiB");
    assert!(estop.json()["result"].is_object(), "{estop:?}");
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
}

#[test]
fn s4_an_estop_gets_through_when_every_slot_connection_and_byte_of_room_is_taken() {
    let motor = Device::motor();
    let (_home, daemon) = driving(&motor);
    let unfinished = |path: &str, sent: usize| {
        let mut stream =
            Request::new(&format!("POST {path}")).header("content-length", "2097152").begin(daemon.port);
        let _ = stream.write_all(&vec![b' '; sent]);
        stream
    };
    let mut held: Vec<_> = (0..45).map(|_| unfinished("/event", 1)).collect();
    wait_until("the slots to fill", || {
        let is_full = Request::tool("help", json!({})).send(daemon.port).status == 429;
        // The probe takes a slot too, so a held request may have been refused in its place.
        held.extend((!is_full).then(|| unfinished("/event", 1)));
        is_full
    });
    held.extend((0..250).map(|_| unfinished("/rpc", 1)));
    held.extend((0..4).map(|_| unfinished("/rpc", 2_097_151)));
    let long = Request::new("POST /rpc").body(" ".repeat(30_000));
    wait_until("the room to fill", || {
        let is_full = Reply::read(long.begin(daemon.port)).is_ok_and(|reply| reply.status == 429);
        // The probe takes room too, so a long body that was still being read may have been refused in its place.
        held.extend((!is_full).then(|| unfinished("/rpc", 2_097_151)));
        is_full
    });

    assert!(Request::tool("estop", json!({})).send(daemon.port).json()["result"].is_object());
    motor.assert_received(&["STOP", "DRIVE 0.5", "STOP"]);
    assert_eq!(Request::new("POST /api/v1/estop").send(daemon.port).json()["estop"], true);
    let open = std::fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().count();
    assert!(open < held.len(), "{open} descriptors are open");
}

/// Holds every thread that carries out runs, as a debugger would, for as long as `work` takes.
fn with_runs_frozen<T>(daemon: &Daemon, work: impl FnOnce() -> T) -> T {
    use nix::sys::ptrace;
    use nix::sys::wait::{WaitPidFlag, waitpid};

    let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap().flatten();
    let runs = threads.filter(|it| std::fs::read(it.path().join("comm")).is_ok_and(|name| name == b"runs\n"));
    let ids = runs.map(|it| nix::unistd::Pid::from_raw(it.file_name().to_str().unwrap().parse().unwrap()));
    let frozen: Vec<_> = ids.filter(|id| ptrace::seize(*id, ptrace::Options::empty()).is_ok()).collect();
    assert!(!frozen.is_empty());
    for id in &frozen {
        ptrace::interrupt(*id).unwrap();
        waitpid(*id, Some(WaitPidFlag::__WALL)).unwrap();
    }
    // The daemon cannot be reaped until its threads are let go, so that is done even if the test fails.
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    frozen.iter().for_each(|id| ptrace::detach(*id, None).unwrap());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[test]
fn s4_no_stop_over_http_waits_for_the_threads_of_the_runs() {
    let notification =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    for way in ["page's e-stop", "page's cancel", "estop", "cancel_run", "notification", "hanging up"] {
        let motor = Device::motor();
        let home = robot(&motor);
        let daemon = home.daemon(&["dashboard"]);
        let call = Request::tool("execute_skill", json!({ "name": "cruise" })).begin(daemon.port);
        motor.wait_for(&["DRIVE"]);
        // A thread that is frozen in the middle of its work could hold a lock.
        observe_for(std::time::Duration::from_millis(200));
        let stop = with_runs_frozen(&daemon, || {
            let status = Request::new("GET /api/v1/status").send(daemon.port).json();
            let id = status["runs"][0]["run_id"].as_str().unwrap();
            let request = match way {
                "page's e-stop" => Some(Request::new("POST /api/v1/estop")),
                "page's cancel" => Some(Request::new(&format!("POST /api/v1/runs/{id}/cancel"))),
                "notification" => Some(Request::post("/rpc", &notification)),
                "hanging up" => call.shutdown(std::net::Shutdown::Both).map(|()| None).unwrap(),
                tool => Some(Request::tool(tool, json!({ "run_id": id }))),
            };
            let stop = request.map(|request| request.begin(daemon.port));
            motor.wait_for(&["DRIVE", "STOP"]);
            stop
        });
        assert!(stop.is_none_or(|stop| Reply::read(stop).unwrap().status < 300), "{way}");
    }
}
