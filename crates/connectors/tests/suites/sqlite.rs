use rusqlite::{Connection, types::ValueRef};
use semel_core::Destination;
use semel_testkit::{
    data::Row,
    sink_suite::{Harm, SecondWriter, SinkFixture},
};
use tempfile::TempDir;

struct Fixture(TempDir);

impl Fixture {
    fn connection(&self) -> Option<Connection> {
        let path = self.0.path().join("shop.db");
        path.exists().then(|| Connection::open(path).unwrap())
    }
}

impl SinkFixture for Fixture {
    const SECOND_WRITER: SecondWriter = SecondWriter::IsRefused;

    async fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn destination(&self) -> Box<dyn Destination> {
        crate::destination(&format!("sqlite:{}/shop.db?table=orders", self.0.path().display()))
    }

    async fn rows(&self) -> Vec<Row> {
        let Some(connection) =
            self.connection().filter(|connection| connection.table_exists(None, "orders").unwrap())
        else {
            return Vec::new();
        };
        let mut select = connection.prepare("SELECT * FROM orders").unwrap();
        let names: Vec<String> = select.column_names().map(str::to_owned).collect();
        let rows = select.query_map([], |row| {
            let cells =
                names.iter().enumerate().filter_map(|(index, name)| match row.get_ref_unwrap(index) {
                    ValueRef::Null => None,
                    ValueRef::Integer(truth) if name == "truth" => {
                        Some((name.clone(), (truth == 1).to_string()))
                    }
                    ValueRef::Integer(integer) => Some((name.clone(), integer.to_string())),
                    text => Some((name.clone(), text.as_str().unwrap().to_owned())),
                });
            Ok(cells.collect())
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    async fn footprint(&self) -> Vec<String> {
        let sql = "SELECT group_concat(name) FROM sqlite_schema";
        let tables =
            self.connection().map(|connection| connection.query_row(sql, [], |row| row.get(0)).unwrap());
        crate::names_in(self.0.path()).into_iter().chain(tables).collect()
    }

    async fn harm(&self, harm: Harm) {
        let sql = match harm {
            Harm::DropTarget => "DROP TABLE orders",
            Harm::EmptyTarget => "DELETE FROM orders",
            Harm::LosePosition => {
                "DROP TABLE semel_pipelines; DROP TABLE semel_positions; DROP TABLE semel_tables"
            }
            Harm::NewerVersion => {
                "UPDATE semel_pipelines SET version = 999; ALTER TABLE semel_pipelines DROP COLUMN splits"
            }
        };
        self.connection().unwrap().execute_batch(sql).unwrap();
    }
}

semel_testkit::sink_suite!(Fixture);
