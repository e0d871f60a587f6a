//! Reads an object that has the keys of the one before it, as nearly all do.
//!
//! It only recognises: whatever it doesn't is left to `serde_json`, which also words the errors.

use semel_core::{Field, Records, Value};

/// Whether a key can be compared with its spelling in a file, byte for byte.
pub fn is_plain(field: &Field) -> bool {
    field.declared.is_none() && plain_length(field.name.as_bytes()) == field.name.len()
}

/// Adds the values. `other` takes one that is nested or has escapes, and returns what follows it. After `None`,
/// the record must be discarded.
#[inline]
pub fn push<'a>(
    text: &'a str,
    shape: &[Field],
    out: &mut Records,
    other: impl Fn(&'a str, &mut Records) -> Option<&'a str>,
) -> Option<()> {
    let (mut rest, mut before) = (text, b'{');
    for field in shape {
        rest = after(after(rest, before)?, b'"')?.strip_prefix(field.name.as_str())?.strip_prefix('"')?;
        rest = after(rest, b':')?.trim_start_matches(' ');
        let (value, length) = match rest.as_bytes() {
            [b'"', inner @ ..]
                if let length = plain_length(inner)
                    && inner.get(length) == Some(&b'"') =>
            {
                (Value::Text(&rest[1..=length]), length + 2)
            }
            [b'-' | b'0'..=b'9', ..] => {
                number_length(rest.as_bytes()).map(|length| (Value::Number(&rest[..length]), length))?
            }
            [b't', b'r', b'u', b'e', ..] => (Value::Bool(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Value::Bool(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Value::Null, 4),
            _ => {
                (rest, before) = (other(rest, out)?, b',');
                continue;
            }
        };
        out.push_value(value);
        (rest, before) = (&rest[length..], b',');
    }
    (after(rest, b'}')?.is_empty() && !shape.is_empty()).then_some(())
}

/// What follows a punctuation mark, which may have a space before it.
#[inline]
fn after(text: &str, mark: u8) -> Option<&str> {
    match text.as_bytes() {
        [first, ..] if *first == mark => text.get(1..),
        [b' ', second, ..] if *second == mark => text.get(2..),
        _ => None,
    }
}

/// How many bytes there are before a quote, a backslash or a control character.
#[inline]
pub fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let found = below(word, b' ')
            | below(word ^ (ONES * u64::from(b'"')), 1)
            | below(word ^ (ONES * u64::from(b'\\')), 1);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

/// The length of an integer or a plain decimal. An exponent is left over, and so not recognised.
#[inline]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits_from = |start: usize| {
        Some(bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count())
            .filter(|count| *count > 0)
    };
    let start = usize::from(bytes[0] == b'-');
    let end = start + digits_from(start).filter(|count| *count == 1 || bytes[start] != b'0')?;
    if bytes.get(end) == Some(&b'.') { Some(end + 1 + digits_from(end + 1)?) } else { Some(end) }
}
