//! The devices of a home's `sim.json`, on the command line.

use std::path::PathBuf;

use serde_json::Value;
use skillrt_host::home::settings::Settings;
use skillrt_host::home::{Home, simulation};
use skillrt_sim::{Devices, Values};

use super::{PortLink, Running, socket};
use crate::context::Context;
use crate::exit::{Exit, Failure, Outcome};
use crate::output::{self, Table, Tone};

fn socket_path(home: &Home) -> PathBuf {
    home.root().join("sim.sock")
}

pub(super) fn start(settings: &Settings, on_change: fn(&str, &Value)) -> Result<Running, Failure> {
    let (home, described) = (&settings.home, simulation::read(settings)?);
    let devices = Devices::start(described.broker.as_deref(), described.devices, on_change)
        .map_err(|error| Exit::Failed.because(format!("{}: {error}", simulation::path(home).display())))?;
    let link = |(name, port): &(String, PathBuf)| {
        PortLink::require(home.root().join(format!("sim.{name}.port")), port)
    };
    let links = devices.ports().iter().map(link).collect::<Result<_, _>>()?;
    let path = socket_path(home);
    let server = socket::Server::start(path.clone(), move |changes| devices.change(changes))
        .map_err(|error| Exit::Failed.because(format!("cannot listen at {}: {error}", path.display())))?;
    Ok(Running { links, broker: described.broker, _server: Some(server), _robot: None })
}

/// Makes `changes` to the devices that run in this home, and prints all their values.
pub(super) fn change(home: &Home, changes: &[(String, String)], context: &Context) -> Outcome {
    let path = socket_path(home);
    let answer: Result<Values, String> = socket::ask(&path, &changes).map_err(|error| {
        let path = path.display();
        Exit::Failed
            .because(format!("no simulated devices answer at {path}: {error}; start them with `skillrt sim`"))
    })?;
    context.print(&answer.map_err(|cause| Exit::Usage.because(cause))?, |devices| {
        let mut table = Table::default();
        for (device, values) in devices {
            for (name, value) in values.as_object().into_iter().flatten() {
                table.row([format!("{device}.{name}").into(), Tone::Strong.on(value)]);
            }
        }
        table.print();
    });
    Ok(Exit::Success)
}

/// Runs the devices, and shows each change until a signal comes.
pub(super) fn run(context: &Context) -> Outcome {
    let running =
        start(&context.settings()?, |name, value| output::aside([format!("{name} = {value}").into()]))?;
    let (ports, broker) = (running.ports(), running.broker.as_deref());
    super::until_signal(async {
        context.print(&serde_json::json!({ "ports": ports, "broker": broker }), |_| {
            ports.iter().for_each(|port| output::line(port.display()));
            broker.into_iter().for_each(output::line);
        });
        output::aside([Tone::Faint.on("The devices of sim.json are running. Ctrl-C switches them off.")]);
    })
}
