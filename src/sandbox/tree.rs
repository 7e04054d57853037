//! A tool's processes as the host sees them in /proc: who belongs, how many, and how large.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::task::spawn_blocking;

use super::Denials;
use crate::model::limits::Size;

const MEMORY_CHECK: Duration = Duration::from_millis(50);
/// Finding new processes means reading all of /proc, so it is done less often.
const CHECKS_PER_SEARCH: u32 = 4;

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

    pub(super) async fn count(self) -> usize {
        spawn_blocking(move || self.members().len()).await.unwrap_or(usize::MAX)
    }

    /// Kills the tool, and with it the tree, once all of it holds more than `limit`.
    pub(super) async fn enforce_memory(self, limit: u64, tool: u32, denials: Arc<Denials>) {
        while let Ok(members) = spawn_blocking(move || self.members()).await {
            for _ in 0..CHECKS_PER_SEARCH {
                tokio::time::sleep(MEMORY_CHECK).await;
                // Pages that forked processes share count for each in the quick sum, so the exact one confirms it.
                let total =
                    |file, keys| members.iter().map(|pid| memory(*pid, file, keys)).sum::<Option<u64>>();
                let quick = members
                    .iter()
                    .filter_map(|pid| memory(*pid, "status", ["RssAnon:", "RssShmem:"]))
                    .sum::<u64>();
                if quick > limit
                    && total("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).unwrap_or(quick) > limit
                    && self.holds(tool.cast_signed())
                {
                    denials.record(format!("the sandbox killed it for using more than its limit of {}; to allow more, raise `memory` in its `sandbox`", Size(limit)));
                    let _ = kill(Pid::from_raw(tool.cast_signed()), Signal::SIGKILL);
                    return;
                }
            }
        }
    }

    fn members(self) -> Vec<u32> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for pid in fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        {
            if let Some(parent) = parent_of(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let (mut found, mut next) = (vec![self.launcher], 0);
        while let Some(pid) = found.get(next) {
            found.extend(children.remove(pid).unwrap_or_default());
            next += 1;
        }
        found.split_off(found.len().min(1 + self.supervisors))
    }
}

fn memory(pid: u32, file: &str, keys: [&str; 2]) -> Option<u64> {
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
