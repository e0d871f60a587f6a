//! Turns a value into what its column holds, or says why that would change it.

use std::borrow::Cow;

use semel_core::{ColumnType, Value};
use semel_formats::{
    number::{Decimal, exact_float, plain_integer},
    time::Moment,
    types::spelled_boolean,
    write::json_text,
};
use serde::de::IgnoredAny;

use super::kinds::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    Integer {
        value: i64,
        bytes: u8,
    },
    Float4(f32),
    Float8(f64),
    Numeric(Decimal<'a>),
    /// `numeric`'s NaN.
    NotANumber,
    /// Days and microseconds since 1970. The greatest and least stand for the infinities.
    Date(i32),
    Timestamp(i64),
    Uuid(u128),
    Text(Cow<'a, str>),
    Jsonb(Cow<'a, str>),
}

type Converted<'a> = Result<Datum<'a>, &'static str>;

const ROUNDED: &str = "it would be rounded";

impl Kind {
    #[inline]
    pub fn convert<'a>(&self, value: Value<'a>) -> Converted<'a> {
        let Some(text) = value.text() else { return Ok(Datum::Null) };
        match *self {
            Self::Integer { bytes } => {
                let value = plain_integer(text)
                    .or_else(|| Decimal::parse(text.trim_ascii())?.to_i64())
                    .ok_or("it is not a whole number of that size")?;
                let spare = 64 - 8 * u32::from(bytes);
                if value << spare >> spare == value {
                    Ok(Datum::Integer { value, bytes })
                } else {
                    Err("it is out of range")
                }
            }
            Self::Text { letters_max: Some(most) } if text.len() > most && text.chars().count() > most => {
                Err("it is too long")
            }
            Self::Text { .. } | Self::Other => plain(text),
            _ => self.convert_slowly(value, text),
        }
    }

    fn convert_slowly<'a>(&self, value: Value<'a>, text: &'a str) -> Converted<'a> {
        let trimmed = text.trim_ascii();
        match self {
            Self::Boolean => spelled_boolean(trimmed).map(Datum::Boolean).ok_or("it is not true or false"),
            Self::Float4 => float(trimmed).map(Datum::Float4),
            Self::Float8 => float(trimmed).map(Datum::Float8),
            Self::Name { bytes_max } => {
                if text.len() > *bytes_max {
                    Err("it is too long")
                } else {
                    plain(text)
                }
            }
            Self::Numeric(_) if trimmed == "NaN" => Ok(Datum::NotANumber),
            Self::Numeric(limits) => numeric(trimmed, *limits).map(Datum::Numeric),
            Self::Money => Ok(Datum::Text(numeric(trimmed, Some((19, 2)))?.to_json().into())),
            Self::Date => match trimmed {
                "infinity" => Ok(Datum::Date(i32::MAX)),
                "-infinity" => Ok(Datum::Date(i32::MIN)),
                _ => Some(moment(trimmed)?)
                    .filter(|day| day.fits(ColumnType::Date))
                    .map(|day| Datum::Date(day.days))
                    .ok_or("it has a time of day"),
            },
            Self::Timestamp { places } => match trimmed {
                "infinity" => Ok(Datum::Timestamp(i64::MAX)),
                "-infinity" => Ok(Datum::Timestamp(i64::MIN)),
                _ => moment(trimmed)?
                    .micros()
                    .filter(|micros| micros % 10_i64.pow(6 - places) == 0)
                    .map(Datum::Timestamp)
                    .ok_or(ROUNDED),
            },
            Self::Time { .. }
                if !trimmed.bytes().all(|byte| byte.is_ascii_digit() || b":. apmAPM".contains(&byte)) =>
            {
                Err("it is not just a time of day")
            }
            Self::Time { places } | Self::Clock { places } => {
                let fraction = text.rsplit_once('.').map_or("", |(_, rest)| {
                    rest.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default()
                });
                if fraction.trim_end_matches('0').len() > *places as usize {
                    Err(ROUNDED)
                } else {
                    plain(text)
                }
            }
            Self::Uuid => uuid(trimmed).map(Datum::Uuid).ok_or("it is not a UUID"),
            Self::Json { is_jsonb, parses_cells } => {
                json(value, *parses_cells).map(if *is_jsonb { Datum::Jsonb } else { Datum::Text })
            }
            Self::Array(element) => array(value, trimmed, element),
            Self::Integer { .. } | Self::Text { .. } | Self::Other => self.convert(value),
        }
    }
}

#[inline]
fn plain(text: &str) -> Converted<'_> {
    if text.as_bytes().contains(&0) {
        Err("PostgreSQL can't store a NUL character")
    } else {
        Ok(Datum::Text(text.into()))
    }
}

fn float<F: std::str::FromStr + std::fmt::LowerExp>(text: &str) -> Result<F, &'static str> {
    let parsed = text.parse().map_err(|_| "it is not a number")?;
    if text.contains(|letter: char| letter.is_ascii_digit()) {
        exact_float(text).ok_or(ROUNDED)
    } else {
        Ok(parsed)
    }
}

fn numeric(text: &str, limits: Option<(i64, i64)>) -> Result<Decimal<'_>, &'static str> {
    let number = Decimal::parse(text).ok_or("it is not a number")?;
    match limits {
        Some((_, scale)) if number.scale_needed() > scale => Err(ROUNDED),
        Some((precision, scale)) if number.whole_digits_needed() > precision - scale => {
            Err("it is out of range")
        }
        _ => Ok(number),
    }
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    Moment::parse(text).ok_or("it is not a date in ISO 8601")
}

fn uuid(text: &str) -> Option<u128> {
    let digits = text.trim_start_matches('{').trim_end_matches('}').replace('-', "");
    u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32 && !digits.starts_with('+'))
}

fn json(value: Value<'_>, parses_cells: bool) -> Result<Cow<'_, str>, &'static str> {
    match value {
        Value::Json(text) | Value::Number(text) => Ok(text.into()),
        Value::Untyped(text) if parses_cells => {
            serde_json::from_str::<IgnoredAny>(text).map(|_| text.into()).map_err(|_| "it is not JSON")
        }
        _ => Ok(json_text(value).into()),
    }
}

/// A JSON array, or PostgreSQL's own `{1,2}`.
fn array<'a>(value: Value<'a>, text: &'a str, element: &Kind) -> Converted<'a> {
    if let Ok(items @ serde_json::Value::Array(_)) = serde_json::from_str(text) {
        let mut literal = String::new();
        push_element(&items, element, true, &mut literal)?;
        return Ok(Datum::Text(literal.into()));
    }
    if matches!(value, Value::Json(_)) {
        return Err("it is not an array");
    }
    if matches!(
        element,
        Kind::Float4
            | Kind::Float8
            | Kind::Numeric(_)
            | Kind::Date
            | Kind::Timestamp { .. }
            | Kind::Time { .. }
            | Kind::Clock { .. }
            | Kind::Name { .. }
            | Kind::Text { letters_max: Some(_) }
    ) {
        let items = text.split(['{', '}', ',']).map(|item| item.trim_ascii().trim_matches('"'));
        for item in items.filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case("null")) {
            element.convert(Value::Untyped(item))?;
        }
    }
    plain(text)
}

fn push_element(
    item: &serde_json::Value,
    kind: &Kind,
    is_outermost: bool,
    literal: &mut String,
) -> Result<(), &'static str> {
    let spelled;
    let value = match item {
        serde_json::Value::Array(items) if is_outermost || !matches!(kind, Kind::Json { .. }) => {
            literal.push('{');
            for (index, item) in items.iter().enumerate() {
                literal.push_str(if index > 0 { "," } else { "" });
                push_element(item, kind, false, literal)?;
            }
            literal.push('}');
            return Ok(());
        }
        serde_json::Value::Null => Value::Null,
        serde_json::Value::String(text) => Value::Text(text),
        _ => {
            spelled = item.to_string();
            Value::Json(&spelled)
        }
    };
    match kind.convert(value)?.text() {
        Some(text) => literal.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]),
        None => literal.push_str("NULL"),
    }
    Ok(())
}
