//! The launcher's side of the sandbox. Everything here runs in a process with one thread.

mod landlock;
mod namespaces;
mod seccomp;

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

pub(super) use self::landlock::abi as landlock_abi;
pub(crate) use self::namespaces::{Setback, enter_namespaces, keep_masks, watches_masks};
use super::{Jail, SandboxTier};
use crate::model::limits::MIB;

/// Threads' stacks count as data though they are hardly touched. The host's own count has no such margin.
const STACK_ALLOWANCE: u64 = 64 * MIB as u64;

/// The kernel's limit counts threads too, so it only stops a runaway between two of the host's checks.
const THREAD_ALLOWANCE: u64 = 1024;

/// Names the step that failed.
fn step<T, E: Into<io::Error>>(what: impl std::fmt::Display, result: Result<T, E>) -> Result<T, String> {
    result.map_err(|error| format!("cannot {what}: {}", error.into()))
}

/// Confines this process for good, just before it becomes the tool. Then tells the host its pid over `to_host`,
/// along with the descriptor on which its calls are referred.
pub(crate) fn confine(jail: &Jail, to_host: &OwnedFd) -> Result<(), String> {
    step("forbid core dumps", setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
    if let Some(memory) = jail.limits.memory {
        let (_, most) = step("read the memory limit", getrlimit(Resource::RLIMIT_DATA))?;
        let limit = memory.saturating_add(STACK_ALLOWANCE).min(most);
        step("limit memory", setrlimit(Resource::RLIMIT_DATA, limit, limit))?;
    }
    // Outside a user namespace this would count all of the user's processes.
    if let Some(processes) = jail.limits.processes.filter(|_| jail.tier == SandboxTier::Full) {
        let (_, most) = step("read the process limit", getrlimit(Resource::RLIMIT_NPROC))?;
        let limit = (u64::from(processes) + THREAD_ALLOWANCE).min(most);
        step("limit processes", setrlimit(Resource::RLIMIT_NPROC, limit, limit))?;
    }
    step("forbid new privileges", prctl::set_no_new_privs())?;
    landlock::restrict(jail)?;
    step("drop capabilities", drop_capabilities())?;
    let listener = seccomp::install(jail)?;

    let descriptors: Vec<_> = listener.iter().map(AsRawFd::as_raw_fd).collect();
    let rights: Vec<_> = listener.iter().map(|_| ControlMessage::ScmRights(&descriptors)).collect();
    step(
        "reach the host",
        sendmsg::<()>(to_host.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None),
    )
    .map(drop)
}

/// With no new privileges allowed, even root's `exec` does not bring them back.
fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    let (header, none) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: version 3 reads a header of two words, and two sets of three words.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), none.as_ptr()) }).map(drop)
}

/// Removes the tool's temporary folder, once nothing of the tool is left.
pub(crate) fn clean_up(jail: &Jail) {
    if let Some(scratch) = &jail.layout.scratch {
        let _ = std::fs::remove_dir_all(&**scratch);
    }
}

/// Opens a canonical path as a handle, refusing any link that was put in its way since it was resolved.
pub(super) fn open_exactly(path: &std::path::Path) -> nix::Result<OwnedFd> {
    use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
    openat2(
        AT_FDCWD,
        path,
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    )
}
