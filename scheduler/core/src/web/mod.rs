//! The dashboard and `/metrics`. Pages are whole HTML documents made here; the one script only keeps them fresh.

mod actions;
mod arms;
mod band;
mod files;
mod guard;
mod latest;
mod login;
mod metrics;
mod page;
mod pages;
mod paging;
mod paths;
mod prose;
mod readings;
mod seen;
mod standing;
mod verb;
mod widgets;

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};
use axum::serve::ListenerExt;

use crate::api::Gate;
use page::Problem;

/// What all requests share.
struct Web {
    gate: Gate,
    readings: readings::Readings,
    sendings: actions::Sendings,
}

pub async fn serve(gate: Gate, listener: tokio::net::TcpListener) -> anyhow::Result<()> {
    let web = Arc::new(Web { gate, readings: Default::default(), sendings: Default::default() });
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router(web)).await.context("the dashboard stopped")
}

fn router(web: Arc<Web>) -> Router {
    let behind_login = Router::new()
        .route("/", get(pages::overview::show))
        .route("/jobs", get(pages::jobs::show))
        .route("/jobs/{job}", get(pages::job::show))
        .route("/runs", get(pages::runs::show))
        .route("/runs/{run}", get(pages::run::show))
        .route("/runs/{run}/log", get(files::log))
        .route("/runs/{run}/result.json", get(files::result))
        .route("/runs/{run}/files/{*name}", get(files::download))
        .route("/runs/{run}/view/{*name}", get(files::view))
        .route("/scores", get(pages::scores::show))
        .route("/experiments", get(pages::experiments::show))
        .route("/reports", get(pages::reports::show))
        .route("/review", get(pages::review::next))
        .route("/review/{run}/{row}", get(pages::review::show).post(pages::review::label))
        .route("/flags", get(pages::flags::show))
        .route("/changes", get(pages::changes::list))
        .route("/changes/{change}", get(pages::change::show))
        .route("/do/{verb}/{*subject}", get(actions::confirm).post(actions::perform))
        .route("/seen", post(seen::mark))
        .route("/logout", post(login::log_out))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such page"))
        .layer(from_fn_with_state(web.clone(), login::require));
    Router::new()
        .route("/login", get(login::log_in))
        .route("/metrics", get(metrics::show))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/assets/review.js", asset("text/javascript; charset=utf-8", include_str!("assets/review.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .merge(behind_login)
        .layer(from_fn_with_state(web.clone(), guard::check))
        .with_state(web)
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Web>> {
    get(async move || ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-cache")], text))
}
