//! What must outlive the host: sessions, waiting calls, their receipts and answers, and a journal of it all.
//!
//! Work on the ledger is a closure over [`Books`], which runs in a transaction on the clerk's thread. When its
//! result comes back, its changes are on disk.

mod books;
mod clerk;
mod sqlite;
mod store;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use tokio::sync::{Semaphore, oneshot};

pub(crate) use self::books::*;
use self::clerk::{Clerk, Errand, Job};
use self::store::Access;
pub(crate) use self::watch::{Live, News, Topic, Watch, Watchers};
use crate::config::LedgerConfig;
use crate::crypto;
use crate::model::{Error, ErrorKind, lock};

const MAX_QUEUED: usize = 1024;

/// Nothing is opened or created until it is first used.
pub(crate) struct Ledger {
    /// `None` without a state folder.
    path: Option<PathBuf>,
    shared: Arc<Shared>,
    clerk: OnceLock<Result<mpsc::Sender<Box<dyn Job>>, Error>>,
    places: Arc<Semaphore>,
}

struct Shared {
    /// Names this host among those that share the ledger.
    host: i64,
    settings: Mutex<Arc<LedgerConfig>>,
    watchers: Arc<Watchers>,
}

impl Shared {
    fn settings(&self) -> Arc<LedgerConfig> {
        lock(&self.settings).clone()
    }
}

impl Ledger {
    pub(crate) fn new(state_dir: Option<&Path>, settings: LedgerConfig) -> Ledger {
        // Small enough for any JSON parser to keep exact.
        let host = (u64::from_be_bytes(crypto::bytes()) >> 12) as i64;
        Ledger {
            path: state_dir
                .map(|folder| sqlite::path_in(&std::path::absolute(folder).unwrap_or(folder.into()))),
            shared: Arc::new(Shared {
                host,
                settings: Mutex::new(settings.into()),
                watchers: Arc::default(),
            }),
            clerk: OnceLock::new(),
            places: Arc::new(Semaphore::new(MAX_QUEUED)),
        }
    }

    /// Whether there is a place to keep one.
    pub(crate) fn is_possible(&self) -> bool {
        self.path.is_some()
    }

    /// Whether this host has used it.
    pub(crate) fn is_open(&self) -> bool {
        self.clerk.get().is_some()
    }

    /// Whether any host has made it yet.
    pub(crate) fn exists(&self) -> bool {
        self.is_open() || self.path.as_deref().is_some_and(Path::exists)
    }

    pub(crate) fn settings(&self) -> Arc<LedgerConfig> {
        self.shared.settings()
    }

    pub(crate) fn change_settings(&self, settings: LedgerConfig) {
        *lock(&self.shared.settings) = settings.into();
    }

    pub(crate) fn watchers(&self) -> &Arc<Watchers> {
        &self.shared.watchers
    }

    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Books<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(Access::Read, work).await
    }

    /// If `work` fails, it changes nothing. If the future is dropped, it may still be done.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Books<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(Access::Write, work).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Books<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let lost = || Error::new(ErrorKind::Storage, "the ledger's thread has ended");
        let clerk = self.clerk()?;
        let place = self.places.clone().acquire_owned().await.map_err(|_| lost())?;
        let (reply, result) = oneshot::channel();
        clerk
            .send(Box::new(Errand { access, work: Some(work), result: None, reply, _place: place }))
            .map_err(|_| lost())?;
        result.await.map_err(|_| lost())?
    }

    fn clerk(&self) -> Result<&mpsc::Sender<Box<dyn Job>>, Error> {
        let path = self.path.as_ref().ok_or_else(|| {
            Error::new(
                ErrorKind::Config,
                "this needs a ledger, and the host has no state folder to keep one in",
            )
            .with_hint("give it one, with --state or `HostConfig::state_dir`")
        })?;
        let start = || {
            // Bounded by `places`.
            let (sender, jobs) = mpsc::channel();
            let (path, shared) = (path.clone(), self.shared.clone());
            let serve = move || Clerk::new(sqlite::Connector::new(path, shared.host), shared).serve(&jobs);
            let thread = std::thread::Builder::new().name("ledger".into()).spawn(serve);
            thread.map(|_| sender).map_err(|error| Error::io("start the ledger's thread", error))
        };
        self.clerk.get_or_init(start).as_ref().map_err(Error::clone)
    }
}

#[cfg(test)]
mod tests;
