//! The part of a session that its calls share: its rules, and its own copies of servers.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::SessionOptions;
use super::directory::Directory;
use super::index::{Index, Member};
use super::visibility::Rules;
use crate::config::Share;
use crate::manager::{Bulletin, Server};
use crate::model::{Error, Tool, lock};

pub(super) struct View {
    pub(super) id: u64,
    pub(super) directory: Arc<Directory>,
    pub(super) rules: watch::Sender<Rules>,
    pub(super) options: SessionOptions,
    /// Where the session's own copies of servers post. Its version is 0 until there is one.
    pub(super) bulletin: Arc<Bulletin>,
    own_index: Mutex<Option<OwnIndex>>,
}

/// The host's index, with the catalogs of the session's own copies in place of the shared ones.
struct OwnIndex {
    based_on: Arc<Index>,
    version: u64,
    index: Arc<Index>,
}

/// A number that no session or other caller has.
pub(crate) fn new_caller() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl View {
    pub(super) fn new(directory: Arc<Directory>, options: SessionOptions) -> View {
        let bulletin = Arc::new(Bulletin::new(32));
        View {
            id: new_caller(),
            directory,
            rules: watch::Sender::default(),
            options,
            bulletin,
            own_index: Mutex::default(),
        }
    }

    pub(super) fn index(&self) -> Arc<Index> {
        let (shared, version) = (self.directory.index(), self.bulletin.version());
        if version == 0 {
            return shared;
        }
        let mut own = lock(&self.own_index);
        own.take_if(|own| own.version != version || !Arc::ptr_eq(&own.based_on, &shared));
        let own = own.get_or_insert_with(|| {
            let member = |Member { server, .. }: &Member| {
                Member::new(server, server.existing_seat(self.id).as_ref().unwrap_or(server))
            };
            OwnIndex {
                index: Arc::new(Index::build(shared.members.iter().map(member).collect())),
                based_on: shared,
                version,
            }
        });
        own.index.clone()
    }

    pub(super) async fn listing(&self) -> Arc<Index> {
        self.directory.include_all_in_time().await;
        self.index()
    }

    pub(super) fn listed_tools<T>(&self, index: &Index, map: impl Fn(&Tool) -> T) -> Vec<T> {
        let rules = self.rules.borrow();
        let is_listed = if self.options.has_fixed_list { Rules::permits } else { Rules::shows };
        index.tools.iter().filter(|tool| is_listed(&rules, index, tool)).map(|tool| map(&tool.item)).collect()
    }

    /// The server that takes this session's calls to `member`.
    pub(super) fn server_of(&self, member: &Member) -> Result<Arc<Server>, Error> {
        match member.config.share {
            Share::All => Ok(member.server.clone()),
            Share::Session => member.server.seat(self.id, &self.bulletin),
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if self.bulletin.version() > 0 {
            self.directory.index().members.iter().for_each(|member| member.server.release_seat(self.id));
        }
    }
}
