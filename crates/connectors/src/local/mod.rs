//! The local connector.
