//! A run's log, result and files. Programs wrote them, so a browser gets them as downloads or in a sandbox.

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lantern_base::text;
use lantern_proto::v1;
use tokio_stream::StreamExt;

use super::login::Visit;
use super::widgets::escaped;
use super::{Problem, guard};
use crate::api::Feed;

/// No script, no form, no request, and an origin of its own.
const SANDBOX: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";
const PLAIN: &str = "text/plain; charset=utf-8";

/// The type under which a file is shown, if it is of a kind that can be.
pub fn shown_as(name: &str) -> Option<&'static str> {
    Some(match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "html" | "htm" => "text/html; charset=utf-8",
        "txt" | "md" | "log" | "csv" | "tsv" | "json" | "jsonl" | "toml" | "yaml" | "sql" => PLAIN,
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        _ => return None,
    })
}

/// A script gets the bytes, and a browser what a terminal would have shown.
pub async fn log(
    Extension(visit): Extension<Visit>,
    Path(run): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let mut chunks = visit.api.read_log(v1::LogRequest { run, follow: false }).await?;
    if !guard::text(&headers, "accept").is_some_and(|kinds| kinds.contains("text/html")) {
        return Ok(sandboxed(PLAIN, body(chunks)));
    }
    let mut log = Vec::new();
    while let Some(chunk) = chunks.next().await {
        log.extend(chunk?.data);
    }
    let displayed = tokio::task::spawn_blocking(move || text::as_displayed(&text::lossy(&log)));
    Ok(sandboxed(PLAIN, displayed.await.map_err(|_| Problem::bug())?.into()))
}

pub async fn result(Extension(visit): Extension<Visit>, Path(run): Path<String>) -> Result<Response, Problem> {
    let result = visit.api.run(&run).await?.result;
    let result = result.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("the run {run} has no result")))?;
    Ok(sandboxed("application/json", result.into()))
}

pub async fn download(
    Extension(visit): Extension<Visit>,
    Path((run, name)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let saved_as = format!("attachment; filename*=UTF-8''{}", escaped(name.rsplit('/').next().unwrap_or(&name)));
    let file = body(visit.api.read_file(v1::FileRequest { run, name }).await?);
    Ok(([(header::CONTENT_DISPOSITION, saved_as)], sandboxed("application/octet-stream", file)).into_response())
}

pub async fn view(visit: Extension<Visit>, Path((run, name)): Path<(String, String)>) -> Result<Response, Problem> {
    match shown_as(&name) {
        Some(kind) => Ok(sandboxed(kind, body(visit.api.read_file(v1::FileRequest { run, name }).await?))),
        None => download(visit, Path((run, name))).await,
    }
}

fn body(chunks: Feed<v1::Chunk>) -> Body {
    Body::from_stream(chunks.map(|chunk| chunk.map(|chunk| chunk.data)))
}

fn sandboxed(kind: &'static str, body: Body) -> Response {
    // A browser refuses to show a sandboxed page that also asks for isolation, which its own origin gives it anyway.
    let headers =
        [("content-type", kind), ("content-security-policy", SANDBOX), ("cross-origin-opener-policy", "unsafe-none")];
    (headers, body).into_response()
}
