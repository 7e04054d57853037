//! What to run, and within which limits: built in code, or read from a file.

mod file;
mod server;
mod source;
mod toml;
mod tree;
mod vars;

use std::path::Path;

pub(crate) use self::server::Launch;
pub use self::server::ServerConfig;
use crate::model::names::{SEPARATOR, is_server_name, to_server_name};
use crate::model::{Error, ErrorKind};

/// The servers of a [`Host`](crate::Host), in the order in which their tools are listed.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct HostConfig {
    pub(crate) servers: Vec<ServerConfig>,
    pub(crate) warnings: Vec<String>,
}

impl HostConfig {
    /// No servers yet.
    pub fn new() -> HostConfig {
        HostConfig::default()
    }

    /// Reads a `toolbay.toml`, or takes a tool file as the only server, with no prefix. An error names the
    /// file, the line and the likely fix.
    pub fn load(source: impl AsRef<Path>) -> Result<HostConfig, Error> {
        source::load(source.as_ref())
    }

    /// Adds a server.
    pub fn server(mut self, server: ServerConfig) -> HostConfig {
        self.servers.push(server);
        self
    }

    /// The servers so far.
    pub fn servers(&self) -> &[ServerConfig] {
        &self.servers
    }

    /// What looked wrong in the file, without being an error.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        for (position, server) in self.servers.iter().enumerate() {
            check_server_name(&server.name)?;
            if self.servers[..position].iter().any(|earlier| earlier.name == server.name) {
                return Err(Error::new(
                    ErrorKind::Config,
                    format!("two servers are named `{}`", server.name),
                ));
            }
        }
        Ok(())
    }
}

fn check_server_name(name: &str) -> Result<(), Error> {
    if is_server_name(name) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Config, format!("{name:?} cannot be a server's name")).with_hint(format!(
        "use up to 64 letters, digits, `-`, `.` and `_`, with no `{SEPARATOR}` and no `_` at the end, such as `{}`",
        to_server_name(name)
    )))
}
