//! Dates and times in ISO 8601. Nothing here depends on the host's time zone.

use jiff::civil::Date;
use semel_core::ColumnType;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// A day, perhaps with a time of day, perhaps with an offset from UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Days since 1970-01-01.
    pub days: i32,
    /// Nanoseconds since midnight, on the clock that it was written in.
    pub nanos: Option<i64>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Reads `2024-03-01`, then perhaps `T` or a space and `10:30`, `10:30:00` or `10:30:00.123456789`,
    /// then perhaps `Z`, `+05`, `+0530` or `+05:30`. The year is 1 to 9999.
    pub fn parse(text: &str) -> Option<Self> {
        let ([y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2], rest) = text.as_bytes().split_first_chunk()?
        else {
            return None;
        };
        let year = two_digits(*y1, *y2, 99)? * 100 + two_digits(*y3, *y4, 99)?;
        let (month, day) = (two_digits(*m1, *m2, 12)?, two_digits(*d1, *d2, 31)?);
        let date = Date::new(year as i16, month as i8, day as i8).ok().filter(|_| year > 0)?;
        let days = (date.duration_since(Date::constant(1970, 1, 1)).as_secs() / 86_400) as i32;
        let [b'T' | b' ', rest @ ..] = rest else {
            return rest.is_empty().then_some(Self { days, nanos: None, offset: None });
        };
        let (nanos, rest) = time_of_day(rest)?;
        let offset = if rest.is_empty() { None } else { Some(offset(rest)?) };
        Some(Self { days, nanos: Some(nanos), offset })
    }

    /// Microseconds since 1970 in UTC, reading a time without an offset as UTC. `None` if that would cut
    /// digits off.
    pub fn micros(&self) -> Option<i64> {
        let nanos = self.nanos.unwrap_or(0);
        let offset = i64::from(self.offset.unwrap_or(0)) * 1_000_000;
        (nanos % 1_000 == 0).then(|| i64::from(self.days) * MICROS_PER_DAY + nanos / 1_000 - offset)
    }

    /// Whether a column of this type holds it with nothing cut. A column without a zone holds an instant in UTC.
    pub fn fits(&self, column: ColumnType) -> bool {
        match column {
            ColumnType::Date => self.nanos.unwrap_or(0) == 0 && self.offset.is_none(),
            ColumnType::Timestamp | ColumnType::TimestampTz => self.micros().is_some(),
            _ => false,
        }
    }
}

fn two_digits(tens: u8, ones: u8, most: i32) -> Option<i32> {
    let value =
        (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| (tens - b'0') * 10 + (ones - b'0'))?;
    Some(i32::from(value)).filter(|value| *value <= most)
}

fn time_of_day(text: &[u8]) -> Option<(i64, &[u8])> {
    let [h1, h2, b':', m1, m2, rest @ ..] = text else { return None };
    let minutes = two_digits(*h1, *h2, 23)? * 60 + two_digits(*m1, *m2, 59)?;
    let nanos = |seconds: i32| i64::from(minutes * 60 + seconds) * 1_000_000_000;
    let [b':', s1, s2, rest @ ..] = rest else { return Some((nanos(0), rest)) };
    let nanos = nanos(two_digits(*s1, *s2, 59)?);
    let [b'.', rest @ ..] = rest else { return Some((nanos, rest)) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if !(1..=9).contains(&digits.len()) {
        return None;
    }
    let fraction = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    Some((nanos + fraction * 10_i64.pow(9 - digits.len() as u32), rest))
}

fn offset(text: &[u8]) -> Option<i32> {
    let (sign, h1, h2, minutes) = match *text {
        [b'Z'] => return Some(0),
        [sign, h1, h2] => (sign, h1, h2, 0),
        [sign, h1, h2, m1, m2] | [sign, h1, h2, b':', m1, m2] => (sign, h1, h2, two_digits(m1, m2, 59)?),
        _ => return None,
    };
    // PostgreSQL takes no offset of 16 hours or more, and no zone has one.
    let seconds = two_digits(h1, h2, 15)? * 3_600 + minutes * 60;
    match sign {
        b'+' => Some(seconds),
        b'-' => Some(-seconds),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_instant_gives_the_same_microseconds() {
        let spellings = [
            "2023-03-11T21:00:00Z",
            "2023-03-12 02:30+05:30",
            "2023-03-12T02:30:00.000+0530",
            "2023-03-11 16:00-05",
        ];
        for text in spellings {
            assert_eq!(Moment::parse(text).unwrap().micros(), Some(1_678_568_400_000_000), "{text}");
        }
        assert_eq!(Moment::parse("1969-12-31"), Some(Moment { days: -1, nanos: None, offset: None }));
        assert_eq!(Moment::parse("1970-01-01T00:00:00.0000001").unwrap().micros(), None);
    }

    #[test]
    fn impossible_times_are_not_times() {
        for text in
            ["2023-02-29", "0000-01-01", "2023-01-01T24:00", "2023-01-01T10:00:60Z", "2023-01-01x", "2023"]
        {
            assert_eq!(Moment::parse(text), None, "{text}");
        }
    }
}
