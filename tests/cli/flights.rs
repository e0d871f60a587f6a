//! A table of flights, with no key and with `NA` for null, arrives whole through many kills.
//!
//! The file is generated, unless `SEMEL_FLIGHTS` names `flights.csv.gz` of the `nycflights13` data.

use std::{collections::BTreeMap, fmt::Write, fs};

use semel_testkit::{data::count, kill_loop::KillLoop, postgres::Server};

use crate::{
    either::{Either, on_both},
    workspace::{Workspace, gzip},
};

struct Flights {
    file: Vec<u8>,
    /// As `psql` prints them, sorted.
    rows: Vec<String>,
    columns: Vec<String>,
}

impl Flights {
    fn new() -> Self {
        let file = std::env::var_os("SEMEL_FLIGHTS").map_or_else(generate, |path| fs::read(path).unwrap());
        let mut reader = csv::Reader::from_reader(flate2::read::MultiGzDecoder::new(&file[..]));
        let columns = reader.headers().unwrap().iter().map(str::to_owned).collect();
        let line = |row: csv::StringRecord| {
            row.iter().map(|cell| if cell == "NA" { "" } else { cell }).collect::<Vec<_>>().join("|")
        };
        let mut rows: Vec<String> = reader.records().map(|row| line(row.unwrap())).collect();
        rows.sort();
        Self { file, rows, columns }
    }

    fn types(&self, integer: &str, text: &str, instant: &str) -> String {
        let types = self.columns.iter().map(|name| match name.as_str() {
            "carrier" | "tailnum" | "origin" | "dest" => text,
            "time_hour" => instant,
            _ => integer,
        });
        types.collect::<Vec<_>>().join("\n")
    }

    /// Without `--batch`, most of a small file would go in one commit, and no kill could land before the end.
    fn copy(&self, here: &Workspace, destination: &str) -> semel_testkit::process::Program {
        here.write("flights.csv.gz", &self.file);
        here.semel(&["copy", "flights.csv.gz", destination, "--null", "NA"])
            .args(count(&["--batch", "500"][..], &[]))
    }

    #[track_caller]
    fn assert_rows(&self, found: &str) {
        let mut found: Vec<&str> = found.lines().collect();
        found.sort_unstable();
        assert_eq!(found.len(), self.rows.len());
        assert_eq!(found.iter().zip(&self.rows).find(|(found, expected)| *found != expected), None);
    }
}

fn generate() -> Vec<u8> {
    let (mut random, mut text) =
        (fastrand::Rng::with_seed(13), "day,dep_delay,carrier,tailnum,distance,time_hour\n".to_owned());
    for _ in 0..count(20_000, 1_000_000) {
        let (day, hour, carrier) =
            (random.u8(1..29), random.u8(..24), ["9E", "AA", "B6", "UA"][random.usize(..4)]);
        let [delay, tail] = [random.i16(-20..300).to_string(), format!("N{}", random.u16(..))]
            .map(|cell| if random.u8(..20) == 0 { "NA".into() } else { cell });
        writeln!(
            text,
            "{day},{delay},{carrier},{tail},{},2013-02-{day:02}T{hour:02}:00:00Z",
            random.u16(80..5_000)
        )
        .unwrap();
    }
    gzip(text)
}

#[test]
fn into_sqlite() {
    let (flights, mut kills) = (Flights::new(), KillLoop::new(count(4, 30)));
    while kills.needs_another_round() {
        let here = Workspace::new();
        kills.run_to_end(
            &flights.copy(&here, "sqlite:shop.db?table=flights"),
            flights.rows.len() as u64,
            || here.committed(),
        );
        flights.assert_rows(&here.sql("SELECT * FROM flights"));
        assert_eq!(
            here.sql("SELECT type FROM pragma_table_info('flights')"),
            flights.types("INTEGER", "TEXT", "TIMESTAMPTZ")
        );
        assert_eq!(here.sql("SELECT DISTINCT typeof(dep_delay) FROM flights ORDER BY 1"), "integer\nnull");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn into_postgres() {
    let (flights, mut kills) = (Flights::new(), KillLoop::new(count(4, 30)));
    while kills.needs_another_round() {
        let (here, database) = (Workspace::new(), Server::shared().database());
        let committed = || database.count("SELECT records_read FROM semel_pipelines");
        kills.run_to_end(
            &flights.copy(&here, &database.address("flights")),
            flights.rows.len() as u64,
            committed,
        );
        let columns = flights
            .columns
            .join(", ")
            .replace("time_hour", "to_char(time_hour, 'YYYY-MM-DD\"T\"HH24:MI:SSZ')");
        flights.assert_rows(&database.sql(&format!("SELECT {columns} FROM flights")));
        let types = database.sql("SELECT udt_name FROM information_schema.columns WHERE table_name = 'flights' ORDER BY ordinal_position");
        assert_eq!(types, flights.types("int8", "text", "timestamptz"));
    }
}

on_both!(summed_by_carrier);

fn summed_by_carrier(is_postgres: bool) {
    let (flights, mut kills, mut sums) = (Flights::new(), KillLoop::new(count(3, 30)), BTreeMap::new());
    let [carrier, distance] =
        ["carrier", "distance"].map(|name| flights.columns.iter().position(|column| column == name).unwrap());
    for cells in flights.rows.iter().map(|row| row.split('|').collect::<Vec<_>>()) {
        *sums.entry(cells[carrier]).or_insert(0) += cells[distance].parse::<u64>().unwrap();
    }
    let expected: Vec<String> = sums.iter().map(|(carrier, sum)| format!("{carrier}|{sum}")).collect();
    while kills.needs_another_round() {
        let it = Either::new(is_postgres);
        let copy = it.copy(
            "flights.csv.gz",
            &flights.file,
            &["--null", "NA", "--mode", "sum", "--key", "carrier", "--sum", "distance"],
        );
        kills.run_to_end(&copy.args(count(&["--batch", "500"][..], &[])), flights.rows.len() as u64, || {
            it.committed()
        });
        assert_eq!(it.sql("SELECT * FROM orders ORDER BY carrier"), expected.join("\n"));
    }
}
