use semel_core::Destination;
use semel_testkit::{
    data::Row,
    postgres::{Database, Pooler, Server},
    sink_suite::{Harm, SecondWriter, SinkFixture},
};

struct Fixture<const IS_POOLED: bool>(Database<'static>, Option<Pooler>);

impl<const IS_POOLED: bool> SinkFixture for Fixture<IS_POOLED> {
    const SECOND_WRITER: SecondWriter = SecondWriter::TakesOver;

    async fn new() -> Self {
        Self(Server::shared().database(), IS_POOLED.then(|| Pooler::start(Server::shared())))
    }

    fn destination(&self) -> Box<dyn Destination> {
        crate::destination(
            &self.0.address_at(self.1.as_ref().map_or(self.0.server.port(), Pooler::port), "orders"),
        )
    }

    async fn rows(&self) -> Vec<Row> {
        self.0.rows("orders")
    }

    async fn footprint(&self) -> Vec<String> {
        self.0
            .sql("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    async fn harm(&self, harm: Harm) {
        self.0.sql(match harm {
            Harm::DropTarget => "DROP TABLE orders",
            Harm::EmptyTarget => "TRUNCATE orders",
            Harm::LosePosition if IS_POOLED => "TRUNCATE semel_pipelines, semel_positions",
            Harm::LosePosition => "DROP TABLE semel_pipelines, semel_positions, semel_tables",
            Harm::NewerVersion => {
                "UPDATE semel_pipelines SET version = 999; ALTER TABLE semel_pipelines DROP COLUMN splits"
            }
        });
    }
}

mod direct {
    semel_testkit::sink_suite!(#[ignore = "needs PostgreSQL"] super::Fixture<false>);
}

mod pooled {
    semel_testkit::sink_suite!(#[ignore = "needs PostgreSQL and PgBouncer"] super::Fixture<true>);
}
