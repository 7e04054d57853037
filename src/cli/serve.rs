//! `toolbay serve`

use std::io::IsTerminal;

use tokio_util::task::AbortOnDropHandle;

use super::args::Serve;
use super::watch::Watch;
use super::{Status, stderr, stop_signal};
use crate::host::Host;
use crate::mcp;
use crate::model::Error;

pub(super) async fn run(args: Serve) -> Result<Status, Error> {
    let stop = stop_signal()?;
    let config = args.source.load()?;
    let host = Host::new(config.clone())?;
    // Watching begins before any server reads its code, so that no edit falls in between.
    let watch = args.watch.then(|| Watch::new(host.clone(), args.source, config)).transpose()?;
    let _watching = watch.map(|watch| AbortOnDropHandle::new(tokio::spawn(watch.run())));
    let _starting = AbortOnDropHandle::new(tokio::spawn(start(host.clone())));

    if std::io::stdin().is_terminal() {
        stderr::line(
            "Speaking MCP on standard input, for a client to run. To try a tool by hand, use `toolbay call`.",
        );
    }
    mcp::stdio::serve(host.session(), stop).await?;
    Ok(Status::Success)
}

async fn start(host: Host) {
    // Each failure is in the log already.
    let _ = host.start().await;
    host.conflicts().iter().for_each(stderr::warning);
}
