//! HTTPS against OpenSSL's server, with a private authority and a client certificate.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// `ca`, and `server` and `client` that it has signed, and `other`, which it has not. Each has a `.pem` and a `.key`.
pub(super) struct Certificates(TempDir);

impl Certificates {
    pub(super) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let signed =
            "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        for (name, issuer) in [("ca", ""), ("other", ""), ("server", signed), ("client", signed)] {
            let args = format!(
                "req -x509 -newkey ed25519 -nodes -subj /CN={name} -out {name}.pem -keyout {name}.key {issuer}"
            );
            let made =
                Command::new("openssl").args(args.split_whitespace()).current_dir(&folder).output().unwrap();
            assert!(made.status.success(), "{made:?}");
        }
        Self(folder)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

#[tokio::test]
async fn a_private_authority_and_a_client_certificate_work_and_each_mistake_is_named() {
    let certificates = Certificates::new();
    let args = "s_server -accept 127.0.0.1:0 -www -cert server.pem -key server.key -CAfile ca.pem -Verify 1";
    let mut command = tokio::process::Command::new("openssl");
    command.args(args.split(' ')).current_dir(&certificates.0).kill_on_drop(true);
    let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let address = loop {
        if let Some(address) = lines.next_line().await.unwrap().unwrap().strip_prefix("ACCEPT ") {
            break address.to_owned();
        }
    };
    let entry = json!({ "class": "RestConnector", "config": {
        "baseUrl": format!("https://{address}"), "endpoints": { "page": { "method": "GET", "path": "/" } },
        "caFile": "ca.pem", "certFile": "client.pem", "keyFile": "client.key",
    } });
    let context = Context { home: certificates.path(""), ..context() };
    for (change, phrase) in [
        (json!({}), "CN=client"),
        (json!({ "caFile": "other.pem" }), "UnknownIssuer"),
        (json!({ "certFile": null, "keyFile": null }), "CertificateRequired"),
        (json!({ "caFile": "lost.pem" }), "cannot read caFile"),
        (json!({ "caFile": "ca.key" }), "holds no certificate"),
        (json!({ "keyFile": "other.key" }), "does not go with certFile"),
    ] {
        let connector = start_in(&context, &with(entry.clone(), change)).connector;
        let outcome = format!("{:?}", call(&*connector, "page", json!({})).await);
        assert!(outcome.contains(phrase), "wanted {phrase}: {outcome}");
    }
}
