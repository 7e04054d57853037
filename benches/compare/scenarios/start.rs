//! From launching a server to holding its first result.

use std::time::Instant;

use crate::Result;
use crate::client::Client;
use crate::contenders::PYTHON;
use crate::report::{Row, Unit};
use crate::rounds::interleave;
use crate::workspace::Workspace;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut field = PYTHON;
    let figures = interleave(&mut field, |contender| first_result(|| contender.connect(workspace, "echo")))?;
    Ok(vec![Row::against("Launch to first Python result", Unit::Seconds, &field, &figures).aiming_at(12.0)])
}

pub(super) fn first_result(launch: impl FnOnce() -> Result<Client>) -> Result<f64> {
    let start = Instant::now();
    let mut client = launch()?;
    client.call_echo("echo_sync")?;
    client.reply()?.check_echo()?;
    let elapsed = start.elapsed();
    client.close()?;
    Ok(elapsed.as_secs_f64())
}
