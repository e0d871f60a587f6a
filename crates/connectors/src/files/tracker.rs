//! What a run remembers about its files: their marks, the readers that it keeps open, and what it has said.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    path::Path,
    time::{Duration, Instant},
};

use semel_core::{Error, Position, Result, SplitId};

use super::{
    identity::{Identity, Inquiry},
    ledger::Ledger,
    mark::{Stat, Watch},
    names::{self, Rotation},
    reader::{REWRITTEN, Reader},
    scope::{Entry, Scope},
};
use crate::SourceOptions;

/// A rotation takes several steps, so what looks wrong while following must last this long to count.
pub const GRACE: Duration = Duration::from_secs(1);

/// The most files that are kept open between turns. The others are hashed again when they grow.
const PARKED_MAX: usize = 200;

/// Why work on the files can't go on as planned.
#[derive(Debug)]
pub enum Setback {
    /// Something moved under us. Look again.
    Stale,
    Error(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub struct Tracker {
    pub scope: Scope,
    pub options: SourceOptions,
    pub ledger: Ledger,
    parked: VecDeque<(SplitId, Reader)>,
    /// The state in which each file was last read to its end, or passed over.
    pub done: HashMap<String, Stat>,
    told: HashSet<String>,
    pub trouble_since: Option<Instant>,
    started: Watch,
    /// The devices and inodes of files that had no record yet.
    pub empties: HashSet<(u64, u64)>,
}

impl Tracker {
    pub fn new(scope: Scope, options: SourceOptions) -> Self {
        let (ledger, parked, done, told) = Default::default();
        Self {
            scope,
            options,
            ledger,
            parked,
            done,
            told,
            trouble_since: None,
            started: Watch::now(),
            empties: HashSet::new(),
        }
    }

    pub fn reset(&mut self, position: &Position) -> Result<()> {
        (self.ledger, self.trouble_since) = (Ledger::new(position)?, None);
        self.parked.clear();
        self.done.clear();
        Ok(())
    }

    /// Says something about a file, once in a run.
    pub fn tell(&mut self, path: impl AsRef<Path>, what: &str) {
        let message = format!("{}: {what}", self.scope.label(path));
        if self.told.insert(message.clone()) {
            tracing::warn!("{message}");
        }
    }

    pub fn setback(&self, path: &Path, cause: &io::Error) -> Setback {
        match cause.kind() {
            io::ErrorKind::NotFound | REWRITTEN => Setback::Stale,
            _ => Setback::Error(self.scope.unreadable(path, cause)),
        }
    }

    pub fn park(&mut self, split: SplitId, mut reader: Reader) {
        reader.intake.buffer().shrink_to_fit();
        self.parked.push_back((split, reader));
        if self.parked.len() > PARKED_MAX {
            self.parked.pop_front();
        }
    }

    pub fn unpark(&mut self, split: &SplitId) -> Option<Reader> {
        let index = self.parked.iter().position(|(parked, _)| parked == split)?;
        self.parked.remove(index).map(|(_, reader)| reader)
    }

    /// A reader at the end of what has been read, if the file at the entry's path still begins with that.
    pub fn resume(&mut self, split: &SplitId, entry: &Entry) -> Result<Option<Reader>, Setback> {
        let mut resume = || {
            match self.unpark(split) {
                Some(reader) if !reader.seen.is_same_file(&entry.stat) => self.park(split.clone(), reader),
                Some(mut reader) => match reader.extend()? {
                    true => return Ok(Some(reader)),
                    false => drop(reader),
                },
                None => {}
            }
            let mut reader = Reader::open(&entry.path, self.options.read.encoding)?;
            let matches = reader.resume(self.ledger.get(split))?;
            if matches {
                self.unpark(split);
            }
            Ok(matches.then_some(reader))
        };
        resume().map_err(|cause: io::Error| self.setback(&entry.path, &cause))
    }

    pub fn inquiry(&self) -> Inquiry<'_> {
        Inquiry {
            ledger: &self.ledger,
            scope: &self.scope,
            copies: self.options.copies,
            encoding: self.options.read.encoding,
        }
    }

    pub fn identify(&self, entry: &Entry) -> Result<Identity, Setback> {
        self.inquiry().identify(entry).map_err(|cause| self.setback(&entry.path, &cause))
    }

    /// A file with no record has no mark, and could rotate unnoticed.
    pub fn remember_empty(&mut self, stat: Stat) {
        self.empties.insert((stat.device, stat.inode));
        if self.scope.is_file() {
            self.keep_watch();
        }
    }

    pub fn keep_watch(&mut self) -> Watch {
        let address = self.scope.address();
        let watch = self.ledger.watch(&address).unwrap_or(self.started);
        self.ledger.keep_watch(&address, watch);
        watch
    }

    pub fn relocate(&mut self, split: &SplitId, entry: &Entry, was_displaced: bool) {
        self.done.remove(&entry.key);
        self.ledger.update(split, |known| {
            let is_rotation = Rotation::of(&entry.key).is_some_and(|to| to.base == names::base(&known.path));
            known.rotated |= was_displaced || is_rotation;
            (known.path, known.finished, known.seen) = (entry.key.clone(), None, Some(entry.stat));
            (known.detached, known.superseded) = (false, false);
        });
    }
}
