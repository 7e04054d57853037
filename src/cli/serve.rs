//! `toolbay serve`

use std::io::IsTerminal;

use tokio_util::task::AbortOnDropHandle;

use super::args::Serve;
use super::watch::Watch;
use super::{Status, stderr, stop_signal};
use crate::config::HostConfig;
use crate::host::Host;
use crate::mcp;
use crate::model::{Error, ErrorKind};

pub(super) async fn run(args: Serve) -> Result<Status, Error> {
    let stop = stop_signal()?;
    let config = args.load()?;
    let host = Host::new(config.clone())?;
    // Any other failure may pass, and ordinary calls go on meanwhile.
    if let Some(too_new) =
        super::check::check_ledger(&host).await.err().filter(|error| error.kind() == ErrorKind::Config)
    {
        return Err(too_new);
    }
    // Watching begins before any server reads its code, so that no edit falls in between.
    let watch = args.watch.then(|| Watch::new(host.clone(), args.source, config.clone())).transpose()?;
    let _watching = watch.map(|watch| AbortOnDropHandle::new(tokio::spawn(watch.run())));
    super::check::name_unsandboxed(&host);
    #[cfg(target_env = "gnu")]
    let _trimming = AbortOnDropHandle::new(tokio::spawn(return_memory()));
    let _preparing = AbortOnDropHandle::new(tokio::spawn(prepare(host.clone())));

    match args.http {
        Some(address) => serve_http(host, &config, &address, args.no_auth, stop).await?,
        None => {
            if std::io::stdin().is_terminal() {
                stderr::line(
                    "Speaking MCP on standard input, for a client to run. To try a tool by hand, use `toolbay call`.",
                );
            }
            mcp::stdio::serve(host, stop).await?;
        }
    }
    Ok(Status::Success)
}

/// By itself glibc gives back only the top of its heap, so a burst of large results would stay resident.
#[cfg(target_env = "gnu")]
async fn return_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        // SAFETY: it takes no pointers, and locks the heap itself.
        unsafe { nix::libc::malloc_trim(0) };
    }
}

async fn prepare(host: Host) {
    host.prepare().await;
    host.conflicts().iter().chain(&host.idle_approvals()).for_each(stderr::warning);
}

async fn serve_http(
    host: Host,
    config: &HostConfig,
    address: &str,
    no_auth: bool,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let server = crate::http::Server::bind(address, config, no_auth).await?;
    if let Some(file) = server.token_file() {
        stderr::line(format_args!("Clients need the bearer token in {}", file.display()));
    }
    if !server.address().ip().is_loopback() {
        stderr::warning("tokens cross the network unencrypted, unless a proxy adds TLS");
    }
    stderr::line(format_args!("Serving MCP at http://{}/mcp", server.address()));
    stderr::line(format_args!("The HTTP API is at http://{}/v1", server.address()));
    server.serve(host, stop).await;
    Ok(())
}
