//! The full tier: new user, mount, PID, IPC and network namespaces, and a root that holds only what is granted.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, chdir, fork, getegid, geteuid, pivot_root};

use super::{open_exactly, step};
use crate::sandbox::Jail;
use crate::sandbox::files::Access;

/// Any folder that exists will do: what is granted has been taken hold of before it is covered.
const STAGE: &str = "/tmp";
/// What /tmp and /dev/shm may each hold, where there is no memory limit.
const DEFAULT_TMPFS_BYTES: u64 = 4 << 30;
const NO_PATH: Option<&str> = None;

pub(crate) enum Setback {
    /// No tool could have this tier here, so the next one is worth trying.
    Unsupported(String),
    /// This policy could not be built.
    Failed(String),
}

impl From<String> for Setback {
    fn from(why: String) -> Setback {
        Setback::Unsupported(why)
    }
}

/// Returns the new PID 1 to its parent, and `None` in that process itself, which now has the tool's view.
pub(crate) fn enter_namespaces(jail: &Jail) -> Result<Option<Pid>, Setback> {
    let (user, group) = (geteuid(), getegid());
    let mut kinds = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC;
    kinds.set(CloneFlags::CLONE_NEWNET, !jail.has_host_network);
    step("create namespaces", unshare(kinds))?;
    step("give up other groups", fs::write("/proc/self/setgroups", "deny"))?;
    step("map the user", fs::write("/proc/self/uid_map", format!("{user} {user} 1")))?;
    step("map the group", fs::write("/proc/self/gid_map", format!("{group} {group} 1")))?;

    // SAFETY: the launcher has one thread, so the child holds no other thread's lock.
    if let ForkResult::Parent { child } = step("start the namespace's first process", unsafe { fork() })? {
        return Ok(Some(child));
    }
    step("tie the namespace to the launcher", prctl::set_pdeathsig(Signal::SIGKILL))?;
    build_root(jail)?;
    // It keeps its capabilities and the control socket, so the tool must not get into it through /proc.
    step("protect the launcher", prctl::set_dumpable(false))?;
    Ok(None)
}

fn build_root(jail: &Jail) -> Result<(), Setback> {
    step(
        "stop mounts from spreading",
        mount(NO_PATH, "/", NO_PATH, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NO_PATH),
    )?;
    let entries = &jail.layout.entries;
    let mut trees = Vec::new();
    for (path, access) in entries {
        trees.push(match open_exactly(path).and_then(|source| clone_tree(&source, *access)) {
            Err(Errno::ENOENT | Errno::EACCES) => None,
            tree => {
                Some(step(format_args!("take hold of {}", path.display()), tree).map_err(Setback::Failed)?)
            }
        });
    }

    tmpfs(Path::new(STAGE), "mode=755")?;
    let mut mounts: Vec<(&Path, Mount)> = entries
        .iter()
        .zip(trees)
        .filter_map(|((path, access), tree)| Some((&**path, Mount::Entry(*access, tree?))))
        .collect();
    let is_granted = |path: &str| {
        entries.iter().any(|(granted, access)| **granted == *Path::new(path) && *access >= Access::Show)
    };
    mounts.extend(
        ["/tmp", "/dev/shm"]
            .into_iter()
            .filter(|path| !is_granted(path))
            .map(|path| (Path::new(path), Mount::Scratch)),
    );
    mounts.retain(|(path, _)| !path.starts_with("/proc"));
    mounts.push((Path::new("/proc"), Mount::Proc));
    mounts.sort_by_key(|(path, _)| *path);

    let size = format!("mode=1777,size={}", jail.limits.memory.unwrap_or(DEFAULT_TMPFS_BYTES));
    let mut writable: Vec<&Path> = Vec::new();
    let mut mounted: Vec<(&Path, bool)> = Vec::new();
    for (path, kind) in mounts {
        let target = staged(path);
        let is_folder = match &kind {
            Mount::Entry(_, tree) => step("inspect a granted file", tree.metadata())?.is_dir(),
            _ => true,
        };
        // Where a tool can write, it could turn the path into one that leads outside.
        if !mounted
            .iter()
            .rfind(|(above, _)| path.starts_with(above))
            .is_some_and(|&(_, is_writable)| is_writable)
        {
            step(format_args!("make a place for {}", path.display()), make_place(&target, is_folder))
                .map_err(Setback::Failed)?;
        }
        if !matches!(kind, Mount::Entry(Access::List, _)) {
            mounted.push((path, matches!(kind, Mount::Entry(Access::Write, _))));
        }
        match kind {
            Mount::Scratch => tmpfs(&target, &size)?,
            Mount::Proc => step(
                "mount /proc",
                mount(
                    Some("proc"),
                    &target,
                    Some("proc"),
                    restricted() | MsFlags::MS_NOEXEC | MsFlags::MS_RDONLY,
                    NO_PATH,
                ),
            )?,
            Mount::Entry(Access::List, _) => {}
            Mount::Entry(Access::Masked, _) => {
                pin_folders_above(path, &writable).map_err(Setback::Failed)?;
                if is_folder { tmpfs(&target, "mode=700,size=4k") } else { mask_file(&target) }
                    .map_err(Setback::Failed)?;
            }
            Mount::Entry(access, tree) => {
                writable.extend((access == Access::Write).then_some(path));
                step(format_args!("mount {}", path.display()), attach(&tree, &target))
                    .map_err(Setback::Failed)?;
            }
        }
    }

    step("enter the new root", chdir(STAGE).and_then(|()| pivot_root(".", ".")))?;
    step("drop the old root", umount2(".", MntFlags::MNT_DETACH).and_then(|()| chdir("/")))?;
    make_ways(jail);
    Ok(())
}

/// Only once the old root is gone, so that a link which a tool has planted meanwhile leads nowhere outside.
fn make_ways(jail: &Jail) {
    let standard = [("/dev/fd", ""), ("/dev/stdin", "/0"), ("/dev/stdout", "/1"), ("/dev/stderr", "/2")];
    let standard =
        standard.map(|(link, number)| (Path::new(link), PathBuf::from(format!("/proc/self/fd{number}"))));
    for (link, target) in
        jail.layout.links.iter().map(|(link, target)| (&**link, target.to_path_buf())).chain(standard)
    {
        // Fails where the link came along with a granted folder.
        let _ = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, link));
    }
    for folder in &jail.layout.detours {
        // If this fails, so does starting the tool, which says why.
        let _ = fs::create_dir_all(&**folder);
    }
}

enum Mount {
    Entry(Access, File),
    Scratch,
    Proc,
}

fn staged(path: &Path) -> PathBuf {
    Path::new(STAGE).join(path.strip_prefix("/").unwrap_or(path))
}

fn restricted() -> MsFlags {
    MsFlags::MS_NOSUID | MsFlags::MS_NODEV
}

fn tmpfs(target: &Path, options: &str) -> Result<(), String> {
    step(
        "mount a temporary file system",
        mount(Some("tmpfs"), target, Some("tmpfs"), restricted(), Some(options)),
    )
}

/// Inside a granted folder the place exists already, so nothing is ever made in the user's own.
fn make_place(target: &Path, is_folder: bool) -> std::io::Result<()> {
    if target.exists() {
        return Ok(());
    }
    fs::create_dir_all(if is_folder { target } else { target.parent().unwrap_or(target) })?;
    if is_folder { Ok(()) } else { File::create_new(target).map(drop) }
}

/// A mount point cannot be renamed, so the tool cannot move a masked file's folder aside and put its own there.
fn pin_folders_above(masked: &Path, writable: &[&Path]) -> Result<(), String> {
    let movable: Vec<&Path> = masked
        .ancestors()
        .skip(1)
        .filter(|folder| writable.iter().any(|area| folder != area && folder.starts_with(area)))
        .collect();
    movable.iter().rev().map(|folder| staged(folder)).try_for_each(|folder| {
        step(
            "pin a folder",
            mount(Some(&folder), &folder, NO_PATH, MsFlags::MS_BIND | MsFlags::MS_REC, NO_PATH),
        )
    })
}

/// Covers a file with a device that cannot be opened. Programs that look for a `.env` file pass over it.
fn mask_file(target: &Path) -> Result<(), String> {
    let cover = open_exactly(Path::new("/dev/null")).and_then(|null| clone_tree(&null, Access::Masked));
    step(format_args!("mask {}", target.display()), cover.and_then(|cover| attach(&cover, target)))
}

pub(crate) fn watches_masks(jail: &Jail) -> bool {
    jail.layout.entries.iter().any(|(path, access)| *access == Access::Masked && !path.is_dir())
}

/// An editor that saves by renaming takes the mask away with the old file.
pub(crate) fn keep_masks(jail: &Jail) -> Result<(), String> {
    let mut masked =
        jail.layout.entries.iter().filter(|(path, access)| *access == Access::Masked && path.is_file());
    masked.try_for_each(|(path, _)| mask_file(path))
}

/// A detached copy of the mounts at `source`, restricted to `access`.
fn clone_tree(source: &OwnedFd, access: Access) -> nix::Result<File> {
    let everything = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE).cast_unsigned();
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | everything;
    // SAFETY: the path is a C string that outlives the call.
    let tree = Errno::result(unsafe {
        libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags)
    })?;
    // SAFETY: the kernel has just opened this descriptor for us.
    let tree = unsafe { File::from_raw_fd(tree as i32) };
    let attr_set = libc::MOUNT_ATTR_NOSUID
        | match access {
            Access::Write => 0,
            Access::Masked => libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV,
            Access::List | Access::Show | Access::Read => libc::MOUNT_ATTR_RDONLY,
        };
    // A device can be written through a read-only mount, which still keeps its mode and owner safe.
    let is_device =
        tree.metadata().is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_char_device(&file.file_type()));
    let attr_set = if is_device { attr_set | libc::MOUNT_ATTR_RDONLY } else { attr_set };
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path and `attributes` outlive the call, and the size is that of `attributes`.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            everything,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(tree)
}

fn attach(tree: &File, target: &Path) -> nix::Result<()> {
    let place = open_exactly(target)?;
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are C strings that outlive the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            c"".as_ptr(),
            place.as_raw_fd(),
            c"".as_ptr(),
            flags,
        )
    })
    .map(drop)
}
