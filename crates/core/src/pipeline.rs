//! What a destination is told about the pipeline that writes to it.

use crate::{LaneId, PipelineName};

/// One lane of a pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pipeline {
    /// The name under which its position is stored.
    pub name: PipelineName,
    /// Which of its lanes this is.
    pub lane: LaneId,
    /// The source's address without secrets, stored so that `status` can show it and measure lag.
    pub source: String,
    /// What it does to records.
    pub recipe: Recipe,
    /// Go on from the stored position although the recipe or the destination has changed.
    pub accept_change: bool,
}

impl Pipeline {
    /// The first lane of a pipeline that appends records as they are.
    pub fn new(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self {
            name: PipelineName(name.into()),
            lane: LaneId::default(),
            source: source.into(),
            recipe: Recipe::default(),
            accept_change: false,
        }
    }
}

/// The settings that decide what a record becomes, spelled as options. A position is stored with its
/// recipe, because going on with another one would mix two meanings in one table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Recipe(pub String);

impl Default for Recipe {
    fn default() -> Self {
        Self("--mode append".to_owned())
    }
}
