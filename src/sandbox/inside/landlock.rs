//! Landlock: which files the tool may open, on both tiers.

use std::fs::File;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::errno::Errno;
use nix::libc;

use super::{open_exactly, step};
use crate::sandbox::files::Access;
use crate::sandbox::{Jail, SandboxTier};

/// Later versions add only rights that seccomp and the broker decide on every kernel.
const NEWEST_USED: i32 = 6;
/// Facts about the machine that runtimes read. The rest of /proc would show other processes.
const MACHINE_FACTS: [&str; 9] = [
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/loadavg",
    "/proc/uptime",
    "/proc/version",
    "/proc/filesystems",
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/kernel/osrelease",
];

pub(in crate::sandbox) fn abi() -> i32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and opens nothing.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0_usize, VERSION) };
    i32::try_from(version).unwrap_or(0).max(0)
}

pub(super) fn restrict(jail: &Jail) -> Result<(), String> {
    let abi = ABI::from(jail.abi.min(NEWEST_USED));
    let refused = |error: landlock::RulesetError| format!("Landlock refused the rules: {error}");
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))
        .map_err(refused)?;
    if jail.abi >= 4 && !jail.has_host_network {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi)).map_err(refused)?;
    }
    if jail.abi >= 6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket).map_err(refused)?;
    }
    let mut ruleset = ruleset.create().map_err(refused)?;

    let own_proc = format!("/proc/{}", std::process::id());
    let extras: Vec<(&str, Access)> = match jail.tier {
        SandboxTier::Full => {
            vec![("/proc", Access::Read), ("/tmp", Access::Write), ("/dev/shm", Access::Write)]
        }
        SandboxTier::Basic => {
            MACHINE_FACTS.into_iter().chain([own_proc.as_str()]).map(|path| (path, Access::Read)).collect()
        }
    };
    let entries = jail.layout.entries.iter().map(|(path, access)| (&**path, *access));
    for (path, access) in entries.chain(extras.iter().map(|(path, access)| (Path::new(path), *access))) {
        let file = match open_exactly(path) {
            _ if access == Access::Masked => continue,
            // Deleted since the host looked, or never there. Either way there is nothing to allow.
            Err(Errno::ENOENT | Errno::EACCES) => continue,
            opened => File::from(step(format_args!("open {}", path.display()), opened)?),
        };
        let kind = step("inspect a granted file", file.metadata())?.file_type();
        let rights = rights(access, abi, kind.is_dir(), kind.is_char_device());
        ruleset = ruleset.add_rule(PathBeneath::new(file, rights)).map_err(refused)?;
    }
    match ruleset.restrict_self().map_err(refused)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err("Landlock does not enforce all of the rules".to_owned()),
    }
}

fn rights(access: Access, abi: ABI, is_folder: bool, is_device: bool) -> BitFlags<AccessFs> {
    let rights = match access {
        Access::Write if is_device => AccessFs::from_all(abi),
        Access::Write => {
            AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev)
        }
        Access::List | Access::Show if is_folder => AccessFs::ReadDir.into(),
        _ => AccessFs::from_read(abi),
    };
    if is_folder { rights } else { rights & AccessFs::from_file(abi) }
}
