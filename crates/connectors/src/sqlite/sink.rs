//! Claims and transactions.

use semel_core::{
    Care, Claim, Claimant, Error, ErrorKind, Outcome, Owner, Pipeline, Progress, Records, Refusal, Result,
};

use super::{
    Sqlite,
    database::{Database, lane_of},
    insert::Inserter,
    table::{DIALECT, Table},
};
use crate::{
    blocking::{BlockingSink, out_of_turn},
    sql::state::{self, Lane, Notes},
    writer_lock::WriterLock,
};

pub struct SqliteSink {
    address: Sqlite,
    pipeline: Pipeline,
    /// Declared before the lock, so that the connection closes before the lock is released.
    session: Option<Session>,
    lock: Option<WriterLock>,
}

/// What lasts from one claim to the next. Dropping it rolls back.
struct Session {
    database: Database,
    name: String,
    lane: Lane,
    transaction: Option<Transaction>,
}

struct Transaction {
    table: Table,
    notes: Notes,
    care: Care,
    /// What the user hears if it commits.
    news: Vec<String>,
}

impl SqliteSink {
    pub fn new(address: Sqlite, pipeline: Pipeline) -> Self {
        Self { address, pipeline, session: None, lock: None }
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(out_of_turn)
    }
}

impl Session {
    /// Everything but the commit itself. False if fenced.
    fn prepare(&self, transaction: &Transaction, owner: Owner, progress: &Progress) -> Result<bool> {
        // After some errors SQLite rolls back by itself, and what follows would then commit on its own.
        if self.database.connection.is_autocommit() {
            return Err(Error::failed("SQLite has rolled the transaction back"));
        }
        for statement in self.lane.move_marks(progress) {
            self.database.execute(&statement)?;
        }
        let target_id = transaction.table.sighting.as_ref().map_or("", |table| &table.id);
        Ok(self.database.execute(&self.lane.advance(owner, progress, target_id))? == 1)
    }
}

impl BlockingSink for SqliteSink {
    fn claim(&mut self, claimant: &mut Claimant) -> Result<Claim> {
        self.session = None;
        let name = self.address.table()?.to_owned();
        if self.lock.is_none() {
            self.lock = Some(WriterLock::acquire(&self.address.path, &self.pipeline)?);
        }
        let (database, lane) = (
            Database::write(&self.address.path, self.address.max_page_count)?,
            lane_of(&name, &self.pipeline),
        );
        database.batch("BEGIN IMMEDIATE")?;
        let survey = database.survey(&name, &self.pipeline)?;
        let claim = claimant.claim(&self.pipeline, survey.found(&format!("table {name}")))?;
        for (table, definition) in state::TABLES {
            database.batch(&format!("CREATE TABLE IF NOT EXISTS {table} {definition}"))?;
        }
        for statement in survey.store(&lane, &claim, &self.pipeline) {
            database.execute(&statement)?;
        }
        database.batch("COMMIT")?;
        self.session = Some(Session { database, name, lane, transaction: None });
        Ok(claim)
    }

    fn begin(&mut self, care: Care) -> Result<()> {
        let Session { database, name, lane, transaction } = self.session()?;
        database.batch("BEGIN IMMEDIATE")?;
        let notes = database.notes(lane)?;
        let table = Table::read(database, name, &notes)?;
        if !database.lane(lane)?.is_some_and(|lane| lane.describes(table.sighting.as_ref())) {
            return Err(state::changed_under_the_run(name));
        }
        *transaction = Some(Transaction { table, notes, care, news: Vec::new() });
        Ok(())
    }

    fn write(&mut self, records: &Records) -> Result<Vec<Refusal>> {
        let Some(Session { database, lane, transaction: Some(transaction), .. }) = &mut self.session else {
            return Err(out_of_turn());
        };
        let Transaction { table, notes, care, news } = transaction;
        let fit = table.schema.fit(records, DIALECT);
        if !fit.changes.is_empty() {
            news.extend(table.schema.news(&fit.changes, table.sighting.is_none()));
            table.apply(&fit.changes, database, &self.pipeline, notes)?;
            database.execute(&lane.store_notes(notes))?;
        }
        Inserter { database, table, care: *care }.insert(records, &fit.columns)
    }

    fn commit(&mut self, owner: Owner, progress: &Progress) -> Outcome {
        let Some(mut session) = self.session.take() else { return Outcome::RolledBack(out_of_turn()) };
        let Some(transaction) = session.transaction.take() else { return Outcome::RolledBack(out_of_turn()) };
        match session.prepare(&transaction, owner, progress) {
            Ok(true) => {}
            Ok(false) => return Outcome::Fenced,
            Err(error) => return Outcome::RolledBack(error),
        }
        match session.database.batch("COMMIT") {
            Ok(()) => {
                transaction.news.iter().for_each(|news| tracing::info!("{news}"));
                self.session = Some(session);
                Outcome::Committed
            }
            Err(error) if matches!(error.kind, ErrorKind::BadRecord | ErrorKind::Outage) => {
                Outcome::RolledBack(error)
            }
            Err(error) => Outcome::Unknown(error),
        }
    }

    fn abort(&mut self) {
        self.session = None;
    }

    fn check(&mut self, owner: Owner) -> Result<()> {
        let session = self.session()?;
        session
            .database
            .lane(&session.lane)?
            .map_or_else(|| Err(state::changed_under_the_run(&session.name)), |lane| lane.check(owner))
    }

    fn close(&mut self) {
        self.session = None;
        self.lock = None;
    }
}
