//! One mock device, behind each of the three transports.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::TryStreamExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use super::{listen, serve, until, with};
use crate::conformance::Misbehaviour;

/// Each tool, and whether it is read-only.
const TOOLS: [(&str, bool); 6] =
    [("echo", true), ("jam", true), ("sleep", true), ("drive", false), ("halt", false), ("feed", false)];

#[derive(Clone, Copy, Debug)]
pub(super) enum Transport {
    Rest,
    HttpMcp,
    StdioMcp,
}

pub(super) const TRANSPORTS: [Transport; 3] = [Transport::Rest, Transport::HttpMcp, Transport::StdioMcp];

#[derive(Default)]
pub(super) struct State {
    /// The tools that have been carried out, each with its epoch if it had one.
    log: Mutex<Vec<(String, Option<u64>)>>,
    pub(super) moving: AtomicBool,
    /// Fails `halt` and `feed`.
    pub(super) broken: AtomicBool,
    /// Lets a `drive held=true` through.
    pub(super) release: Notify,
    /// Hangs up on the child that stands for a stdio server, which then exits.
    pub(super) kill: Notify,
    /// The conformance kit's orders that are in force.
    orders: watch::Sender<Vec<Misbehaviour>>,
}

#[derive(Clone, Default)]
pub(super) struct Rig(pub(super) Arc<State>);

impl Rig {
    /// Starts a server, and returns the entry that reaches it.
    pub(super) async fn entry(&self, transport: Transport) -> Value {
        match transport {
            Transport::Rest => self.rest().await,
            Transport::HttpMcp => self.http_mcp(StreamableHttpServerConfig::default()).await,
            Transport::StdioMcp => self.stdio_mcp().await,
        }
    }

    pub(super) async fn actuator_entry(&self, transport: Transport) -> Value {
        let motion = json!({
            "effectBoundary": "outlives-call", "onAbort": { "tool": "halt" }, "stopBudgetMs": 5000,
            "keepalive": { "tool": "feed", "everyMs": 20 },
        });
        with(self.entry(transport).await, motion)
    }

    pub(super) fn is_moving(&self) -> bool {
        self.0.moving.load(SeqCst)
    }

    pub(super) fn log(&self) -> Vec<(String, Option<u64>)> {
        self.0.log.lock().unwrap().clone()
    }

    pub(super) fn count(&self, tool: &str) -> usize {
        self.log().iter().filter(|(logged, _)| logged == tool).count()
    }

    pub(super) async fn until(&self, tool: &str, count: usize) {
        until(&format!("{tool} number {count}"), || self.count(tool) >= count).await;
    }

    fn note(&self, tool: &str, epoch: Option<u64>) {
        self.0.log.lock().unwrap().push((tool.to_owned(), epoch));
    }

    pub(super) fn misbehave(&self, order: Misbehaviour) {
        self.0.orders.send_modify(|orders| match order {
            Misbehaviour::None => orders.clear(),
            Misbehaviour::ReleaseReplies => orders.retain(|it| *it != Misbehaviour::HoldReplies),
            _ => orders.push(order),
        });
    }

    fn is_told(&self, order: Misbehaviour) -> bool {
        self.0.orders.borrow().contains(&order)
    }

    async fn wait_out(&self, order: Misbehaviour) {
        self.0.orders.subscribe().wait_for(|orders| !orders.contains(&order)).await.unwrap();
    }

    fn copies_of(&self, reply: &[u8]) -> Vec<u8> {
        reply.repeat(1 + usize::from(self.is_told(Misbehaviour::RepeatReplies)))
    }

    /// Returns a port that leads to `server`, and repeats replies when told to. No server can be made to do that.
    async fn relay_to(&self, server: String) -> u16 {
        let ((listener, port), rig) = (listen().await, self.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(rig.clone().relay(client, server.clone()));
            }
        });
        port
    }

    async fn relay(self, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                read = client.read(&mut request) => match read? {
                    0 => return Ok(()),
                    length => server.write_all(&request[..length]).await?,
                },
                read = server.read(&mut reply) => match read? {
                    0 => return Ok(()),
                    length => client.write_all(&self.copies_of(&reply[..length])).await?,
                },
            }
        }
    }

    async fn act(&self, tool: &str, args: Value, epoch: Option<u64>) -> Result<Value, &'static str> {
        self.wait_out(Misbehaviour::HoldRequests).await;
        let answer = self.carry_out(tool, args, epoch).await;
        let is_lost =
            self.0.orders.send_if_modified(|it| it.pop_if(|it| *it == Misbehaviour::LoseReply).is_some());
        if is_lost || self.is_told(Misbehaviour::FallSilent) {
            std::future::pending::<()>().await;
        }
        self.wait_out(Misbehaviour::HoldReplies).await;
        if self.is_told(Misbehaviour::AnnounceFault) { Ok(json!({ "alarm": "overload" })) } else { answer }
    }

    async fn carry_out(&self, tool: &str, args: Value, epoch: Option<u64>) -> Result<Value, &'static str> {
        if args["held"] == true {
            self.note("held", epoch);
            self.0.release.notified().await;
        }
        self.note(tool, epoch);
        match tool {
            "halt" | "feed" if self.0.broken.load(SeqCst) => return Err("the controller is off"),
            "echo" | "feed" => {}
            "sleep" => tokio::time::sleep(Duration::from_millis(args["ms"].as_u64().unwrap())).await,
            "drive" | "halt" => self.0.moving.store(tool == "drive", SeqCst),
            _ => return Err("jammed"),
        }
        Ok(args)
    }

    async fn rest(&self) -> Value {
        let rig = self.clone();
        let act = move |Path(tool): Path<String>, headers: HeaderMap, Json(args): Json<Value>| async move {
            let epoch = headers.get("skillrt-epoch").map(|epoch| epoch.to_str().unwrap().parse().unwrap());
            // A real device goes on with a request whose caller has hung up.
            let acting = tokio::spawn(async move { rig.act(&tool, args, epoch).await });
            acting.await.unwrap().map(Json).map_err(|cause| (StatusCode::CONFLICT, cause))
        };
        let endpoint = |(name, read_only): (&str, bool)| {
            (name.to_owned(), json!({ "method": "POST", "path": format!("/{name}"), "readOnly": read_only }))
        };
        let (url, endpoints) = (serve(Router::new().route("/{tool}", post(act))).await, TOOLS.map(endpoint));
        let url = format!("http://127.0.0.1:{}", self.relay_to(url.replace("http://", "")).await);
        json!({ "class": "RestConnector", "config": { "baseUrl": url, "endpoints": Map::from_iter(endpoints) } })
    }

    pub(super) fn mcp_router(&self, config: StreamableHttpServerConfig) -> Router {
        let rig = self.clone();
        let sessions = Arc::new(LocalSessionManager::default());
        let repeater = self.clone();
        let repeat_events = move |response: Response| {
            let rig = repeater.clone();
            let repeat =
                |body: Body| Body::from_stream(body.into_data_stream().map_ok(move |it| rig.copies_of(&it)));
            std::future::ready(response.map(repeat))
        };
        Router::new()
            .nest_service("/mcp", StreamableHttpService::new(move || Ok(rig.clone()), sessions, config))
            .layer(map_response(repeat_events))
    }

    pub(super) async fn http_mcp(&self, config: StreamableHttpServerConfig) -> Value {
        http_mcp_entry(&serve(self.mcp_router(config)).await)
    }

    /// The child only joins its standard streams to a socket, so that the server can live in the test.
    async fn stdio_mcp(&self) -> Value {
        let ((listener, port), rig) = (listen().await, self.clone());
        tokio::spawn(async move {
            let mut sessions = JoinSet::new();
            loop {
                let (rig, (socket, _)) = tokio::select! {
                    accepted = listener.accept() => (rig.clone(), accepted.unwrap()),
                    () = rig.0.kill.notified() => { sessions.abort_all(); continue }
                };
                socket.set_nodelay(true).unwrap();
                sessions.spawn(async move {
                    let _session = rig.serve(socket).await;
                    std::future::pending::<()>().await;
                });
            }
        });
        let port = self.relay_to(format!("127.0.0.1:{port}")).await;
        let script = format!("exec 3<>/dev/tcp/127.0.0.1/{port}; cat <&0 >&3 & exec cat <&3");
        let config = json!({ "command": "bash", "args": ["-c", script], "framing": "newline", "shutdownTimeoutMs": 0 });
        json!({ "class": "RemoteMcpConnector", "config": config })
    }
}

pub(super) fn http_mcp_entry(url: &str) -> Value {
    json!({ "class": "HttpMcpConnector", "config": { "endpoint": format!("{url}/mcp") } })
}

impl ServerHandler for Rig {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    /// One tool a page.
    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let index: usize =
            request.and_then(|request| request.cursor).map_or(0, |cursor| cursor.parse().unwrap());
        let (name, read_only) = TOOLS[index];
        let tool = Tool::new(name, "A tool.", Map::from_iter([("type".into(), json!("object"))]));
        let mut page =
            ListToolsResult::with_all_items(vec![tool.annotate(ToolAnnotations::new().read_only(read_only))]);
        page.next_cursor = (index + 1 < TOOLS.len()).then(|| (index + 1).to_string());
        Ok(page)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let epoch = json!(context.meta)["skillrt/epoch"].as_u64();
        let outcome = tokio::select! {
            outcome = self.act(&request.name, json!(request.arguments), epoch) => outcome,
            () = context.ct.cancelled() => { self.note("cancelled", None); Err("cancelled") }
        };
        Ok(CallToolResponse::Complete(match outcome {
            Ok(value) => CallToolResult::success(vec![ContentBlock::text(value.to_string())]),
            Err(cause) => CallToolResult::error(vec![ContentBlock::text(cause)]),
        }))
    }
}
