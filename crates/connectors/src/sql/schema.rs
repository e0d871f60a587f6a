//! Matches fields to a table's columns, and decides how the table must change to hold them.

use std::collections::HashMap;

use semel_core::{ColumnType, Error, Records, Result, Shape};
use semel_formats::types::types_needed;

/// What a database allows.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub columns_max: usize,
    pub name_bytes_max: usize,
    /// Whether names that differ only in ASCII letter case are the same column.
    pub ignores_case: bool,
}

/// A column, as far as matching needs to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    /// The type that we gave it, and may widen. `None` for a column that is the user's.
    pub inferred: Option<ColumnType>,
    pub is_generated: bool,
}

/// A table's columns, in order.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Whether a new field gets a new column, as it does in a table that we created.
    pub adds_columns: bool,
}

/// A change to make before the records are written. The index is into [`Table::columns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Add { column: usize, to: ColumnType },
    Widen { column: usize, from: ColumnType, to: ColumnType },
}

/// How some records go into a table.
#[derive(Debug)]
pub struct Fit {
    /// For each shape, the column of each field, or why records of that shape are refused.
    pub columns: Vec<Result<Vec<usize>>>,
    pub changes: Vec<Change>,
}

impl Table {
    /// Fits records to the table, and updates `self` as if the changes had been made.
    pub fn fit(&mut self, records: &Records, dialect: Dialect) -> Fit {
        let before: Vec<Option<ColumnType>> = self.columns.iter().map(|column| column.inferred).collect();
        let columns: Vec<_> = records.shapes().iter().map(|shape| self.place(shape, dialect)).collect();
        if self.columns.iter().any(|column| column.inferred.is_some()) {
            for (indexes, needed) in columns.iter().zip(types_needed(records)) {
                for (index, needed) in indexes.iter().flatten().zip(needed) {
                    let inferred = &mut self.columns[*index].inferred;
                    *inferred = inferred.map(|so_far| so_far.widen(needed));
                }
            }
        }
        let changes = self.columns.iter().enumerate().filter_map(|(column, now)| {
            let to = now.inferred?;
            match before.get(column) {
                None => Some(Change::Add { column, to }),
                Some(from) => from.filter(|from| *from != to).map(|from| Change::Widen { column, from, to }),
            }
        });
        Fit { columns, changes: changes.collect() }
    }

    /// What the user should hear about changes once they are committed.
    pub fn news(&self, changes: &[Change], is_new: bool) -> Vec<String> {
        let (table, name) = (&self.name, |column: usize| &self.columns[column].name);
        if is_new {
            return vec![format!("created table {table}")];
        }
        let news = changes.iter().filter_map(|change| match *change {
            Change::Add { column, .. } => Some(format!("added column {:?} to table {table}", name(column))),
            Change::Widen { from: ColumnType::Undecided, .. } => None,
            Change::Widen { column, from, to } => {
                Some(format!("widened column {:?} from {from} to {to}", name(column)))
            }
        });
        news.collect()
    }

    /// Finds each field's column: the one of that name, else the only one spelled alike, else a new one.
    fn place(&mut self, shape: &Shape, dialect: Dialect) -> Result<Vec<usize>> {
        let by_name: HashMap<&str, usize> =
            self.columns.iter().enumerate().map(|(index, column)| (column.name.as_str(), index)).collect();
        let mut found: Vec<Option<usize>> =
            shape.iter().map(|field| by_name.get(field.name.as_str()).copied()).collect();
        if found.contains(&None) {
            self.match_loosely(shape, &mut found);
        }
        if let Some(column) =
            found.iter().flatten().map(|index| &self.columns[*index]).find(|column| column.is_generated)
        {
            return Err(Error::bad_record(format!(
                "column {:?} is generated, and takes no value",
                column.name
            )));
        }
        let columns_before = self.columns.len();
        let placed: Result<Vec<usize>> = (shape.iter().zip(found))
            .map(|(field, found)| found.map_or_else(|| self.add(&field.name, dialect), Ok))
            .collect();
        if placed.is_err() {
            self.columns.truncate(columns_before);
        }
        placed
    }

    fn match_loosely(&self, shape: &Shape, found: &mut [Option<usize>]) {
        let mut free: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, column) in
            self.columns.iter().enumerate().filter(|(index, _)| !found.contains(&Some(*index)))
        {
            free.entry(loose_name(&column.name)).or_default().push(index);
        }
        for (field, found) in shape.iter().zip(found).filter(|(_, found)| found.is_none()) {
            if let Some([only]) = free.remove(&loose_name(&field.name)).as_deref() {
                *found = Some(*only);
            }
        }
    }

    fn add(&mut self, name: &str, dialect: Dialect) -> Result<usize> {
        let refuse = |why: String| Error::bad_record(format!("field {name:?} {why}"));
        if !self.adds_columns {
            return Err(refuse(format!("has no column in table {}", self.name))
                .hint("add the column to the table, and run again"));
        }
        if name.is_empty() || name.contains('\0') || name.len() > dialect.name_bytes_max {
            let most = dialect.name_bytes_max;
            return Err(refuse(format!("can't name a column: a name has 1 to {most} bytes, and no NUL")));
        }
        if self.columns.len() >= dialect.columns_max {
            return Err(refuse(format!(
                "would take the table past its limit of {} columns",
                dialect.columns_max
            )));
        }
        let twin =
            self.columns.iter().find(|column| dialect.ignores_case && column.name.eq_ignore_ascii_case(name));
        if let Some(twin) = twin {
            return Err(refuse(format!(
                "and field {:?} would share a column: letter case is ignored",
                twin.name
            )));
        }
        self.columns.push(Column {
            name: name.to_owned(),
            inferred: Some(ColumnType::Undecided),
            is_generated: false,
        });
        Ok(self.columns.len() - 1)
    }
}

/// A name without its letter case and spacing: `Order ID`, `order_id` and `orderId` are alike.
fn loose_name(name: &str) -> String {
    let kept = name.chars().filter(|letter| !letter.is_whitespace() && !matches!(letter, '_' | '-'));
    kept.flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use semel_core::{Field, Place, SplitId, Value};

    use super::*;

    const DIALECT: Dialect = Dialect { columns_max: 3, name_bytes_max: 10, ignores_case: true };

    fn record(fields: &[(&str, &str)]) -> Records {
        let mut records = Records::new(SplitId("s".into()), "s".into());
        let shape = fields.iter().map(|(name, _)| Field { name: name.to_string(), declared: None }).collect();
        let shape = records.add_shape(shape);
        fields.iter().for_each(|(_, cell)| records.push_value(Value::Untyped(cell)));
        records.end_record(shape, Place::Line(1), None);
        records
    }

    #[test]
    fn our_table_grows_and_widens() {
        use ColumnType::*;
        let mut table = Table { name: "t".into(), columns: Vec::new(), adds_columns: true };
        assert_eq!(
            table.fit(&record(&[("a", "1")]), DIALECT).changes,
            [Change::Add { column: 0, to: Integer }]
        );
        let fit = table.fit(&record(&[("b", "x"), ("A", "1.5")]), DIALECT);
        assert_eq!(fit.columns, [Ok(vec![1, 0])]);
        assert_eq!(
            fit.changes,
            [Change::Widen { column: 0, from: Integer, to: Decimal }, Change::Add { column: 1, to: Text }]
        );
        for fields in
            [[("c", "1"), ("d", "1")], [("b", "1"), ("B", "1")], [("a", "1"), ("much_too_long", "1")]]
        {
            let fit = table.fit(&record(&fields), DIALECT);
            assert!(fit.columns[0].is_err() && fit.changes.is_empty(), "{fields:?}");
        }
    }

    #[test]
    fn the_users_table_never_changes() {
        let columns = vec![Column { name: "order_id".into(), inferred: None, is_generated: false }];
        let mut table = Table { name: "t".into(), columns, adds_columns: false };
        let fit = table.fit(&record(&[("Order ID", "x")]), DIALECT);
        assert_eq!((fit.columns, fit.changes), (vec![Ok(vec![0])], vec![]));
        let error = table.fit(&record(&[("other", "x")]), DIALECT).columns.remove(0).unwrap_err();
        assert_eq!(error.message, "field \"other\" has no column in table t");
    }
}
