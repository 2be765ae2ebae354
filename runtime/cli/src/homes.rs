//! An order that found no runtime may have gone to the wrong home, as under `sudo` or after a typo (S14).

use skillrt_host::fronts::control;
use skillrt_host::home::Home;
use skillrt_host::skills::Setup;

use crate::exit::{Exit, Failure};

/// Fails unless the home is a folder with something in it.
pub(crate) fn check_exists(home: &Home) -> Result<(), Failure> {
    let is_missing = match std::fs::read_dir(home.root()) {
        Ok(mut files) => files.next().is_none(),
        Err(error) => error.kind() != std::io::ErrorKind::PermissionDenied,
    };
    if is_missing { Err(no_home(home)) } else { Ok(()) }
}

/// Fails unless the folder has a runtime, or something that only a home has. It is for the orders that can succeed
/// without reaching anything.
pub(crate) fn check_is_home(home: &Home) -> Result<(), Failure> {
    let root = home.root();
    let signs = [
        home.state_dir(),
        home.config_file(),
        home.env_file(),
        root.join("connectors.json"),
        root.join("skills"),
    ];
    let may_exist = |path| match std::fs::symlink_metadata(path) {
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    };
    if signs.into_iter().any(may_exist) || control::is_owned(home) { Ok(()) } else { Err(no_home(home)) }
}

fn no_home(home: &Home) -> Failure {
    failure(home, format!("there is no home at {}, so nothing was done", home.root().display()))
}

/// For an order that reached neither a runtime nor an actuator. While another home is running, it fails, unless the
/// user has named this home and its actuators are there and free.
pub(crate) fn check_is_meant(home: &Home, done: &str) -> Result<(), Failure> {
    check_is_home(home)?;
    let has_own_machine =
        || Setup::load_to_stop(home).is_ok_and(|(setup, _)| control::has_free_actuators(&setup));
    check(home, &format!("it has no runtime, and {done}"), || is_named() && has_own_machine())
}

/// For an order that had some effect. While another home is running, it fails unless the user has named this one.
pub(crate) fn check_is_named(home: &Home, done: &str) -> Result<(), Failure> {
    check(home, done, is_named)
}

fn check(home: &Home, done: &str, is_evidently_meant: impl FnOnce() -> bool) -> Result<(), Failure> {
    if control::other_running_homes(home).is_empty() || is_evidently_meant() {
        return Ok(());
    }
    Err(failure(home, format!("{} may be the wrong home: {done}", home.root().display())))
}

fn is_named() -> bool {
    std::env::var_os("SKILLSCRIPT_HOME").is_some_and(|path| !path.is_empty())
}

/// A failure that also names the other homes that are running.
pub(crate) fn failure(home: &Home, mut message: String) -> Failure {
    let others = control::other_running_homes(home);
    if !others.is_empty() {
        message.push_str(
            "\n  help: these homes are running, and were sent nothing. To reach one, repeat the command with",
        );
    }
    for other in others {
        message.push_str(&format!("\n    SKILLSCRIPT_HOME={}", other.display()));
    }
    Exit::Failed.because(message)
}
