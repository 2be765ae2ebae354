//! The checks that a status is enough for: the clock, the scheduling, the guard and the operator's latches.

use super::Finding;
use crate::diagnostics::status::{Process, Status};
use crate::diagnostics::verdict::{OUTDATED, SALVAGED};
use crate::home::interlocks::in_force::NOT_IN_FORCE;
use crate::home::{Role, faults};
use crate::triggers::supervisor;

pub(super) const REAL_TIME_CURE: &str = "run it from the packaged systemd unit, or set LimitRTPRIO=80 and LimitMEMLOCK=infinity \
     in yours; for a login, set rtprio and memlock in /etc/security/limits.conf";

pub(super) fn examine(status: &Status) -> Vec<Finding> {
    let mut found = vec![clock(status.clock_set)];
    if let Some(process) = &status.process {
        if process.role == Role::Daemon {
            let (version, pid) = (&process.version, process.pid);
            found.push(Finding::ok("daemon", format!("version {version}, process {pid}")));
        }
        if status.connectors.iter().any(|connector| connector.actuator.is_some()) {
            found.extend([scheduling(process), guard(process)]);
        }
    }
    found.extend(status.estop.then(|| {
        Finding::warning(
            "e-stop",
            "engaged, so nothing can move",
            "once that is safe, `skillrt estop --release`",
        )
    }));
    found.extend(status.paused.then(|| {
        Finding::warning("triggers", "paused, so none fires", "once the work is done, `skillrt resume`")
    }));
    // What a device has announced is reported with that device.
    let is_of_device =
        |fault: &str| status.connectors.iter().any(|it| fault.starts_with(&format!("{}: ", it.name)));
    found
        .extend(status.faults.iter().filter(|fault| !is_of_device(fault)).map(|fault| standing_fault(fault)));
    found
}

/// How a fault starts, with its subject and its cure.
const CURES: [(&str, &str, &str); 8] = [
    (supervisor::SOURCE, "supervisor", "mend the handler, or what it calls"),
    ("fleet", "fleet", "check `robotId`, the credentials and the broker's ACL"),
    (faults::HOLD, "hold", "see that the machine is at rest, and then `skillrt reconcile` that run"),
    (faults::RELOAD, "settings", MEND_AND_RELOAD),
    (NOT_IN_FORCE, "settings", RELOAD),
    (OUTDATED, "settings", RELOAD),
    (SALVAGED, "settings", MEND_AND_RELOAD),
    (faults::TRIGGERS_AT_START, "triggers", "mend that trigger, and restart the runtime"),
];
const RELOAD: &str = "`skillrt reload`, or restart the runtime";
const MEND_AND_RELOAD: &str = "mend what it names, and then `skillrt reload`";

/// Any other fault is one of reading or writing the home's files.
fn standing_fault(fault: &str) -> Finding {
    match CURES.iter().find(|(start, ..)| fault.starts_with(start)) {
        Some(&(_, subject, cure)) => Finding::fault(subject, fault, cure),
        None => Finding::fault("storage", fault, super::home::DISK_CURE),
    }
}

fn clock(is_set: bool) -> Finding {
    if is_set {
        return Finding::ok("clock", "set");
    }
    Finding::fault(
        "clock",
        "not set, so cron waits and events with an expiry are refused; deadlines do not depend on it",
        "turn on time synchronisation with `timedatectl set-ntp true`, or fit a clock battery",
    )
}

fn scheduling(process: &Process) -> Finding {
    let weak = |message: &str| Finding::warning("scheduling", message, REAL_TIME_CURE);
    match process.real_time_priority {
        None => weak("no real-time rights: every stop is still made, but a busy CPU can delay it"),
        Some(_) if !process.memory_locked => {
            weak("SCHED_FIFO, but memory is not locked: paging can delay a stop")
        }
        Some(priority) => Finding::ok("scheduling", format!("SCHED_FIFO {priority}, memory locked")),
    }
}

fn guard(process: &Process) -> Finding {
    if process.guarded {
        return Finding::ok("guard", "running");
    }
    Finding::fault(
        "guard",
        "not running, so no run can arm",
        "see the log for why it dies, and restart the runtime",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::doctor::Level;

    #[test]
    fn only_a_fault_of_the_files_sends_the_operator_to_the_disk() {
        for (fault, subject) in [
            ("reload: belt did not come up", "settings"),
            ("fleet status: the broker refuses it", "fleet"),
            ("hold: base did not confirm its stop", "hold"),
            ("journal: No space left on device", "storage"),
        ] {
            assert_eq!(standing_fault(fault).subject, subject);
        }
    }

    #[test]
    fn an_unset_clock_is_a_fault_with_a_cure() {
        let status = serde_json::json!({
            "estop": false, "paused": false, "clock_set": false,
            "runs": [], "connectors": [], "faults": [], "not_stored": 0,
        });
        let [finding] = &examine(&serde_json::from_value(status).unwrap())[..] else { panic!() };
        assert_eq!((finding.level, finding.subject.as_str()), (Level::Fault, "clock"));
        assert!(finding.cure.as_ref().unwrap().contains("timedatectl"));
    }
}
