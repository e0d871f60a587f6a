//! A table within one transaction, and the changes that we make to those that are ours.

use semel_core::{ColumnType, Pipeline, Result};

use super::{
    catalog::{self, Absent, Attribute},
    connection::{Connection, literal},
    kinds::Kind,
    place::Place,
};
use crate::sql::{
    quote,
    schema::{self, Change, Column, Dialect},
    state::{self, Notes, Sighting},
};

pub const DIALECT: Dialect = Dialect { columns_max: 1_600, name_bytes_max: 63, ignores_case: false };

pub struct Table {
    pub schema: schema::Table,
    /// In the order of the schema's columns.
    pub attributes: Vec<Attribute>,
    /// `None` while it doesn't exist.
    pub sighting: Option<Sighting>,
    pub quoted: String,
}

fn attribute(column: ColumnType) -> Attribute {
    let (sql_type, kind) = Kind::ours(column);
    Attribute { sql_type: sql_type.to_owned(), kind, absent: Absent::Null }
}

impl Table {
    pub async fn read(
        connection: &Connection,
        place: &Place,
        sighting: Option<Sighting>,
        notes: &Notes,
    ) -> Result<Self> {
        let is_ours = sighting
            .as_ref()
            .is_none_or(|found| notes.created.as_ref().is_some_and(|id| state::is_same_table(id, &found.id)));
        let mut schema =
            schema::Table { name: place.to_string(), columns: Vec::new(), adds_columns: is_ours };
        let mut attributes = Vec::new();
        for (column, mut found) in catalog::attributes(connection, place).await? {
            let inferred = notes
                .columns
                .get(&column.name)
                .copied()
                .filter(|ours| is_ours && Kind::ours(*ours).0 == found.sql_type);
            found.kind = inferred.map_or(found.kind, |ours| Kind::ours(ours).1);
            schema.columns.push(Column { inferred, ..column });
            attributes.push(found);
        }
        Ok(Self { schema, attributes, sighting, quoted: place.quoted() })
    }

    /// Makes changes that [`schema::Table::fit`] has planned, in one statement, so the table is rewritten once.
    pub async fn apply(
        &mut self,
        changes: &[Change],
        connection: &Connection,
        place: &Place,
        pipeline: &Pipeline,
        notes: &mut Notes,
    ) -> Result<()> {
        let (is_new, mut clauses) = (self.sighting.is_none(), Vec::new());
        if is_new {
            notes.columns.clear();
        }
        for change in changes {
            let (Change::Add { column, to } | Change::Widen { column, to, .. }) = *change;
            let (name, sql_type) = (quote(&self.schema.columns[column].name), Kind::ours(to).0);
            clauses.extend(match *change {
                Change::Add { .. } if is_new => Some(format!("{name} {sql_type}")),
                Change::Add { .. } => Some(format!("ADD COLUMN {name} {sql_type}")),
                Change::Widen { from: ColumnType::Undecided, to: ColumnType::Text, .. } => None,
                Change::Widen { to: ColumnType::Json, .. } => {
                    Some(format!("ALTER COLUMN {name} TYPE jsonb USING to_jsonb({name})"))
                }
                Change::Widen { .. } => {
                    Some(format!("ALTER COLUMN {name} TYPE {sql_type} USING {name}::{sql_type}"))
                }
            });
            self.attributes.resize(self.attributes.len().max(column + 1), attribute(to));
            self.attributes[column] =
                Attribute { absent: self.attributes[column].absent.clone(), ..attribute(to) };
            notes.columns.insert(self.schema.columns[column].name.clone(), to);
        }
        let (table, clauses) = (&self.quoted, clauses.join(", "));
        if is_new {
            let label = literal(&state::label(pipeline));
            connection
                .batch(&format!("CREATE TABLE {table} ({clauses}); COMMENT ON TABLE {table} IS {label}"))
                .await
                .map_err(state::raced)?;
            self.sighting = catalog::sight(connection, place, false).await?;
            notes.created = self.sighting.as_ref().map(|table| table.id.clone());
        } else if !clauses.is_empty() {
            connection.long_batch(&format!("ALTER TABLE {table} {clauses}")).await?;
        }
        Ok(())
    }
}
