//! The content of a stream: decompressed, and in UTF-8 if it was UTF-16. Both are told from its first bytes.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;
use semel_formats::read::{Encoding, Utf16};

type Stream = Box<dyn Read + Send>;

/// The most that one read asks for.
const READ_BYTES: usize = 128 << 10;

/// What came of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// There may be more.
    More,
    /// That is all for now.
    Dry,
    /// That is all, and it ends inside a compressed block or a character.
    Cut,
}

pub struct Content {
    stream: Stream,
    utf16: Option<Utf16>,
    pub is_compressed: bool,
}

impl Content {
    pub fn new(raw: impl Read + Send + 'static, encoding: Option<Encoding>) -> io::Result<Self> {
        let (magic, raw) = peek(Box::new(raw))?;
        let (stream, is_compressed): (Stream, bool) = match magic[..] {
            [0x1f, 0x8b, ..] => (Box::new(MultiGzDecoder::new(raw)), true),
            // The second is a skippable frame, which parallel compressors write first.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                (Box::new(zstd::Decoder::new(raw)?), true)
            }
            _ => (raw, false),
        };
        let (head, stream) = peek(stream)?;
        Ok(Self { stream, utf16: Utf16::detect(&head, encoding), is_compressed })
    }

    /// Whether its offsets differ from those of the stream.
    pub fn is_packed(&self) -> bool {
        self.is_compressed || self.utf16.is_some()
    }

    /// Reads once, and appends to `buffer`.
    pub fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<Supply> {
        let start = buffer.len();
        buffer.resize(start + READ_BYTES, 0);
        let result = self.stream.read(&mut buffer[start..]);
        buffer.truncate(start + *result.as_ref().unwrap_or(&0));
        if let Some(utf16) = &mut self.utf16 {
            utf16.convert(&buffer.split_off(start), buffer);
        }
        match result {
            Ok(0) if self.utf16.as_ref().is_some_and(Utf16::is_inside_character) => Ok(Supply::Cut),
            Ok(0) => Ok(Supply::Dry),
            Ok(_) => Ok(Supply::More),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(Supply::More),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Supply::Cut),
            Err(error) => Err(error),
        }
    }
}

/// The first four bytes, and the stream with them put back.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    let rest: Stream = match stream.by_ref().take(4).read_to_end(&mut head) {
        Ok(_) => stream,
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Box::new(CutOff),
        Err(error) => return Err(error),
    };
    Ok((head.clone(), Box::new(Cursor::new(head).chain(rest))))
}

/// A decompressor that has met the end too early doesn't always say so twice.
struct CutOff;

impl Read for CutOff {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::UnexpectedEof.into())
    }
}
