//! The ledger in a schema of a PostgreSQL database, which hosts on any machines can share.

mod connect;
mod dialect;

use std::cell::Cell as Slot;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::connect::{Address, Connection, failure, mistake};
use super::store::{Access, Connect, Millis, Param, Row, Store, millis, too_new};
use crate::config::Database;
use crate::model::{Error, Outage};

/// Each takes the schema from the format before it. Once released, none of them ever changes.
const MIGRATIONS: &[&str] = &[concat!(include_str!("../format-1.sql"), include_str!("triggers.sql"))];
/// Notifications wake the clerk, so this is only for those that are lost.
const POLL: Duration = Duration::from_secs(1);
/// After a failure to connect, work is refused at once for this long.
const RESPITE: Duration = Duration::from_millis(500);
const USED: &str = "greatest(used + current_setting('toolbay.grown')::bigint, 0)";
const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

pub(super) struct Connector {
    address: Address,
    /// A host that freezes with the lock is cut off after this, well before the others' leases lapse.
    stall: Millis,
    last_failure: Option<(Instant, Error)>,
}

struct Postgres {
    connection: Connection,
    schema: String,
    /// What follows each `BEGIN`. Nothing is set for the connection, which a pooler may share.
    settings: String,
    connected_at: Millis,
    /// As of the transaction's start.
    now: Slot<Millis>,
    access: Slot<Access>,
}

impl Connector {
    /// Starts a thread that [listens](listen) for writes.
    pub(super) fn new(
        database: &Database,
        lease: Duration,
        wake: impl Fn(bool) -> bool + Send + 'static,
    ) -> Result<Connector, Error> {
        let address = Address::of(database)?;
        let (listened, stall) = (address.clone(), millis(lease / 4).clamp(1000, 10_000));
        let listener = std::thread::Builder::new()
            .name("ledger-news".into())
            .spawn(move || listen(&listened, stall, wake));
        listener.map_err(|error| Error::io("start the ledger's listener", error))?;
        Ok(Connector { address, stall, last_failure: None })
    }

    fn open(&self) -> Result<Postgres, Error> {
        let (schema, stall) = (self.address.schema.clone(), self.stall);
        let settings = format!(
            "SET LOCAL search_path = {schema}; SET LOCAL synchronous_commit = on; SET LOCAL toolbay.grown = 0;
             SET LOCAL lock_timeout = '12s'; SET LOCAL statement_timeout = '14s';
             SET LOCAL idle_in_transaction_session_timeout = {stall}; SET LOCAL tcp_user_timeout = {stall}"
        );
        let mut store = Postgres {
            connection: self.address.connect()?,
            schema,
            settings,
            connected_at: 0,
            now: 0.into(),
            access: Access::Read.into(),
        };
        if store.number("SELECT count(*) AS value WHERE getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')")? == 0
        {
            return Err(
                mistake("its database cannot hold all text").with_hint("create one with ENCODING 'UTF8'")
            );
        }
        store.migrate(MIGRATIONS)?;
        store.connected_at = store.number(&format!("SELECT {NOW} AS value"))?;
        Ok(store)
    }
}

impl Connect for Connector {
    fn connect(&mut self) -> Result<Box<dyn Store>, Error> {
        if let Some((_, error)) = self.last_failure.as_ref().filter(|(at, _)| at.elapsed() < RESPITE) {
            return Err(error.clone());
        }
        let opened =
            self.open().inspect_err(|error| self.last_failure = Some((Instant::now(), error.clone())));
        Ok(Box::new(opened?))
    }

    fn poll_every(&self) -> Duration {
        POLL
    }
}

/// `wake` is told whether there is news, and says whether anyone is left to hear it.
fn listen(address: &Address, stall: Millis, wake: impl Fn(bool) -> bool) {
    // The database has no timeout for a host that freezes in the middle of a message, so the others cut it off.
    let look = format!(
        "LISTEN {schema};
         SELECT pg_terminate_backend(holder.pid) FROM pg_stat_activity waiter, pg_stat_activity holder
         WHERE waiter.wait_event_type = 'Lock' AND strpos(waiter.query, 'search_path = {schema};') > 0
         AND holder.state = 'active' AND holder.wait_event_type = 'Client'
         AND holder.application_name = waiter.application_name
         AND holder.state_change < clock_timestamp() - interval '{stall} ms'
         AND holder.pid = ANY (pg_blocking_pids(waiter.pid))",
        schema = address.schema
    );
    while wake(false) {
        // The clerk reports a database that is away.
        if let Ok(connection) = address.connect() {
            while connection.script(&look).is_ok() && wake(false) {
                while connection.hears(POLL) && wake(true) {}
            }
        }
        std::thread::sleep(POLL);
    }
}

impl Postgres {
    fn migrate(&self, migrations: &[&str]) -> Result<(), Error> {
        let schema = &self.schema;
        let exists =
            |condition: &str| self.number(&format!("SELECT count(*) AS value FROM pg_catalog.{condition}"));
        let format =
            || match exists(&format!("pg_tables WHERE schemaname = '{schema}' AND tablename = 'format'"))? {
                0 => Ok(0),
                _ => self.known(
                    self.number(&format!("SELECT version AS value FROM {schema}.format"))?,
                    migrations,
                ),
            };
        if format()? == migrations.len() {
            return Ok(());
        }
        // There may be no row to lock yet.
        self.connection.script(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; {}; SELECT pg_advisory_xact_lock(hashtext('{schema}'))",
            self.settings
        ))?;
        // A role that may not make schemas can be given one.
        if exists(&format!("pg_namespace WHERE nspname = '{schema}'"))? == 0 {
            self.connection.script(&format!("CREATE SCHEMA {schema}"))?;
        }
        let found = format()?;
        if found == 0 {
            self.connection
                .script(&format!("CREATE TABLE {schema}.format AS SELECT 0::bigint AS version"))?;
        }
        self.connection.script(&format!("UPDATE {schema}.format SET version = {}", migrations.len()))?;
        migrations[found..].iter().try_for_each(|sql| self.connection.script(&dialect::migration(sql)))?;
        self.connection.script("COMMIT")
    }

    fn known(&self, format: i64, migrations: &[&str]) -> Result<usize, Error> {
        let refusal = || {
            too_new(&self.schema, format, migrations.len())
                .with_hint("upgrade toolbay, or give it another `namespace`")
        };
        usize::try_from(format).ok().filter(|&format| format <= migrations.len()).ok_or_else(refusal)
    }

    fn number(&self, sql: &str) -> Result<i64, Error> {
        self.run(sql, &[])?.first().ok_or_else(|| failure("its table `format` is empty"))?.get("value")
    }
}

impl Store for Postgres {
    fn begin(&self, access: Access) -> Result<(), Error> {
        // A writer must see what the one before it wrote while it waited for the lock.
        let (mode, lock) = match access {
            Access::Read => ("REPEATABLE READ READ ONLY", ""),
            Access::Write => ("READ COMMITTED", "SELECT FROM format FOR UPDATE"),
        };
        self.access.set(access);
        self.connection.script(&format!("BEGIN ISOLATION LEVEL {mode}; {}; {lock}", self.settings))?;
        let rows = self.run(&format!("SELECT version, {NOW} AS now FROM format"), &[])?;
        let row = rows.first().ok_or_else(|| failure("its table `format` is empty"))?;
        self.now.set(row.get("now")?);
        self.known(row.get("version")?, MIGRATIONS).map(drop)
    }

    fn commit(&self) -> Result<(), Error> {
        // In a transaction that has failed, COMMIT alone would roll back and report success.
        match self.access.get() {
            Access::Read => self.connection.script("SELECT; COMMIT"),
            Access::Write => self
                .connection
                .script(&format!("UPDATE format SET used = {USED}; NOTIFY {}; COMMIT", self.schema))
                .map_err(|error| error.with_outage(Outage::InDoubt)),
        }
    }

    /// A connection that has failed is not used again, and closing it rolls back.
    fn roll_back(&self) -> Result<(), Error> {
        Err(failure("the connection was given up"))
    }

    fn run(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Error> {
        let (sql, params): (_, Vec<_>) =
            (dialect::statement(sql), params.iter().map(dialect::typed).collect());
        let rows = self.connection.wait(self.connection.client.query_typed(&sql, &params))?;
        let columns: Arc<[String]> = rows
            .iter()
            .take(1)
            .flat_map(|row| row.columns())
            .map(|column| column.name().to_owned())
            .collect();
        let row = |row| Row {
            columns: columns.clone(),
            cells: (0..columns.len()).map(|at| dialect::cell(row, at)).collect(),
        };
        Ok(rows.iter().map(row).collect())
    }

    fn now(&self) -> Result<Millis, Error> {
        Ok(self.now.get())
    }

    fn size(&self) -> Result<u64, Error> {
        self.number(&format!("SELECT {USED} AS value FROM format")).map(i64::unsigned_abs)
    }

    /// A host that has lost its connection may still be running its calls.
    fn is_gone(&self, _: i64) -> bool {
        false
    }

    fn reachable_since(&self) -> Millis {
        self.connected_at
    }
}
