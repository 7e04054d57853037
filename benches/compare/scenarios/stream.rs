//! A result far larger than the host may hold.

use std::io::BufRead;
use std::time::Instant;

use crate::Result;
use crate::contenders::TOOLBAY_PYTHON;
use crate::pattern::{BLOCK, Pattern};
use crate::process::Process;
use crate::report::{Row, Unit};
use crate::rounds::{median, worst};
use crate::workspace::Workspace;

const BLOCKS: usize = (1 << 30) / BLOCK;
const WARM_UP_BLOCKS: usize = BLOCKS / 64;
const ROUNDS: usize = 3;

struct Transfer {
    bytes_per_second: f64,
    peak_memory: f64,
    /// The latency of each small call sent meanwhile.
    small_calls: Vec<f64>,
}

pub(super) fn run(workspace: &Workspace) -> Result<Vec<Row>> {
    let rounds = |transfer: fn(&Workspace, usize) -> Result<Transfer>| {
        transfer(workspace, WARM_UP_BLOCKS)?;
        (0..ROUNDS).map(|_| transfer(workspace, BLOCKS)).collect::<Result<Vec<_>>>()
    };
    let (text, binary) = (rounds(text_through_serve)?, rounds(binary_through_call)?);
    let rate = |rounds: &[Transfer]| median(rounds.iter().map(|round| round.bytes_per_second));
    let memory = |rounds: &[Transfer]| worst(rounds.iter().map(|round| round.peak_memory));
    let small_calls = || text.iter().flat_map(|round| round.small_calls.iter().copied());
    // The last small call of a round is answered after the stream.
    let completed = median(text.iter().map(|round| round.small_calls.len() as f64 - 1.0));
    Ok(vec![
        Row::alone("1 GiB of text through `serve`: throughput", Unit::BytesPerSecond, rate(&text)),
        Row::alone("1 GiB of text through `serve`: host's peak RSS", Unit::Bytes, memory(&text)),
        Row::alone("Small calls meanwhile: completed", Unit::Calls, completed),
        Row::alone("Small calls meanwhile: median latency", Unit::Seconds, median(small_calls())),
        Row::alone("Small calls meanwhile: worst latency", Unit::Seconds, worst(small_calls())),
        Row::alone("1 GiB of bytes through `call`: throughput", Unit::BytesPerSecond, rate(&binary)),
        Row::alone("1 GiB of bytes through `call`: host's peak RSS", Unit::Bytes, memory(&binary)),
    ])
}

fn text_through_serve(workspace: &Workspace, blocks: usize) -> Result<Transfer> {
    let pattern = Pattern::text();
    let mut client = TOOLBAY_PYTHON.connect(workspace, "stream")?;
    client.call_echo("echo")?;
    client.reply()?.check_echo()?;

    let start = Instant::now();
    let large = client.call("text", format_args!(r#"{{"blocks":{blocks}}}"#))?;
    let (mut elapsed, mut small_calls) = (None, Vec::new());
    while elapsed.is_none() {
        let sent = Instant::now();
        client.call_echo("echo")?;
        let mut reply = client.reply_or_drain(|text| {
            pattern.check(text, 0..blocks)?;
            elapsed = Some(start.elapsed());
            Ok(())
        })?;
        if elapsed.is_some() {
            if reply.id != large || !reply.text.is_empty() {
                return Err("the stream has the wrong id, or text past its end".into());
            }
            reply = client.reply()?;
        }
        reply.check_echo()?;
        small_calls.push(sent.elapsed().as_secs_f64());
    }
    let bytes_per_second = (blocks * BLOCK) as f64 / elapsed.expect("the loop ended").as_secs_f64();
    let peak_memory = client.process.peak_memory()?;
    client.close()?;
    Ok(Transfer { bytes_per_second, peak_memory, small_calls })
}

fn binary_through_call(workspace: &Workspace, blocks: usize) -> Result<Transfer> {
    let pattern = Pattern::binary();
    let mut command = workspace.toolbay();
    command.arg("call").arg(workspace.path("toolbay_sdk/stream.py"));
    command.args(["binary", &format!("blocks={blocks}")]);

    let start = Instant::now();
    let (process, _, mut output) = Process::spawn(command)?;
    // VmHWM vanishes with the process, which cannot exit while more is left than a pipe holds.
    let almost = blocks - 32;
    pattern.check(&mut output, 0..almost)?;
    let peak_memory = process.peak_memory()?;
    pattern.check(&mut output, almost..blocks)?;
    let bytes_per_second = (blocks * BLOCK) as f64 / start.elapsed().as_secs_f64();
    if !output.fill_buf()?.is_empty() {
        return Err("the stream has bytes past its end".into());
    }
    process.finish()?;
    Ok(Transfer { bytes_per_second, peak_memory, small_calls: Vec::new() })
}
