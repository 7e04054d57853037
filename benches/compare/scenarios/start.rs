//! From launching a server to holding its first result.

use std::time::Instant;

use crate::Result;
use crate::contenders::PYTHON;
use crate::report::{Row, Unit};
use crate::rounds::interleave;
use crate::workspace::Workspace;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut field = PYTHON;
    let figures = interleave(&mut field, |contender| {
        let start = Instant::now();
        let mut client = contender.connect(workspace, "echo")?;
        client.call_echo("echo_sync")?;
        client.reply()?.check_echo()?;
        let elapsed = start.elapsed();
        client.close()?;
        Ok(elapsed.as_secs_f64())
    })?;
    Ok(Row::against("Launch to first Python result", Unit::Seconds, &field, &figures))
}
