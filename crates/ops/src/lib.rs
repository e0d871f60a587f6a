//! What operators ask of a pipeline. Each answer is data for `--json`, and displays as text.

mod explain;
mod status;

pub use explain::{Explained, explain};
pub use status::{PipelineStatus, Status, status};
