//! The tables of dead letters and rewinds, in SQL that both databases take.

use semel_core::{
    DeadLetter, Error, LetterId, LetterState, PipelineName, Remark, Result, SplitId, StoredLetter,
    check_version,
};

use super::state::{Cell, Lane, Statement, count, damaged, now, text};

pub const LETTERS: &str = "semel_dead_letters";
pub const REWINDS: &str = "semel_rewinds";

const VERSION: u32 = 1;

/// How many letters a statement writes or reads. Each may be as large as a record.
const PAGE: usize = 32;

/// `id` is the database's way to declare a number that rises, and `bytes` its type for bytes.
pub fn definition(table: &str, id: &str, bytes: &str) -> String {
    let own = match table {
        LETTERS => format!(
            "state text NOT NULL, origin text NOT NULL, reason text NOT NULL, bytes {bytes} NOT NULL, split text NOT NULL, \
             source_offset bigint NOT NULL, context text NOT NULL, resolved text"
        ),
        _ => "summary text NOT NULL".to_owned(),
    };
    format!(
        "(id {id}, target text NOT NULL, pipeline text NOT NULL, version bigint NOT NULL, created text NOT NULL, {own})"
    )
}

/// The table that a remark goes to.
pub fn table_of(remark: &Remark) -> &'static str {
    if matches!(remark, Remark::Rewind(_)) { REWINDS } else { LETTERS }
}

/// Each must change at least one row: see [`check_changed`].
pub fn statements(lane: &Lane, remark: Remark) -> Vec<Statement> {
    let (prefix, [target, pipeline, _]) = (&lane.prefix, lane.key.clone());
    let shared = [target.clone(), pipeline, count(VERSION.into()), now()];
    match remark {
        Remark::SetAside(letters) => {
            letters.chunks(PAGE).map(|letters| insert_letters(prefix, &shared, letters)).collect()
        }
        Remark::Resolve(id, state) => {
            let sql = format!(
                "UPDATE {prefix}{LETTERS} SET state = $1, resolved = $2 WHERE id = $3 AND target = $4 AND state = 'pending'"
            );
            vec![Statement { sql, parameters: vec![text(state.name()), now(), count(id.0), target] }]
        }
        Remark::Rewind(summary) => {
            let sql = format!(
                "INSERT INTO {prefix}{REWINDS} (target, pipeline, version, created, summary) VALUES ($1, $2, $3, $4, $5)"
            );
            vec![Statement { sql, parameters: shared.into_iter().chain([Cell::Text(summary)]).collect() }]
        }
    }
}

fn insert_letters(prefix: &str, shared: &[Cell], letters: &[DeadLetter]) -> Statement {
    let (mut rows, mut parameters) = (Vec::new(), shared.to_vec());
    for DeadLetter { split, offset, origin, reason, bytes, context } in letters {
        let own = [
            text(origin),
            text(&reason.replace('\0', "\\0")),
            Cell::Bytes(bytes.clone()),
            text(&split.0),
            count(*offset),
            text(context),
        ];
        let places: Vec<String> =
            (1..=own.len()).map(|place| format!("${}", parameters.len() + place)).collect();
        rows.push(format!("($1, $2, $3, $4, 'pending', {})", places.join(", ")));
        parameters.extend(own);
    }
    let columns =
        "target, pipeline, version, created, state, origin, reason, bytes, split, source_offset, context";
    Statement {
        sql: format!("INSERT INTO {prefix}{LETTERS} ({columns}) VALUES {}", rows.join(", ")),
        parameters,
    }
}

pub fn check_changed(rows: u64) -> Result<()> {
    if rows > 0 {
        Ok(())
    } else {
        Err(Error::failed("a dead letter has been resolved or removed meanwhile")
            .hint("run the command again"))
    }
}

pub fn count_pending(lane: &Lane) -> Statement {
    let sql = format!(
        "SELECT count(*) FROM {}{LETTERS} WHERE target = $1 AND pipeline = $2 AND state = 'pending'",
        lane.prefix
    );
    Statement { sql, parameters: lane.key[..2].to_vec() }
}

pub fn parse_count(rows: &[Vec<Cell>]) -> u64 {
    if let Some([Cell::Integer(count)]) = rows.first().map(Vec::as_slice) { count.cast_unsigned() } else { 0 }
}

pub fn select_rewinds(lane: &Lane) -> Statement {
    let sql = format!(
        "SELECT created || ': ' || summary FROM {}{REWINDS} WHERE target = $1 AND pipeline = $2 ORDER BY id",
        lane.prefix
    );
    Statement { sql, parameters: lane.key[..2].to_vec() }
}

pub fn parse_rewinds(rows: Vec<Vec<Cell>>) -> Vec<String> {
    rows.into_iter()
        .flatten()
        .filter_map(|cell| if let Cell::Text(summary) = cell { Some(summary) } else { None })
        .collect()
}

pub fn select_letters(prefix: &str, target: Option<&str>, after: LetterId) -> Statement {
    let sql = format!(
        "SELECT version, id, target, pipeline, created, state, origin, reason, bytes, split, source_offset, context \
         FROM {prefix}{LETTERS} WHERE id > $1 {} ORDER BY id LIMIT {PAGE}",
        if target.is_some() { "AND target = $2" } else { "" }
    );
    Statement { sql, parameters: [count(after.0)].into_iter().chain(target.map(text)).collect() }
}

pub fn parse_letter(row: Vec<Cell>) -> Result<StoredLetter> {
    use Cell::{Bytes, Integer, Text};
    if let Some(Integer(version)) = row.first() {
        check_version("a dead letter", u32::try_from(*version).unwrap_or(u32::MAX), VERSION)?;
    }
    let Ok(
        [
            _,
            Integer(id),
            Text(target),
            Text(pipeline),
            Text(created),
            Text(state),
            Text(origin),
            Text(reason),
            bytes,
            Text(split),
            Integer(offset),
            Text(context),
        ],
    ) = <[Cell; 12]>::try_from(row)
    else {
        return Err(damaged(LETTERS));
    };
    // Someone who corrects a letter in SQLite is likely to store text.
    let bytes = match bytes {
        Bytes(bytes) => bytes,
        Text(text) => text.into_bytes(),
        Integer(_) => return Err(damaged(LETTERS)),
    };
    let state = [LetterState::Pending, LetterState::Replayed, LetterState::Discarded]
        .into_iter()
        .find(|known| known.name() == state);
    let letter =
        DeadLetter { split: SplitId(split), offset: offset.cast_unsigned(), origin, reason, bytes, context };
    let (id, state) = (LetterId(id.cast_unsigned()), state.ok_or_else(|| damaged(LETTERS))?);
    Ok(StoredLetter { id, target, pipeline: PipelineName(pipeline), state, created, letter })
}
