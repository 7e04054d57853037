//! What the figures were measured on.

use std::process::Command;
use std::{fs, thread};

use crate::Result;
use crate::workspace::Workspace;

const VERSIONS: &str = "import importlib.metadata as m, platform as p
print(f'Python {p.python_version()}, mcp', m.version('mcp') + ', fastmcp', m.version('fastmcp'))";

pub(crate) fn describe(workspace: &Workspace) -> Result<String> {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = thread::available_parallelism()?;
    let memory = field("/proc/meminfo", "MemTotal").ok_or("/proc/meminfo has no MemTotal")?;
    let memory = memory.trim_end_matches(" kB").parse::<f64>()? / (1024.0 * 1024.0);
    let (kernel, load) = (first_word("/proc/sys/kernel/osrelease")?, first_word("/proc/loadavg")?);
    let python = String::from_utf8(workspace.python().args(["-c", VERSIONS]).output()?.stdout)?;
    let node = Command::new("node").arg("--version").output().map_or(b"missing".to_vec(), |node| node.stdout);
    Ok(format!(
        "{cores} × {processor}, {memory:.1} GiB, Linux {kernel}; load average {load} at the start.\n\
         toolbay {}, {}, Node {}.",
        env!("CARGO_PKG_VERSION"),
        python.trim(),
        String::from_utf8(node)?.trim(),
    ))
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
}

fn first_word(file: &str) -> Result<String> {
    Ok(fs::read_to_string(file)?.split_whitespace().take(1).collect())
}
