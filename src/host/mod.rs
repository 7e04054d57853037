//! Several servers in one catalog, sessions over it, and the one pipeline that every call takes.

mod directory;
mod events;
mod index;
mod lookup;
mod pipeline;
mod session;
mod visibility;

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use self::directory::Directory;
pub use self::events::{SessionEvent, SessionEvents};
pub use self::session::{Session, SessionOptions};
use crate::config::HostConfig;
use crate::manager::Manager;
use crate::model::{Error, ErrorKind, lock};

/// Runs a set of servers and offers their tools to sessions.
///
/// Clones share the servers, and so do sessions. Dropping the last of them kills every process;
/// [`shutdown`](Host::shutdown) lets running calls finish first.
#[derive(Clone)]
pub struct Host(Arc<Owner>);

/// Calls hold only the directory, so that they do not keep the processes alive.
struct Owner {
    directory: Arc<Directory>,
    managers: Mutex<Vec<Manager>>,
    /// Held while the set of servers changes. True once the host has shut down.
    is_shut_down: tokio::sync::Mutex<bool>,
}

impl Host {
    /// Prepares the servers, each of which starts when it is first needed. Must be called inside a tokio
    /// runtime.
    pub fn new(config: HostConfig) -> Result<Host, Error> {
        let directory = Arc::new(Directory::new());
        let managers =
            config.into_servers()?.into_iter().map(|server| directory.manager_for(server)).collect();
        let host =
            Host(Arc::new(Owner { directory, managers: Mutex::default(), is_shut_down: false.into() }));
        host.install(managers);
        Ok(host)
    }

    /// Starts every server at once and waits for them. Returns the first failure, if any; the other servers
    /// run regardless, and failed ones are tried again in the background.
    pub async fn start(&self) -> Result<(), Error> {
        first_error(self.servers().into_iter().map(|manager| async move { manager.start().await })).await
    }

    /// Opens a session that has no principal and can answer no questions.
    pub fn session(&self) -> Session {
        self.session_with(SessionOptions::new())
    }

    /// Opens a session.
    pub fn session_with(&self, options: SessionOptions) -> Session {
        Session::new(self.clone(), options)
    }

    /// The servers, in the order of the configuration.
    pub fn servers(&self) -> Vec<Manager> {
        lock(&self.0.managers).clone()
    }

    /// The server with this name.
    pub fn server(&self, name: &str) -> Option<Manager> {
        lock(&self.0.managers).iter().find(|manager| manager.name() == name).cloned()
    }

    /// Moves to another configuration: starts new servers, reloads changed ones and stops removed ones.
    /// A changed server that fails to start keeps its last good version. Returns the first failure.
    ///
    /// Dropping the future leaves the change partly made.
    pub async fn reconfigure(&self, config: HostConfig) -> Result<(), Error> {
        let servers = config.into_servers()?;
        let is_shut_down = self.0.is_shut_down.lock().await;
        if *is_shut_down {
            return Err(Error::new(ErrorKind::Unavailable, "the host has shut down"));
        }
        let mut changes = Vec::new();
        let managers = servers.into_iter().map(|wanted| {
            let existing = self.server(&wanted.name);
            let is_current = existing.as_ref().is_some_and(|manager| *manager.server().config() == wanted);
            let manager = existing.unwrap_or_else(|| self.0.directory.manager_for(wanted.clone()));
            if !is_current {
                changes.push((manager.clone(), Some(wanted)));
            }
            manager
        });
        let removed = self.install(managers.collect());
        changes.extend(removed.into_iter().map(|manager| (manager, None)));
        first_error(changes.into_iter().map(|(manager, wanted)| async move {
            match wanted {
                Some(config) => return manager.reload_with(config).await,
                None => manager.stop().await,
            }
            Ok(())
        }))
        .await
    }

    /// Refuses new calls, gives running ones their server's `stop_timeout`, and returns when every process
    /// is gone.
    pub async fn shutdown(&self) {
        *self.0.is_shut_down.lock().await = true;
        let stop = |manager: Manager| async move { manager.stop().await };
        self.servers().into_iter().map(stop).collect::<JoinSet<()>>().join_all().await;
    }

    /// What the configuration and the servers' catalogs disagree on, such as a name that two servers want.
    pub(crate) fn conflicts(&self) -> Vec<String> {
        self.0.directory.index().conflicts()
    }

    /// Returns the managers that are no longer wanted.
    fn install(&self, managers: Vec<Manager>) -> Vec<Manager> {
        self.0.directory.set_servers(managers.iter().map(|manager| manager.server().clone()).collect());
        let mut old = std::mem::replace(&mut *lock(&self.0.managers), managers);
        old.retain(|manager| self.server(manager.name()).is_none());
        old
    }
}

async fn first_error<F>(jobs: impl Iterator<Item = F>) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    jobs.collect::<JoinSet<_>>().join_all().await.into_iter().collect()
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.servers()).finish()
    }
}
