//! How long after its instant a cron trigger's command reaches the motor, and what such a run writes to the disk.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde_json::json;

use super::WARM_UP;
use super::stops::beside_floor;
use crate::home::Home;
use crate::motor::{DRIVE, Motor};
use crate::report::{Row, Unit};
use crate::samples::{Samples, take_turns};
use crate::usage::Usage;
use crate::{Options, mcp_server, ms};

const SECOND: Duration = Duration::from_secs(1);

/// How far into its `period` the wall clock was at `moment`.
fn phase(moment: Instant, period: Duration) -> Result<Duration> {
    let unix = (SystemTime::now() - moment.elapsed()).duration_since(SystemTime::UNIX_EPOCH)?;
    Ok(Duration::from_nanos((unix.as_nanos() % period.as_nanos()) as u64))
}

pub(super) fn lateness(options: &Options) -> Result<Vec<Row>> {
    let (motor, bare_motor, peer_motor) = (Motor::answering()?, Motor::silent()?, Motor::silent()?);
    let home = Home::new(options, &json!({ "maxDeadlineSeconds": 1 }))?;
    home.write("connectors.json", &json!({ "motor": motor.entry(200) }))?;
    home.skill("tick", &["Triggers: cron: * * * * * *"], &["$ motor.drive"])?;
    let peer = Home::of_reference(options)?;
    if let Some(peer) = &peer {
        peer.write("connectors.json", &json!({ "driver": mcp_server::entry(&peer_motor)? }))?;
        peer.skill("tick", &["Triggers: cron: * * * * *"], &["$ driver.drive speed=1"])?;
    }
    let (_peer_daemon, daemon) = (peer.as_ref().map(Home::serve).transpose()?, home.serve()?);
    // The first runs make the files.
    (0..3).try_for_each(|_| motor.expect(DRIVE).map(drop))?;
    let (began, before) = (Instant::now(), Usage::of(&daemon.process)?.written);

    let mut ours = || phase(motor.expect(DRIVE)?, SECOND);
    // A thread of ordinary priority, as cron's is, which wakes between two of cron's instants.
    let mut bare = || {
        let now = Instant::now();
        let due = now + ms(500).saturating_sub(phase(now, SECOND)?);
        thread::sleep(due - Instant::now());
        bare_motor.port().send(DRIVE)?;
        Ok(bare_motor.expect(DRIVE)? - due)
    };
    let samples = take_turns(WARM_UP, options.count(100), ms(10), [Some(&mut ours), Some(&mut bare)])?;
    let written = (Usage::of(&daemon.process)?.written - before) / began.elapsed().as_secs_f64();
    let theirs =
        peer_motor.lines.try_iter().map(|line| phase(line.at, SECOND * 60)).collect::<Result<_>>()?;
    Ok(vec![
        beside_floor("Cron instant to command", "bare timer", &samples, Some(2.0)).of("reference", &theirs),
        Row::new("Written to disk for a cron run, one a second", Unit::Bytes)
            .of("skillrt", &Samples::one(written)),
    ])
}
