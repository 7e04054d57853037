//! Keeps the index in step with the servers, and waits for those whose catalogs are not known yet.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::timeout;

use super::index::{Index, Member};
use crate::config::ServerConfig;
use crate::manager::{Bulletin, Manager, Server, ServerEvent};
use crate::model::{Error, lock};

/// How long a listing waits for slow servers. They join later, and sessions hear of it.
const LISTING_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Directory {
    pub(super) bulletin: Arc<Bulletin>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    servers: Vec<Arc<Server>>,
    index: Arc<Index>,
    version: u64,
}

impl Directory {
    pub(super) fn new() -> Directory {
        Directory { bulletin: Arc::new(Bulletin::new()), cache: Mutex::default() }
    }

    pub(super) fn manager_for(&self, config: ServerConfig) -> Manager {
        Manager::posting_to(self.bulletin.clone(), config)
    }

    pub(super) fn set_servers(&self, servers: Vec<Arc<Server>>) {
        lock(&self.cache).servers = servers;
        self.bulletin.outdate();
        self.bulletin.post("", &ServerEvent::CatalogChanged);
    }

    /// What is known now. It is rebuilt here, on demand, so that a tool that a call has just added can be
    /// called next.
    pub(super) fn index(&self) -> Arc<Index> {
        let mut cache = lock(&self.cache);
        let version = self.bulletin.version();
        if cache.version != version {
            cache.index = Arc::new(Index::build(&cache.servers));
            cache.version = version;
        }
        cache.index.clone()
    }

    /// The index once the `wanted` servers are in it, and why the first that failed is not.
    pub(super) async fn including(&self, wanted: impl Fn(&Member) -> bool) -> (Arc<Index>, Option<Error>) {
        let index = self.index();
        let missing: Vec<&Member> = index.unknown_members().filter(|member| wanted(member)).collect();
        if missing.is_empty() {
            return (index, None);
        }
        missing.iter().for_each(|member| member.server.wake());
        let mut failure = None;
        for member in missing {
            failure = failure.or(member.server.catalog().await.err());
        }
        (self.index(), failure)
    }

    pub(super) async fn listing(&self) -> Arc<Index> {
        timeout(LISTING_PATIENCE, self.including(|_| true))
            .await
            .map_or_else(|_| self.index(), |(index, _)| index)
    }
}
