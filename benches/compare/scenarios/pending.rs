//! What a hundred times as many pending calls cost.

use std::time::Instant;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Result;
use crate::http::Api;
use crate::process::Process;
use crate::report::{Row, Unit};
use crate::rounds::{interleave_for, median};
use crate::workspace::Workspace;

const COUNTS: [usize; 2] = [100_000, 1_000];
const FILLERS: usize = 20;
const ROUNDS: usize = 501;

struct Host {
    process: Process,
    address: String,
    state: TempDir,
    /// The open receipts' ids, each with its call's.
    open: Vec<(String, String)>,
}

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let mut hosts = [Host::start(workspace)?, Host::start(workspace)?];
    let (mut rates, mut memory, mut processes) = (Vec::new(), Vec::new(), Vec::new());
    for (host, count) in hosts.iter_mut().zip(COUNTS) {
        let start = Instant::now();
        host.fill(count)?;
        rates.push(count as f64 / start.elapsed().as_secs_f64());
        memory.push(host.process.peak_memory()?);
        processes.push(host.process.children()?);
    }
    let disk = fs::metadata(hosts[0].state.path().join("ledger.sqlite"))?.len();

    let with_clients = |host| -> Result<_> {
        Ok((Host::client(host, "caller")?, Host::client(host, "operator")?, Vec::new()))
    };
    let clients = hosts.iter().map(with_clients).collect::<Result<Vec<_>>>()?;
    let mut field: Vec<_> = hosts.iter_mut().zip(clients).collect();
    let answering = interleave_for(ROUNDS, &mut field, |(host, (caller, operator, finishing))| {
        host.open.push(make_call(caller)?);
        // Ids are random, so this picks from all over the ledger.
        let place = usize::from_str_radix(&host.open[host.open.len() - 1].0[2..12], 16)? % host.open.len();
        let (receipt, call) = host.open.swap_remove(place);
        let start = Instant::now();
        operator.send(&format!("pending/{receipt}"), &json!({ "decision": "approve" }))?;
        let answered = start.elapsed().as_secs_f64();
        let call = caller.send(&format!("sessions/s/calls/{call}?wait=30"), &Value::Null)?;
        finishing.push(start.elapsed().as_secs_f64());
        if call["result"]["content"][0]["text"] == "hello" {
            Ok(answered)
        } else {
            Err(format!("wrong outcome: {call}").into())
        }
    })?;
    let finishing: Vec<_> = field.into_iter().map(|(_, (.., times))| median(times)).collect();
    hosts.into_iter().try_for_each(|host| host.process.stop())?;

    let row = |work: &str, unit, figures: &[f64]| {
        Row::alone(&format!("100,000 pending calls: {work}"), unit, figures[0])
            .beside("1,000 pending", figures[1])
    };
    Ok(vec![
        row("approval until it is on disk", Unit::Seconds, &answering),
        row("approval until the result", Unit::Seconds, &finishing),
        row("host's peak RSS", Unit::Bytes, &memory),
        row("making them, 20 at a time", Unit::CallsPerSecond, &rates),
        Row::alone("100,000 pending calls: child processes", Unit::Calls, processes[0] as f64),
        Row::alone("100,000 pending calls: ledger's size", Unit::Bytes, disk as f64),
    ])
}

impl Host {
    fn start(workspace: &Workspace) -> Result<Host> {
        let state = tempfile::tempdir_in(workspace.path(""))?;
        let mut serve = workspace.toolbay();
        serve.arg("serve").arg(workspace.path("toolbay_sdk/approval.toml"));
        serve.args(["--http", "0", "--state"]).arg(state.path());
        let (process, ..) = Process::spawn(serve)?;
        let address = process.await_log("The HTTP API is at http://")?.trim_end_matches("/v1").to_owned();
        let host = Host { process, address, state, open: Vec::new() };
        host.client("caller")?.send("sessions", &json!({ "id": "s" }))?;
        Ok(host)
    }

    fn client(&self, principal: &str) -> Result<Api> {
        Api::connect(
            &self.address,
            &fs::read_to_string(self.state.path().join(format!("{principal}.token")))?,
        )
    }

    fn fill(&mut self, count: usize) -> Result<()> {
        let clients = (0..FILLERS).map(|_| self.client("caller")).collect::<Result<Vec<_>>>()?;
        let fill = |mut client| -> std::result::Result<Vec<_>, String> {
            (0..count / FILLERS).map(|_| make_call(&mut client).map_err(|error| error.to_string())).collect()
        };
        thread::scope(|scope| {
            let fillers: Vec<_> =
                clients.into_iter().map(|client| scope.spawn(move || fill(client))).collect();
            for filler in fillers {
                self.open.extend(filler.join().map_err(|_| "a client panicked")??);
            }
            Ok(())
        })
    }
}

fn make_call(caller: &mut Api) -> Result<(String, String)> {
    let call =
        caller.send("sessions/s/calls", &json!({ "name": "echo_sync", "arguments": { "text": "hello" } }))?;
    let ids = call["pending"]["id"].as_str().zip(call["id"].as_str());
    Ok(ids
        .map(|(receipt, call)| (receipt.to_owned(), call.to_owned()))
        .ok_or_else(|| format!("not pending: {call}"))?)
}
