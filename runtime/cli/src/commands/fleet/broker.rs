//! Which broker to speak to, and as whom.

use std::path::{PathBuf, absolute};

use skillrt_host::contracts::text::strip_bom;
use skillrt_host::fronts::fleet::{BrokerUrl, Console, FleetSettings, Protocol};
use skillrt_host::home::Home;

use crate::context::Context;
use crate::exit::{Exit, Failure};
use crate::output;
use crate::skills::read_text;

const LONGEST_PASSWORD: usize = u16::MAX as usize;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub(super) struct BrokerArgs {
    /// mqtt://HOST:PORT, or mqtts:// for TLS. The settings are then not read, so their password stays private
    #[arg(long, global = true, value_parser = |url: &str| BrokerUrl::try_from(url.to_owned()))]
    url: Option<BrokerUrl>,
    /// The first levels of the fleet's topics [default: skillrt]
    #[arg(long, global = true, value_name = "PREFIX")]
    topic_prefix: Option<String>,
    /// 5 or 3.1.1 [default: 5]
    #[arg(long, global = true, value_name = "VERSION",
          value_parser = |text: &str| Protocol::try_from(serde_json::Value::from(text)))]
    protocol: Option<Protocol>,
    /// The user to log in as
    #[arg(long, global = true, value_name = "NAME")]
    username: Option<String>,
    /// A file whose first line is that user's password
    #[arg(long, global = true, value_name = "PATH")]
    password_file: Option<PathBuf>,
    /// The certificate that vouches for the broker
    #[arg(long, global = true, value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// Your own certificate
    #[arg(long, global = true, value_name = "PATH")]
    cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, value_name = "PATH")]
    key_file: Option<PathBuf>,
}

/// The operator's end of a fleet.
pub(super) struct Desk {
    pub fleet: FleetSettings,
    /// Where the paths of certificates start.
    pub home: PathBuf,
}

impl Desk {
    pub(super) async fn connect(&self) -> Result<Console, Failure> {
        Console::connect(&self.fleet, &self.home).await.map_err(|cause| Exit::Unanswered.because(cause))
    }

    fn from_settings(context: &Context) -> Result<Self, Failure> {
        let settings = context.settings()?;
        let file = settings.paths.config.display();
        let unset = format!("no broker is named; pass --url, or set `fleet.url` in {file}");
        let fleet = FleetSettings::of(&settings)?.ok_or_else(|| Exit::Usage.because(unset))?;
        Ok(Self { fleet, home: settings.home.root().to_owned() })
    }

    /// Makes do with settings that fail to load, if they name a broker at all.
    fn salvage(failure: Failure) -> Result<Self, Failure> {
        let home = Home::locate()?;
        let Some(fleet) = FleetSettings::salvage(&home) else { return Err(failure) };
        output::warning(format!("{}\n  the order goes to {} all the same", failure.message(), fleet.url));
        Ok(Self { fleet, home: home.root().to_owned() })
    }
}

impl BrokerArgs {
    /// For an order that `stops`, a mistake in the settings is only a warning.
    pub(super) fn desk(self, stops: bool, context: &Context) -> Result<Desk, Failure> {
        let mut desk = match &self.url {
            Some(url) => Desk { fleet: FleetSettings::at(url), home: PathBuf::new() },
            None if stops => Desk::from_settings(context).or_else(Desk::salvage)?,
            None => Desk::from_settings(context)?,
        };
        self.apply_to(&mut desk.fleet)?;
        Ok(desk)
    }

    fn apply_to(self, fleet: &mut FleetSettings) -> Result<(), Failure> {
        if let Some(prefix) = self.topic_prefix {
            fleet
                .set_topic_prefix(prefix)
                .map_err(|why| Exit::Usage.because(format!("--topic-prefix: {why}")))?;
        }
        if let Some(path) = self.password_file {
            let text = read_text(&path, LONGEST_PASSWORD, "MQTT's own")?;
            fleet.password = strip_bom(&text).lines().next().map(str::to_owned);
        }
        fleet.protocol = self.protocol.unwrap_or(fleet.protocol);
        fleet.username = self.username.or(fleet.username.take());
        let flags = [self.ca_file, self.cert_file, self.key_file];
        for (flag, file) in
            flags.into_iter().zip([&mut fleet.ca_file, &mut fleet.cert_file, &mut fleet.key_file])
        {
            *file = flag.map(absolute).transpose()?.or(file.take());
        }
        Ok(())
    }
}
