//! The `semel` command as its users run it.

mod commands;
mod files;
mod flights;
mod following;
mod kills;
mod postgres_connecting;
mod postgres_faults;
mod postgres_tables;
mod sqlite;
mod standard_input;
mod workspace;
