//! Tells a dead host from a slow one. Each host locks the byte at its number in one empty file, and the kernel
//! lets go of it however the host ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

pub(super) struct Presence(File);

impl Presence {
    pub(super) fn announce(path: &Path, host: i64) -> io::Result<Presence> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
        fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(host)))?;
        Ok(Presence(file))
    }

    /// Not for our own number, since a lock does not conflict with its holder.
    pub(super) fn lacks(&self, host: i64) -> bool {
        let mut probe = byte(host);
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok() && i32::from(probe.l_type) == libc::F_UNLCK
    }
}

fn byte(host: i64) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: host as _,
        l_len: 1,
        l_pid: 0,
    }
}
