//! Each connector against real servers on loopback, one of them built with the official MCP SDK.

mod actuators;
mod entries;
mod mcp;
mod misbehaving;
mod rest;
mod rig;
mod substrates;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use skillrt_contracts::connector::{Call, Connector, ConnectorError};
use skillrt_safety::Safety;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use crate::{Context, Entry, Limits, Started};

const VALUE_LIMIT: usize = 64 << 10;

fn context() -> Context {
    let variables = [
        ("PATH", std::env::var("PATH").unwrap()),
        ("API_TOKEN", "t0ken".into()),
        ("HTTPS_PROXY", "http://127.0.0.1:9".into()),
        ("SKILLSCRIPT_SECRET_PIN", "4711".into()),
        ("SKILLSCRIPT_APPROVAL_PASSCODE", "4712".into()),
        ("SKILLSCRIPT_DASHBOARD_AUTH_TOKEN", "4713".into()),
    ];
    Context {
        safety: Safety::simulated(4),
        links: Handle::current(),
        real_time: Handle::current(),
        home: std::env::temp_dir(),
        environment: Arc::new(variables.map(|(name, value)| (name.to_owned(), value)).into()),
        limits: Limits { value: VALUE_LIMIT, ..Limits::default() },
    }
}

fn start_in(context: &Context, entry: &Value) -> Started {
    Entry::parse("rig", entry).unwrap().start(context).unwrap()
}

fn start(entry: &Value) -> Arc<dyn Connector> {
    start_in(&context(), entry).connector
}

/// `entry`, with the keys of `more` added to its `config`.
fn with(mut entry: Value, more: Value) -> Value {
    entry["config"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

async fn call(connector: &dyn Connector, tool: &str, args: Value) -> Result<Value, ConnectorError> {
    call_as(connector, None, tool, args).await
}

async fn call_as(
    connector: &dyn Connector,
    author: Option<&str>,
    tool: &str,
    args: Value,
) -> Result<Value, ConnectorError> {
    connector.call(Call { tool, args: args.as_object().unwrap().clone(), author, gate: None }).await
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Serves `router` until the test ends, and returns its URL.
async fn serve(router: axum::Router) -> String {
    let (listener, port) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    format!("http://127.0.0.1:{port}")
}

async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let watch = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    assert!(tokio::time::timeout(Duration::from_secs(30), watch).await.is_ok(), "gave up waiting for {what}");
}
