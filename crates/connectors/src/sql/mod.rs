//! What the SQL destinations share.

pub mod news;
pub mod remarks;
pub mod schema;
pub mod sift;
pub mod state;
pub mod survey;

use semel_core::Error;
use semel_formats::read::excerpt;

/// Quotes a table's or column's name, so that any text stays a name.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The refusal of a value that its column would change or can't hold.
pub fn misfit(column: &str, sql_type: &str, value: &str, why: &str) -> Error {
    Error::bad_record(format!("column {column:?} ({sql_type}) can't hold {}: {why}", excerpt(value)))
        .hint("correct the value or the column's type; --null names a text that stands for null")
}

/// The error of a keyed mode on a table that doesn't keep its key unique.
pub fn missing_unique_index(table: &schema::Table) -> Error {
    let names: Vec<String> =
        table.key().iter().flatten().map(|column| quote(&table.columns[*column].name)).collect();
    Error::usage(format!("table {} has no unique index on exactly the columns of --key", table.name))
        .hint(format!("give it a primary key or a unique index on ({})", names.join(", ")))
}

/// The error of `--no-create` when something is missing.
pub fn not_created(table: &str) -> Error {
    Error::usage(format!("table {table} doesn't exist, and --no-create is set"))
        .hint("create it, or run once without --no-create")
}
