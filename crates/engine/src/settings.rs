//! What the user can choose about a run.

use std::{num::NonZeroU64, time::Duration};

use semel_core::{Error, Guarantee, Result};

const RETRY_FOR_DEFAULT: Duration = Duration::from_secs(600);

/// What the user can choose about a run. The default adapts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    /// The most source records in a commit.
    pub batch: Option<NonZeroU64>,
    /// The longest that a transaction takes in records.
    pub commit_interval: Option<Duration>,
    /// How long an outage may last. By default 10 minutes, and without limit when following.
    pub retry_for: Option<Duration>,
    /// The source follows, and so never ends.
    pub follow: bool,
    /// Run even if the pair of ends may double a record.
    pub allow_duplicates: bool,
}

impl Settings {
    /// Refuses a pair of ends that promises less than the user has accepted.
    pub fn admit(&self, guarantee: Guarantee) -> Result<()> {
        if guarantee != Guarantee::AtLeastOnce || self.allow_duplicates {
            return Ok(());
        }
        Err(Error::usage("between this source and this destination, a crash can double records")
            .hint("pass --allow-duplicates to accept at least once"))
    }

    pub(crate) fn patience(&self) -> Duration {
        self.retry_for.unwrap_or(if self.follow { Duration::MAX } else { RETRY_FOR_DEFAULT })
    }
}
