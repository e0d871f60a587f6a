//! Turns the bytes of a text file into records.

mod options;

pub use options::{DateOrder, DecimalMark, Delimiter, Encoding, Format, ReadOptions};
