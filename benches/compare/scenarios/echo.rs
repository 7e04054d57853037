//! The cost of a call whose tool does nothing.

use std::time::{Duration, Instant};

use super::HANDLERS;
use crate::Result;
use crate::client::Client;
use crate::contenders::{PYTHON, connect_all};
use crate::report::{Row, Unit};
use crate::rounds::{interleave, median};
use crate::workspace::Workspace;

/// Turns are timed, not counted, since contenders differ by orders of magnitude.
const TURN: Duration = Duration::from_millis(500);
const IN_FLIGHT: usize = 64;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for handler in HANDLERS {
        let tool = format!("echo_{handler}");
        let mut clients = connect_all(&PYTHON, workspace, "echo")?;

        let figures = interleave(&mut clients, |client| latency(client, &tool, TURN))?;
        let work = format!("Python echo, {handler}: median latency");
        rows.extend(Row::against(&work, Unit::Seconds, &PYTHON, &figures));

        let figures = interleave(&mut clients, |client| throughput(client, &tool))?;
        let work = format!("Python echo, {handler}: {IN_FLIGHT} in flight");
        rows.extend(Row::against(&work, Unit::CallsPerSecond, &PYTHON, &figures));

        clients.into_iter().try_for_each(Client::close)?;
    }
    Ok(rows)
}

pub(super) fn latency(client: &mut Client, tool: &str, turn: Duration) -> Result<f64> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < turn {
        let sent = Instant::now();
        client.call_echo(tool)?;
        client.reply()?.check_echo()?;
        samples.push(sent.elapsed().as_secs_f64());
    }
    Ok(median(samples))
}

fn throughput(client: &mut Client, tool: &str) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0.0);
    loop {
        while client.in_flight() < IN_FLIGHT && start.elapsed() < TURN {
            client.call_echo(tool)?;
        }
        if client.in_flight() == 0 {
            return Ok(calls / start.elapsed().as_secs_f64());
        }
        client.reply()?.check_echo()?;
        calls += 1.0;
    }
}
