//! A tool's processes as the host sees them in /proc: who belongs, how many, and how large.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::Denials;
use crate::model::limits::Size;

const CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) memory: Option<u64>,
    pub(super) processes: Option<u32>,
}

impl Limits {
    /// What is too much and how to allow it, as the rest of a sentence.
    fn exceeded_by(self, members: &[u32]) -> Option<String> {
        if let Some(limit) = self.processes.filter(|limit| members.len() > *limit as usize) {
            return Some(format!(
                "running more than its limit of {limit} processes; to allow more, raise --max-processes or sandbox.processes"
            ));
        }
        let limit = self.memory?;
        // Pages that forked processes share count for each in the quick sum, so the exact one confirms it.
        let quick = |pid: &u32| memory(*pid, "status", ["RssAnon:", "RssShmem:"]);
        let exact =
            |pid: &u32| memory(*pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).or_else(|| quick(pid));
        let is_over = members.iter().filter_map(quick).sum::<u64>() > limit
            && members.iter().filter_map(exact).sum::<u64>() > limit;
        is_over.then(|| {
            format!(
                "using more than its limit of {}; to allow more, raise --max-memory or sandbox.memory",
                Size(limit)
            )
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub(super) launcher: u32,
    /// Processes of our own below the launcher.
    pub(super) supervisors: usize,
}

impl Tree {
    /// Whether a signal's target, as `kill` takes it, lies within the tree.
    pub(super) fn holds(self, target: i32) -> bool {
        let parent = |pid: &u32| parent_of(*pid).filter(|parent| *parent != 0);
        // A group is named after the process that founded it, and cannot span sessions. 0 is the caller's own.
        target == 0
            || (target != -1
                && std::iter::successors(parent(&target.unsigned_abs()), parent)
                    .take(4096)
                    .any(|above| above == self.launcher))
    }

    /// Kills the tool, and with it the tree, once that is over a limit.
    ///
    /// Forks are not referred to us to be counted, since a signal during the wait would make them fail.
    pub(super) async fn enforce(self, limits: Limits, tool: u32, denials: Arc<Denials>) {
        let (mut members, mut newest) = (Vec::new(), None);
        let excess = loop {
            tokio::time::sleep(CHECK).await;
            // Finding the members means reading all of /proc, which is needless if no process has been born.
            let last_pid = fs::read_to_string("/proc/loadavg")
                .ok()
                .and_then(|load| Some(load.split(' ').next_back()?.to_owned()));
            if std::mem::replace(&mut newest, last_pid) != newest || newest.is_none() {
                members = spawn_blocking(move || self.members()).await.unwrap_or_default();
            }
            if let Some(excess) = limits.exceeded_by(&members) {
                break excess;
            }
        };
        if self.holds(tool.cast_signed()) {
            denials.record(format!("the sandbox killed it for {excess}"));
            let _ = kill(Pid::from_raw(tool.cast_signed()), Signal::SIGKILL);
        }
    }

    fn members(self) -> Vec<u32> {
        let mut found = with_descendants(vec![self.launcher], &mut children());
        found.split_off(found.len().min(1 + self.supervisors))
    }
}

/// By parent, for the whole machine.
fn children() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    let entries = fs::read_dir("/proc").into_iter().flatten();
    for pid in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn with_descendants(mut found: Vec<u32>, children: &mut HashMap<u32, Vec<u32>>) -> Vec<u32> {
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// In bytes, for each group of processes. It blocks.
pub(crate) fn resident_with_descendants(groups: &[Vec<u32>]) -> Vec<u64> {
    let mut children = children();
    groups
        .iter()
        .map(|pids| with_descendants(pids.clone(), &mut children).into_iter().map(resident).sum())
        .collect()
}

pub(crate) fn resident(pid: u32) -> u64 {
    memory(pid, "status", ["VmRSS:"]).unwrap_or(0)
}

fn memory<const N: usize>(pid: u32, file: &str, keys: [&str; N]) -> Option<u64> {
    let text = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let kibibytes = |key: &str| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    keys.into_iter().map(|key| Some(kibibytes(key)? * 1024)).sum()
}

/// The parent of a process.
pub(crate) fn parent_of(pid: u32) -> Option<u32> {
    // "pid (name) state parent ...", where the name may hold any byte.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    std::str::from_utf8(after_name.split(|&byte| byte == b' ').nth(2)?).ok()?.parse().ok()
}
