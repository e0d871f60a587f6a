//! Serves a run's metrics over HTTP.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use semel::{Error, Result, engine::Monitor};
use tokio::net::TcpListener;

/// Listens until the process ends. `:9464` and `9464` stay on loopback.
pub async fn serve(address: &str, monitor: Monitor) -> Result<()> {
    let port = address.trim_start_matches(':').parse::<u16>();
    let address = port.map_or(address.to_owned(), |port| format!("127.0.0.1:{port}"));
    let unusable = |cause| {
        Error::usage(format!("can't serve metrics on {address}: {cause}"))
            .hint("pass a free address, as in --metrics 127.0.0.1:9464")
    };
    let listener = TcpListener::bind(&address).await.map_err(unusable)?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr().map_err(unusable)?);
    let routes = Router::new()
        .route("/metrics", get(async move || ([(CONTENT_TYPE, Monitor::CONTENT_TYPE)], monitor.metrics())))
        .route("/healthz", get(async || "ok\n"));
    tokio::spawn(async { axum::serve(listener, routes).await });
    Ok(())
}
