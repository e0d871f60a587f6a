//! Transactions. After any failure the connection is dropped, and the next claim makes a new one.

use std::sync::Arc;

use async_trait::async_trait;
use semel_core::{
    Care, Claim, Claimant, Error, Fence, Outcome, Pipeline, Progress, Records, Refusal, Result, Sink,
};

use super::{
    Postgres, catalog,
    claim::{self, BEGIN, END_IF_IDLE},
    connection::Connection,
    copy::Copier,
    place::Place,
    table::{DIALECT, Table},
    zombies::Badge,
};
use crate::sql::state::{self, Lane, LaneRow, Notes};

pub struct PostgresSink {
    address: Postgres,
    pipeline: Pipeline,
    session: Option<Session>,
    transaction: Option<Transaction>,
}

struct Session {
    connection: Connection,
    place: Place,
    lane: Lane,
    badge: Badge,
}

struct Transaction {
    table: Table,
    notes: Notes,
    copier: Copier,
    care: Care,
    /// What the user hears if it commits.
    news: Vec<String>,
}

fn out_of_turn() -> Error {
    Error::outage("the connection to PostgreSQL has been given up")
}

impl PostgresSink {
    pub fn new(address: Postgres, pipeline: Pipeline) -> Self {
        Self { address, pipeline, session: None, transaction: None }
    }
}

impl Session {
    /// The lane, if `fence` is still its owner's.
    async fn owned_lane(&self, fence: &Fence) -> Result<LaneRow> {
        let rows = self.connection.query(&self.lane.select()).await?;
        let lane = LaneRow::parse(
            rows.first().ok_or_else(|| state::changed_under_the_run(&self.place.to_string()))?,
        )?;
        lane.check(fence.owner()).map(|()| lane)
    }

    /// Everything but the commit itself. False if the lane has another owner.
    async fn prepare(
        &self,
        transaction: &mut Transaction,
        fence: &Fence,
        progress: &Progress,
    ) -> Result<bool> {
        transaction.copier.finish(&self.connection).await?;
        self.connection.batch(END_IF_IDLE).await?;
        for statement in self.lane.move_marks(progress) {
            self.connection.execute(&statement).await?;
        }
        // That this succeeds also shows that the transaction has not failed, so `COMMIT` won't be a rollback.
        let target_id = transaction.table.sighting.as_ref().map_or("", |table| &table.id);
        Ok(self.connection.execute(&self.lane.advance(fence.owner(), progress, target_id)).await? == 1)
    }
}

#[async_trait]
impl Sink for PostgresSink {
    async fn claim(&mut self, claimant: &mut Claimant) -> Result<Claim> {
        self.abort().await;
        let connection = self.address.connect().await?;
        let (claim, place) =
            claim::claim(&connection, self.address.table()?, &self.pipeline, claimant).await?;
        self.session = Some(Session {
            connection,
            lane: place.lane(&self.pipeline),
            badge: Badge::new(&place, &self.pipeline),
            place,
        });
        Ok(claim)
    }

    async fn begin(&mut self, fence: &Fence, care: Care) -> Result<()> {
        let session = self.session.as_ref().ok_or_else(out_of_turn)?;
        let Session { connection, place, lane, badge } = session;
        let constraints = if care == Care::Exact { "SET CONSTRAINTS ALL IMMEDIATE" } else { "" };
        connection
            .batch(&format!(
                "{BEGIN}; SET LOCAL lock_timeout = '10s'; {}; {constraints}",
                badge.wear(fence.owner().token)
            ))
            .await?;
        // Checked after the badge is on: a successor either sees the badge, or has claimed by now.
        let stored = session.owned_lane(fence).await?;
        let sighting = catalog::sight(connection, place, true).await?;
        if !stored.describes(sighting.as_ref()) {
            return Err(state::changed_under_the_run(&place.to_string()));
        }
        let notes = Notes::parse(&connection.query(&lane.select_notes()).await?)?;
        let table = Table::read(connection, place, sighting, &notes).await?;
        self.transaction =
            Some(Transaction { table, notes, copier: Copier::default(), care, news: Vec::new() });
        Ok(())
    }

    async fn write(&mut self, records: Arc<Records>) -> Result<Vec<Refusal>> {
        let (Session { connection, place, lane, .. }, transaction) =
            self.session.as_ref().zip(self.transaction.as_mut()).ok_or_else(out_of_turn)?;
        let Transaction { table, notes, copier, care, news } = transaction;
        let fit = table.schema.fit(&records, DIALECT);
        if !fit.changes.is_empty() || (table.sighting.is_none() && !records.is_empty()) {
            copier.finish(connection).await?;
            news.extend(table.schema.news(&fit.changes, table.sighting.is_none()));
            table.apply(&fit.changes, connection, place, &self.pipeline, notes).await?;
            connection.execute(&lane.store_notes(notes)).await?;
        }
        copier.write(connection, table, &records, &fit.columns, *care).await
    }

    async fn commit(&mut self, fence: &Fence, progress: &Progress) -> Outcome {
        let Some((session, mut transaction)) = self.session.take().zip(self.transaction.take()) else {
            return Outcome::RolledBack(out_of_turn());
        };
        match session.prepare(&mut transaction, fence, progress).await {
            Ok(true) => {}
            Ok(false) => return Outcome::Fenced,
            Err(error) => return Outcome::RolledBack(error),
        }
        match session.connection.commit().await {
            Ok(()) => {
                transaction.news.iter().for_each(|news| tracing::info!("{news}"));
                self.session = Some(session);
                Outcome::Committed
            }
            Err((error, true)) => Outcome::RolledBack(error),
            Err((error, false)) => Outcome::Unknown(error),
        }
    }

    async fn abort(&mut self) {
        (self.session, self.transaction) = (None, None);
    }

    async fn check(&mut self, fence: &Fence) -> Result<()> {
        self.session.as_ref().ok_or_else(out_of_turn)?.owned_lane(fence).await.map(drop)
    }

    async fn close(&mut self) {
        if let (Some(session), None) = (self.session.take(), self.transaction.take()) {
            session.connection.close().await;
        }
    }
}
