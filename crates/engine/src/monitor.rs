//! What a run shows of itself while it works: metrics, and figures for a progress bar.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use semel_core::{Extent, Totals};

/// How far a run has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// What it is known to have committed.
    pub committed: Totals,
    /// Records in its open transaction.
    pub pending: u64,
    /// How much of the source is behind it, if the source can tell.
    pub extent: Option<Extent>,
}

/// A view of one run from outside. Its clones all watch the same run.
#[derive(Clone, Debug)]
pub struct Monitor {
    registry: Arc<Registry>,
    snapshot: Arc<Mutex<Snapshot>>,
    written: Counter,
    dead_letters: Counter,
    commits: Counter,
    commit_duration: Histogram,
    pub(crate) read: Counter,
    pub(crate) fencing_mismatches: Counter,
    pub(crate) retries: Counter,
}

impl Default for Monitor {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("semel");
        let commit_duration = Histogram::new(exponential_buckets(0.000_5, 2.0, 16));
        let help = "Time from asking for a commit to its outcome";
        registry.register_with_unit("commit_duration", help, Unit::Seconds, commit_duration.clone());
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            read: counter("records_read", "Records taken from the source, those read again included"),
            written: counter("records_written", "Records committed to the destination"),
            dead_letters: counter("dead_letters", "Bad records set aside"),
            commits: counter("commits", "Commits that landed"),
            fencing_mismatches: counter("fencing_mismatches", "Times that a newer run's token was found"),
            retries: counter("retries", "Failures after which the run waited and tried again"),
            commit_duration,
            snapshot: Arc::default(),
            registry: Arc::new(registry),
        }
    }
}

impl Monitor {
    /// The media type of [`metrics`](Self::metrics).
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// The metrics, in the text format that Prometheus scrapes.
    pub fn metrics(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("a String takes any text");
        text
    }

    /// How far the run has got.
    pub fn snapshot(&self) -> Snapshot {
        *self.lock()
    }

    pub(crate) fn set_progress(&self, committed: Totals, pending: u64) {
        self.written.inc_by(committed.written.saturating_sub(self.written.get()));
        self.dead_letters.inc_by(committed.dead_letters.saturating_sub(self.dead_letters.get()));
        self.commits.inc_by(committed.commits.saturating_sub(self.commits.get()));
        let mut snapshot = self.lock();
        *snapshot = Snapshot { committed, pending, ..*snapshot };
    }

    pub(crate) fn set_extent(&self, extent: Option<Extent>) {
        self.lock().extent = extent;
    }

    pub(crate) fn time_commit(&self, duration: Duration) {
        self.commit_duration.observe(duration.as_secs_f64());
    }

    fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.snapshot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
