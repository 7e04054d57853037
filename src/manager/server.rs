//! The state that a server's supervisor, workers and calls share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use tokio::sync::{Notify, Semaphore, SemaphorePermit, broadcast};

use super::events::{Bulletin, ServerEvent, ServerEvents};
use super::link::{Link, Ticket};
use crate::config::ServerConfig;
use crate::model::limits::MAX_CALLS;
use crate::model::{Catalog, Error, ErrorKind, Request, lock};

/// Where a server is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerState {
    /// No process is running, and one starts when it is needed.
    Idle,
    /// A process is starting, or is about to after a crash. Calls wait.
    Starting,
    /// It takes calls.
    Running,
    /// The last start failed. Calls fail until a later attempt succeeds.
    Failed,
    /// It has used up its restarts. Calls fail until an attempt after the cooldown succeeds.
    CrashLoop,
    /// It was stopped. Calls fail.
    Stopped,
}

/// How a server is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Where it is in its life.
    pub state: ServerState,
    /// The processes that take new calls.
    pub pids: Vec<u32>,
    /// How many of its processes have crashed or failed to start.
    pub failures: u64,
    /// The latest of those.
    pub last_failure: Option<Error>,
}

/// A handle for making calls. Unlike a `Manager`, it does not keep the processes alive.
pub(crate) struct Server {
    name: String,
    pool: Mutex<Pool>,
    /// Rung when the pool changes, and by links when a slot frees.
    changed: Arc<Notify>,
    /// Tells the supervisor that a call wants a process.
    pub(super) demand: Notify,
    /// Calls that need a slot queue here, so that they get one in order.
    queue: tokio::sync::Mutex<()>,
    admitted: Semaphore,
    /// Allocated for the first subscriber.
    events: OnceLock<broadcast::Sender<ServerEvent>>,
    bulletin: Option<Arc<Bulletin>>,
}

pub(super) struct Pool {
    pub(super) state: ServerState,
    pub(super) config: Arc<ServerConfig>,
    pub(super) links: Vec<Arc<Link>>,
    pub(super) failures: u64,
    pub(super) last_failure: Option<Error>,
    /// Outlives the process that sent it, so that a crash does not change the list of tools.
    catalog: Option<Arc<Catalog>>,
}

impl Server {
    pub(super) fn new(config: ServerConfig, bulletin: Option<Arc<Bulletin>>) -> Arc<Server> {
        let name = config.name.clone();
        let pool = Pool {
            state: ServerState::Idle,
            config: config.into(),
            links: Vec::new(),
            failures: 0,
            last_failure: None,
            catalog: None,
        };
        Arc::new(Server {
            name,
            pool: Mutex::new(pool),
            changed: Arc::default(),
            demand: Notify::new(),
            queue: <_>::default(),
            admitted: Semaphore::new(MAX_CALLS),
            events: OnceLock::new(),
            bulletin,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn config(&self) -> Arc<ServerConfig> {
        lock(&self.pool).config.clone()
    }

    /// The settings and the catalog that belong together, without starting anything.
    pub(crate) fn snapshot(&self) -> (Arc<ServerConfig>, Option<Arc<Catalog>>) {
        let pool = lock(&self.pool);
        (pool.config.clone(), pool.catalog.clone())
    }

    pub(crate) fn status(&self) -> ServerStatus {
        let pool = lock(&self.pool);
        ServerStatus {
            state: pool.state,
            pids: pool.links.iter().filter_map(|link| link.pid()).collect(),
            failures: pool.failures,
            last_failure: pool.last_failure.clone(),
        }
    }

    /// Lets a start begin, so that several servers can be waited for one after the other.
    pub(crate) fn wake(&self) {
        self.demand.notify_one();
    }

    pub(crate) async fn catalog(&self) -> Result<Arc<Catalog>, Error> {
        self.wait_for(|pool| pool.catalog.clone()).await
    }

    pub(super) async fn running(&self) -> Result<(), Error> {
        self.wait_for(|pool| pool.links.iter().any(|link| link.is_accepting()).then_some(())).await
    }

    pub(super) fn admit(&self) -> Result<SemaphorePermit<'_>, Error> {
        self.admitted.try_acquire().map_err(|_| {
            let message = format!("server `{}` is at its limit of {MAX_CALLS} calls", self.name);
            Error::new(ErrorKind::Overloaded, message).with_hint("try again when some have finished")
        })
    }

    /// Sends the request to the least busy process, once one has room.
    pub(super) async fn dispatch(&self, request: &Arc<Request>) -> Result<Ticket, Error> {
        let _turn = if request.method.is_intercept() { None } else { Some(self.queue.lock().await) };
        self.wait_for(|pool| pool.links.iter().min_by_key(|link| link.load())?.open(request)).await
    }

    /// Asks for a process until `find` succeeds, or none is coming.
    async fn wait_for<T>(&self, find: impl Fn(&Pool) -> Option<T>) -> Result<T, Error> {
        loop {
            let changed = self.changed.notified();
            {
                let pool = lock(&self.pool);
                if let Some(found) = find(&pool) {
                    return Ok(found);
                }
                match (pool.state, pool.last_failure.clone()) {
                    (ServerState::Stopped, _) => return Err(self.stopped()),
                    (ServerState::Failed, Some(failure)) => return Err(failure),
                    (ServerState::CrashLoop, Some(failure)) => {
                        return Err(
                            failure.within(ErrorKind::Unavailable, "in a crash loop, to be retried later")
                        );
                    }
                    _ => self.wake(),
                }
            }
            changed.await;
        }
    }

    pub(super) fn stopped(&self) -> Error {
        Error::new(ErrorKind::Unavailable, format!("server `{}` is stopped", self.name))
    }

    pub(super) fn new_link(&self, pid: Option<u32>, concurrency: usize) -> Arc<Link> {
        Link::new(pid, concurrency, self.changed.clone())
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Pool) -> T) -> T {
        look(&lock(&self.pool))
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Pool) -> T) -> T {
        let result = change(&mut lock(&self.pool));
        self.changed.notify_waiters();
        result
    }

    /// Changes the pool and its catalog in one step, so that no call sees one without the other.
    pub(super) fn publish(&self, catalog: Option<Catalog>, change: impl FnOnce(&mut Pool)) {
        let (new_catalog, has_changed) = self.update(|pool| {
            let config = pool.config.clone();
            change(pool);
            let new_catalog = catalog.filter(|new| pool.catalog.as_deref() != Some(new)).map(Arc::new);
            pool.catalog = new_catalog.clone().or(pool.catalog.take());
            let has_changed = new_catalog.is_some() || config != pool.config;
            if has_changed && let Some(bulletin) = &self.bulletin {
                bulletin.outdate();
            }
            (new_catalog, has_changed)
        });
        for problem in new_catalog.iter().flat_map(|catalog| catalog.problems()) {
            self.emit(ServerEvent::Warning(problem.clone()));
        }
        if has_changed {
            self.emit(ServerEvent::CatalogChanged);
        }
    }

    pub(super) fn events(&self) -> ServerEvents {
        ServerEvents(self.events.get_or_init(|| broadcast::Sender::new(1024)).subscribe())
    }

    pub(super) fn emit(&self, event: ServerEvent) {
        event.trace(&self.name);
        if let Some(bulletin) = &self.bulletin {
            bulletin.post(&self.name, &event);
        }
        if let Some(subscribers) = self.events.get() {
            // Fails only when every subscriber has left.
            let _ = subscribers.send(event);
        }
    }
}

/// Unique among all calls of all hosts, at the cost of a counter.
pub(super) fn idempotency_key() -> String {
    static HOST: LazyLock<String> = LazyLock::new(crate::crypto::hex::<12>);
    static CALLS: AtomicU64 = AtomicU64::new(1);
    format!("{}-{}", *HOST, CALLS.fetch_add(1, Ordering::Relaxed))
}
