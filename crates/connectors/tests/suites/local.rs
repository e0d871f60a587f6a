use std::{fs, path::PathBuf};

use semel_core::{Destination, ErrorKind};
use semel_testkit::{
    block_on,
    data::{self, Row, assert_once},
    sink_suite::{Harm, SecondWriter, SinkFixture},
    writer::{Writer, position_at},
};
use tempfile::TempDir;

struct Fixture<const IS_CSV: bool>(TempDir);

impl<const IS_CSV: bool> Fixture<IS_CSV> {
    fn path(&self, suffix: &str) -> PathBuf {
        self.0.path().join(format!("out.{}{suffix}", if IS_CSV { "csv" } else { "jsonl" }))
    }
}

fn json_row(line: &str) -> Row {
    let object: serde_json::Map<String, serde_json::Value> = serde_json::from_str(line).unwrap();
    let present = object.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name, value.as_str().map_or(value.to_string(), str::to_owned))).collect()
}

fn csv_rows(text: &str) -> Vec<Row> {
    // The reader doesn't tell `""` from nothing.
    let text = text.replace(",\"\",", ",EMPTY,");
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize::<Row>().map(Result::unwrap);
    rows.map(|row| {
        row.into_iter()
            .filter(|(_, cell)| !cell.is_empty())
            .map(|(name, cell)| (name, cell.replace("EMPTY", "")))
            .collect()
    })
    .collect()
}

impl<const IS_CSV: bool> SinkFixture for Fixture<IS_CSV> {
    const SECOND_WRITER: SecondWriter = SecondWriter::IsRefused;

    async fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn destination(&self) -> Box<dyn Destination> {
        crate::destination(self.path("").to_str().unwrap())
    }

    async fn rows(&self) -> Vec<Row> {
        let text = fs::read_to_string(self.path("")).unwrap_or_default();
        if IS_CSV { csv_rows(&text) } else { text.lines().map(json_row).collect() }
    }

    async fn footprint(&self) -> Vec<String> {
        crate::names_in(self.0.path())
    }

    async fn harm(&self, harm: Harm) {
        let journal = self.path(".semel");
        match harm {
            Harm::DropTarget => fs::remove_file(self.path("")),
            Harm::EmptyTarget => fs::write(self.path(""), ""),
            Harm::LosePosition => fs::remove_file(journal),
            Harm::NewerVersion => fs::write(
                &journal,
                fs::read_to_string(&journal).unwrap().replace("version 1\n", "version 999\n"),
            ),
        }
        .unwrap();
    }
}

mod json_lines {
    semel_testkit::sink_suite!(super::Fixture<false>);
}

mod csv_file {
    semel_testkit::sink_suite!(super::Fixture<true>);
}

#[test]
fn a_torn_journal_line_undoes_its_commit_and_damage_before_it_is_reported() {
    block_on(async {
        let fixture = Fixture::<false>::new().await;
        let (destination, journal) = (fixture.destination(), fixture.path(".semel"));
        let mut writer = Writer::start(&*destination, "p").await;
        writer.store(data::orders(0..10)).await;
        let first = fs::read(&journal).unwrap().len();
        writer.store(data::orders(10..20)).await;
        let (whole, records) = (fs::read(&journal).unwrap(), fs::read(fixture.path("")).unwrap());
        writer.close().await;

        for cut in (first..whole.len()).step_by(37) {
            let zeroed = [&whole[..cut], &vec![0; whole.len() - cut]].concat();
            for torn in [&whole[..cut], &zeroed] {
                fs::write(&journal, torn).unwrap();
                fs::write(fixture.path(""), &records).unwrap();
                let writer = Writer::start(&*destination, "p").await;
                assert_eq!(writer.claim.position, position_at(10));
                assert_once(&fixture.rows().await, 0..10);
                writer.close().await;
            }
        }
        let mut damaged = whole.clone();
        damaged[first - 20] ^= 1;
        fs::write(&journal, damaged).unwrap();
        assert_eq!(Writer::refusal(&*destination, "p").await.kind, ErrorKind::Changed);
    });
}

#[test]
fn what_someone_else_appended_is_never_cut() {
    block_on(async {
        let fixture = Fixture::<false>::new().await;
        let mut writer = Writer::start(&*fixture.destination(), "p").await;
        writer.store(data::orders(0..10)).await;
        writer.close().await;
        fs::write(fixture.path(""), fs::read_to_string(fixture.path("")).unwrap() + &data::jsonl(10..11))
            .unwrap();
        assert_eq!(Writer::refusal(&*fixture.destination(), "p").await.kind, ErrorKind::Changed);
        assert_once(&fixture.rows().await, 0..11);
    });
}

#[test]
fn the_journal_stays_small() {
    block_on(async {
        let fixture = Fixture::<false>::new().await;
        let mut writer = Writer::start(&*fixture.destination(), "p").await;
        for id in 0..1_000 {
            writer.store(data::orders(id..id + 1)).await;
        }
        assert!(fs::read_to_string(fixture.path(".semel")).unwrap().lines().count() < 1_000);
        drop(writer);
        assert_eq!(Writer::start(&*fixture.destination(), "p").await.claim.position, position_at(1_000));
        assert_once(&fixture.rows().await, 0..1_000);
    });
}
