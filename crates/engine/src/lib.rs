//! The loop that moves records from a source to a sink.
