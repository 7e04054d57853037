//! The kernel's interface for answering another process's system calls.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(super) struct Listener(Arc<AsyncFd<OwnedFd>>);

/// A system call whose thread waits for our answer.
pub(super) struct Referred {
    listener: Arc<AsyncFd<OwnedFd>>,
    id: u64,
    pub(super) thread: u32,
    pub(super) number: libc::c_long,
    pub(super) args: [u64; 6],
}

pub(super) enum Answer {
    Return(i32),
    /// Lets the kernel carry the call out. That is safe only if nothing that we read of the tool's memory
    /// matters, since the tool can change it in between.
    Proceed,
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Listener> {
        // SAFETY: an `OwnedFd` stays the same open descriptor for as long as the `AsyncFd` owns it.
        Ok(Listener(Arc::new(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)))
    }

    /// `None` once no process is left to make a call. Cancel-safe.
    pub(super) async fn next(&self) -> Option<Referred> {
        loop {
            let mut readiness = self.0.readable().await.ok()?;
            // Receiving ignores O_NONBLOCK, so we look first.
            let mut source = [PollFd::new(self.0.get_ref().as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut source, PollTimeout::ZERO);
            match source[0].revents()? {
                events if events.contains(PollFlags::POLLIN) => {}
                events if events.contains(PollFlags::POLLHUP) || readiness.ready().is_read_closed() => {
                    return None;
                }
                _ => {
                    readiness.clear_ready();
                    continue;
                }
            }
            // SAFETY: the structure is made of integers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills one `seccomp_notif`. It fails if the caller has given up meanwhile.
            if unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } == 0
            {
                return Some(Referred {
                    listener: self.0.clone(),
                    id: call.id,
                    thread: call.pid,
                    number: call.data.nr.into(),
                    args: call.data.args,
                });
            }
        }
    }
}

impl Referred {
    /// A copy of the caller's memory.
    pub(super) fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let memory = File::open(format!("/proc/{}/mem", self.thread))?;
        // The thread's number may have gone to another process before we opened that.
        // SAFETY: this request reads one `u64`.
        Errno::result(unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const self.id)
        })?;
        let mut bytes = vec![0; length];
        memory.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    /// Gives the caller `socket` with these flags, as descriptor `number` or as a new one.
    pub(super) fn give(&self, socket: &OwnedFd, flags: OFlag, number: Option<u32>) -> Result<i32, Errno> {
        fcntl(socket, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
        let request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: socket.as_raw_fd().cast_unsigned(),
            newfd: number.unwrap_or(0),
            newfd_flags: (flags & OFlag::O_CLOEXEC).bits().cast_unsigned(),
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        Errno::result(unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        })
    }

    /// The flags of one of the caller's descriptors.
    pub(super) fn flags_of(&self, number: u32) -> Result<OFlag, Errno> {
        let info =
            fs::read_to_string(format!("/proc/{}/fdinfo/{number}", self.thread)).map_err(|_| Errno::EBADF)?;
        let flags =
            info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
        flags.map(OFlag::from_bits_retain).ok_or(Errno::EBADF)
    }

    pub(super) fn answer(self, answer: Result<Answer, Errno>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Return(value)) => (value.into(), 0, 0),
            Ok(Answer::Proceed) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => (0, -(errno as i32), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller is gone.
        unsafe {
            libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response)
        };
    }
}
