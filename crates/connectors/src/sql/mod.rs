//! What the SQL destinations share.

pub mod schema;
pub mod state;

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
