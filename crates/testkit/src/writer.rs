//! Drives a sink by hand, as the engine would.

use std::{ops::Range, sync::Arc};

use semel_core::{
    Care, Claim, Claimant, Destination, Error, Mark, Nonce, Outcome, Pipeline, Position, PositionChange,
    Progress, Records, Refusal, Result, Sink, SplitId, Totals,
};

use crate::data;

/// The pipeline of this name, reading `test.csv`.
pub fn pipeline(name: &str) -> Pipeline {
    Pipeline::new(name, "test.csv")
}

/// The position that [`Writer`] stores once it has read this many records.
pub fn position_at(read: u64) -> Position {
    Position::from([(SplitId("test".into()), Mark(format!(r#"{{"version":1,"read":{read}}}"#)))])
}

/// One process's sink, with its claim. Dropping it is a crash.
pub struct Writer {
    /// The sink.
    pub sink: Box<dyn Sink>,
    /// The process's memory of its claims.
    pub claimant: Claimant,
    /// The latest claim. Its position and totals follow each commit.
    pub claim: Claim,
    pending: Totals,
}

impl Writer {
    /// Starts the pipeline of this name, which must succeed.
    pub async fn start(destination: &dyn Destination, name: &str) -> Self {
        Self::try_start(destination, &pipeline(name)).await.expect("the first claim")
    }

    /// Starts a pipeline, as a new process.
    pub async fn try_start(destination: &dyn Destination, pipeline: &Pipeline) -> Result<Self> {
        let (mut sink, mut claimant) = (destination.sink(pipeline), Claimant::new(Nonce(fastrand::i64(..))));
        let claim = sink.claim(&mut claimant).await?;
        claimant.confirm(claim.fence.owner());
        Ok(Self { sink, claimant, claim, pending: Totals::default() })
    }

    /// The error with which the pipeline of this name fails to start.
    pub async fn refusal(destination: &dyn Destination, name: &str) -> Error {
        Self::try_start(destination, &pipeline(name)).await.err().expect("the claim should be refused")
    }

    /// Claims again, as the same process.
    pub async fn claim_again(&mut self) -> Result<()> {
        self.claim = self.sink.claim(&mut self.claimant).await?;
        self.claimant.confirm(self.claim.fence.owner());
        Ok(())
    }

    /// Opens a transaction.
    pub async fn begin(&mut self, care: Care) -> Result<()> {
        self.pending = Totals { commits: 1, ..Totals::default() };
        self.sink.begin(&self.claim.fence, care).await
    }

    /// Adds records to the transaction.
    pub async fn write(&mut self, records: Arc<Records>) -> Result<Vec<Refusal>> {
        let read = records.len() as u64;
        let refusals = self.sink.write(records).await?;
        self.pending.read += read;
        self.pending.written += read - refusals.len() as u64;
        Ok(refusals)
    }

    /// Commits, with the position of [`position_at`].
    pub async fn commit(&mut self) -> Outcome {
        let marks = position_at(self.claim.lane.totals.read + self.pending.read);
        self.commit_change(PositionChange(
            marks.into_iter().map(|(split, mark)| (split, Some(mark))).collect(),
        ))
        .await
    }

    /// Commits, with this change to the position.
    pub async fn commit_change(&mut self, change: PositionChange) -> Outcome {
        let mut position = self.claim.position.clone();
        change.apply_to(&mut position);
        let totals = self.claim.lane.totals.plus(self.pending);
        let progress = Progress { change, totals, splits: position.len() as u64 };
        let outcome = self.sink.commit(&self.claim.fence, &progress).await;
        if outcome == Outcome::Committed {
            (self.claim.position, self.claim.lane.totals) = (position, totals);
        }
        outcome
    }

    /// One whole transaction. Any outcome but a commit is an error.
    pub async fn try_store(&mut self, records: Arc<Records>, care: Care) -> Result<Vec<Refusal>> {
        self.begin(care).await?;
        let refusals = self.write(records).await?;
        match self.commit().await {
            Outcome::Committed => Ok(refusals),
            Outcome::Fenced => Err(Error::fenced()),
            Outcome::RolledBack(error) | Outcome::Unknown(error) => Err(error),
        }
    }

    /// One whole transaction, which must take every record.
    pub async fn store(&mut self, records: Arc<Records>) {
        assert_eq!(self.try_store(records, Care::Fast).await, Ok(Vec::new()));
    }

    /// Opens a transaction and writes these orders, without committing.
    pub async fn stage(&mut self, ids: Range<u64>) {
        self.begin(Care::Fast).await.expect("begin");
        assert_eq!(self.write(data::orders(ids)).await, Ok(Vec::new()));
    }

    /// Ends the run cleanly.
    pub async fn close(mut self) {
        self.sink.close().await;
    }
}
