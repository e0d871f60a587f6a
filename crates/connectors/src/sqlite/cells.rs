//! What a value is stored as. SQLite converts whatever it is given by a column's affinity, so a value that
//! this would round or strip is refused first.

use std::borrow::Cow;

use rusqlite::{
    ToSql,
    types::{Assign, ValueRef},
};
use semel_core::{ColumnType, Value};
use semel_formats::{
    number::{Decimal, exact_float, plain_integer},
    types::spelled_boolean,
    write::json_text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Integer,
    Boolean,
    Real,
    /// An integer or a float.
    Number,
    /// Any text, but SQLite makes a number of what looks like one.
    Numeric,
    Text,
    Json,
    /// No conversion.
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stored<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
}

impl ToSql for Stored<'_> {
    #[inline]
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(integer) => ValueRef::Integer(*integer),
            Self::Real(real) => ValueRef::Real(*real),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }
        .to_sql(assign)
    }
}

impl Storage {
    pub fn ours(column: ColumnType) -> Self {
        match column {
            ColumnType::Integer => Self::Integer,
            ColumnType::Boolean => Self::Boolean,
            ColumnType::Json => Self::Json,
            _ => Self::Text,
        }
    }

    /// By SQLite's rules of affinity, in their order.
    pub fn of(sql_type: &str) -> Self {
        let sql_type = sql_type.to_ascii_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| sql_type.contains(word));
        match () {
            () if has(&["POINT", "INTERVAL"]) => Self::Numeric,
            () if has(&["INT"]) => Self::Integer,
            () if has(&["CHAR", "CLOB", "TEXT"]) => Self::Text,
            () if has(&["BLOB"]) || matches!(&*sql_type, "" | "ANY") => Self::Any,
            () if has(&["REAL", "FLOA", "DOUB"]) => Self::Real,
            () if has(&["BOOL"]) => Self::Boolean,
            () if has(&["DEC", "NUM", "MONEY"]) => Self::Number,
            () => Self::Numeric,
        }
    }

    /// The error says why the value doesn't fit.
    #[inline]
    pub fn store(self, value: Value<'_>) -> Result<Stored<'_>, &'static str> {
        let Some(text) = value.text() else { return Ok(Stored::Null) };
        match self {
            Self::Text => Ok(Stored::Text(text.into())),
            Self::Integer if let Some(integer) = plain_integer(text) => Ok(Stored::Integer(integer)),
            _ => self.store_slowly(value, text),
        }
    }

    fn store_slowly<'a>(self, value: Value<'a>, text: &'a str) -> Result<Stored<'a>, &'static str> {
        let number = || Decimal::parse(text.trim_ascii());
        let integer = || number()?.to_i64().map(Stored::Integer);
        let real = || exact_float(text.trim_ascii()).map(Stored::Real);
        let looks_numeric = || {
            text.trim_ascii().parse::<f64>().is_ok() && text.contains(|letter: char| letter.is_ascii_digit())
        };
        match (self, value) {
            (Self::Json, _) => Ok(Stored::Text(json_text(value).into())),
            (_, Value::Bool(truth)) => Ok(Stored::Integer(truth.into())),
            (Self::Boolean, _) => spelled_boolean(text.trim_ascii())
                .map(|truth| Stored::Integer(truth.into()))
                .ok_or("it is not true or false"),
            (Self::Integer, _) => integer().ok_or("it is not a whole number of 64 bits"),
            (Self::Real | Self::Number, _) if number().is_none() => Err("it is not a number"),
            (Self::Real, _) => real().ok_or("a float would round it"),
            (Self::Numeric, _) if !looks_numeric() => Ok(Stored::Text(text.into())),
            (Self::Numeric, Value::Text(_) | Value::Untyped(_)) if !is_spelled_as_sqlite_would(text) => {
                Err("SQLite would make a number of it")
            }
            (Self::Any, Value::Number(_)) => Ok(plain_integer(text)
                .map(Stored::Integer)
                .or_else(real)
                .unwrap_or(Stored::Text(text.into()))),
            (Self::Number | Self::Numeric, _) => integer().or_else(real).ok_or("a float would round it"),
            (_, Value::Number(_) | Value::Untyped(_)) if let Some(integer) = plain_integer(text) => {
                Ok(Stored::Integer(integer))
            }
            _ => Ok(Stored::Text(text.into())),
        }
    }
}

fn is_spelled_as_sqlite_would(number: &str) -> bool {
    plain_integer(number).is_some()
        || (number.contains('.') && number.parse::<f64>().is_ok_and(|real| real.to_string() == number))
}
