//! Finds the records that a database refuses, by halving.
//!
//! The sink tries each range under a savepoint. Ranges come in order and never part siblings, so the result
//! is that of trying the source's records one by one.

use std::ops::Range;

use semel_core::{Error, Records, Refusal, Result};

pub struct Sift<'a> {
    records: &'a Records,
    pending: Vec<Range<usize>>,
    pub refusals: Vec<Refusal>,
}

impl<'a> Sift<'a> {
    pub fn new(records: &'a Records) -> Self {
        Self {
            records,
            pending: std::iter::once(0..records.len()).filter(|all| !all.is_empty()).collect(),
            refusals: Vec::new(),
        }
    }

    pub fn next(&mut self) -> Option<Range<usize>> {
        self.pending.pop()
    }

    /// The range was refused as a whole, and has been rolled back.
    pub fn refused(&mut self, range: Range<usize>, reason: Error) {
        let middle = self.records.siblings(range.start.midpoint(range.end));
        match [middle.start, middle.end].into_iter().find(|cut| range.start < *cut && *cut < range.end) {
            Some(cut) => self.pending.extend([cut..range.end, range.start..cut]),
            None => self.refusals.push(Refusal { index: range.start, reason }),
        }
    }
}

/// Leaving a record out is enough only if it has no siblings, which may have been written by now.
pub fn unless_parted(records: &Records, refusals: Vec<Refusal>) -> Result<Vec<Refusal>> {
    match refusals.iter().find(|refusal| records.siblings(refusal.index).len() > 1) {
        Some(parted) => Err(parted.reason.clone()),
        None => Ok(refusals),
    }
}
