//! Whether calls that wait do so together, in one process.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::Result;
use crate::client::Client;
use crate::contenders::{PYTHON, connect_all};
use crate::report::{Row, Unit};
use crate::rounds::interleave;
use crate::workspace::Workspace;

const CALLS: usize = 50;
const SLEEP: Duration = Duration::from_millis(100);

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut clients = connect_all(&PYTHON, workspace, "sleep")?;
    for handler in ["sync", "async"] {
        let figures = interleave(&mut clients, |client| wall_time(client, &format!("sleep_{handler}")))?;
        let work = format!("{CALLS} calls that sleep {} ms, {handler}: wall time", SLEEP.as_millis());
        rows.push(Row::against(&work, Unit::Seconds, &PYTHON, &figures));
    }
    clients.into_iter().try_for_each(Client::close)?;
    Ok(rows)
}

fn wall_time(client: &mut Client, tool: &str) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..CALLS {
        client.call(tool, format_args!(r#"{{"seconds":{}}}"#, SLEEP.as_secs_f64()))?;
    }
    let processes = (0..CALLS).map(|_| Ok(client.reply()?.text)).collect::<Result<HashSet<String>>>()?;
    if processes.len() != 1 {
        return Err(format!("the calls ran in {} processes", processes.len()).into());
    }
    Ok(start.elapsed().as_secs_f64())
}
