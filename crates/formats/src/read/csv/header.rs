//! Finds a table's delimiter and header. Where the evidence is thin it stops and asks, and never guesses.

use std::{cmp::Reverse, collections::HashMap};

use semel_core::{Error, Result, limits::FIELDS_MAX};

use super::{
    spelling::Spelling,
    split::{Dialect, Glimpse},
};
use crate::read::frame::{Context, Ending, excerpt};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// How many rows are looked at.
const ROWS_MAX: usize = 200;

/// The start of a table, under one delimiter.
pub struct Sample<'a> {
    pub dialect: Dialect,
    /// The rows that aren't blank.
    pub rows: Vec<Glimpse<'a>>,
    /// The most common number of cells in a row, other than 1 if there is any other.
    width: usize,
    rows_of_width: usize,
}

impl<'a> Sample<'a> {
    /// The sample under the delimiter that explains it best. Among equals, the earliest candidate wins.
    pub fn best(context: &Context<'a>, candidates: &[u8]) -> Self {
        let samples = candidates.iter().rev().map(|delimiter| Self::new(context, *delimiter));
        samples.max_by_key(Self::merit).expect("there is a candidate")
    }

    pub fn candidates(given: Option<u8>, prefers_tabs: bool) -> Vec<u8> {
        let mut candidates = given.map_or(DELIMITERS.to_vec(), |given| vec![given]);
        candidates.sort_by_key(|delimiter| !(prefers_tabs && *delimiter == b'\t'));
        candidates
    }

    fn new(context: &Context<'a>, delimiter: u8) -> Self {
        let plain = Self::under(
            context,
            Dialect {
                delimiter,
                padded: false,
                cr_ends_line: context.cr_ends_line,
                unquoted: context.options.quotes == Some(false),
            },
        );
        let is_padded = |row: &Glimpse<'_>| row.cells[1..].iter().all(|cell| cell.starts_with(b" "));
        match plain.rows.iter().find(|row| row.filled() > 1) {
            Some(row) if is_padded(row) => Self::under(context, Dialect { padded: true, ..plain.dialect }),
            _ => plain,
        }
    }

    fn under(context: &Context<'a>, dialect: Dialect) -> Self {
        let rows = dialect.glimpses(context.rest(), context.ending).filter(|row| row.filled() > 0);
        let rows: Vec<Glimpse<'a>> = rows.take(ROWS_MAX).collect();
        let mut counts: HashMap<usize, usize> = HashMap::new();
        rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
        let first = rows.first().map(|row| row.cells.len());
        let common = counts
            .into_iter()
            .max_by_key(|(width, count)| (*width > 1, *count, first == Some(*width), *width));
        let (width, rows_of_width) = common.unwrap_or((1, 0));
        Self { dialect, rows, width, rows_of_width }
    }

    /// A delimiter that splits the first row like the others beats one that only splits decimal commas.
    fn merit(&self) -> (bool, bool, usize, Reverse<usize>) {
        let first_agrees = self.rows.first().is_some_and(|row| row.cells.len() == self.width);
        let is_common = self.width > 1 && self.rows_of_width * 2 >= self.rows.len();
        let splits_first = self.rows.first().is_some_and(|row| row.cells.len() > 1);
        let weight = if is_common || splits_first { self.rows_of_width * FIELDS_MAX + self.width } else { 0 };
        (is_common && first_agrees, is_common, weight, Reverse(usize::from(self.width > 1)))
    }

    /// Whether a file of unknown kind is a table: its rows agree on several columns, under short names.
    pub fn is_table(&self) -> bool {
        let header = self.rows.iter().find(|row| row.cells.len() == self.width);
        let has_names = header.is_some_and(|row| row.cells.iter().all(|cell| cell.len() <= 64));
        let first_agrees = self.merit().0;
        self.width > 1 && has_names && (first_agrees || self.rows_of_width * 4 >= self.rows.len() * 3)
    }

    /// The index of the header among the rows. Those before it are titles.
    pub fn header(&self, ending: Ending) -> Result<Option<usize>> {
        let reach = self.rows.iter().map(Glimpse::reach).max().unwrap_or(0).min(self.width);
        let is_title = |row: &Glimpse<'_>| {
            let is_narrow = row.reach() < reach && row.reach() <= 2 && row.reach() * 2 <= reach + 1;
            let is_comment = row.cells[0].starts_with(b"#") && row.cells.len() != self.width;
            self.rows_of_width * 2 >= self.rows.len().min(4) && (is_narrow || is_comment)
        };
        let index = self.rows.iter().position(|row| !is_title(row)).unwrap_or(0);
        let (Some(header), data) = (self.rows.get(index), self.rows.get(index + 1..).unwrap_or_default())
        else {
            return Ok(None);
        };
        if data.is_empty() && (ending != Ending::Final || index == 0) {
            return Ok((ending == Ending::Final).then_some(0));
        }
        if let Some(title) = index.checked_sub(1).map(|last| &self.rows[last]) {
            let is_set_apart =
                title.cells[0].starts_with(b"#") || header.offset > title.offset + title.extent.total;
            let typed: Vec<Vec<bool>> = data.iter().map(kinds).collect();
            let is_mostly_typed = |column: usize| {
                typed.iter().filter(|row| row.get(column) == Some(&true)).count() * 2 > typed.len()
            };
            let heads_typed_data = !kinds(header).contains(&true) && (0..self.width).any(is_mostly_typed);
            if !is_set_apart && !heads_typed_data {
                return Err(doubt(
                    &self.rows[0],
                    "has fewer filled cells than the rows below it, and may be a title",
                ));
            }
        }
        if let [second, third, ..] = data
            && header.filled() * 2 <= second.filled()
            && second.filled() == self.width.max(3)
            && !kinds(second).contains(&true)
            && kinds(third).contains(&true)
        {
            return Err(doubt(
                header,
                "has many empty cells, and may be a heading above the names of the columns",
            ));
        }
        let is_apart = |row: &Glimpse<'_>, next: &Glimpse<'_>| next.offset > row.offset + row.extent.total;
        if let [second, third, ..] = data
            && is_apart(header, second)
            && !is_apart(second, third)
            && !kinds(second).contains(&true)
            && kinds(third).contains(&true)
        {
            return Err(doubt(header, "is set apart by a blank line, and may be a title"));
        }
        if data.first().is_some_and(|row| is_like_data(header, row)) {
            return Err(doubt(header, "looks like data, not like the names of columns"));
        }
        Ok(Some(index))
    }
}

/// Which cells are numbers or dates.
fn kinds(row: &Glimpse<'_>) -> Vec<bool> {
    let is_typed = |cell: &&[u8]| str::from_utf8(cell).is_ok_and(|cell| Spelling::of(cell).is_typed());
    row.cells.iter().map(is_typed).collect()
}

/// Years are the one kind of number that often names a column.
fn is_like_data(header: &Glimpse<'_>, row: &Glimpse<'_>) -> bool {
    let is_year = |cell: &[u8]| matches!(cell, [b'1', b'8' | b'9', _, _] | [b'2', b'0', _, _]);
    let typed = kinds(header);
    let typed_cells = || header.cells.iter().zip(&typed).filter(|(_, typed)| **typed);
    let names_years = !typed[0] && typed_cells().count() > 1 && typed_cells().all(|(cell, _)| is_year(cell));
    let blank = |index: usize| {
        [header, row].iter().any(|row| row.cells.get(index).is_none_or(|cell| cell.is_empty()))
    };
    let is_alike =
        typed.iter().zip(kinds(row)).enumerate().all(|(index, (one, other))| *one == other || blank(index));
    typed.contains(&true) && is_alike && !names_years && !header.cells[0].is_empty()
}

fn doubt(row: &Glimpse<'_>, why: &str) -> Error {
    let start = excerpt(&String::from_utf8_lossy(row.cells[0]));
    Error::usage(format!("the row that starts with {start} {why}")).hint(
        "say which line names the columns, as in --header-line 1, or pass --header-line 0 if none does; \
         --delimiter settles what separates them",
    )
}

/// The names of the columns: trimmed, never empty and never the same twice, whatever the letter case.
pub fn column_names(header: &[String]) -> Vec<String> {
    let mut taken: HashMap<String, usize> = header.iter().map(|name| (name.to_lowercase(), 0)).collect();
    let mut names = Vec::new();
    for (number, name) in (1..).zip(header) {
        let base = if name.is_empty() { format!("column_{number}") } else { name.clone() };
        let uses = taken.entry(base.to_lowercase()).or_default();
        *uses += 1;
        let mut count = *uses;
        let mut name = base.clone();
        while count > 1 && taken.contains_key(&name.to_lowercase()) {
            name = format!("{base}_{count}");
            count += 1;
        }
        taken.entry(name.to_lowercase()).or_insert(1);
        names.push(name);
    }
    names
}
