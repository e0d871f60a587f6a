//! The suites that every source and sink passes, a fault proxy and real servers.
