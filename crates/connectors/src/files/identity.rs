//! Tells by its content whether a file has been read before.
//!
//! | The file, against what a mark describes | The mark's own file is still there | It is not |
//! |---|---|---|
//! | differs, if only after the header       | new                                | new       |
//! | is the same                             | a copy                             | moved     |
//! | goes on further                         | doubt, unless the original does too| moved     |
//! | ends sooner                             | compared with the original         | doubt     |

use std::{cmp::Reverse, fs, io, path::Path};

use semel_core::SplitId;
use semel_formats::read::Encoding;

use super::{
    ledger::{HEAD_BYTES, Ledger},
    mark::{FileMark, Stat},
    names,
    reader::Reader,
    scope::{Entry, Scope},
};
use crate::Copies;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    New,
    Moved(SplitId),
    Copy(SplitId),
    /// It holds all that was read of that split, and more.
    Longer(SplitId),
    /// It may be the start of that split, which is no longer there to compare.
    Shorter(SplitId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Overlap {
    Differs,
    Same,
    GoesOn,
    EndsSooner,
}

pub struct Inquiry<'a> {
    pub ledger: &'a Ledger,
    pub scope: &'a Scope,
    pub copies: Copies,
    pub encoding: Option<Encoding>,
}

impl Inquiry<'_> {
    pub fn identify(&self, entry: &Entry) -> io::Result<Identity> {
        let mut reader = Reader::open(&entry.path, self.encoding)?;
        reader.fill()?;
        let head = reader.intake.pending();
        let mut candidates = self.ledger.with_head(&head[..head.len().min(HEAD_BYTES as usize)]);
        candidates.retain(|split| {
            let known = &self.ledger.get(split).whereabouts;
            !known.superseded || known.path != entry.key
        });
        let mut overlaps = self.overlaps(&mut reader, candidates)?;
        overlaps.sort_by_key(|(split, overlap)| {
            (*overlap == Overlap::EndsSooner, Reverse(self.ledger.get(split).read.offset))
        });
        let mut doubt = None;
        for (split, overlap) in overlaps.into_iter().filter(|(_, overlap)| *overlap != Overlap::Differs) {
            match self.judge(entry, split, overlap)? {
                Identity::New => {}
                // A shorter match must not take the place of one that is in doubt.
                Identity::Moved(_) if doubt.is_some() => {}
                identity @ (Identity::Moved(_) | Identity::Copy(_)) => return Ok(identity),
                identity => doubt = doubt.or(Some(identity)),
            }
        }
        Ok(doubt.unwrap_or(Identity::New))
    }

    /// Compares the file with all candidates in one reading.
    fn overlaps(&self, reader: &mut Reader, candidates: Vec<SplitId>) -> io::Result<Vec<(SplitId, Overlap)>> {
        let marks: Vec<&FileMark> = candidates.iter().map(|split| self.ledger.get(split)).collect();
        let mut stops: Vec<(u64, bool, usize)> = (marks.iter().enumerate())
            .flat_map(|(index, mark)| [(mark.first.offset, false, index), (mark.read.offset, true, index)])
            .collect();
        stops.sort_unstable();
        let mut overlaps = vec![Overlap::EndsSooner; marks.len()];
        for (offset, is_end, index) in stops {
            let (mark, overlap) = (marks[index], &mut overlaps[index]);
            if *overlap == Overlap::Differs || !reader.intake.digest.rungs().agree(&mark.rungs) {
                *overlap = Overlap::Differs;
                continue;
            }
            let found = reader.pass(offset)?;
            *overlap = match is_end {
                false if found == mark.first => Overlap::EndsSooner,
                true if found == mark.read && reader.intake.pending().trim_ascii().is_empty() => {
                    Overlap::Same
                }
                true if found == mark.read => Overlap::GoesOn,
                true if found.offset < offset && reader.intake.digest.rungs().agree(&mark.rungs) => {
                    Overlap::EndsSooner
                }
                _ => Overlap::Differs,
            };
        }
        Ok(candidates.into_iter().zip(overlaps).collect())
    }

    fn judge(&self, entry: &Entry, split: SplitId, overlap: Overlap) -> io::Result<Identity> {
        let mark = self.ledger.get(&split);
        let known = &mark.whereabouts;
        let original = self.original(mark)?;
        let holds_all = overlap != Overlap::EndsSooner;
        let is_rotation = known.path != entry.key && names::base(&known.path) == names::base(&entry.key);
        Ok(match original {
            Some(stat) if holds_all && stat.is_same_file(&entry.stat) && !self.scope.covers(&known.path) => {
                Identity::Moved(split)
            }
            None if holds_all && (self.copies == Copies::Skip || known.unread || is_rotation) => {
                Identity::Moved(split)
            }
            _ if self.copies == Copies::Load && !is_rotation => Identity::New,
            None => Identity::Shorter(split),
            Some(_) if overlap == Overlap::Same => Identity::Copy(split),
            Some(_) => match (self.is_start_of(&entry.path, Path::new(&known.path))?, holds_all) {
                (true, false) => Identity::Copy(split),
                (true, true) if self.scope.covers(&known.path) => Identity::Copy(split),
                (_, true) => Identity::Longer(split),
                (false, false) => Identity::New,
            },
        })
    }

    /// The state of the mark's own file, if that is still where it was, with the bytes that were read.
    fn original(&self, mark: &FileMark) -> io::Result<Option<Stat>> {
        let path = Path::new(&mark.whereabouts.path);
        let metadata =
            fs::metadata(path).ok().filter(|metadata| metadata.is_file() && !mark.whereabouts.detached);
        let Some(stat) = metadata.as_ref().map(Stat::of) else { return Ok(None) };
        let is_intact = mark.whereabouts.finished == Some(stat)
            || Reader::open(path, self.encoding)?.pass(mark.read.offset)? == mark.read;
        Ok(is_intact.then_some(stat))
    }

    /// Whether a rotation holds all that was read of a file that is still at its path, and then goes another way.
    pub fn is_rival(&self, rotation: &Entry, mark: &FileMark, live: &Entry) -> io::Result<bool> {
        Ok(Reader::open(&rotation.path, self.encoding)?.resume(mark)?
            && !self.is_start_of(&rotation.path, &live.path)?)
    }

    fn is_start_of(&self, short: &Path, long: &Path) -> io::Result<bool> {
        let whole = Reader::open(short, self.encoding)?.pass(u64::MAX)?;
        Ok(Reader::open(long, self.encoding)?.pass(whole.offset)? == whole)
    }
}
