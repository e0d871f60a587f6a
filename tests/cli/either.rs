//! The table `orders` in either database, for tests that hold for both.

use semel_testkit::{
    postgres::{Database, Server},
    process::Program,
};

use crate::workspace::{ORDERS, Workspace};

pub struct Either {
    pub here: Workspace,
    pub postgres: Option<Database<'static>>,
}

impl Either {
    pub fn new(is_postgres: bool) -> Self {
        Self { here: Workspace::new(), postgres: is_postgres.then(|| Server::shared().database()) }
    }

    /// A command, with the destination after `before`.
    pub fn semel(&self, before: &[&str], after: &[&str]) -> Program {
        let address = self.postgres.as_ref().map_or(ORDERS.to_owned(), |database| database.address("orders"));
        self.here.semel(before).args([address]).args(after)
    }

    /// Writes the file, and gives the command that copies it.
    pub fn copy(&self, name: &str, bytes: impl AsRef<[u8]>, options: &[&str]) -> Program {
        self.here.write(name, bytes);
        self.semel(&["copy", name], options)
    }

    pub fn execute(&self, sql: &str) {
        self.postgres.as_ref().map_or_else(|| self.here.execute(sql), |database| drop(database.sql(sql)));
    }

    pub fn sql(&self, sql: &str) -> String {
        self.postgres.as_ref().map_or_else(|| self.here.sql(sql), |database| database.sql(sql))
    }

    /// 0 while the table is missing.
    pub fn count(&self, sql: &str) -> u64 {
        self.postgres
            .as_ref()
            .map_or_else(|| self.here.sql(sql).parse().unwrap_or(0), |database| database.count(sql))
    }

    pub fn committed(&self) -> u64 {
        self.count("SELECT records_read FROM semel_pipelines WHERE pipeline = 'files'")
    }
}

/// Declares each `fn(is_postgres: bool)` as a test on SQLite and one on PostgreSQL.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(false) })*
        }
        mod on_postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(true) })*
        }
    };
}
pub(crate) use on_both;
