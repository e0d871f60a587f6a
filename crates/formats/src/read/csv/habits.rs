//! How each column of a file spells its values.
//!
//! A column's habit is decided when its first telling cell is met, from the rows that follow, and is then
//! stored with the position. `1,234` becomes 1234 or 1.234 only on evidence from the same file.

use std::borrow::Cow;

use semel_core::{ColumnType, Error, Field, Result};

use super::spelling::{self, ORDERS, Spelling};
use crate::{
    number::plain_integer,
    read::{DateOrder, DecimalMark, ReadOptions, frame::excerpt},
    time::Moment,
    types::boolean,
};

/// What people write for a missing value.
const NULL_LIKE: [&str; 12] = ["na", "n/a", "#n/a", "null", "none", "nil", "nan", "\\n", "-", "--", ".", "?"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Only nulls so far.
    Open,
    /// Only plain integers so far.
    Integers,
    Numbers(DecimalMark),
    /// With no order, only dates that need none so far.
    Dates(Option<DateOrder>),
    /// `true` and `false`, in any letter case.
    Truths,
    /// Cells are passed on as they are.
    Text,
}

/// How habits are stored: one letter a column.
const LETTERS: [(Habit, char); 10] = [
    (Habit::Open, '?'),
    (Habit::Integers, 'i'),
    (Habit::Numbers(DecimalMark::Point), '.'),
    (Habit::Numbers(DecimalMark::Comma), ','),
    (Habit::Dates(None), 'c'),
    (Habit::Dates(Some(DateOrder::DayFirst)), 'd'),
    (Habit::Dates(Some(DateOrder::MonthFirst)), 'm'),
    (Habit::Dates(Some(DateOrder::YearFirst)), 'y'),
    (Habit::Truths, 'b'),
    (Habit::Text, 't'),
];

impl Habit {
    pub fn letter(self) -> char {
        LETTERS.iter().find(|(habit, _)| *habit == self).map_or('?', |(_, letter)| *letter)
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        LETTERS.iter().find(|(_, known)| *known == letter).map(|(habit, _)| *habit)
    }

    /// The cell in its standard spelling, or `None` if this habit doesn't cover it.
    #[inline]
    pub fn respell(self, cell: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Text => Some(cell.into()),
            Self::Integers | Self::Numbers(_) if plain_integer(cell).is_some() => Some(cell.into()),
            Self::Dates(_) if Moment::parse(cell).is_some() => Some(cell.into()),
            Self::Truths => boolean(cell.trim()).map(|truth| if truth { "true" } else { "false" }.into()),
            Self::Open => None,
            _ => self.respell_slowly(cell),
        }
    }

    fn respell_slowly(self, cell: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Numbers(DecimalMark::Point) if crate::types::is_plain_decimal(cell) => Some(cell.into()),
            Self::Numbers(mark) => spelling::number(cell, mark).map(Cow::Owned),
            Self::Dates(order) => spelling::date(cell, order).map(Cow::Owned),
            _ => plain_integer(cell.trim()).map(|_| cell.trim().into()),
        }
    }

    /// Whether no later cell can change it.
    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Open | Self::Integers | Self::Dates(None))
    }
}

/// What the cells of one column show.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    integers: usize,
    numbers: usize,
    dates: usize,
    truths: usize,
    /// Numbers with a currency or percent sign.
    amounts: usize,
    codes: usize,
    texts: usize,
    not_point: bool,
    not_comma: bool,
    not_order: [bool; 3],
    /// The first cell that has more than one reading, or that isn't in the standard spelling.
    example: Option<String>,
    /// The first cell that is text.
    stray: Option<String>,
}

impl Evidence {
    pub fn add(&mut self, cell: &str) {
        match Spelling::of(cell) {
            Spelling::Integer => self.integers += 1,
            Spelling::Date => self.dates += 1,
            Spelling::Code => self.codes += 1,
            Spelling::Text if boolean(cell.trim()).is_some() => self.truths += 1,
            Spelling::Text => {
                let bare = cell.replace(['$', '€', '£', '¥', '%'], "");
                self.amounts += usize::from(bare.len() < cell.len() && Spelling::of(&bare).is_typed());
                self.texts += usize::from(!is_null_like(cell));
                self.stray.get_or_insert_with(|| cell.to_owned());
            }
            Spelling::Number { point, comma } => {
                self.numbers += 1;
                (self.not_point, self.not_comma) = (self.not_point || !point, self.not_comma || !comma);
                if self.example.as_ref().is_none_or(|example| !example.contains(',') && cell.contains(',')) {
                    self.example = Some(cell.to_owned());
                }
            }
            Spelling::OrderedDate(orders) => {
                self.dates += 1;
                self.not_order.iter_mut().zip(orders).for_each(|(not, fits)| *not |= !fits);
                self.example.get_or_insert_with(|| cell.to_owned());
            }
        }
    }

    /// A cell that keeps a column of numbers or dates from being one.
    pub fn stray(&self) -> Option<&str> {
        let typed = self.integers + self.numbers + self.dates + self.amounts;
        self.stray
            .as_deref()
            .filter(|_| self.codes == 0 && typed > (self.texts - self.amounts + self.truths) * 4)
    }

    /// The habit that this column proves by itself.
    pub fn proof(&self) -> Option<Habit> {
        let orders: Vec<DateOrder> = self.orders().collect();
        match (self.stray.is_some(), self.numbers > 0, self.not_point, self.not_comma, &orders[..]) {
            (true, ..) => None,
            (_, true, false, true, _) => Some(Habit::Numbers(DecimalMark::Point)),
            (_, true, true, false, _) => Some(Habit::Numbers(DecimalMark::Comma)),
            (_, false, _, _, [only]) => Some(Habit::Dates(Some(*only))),
            _ => None,
        }
    }

    fn orders(&self) -> impl Iterator<Item = DateOrder> {
        ORDERS.into_iter().zip(self.not_order).filter(|(_, not)| !not).map(|(order, _)| order)
    }
}

/// What is known about the whole file.
pub struct Setting<'a> {
    pub options: &'a ReadOptions,
    pub delimiter: u8,
    /// The habits that any of its columns has or proves.
    pub proven: Vec<Habit>,
}

impl Setting<'_> {
    /// The habit of a column that had `so_far`, and now shows `evidence`.
    pub fn decide(&self, field: &Field, so_far: Habit, evidence: &Evidence) -> Result<Habit> {
        let has_numbers = so_far == Habit::Integers || evidence.integers + evidence.numbers > 0;
        let has_dates = so_far == Habit::Dates(None) || evidence.dates > 0;
        let has_codes = evidence.codes > 0 && evidence.numbers == 0 && self.options.decimal.is_none();
        match field.declared {
            Some(ColumnType::Integer | ColumnType::Decimal) => self.numbers(field, evidence),
            Some(ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz) => {
                self.dates(field, evidence)
            }
            Some(_) => Ok(Habit::Text),
            None if !has_numbers
                && !has_dates
                && evidence.truths + evidence.codes == 0
                && evidence.stray.is_none() =>
            {
                Ok(Habit::Open)
            }
            None if evidence.truths > 0 => {
                let is_mixed = has_numbers || has_dates || has_codes || evidence.stray.is_some();
                Ok(if is_mixed { Habit::Text } else { Habit::Truths })
            }
            None if evidence.stray.is_some() || has_codes || has_numbers == has_dates => Ok(Habit::Text),
            None if has_numbers => self.numbers(field, evidence),
            None => self.dates(field, evidence),
        }
    }

    fn numbers(&self, field: &Field, evidence: &Evidence) -> Result<Habit> {
        let Some(example) = evidence.example.as_deref().filter(|_| evidence.numbers > 0) else {
            let usual = (evidence.codes > 0).then_some(DecimalMark::Point);
            return Ok(self.options.decimal.or(usual).map_or(Habit::Integers, Habit::Numbers));
        };
        let [point, comma] = [DecimalMark::Point, DecimalMark::Comma].map(Habit::Numbers);
        let decided = match (self.options.decimal, evidence.not_point, evidence.not_comma) {
            (Some(given), ..) => Some(Habit::Numbers(given)),
            (_, true, true) => Some(Habit::Text),
            (_, false, true) => Some(point),
            // Between commas, `"1,5"` is as likely a list.
            (_, true, false) => (self.delimiter != b',').then_some(comma),
            _ => match (self.proven.contains(&point), self.proven.contains(&comma)) {
                (true, false) => Some(point),
                (false, true) if self.delimiter != b',' => Some(comma),
                _ => (self.delimiter != b';' && !example.contains(',')).then_some(point),
            },
        };
        decided.ok_or_else(|| ambiguous(field, example, "number", "--decimal . or --decimal ,"))
    }

    fn dates(&self, field: &Field, evidence: &Evidence) -> Result<Habit> {
        let Some(example) = &evidence.example else { return Ok(Habit::Dates(self.options.dates)) };
        let possible: Vec<DateOrder> = evidence.orders().collect();
        let is_proven = |order: &&DateOrder| self.proven.contains(&Habit::Dates(Some(**order)));
        let proven: Vec<&DateOrder> = possible.iter().filter(is_proven).collect();
        // Nobody writes the month first with dots, or a short year first with a month's name after it.
        let is_dotted = example.split_whitespace().next().is_some_and(|day| day.matches('.').count() == 2);
        let has_long_year =
            example.split(|letter: char| !letter.is_ascii_digit()).take(3).any(|part| part.len() == 4);
        match (self.options.dates, &possible[..], &proven[..]) {
            (Some(order), ..) => Ok(Habit::Dates(Some(order))),
            // `40-11-12` may be a code, and a century is never made up unasked.
            (_, &[order], _) | (_, _, &[&order]) if has_long_year => Ok(Habit::Dates(Some(order))),
            (_, [], _) => Ok(Habit::Text),
            (_, [DateOrder::DayFirst, ..], _) if has_long_year && is_dotted => {
                Ok(Habit::Dates(Some(DateOrder::DayFirst)))
            }
            _ => Err(ambiguous(field, example, "date", "--dates dmy, --dates mdy or --dates ymd")),
        }
    }
}

fn ambiguous(field: &Field, example: &str, kind: &str, settings: &str) -> Error {
    let name = &field.name;
    Error::usage(format!(
        "column {name:?} holds {}, which as a {kind} has more than one reading",
        excerpt(example)
    ))
    .hint(format!("pass {settings}; to keep the column as it is, --types '{name}=text'"))
}

pub fn is_null_like(cell: &str) -> bool {
    NULL_LIKE.iter().any(|word| cell.trim().eq_ignore_ascii_case(word))
}

/// Says why a column is text.
pub fn stray_notice(field: &Field, cell: &str) -> String {
    let advice = format!("; if that means null, load into a new table with --null '{}'", cell.trim());
    let advice = if is_null_like(cell) { advice.as_str() } else { "" };
    format!("column {:?} is text only because of values such as {}{advice}", field.name, excerpt(cell))
}
