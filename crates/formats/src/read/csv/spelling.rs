//! The ways in which people and spreadsheets spell numbers and dates.

use crate::{
    read::{DateOrder, DecimalMark},
    time::Moment,
    types::is_plain_decimal,
};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Two-digit years below this one are in the 2000s, as in POSIX.
const CENTURY_PIVOT: u32 = 69;

/// What a cell could be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// Digits alone.
    Integer,
    /// A number under a decimal point, under a decimal comma, or both.
    Number {
        point: bool,
        comma: bool,
    },
    /// A date or time with only one reading.
    Date,
    /// A date under some orders of day, month and year, in the order of [`ORDERS`].
    OrderedDate([bool; 3]),
    /// Digits that would lose something as a number, or that are more often a code: `007`, `10.200.100.200`.
    Code,
    Text,
}

pub const ORDERS: [DateOrder; 3] = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];

impl Spelling {
    pub fn of(cell: &str) -> Self {
        let cell = cell.trim();
        let digits = cell.strip_prefix('-').unwrap_or(cell);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return if is_plain_decimal(cell) { Self::Integer } else { Self::Code };
        }
        if date(cell, None).is_some() {
            return Self::Date;
        }
        let orders = ORDERS.map(|order| date(cell, Some(order)).is_some());
        if orders.contains(&true) {
            return Self::OrderedDate(orders);
        }
        match [DecimalMark::Point, DecimalMark::Comma].map(|mark| number(cell, mark).is_some()) {
            [false, false] => Self::Text,
            [true, true] if !cell.contains(['.', ',']) => Self::Code,
            [false, true] if !cell.contains(',') => Self::Code,
            [point, comma] => Self::Number { point, comma },
        }
    }

    pub fn is_typed(self) -> bool {
        !matches!(self, Self::Code | Self::Text)
    }
}

/// The number in JSON's spelling, if `cell` is one under this decimal mark.
pub fn number(cell: &str, mark: DecimalMark) -> Option<String> {
    let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let cell = cell.trim();
    let unsigned = cell.strip_prefix(['-', '\u{2212}']).unwrap_or(cell);
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let mut plain = String::from(if unsigned.len() < cell.len() { "-" } else { "" });
    match whole.chars().find(|letter| [other, ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(letter)) {
        None => plain.push_str(whole),
        Some(separator) => {
            let groups: Vec<&str> = whole.split(separator).collect();
            let are = |groups: &[&str], size: usize| groups.iter().all(|group| group.len() == size);
            let (last, middle) = groups[1..].split_last()?;
            // India groups by two before the last three.
            let is_regular = are(middle, 3) || (separator == ',' && groups[0].len() <= 2 && are(middle, 2));
            let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
            if !(1..=3).contains(&groups[0].len()) || last.len() != 3 || !is_regular || !are_digits {
                return None;
            }
            plain.extend(groups);
        }
    }
    plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    (is_plain_decimal(&plain) && !whole.contains('.') | (other == '.')).then_some(plain)
}

/// The date, perhaps with a time, in ISO 8601. Without `order`, only a spelling with one reading is taken.
pub fn date(cell: &str, order: Option<DateOrder>) -> Option<String> {
    let cell = cell.trim();
    if Moment::parse(cell).is_some() {
        return Some(cell.to_owned());
    }
    if !(6..=48).contains(&cell.len()) {
        return None;
    }
    let (day, time) = match cell.find(':') {
        Some(colon) => {
            let hour = cell[..colon].trim_end_matches(|letter: char| letter.is_ascii_digit()).len();
            (cell[..hour].strip_suffix([' ', 'T'])?, Some(time_of_day(&cell[hour..])?))
        }
        None => (cell, None),
    };
    let (year, month, day) = calendar_day(day.trim_end_matches([' ', ',']), order)?;
    let iso = format!("{year:04}-{month:02}-{day:02}{}", time.unwrap_or_default());
    Moment::parse(&iso).map(|_| iso)
}

fn calendar_day(text: &str, order: Option<DateOrder>) -> Option<(u32, u32, u32)> {
    let parts: Vec<&str> = text.split(['/', '-', '.', ' ', ',']).filter(|part| !part.is_empty()).collect();
    let &[first, second, third] = parts.as_slice() else { return None };
    let small = |part: &str| digits(part).filter(|_| part.len() <= 2);
    let year = |part: &str| match (digits(part)?, part.len()) {
        (year @ 1000.., 4) => Some(year),
        (year, 2) if order.is_some() => Some(year + if year < CENTURY_PIVOT { 2000 } else { 1900 }),
        _ => None,
    };
    let is_year_first = first.len() == 4 || (order == Some(DateOrder::YearFirst) && third.len() <= 2);
    if let Some(month) = month_named(first) {
        return Some((year(third)?, month, small(second)?));
    }
    if let Some(month) = month_named(second) {
        let (year_part, day_part) = if is_year_first { (first, third) } else { (third, first) };
        return Some((year(year_part)?, month, small(day_part)?));
    }
    // `1.2.10` is a version, and `12 10 2024` is three numbers.
    let separator = text.chars().find(|letter| matches!(letter, '/' | '-' | '.'))?;
    let is_version = separator == '.' && third.len() != 4 && (second.len() < 2 || third.len() < 2);
    if text.split(separator).map(str::trim_start).ne(parts.iter().copied()) || is_version {
        return None;
    }
    match order {
        _ if is_year_first => Some((year(first)?, small(second)?, small(third)?)),
        Some(DateOrder::DayFirst) => Some((year(third)?, small(second)?, small(first)?)),
        Some(DateOrder::MonthFirst) => Some((year(third)?, small(first)?, small(second)?)),
        Some(DateOrder::YearFirst) | None => None,
    }
}

fn month_named(word: &str) -> Option<u32> {
    let word = word.to_ascii_lowercase();
    let is_named =
        |month: &&str| *month == word || month[..3] == word || (word == "sept" && month.starts_with(&word));
    MONTHS.iter().position(is_named).map(|index| index as u32 + 1)
}

/// `9:05 pm` becomes ` 21:05`. What follows the hour is checked later, as ISO 8601.
fn time_of_day(text: &str) -> Option<String> {
    let (hour, rest) = text.split_once(':')?;
    let (hour, rest) = (digits(hour)?, rest.to_ascii_uppercase());
    let (hour, rest) = match (rest.strip_suffix("AM"), rest.strip_suffix("PM")) {
        (Some(rest), _) if (1..=12).contains(&hour) => (hour % 12, rest),
        (_, Some(rest)) if (1..=12).contains(&hour) => (hour % 12 + 12, rest),
        _ => (hour, rest.as_str()),
    };
    Some(format!(" {hour:02}:{}", rest.trim_end().replace(" UTC", "Z").replace(" +", "+").replace(" -", "-")))
}

fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}
