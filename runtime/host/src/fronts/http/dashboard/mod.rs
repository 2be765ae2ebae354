//! The dashboard: a page that is part of the binary, and the API that only it uses.
//!
//! Nothing here starts a run, releases the e-stop or changes a setting, since an agent can reach these routes too.

mod live;
mod runs;
mod skills;

use std::sync::Arc;

use axum::http::header;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;

use super::{FrontState, Refusal};

/// Nothing inline, nothing from elsewhere, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "charts.css",
    "api.js",
    "app.js",
    "approval.js",
    "dom.js",
    "format.js",
    "header.js",
    "interlocks.js",
    "latency.js",
    "live.js",
    "run.js",
    "runs.js",
    "skill.js",
    "skills.js",
    "timeline.js",
];

type Answer = Result<Json<Value>, Refusal>;

pub(super) fn routes() -> Router<Arc<FrontState>> {
    let api = Router::new()
        .route("/live", get(live::follow))
        .route("/overview", get(live::overview))
        .route("/estop", post(live::estop))
        .route("/skills", get(skills::list))
        .route("/skills/{name}", get(skills::one))
        .route("/runs", get(runs::list))
        .route("/runs/{id}", get(runs::one))
        .route("/runs/{id}/cancel", post(runs::cancel))
        .route("/runs/{id}/reconcile", post(runs::reconcile));
    FILES.iter().fold(Router::new().nest("/api/v1", api), |routes, &(name, text)| {
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "same-origin"),
        ];
        routes.route(&format!("/{}", name.trim_end_matches("index.html")), get((headers, text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_is_under_200_kb_and_names_no_other_site() {
        assert!(FILES.iter().map(|(_, text)| text.len()).sum::<usize>() <= 200_000);
        for (name, text) in FILES {
            assert!(!text.replace("http://www.w3.org/2000/svg", "").contains("://"), "{name}");
        }
    }
}
