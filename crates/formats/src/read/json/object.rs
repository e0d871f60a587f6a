//! One JSON object becomes one record. Numbers and nested values stay as they were spelled.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    fmt,
};

use semel_core::{
    Error, Records, Result, Shape, Value,
    limits::{FIELDS_MAX, NESTING_MAX},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{familiar, string_length};
use crate::read::{ReadOptions, declared, frame::excerpt};

/// The shapes that have been registered with one set of records.
#[derive(Debug, Default)]
pub struct Scratch {
    latest: Option<(usize, Shape)>,
    /// Whether [`familiar`] can read objects of the latest shape.
    is_familiar: bool,
    known: HashMap<Vec<String>, (usize, Shape)>,
}

impl Scratch {
    fn shape(
        &mut self,
        members: &[Member<'_>],
        options: &ReadOptions,
        out: &mut Records,
    ) -> Result<&(usize, Shape)> {
        let names = || members.iter().map(|(name, _)| &*name.0);
        let latest =
            self.latest.take().filter(|(_, shape)| shape.iter().map(|field| &field.name).eq(names()));
        let found = match latest {
            Some(latest) => latest,
            None => self.look_up(names().map(str::to_owned).collect(), options, out)?,
        };
        self.is_familiar = found.1.iter().all(familiar::is_plain);
        Ok(self.latest.insert(found))
    }

    fn look_up(
        &mut self,
        names: Vec<String>,
        options: &ReadOptions,
        out: &mut Records,
    ) -> Result<(usize, Shape)> {
        if let Some(known) = self.known.get(&names) {
            return Ok(known.clone());
        }
        let mut seen = HashSet::new();
        if let Some(twice) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(Error::bad_record(format!("the object has the key {} twice", excerpt(twice))));
        }
        let shape: Shape = names.iter().map(|name| declared::field(name.clone(), options)).collect();
        let found = (out.add_shape(shape.clone()), shape);
        self.known.insert(names, found.clone());
        Ok(found)
    }
}

/// Adds the values of an object, and returns the index of its shape.
pub fn push(text: &str, options: &ReadOptions, scratch: &mut Scratch, out: &mut Records) -> Result<usize> {
    if let Some((index, shape)) = scratch.latest.as_ref().filter(|_| scratch.is_familiar) {
        match familiar::push(text, shape, out, push_leading) {
            Some(()) => return Ok(*index),
            None => out.discard_record(),
        }
    }
    if !text.trim_ascii_start().starts_with('{') {
        return Err(Error::bad_record(format!("a record must be a JSON object, not {}", excerpt(text))));
    }
    let Members(members) = serde_json::from_str(text).map_err(invalid)?;
    let (index, shape) = scratch.shape(&members, options, out)?;
    for (field, (_, raw)) in shape.iter().zip(&members) {
        with_value(raw.get(), |value| declared::push(field, value, out))?;
    }
    Ok(*index)
}

/// Adds the value that `text` begins with, and returns the rest.
fn push_leading<'a>(text: &'a str, out: &mut Records) -> Option<&'a str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let push = |value: Value<'_>| {
        out.push_value(value);
        Ok(())
    };
    with_value(values.next()?.ok()?.get(), push).ok()?;
    text.get(values.byte_offset()..)
}

/// Adds any JSON document as one value.
pub fn push_document(text: &str, out: &mut Records) -> Result<()> {
    with_value(serde_json::from_str::<&RawValue>(text).map_err(invalid)?.get(), |value| {
        out.push_value(value);
        Ok(())
    })
}

/// `raw` is valid JSON with no space around it.
fn with_value(raw: &str, take: impl FnOnce(Value<'_>) -> Result<()>) -> Result<()> {
    match raw.as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => take(Value::Text(&raw[1..raw.len() - 1])),
        [b'"', ..] => take(Value::Text(&serde_json::from_str::<String>(raw).map_err(invalid)?)),
        [b'{' | b'[', ..] => take(Value::Json(&compact(raw)?)),
        b"null" => take(Value::Null),
        b"true" => take(Value::Bool(true)),
        b"false" => take(Value::Bool(false)),
        _ => take(Value::Number(raw)),
    }
}

/// Drops the space between tokens, and checks the depth. The record's own object is the first level.
fn compact(raw: &str) -> Result<String> {
    let (mut compact, mut rest, mut depth) = (String::with_capacity(raw.len()), raw, 1);
    while let Some(first) = rest.bytes().next() {
        let length = if first == b'"' { string_length(rest.as_bytes()).unwrap_or(rest.len()) } else { 1 };
        match first {
            b'{' | b'[' if depth == NESTING_MAX => {
                return Err(Error::bad_record(format!(
                    "the record is nested deeper than the limit of {NESTING_MAX}"
                )));
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        if !first.is_ascii_whitespace() {
            compact.push_str(&rest[..length]);
        }
        rest = &rest[length..];
    }
    Ok(compact)
}

fn invalid(error: serde_json::Error) -> Error {
    // Its line number counts from the start of the record, which would mislead beside the file's.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Error::bad_record(match (error.is_data(), error.line()) {
        (true, _) => cause.to_owned(),
        (_, 1) => format!("invalid JSON: {cause} at byte {} of the record", error.column()),
        (_, line) => format!("invalid JSON: {cause} in line {line} of the record"),
    })
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

type Member<'a> = (Name<'a>, &'a RawValue);

/// An object's members in order, repeated keys included.
struct Members<'a>(Vec<Member<'a>>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == FIELDS_MAX {
                return Err(de::Error::custom(format!(
                    "the record has more than the limit of {FIELDS_MAX} fields"
                )));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}
