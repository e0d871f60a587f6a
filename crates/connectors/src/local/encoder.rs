//! Spells records in the style of their file.

use std::collections::HashMap;

use semel_core::{Error, Record, Records, Refusal, Result};
use semel_formats::{
    read::excerpt,
    write::{Formulas, csv_row, is_formula, json_line},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    JsonLines,
    Csv(Formulas),
}

pub struct Encoder {
    style: Style,
    has_warned: bool,
}

impl Encoder {
    pub fn new(style: Style) -> Self {
        Self { style, has_warned: false }
    }

    /// `columns` is the header of a CSV file. If it is empty, these records make it.
    pub fn encode(
        &mut self,
        records: &Records,
        columns: &mut Vec<String>,
        out: &mut Vec<u8>,
    ) -> Result<Vec<Refusal>> {
        let Style::Csv(formulas) = self.style else {
            records.iter().for_each(|record| json_line(record, out));
            return Ok(Vec::new());
        };
        let mut places: HashMap<String, usize> = columns.iter().cloned().zip(0..).collect();
        if columns.is_empty() && !records.is_empty() {
            for field in records.shapes().iter().flat_map(|shape| shape.iter()) {
                places.entry(field.name.clone()).or_insert_with(|| {
                    columns.push(field.name.clone());
                    columns.len() - 1
                });
            }
            if !columns.is_empty() {
                let header: Vec<Option<&str>> = columns.iter().map(|name| Some(name.as_str())).collect();
                self.row(&header, columns, formulas, out)?;
            }
        }
        let place = |name: &String| places.get(name).copied().ok_or_else(|| not_in_header(name));
        let by_shape: Vec<Result<Vec<usize>>> = records
            .shapes()
            .iter()
            .map(|shape| shape.iter().map(|field| place(&field.name)).collect())
            .collect();
        let (mut refusals, mut start) = (Vec::new(), 0);
        while start < records.len() {
            let (siblings, length) = (records.siblings(start), out.len());
            let written = siblings.clone().map(|index| records.get(index)).try_for_each(|record| {
                self.row(
                    &arrange(record, by_shape[record.shape_index()].clone()?, columns.len())?,
                    columns,
                    formulas,
                    out,
                )
            });
            if let Err(reason) = written {
                out.truncate(length);
                refusals.push(Refusal { index: start, reason });
            }
            start = siblings.end;
        }
        Ok(refusals)
    }

    fn row(
        &mut self,
        cells: &[Option<&str>],
        columns: &[String],
        formulas: Formulas,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if formulas == Formulas::Escape
            && !self.has_warned
            && cells.iter().flatten().any(|cell| is_formula(cell))
        {
            self.has_warned = true;
            tracing::warn!(
                "text that a spreadsheet would run as a formula gets a ' in front; --dest-option formulas=keep leaves it"
            );
        }
        csv_row(cells.iter().copied(), formulas, out).map_err(|index| {
            let (column, text) = (&columns[index], excerpt(cells[index].unwrap_or_default()));
            Error::bad_record(format!(
                "column {column:?} holds {text}, which a spreadsheet would run as a formula"
            ))
            .hint("pass --dest-option formulas=escape or formulas=keep")
        })
    }
}

fn arrange(record: Record<'_>, places: Vec<usize>, width: usize) -> Result<Vec<Option<&str>>> {
    if width == 0 {
        return Err(Error::bad_record("the record has no fields to make a header of"));
    }
    let mut cells = vec![None; width];
    record.values().zip(places).for_each(|(value, place)| cells[place] = value.text());
    Ok(cells)
}

fn not_in_header(name: &str) -> Error {
    Error::bad_record(format!("field {name:?} is not in the header of the CSV file"))
        .hint("write to a .jsonl file, which takes any fields")
}
