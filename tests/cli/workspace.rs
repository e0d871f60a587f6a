//! A folder to run the command in, and independent readers of what it writes there.

use std::{
    fs::{self, File},
    io::Write,
    ops::Range,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, types::ValueRef};
use semel_testkit::{
    data::{Row, assert_once},
    process::{Finished, Program, Running, wait_until},
};
use tempfile::TempDir;

pub const ORDERS: &str = "sqlite:shop.db?table=orders";

pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let workspace = Self::new();
        workspace.write(name, bytes);
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn semel(&self, arguments: &[&str]) -> Program {
        Program::new(env!("CARGO_BIN_EXE_semel"), self.0.path()).env("HOME", self.0.path()).args(arguments)
    }

    /// Copies into [`ORDERS`].
    pub fn copy(&self, source: &str, options: &[&str]) -> Finished {
        self.semel(&["copy", source, ORDERS]).args(options).run()
    }

    pub fn follow(&self, source: &str) -> Running {
        self.semel(&["copy", source, ORDERS, "--follow"]).spawn()
    }

    /// Writes in place, and dates the file a minute back.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut file = File::create(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        File::options()
            .append(true)
            .create(true)
            .open(self.path(name))
            .unwrap()
            .write_all(bytes.as_ref())
            .unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn database(&self) -> Connection {
        let connection = Connection::open(self.path("shop.db")).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        connection
    }

    pub fn execute(&self, sql: &str) {
        self.database().execute_batch(sql).unwrap();
    }

    /// Each row's values by name, in order. A missing table has no rows.
    fn select(&self, sql: &str) -> Vec<Vec<(String, Option<String>)>> {
        let Some(connection) = self.path("shop.db").exists().then(|| self.database()) else {
            return Vec::new();
        };
        let mut select = match connection.prepare(sql) {
            Err(error) if error.to_string().contains("no such table") => return Vec::new(),
            select => select.unwrap(),
        };
        let names: Vec<String> = select.column_names().map(str::to_owned).collect();
        let text = |value: ValueRef<'_>| match value {
            ValueRef::Null => None,
            ValueRef::Integer(integer) => Some(integer.to_string()),
            ValueRef::Real(real) => Some(format!("{real:?}")),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                Some(String::from_utf8_lossy(bytes).into_owned())
            }
        };
        let rows = select.query_map([], |row| {
            Ok(names
                .iter()
                .enumerate()
                .map(|(index, name)| (name.clone(), text(row.get_ref_unwrap(index))))
                .collect())
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// As `psql` would print it: lines, with `|` between values.
    pub fn sql(&self, sql: &str) -> String {
        let line = |row: Vec<(String, Option<String>)>| {
            row.into_iter().map(|(_, value)| value.unwrap_or_default()).collect::<Vec<_>>().join("|")
        };
        self.select(sql).into_iter().map(line).collect::<Vec<_>>().join("\n")
    }

    pub fn rows(&self) -> Vec<Row> {
        let rows = self.select("SELECT * FROM orders").into_iter();
        rows.map(|row| row.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()).collect()
    }

    /// How many source records have been committed.
    pub fn committed(&self) -> u64 {
        self.sql("SELECT sum(records_read) FROM semel_pipelines").parse().unwrap_or(0)
    }

    #[track_caller]
    pub fn await_records(&self, count: u64) {
        wait_until(&format!("{count} records are committed"), || self.committed() >= count);
    }

    #[track_caller]
    pub fn assert_orders(&self, ids: Range<u64>) {
        assert_once(&self.rows(), ids);
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Stops a follower, which must end cleanly.
#[track_caller]
pub fn stop(mut follower: Running) -> Finished {
    follower.terminate();
    let finished = follower.wait();
    finished.assert_exit(0);
    finished
}

/// Freezes a process at a moment when `is_there` holds.
#[track_caller]
pub fn freeze_when(running: &mut Running, mut is_there: impl FnMut() -> bool) {
    wait_until("the process is frozen at the right moment", || {
        assert!(!running.has_ended(), "it ended first:\n{}", running.stderr());
        running.freeze();
        let is_there = is_there();
        if !is_there {
            running.thaw();
        }
        is_there
    });
}
