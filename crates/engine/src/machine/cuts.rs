//! Where a commit must end.
//!
//! A position is known only at the end of a chunk, and the reader runs ahead of the commits. So both are
//! given the same cuts: the reader ends a chunk at each, and the machine commits there. Places are counts
//! of source records, as in [`Totals::read`](semel_core::Totals::read).

use std::{num::NonZeroU64, ops::Range};

use semel_core::Care;

/// Records that hold a bad one, to be replayed in two batches that meet at `cut`.
///
/// A run stops at a bad record only when it is the first of its batch. Everything before it is then
/// committed, and no more, even if the source replays in another order or an earlier record turns out bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Suspects {
    cut: u64,
    end: u64,
    care: Care,
}

impl Suspects {
    /// The sink has refused the record at `place`.
    pub fn one(place: u64, care: Care) -> Self {
        Self { cut: place, end: place + 1, care }
    }

    /// The sink has refused `batch` and named no record. If exact care didn't help, as with a constraint
    /// that is checked at commit, halving will. `None` when there is nothing left to narrow down.
    pub fn among(batch: Range<u64>, care: Care) -> Option<Self> {
        let cut = match (care, batch.end - batch.start) {
            (_, 0) | (Care::Exact, 1) => return None,
            (Care::Fast, _) => batch.end,
            (Care::Exact, records) => batch.start + records / 2,
        };
        Some(Self { cut, end: batch.end, care: Care::Exact })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cuts {
    /// Where the source was opened.
    pub start: u64,
    pub batch: Option<NonZeroU64>,
    pub suspects: Option<Suspects>,
}

impl Cuts {
    /// The first cut after `place`.
    pub fn after(&self, place: u64) -> u64 {
        let full = self.batch.map(|batch| place.saturating_add(batch.get() - (place - self.start) % batch));
        let suspects = self.suspects.iter().flat_map(|suspects| [suspects.cut, suspects.end]);
        suspects.chain(full).filter(|cut| *cut > place).min().unwrap_or(u64::MAX)
    }

    /// The care for a batch that begins at `place`.
    pub fn care(&self, place: u64) -> Care {
        self.suspects.filter(|suspects| place < suspects.end).map_or(Care::Fast, |suspects| suspects.care)
    }
}
