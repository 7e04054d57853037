//! The HTTP that front ends share: where it is served, its connections, and who is let in.

mod connection;
pub(crate) mod control;
mod guard;
mod listener;
mod tokens;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};

pub(crate) use self::guard::Caller;
pub(crate) use self::listener::Listener;
pub(crate) use self::tokens::{Tokens, generated_token, token_file};
pub(crate) use self::uploads::Uploads;
use crate::api::{self, Identity};
use crate::config::HostConfig;
use crate::host::Host;
use crate::mcp::http::Endpoint;
use crate::voice::Voices;

/// Proxies and clients give up on a silent connection, and only a write shows that a client is gone.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(15);
const SESSION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(crate) fn event_stream(events: Body) -> Response {
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    (headers, events).into_response()
}

/// MCP and the API, for requests that carry a [`Caller`].
pub(crate) struct FrontEnds {
    pub(crate) routes: Router,
    mcp: Arc<Endpoint>,
}

impl FrontEnds {
    pub(crate) fn new(
        host: &Host,
        config: &HostConfig,
        identity: &Arc<Identity>,
        callers: Vec<Caller>,
    ) -> Self {
        let timeout = config.http.session_timeout.unwrap_or(SESSION_TIMEOUT);
        let mcp = Endpoint::new(host.clone(), callers.iter().map(|caller| caller.name.clone()), timeout);
        let api = api::routes(host, identity, callers, Voices::configured(config), timeout);
        FrontEnds { routes: mcp.routes().merge(api), mcp }
    }

    /// Ends the streams that would otherwise stay open.
    pub(crate) fn close(&self) {
        self.mcp.close();
    }
}
