//! Ends the sessions of runs that have been replaced.
//!
//! The token already keeps them from committing. But no time-out ends a client that is frozen inside `COPY`,
//! and its rows would keep ours waiting on a unique index. So each transaction shows its lane and token in
//! `application_name`.

use semel_core::{ErrorKind, Pipeline, Result, Token};
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    connection::{Connection, literal},
    place::Place,
};

/// What the names of one lane's transactions start with.
#[derive(Clone, Debug)]
pub struct Badge(String);

impl Badge {
    /// The server keeps 63 bytes of ASCII, so the hash identifies the lane and the name is for people.
    pub fn new(place: &Place, pipeline: &Pipeline) -> Self {
        let hash = xxh3_64(format!("{}\0{}", place.quoted(), pipeline.name).as_bytes());
        let name: String = pipeline.name.0.chars().filter(char::is_ascii_alphanumeric).take(12).collect();
        Self(format!("semel {name} {hash:016x} lane {} token ", pipeline.lane))
    }

    /// A transaction that is still claiming wears the token that it found.
    pub fn wear(&self, token: Token) -> String {
        format!("SET LOCAL application_name = {}", literal(&format!("{}{token}", self.0)))
    }

    /// Ends the lane's other sessions up to this token, and returns the ids of those that it may not end.
    pub async fn end_sessions(&self, connection: &Connection, newest: Token) -> Result<Vec<i32>> {
        let others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        let sql = format!("SELECT pid, application_name {others} AND starts_with(application_name, $1)");
        let mut spared = Vec::new();
        for row in connection.rows(&sql, &[(&self.0, Type::TEXT)]).await? {
            let (pid, name): (i32, &str) = (row.get(0), row.get(1));
            if name
                .strip_prefix(&self.0)
                .and_then(|token| token.parse().ok())
                .is_none_or(|token| Token(token) > newest)
            {
                continue;
            }
            // Behind a pooler the session may serve someone else by now, so its name is checked again.
            let sql =
                format!("SELECT pg_terminate_backend(pid) {others} AND pid = $1 AND application_name = $2");
            match connection.rows(&sql, &[(&pid, Type::INT4), (&name, Type::TEXT)]).await {
                Ok(_) => {}
                Err(error) if error.kind == ErrorKind::Failed => spared.push(pid),
                Err(error) => return Err(error),
            }
        }
        Ok(spared)
    }
}

pub fn warn_of(spared: &[i32]) {
    for pid in spared {
        tracing::warn!(
            "an older run still has a session, pid {pid}, which this role may not end; \
             if it blocks this run, have an administrator call pg_terminate_backend({pid})"
        );
    }
}
