//! Where a broker is, and how to reach it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use url::Url;

use super::session::{Hello, Session};

/// How long the connection, its greeting and its subscriptions may take together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// The keys that name a broker, in connectors.json or in the fleet's settings.
#[derive(Clone)]
pub struct BrokerSettings {
    /// `url`.
    pub url: BrokerUrl,
    /// `protocol`.
    pub protocol: Protocol,
    /// `username`.
    pub username: Option<String>,
    /// `password`.
    pub password: Option<String>,
    /// `caFile`.
    pub ca_file: Option<PathBuf>,
    /// `certFile`.
    pub cert_file: Option<PathBuf>,
    /// `keyFile`.
    pub key_file: Option<PathBuf>,
}

/// `mqtt://host[:port]`, or `mqtts://` for TLS. It holds no secret, and displays as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct BrokerUrl {
    text: String,
    host: String,
    port: u16,
    is_encrypted: bool,
}

impl TryFrom<String> for BrokerUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains('@') {
            return Err("the URL holds credentials; move them to `username` and `password`".to_owned());
        }
        let malformed =
            || format!("{text:?} is not a broker's URL; write mqtt://HOST:PORT, or mqtts:// for TLS");
        let url = Url::parse(&text).map_err(|_| malformed())?;
        let (is_encrypted, usual_port) = match url.scheme() {
            "mqtt" | "tcp" => (false, 1883),
            "mqtts" | "ssl" => (true, 8883),
            _ => return Err(malformed()),
        };
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let (port, rest) = (url.port().unwrap_or(usual_port), &url[url::Position::BeforePath..]);
        if host.is_empty() || host.contains('%') || port == 0 || !rest.trim_matches('/').is_empty() {
            return Err(malformed());
        }
        Ok(Self { text, host, port, is_encrypted })
    }
}

impl BrokerUrl {
    /// `host:port`, which is the same however the URL was written.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host.to_lowercase(), self.port)
    }
}

impl std::fmt::Display for BrokerUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// The version of MQTT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema), schemars(with = "Value", extend("enum" = [5, "5", "5.0", "3.1.1"])))]
pub enum Protocol {
    /// `5`.
    #[default]
    V5,
    /// `"3.1.1"`.
    V311,
}

impl TryFrom<Value> for Protocol {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.to_string().trim_matches('"') {
            "5" | "5.0" => Ok(Self::V5),
            "3.1.1" => Ok(Self::V311),
            _ => Err(format!("{value} is not a version of MQTT; write 5 or \"3.1.1\"")),
        }
    }
}

impl BrokerSettings {
    /// Checks that the settings go together, without I/O. The error names the keys.
    pub fn check(&self) -> Result<(), String> {
        if self.password.is_some() && self.username.is_none() {
            return Err("`password` needs a `username`; add one".to_owned());
        }
        if self.username.iter().chain(&self.password).any(|text| text.len() > usize::from(u16::MAX)) {
            return Err("`username` and `password` are limited to 65535 bytes".to_owned());
        }
        #[cfg(feature = "tls")]
        return self.tls_files(Path::new("")).check(self.url.is_encrypted).map_err(|error| error.to_string());
        #[cfg(not(feature = "tls"))]
        match self.url.is_encrypted
            || self.ca_file.is_some()
            || self.cert_file.is_some()
            || self.key_file.is_some()
        {
            true => Err("this build has no TLS; use a build with the `tls` feature".to_owned()),
            false => Ok(()),
        }
    }

    /// Checks the settings and reads the certificates, whose paths may be relative to `home`.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables, reason = "only certificates have paths"))]
    pub fn load(&self, home: &Path) -> Result<Broker, String> {
        self.check()?;
        Ok(Broker {
            settings: self.clone(),
            #[cfg(feature = "tls")]
            tls: match self.url.is_encrypted {
                true => Some(super::tls::Client::new(&self.tls_files(home), &self.url.host)?),
                false => None,
            },
        })
    }

    #[cfg(feature = "tls")]
    fn tls_files(&self, home: &Path) -> crate::tls::TlsFiles {
        let [ca_file, cert_file, key_file] = [&self.ca_file, &self.cert_file, &self.key_file]
            .map(|file| file.as_ref().map(|file| home.join(file)));
        crate::tls::TlsFiles { ca_file, cert_file, key_file }
    }
}

/// Why a connection failed or ended, or a message was not sent. The text has the cause and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The broker hung up, and gave no reason. Connect again.
    #[error("the broker closed the connection")]
    Closed,
    /// The network or the broker has failed. Connect again.
    #[error("{0}")]
    Failed(String),
    /// The broker may speak only the other version of MQTT.
    #[error("{0}")]
    Version(String),
    /// The same will happen again, until a setting or the broker is changed.
    #[error("{0}")]
    Refused(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        #[cfg(feature = "tls")]
        if let Some(description) = super::tls::describe(&error) {
            return Self::Refused(description);
        }
        match error.kind() {
            ConnectionRefused => {
                Self::Failed("nothing listens there; start the broker, or correct `url`".into())
            }
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::Closed,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// A broker that can be connected to.
#[derive(Clone)]
pub struct Broker {
    pub(super) settings: BrokerSettings,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Client>,
}

/// A connection's bytes, encrypted or not.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

impl Broker {
    /// The broker's URL.
    pub fn url(&self) -> &BrokerUrl {
        &self.settings.url
    }

    /// Makes one attempt to connect, and returns once the subscriptions stand.
    ///
    /// The session is for a task of `reader`. The handshake stays on the caller's thread.
    pub async fn connect(&self, reader: &Handle, hello: &Hello) -> Result<Session, Error> {
        let attempt = async {
            let (stream, socket) = self.dial(reader).await?;
            Session::greet(stream, socket, &self.settings, hello, reader).await
        };
        let silent =
            |_| Error::Failed(format!("no answer within {CONNECT_TIMEOUT:?}; check `url` and the network"));
        let session = tokio::time::timeout(CONNECT_TIMEOUT, attempt).await.map_err(silent).flatten();
        session.map_err(|error| {
            let text = format!("cannot connect to {}: {error}", self.url());
            match error {
                Error::Closed | Error::Failed(_) => Error::Failed(text),
                Error::Version(_) => Error::Version(text),
                Error::Refused(_) => Error::Refused(text),
            }
        })
    }

    /// Returns the stream, and a second descriptor for its socket.
    async fn dial(&self, reader: &Handle) -> io::Result<(Box<dyn Stream>, std::os::fd::OwnedFd)> {
        let stream = TcpStream::connect((self.url().host.as_str(), self.url().port)).await?.into_std()?;
        // A socket is watched by the runtime in which it is made.
        let stream = {
            let _inside = reader.enter();
            TcpStream::from_std(stream)?
        };
        // A stop that follows a move must not wait for the move's acknowledgement (S4).
        stream.set_nodelay(true)?;
        // Closing, even by dying, discards what is unsent, so that no command is delivered afterwards (S3).
        stream.set_zero_linger()?;
        let socket = std::os::fd::AsFd::as_fd(&stream).try_clone_to_owned()?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok((tls.wrap(stream).await?, socket));
        }
        Ok((Box::new(stream), socket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_a_host_a_port_and_whether_to_encrypt() {
        let parse = |text: &str| {
            BrokerUrl::try_from(text.to_owned()).map(|url| (url.host, url.port, url.is_encrypted))
        };
        assert_eq!(parse("mqtt://plant.local/"), Ok(("plant.local".into(), 1883, false)));
        assert_eq!(parse("mqtts://[::1]"), Ok(("::1".into(), 8883, true)));
        assert_eq!(parse("mqtt://[::1]:99"), Ok(("::1".into(), 99, false)));
        for bad in
            ["plant:1883", "ws://plant", "mqtt://", "mqtt://plant:x", "mqtt://plant/topic", "mqtt://plant?a"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
        assert!(!parse("mqtt://me:hunter2@plant").unwrap_err().contains("hunter2"));
    }
}
