//! The marks of all files, as reading has moved them, with the indexes that find a file's mark.

use std::collections::{BTreeMap, HashMap};

use semel_core::{Position, PositionChange, Result, SplitId};
use xxhash_rust::xxh3::xxh3_128;

use super::mark::{FileMark, Watch, Whereabouts};

/// The most bytes of a file that it takes to look it up.
pub const HEAD_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Ledger {
    marks: BTreeMap<SplitId, FileMark>,
    /// By the length of a head, then by its short hash. A head ends with the first record, or at the limit.
    heads: BTreeMap<u64, HashMap<u32, Vec<SplitId>>>,
    /// By address.
    watches: HashMap<String, Watch>,
    /// What the next chunk must carry.
    change: PositionChange,
}

impl Ledger {
    pub fn new(position: &Position) -> Result<Self> {
        let mut ledger = Self::default();
        for (split, mark) in position {
            match split.0.strip_prefix(Watch::PREFIX) {
                Some(address) => drop(ledger.watches.insert(address.to_owned(), Watch::parse(split, mark)?)),
                None => ledger.insert(split.clone(), FileMark::parse(split, mark)?),
            }
        }
        Ok(ledger)
    }

    fn insert(&mut self, split: SplitId, mark: FileMark) {
        if self.marks.get(&split).is_none_or(|known| known.first != mark.first) {
            let (length, hash) = match mark.rungs.at(HEAD_BYTES) {
                Some(rung) if mark.first.offset > HEAD_BYTES => (HEAD_BYTES, rung),
                _ => (mark.first.offset, mark.first.hash as u32),
            };
            self.heads.entry(length).or_default().entry(hash).or_default().push(split.clone());
        }
        self.marks.insert(split, mark);
    }

    pub fn get(&self, split: &SplitId) -> &FileMark {
        &self.marks[split]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SplitId, &FileMark)> {
        self.marks.iter()
    }

    /// The marks that have a place.
    pub fn attached(&self) -> impl Iterator<Item = (&SplitId, &FileMark)> {
        self.iter().filter(|(_, mark)| !mark.whereabouts.detached)
    }

    /// The marks that a file which begins with `head` may belong to.
    pub fn with_head(&self, head: &[u8]) -> Vec<SplitId> {
        let lengths = self.heads.range(..=head.len() as u64);
        let found =
            lengths.filter_map(|(length, known)| known.get(&(xxh3_128(&head[..*length as usize]) as u32)));
        found.flatten().cloned().collect()
    }

    /// A new file goes by the path at which it was first seen.
    pub fn unused_id(&self, path: &str) -> SplitId {
        let mut ids = (1..)
            .map(|count: u64| SplitId(if count == 1 { path.to_owned() } else { format!("{path}#{count}") }));
        ids.find(|id| !self.marks.contains_key(id)).expect("there are enough numbers")
    }

    pub fn set(&mut self, split: &SplitId, mark: FileMark) {
        self.change.set(split.clone(), mark.to_mark());
        self.insert(split.clone(), mark);
    }

    pub fn update(&mut self, split: &SplitId, change: impl FnOnce(&mut Whereabouts)) {
        let mut mark = self.get(split).clone();
        change(&mut mark.whereabouts);
        if mark != *self.get(split) {
            self.set(split, mark);
        }
    }

    pub fn watch(&self, address: &str) -> Option<Watch> {
        self.watches.get(address).copied()
    }

    pub fn keep_watch(&mut self, address: &str, watch: Watch) {
        if self.watches.insert(address.to_owned(), watch).is_none() {
            self.change.set(SplitId(format!("{}{address}", Watch::PREFIX)), watch.to_mark());
        }
    }

    pub fn take_change(&mut self) -> PositionChange {
        std::mem::take(&mut self.change)
    }
}
