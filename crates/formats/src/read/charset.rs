//! Turns a record's bytes into text. No byte is ever replaced by U+FFFD.

use std::borrow::Cow;

use encoding_rs::{UTF_8, WINDOWS_1252};
use semel_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Encoding, frame::Context};

/// This many bytes above ASCII in a row are a word in another script, not an accent in a Western one.
const FOREIGN_RUN: usize = 4;

/// Bytes, with the part of them that is known to be UTF-8. Checking many records at once is much faster.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub bytes: &'a [u8],
    valid: &'a str,
}

impl<'a> Window<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let valid = simdutf8::compat::from_utf8(bytes)
            .or_else(|error| simdutf8::basic::from_utf8(&bytes[..error.valid_up_to()]));
        Self { bytes, valid: valid.unwrap_or_default() }
    }

    fn utf8(&self, start: usize, length: usize) -> Option<&'a str> {
        let range = start..start + length;
        self.valid.get(range.clone()).or_else(|| str::from_utf8(&self.bytes[range]).ok())
    }
}

/// A file's encoding. It stays open for as long as the file has been all ASCII.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Charset(Option<&'static encoding_rs::Encoding>);

impl Charset {
    pub const UTF_8: Self = Self(Some(UTF_8));

    /// UTF-16 has become UTF-8 by the time that a decoder sees it.
    pub fn given(encoding: Option<Encoding>) -> Self {
        Self(encoding.map(|encoding| encoding.0.output_encoding()))
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// The text of the next `length` bytes. The outer error stops the file, and the inner one is the record's.
    #[inline]
    pub fn text<'a>(&mut self, context: &mut Context<'a>, length: usize) -> Result<Result<Cow<'a, str>>> {
        let utf8 = context.window.utf8(context.at, length);
        if let Some(text) = utf8.filter(|text| *self == Self::UTF_8 || text.is_ascii()) {
            return Ok(Ok(Cow::Borrowed(text)));
        }
        let encoding = match self.0 {
            Some(encoding) => encoding,
            None if utf8.is_some() => UTF_8,
            None => guess(context)?,
        };
        self.0 = Some(encoding);
        Ok(encoding
            .decode_without_bom_handling_and_without_replacement(&context.rest()[..length])
            .ok_or_else(|| {
                Error::bad_record(format!("the text is not valid {}", encoding.name()))
                    .hint("correct the file, or name its encoding with --encoding")
            }))
    }

    /// The same for a look ahead, which decides nothing and can't fail.
    pub fn glimpse<'a>(&self, bytes: &'a [u8]) -> Cow<'a, str> {
        let likely = || if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
        self.0.unwrap_or_else(likely).decode_without_bom_handling(bytes).0
    }
}

/// The first record beyond ASCII is not UTF-8. Either it is damaged, or the file is in a legacy encoding.
fn guess(context: &mut Context<'_>) -> Result<&'static encoding_rs::Encoding> {
    let lines = context.rest().split(|byte| matches!(byte, b'\r' | b'\n')).filter(|line| !line.is_ascii());
    let (valid, invalid): (Vec<&[u8]>, Vec<&[u8]>) = lines.partition(|line| str::from_utf8(line).is_ok());
    if valid.len() >= invalid.len() {
        return Ok(UTF_8);
    }
    let is_foreign = |line: &&[u8]| line.split(u8::is_ascii).any(|run| run.len() >= FOREIGN_RUN);
    let is_unassigned =
        |line: &&[u8]| line.iter().any(|byte| matches!(byte, 0x81 | 0x8d | 0x8f | 0x90 | 0x9d));
    if invalid.iter().any(|line| is_foreign(line) || is_unassigned(line)) {
        return Err(Error::usage("the text is not UTF-8, and doesn't look like Windows-1252")
            .hint("name its encoding, as in --encoding windows-1251 or --encoding shift_jis"));
    }
    context.notices.push("not UTF-8, so it is read as Windows-1252; --encoding names another".to_owned());
    Ok(WINDOWS_1252)
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.0.map_or("", encoding_rs::Encoding::name).to_owned()
    }
}

impl TryFrom<String> for Charset {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse().map(|encoding| Self::given(Some(encoding)))
    }
}
