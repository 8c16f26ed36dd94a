//! The dashboard and `/metrics`.

use std::sync::Arc;

use crate::coordinator::Coordinator;

pub async fn serve(_coordinator: Arc<Coordinator>, _listener: tokio::net::TcpListener) -> anyhow::Result<()> {
    std::future::pending().await
}

/// A link that logs `by` in.
pub fn login_link(_coordinator: &Coordinator, _by: &str) -> anyhow::Result<String> {
    anyhow::bail!("the dashboard is not built yet")
}
