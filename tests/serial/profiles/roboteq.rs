//! The Roboteq profile, against a mock that was written from the maker's manual.

use regex_lite::Regex;

use super::*;
use crate::support::wait_until;

const OVERHEAT: u32 = 1;
const EMERGENCY_STOP: u32 = 16;
/// The one flag that is no fault.
const DEFAULT_CONFIGURATION: u32 = 128;
const DRIVE: &str = "$ it.drive channel=2 power=-300";

/// A controller with its echo on, as it ships.
#[derive(Default)]
struct Roboteq {
    line: String,
    powers: [i32; 2],
    flags: u32,
    feeds: u32,
}

impl Roboteq {
    fn hear(&mut self, byte: u8) -> Option<String> {
        if byte != b'\r' {
            self.line.push(byte.into());
            return Some(char::from(byte).to_string());
        }
        let line = std::mem::take(&mut self.line);
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["!G", channel, power] => self.powers[usize::from(channel == "2")] = power.parse().unwrap(),
            ["!EX"] => self.flags |= EMERGENCY_STOP,
            ["!MG"] => self.flags &= !EMERGENCY_STOP,
            ["!VAR", _, _] => self.feeds += 1,
            ["?FF"] => return Some(format!("\rFF={}\r", self.flags)),
            ["?V", "2"] => return Some("\rV=246\r".to_owned()),
            ["?C", _] => return Some("\rC=-12\r".to_owned()),
            _ => return Some("\r-\r".to_owned()),
        }
        Some("\r+\r".to_owned())
    }
}

fn roboteq_with(flags: u32) -> (Arc<Mutex<Roboteq>>, Device, Home) {
    let (roboteq, device) = mock(Roboteq { flags, ..Roboteq::default() }, Roboteq::hear);
    let home = home_for("roboteq", &device.path());
    (roboteq, device, home)
}

#[test]
fn s2_it_is_left_with_no_old_speed_to_resume() {
    let (roboteq, _device, home) = roboteq_with(DEFAULT_CONFIGURATION);
    run(&home, &[DRIVE]).exited(1).says(&["FF=144"]);

    let reads = ["$ it.battery -> B", "$ it.encoder -> E", "$ it.faults -> F"];
    let report = ["emit(text=\"${B.decivolts} ${E.count} ${F.faults}\")", LONG_SLEEP];
    let result = run_until_cut(&home, &[&["$ it.release", DRIVE][..], &reads, &report].concat());
    assert_eq!(result["transcript"], json!(["246 -12 128"]));
    assert_eq!(stops_of(&result), json!([["it", "deadline", true]]));
    let roboteq = roboteq.lock().unwrap();
    assert!(roboteq.flags & EMERGENCY_STOP != 0 && roboteq.powers == [0; 2] && roboteq.feeds > 0);
}

#[test]
fn s14_an_overheated_controller_fails_its_commands_and_can_still_be_read() {
    let (_, _device, home) = roboteq_with(OVERHEAT);
    run(&home, &["$ it.release"]).exited(1).says(&["FF=1"]);
    run(&home, &[DRIVE]).exited(1).says(&["FF=17"]);

    let result = run(&home, &["$ it.faults -> F", "emit(text=\"${F.faults}\")"]).exited(0).json();
    assert_eq!(result["transcript"], json!(["17"]));
}

#[test]
fn s14_a_fault_between_commands_ends_the_run() {
    let (roboteq, _device, home) = roboteq_with(0);
    store(&home, "20s", &["$ it.release", DRIVE, LONG_SLEEP]);
    let mut job = home.spawn(&["execute", "job", "--json"]);
    wait_until("the motor to run", || roboteq.lock().unwrap().powers[1] != 0);

    roboteq.lock().unwrap().flags |= OVERHEAT;
    let result = job.wait().exited(1).says(&["DeviceFault", "FF=1"]).json();
    assert_eq!(stops_of(&result)[0][2], true);
    assert_eq!(roboteq.lock().unwrap().powers, [0; 2]);
}

#[test]
fn s5_each_pattern_fits_the_flags_that_it_is_meant_for_and_no_others() {
    let profile: Value = serde_json::from_str(include_str!("../../../config/profiles/roboteq.json")).unwrap();
    let fits_only = |key: &str, is_meant: fn(u32) -> bool| {
        let pattern = Regex::new(profile["config"].pointer(key).unwrap().as_str().unwrap()).unwrap();
        for flags in (0..2048).chain([u16::MAX.into()]) {
            assert_eq!(pattern.is_match(&format!("FF={flags}")), is_meant(flags), "{key} and {flags}");
        }
    };
    fits_only("/onAbort/expect", |flags| flags < 256 && flags & EMERGENCY_STOP != 0);
    fits_only("/fault", |flags| flags & !(EMERGENCY_STOP | DEFAULT_CONFIGURATION) != 0);
    for tool in ["release", "drive"] {
        fits_only(&format!("/tools/{tool}/expect"), |flags| flags & !DEFAULT_CONFIGURATION == 0);
        fits_only(&format!("/tools/{tool}/error"), |flags| flags & !DEFAULT_CONFIGURATION != 0);
    }
}
