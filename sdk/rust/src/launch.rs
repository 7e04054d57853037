//! Takes over the socket that the host passed, or explains why there is none.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex};
use std::{env, io};

use crate::lock;

static SOCKET: LazyLock<Mutex<Result<UnixStream, String>>> = LazyLock::new(|| Mutex::new(find()));

/// Moves the socket to where no subprocess inherits it, and reading standard input cannot eat a frame.
pub(crate) fn claim() {
    LazyLock::force(&SOCKET);
}

/// The socket, or what to tell whoever started the program.
pub(crate) fn take() -> Result<UnixStream, String> {
    std::mem::replace(&mut lock(&SOCKET), Err("A process can run one toolbay server, once.".into()))
}

fn find() -> Result<UnixStream, String> {
    if env::var_os("TOOLBAY_FD").is_none() {
        return Err("This is a toolbay server. Run it under the host:\n\n    \
             toolbay list src/main.rs\n    \
             toolbay call src/main.rs TOOL NAME=VALUE...\n    \
             toolbay serve src/main.rs"
            .into());
    }
    move_standard_input().map_err(|error| {
        format!(
            "TOOLBAY_FD is set, but the host's socket is not on standard input: {error}.\n\
             A shell loses it in a background job (`tool &`), as do pipes, redirections and some file watchers.\n\
             Start the program in the foreground, or with `exec`."
        )
    })
}

fn move_standard_input() -> io::Result<UnixStream> {
    // The duplicate is close-on-exec.
    let private = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if !private.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("it is not a socket"));
    }
    let null = File::open("/dev/null")?;
    // SAFETY: dup2 touches no memory. `null` is open, and descriptor 0 is swapped atomically, so it stays open
    // for all who borrow it.
    if unsafe { libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO) } == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(OwnedFd::from(private).into())
}
