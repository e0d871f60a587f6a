//! `status` and `explain` only look.

use semel_core::{Outcome, PipelineName};

use super::{SinkFixture, fresh, loaded};
use crate::{
    data::assert_once,
    writer::{Writer, pipeline, position_at},
};

/// Neither before the first run nor after one.
pub async fn status_and_explain_create_nothing<F: SinkFixture>() {
    for ((fixture, destination), lanes) in [(fresh::<F>().await, 0), (loaded::<F>().await, 1)] {
        let before = fixture.footprint().await;
        let status = destination.status().await.unwrap();
        assert_eq!(status.len(), lanes);
        for name in ["p", "new"] {
            let explanation = destination.explain(&pipeline(name)).await.unwrap();
            assert!(!explanation.how.is_empty() && !explanation.needs.is_empty(), "{explanation:?}");
        }
        drop(destination.sink(&pipeline("p")));
        assert_eq!(destination.status().await.unwrap(), status);
        assert_eq!(fixture.footprint().await, before);
    }
}

/// They show what is committed, wait for no open transaction, and fence nobody.
pub async fn status_and_explain_work_beside_a_writer<F: SinkFixture>() {
    let (fixture, destination) = loaded::<F>().await;
    let mut writer = Writer::start(&*destination, "p").await;
    writer.stage(10..20).await;

    let onlooker = fixture.destination();
    onlooker.explain(&pipeline("p")).await.unwrap();
    let [lane] = &onlooker.status().await.unwrap()[..] else { panic!("there should be one lane") };
    assert_eq!(lane.pipeline, PipelineName("p".into()));
    assert_eq!((&lane.stored, &lane.position), (&writer.claim.lane, &position_at(10)));
    assert!(lane.updated.contains('T') && lane.updated.ends_with('Z'), "{}", lane.updated);

    assert_eq!(writer.commit().await, Outcome::Committed);
    writer.sink.check(&writer.claim.fence).await.unwrap();
    assert_once(&fixture.rows().await, 0..20);
}
