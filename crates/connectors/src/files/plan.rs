//! Matches the files that are there to the marks that are stored: by path first, then by content.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    path::Path,
    time::Instant,
};

use semel_core::{Error, Result, SplitId};

use super::{
    identity::Identity,
    mark::Stat,
    names::{self, Rotation},
    reader::Reader,
    scope::Entry,
    tracker::{GRACE, Setback, Tracker},
};
use crate::IfChanged;

/// A file that may hold something to read.
#[derive(Debug)]
pub enum Job {
    Known(SplitId, Entry),
    /// It is identified when its turn comes, by which time the files before it have marks.
    Unknown(Entry),
    /// It has been moved out of sight while open, and is read to its end through that handle.
    Departed(SplitId),
}

/// A mark whose file is not at its path.
struct Orphan {
    split: SplitId,
    /// Another file is there.
    is_displaced: bool,
}

impl Tracker {
    /// What there is to read among these files: first the rest of those that have been begun.
    pub fn plan(&mut self, entries: &[Entry]) -> Result<VecDeque<Job>, Setback> {
        if self.scope.is_glob() || entries.iter().all(|entry| entry.is_sibling) && self.scope.is_file() {
            self.keep_watch();
        }
        self.untangle(entries)?;
        let (mut orphans, unsettled) = self.verify(entries)?;
        let rotated = self.find_moved(&mut orphans, entries, &unsettled)?;
        let (mut known, mut unknown) = (VecDeque::new(), Vec::new());
        let mut left_alone = unsettled;
        self.settle_orphans(orphans, &rotated, &mut known, &mut left_alone)?;

        let departing: Vec<&SplitId> = known.iter().filter_map(Job::departed).collect();
        let attached = self.ledger.attached().filter(|(split, _)| !departing.contains(split));
        let owners: HashMap<&str, &SplitId> =
            attached.map(|(split, mark)| (&*mark.whereabouts.path, split)).collect();
        let (mut rotating, mut passed_over) = (self.bases_rotated_away(entries, &owners), Vec::new());
        let since = self.ledger.watch(&self.scope.address()).map_or(i64::MAX, |watch| watch.since);
        for entry in entries {
            let (owner, base) = (owners.get(&*entry.key).copied(), names::base(&entry.key));
            if owner.is_some_and(|owner| self.ledger.get(owner).whereabouts.rotated) {
                rotating.insert(base);
            }
            let was_missed = (entry.stat.modified >= since && !owners.contains_key(base))
                || self.empties.contains(&(entry.stat.device, entry.stat.inode));
            if entry.is_sibling && was_missed {
                rotating.insert(base);
            }
            // Rotations from before the first one that we should read are not asked for.
            let is_wanted = !entry.is_sibling || rotating.contains(base);
            passed_over.extend((!is_wanted && owner.is_none()).then_some(&entry.path));
            if is_wanted && !left_alone.contains(&entry.key) && self.done.get(&entry.key) != Some(&entry.stat)
            {
                match owner {
                    Some(owner) => known.push_back(Job::Known(owner.clone(), entry.clone())),
                    None => unknown.push(Job::Unknown(entry.clone())),
                }
            }
        }
        for path in passed_over {
            self.tell(path, "skipped: it looks like a rotation from before this pipeline began; name it, or use a glob, to load it");
        }
        known.extend(unknown);
        Ok(known)
    }

    /// A log that always opens with the same lines still matches its mark after a rotation, and so does the
    /// rotated file. The inode tells them apart, and without that the run stops.
    fn untangle(&mut self, entries: &[Entry]) -> Result<(), Setback> {
        let rotations: Vec<(&Entry, &str)> =
            entries.iter().filter_map(|entry| Some((entry, Rotation::of(&entry.key)?.base))).collect();
        if rotations.is_empty() {
            return Ok(());
        }
        let owners: HashMap<String, SplitId> = self
            .ledger
            .attached()
            .map(|(split, mark)| (mark.whereabouts.path.clone(), split.clone()))
            .collect();
        for (rotation, base) in
            rotations.into_iter().filter(|(rotation, _)| !owners.contains_key(&rotation.key))
        {
            let Some((split, live)) = owners.get(base).zip(entries.iter().find(|entry| entry.key == base))
            else {
                continue;
            };
            let mark = self.ledger.get(split);
            let Some(seen) =
                mark.whereabouts.seen.filter(|seen| mark.whereabouts.path == base && *seen != live.stat)
            else {
                continue;
            };
            let matches = |entry: &Entry| {
                Reader::open(&entry.path, self.options.read.encoding)
                    .and_then(|mut reader| reader.resume(mark))
                    .unwrap_or(false)
            };
            if seen.is_same_file(&rotation.stat) && !seen.is_same_file(&live.stat) && matches(rotation) {
                self.relocate(split, rotation, true);
            } else if rotation.stat.modified > seen.modified
                && self.inquiry().is_rival(rotation, mark, live).unwrap_or(false)
                && matches(live)
            {
                let (one, other) = (self.scope.label(&live.path), self.scope.label(&rotation.path));
                return Err(Error::changed(format!(
                    "{one} and {other} both begin with what was read from {one}, and go on differently"
                ))
                .hint(format!(
                    "if {other} is a rotation, move {one} away for one run; otherwise move {other} away"
                ))
                .into());
            }
        }
        Ok(())
    }

    /// Checks each mark against the file at its path. Returns the orphans, and the files too fresh to touch.
    fn verify(&mut self, entries: &[Entry]) -> Result<(Vec<Orphan>, HashSet<String>), Setback> {
        let is_fresh =
            |entry: &&Entry| self.options.settle.is_some_and(|settle| entry.stat.stillness() < settle);
        let unsettled: HashSet<String> =
            entries.iter().filter(is_fresh).map(|entry| entry.key.clone()).collect();
        let listed: HashMap<&str, &Entry> = entries.iter().map(|entry| (&*entry.key, entry)).collect();
        let (mut orphans, mut doubtful) = (Vec::new(), Vec::new());
        for (split, mark) in self.ledger.attached() {
            let path = &mark.whereabouts.path;
            match listed.get(&**path) {
                Some(entry) if mark.whereabouts.finished == Some(entry.stat) => {
                    self.done.insert(path.clone(), entry.stat);
                }
                Some(entry) if self.done.get(path) == Some(&entry.stat) || unsettled.contains(path) => {}
                Some(entry) => doubtful.push((split.clone(), *entry)),
                None if self.scope.covers(path) && !Path::new(path).exists() => {
                    orphans.push(Orphan { split: split.clone(), is_displaced: false });
                }
                None => {}
            }
        }
        for (split, entry) in doubtful {
            match self.resume(&split, entry)? {
                Some(reader) if !self.options.follow && !reader.has_unread() => {
                    self.done.insert(entry.key.clone(), entry.stat);
                    self.ledger.update(&split, |known| known.unread = false);
                }
                Some(reader) => self.park(split, reader),
                None => orphans.push(Orphan { split, is_displaced: true }),
            }
        }
        for path in unsettled.iter().filter(|_| !self.options.follow).collect::<Vec<_>>() {
            self.tell(path, "skipped for now: it has changed within --settle");
        }
        Ok((orphans, unsettled))
    }

    /// Looks for the orphans among the files that have no mark. Returns the bases of those that it finds.
    fn find_moved(
        &mut self,
        orphans: &mut Vec<Orphan>,
        entries: &[Entry],
        unsettled: &HashSet<String>,
    ) -> Result<HashSet<String>, Setback> {
        let mut rotated = HashSet::new();
        let has_rotations: HashSet<&str> =
            entries.iter().filter_map(|entry| Some(Rotation::of(&entry.key)?.base)).collect();
        let is_missed = |orphan: &Orphan| {
            let known = &self.ledger.get(&orphan.split).whereabouts;
            orphan.is_displaced || known.unread || has_rotations.contains(names::base(&known.path))
        };
        if !orphans.iter().any(is_missed) {
            return Ok(rotated);
        }
        let lost: HashSet<SplitId> = orphans.iter().map(|orphan| orphan.split.clone()).collect();
        let at_home = self.ledger.attached().filter(|(split, _)| !lost.contains(split));
        let owned: HashSet<String> = at_home.map(|(_, mark)| mark.whereabouts.path.clone()).collect();
        for entry in entries.iter().filter(|entry| !owned.contains(&entry.key)) {
            let split = match self.identify(entry) {
                Ok(Identity::Moved(split)) => split,
                Err(Setback::Stale) => return Err(Setback::Stale),
                // A file that can't be read is reported at its turn, if it has one.
                _ => continue,
            };
            let is_elsewhere = self.ledger.get(&split).whereabouts.path != entry.key;
            if let Some(index) = orphans.iter().position(|orphan| orphan.split == split && is_elsewhere) {
                rotated.insert(names::base(&self.ledger.get(&split).whereabouts.path).to_owned());
                let was_displaced = orphans.swap_remove(index).is_displaced;
                self.relocate(&split, entry, was_displaced);
            }
        }
        // An orphan's place may be held by a mark that was not checked, because its file is too fresh.
        let is_waiting = |orphan: &Orphan| {
            let base = names::base(&self.ledger.get(&orphan.split).whereabouts.path);
            self.options.follow && unsettled.iter().any(|path| names::base(path) == base)
        };
        if orphans.iter().any(is_waiting) { Err(Setback::Stale) } else { Ok(rotated) }
    }

    /// Decides about the orphans that were not found.
    fn settle_orphans(
        &mut self,
        orphans: Vec<Orphan>,
        rotated: &HashSet<String>,
        jobs: &mut VecDeque<Job>,
        left_alone: &mut HashSet<String>,
    ) -> Result<(), Setback> {
        let mut troubles = Vec::new();
        for orphan in orphans {
            let known = &self.ledger.get(&orphan.split).whereabouts;
            let has_expired =
                known.rotated && (!orphan.is_displaced || rotated.contains(names::base(&known.path)));
            if has_expired && !known.unread {
                self.ledger.update(&orphan.split, |known| known.detached = true);
            } else if orphan.is_displaced || known.unread {
                troubles.push(orphan);
            }
        }
        let since = *self.trouble_since.get_or_insert_with(Instant::now);
        if !troubles.is_empty() && self.options.follow && since.elapsed() < GRACE {
            return Err(Setback::Stale);
        }
        self.trouble_since = None;
        troubles.into_iter().try_for_each(|orphan| Ok(self.settle(orphan, jobs, left_alone)?))
    }

    fn settle(
        &mut self,
        Orphan { split, is_displaced }: Orphan,
        jobs: &mut VecDeque<Job>,
        left_alone: &mut HashSet<String>,
    ) -> Result<()> {
        if let Some(mut reader) = self.unpark(&split).filter(Reader::is_linked)
            && reader.extend().unwrap_or(false)
        {
            self.park(split.clone(), reader);
            jobs.push_back(Job::Departed(split));
            return Ok(());
        }
        let mark = self.ledger.get(&split);
        let (path, records) = (mark.whereabouts.path.clone(), mark.records);
        let is_taken =
            self.ledger.attached().any(|(other, mark)| *other != split && mark.whereabouts.path == path);
        let label = self.scope.label(&path);
        match (is_displaced && !is_taken, self.options.if_changed) {
            (true, IfChanged::Stop) => {
                return Err(Error::changed(format!("{label} has changed within the {records} records already read from it"))
                    .hint("put it back as it was, or pass --if-changed restart to load all of it again, or --if-changed skip"));
            }
            (false, IfChanged::Stop) => {
                return Err(Error::changed(format!("{label} is gone, and only its first {records} records were read"))
                    .hint("put it back, under any name that this source covers, or pass --if-changed skip to go on without it"));
            }
            (true, IfChanged::Skip) => {
                self.tell(&path, "skipped: the part that was read has changed");
                self.done.extend(std::fs::metadata(&path).map(|found| (path.clone(), Stat::of(&found))));
                left_alone.insert(path);
            }
            (true, IfChanged::Restart) => {
                tracing::warn!(
                    "{label}: the part that was read has changed, so it is read again from its start"
                );
                self.ledger.update(&split, |known| (known.detached, known.superseded) = (true, true));
            }
            (false, _) => {
                self.tell(&path, &format!("gone after its first {records} records; the rest is given up"));
                self.ledger.update(&split, |known| known.detached = true);
            }
        }
        Ok(())
    }

    /// Files all of whose rotations that we have read are gone. Those that are left must be newer.
    fn bases_rotated_away<'a>(
        &'a self,
        entries: &[Entry],
        owners: &HashMap<&str, &SplitId>,
    ) -> HashSet<&'a str> {
        let gone = self
            .ledger
            .iter()
            .map(|(_, mark)| &mark.whereabouts)
            .filter(|known| known.rotated && known.detached);
        let mut bases: HashSet<&str> =
            gone.filter_map(|known| Some(Rotation::of(&known.path)?.base)).collect();
        for entry in entries.iter().filter(|entry| entry.is_sibling && owners.contains_key(&*entry.key)) {
            bases.remove(names::base(&entry.key));
        }
        bases
    }
}

impl Job {
    fn departed(&self) -> Option<&SplitId> {
        if let Self::Departed(split) = self { Some(split) } else { None }
    }

    /// How many bytes its file has.
    pub fn size(&self) -> u64 {
        match self {
            Self::Known(_, entry) | Self::Unknown(entry) => entry.stat.size,
            Self::Departed(_) => 0,
        }
    }
}
