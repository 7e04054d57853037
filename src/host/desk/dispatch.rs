//! The host's one loop over the ledger: it starts the calls that are ready, keeps its lease, and does the upkeep.
//! A call that waits costs it nothing.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::keeper::Keeper;
use super::{Desk, binding};
use crate::config::Share;
use crate::host::index::Index;
use crate::ledger::{Agenda, Reach, Startable};
use crate::model::Error;
use crate::model::limits::DEFAULT_CONCURRENCY;

/// The longest that it goes without a look, since a lease lapses without any change to see.
const TICK: Duration = Duration::from_secs(1);
/// The shortest, so that a flood of changes is taken in batches.
const BREATH: Duration = Duration::from_millis(1);
const PURGE_EVERY: Duration = Duration::from_secs(60 * 60);

struct Dispatcher {
    desk: Arc<Desk>,
    /// Each gives its binding back, with the index that did not match it if none did.
    starters: JoinSet<(String, Option<Weak<Index>>)>,
    starting: HashSet<String>,
    unmatched: HashMap<String, Weak<Index>>,
    /// By server, the places for calls that work. The rest stay in the ledger.
    places: HashMap<String, Arc<Semaphore>>,
    renewed_at: Instant,
    purged_at: Option<Instant>,
}

pub(super) async fn run(desk: Arc<Desk>) {
    let mut dispatcher = Dispatcher {
        desk: desk.clone(),
        starters: JoinSet::new(),
        starting: HashSet::new(),
        unmatched: HashMap::new(),
        places: HashMap::new(),
        renewed_at: Instant::now(),
        purged_at: None,
    };
    let mut last_failure = String::new();
    loop {
        let is_wanted = if desk.reach == Reach::Any { desk.ledger.exists() } else { desk.ledger.is_open() };
        let rest = match if is_wanted { dispatcher.round().await } else { Ok(TICK) } {
            Ok(rest) => rest,
            Err(error) => {
                if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
                    tracing::warn!("{error}");
                }
                TICK
            }
        };
        tokio::select! {
            () = desk.ledger.watchers().changed.notified() => {}
            () = sleep(rest.max(BREATH)) => {}
            Some(Ok((binding, unmatched))) = dispatcher.starters.join_next() => {
                dispatcher.starting.remove(&binding);
                dispatcher.unmatched.extend(unmatched.map(|index| (binding, index)));
            }
        }
    }
}

impl Dispatcher {
    /// Returns how long until the next is due.
    async fn round(&mut self) -> Result<Duration, Error> {
        let desk = self.desk.clone();
        let (ledger, reach, is_busy) = (&desk.ledger, desk.reach, !desk.keepers.is_empty());
        let settings = ledger.settings();
        if is_busy && self.renewed_at.elapsed() >= settings.lease / 4 {
            ledger.write(|books| books.renew_lease()).await?;
            self.renewed_at = Instant::now();
        }

        let Agenda { startable, has_overdue, has_unannounced, next_expiry } =
            ledger.read(move |books| books.agenda(reach, is_busy)).await?;
        if has_overdue {
            ledger.write(move |books| books.settle(is_busy)).await?;
        }
        if has_unannounced {
            desk.has_unannounced.notify_one();
        }
        self.unmatched.retain(|binding, _| startable.iter().any(|calls| calls.binding == *binding));
        startable.into_iter().filter(|_| !desk.stopping.is_cancelled()).for_each(|calls| self.begin(calls));

        if reach == Reach::Any
            && self.purged_at.is_none_or(|time| time.elapsed() >= PURGE_EVERY.min(settings.retention))
        {
            if ledger.write(|books| books.purge()).await? {
                return Ok(BREATH);
            }
            self.purged_at = Some(Instant::now());
        }
        Ok(next_expiry.unwrap_or(TICK).min(TICK).min(settings.lease / 4))
    }

    fn begin(&mut self, calls: Startable) {
        let index = self.desk.directory.index();
        let was_tried =
            self.unmatched.get(&calls.binding).is_some_and(|tried| tried.as_ptr() == Arc::as_ptr(&index));
        if was_tried || !self.starting.insert(calls.binding.clone()) {
            return;
        }
        let workers = index.member(&calls.server).and_then(|member| member.config.workers).unwrap_or(1);
        let new_places = || Arc::new(Semaphore::new(DEFAULT_CONCURRENCY * workers.min(8) as usize));
        let (desk, places) =
            (self.desk.clone(), self.places.entry(calls.server.clone()).or_insert_with(new_places).clone());
        self.starters.spawn(async move {
            let unmatched = start_all(&desk, &calls, &places).await.err();
            if unmatched.is_some() {
                tracing::warn!("a call of `{}` waits for another host: it was made for another version of the tool, or of its server's command, folder or grants", calls.tool);
            }
            (calls.binding, unmatched)
        });
    }
}

/// Starts ready calls until none is left. Fails with the index in which they have no match.
async fn start_all(desk: &Arc<Desk>, calls: &Startable, places: &Arc<Semaphore>) -> Result<(), Weak<Index>> {
    while let Ok(place) = places.clone().acquire_owned().await {
        prepare(desk, calls).await?;
        // From here until a keeper has the call, a stopping host must wait.
        let _holding = desk.keepers.token();
        if desk.stopping.is_cancelled() {
            break;
        }
        let (binding, reach) = (calls.binding.clone(), desk.reach);
        match desk.ledger.write(move |books| books.start(&binding, reach)).await {
            Ok(Some(started)) => Keeper::start(desk, started, &calls.binding, place),
            Ok(None) => break,
            Err(_) => {
                sleep(TICK).await;
                break;
            }
        }
    }
    Ok(())
}

/// Gets the server running before a call is taken, so that a host that dies meanwhile interrupts nothing. If it
/// cannot start, the call is taken all the same, to fail with the reason.
async fn prepare(desk: &Desk, calls: &Startable) -> Result<(), Weak<Index>> {
    let index = desk.directory.index();
    let member = index.member(&calls.server).filter(|member| binding::is_for(&calls.binding, &member.config));
    let server = &member.ok_or_else(|| Arc::downgrade(&index))?.server;
    let is_match = |index: &Index| {
        index.tools.get(&calls.tool).is_some_and(|tool| binding::of(index, tool) == calls.binding)
    };
    let is_shared = server.config().share == Share::All;
    if (if is_shared && is_match(&index) { server.running().await } else { server.confirm_catalog().await })
        .is_err()
    {
        return Ok(());
    }
    let index = desk.directory.index();
    if let Some(tool) = index.tools.get(&calls.tool)
        && desk.directory.include(|member| index.reaches(member, tool)).await.is_some()
    {
        return Ok(());
    }
    let index = desk.directory.index();
    if is_match(&index) { Ok(()) } else { Err(Arc::downgrade(&index)) }
}
