use serde_json::{Value, json};
use skillrt_host::home::Home;
use skillrt_host::store::StateStore;

use crate::context::Context;
use crate::exit::{Exit, Outcome};
use crate::homes;
use crate::output::{self, Table};

/// List or edit the values that skills keep with `$ state.set`
///
/// It works with or without a daemon. A change counts at once, also for runs that are under way.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  skillrt state\n  skillrt state set trips 0\n  skillrt state delete trips"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List every key with its value. This is the default
    List,
    /// Print one value, as JSON
    Get {
        /// The key
        key: String,
    },
    /// Store a value
    Set {
        /// The key
        key: String,
        /// JSON, such as 12, true or '{"x": 1}'. Anything else is stored as text
        #[arg(allow_negative_numbers = true, value_parser = parse_value)]
        value: Value,
    },
    /// Add to a number, which starts from 0, and print the sum
    Add {
        /// The key
        key: String,
        /// The number to add
        #[arg(allow_negative_numbers = true)]
        by: f64,
    },
    /// Remove a key
    Delete {
        /// The key
        key: String,
    },
}

pub(crate) fn run(args: Args, context: &Context) -> Outcome {
    let home = Home::locate()?;
    homes::check_exists(&home)?;
    let store = StateStore::new(home.state_database());
    let print = |value: &Value| context.print(value, |value| output::line(value.to_string()));
    let missing = |key: &str| Exit::NotFound.because(format!("the state has no key {key:?}"));
    match args.action.unwrap_or(Action::List) {
        Action::List => context.print(&store.list()?, |values| {
            if values.is_empty() {
                return output::line("The state is empty.");
            }
            let mut table = Table::with_header(["KEY", "VALUE"]);
            values.iter().for_each(|(key, value)| table.row([key.into(), value.to_string().into()]));
            table.print();
        }),
        Action::Get { key } => print(&store.get(&key)?.ok_or_else(|| missing(&key))?),
        Action::Set { key, value } => store.set(&key, &value).map(|()| print(&value))?,
        Action::Add { key, by } => print(&store.add(&key, by)?),
        Action::Delete { key } if store.delete(&key)? => {
            context.print(&json!({ "deleted": key }), |_| output::line(format_args!("Deleted {key}.")));
        }
        Action::Delete { key } => return Err(missing(&key)),
    }
    Ok(Exit::Success)
}

/// What opens like JSON and is not is a mistake, most often quotes that the shell has removed.
fn parse_value(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).or_else(|error| match text.trim_start().starts_with(['{', '[', '"']) {
        true => Err(format!("it starts like JSON, and is not: {error}")),
        false => Ok(text.into()),
    })
}
