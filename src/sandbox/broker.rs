//! Decides the system calls that the kernel refers to the host.
//!
//! A tool never connects by itself. We copy the address, judge the copy, make the connection, and put it in
//! place of the tool's socket, so changing the address after we have read it gains nothing.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use tokio::task::JoinSet;

use super::Denials;
use super::egress::Egress;
use super::files::real;
use super::inside::open_exactly;
use super::notify::{Answer, Listener, Referred};
use super::tree::{Tree, parent_of};

/// Connections that are being made or relayed.
const MAX_CONNECTIONS: usize = 512;
/// The C library tries these by itself, and does without.
const NOT_WORTH_TELLING: [&str; 4] = ["/var/run/nscd", "/run/systemd", "/var/lib/sss", "/dev/log"];

pub(super) struct Broker {
    listener: Listener,
    tree: Tree,
    routes: Arc<Routes>,
}

struct Routes {
    /// `None` if the network is open.
    egress: Option<Egress>,
    sockets: Vec<PathBuf>,
    denials: Arc<Denials>,
}

impl Broker {
    pub(super) fn new(
        listener: OwnedFd,
        egress: Option<Egress>,
        sockets: Vec<PathBuf>,
        tree: Tree,
        denials: Arc<Denials>,
    ) -> io::Result<Broker> {
        Ok(Broker {
            listener: Listener::new(listener)?,
            tree,
            routes: Arc::new(Routes { egress, sockets, denials }),
        })
    }

    pub(super) async fn run(self) {
        let mut connections = JoinSet::new();
        while let Some(call) = self.listener.next().await {
            while connections.try_join_next().is_some() {}
            let answer = match call.number {
                libc::SYS_connect if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(self.routes.clone().connect(call));
                    continue;
                }
                libc::SYS_connect => Err(Errno::ENOBUFS),
                libc::SYS_socket => dead_socket(&call),
                _ => self.signal(call.args[0] as i32),
            };
            call.answer(answer);
            // A tool that does nothing but make such calls must not have the thread to itself.
            tokio::task::yield_now().await;
        }
    }

    /// Where Landlock is too old to keep signals within the sandbox.
    fn signal(&self, target: i32) -> Result<Answer, Errno> {
        match self.tree.holds(target) {
            true => Ok(Answer::Proceed),
            false if parent_of(target.unsigned_abs()).is_some() => Err(Errno::EPERM),
            false => Err(Errno::ESRCH),
        }
    }
}

/// A unix socket that counts as connected already, so the kernel will never connect it to anything.
fn dead_socket(call: &Referred) -> Result<Answer, Errno> {
    let (socket, _) = std::os::unix::net::UnixStream::pair().map_err(errno)?;
    call.give(&socket.into(), OFlag::from_bits_retain(call.args[1] as i32), None).map(Answer::Return)
}

pub(super) fn errno(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::ETIMEDOUT, Errno::from_raw)
}

impl Routes {
    async fn connect(self: Arc<Self>, call: Referred) {
        let [number, address, length, ..] = call.args;
        let Ok(address) = call.read(address, (length as u32 as usize).min(size_of::<libc::sockaddr_un>()))
        else {
            self.denials.record("the sandbox refused a connection, because toolbay cannot read the tool's memory to see where to; `kernel.yama.ptrace_scope` must be 0 or 1".to_owned());
            return call.answer(Err(Errno::EACCES));
        };
        let family = address.first_chunk().map(|family| i32::from(u16::from_ne_bytes(*family)));
        let made = match (family, &self.egress, &address[..]) {
            (Some(libc::AF_UNIX), _, [_, _, path @ ..]) => {
                self.connect_unix(path, call.thread).await.map(|socket| (socket, None))
            }
            // The tool's unix sockets are all dead, so a swapped address leads nowhere that is not open anyway.
            (_, None, _) => return call.answer(Ok(Answer::Proceed)),
            (Some(libc::AF_INET), Some(egress), &[_, _, high, low, a, b, c, d, ..]) => {
                egress
                    .connect(SocketAddr::from((Ipv4Addr::new(a, b, c, d), u16::from_be_bytes([high, low]))))
                    .await
            }
            _ => Err(Errno::EAFNOSUPPORT),
        };
        let (given, service) = match made {
            Ok((socket, service)) => (
                call.flags_of(number as u32).and_then(|flags| call.give(&socket, flags, Some(number as u32))),
                service,
            ),
            Err(errno) => (Err(errno), None),
        };
        call.answer(given.map(|_| Answer::Return(0)));
        if let (Some(service), Some(egress)) = (service, &self.egress) {
            egress.serve(service).await;
        }
    }

    async fn connect_unix(&self, written: &[u8], thread: u32) -> Result<OwnedFd, Errno> {
        let name = Path::new(OsStr::from_bytes(written.split(|&byte| byte == 0).next().unwrap_or_default()));
        if name.as_os_str().is_empty() {
            self.denials.record(
                "the sandbox blocked a connection to an abstract unix socket, which cannot be granted"
                    .to_owned(),
            );
            return Err(Errno::EACCES);
        }
        let path = real(&std::fs::read_link(format!("/proc/{thread}/cwd")).unwrap_or_default().join(name));
        if !self.sockets.iter().any(|granted| *granted == path || Some(granted.as_path()) == path.parent()) {
            // tsx's loader always looks for a parent to report to, and does without one.
            let folder = name.parent().and_then(Path::file_name).unwrap_or_default();
            if !folder.as_bytes().starts_with(b"tsx-")
                && !NOT_WORTH_TELLING.iter().any(|usual| name.starts_with(usual))
            {
                self.denials.blocked(
                    &format!("a connection to the socket {}", name.display()),
                    "socket",
                    "sockets",
                    &name.to_string_lossy(),
                );
            }
            return Err(Errno::EACCES);
        }
        // Through a handle, so that a link put there since cannot lead us elsewhere.
        let handle = open_exactly(&path)?;
        let socket = tokio::net::UnixStream::connect(format!("/proc/self/fd/{}", handle.as_raw_fd())).await;
        socket.and_then(tokio::net::UnixStream::into_std).map(OwnedFd::from).map_err(errno)
    }
}
