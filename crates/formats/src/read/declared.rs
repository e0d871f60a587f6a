//! Checks values against the types given with `--types`.

use semel_core::{ColumnType, Error, Field, Records, Result, Value};

use super::{ReadOptions, frame::excerpt, json};
use crate::{number::Decimal, time::Moment, types};

/// The field of this name, with the type that the user gave it.
pub fn field(name: String, options: &ReadOptions) -> Field {
    let declared = options.types.iter().find(|(typed, _)| *typed == name).map(|(_, declared)| *declared);
    Field { name, declared }
}

/// Adds a value, spelled so that a column of its field's declared type takes it.
#[inline]
pub fn push(field: &Field, value: Value<'_>, out: &mut Records) -> Result<()> {
    let (Some(declared), Some(text)) = (field.declared, value.text()) else {
        out.push_value(value);
        return Ok(());
    };
    push_as(declared, value, text, out).ok_or_else(|| {
        Error::bad_record(format!(
            "column {:?} is declared {declared}, but holds {}",
            field.name,
            excerpt(text)
        ))
        .hint("correct the value, or pass --null with it if it stands for nothing")
    })
}

fn push_as(declared: ColumnType, value: Value<'_>, text: &str, out: &mut Records) -> Option<()> {
    let trimmed = text.trim_ascii();
    match declared {
        ColumnType::Undecided | ColumnType::Text => out.push_value(Value::Text(text)),
        ColumnType::Boolean => out.push_value(Value::Bool(types::spelled_boolean(trimmed)?)),
        ColumnType::Integer => out.push_value(Value::Number(&Decimal::parse(trimmed)?.to_i64()?.to_string())),
        ColumnType::Decimal => out.push_value(Value::Number(&Decimal::parse(trimmed)?.to_json())),
        ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz => {
            Moment::parse(trimmed).filter(|moment| moment.fits(declared))?;
            out.push_value(Value::Text(trimmed));
        }
        ColumnType::Json if matches!(value, Value::Untyped(_)) => json::push_document(trimmed, out).ok()?,
        ColumnType::Json => out.push_value(value),
    }
    Some(())
}
