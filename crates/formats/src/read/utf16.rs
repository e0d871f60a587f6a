//! UTF-16 becomes UTF-8 before anything else looks at it, since its line ends are not single bytes.

use encoding_rs::{UTF_16BE, UTF_16LE};

use super::Encoding;

/// Stands for half a surrogate pair. It is never valid UTF-8, so the record that holds it is reported as bad.
const INVALID: u8 = 0xff;

/// Converts a stream that may be cut anywhere, even inside a character.
#[derive(Clone, Debug)]
pub struct Utf16 {
    big_endian: bool,
    pending: Vec<u8>,
}

impl Utf16 {
    /// A converter, if the stream that begins with `head` is UTF-16.
    pub fn detect(head: &[u8], given: Option<Encoding>) -> Option<Self> {
        let (big_endian, has_mark) = match (head, given.map(|encoding| encoding.0)) {
            // UTF-32, which is refused later for its NUL bytes.
            ([0xff, 0xfe, 0, 0, ..], _) => return None,
            ([0xff, 0xfe, ..], _) => (false, true),
            ([0xfe, 0xff, ..], _) => (true, true),
            ([0, 1..=0x7f, 0, 1..=0x7f, ..], _) => (true, false),
            ([1..=0x7f, 0, 1..=0x7f, 0, ..], _) => (false, false),
            (_, Some(given)) if given == UTF_16LE || given == UTF_16BE => (given == UTF_16BE, false),
            _ => return None,
        };
        // The output always starts with a mark, which tells the decoder that it is UTF-8.
        let mark = if big_endian { [0xfe, 0xff] } else { [0xff, 0xfe] };
        Some(Self { big_endian, pending: if has_mark { Vec::new() } else { mark.to_vec() } })
    }

    /// Appends the UTF-8 of the characters that are whole by the end of `bytes`.
    pub fn convert(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        self.pending.extend_from_slice(bytes);
        let unit = if self.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let mut pairs = self.pending.as_chunks().0;
        if let [whole @ .., last] = pairs
            && (0xd800..0xdc00).contains(&unit(*last))
        {
            pairs = whole;
        }
        for letter in char::decode_utf16(pairs.iter().copied().map(unit)) {
            match letter {
                Ok(letter) => out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => out.push(INVALID),
            }
        }
        self.pending.drain(..pairs.len() * 2);
    }

    /// Whether the bytes so far end inside a character.
    pub fn is_inside_character(&self) -> bool {
        !self.pending.is_empty()
    }
}
