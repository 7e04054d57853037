//! Finds a process's descendants, and waits for them to die.

use std::fs;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::PATIENCE;

pub(crate) struct Watched {
    pub(crate) pid: u32,
    pub(crate) command: String,
    handle: OwnedFd,
}

impl Watched {
    pub(crate) fn new(pid: u32) -> Option<Watched> {
        // SAFETY: `pidfd_open` takes no pointers.
        let fd = i32::try_from(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })
            .ok()
            .filter(|fd| *fd >= 0)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let handle = unsafe { OwnedFd::from_raw_fd(fd) };
        Some(Watched { pid, command: command_of(pid), handle })
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.dies_within(PollTimeout::ZERO)
    }

    pub(crate) fn wait(&self) {
        assert!(self.dies_within(PATIENCE.try_into().unwrap()), "`{}` is still running", self.command);
    }

    fn dies_within(&self, timeout: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.handle.as_fd(), PollFlags::POLLIN)], timeout).unwrap() == 1
    }
}

fn command_of(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).replace('\0', " ")
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// The process whose command line holds `marker`, then its outermost launcher and that one's other descendants.
pub(crate) fn tree_around(marker: &str) -> Vec<Watched> {
    let all: Vec<u32> = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    let lineage = |pid: u32| std::iter::successors(Some(pid), |&pid| parent_of(pid));
    let marked = *all.iter().find(|&&pid| command_of(pid).contains(marker)).expect("no marked process");
    let launcher = lineage(marked)
        .filter(|&pid| command_of(pid).starts_with("toolbay-launcher"))
        .last()
        .expect("no launcher");
    let others = all
        .iter()
        .copied()
        .filter(|&pid| pid != marked && pid != launcher && lineage(pid).any(|above| above == launcher));
    [marked, launcher].into_iter().chain(others).filter_map(Watched::new).collect()
}
