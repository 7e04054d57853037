//! Whether a call costs more when the host has more of something.

use serde_json::json;

use super::{echo, http};
use crate::Result;
use crate::client::Client;
use crate::contenders::TOOLBAY_RUST;
use crate::http::McpServer;
use crate::report::{Row, Unit, grouped};
use crate::rounds::{TURN, interleave, median_time};
use crate::workspace::Workspace;

/// Flat, to within this much.
const FLAT: f64 = 0.9;

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let counts = [10, 100, 1000];
    let start = |count| McpServer::start(http::over_http((TOOLBAY_RUST.command)(workspace, "")?), count);
    let mut servers = counts.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    let rates = interleave(&mut servers, |server| http::throughput(server, "echo"))?;
    servers.into_iter().try_for_each(McpServer::stop)?;
    let mut rows = compare(
        "session",
        &counts,
        &format!("each in turn: {} connections", http::CONNECTIONS),
        Unit::CallsPerSecond,
        &rates,
    );

    rows.extend(on_stdio(workspace, "tool", &[100, 1000, 10_000], |count| (1, count), Calls::ToEachInTurn)?);
    rows.extend(on_stdio(workspace, "server", &[1, 100], |count| (count, 1), Calls::ToEachInTurn)?);
    rows.extend(on_stdio(workspace, "server", &[1, 100], |count| (count, 1), Calls::ToOne)?);
    Ok(rows)
}

#[derive(Clone, Copy, PartialEq)]
enum Calls {
    ToEachInTurn,
    /// After one to each, so that all are running.
    ToOne,
}

/// `shape` gives the number of servers, and of tools on each.
fn on_stdio(
    workspace: &Workspace,
    thing: &str,
    counts: &[usize],
    shape: fn(usize) -> (usize, usize),
    calls: Calls,
) -> Result<Vec<Row>> {
    let mut hosts = Vec::new();
    for (servers, tools) in counts.iter().copied().map(shape) {
        let run = json!([workspace.rust_tool("on_toolbay")?, tools.to_string()]);
        let config: String =
            (0..servers).map(|server| format!("[servers.s{server}]\nrun = {run}\n")).collect();
        let mut client =
            Client::connect(workspace.serve(workspace.write(&format!("{servers}x{tools}.toml"), &config)?))?;
        let mut names: Vec<_> =
            (0..servers * tools).map(|n| format!("s{}__echo_{}", n / tools, n % tools)).collect();
        for name in &names {
            client.call_echo(name)?;
            client.reply()?.check_echo()?;
        }
        names.truncate(if calls == Calls::ToOne { 1 } else { names.len() });
        hosts.push((client, names.into_iter().cycle()));
    }
    let times = interleave(&mut hosts, |(client, names)| {
        median_time(TURN, || {
            client.call_echo(&names.next().unwrap_or_default())?;
            client.reply()?.check_echo()
        })
    })?;
    let rates = interleave(&mut hosts, |(client, names)| {
        echo::throughput(client, |client| client.call_echo(&names.next().unwrap_or_default()))
    })?;
    hosts.into_iter().try_for_each(|(client, _)| client.close())?;
    let used = if calls == Calls::ToOne { "one in use" } else { "each in turn" };
    let mut rows = compare(thing, counts, &format!("{used}: median latency"), Unit::Seconds, &times);
    rows.extend(compare(
        thing,
        counts,
        &format!("{used}: {} in flight", echo::IN_FLIGHT),
        Unit::CallsPerSecond,
        &rates,
    ));
    Ok(rows)
}

/// Each count beside the first.
fn compare(thing: &str, counts: &[usize], measure: &str, unit: Unit, figures: &[f64]) -> Vec<Row> {
    let amount =
        |count: usize| format!("{} {thing}{}", grouped(count as f64), if count == 1 { "" } else { "s" });
    let row = |(&count, &figure)| {
        Row::alone(&format!("{}, {measure}", amount(count)), unit, figure)
            .beside(&amount(counts[0]), figures[0])
            .aiming_at(FLAT)
    };
    counts.iter().zip(figures).skip(1).map(row).collect()
}
