//! Echo over Streamable HTTP.

use std::process::Command;
use std::time::Instant;

use crate::Result;
use crate::contenders::{PYTHON, TYPESCRIPT, with};
use crate::http::McpServer;
use crate::report::{Row, Unit};
use crate::rounds::{TURN, interleave, median_time};
use crate::workspace::Workspace;

pub(super) const CONNECTIONS: usize = 16;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (language, field, tool) in [("Python", PYTHON, "echo_async"), ("TypeScript", TYPESCRIPT, "echo")] {
        let [ours, theirs] = field.map(|contender| (contender.command)(workspace, "echo"));
        let mut servers =
            [McpServer::start(over_http(ours?), 1)?, McpServer::start(with(theirs?, "http"), 1)?];
        let times = interleave(&mut servers, |server| latency(server, tool))?;
        let rates = interleave(&mut servers, |server| throughput(server, tool))?;
        servers.into_iter().try_for_each(McpServer::stop)?;
        let work = format!("{language} echo over HTTP");
        rows.push(Row::against(&format!("{work}: median latency"), Unit::Seconds, &field, &times));
        rows.push(Row::against(
            &format!("{work}: {CONNECTIONS} connections"),
            Unit::CallsPerSecond,
            &field,
            &rates,
        ));
    }
    Ok(rows)
}

pub(super) fn over_http(mut serve: Command) -> Command {
    serve.args(["--http", "0", "--no-auth"]);
    serve
}

fn latency(server: &mut McpServer, tool: &str) -> Result<f64> {
    let mut connection = server.connect()?;
    median_time(TURN, || {
        let id = server.send_echo(&mut connection, tool)?;
        McpServer::check_echo(&mut connection, id)
    })
}

pub(super) fn throughput(server: &mut McpServer, tool: &str) -> Result<f64> {
    let (start, mut calls, mut open) = (Instant::now(), 0.0, Vec::new());
    for _ in 0..CONNECTIONS {
        let mut connection = server.connect()?;
        open.push((server.send_echo(&mut connection, tool)?, connection));
    }
    let mut is_last_pass = false;
    while !is_last_pass {
        is_last_pass = start.elapsed() > TURN;
        for (id, connection) in &mut open {
            McpServer::check_echo(connection, *id)?;
            calls += 1.0;
            if !is_last_pass {
                *id = server.send_echo(connection, tool)?;
            }
        }
    }
    Ok(calls / start.elapsed().as_secs_f64())
}
