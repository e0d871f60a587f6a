//! Turns keyed records into a few statements whose result is that of applying the records one by one.
//!
//! One statement may not touch a row twice. If nothing in the table could refuse or notice a row that a later
//! one replaces, each key's records are folded into one. Otherwise a statement ends before a key repeats.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use semel_core::Mode;

use super::datum::Datum;

/// A record, converted. Its cells are in the order of their columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Row<'a> {
    /// Equal for rows that the server takes for one key, and if they may be folded, only for those.
    pub key: Vec<u8>,
    pub cells: Vec<(usize, Datum<'a>)>,
    pub is_tombstone: bool,
}

impl Row<'_> {
    /// Whether one statement can take both.
    fn is_like(&self, other: &Self) -> bool {
        self.is_tombstone == other.is_tombstone && self.columns().eq(other.columns())
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.cells.iter().map(|(column, _)| *column)
    }
}

/// The rows of each statement, in the order in which the statements must run.
/// They are folded only if the columns of the key are given.
pub fn plan<'a>(rows: Vec<Row<'a>>, mode: Mode, fold_by: Option<&[usize]>) -> Vec<Vec<Row<'a>>> {
    match (mode, fold_by) {
        (Mode::Ignore | Mode::Upsert, Some(key)) => fold(rows, mode, key),
        // The server adds up the rows of one key by itself.
        _ => cut(rows, mode == Mode::Upsert || (mode == Mode::Sum && fold_by.is_none())),
    }
}

fn cut(rows: Vec<Row<'_>>, before_repeats: bool) -> Vec<Vec<Row<'_>>> {
    let (mut statements, mut keys): (Vec<Vec<Row<'_>>>, _) = (Vec::new(), HashSet::new());
    for mut row in rows {
        let key = std::mem::take(&mut row.key);
        match statements.last_mut() {
            Some(open) if open[0].is_like(&row) && !keys.contains(&key) => open.push(row),
            _ => {
                keys.clear();
                statements.push(vec![row]);
            }
        }
        keys.extend(before_repeats.then_some(key));
    }
    statements
}

/// What comes after a key's last tombstone is a new row, so all deletions can go first.
fn fold<'a>(rows: Vec<Row<'a>>, mode: Mode, key: &[usize]) -> Vec<Vec<Row<'a>>> {
    let (mut places, mut written, mut deleted) =
        (HashMap::<_, usize>::with_capacity(rows.len()), Vec::<Option<Row<'_>>>::new(), Vec::new());
    for mut row in rows {
        match places.entry(std::mem::take(&mut row.key)) {
            Entry::Vacant(_) if row.is_tombstone => deleted.push(row),
            Entry::Occupied(place) if row.is_tombstone => {
                written[place.remove()] = None;
                deleted.push(row);
            }
            Entry::Vacant(place) => {
                place.insert(written.len());
                written.push(Some(row));
            }
            Entry::Occupied(place) => {
                if let Some(earlier) = written[*place.get()].as_mut().filter(|_| mode == Mode::Upsert) {
                    row.cells.retain(|(column, _)| !key.contains(column));
                    overlay(earlier, row);
                }
            }
        }
    }
    let mut statements: Vec<Vec<Row<'_>>> = Vec::new();
    for row in deleted.into_iter().chain(written.into_iter().flatten()) {
        match statements.iter_mut().rev().find(|statement| statement[0].is_like(&row)) {
            Some(statement) => statement.push(row),
            None => statements.push(vec![row]),
        }
    }
    statements
}

fn overlay<'a>(earlier: &mut Row<'a>, later: Row<'a>) {
    for (column, datum) in later.cells {
        match earlier.cells.binary_search_by_key(&column, |(column, _)| *column) {
            Ok(place) => earlier.cells[place].1 = datum,
            Err(place) => earlier.cells.insert(place, (column, datum)),
        }
    }
}
