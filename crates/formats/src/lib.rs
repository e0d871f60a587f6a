//! Text formats and column types. Nothing here does I/O.

pub mod number;
pub mod read;
pub mod time;
pub mod types;
pub mod write;
