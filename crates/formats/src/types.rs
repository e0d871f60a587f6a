//! Which column type a value needs.
//!
//! The rules are cautious: whatever would lose something as a number or a time is text.

use semel_core::{ColumnType, Field, Records, Value};

use crate::number::{Decimal, plain_integer};
use crate::time::Moment;

/// The narrowest type that holds a value of this field.
#[inline]
pub fn type_needed(field: &Field, value: Value<'_>) -> ColumnType {
    field.declared.unwrap_or_else(|| type_of(value))
}

/// The narrowest type that holds a value. A string that looks like a number stays a string, but JSON has
/// no other way to spell a time.
#[inline]
pub fn type_of(value: Value<'_>) -> ColumnType {
    match value {
        Value::Null => ColumnType::Undecided,
        Value::Bool(_) => ColumnType::Boolean,
        Value::Json(_) => ColumnType::Json,
        Value::Number(text) | Value::Untyped(text) if plain_integer(text).is_some() => ColumnType::Integer,
        Value::Number(text) if Decimal::parse(text).is_some() => ColumnType::Decimal,
        Value::Number(_) => ColumnType::Text,
        Value::Untyped(text) if boolean(text).is_some() => ColumnType::Boolean,
        Value::Untyped(text) if is_plain_decimal(text) => ColumnType::Decimal,
        Value::Untyped(text) | Value::Text(text) => {
            Moment::parse(text).map_or(ColumnType::Text, type_of_moment)
        }
    }
}

/// The type that each field needs, by shape and then by field.
pub fn types_needed(records: &Records) -> Vec<Vec<ColumnType>> {
    let mut types: Vec<Vec<ColumnType>> =
        records.shapes().iter().map(|shape| vec![ColumnType::Undecided; shape.len()]).collect();
    for record in records.iter() {
        for (index, (so_far, field)) in
            types[record.shape_index()].iter_mut().zip(record.shape().iter()).enumerate()
        {
            if *so_far != ColumnType::Integer || record.known_integer(index).is_none() {
                *so_far = so_far.widen(type_needed(field, record.value(index)));
            }
        }
    }
    types
}

/// Reads `true` or `false`, in any letter case.
pub fn boolean(text: &str) -> Option<bool> {
    [true, false].into_iter().find(|truth| text.eq_ignore_ascii_case(if *truth { "true" } else { "false" }))
}

/// Reads a truth in any spelling that a column known to be boolean should take.
pub fn spelled_boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let truth = is_one_of(["true", "t", "yes", "y", "on", "1"]);
    (truth || is_one_of(["false", "f", "no", "n", "off", "0"])).then_some(truth)
}

fn type_of_moment(moment: Moment) -> ColumnType {
    match (moment.nanos, moment.offset) {
        _ if moment.micros().is_none() => ColumnType::Text,
        (None, _) => ColumnType::Date,
        (Some(_), None) => ColumnType::Timestamp,
        (Some(_), Some(_)) => ColumnType::TimestampTz,
    }
}

/// A number in JSON's grammar, except for spellings that are more often codes: `12E3` and `-0`.
pub(crate) fn is_plain_decimal(text: &str) -> bool {
    if !matches!(text.as_bytes(), [b'-' | b'0'..=b'9', ..]) {
        return false;
    }
    let Some(number) = Decimal::parse(text) else { return false };
    let has_point = text.contains('.');
    let bare_exponent = !has_point && text.contains(['e', 'E']) && !text[1..].contains(['+', '-']);
    matches!(number.whole.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && has_point != number.fraction.is_empty()
        && !bare_exponent
        && text != "-0"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_gets_the_narrowest_type_that_loses_nothing() {
        use ColumnType::*;
        let table: [(ColumnType, &[&str]); 7] = [
            (Integer, &["0", "-5", "9223372036854775807"]),
            (Decimal, &["9223372036854775808", "1.50", "-0.001", "1.5e-7", "1e+05", "-0.0"]),
            (Boolean, &["true", "FALSE"]),
            (Date, &["2024-02-29"]),
            (Timestamp, &["2024-02-29 10:00", "2024-02-29T10:00:00.123456"]),
            (TimestampTz, &["2024-02-29T10:00:00Z"]),
            (
                Text,
                &["007", "+1", "-0", "1.", ".5", "12E3", "00.5", "NaN", " 1", "2024-02-29T10:00:00.1234567"],
            ),
        ];
        for (expected, cells) in table {
            for cell in cells {
                assert_eq!(type_of(Value::Untyped(cell)), expected, "{cell}");
            }
        }
        assert_eq!(type_of(Value::Text("12")), Text);
        assert_eq!(type_of(Value::Text("2024-02-29")), Date);
        assert_eq!(type_of(Value::Number("1e5")), Decimal);
    }
}
