//! The cost of a call whose tool does nothing, or next to nothing.

use std::time::{Duration, Instant};

use crate::Result;
use crate::client::Client;
use crate::contenders::*;
use crate::report::{Row, Unit};
use crate::rounds::{TURN, interleave, median_time};
use crate::workspace::Workspace;

pub(super) const IN_FLIGHT: usize = 64;

pub(super) fn python(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (handler, target) in [("sync", 12.0), ("async", 8.0)] {
        let (work, tool) = (format!("Python echo, {handler}"), format!("echo_{handler}"));
        let [latency, throughput] = compare(workspace, &PYTHON, &work, &tool)?;
        rows.extend([latency.aiming_at(target), throughput.aiming_at(40.0)]);
    }
    Ok(rows)
}

pub(super) fn typescript(workspace: &Workspace) -> Result<Vec<Row>> {
    let [latency, throughput] = compare(workspace, &TYPESCRIPT, "TypeScript echo", "echo")?;
    Ok(vec![latency, throughput.aiming_at(2.0)])
}

pub(super) fn rust(workspace: &Workspace) -> Result<Vec<Row>> {
    let [latency, throughput] = compare(workspace, &[TOOLBAY_RUST, RMCP], "Rust echo", "echo")?;
    let [on_pipes, most] = compare(workspace, &[TOOLBAY_RUST, RMCP_ON_PIPES], "Rust echo", "echo")?;
    Ok(vec![latency.aiming_at(1.0), on_pipes, throughput, most.aiming_at(2.0)])
}

pub(super) fn blocking(workspace: &Workspace) -> Result<Vec<Row>> {
    let field = [TOOLBAY_PYTHON, PLAIN_POOL];
    let row = |millis: f64| {
        let (mut clients, seconds) = (connect_all(&field, workspace, "block")?, millis / 1e3);
        let call =
            |client: &mut Client| client.call_echo_with("block", format_args!(r#","seconds":{seconds}"#));
        let figures = interleave(&mut clients, |client| throughput(client, call))?;
        clients.into_iter().try_for_each(Client::close)?;
        let work = format!("Python handler that blocks {millis} ms: {IN_FLIGHT} in flight");
        Ok(Row::against(&work, Unit::CallsPerSecond, &field, &figures).aiming_at(0.9))
    };
    [0.5, 20.0].into_iter().map(row).collect()
}

/// The rows for latency and for throughput.
fn compare(workspace: &Workspace, field: &[Contender; 2], work: &str, tool: &str) -> Result<[Row; 2]> {
    let mut clients = connect_all(field, workspace, "echo")?;
    let times = interleave(&mut clients, |client| latency(client, tool, TURN))?;
    let rates = interleave(&mut clients, |client| throughput(client, |client| client.call_echo(tool)))?;
    clients.into_iter().try_for_each(Client::close)?;
    Ok([
        Row::against(&format!("{work}: median latency"), Unit::Seconds, field, &times),
        Row::against(&format!("{work}: {IN_FLIGHT} in flight"), Unit::CallsPerSecond, field, &rates),
    ])
}

pub(super) fn latency(client: &mut Client, tool: &str, turn: Duration) -> Result<f64> {
    median_time(turn, || {
        client.call_echo(tool)?;
        client.reply()?.check_echo()
    })
}

pub(super) fn throughput(
    client: &mut Client,
    mut call: impl FnMut(&mut Client) -> Result<u64>,
) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0.0);
    loop {
        while client.in_flight() < IN_FLIGHT && start.elapsed() < TURN {
            call(client)?;
        }
        if client.in_flight() == 0 {
            return Ok(calls / start.elapsed().as_secs_f64());
        }
        client.reply()?.check_echo()?;
        calls += 1.0;
    }
}
