//! The side file `NAME.semel`: a line with its version, then one checksummed line for each claim and commit.
//!
//! A commit appends only what it changed. When most lines are out of date, the journal is replaced by one
//! that has a line for each lane.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use semel_core::{
    Error, LaneId, LetterId, LetterState, PipelineName, Position, PositionChange, Result, StoredLane,
    StoredLetter, check_version,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{address::side_file, writer_lock::resolved};

const VERSION: u32 = 1;
const HEADING: &str = "semel journal version ";

/// How many bytes of outdated lines are always tolerated.
const SLACK_BYTES: u64 = 256 << 10;

/// The committed part of the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub length: u64,
    /// A hash of the last bytes of it.
    pub tail: u64,
    /// Raised whenever a run goes on with a file that someone else has changed.
    pub generation: u64,
    /// The header of a CSV file.
    pub columns: Vec<String>,
    /// The last run ended cleanly, so any bytes past `length` are not ours to cut.
    pub closed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneEntry {
    pub pipeline: PipelineName,
    pub lane: LaneId,
    pub stored: StoredLane,
    /// The generation of the file that this lane last saw.
    pub generation: u64,
    pub updated: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewinds: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub extent: Extent,
    pub lane: LaneEntry,
    pub change: PositionChange,
    /// Dead letters that are new, or have been resolved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub letters: Vec<StoredLetter>,
}

#[derive(Debug, Default)]
pub struct State {
    pub extent: Extent,
    pub lanes: BTreeMap<(PipelineName, LaneId), (LaneEntry, Position)>,
    pub letters: BTreeMap<LetterId, StoredLetter>,
}

fn path_beside(target: &Path) -> PathBuf {
    side_file(&resolved(target), ".semel")
}

impl Entry {
    fn to_line(&self) -> String {
        let json = serde_json::to_string(self).expect("an entry is plain data");
        format!("{:016x} {json}\n", xxh3_64(json.as_bytes()))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let (checksum, json) = str::from_utf8(line.strip_suffix(b"\n")?).ok()?.split_once(' ')?;
        (u64::from_str_radix(checksum, 16).ok()? == xxh3_64(json.as_bytes()))
            .then(|| serde_json::from_str(json).ok())?
    }
}

impl State {
    /// `None` if there is no journal.
    pub fn read(target: &Path) -> Result<Option<Self>> {
        let path = path_beside(target);
        match fs::read(&path) {
            Ok(bytes) => Self::parse(&bytes, &path.to_string_lossy()).map(Some),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::failed(format!("can't read {}: {cause}", path.display()))),
        }
    }

    /// Only the last line can have been torn by a crash, and not if it is the first: that one is never appended.
    fn parse(bytes: &[u8], name: &str) -> Result<Self> {
        let damaged = |line: usize| {
            Error::changed(format!("{name} is damaged in line {line}"))
                .hint("restore it, and the file beside it, from a backup")
        };
        let lines: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
        let version = lines
            .first()
            .and_then(|line| str::from_utf8(line).ok()?.strip_prefix(HEADING)?.trim_end().parse().ok());
        check_version(name, version.ok_or_else(|| damaged(1))?, VERSION)?;
        let mut state = Self::default();
        for (number, line) in (1..).zip(&lines).skip(1) {
            match Entry::parse(line) {
                Some(entry) => state.apply(entry),
                None if number == lines.len() && number > 2 => {}
                None => return Err(damaged(number)),
            }
        }
        Ok(state)
    }

    pub fn pending_letters(&self, pipeline: &PipelineName) -> u64 {
        self.letters
            .values()
            .filter(|letter| letter.pipeline == *pipeline && letter.state == LetterState::Pending)
            .count() as u64
    }

    pub fn apply(&mut self, Entry { extent, lane, change, letters }: Entry) {
        self.letters.extend(letters.into_iter().map(|letter| (letter.id, letter)));
        let key = (lane.pipeline.clone(), lane.lane);
        let mut position = self.lanes.remove(&key).map(|(_, position)| position).unwrap_or_default();
        change.apply_to(&mut position);
        self.lanes.insert(key, (lane, position));
        self.extent = extent;
    }
}

pub struct Journal {
    pub state: State,
    target: PathBuf,
    file: File,
    length: u64,
    rewrite_at: u64,
}

impl Journal {
    /// Replaces the journal, in one step, by one that holds `state`.
    pub fn write(target: &Path, state: State) -> io::Result<Self> {
        let mut text = format!("{HEADING}{VERSION}\n");
        let mut letters: Vec<StoredLetter> = state.letters.values().cloned().collect();
        for (lane, position) in state.lanes.values() {
            let change = PositionChange(
                position.iter().map(|(split, mark)| (split.clone(), Some(mark.clone()))).collect(),
            );
            text += &Entry {
                extent: state.extent.clone(),
                lane: lane.clone(),
                change,
                letters: std::mem::take(&mut letters),
            }
            .to_line();
        }
        let path = path_beside(target);
        let draft = side_file(&path, "-new");
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()?;
        let length = text.len() as u64;
        Ok(Self { state, target: target.to_owned(), file, length, rewrite_at: 2 * length + SLACK_BYTES })
    }

    pub fn append(&mut self, entry: Entry) -> io::Result<()> {
        let line = entry.to_line();
        self.file.write_all(line.as_bytes())?;
        self.file.sync_data()?;
        self.length += line.len() as u64;
        self.state.apply(entry);
        if self.length > self.rewrite_at {
            *self = Self::write(&self.target, std::mem::take(&mut self.state))?;
        }
        Ok(())
    }
}
