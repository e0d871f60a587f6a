//! Values as they travel: in the two formats of `COPY`, and in arrays.

use std::borrow::Cow;

use jiff::{SignedDuration, civil::DateTime};
use semel_formats::number::Decimal;

use super::datum::Datum;

const BINARY_START: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_END: &[u8] = b"\xff\xff";

/// From 1970 to 2000, where the server's dates begin.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Binary,
    Text,
}

impl Format {
    pub fn name(self) -> &'static str {
        if self == Self::Binary { "binary" } else { "text" }
    }

    pub fn start(self) -> &'static [u8] {
        if self == Self::Binary { BINARY_START } else { b"" }
    }

    pub fn end(self) -> &'static [u8] {
        if self == Self::Binary { BINARY_END } else { b"" }
    }

    #[inline]
    pub fn start_row(self, columns: usize, out: &mut Vec<u8>) {
        if self == Self::Binary {
            out.extend_from_slice(&(columns as u16).to_be_bytes());
        }
    }

    #[inline]
    pub fn push(self, datum: &Datum<'_>, is_last: bool, out: &mut Vec<u8>) {
        if self == Self::Binary {
            return datum.push_binary(out);
        }
        match datum.text() {
            Some(text) => text.bytes().for_each(|byte| match byte {
                b'\\' => out.extend_from_slice(b"\\\\"),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                _ => out.push(byte),
            }),
            None => out.extend_from_slice(b"\\N"),
        }
        out.push(if is_last { b'\n' } else { b'\t' });
    }
}

#[inline]
fn sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// An array of one dimension, in binary.
pub fn array<'a>(element: u32, items: impl ExactSizeIterator<Item = &'a Datum<'a>>) -> Vec<u8> {
    let mut out = Vec::with_capacity(20 + 16 * items.len());
    // Dimensions, whether there may be nulls, the type, the length, and the first index.
    [1, 1, element, items.len() as u32, 1].iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
    items.for_each(|item| item.push_binary(&mut out));
    out
}

/// Bytes that are equal for values that the server takes for equal. `loosely` allows for its own ideas of text.
pub fn push_key(datum: &Datum<'_>, loosely: bool, out: &mut Vec<u8>) {
    match datum {
        Datum::Numeric(number) => {
            let digits: Vec<u8> = number.significant_digits().collect();
            out.push(u8::from(number.negative && !digits.is_empty()));
            out.extend_from_slice(&number.whole_digits_needed().to_be_bytes());
            sized(&digits, out);
        }
        Datum::Text(text) if loosely => sized(text.trim().to_lowercase().as_bytes(), out),
        _ => datum.push_binary(out),
    }
}

/// An `integer` or a `bigint`, in binary.
#[inline]
pub fn push_integer(integer: i32, bytes: u8, out: &mut Vec<u8>) {
    if bytes == 4 {
        sized(&integer.to_be_bytes(), out)
    } else {
        sized(&i64::from(integer).to_be_bytes(), out)
    }
}

impl Datum<'_> {
    #[inline]
    fn push_binary(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            Self::Boolean(truth) => sized(&[u8::from(*truth)], out),
            Self::Integer { value, bytes: 2 } => sized(&(*value as i16).to_be_bytes(), out),
            Self::Integer { value, bytes: 4 } => sized(&(*value as i32).to_be_bytes(), out),
            Self::Integer { value, .. } | Self::Timestamp(value @ (i64::MIN | i64::MAX)) => {
                sized(&value.to_be_bytes(), out)
            }
            Self::Float4(float) => sized(&float.to_be_bytes(), out),
            Self::Float8(float) => sized(&float.to_be_bytes(), out),
            Self::Numeric(number) => push_numeric(number, out),
            Self::NotANumber => sized(&[0, 0, 0, 0, 0xc0, 0, 0, 0], out),
            Self::Date(days @ (i32::MIN | i32::MAX)) => sized(&days.to_be_bytes(), out),
            Self::Date(days) => sized(&(days - EPOCH_DAYS).to_be_bytes(), out),
            Self::Timestamp(micros) => sized(&(micros - EPOCH_MICROS).to_be_bytes(), out),
            Self::Uuid(uuid) => sized(&uuid.to_be_bytes(), out),
            Self::Text(text) => sized(text.as_bytes(), out),
            Self::Jsonb(json) => {
                out.extend_from_slice(&(json.len() as u32 + 1).to_be_bytes());
                out.push(1);
                out.extend_from_slice(json.as_bytes());
            }
        }
    }

    /// As the type's input function takes it. `None` is null.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let after = |micros: i64| {
            DateTime::constant(1970, 1, 1, 0, 0, 0, 0).saturating_add(SignedDuration::from_micros(micros))
        };
        Some(match self {
            Self::Null => return None,
            Self::Text(text) | Self::Jsonb(text) => Cow::Borrowed(text),
            Self::Date(i32::MAX) | Self::Timestamp(i64::MAX) => "infinity".into(),
            Self::Date(i32::MIN) | Self::Timestamp(i64::MIN) => "-infinity".into(),
            Self::Boolean(truth) => truth.to_string().into(),
            Self::Integer { value, .. } => value.to_string().into(),
            Self::Float4(float) => format!("{float:e}").into(),
            Self::Float8(float) => format!("{float:e}").into(),
            Self::Numeric(number) => number.to_json().into(),
            Self::NotANumber => "NaN".into(),
            Self::Date(days) => after(i64::from(*days) * 86_400_000_000).date().to_string().into(),
            Self::Timestamp(micros) => format!("{}+00", after(*micros)).into(),
            Self::Uuid(uuid) => format!("{uuid:032x}").into(),
        })
    }
}

/// A count of digits in base 10,000, the weight of the first, a sign, the places shown, and the digits.
fn push_numeric(number: &Decimal<'_>, out: &mut Vec<u8>) {
    let count = (number.whole.len() + number.fraction.len()) as i64;
    let padding = (-number.point()).rem_euclid(4);
    let groups = (padding + count + 3) / 4;
    let weight = (number.point() + padding) / 4 - 1;
    out.extend_from_slice(&(8 + 2 * groups as u32).to_be_bytes());
    for word in [groups, weight, if number.negative { 0x4000 } else { 0 }, number.scale().max(0)] {
        out.extend_from_slice(&(word as u16).to_be_bytes());
    }
    let mut digits = std::iter::repeat_n(0, padding as usize).chain(number.digits());
    for _ in 0..groups {
        let group = (0..4).fold(0, |group, _| group * 10 + u16::from(digits.next().unwrap_or(0)));
        out.extend_from_slice(&group.to_be_bytes());
    }
}
