//! The HTTP front: MCP, events, signing, metrics and the dashboard.
//!
//! A request passes `connections` (how many), then `access` (from where, and with what token), then its route,
//! which takes a `load::Slot` unless all that it can do is stop something.
//!
//! Requests are read on the links' thread, and stops are carried out there, so that no skill can delay one. Nothing
//! there may wait for the disk, so all other work goes through `handover`.

mod access;
mod connections;
mod dashboard;
mod event;
mod handover;
mod load;
mod rpc;
mod signing;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router, middleware};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::fronts::Host;
use crate::fronts::mcp::protocol;

/// A bound port, not yet served.
pub struct Front {
    listener: TcpListener,
    address: SocketAddr,
    state: Arc<FrontState>,
}

/// Why the front cannot listen. The text gives the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FrontError {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {address}: {cause}; choose another with --host or --port")]
    Bind {
        /// The host and port, as they were set.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Anybody on the network could move the machine.
    #[error(
        "an actuator is wired, and {address} can be reached from the network; set {token}, or listen on 127.0.0.1"
    )]
    Unguarded {
        /// What would have been bound.
        address: SocketAddr,
        /// The variable that is not set.
        token: &'static str,
    },
}

/// What every route shares.
struct FrontState {
    host: Host,
    names: access::Names,
    load: load::Load,
    unlocks: signing::Unlocks,
    mcp: protocol::Server,
}

type Shared = State<Arc<FrontState>>;

impl Front {
    /// Binds the address in the host's settings.
    pub async fn bind(host: Host) -> Result<Self, FrontError> {
        let settings = host.settings();
        let (name, port) = (settings.http.host.trim_matches(['[', ']']), settings.http.port);
        let failed = |cause| FrontError::Bind { address: format!("{}:{port}", settings.http.host), cause };
        let addresses: Vec<_> = tokio::net::lookup_host((name, port)).await.map_err(failed)?.collect();
        if let Some(&address) = addresses.iter().find(|address| !address.ip().is_loopback())
            && let Some(token) = access::missing_token(&settings.http)
        {
            if host.wiring().can_command_devices() {
                return Err(FrontError::Unguarded { address, token });
            }
            tracing::warn!("anybody who can reach {address} can run skills; set {token}");
        }
        let listener = TcpListener::bind(addresses.as_slice()).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        // A socket is watched by the threads that it was made on.
        let _on_links = host.tasks.links.enter();
        let listener = listener.into_std().and_then(TcpListener::from_std).map_err(failed)?;
        let state = FrontState {
            names: access::Names::new(&settings.http, address),
            load: load::Load::new(&settings.limits),
            unlocks: signing::Unlocks::default(),
            mcp: protocol::Server::default(),
            host: host.clone(),
        };
        Ok(Self { listener, address, state: Arc::new(state) })
    }

    /// Where it listens, such as `http://127.0.0.1:7878`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Serves until the future is dropped, which closes every connection and so ends its run.
    pub async fn serve(self) -> Infallible {
        let (limit, links) = (self.state.load.connection_limit(), self.state.host.tasks.links.clone());
        let serving = connections::serve(self.listener, router(self.state), limit);
        // It ends only with its runtime.
        let _ = AbortOnDropHandle::new(links.spawn(serving)).await;
        std::future::pending().await
    }
}

fn router(state: Arc<FrontState>) -> Router {
    let is_off =
        || any(async || (StatusCode::NOT_FOUND, "Set SKILLSCRIPT_EVENT_INGRESS_ENABLED=true for /event.\n"));
    let event = if state.host.settings().http.event_ingress { post(event::fire) } else { is_off() };
    let mut on_links = Router::new().route("/rpc", post(rpc::answer)).route(event::PATH, event);
    let mut on_runs = signing::routes().route("/metrics", get(metrics));
    if state.host.settings().http.dashboard {
        on_links = on_links.merge(dashboard::routes_on_links());
        on_runs = on_runs.merge(dashboard::routes_on_runs());
    }
    on_runs
        .route_layer(middleware::from_fn_with_state(Arc::clone(&state), handover::to_runs))
        .merge(on_links)
        .fallback(elsewhere)
        .layer(middleware::from_fn_with_state(Arc::clone(&state), access::check))
        .with_state(state)
}

async fn metrics(State(state): Shared) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        state.host.counters.page(&state.host.status()),
    )
}

async fn elsewhere(method: Method) -> StatusCode {
    if matches!(method, Method::GET | Method::HEAD) {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::METHOD_NOT_ALLOWED
    }
}

fn reply(status: StatusCode, body: Value) -> Response {
    (status, Json(body)).into_response()
}

/// An answer that says no, and why, as `{"error": "Not Found", "reason": "..."}`.
struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self(status, reason.to_string())
    }

    fn to_json(&self) -> Value {
        serde_json::json!({ "error": self.0.canonical_reason(), "reason": self.1 })
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry = (self.0 == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (self.0, retry, Json(self.to_json())).into_response()
    }
}

impl From<skillrt_contracts::store::StoreError> for Refusal {
    fn from(error: skillrt_contracts::store::StoreError) -> Self {
        use skillrt_contracts::store::StoreError::{NoSuchSkill, Refused};
        let status = match error {
            NoSuchSkill(_) => StatusCode::NOT_FOUND,
            Refused(_) => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}
