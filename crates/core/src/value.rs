//! The value of a field, and the types of the columns that hold one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A field's value. Numbers stay in the digits that they came in, so nothing is rounded on the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// An explicit null, or an empty cell.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number in JSON's grammar, of any length.
    Number(&'a str),
    /// Known to be a string, even if it looks like a number.
    Text(&'a str),
    /// Text from a format without types, such as a CSV cell. Its column decides what it is.
    Untyped(&'a str),
    /// An array or an object, as valid JSON.
    Json(&'a str),
}

impl<'a> Value<'a> {
    /// The value as it was spelled, or `None` for null.
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Null => None,
            Self::Bool(truth) => Some(if truth { "true" } else { "false" }),
            Self::Number(text) | Self::Text(text) | Self::Untyped(text) | Self::Json(text) => Some(text),
        }
    }
}

/// The type of a column that Semel creates. Each destination maps it to a type of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    /// Only nulls so far.
    #[default]
    Undecided,
    /// `true` or `false`.
    Boolean,
    /// A signed 64-bit integer.
    Integer,
    /// An exact number of any length.
    Decimal,
    /// A calendar day.
    Date,
    /// A day and a time of day, to the microsecond, in no zone.
    Timestamp,
    /// An instant, to the microsecond.
    TimestampTz,
    /// Any string.
    Text,
    /// Any JSON value.
    Json,
}

impl ColumnType {
    const NAMES: [(Self, &'static str); 8] = [
        (Self::Boolean, "boolean"),
        (Self::Integer, "integer"),
        (Self::Decimal, "decimal"),
        (Self::Date, "date"),
        (Self::Timestamp, "timestamp"),
        (Self::TimestampTz, "timestamptz"),
        (Self::Text, "text"),
        (Self::Json, "json"),
    ];

    /// The narrowest type that holds the values of both. The order of the values does not matter.
    #[must_use]
    pub fn widen(self, other: Self) -> Self {
        match (self, other) {
            (same, other) if same == other => same,
            (Self::Undecided, decided) | (decided, Self::Undecided) => decided,
            (Self::Json, _) | (_, Self::Json) => Self::Json,
            (Self::Integer, Self::Decimal) | (Self::Decimal, Self::Integer) => Self::Decimal,
            _ => Self::Text,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = Self::NAMES.iter().find(|(kind, _)| kind == self);
        formatter.write_str(known.map_or("undecided", |(_, name)| name))
    }
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|(kind, _)| *kind).ok_or_else(|| {
            format!("`{text}` is not a type; use one of {}", Self::NAMES.map(|(_, name)| name).join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_does_not_depend_on_the_order_of_values() {
        let all: Vec<_> =
            ColumnType::NAMES.iter().map(|(kind, _)| *kind).chain([ColumnType::Undecided]).collect();
        for &a in &all {
            for &b in &all {
                assert_eq!(a.widen(b), b.widen(a));
                for &c in &all {
                    assert_eq!(a.widen(b).widen(c), a.widen(b.widen(c)), "{a} {b} {c}");
                }
            }
        }
    }
}
