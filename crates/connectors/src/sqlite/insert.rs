//! Inserts records, many to a statement.

use semel_core::{Care, Error, ErrorKind, Record, Records, Refusal, Result};

use super::{cells::Stored, database::Database, table::Table};
use crate::sql::{misfit, quote};

/// Beyond this, a statement's size costs more than it saves.
const ROWS_MAX: usize = 32;
const PARAMETERS_MAX: usize = 2_000;

pub struct Inserter<'a> {
    pub database: &'a Database,
    pub table: &'a Table,
    pub care: Care,
}

impl Inserter<'_> {
    /// `columns` has, for each shape, the column of each field.
    pub fn insert(&self, records: &Records, columns: &[Result<Vec<usize>>]) -> Result<Vec<Refusal>> {
        let (mut refusals, mut start) = (Vec::new(), 0);
        while start < records.len() {
            let shape = records.get(start).shape_index();
            let end = (start..records.len())
                .find(|index| records.get(*index).shape_index() != shape)
                .unwrap_or(records.len());
            match &columns[shape] {
                Ok(_) if self.table.sighting.is_none() => {
                    let reason = Error::bad_record(
                        "the record has no fields, and SQLite has no table without columns",
                    );
                    refusals.extend((start..end).map(|index| Refusal { index, reason: reason.clone() }));
                }
                Ok(columns) => self.insert_run(records, start..end, columns, &mut refusals)?,
                Err(reason) => {
                    refusals.extend((start..end).map(|index| Refusal { index, reason: reason.clone() }))
                }
            }
            start = end;
        }
        Ok(refusals)
    }

    /// Records of one shape. A column that they don't name takes its default.
    fn insert_run(
        &self,
        records: &Records,
        run: std::ops::Range<usize>,
        columns: &[usize],
        refusals: &mut Vec<Refusal>,
    ) -> Result<()> {
        let rows = PARAMETERS_MAX.checked_div(columns.len()).unwrap_or(1).clamp(1, ROWS_MAX);
        let is_bulk = self.care == Care::Fast && rows > 1 && run.len() >= rows;
        let prepare =
            |rows| self.database.check(self.database.connection.prepare_cached(&self.sql(columns, rows)));
        let (mut one, mut many) = (prepare(1)?, is_bulk.then(|| prepare(rows)).transpose()?);
        let mut cells = Vec::with_capacity(rows * columns.len());
        for index in run {
            if let Err(reason) = self.convert(records.get(index), columns, &mut cells) {
                refusals.push(Refusal { index, reason });
                continue;
            }
            match &mut many {
                Some(_) if cells.len() < rows * columns.len() => continue,
                Some(many) => self.execute(many, &cells)?,
                None if self.care == Care::Fast => self.execute(&mut one, &cells)?,
                None => {
                    refusals.extend(self.attempt(&mut one, &cells)?.map(|reason| Refusal { index, reason }))
                }
            }
            cells.clear();
        }
        cells.chunks(columns.len().max(1)).try_for_each(|row| self.execute(&mut one, row))
    }

    fn sql(&self, columns: &[usize], rows: usize) -> String {
        let table = quote(&self.table.schema.name);
        if columns.is_empty() {
            return format!("INSERT INTO {table} DEFAULT VALUES");
        }
        let names: Vec<String> =
            columns.iter().map(|column| quote(&self.table.schema.columns[*column].name)).collect();
        let row = format!("({})", vec!["?"; columns.len()].join(","));
        format!("INSERT INTO {table} ({}) VALUES {}", names.join(","), vec![row; rows].join(","))
    }

    #[inline]
    fn convert<'r>(&self, record: Record<'r>, columns: &[usize], cells: &mut Vec<Stored<'r>>) -> Result<()> {
        let start = cells.len();
        for (value, column) in record.values().zip(columns) {
            let declared = &self.table.declared[*column];
            match declared.storage.store(value) {
                Ok(cell) => cells.push(cell),
                Err(why) => {
                    cells.truncate(start);
                    let name = &self.table.schema.columns[*column].name;
                    return Err(misfit(name, &declared.sql_type, value.text().unwrap_or("null"), why));
                }
            }
        }
        Ok(())
    }

    fn execute(&self, statement: &mut rusqlite::Statement<'_>, cells: &[Stored<'_>]) -> Result<()> {
        let bound =
            (1_usize..).zip(cells).try_for_each(|(number, cell)| statement.raw_bind_parameter(number, cell));
        self.database.check(bound.and_then(|()| statement.raw_execute())).map(drop)
    }

    /// Inserts one row, or leaves no trace of it and says why.
    fn attempt(
        &self,
        statement: &mut rusqlite::Statement<'_>,
        cells: &[Stored<'_>],
    ) -> Result<Option<Error>> {
        self.database.batch("SAVEPOINT record")?;
        match self.execute(statement, cells) {
            Ok(()) => self.database.batch("RELEASE record").map(|()| None),
            // `ON CONFLICT ROLLBACK` takes the whole transaction with it.
            Err(error) if error.kind != ErrorKind::BadRecord || self.database.connection.is_autocommit() => {
                Err(error)
            }
            Err(reason) => self.database.batch("ROLLBACK TO record; RELEASE record").map(|()| Some(reason)),
        }
    }
}
