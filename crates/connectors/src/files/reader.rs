//! One open file, which may be rewritten while it is read.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use semel_formats::read::Encoding;

use super::{
    content::{Content, Supply},
    digest::Checkpoint,
    intake::Intake,
    mark::{FileMark, Stat},
};

/// How many of the bytes just read are read again, to notice that the file was truncated and has regrown.
const TAIL_BYTES: usize = 512;

/// The error of a read that found other bytes behind it.
pub const REWRITTEN: io::ErrorKind = io::ErrorKind::StaleNetworkFileHandle;

struct Handle {
    file: File,
    position: u64,
    /// Reads stop here, so that a file which keeps growing doesn't keep the others waiting.
    limit: u64,
    tail: Vec<u8>,
}

impl Handle {
    fn is_intact(&self) -> bool {
        let mut found = vec![0; self.tail.len()];
        self.file.read_exact_at(&mut found, self.position - self.tail.len() as u64).is_ok()
            && found == self.tail
    }
}

/// Shared between a reader and the decompressor that owns its stream.
#[derive(Clone)]
struct Shared(Arc<Mutex<Handle>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Handle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut handle = self.lock();
        let room = handle.limit.saturating_sub(handle.position).min(buffer.len() as u64) as usize;
        let length = handle.file.read_at(&mut buffer[..room], handle.position)?;
        // Checked after the read: if the old bytes are still there now, the new ones followed them.
        if !handle.is_intact() || (length == 0 && room > 0) {
            return Err(REWRITTEN.into());
        }
        handle.position += length as u64;
        handle.tail.extend_from_slice(&buffer[length.saturating_sub(TAIL_BYTES)..length]);
        let excess = handle.tail.len().saturating_sub(TAIL_BYTES);
        handle.tail.drain(..excess);
        Ok(length)
    }
}

pub struct Reader {
    handle: Shared,
    content: Content,
    pub intake: Intake,
    pub supply: Supply,
    /// The file's state when hashing began, if any later write is sure to change that.
    opened: Option<Stat>,
    /// Its state when the limit was set.
    pub seen: Stat,
}

impl Reader {
    pub fn open(path: &Path, encoding: Option<Encoding>) -> io::Result<Self> {
        let file = File::open(path)?;
        let seen = Stat::of(&file.metadata()?);
        let opened = Some(seen).filter(Stat::will_show_next_write);
        let handle =
            Shared(Arc::new(Mutex::new(Handle { file, position: 0, limit: seen.size, tail: Vec::new() })));
        let content = Content::new(handle.clone(), encoding)?;
        Ok(Self { handle, content, intake: Intake::default(), supply: Supply::More, opened, seen })
    }

    /// Reads until the intake has enough, or there is no more.
    pub fn fill(&mut self) -> io::Result<()> {
        while self.supply == Supply::More && self.intake.is_hungry() {
            self.supply = self.content.read(self.intake.buffer())?;
        }
        Ok(())
    }

    /// Hashes up to `offset` or the end, whichever comes first.
    pub fn pass(&mut self, offset: u64) -> io::Result<Checkpoint> {
        loop {
            self.intake.pass(offset);
            self.fill()?;
            if self.intake.digest.offset() >= offset || self.intake.pending().is_empty() {
                return Ok(self.intake.digest.checkpoint());
            }
        }
    }

    /// Goes to the end of what `mark` describes. False if the file doesn't begin with that.
    pub fn resume(&mut self, mark: &FileMark) -> io::Result<bool> {
        let matches =
            self.pass(mark.first.offset)? == mark.first && self.pass(mark.read.offset)? == mark.read;
        self.intake.mark = Some(mark.clone());
        Ok(matches && !mark.decoder.last_line_grew(self.intake.pending()))
    }

    /// Takes in what has been appended. False if the file must be opened and hashed again.
    pub fn extend(&mut self) -> io::Result<bool> {
        let now = self.stat()?;
        let is_untouched = (now.size, now.modified) == (self.seen.size, self.seen.modified);
        let has_grown = now.size > self.seen.size && !self.content.is_compressed;
        if !(is_untouched || has_grown) || !self.handle.lock().is_intact() {
            return Ok(false);
        }
        if has_grown {
            (self.handle.lock().limit, self.supply) = (now.size, Supply::More);
        }
        self.seen = now;
        self.fill()?;
        Ok(self.intake.mark.as_ref().is_none_or(|mark| !mark.decoder.last_line_grew(self.intake.pending())))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::of(&self.handle.lock().file.metadata()?))
    }

    /// Whether the file still has a name somewhere.
    pub fn is_linked(&self) -> bool {
        self.handle.lock().file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }

    pub fn has_unread(&self) -> bool {
        self.supply != Supply::Dry || self.intake.awaits_end()
    }

    /// The file's state, if all of it has been read and it has had that state throughout.
    pub fn finished(&self) -> Option<Stat> {
        self.opened.filter(|opened| !self.has_unread() && self.stat().is_ok_and(|now| now == *opened))
    }

    pub fn is_packed(&self) -> bool {
        self.content.is_packed()
    }

    pub fn is_compressed(&self) -> bool {
        self.content.is_compressed
    }

    /// How many bytes of the file itself have been read.
    pub fn position(&self) -> u64 {
        self.handle.lock().position
    }
}
