//! The HTTP server that front ends share: its connections, and who is let in.

mod connection;
mod guard;
mod tokens;
mod uploads;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{middleware, routing};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::guard::Caller;
use self::guard::Guard;
use self::tokens::Tokens;
pub(crate) use self::uploads::Uploads;
use crate::config::HostConfig;
use crate::host::Host;
use crate::mcp::http::Endpoint;
use crate::model::{Error, ErrorKind};
use crate::voice::Voices;

const MAX_CONNECTIONS: usize = 16_384;
/// How long clients get to read their last responses.
const FAREWELL: Duration = Duration::from_secs(5);
/// Proxies and clients give up on a silent connection, and only a write shows that a client is gone.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(15);
const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(crate) fn event_stream(events: Body) -> Response {
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    (headers, events).into_response()
}

pub(crate) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
    token_file: Option<PathBuf>,
    session_timeout: Duration,
    voices: Option<Voices>,
}

impl Server {
    /// `address` is `HOST:PORT`, or a port of 127.0.0.1.
    pub(crate) async fn bind(address: &str, config: &HostConfig, no_auth: bool) -> Result<Server, Error> {
        let mistake =
            |why: String| Error::new(ErrorKind::Config, format!("cannot listen on {address}: {why}"));
        let port = address.strip_prefix(':').unwrap_or(address).parse::<u16>();
        let full = port.map_or_else(|_| address.to_owned(), |port| format!("127.0.0.1:{port}"));
        let resolved = tokio::net::lookup_host(&full)
            .await
            .map_err(|error| mistake(error.to_string()).with_hint("give a port, or HOST:PORT"))?;
        let wanted = resolved
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or_else(|| mistake("it has no address".to_owned()))?;
        if no_auth && !wanted.ip().is_loopback() {
            return Err(mistake("--no-auth is for loopback only".to_owned())
                .with_hint("drop it, and give clients a token"));
        }
        if config.ledger.database.is_some() && (no_auth || config.http.principals.is_empty()) {
            let error = Error::new(
                ErrorKind::Config,
                "hosts that share a database need `[principals]`, and no --no-auth",
            );
            return Err(error.with_hint("each would otherwise have callers of its own under the same names"));
        }
        let (tokens, token_file) = if no_auth { (Tokens::Unneeded, None) } else { Tokens::of(config)? };
        let listener = TcpListener::bind(wanted).await.map_err(|error| mistake(error.to_string()))?;
        let address = listener.local_addr().map_err(|error| mistake(error.to_string()))?;

        let mut names = config.http.allowed_hosts.clone();
        names.extend(full.rsplit_once(':').map(|(name, _)| name.to_lowercase()));
        let guard = Arc::new(Guard { tokens, names, is_on_loopback: address.ip().is_loopback() });
        Ok(Server {
            listener,
            address,
            guard,
            token_file,
            voices: Voices::configured(config),
            session_timeout: config.http.session_timeout.unwrap_or(SESSION_TIMEOUT),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where a caller's token is, if the config names no principals.
    pub(crate) fn token_file(&self) -> Option<&Path> {
        self.token_file.as_deref()
    }

    /// Serves until `stop` resolves, then shuts the host down.
    pub(crate) async fn serve(self, host: Host, stop: impl Future<Output = ()>) {
        let callers = self.guard.tokens.principals();
        let mcp = Endpoint::new(
            host.clone(),
            callers.iter().map(|caller| caller.name.clone()),
            self.session_timeout,
        );
        let routes = mcp
            .routes()
            .merge(crate::api::routes(&host, callers, self.voices, self.session_timeout))
            .layer(middleware::from_fn_with_state(self.guard, guard::admit))
            .route("/healthz", routing::get("ok\n"));

        let (mut connections, closing) = (JoinSet::new(), CancellationToken::new());
        tokio::pin!(stop);
        loop {
            tokio::select! {
                () = &mut stop => break,
                Some(_) = connections.join_next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((socket, _)) => _ = connections.spawn(connection::serve(socket, routes.clone(), closing.clone())),
                    Err(error) => {
                        // Usually out of descriptors, which a closing connection will mend.
                        tracing::warn!("cannot accept a connection: {error}");
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
        drop(self.listener);
        closing.cancel();
        mcp.close();
        host.shutdown().await;
        let _ = tokio::time::timeout(FAREWELL, connections.join_all()).await;
    }
}
