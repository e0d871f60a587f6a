//! What operators ask of a pipeline: explain and status.
