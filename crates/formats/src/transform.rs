//! Turns source records into those that a sink is given: through the jq program, and then as the mode needs them.

use semel_core::{Error, Field, Mode, Recipe, Record, Records, Refusal, Result, Value};

use crate::{jq::Program, names, number::Decimal, read::excerpt, types::spelled_boolean};

/// In `upsert` mode, a record in which this field is true deletes the row of its key. The field is never stored.
pub const DELETED: &str = "_deleted";

/// The size at which a piece ends, however many records are left.
const PIECE_BYTES: usize = 4 << 20;

/// What a [`Recipe`] does to records.
pub struct Transform {
    recipe: Recipe,
    program: Option<Program>,
}

/// What became of some of the records. A program may make so much of them that they come in several pieces.
#[derive(Debug)]
pub struct Piece {
    /// `None` if all the records go on as they are.
    pub output: Option<Records>,
    /// The source records that are bad, in order. They have no output.
    pub failures: Vec<Refusal>,
    /// The index of the first source record that is left.
    pub end: usize,
}

impl Transform {
    /// Checks the recipe, and compiles its program.
    pub fn new(recipe: &Recipe) -> Result<Self> {
        recipe.check()?;
        Ok(Self { recipe: recipe.clone(), program: recipe.jq.as_deref().map(Program::compile).transpose()? })
    }

    /// The piece that begins with the record at `start`. With `stops`, the program ends it at its first failure.
    pub fn apply(&self, records: &Records, start: usize, stops: bool) -> Piece {
        let mut piece = Piece { output: None, failures: Vec::new(), end: records.len() };
        if let Some(program) = &self.program {
            let mut session = program.begin(records, self.recipe.mode == Mode::Upsert);
            for index in start..records.len() {
                let failure = session.run(records.get(index)).err();
                let is_over = failure.as_ref().is_some_and(|failure| stops || failure.was_costly)
                    || session.output.size() >= PIECE_BYTES;
                piece.failures.extend(failure.map(|failure| Refusal { index, reason: failure.reason }));
                if is_over {
                    piece.end = index + 1;
                    break;
                }
            }
            piece.output = Some(session.output);
        }
        if self.recipe.mode != Mode::Append {
            piece.output =
                self.key(piece.output.as_ref().unwrap_or(records), &mut piece.failures).or(piece.output);
            piece.failures.sort_by_key(|failure| failure.index);
        }
        piece
    }

    /// Checks keys and sums, and makes tombstones. `None` if that changes nothing.
    fn key(&self, records: &Records, failures: &mut Vec<Refusal>) -> Option<Records> {
        let mut layouts: Vec<Result<Layout>> =
            records.shapes().iter().map(|shape| Layout::new(shape, &self.recipe)).collect();
        let is_as_it_is = |record: Record<'_>| {
            layouts[record.shape_index()].as_ref().is_ok_and(|layout| {
                layout.row.fields.len() == record.shape().len() && layout.check(record) == Ok(false)
            })
        };
        if self.recipe.mode != Mode::Sum && records.iter().all(is_as_it_is) {
            return None;
        }
        let (mut output, mut start) = (records.derive(), 0);
        while start < records.len() {
            let (parent, before) = (records.get(start).parent(), output.len());
            let end = (start..records.len())
                .find(|index| records.get(*index).parent() != parent)
                .unwrap_or(records.len());
            let written = (start..end).map(|index| records.get(index)).try_for_each(|record| {
                layouts[record.shape_index()]
                    .as_mut()
                    .map_err(|reason| reason.clone())?
                    .write(record, &mut output)
            });
            if let Err(reason) = written {
                output.truncate(before);
                failures.push(Refusal { index: parent, reason });
            }
            start = end;
        }
        Some(output)
    }
}

/// Some fields of a shape, and their own shape in the output once a record has needed it.
struct Selection {
    fields: Vec<usize>,
    shape: Option<usize>,
}

/// Where one shape has what the mode needs.
struct Layout {
    key: Selection,
    row: Selection,
    sums: Vec<usize>,
    deleted: Option<usize>,
}

impl Layout {
    fn new(shape: &[Field], recipe: &Recipe) -> Result<Self> {
        let find = |option: &str, wanted: &[String]| -> Result<Vec<usize>> {
            let missing =
                |name| Error::bad_record(format!("the record has no field {name:?}, which --{option} names"));
            wanted
                .iter()
                .map(|name| {
                    names::find(shape.iter().map(|field| &field.name), name).ok_or_else(|| missing(name))
                })
                .collect()
        };
        let (key, sums) = (find("key", &recipe.key)?, find("sum", &recipe.sum)?);
        let deleted = names::find(shape.iter().map(|field| &field.name), DELETED)
            .filter(|_| recipe.mode == Mode::Upsert);
        let row = if sums.is_empty() {
            (0..shape.len()).filter(|index| Some(*index) != deleted).collect()
        } else {
            [&key[..], &sums].concat()
        };
        Ok(Self {
            key: Selection { fields: key, shape: None },
            row: Selection { fields: row, shape: None },
            sums,
            deleted,
        })
    }

    /// Whether the record is a tombstone, or why it is bad.
    #[inline]
    fn check(&self, record: Record<'_>) -> Result<bool> {
        let refuse = |index: usize, why: &str| {
            Err(Error::bad_record(format!("field {:?} {why}", record.shape()[index].name)))
        };
        if let Some(index) = self.key.fields.iter().find(|index| record.value(**index) == Value::Null) {
            return refuse(*index, "is null, and a key may not be");
        }
        for (index, text) in self.sums.iter().filter_map(|index| Some((*index, record.value(*index).text()?)))
        {
            if Decimal::parse(text).is_none() {
                return refuse(index, &format!("holds {}, which is not a number to add", excerpt(text)));
            }
        }
        match self.deleted.and_then(|index| Some((index, spelled_boolean(record.value(index).text()?)))) {
            Some((index, None)) => refuse(index, "must be true or false"),
            deleted => Ok(record.is_tombstone() || deleted.is_some_and(|(_, truth)| truth == Some(true))),
        }
    }

    fn write(&mut self, record: Record<'_>, output: &mut Records) -> Result<()> {
        let is_tombstone = self.check(record)?;
        let Selection { fields, shape } = if is_tombstone { &mut self.key } else { &mut self.row };
        for index in fields.iter() {
            match record.value(*index) {
                Value::Text(text) | Value::Untyped(text)
                    if self.sums.contains(index)
                        && let Some(number) = Decimal::parse(text) =>
                {
                    output.push_value(Value::Number(&number.to_json()));
                }
                value => output.push_value(value),
            }
        }
        let shape = *shape.get_or_insert_with(|| {
            output.add_shape(fields.iter().map(|index| record.shape()[*index].clone()).collect())
        });
        output.end_derived(shape, record, is_tombstone);
        Ok(())
    }
}
