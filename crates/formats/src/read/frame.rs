//! What the formats share while they cut bytes into records.

use semel_core::{Error, limits::RECORD_BYTES_MAX};

use super::{ReadOptions, charset::Window, csv, json};

/// What follows the bytes that a decoder is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// More bytes, which are there to be read.
    More,
    /// Nothing for now.
    Pause,
    /// Nothing ever, so a last line without a line end is whole.
    Final,
}

/// How far a record reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// Its bytes, without its line end.
    pub content: usize,
    /// With it.
    pub total: usize,
    pub line_ends: u64,
}

impl Line {
    pub fn unterminated(length: usize) -> Self {
        Self { content: length, total: length, line_ends: 0 }
    }

    /// The first line of `bytes`, if it is whole and within the limit.
    pub fn first(bytes: &[u8], ending: Ending, cr_ends_line: bool) -> Option<Self> {
        let reach = &bytes[..bytes.len().min(RECORD_BYTES_MAX + 2)];
        let end =
            if cr_ends_line { memchr::memchr2(b'\r', b'\n', reach) } else { memchr::memchr(b'\n', reach) };
        let line = match end {
            Some(end) if bytes[end..].starts_with(b"\r\n") => {
                Self { content: end, total: end + 2, line_ends: 1 }
            }
            Some(end) => Self { content: without_cr(&bytes[..end]), total: end + 1, line_ends: 1 },
            None if ending == Ending::Final => Self::unterminated(bytes.len()).without_cr(bytes),
            None => return None,
        };
        (line.content <= RECORD_BYTES_MAX).then_some(line)
    }

    fn without_cr(self, bytes: &[u8]) -> Self {
        Self { content: without_cr(bytes), ..self }
    }
}

fn without_cr(line: &[u8]) -> usize {
    line.strip_suffix(b"\r").unwrap_or(line).len()
}

/// What comes next in a file.
#[derive(Debug)]
pub enum Frame {
    /// A record that is not whole yet, or one for which there is no room.
    Wait,
    /// Bytes that are no record.
    Skip(Line),
    /// A record whose values have been pushed, with the index of its shape.
    Record(Line, usize),
    Bad(Line, Error),
}

/// What lasts for one call of the decoder.
pub struct Context<'a> {
    pub window: Window<'a>,
    pub at: usize,
    pub line: u64,
    pub ending: Ending,
    pub cr_ends_line: bool,
    pub options: &'a ReadOptions,
    /// No more records may be added. What is no record can still be skipped, which saves an empty commit.
    pub is_full: bool,
    pub notices: Vec<String>,
    /// The shape of the latest record.
    pub shape: Option<usize>,
    pub csv: csv::Scratch,
    pub json: json::Scratch,
}

impl<'a> Context<'a> {
    pub fn new(window: Window<'a>, ending: Ending, options: &'a ReadOptions, cr_ends_line: bool) -> Self {
        Self {
            window,
            at: 0,
            line: 1,
            ending,
            cr_ends_line,
            options,
            is_full: false,
            notices: Vec::new(),
            shape: None,
            csv: csv::Scratch::default(),
            json: json::Scratch::default(),
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.window.bytes[self.at..]
    }

    pub fn next_line(&self) -> Option<Line> {
        Line::first(self.rest(), self.ending, self.cr_ends_line)
    }
}

pub fn too_long() -> Error {
    Error::bad_record(format!("the record is longer than the limit of {} MiB", RECORD_BYTES_MAX >> 20))
}

/// A value as a message quotes it: escaped, and not too long.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}
