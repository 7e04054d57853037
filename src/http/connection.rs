//! One client's connection, which is dropped if the client stalls.

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::model::limits::{KIB, STALL};

pub(super) async fn serve(socket: TcpStream, routes: Router, closing: CancellationToken) {
    // Neither option is needed for correctness, so a refusal is not worth failing the client for.
    let _ = socket.set_nodelay(true);
    // The kernel closes a connection whose peer has taken no data for this long.
    let _ = setsockopt(&socket, sockopt::TcpUserTimeout, &(STALL.as_millis() as u32));

    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(STALL).max_buf_size(256 * KIB);
    let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    tokio::pin!(connection);
    // How a connection ended is its client's business.
    if closing.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
