//! Only the latest claim commits.

use semel_core::{Care, Claimant, Destination, ErrorKind, Nonce, Outcome};

use super::{SecondWriter, SinkFixture, fresh, loaded};
use crate::{
    data::{self, assert_once},
    writer::{Writer, pipeline, position_at},
};

/// The second starts while the first is inside a transaction.
pub async fn only_one_of_two_writers_commits<F: SinkFixture>() {
    let (fixture, destination) = fresh::<F>().await;
    let mut first = Writer::start(&*destination, "payments").await;
    first.store(data::orders(0..10)).await;
    first.stage(10..20).await;
    match F::SECOND_WRITER {
        SecondWriter::TakesOver => take_over(first, &*fixture.destination()).await,
        SecondWriter::IsRefused => be_refused(first, &*fixture.destination()).await,
    }
    assert_once(&fixture.rows().await, 0..30);
}

async fn take_over(mut first: Writer, destination: &dyn Destination) {
    let mut second = Writer::start(destination, "payments").await;
    assert_eq!(second.claim.position, position_at(10));
    // A takeover may cut the first's connection, so that only its next claim tells it why.
    assert_ne!(first.commit().await, Outcome::Committed);
    assert_eq!(first.claim_again().await.unwrap_err().kind, ErrorKind::Fenced);
    second.store(data::orders(10..20)).await;

    let mut third = Writer::start(destination, "payments").await;
    assert!(second.sink.check(&second.claim.fence).await.is_err(), "an idle writer learns of a takeover");
    third.store(data::orders(20..30)).await;
    third.close().await;
    for mut stale in [first, second] {
        assert_eq!(stale.claim_again().await.unwrap_err().kind, ErrorKind::Fenced);
    }
}

async fn be_refused(mut first: Writer, destination: &dyn Destination) {
    let error = Writer::refusal(destination, "payments").await;
    assert_eq!(error.kind, ErrorKind::Failed, "{error}");
    for name in ["payments", &format!("process {}", std::process::id())] {
        assert!(error.message.contains(name), "{name} is not in: {error}");
    }
    assert_eq!(first.commit().await, Outcome::Committed);
    let mut claimant = first.claimant.clone();
    first.close().await;

    let mut second = Writer::start(destination, "payments").await;
    second.store(data::orders(20..30)).await;
    second.close().await;
    let stale = destination.sink(&pipeline("payments")).claim(&mut claimant).await;
    assert_eq!(stale.unwrap_err().kind, ErrorKind::Fenced);
}

/// The caller stops waiting for a commit. The next claim says whether it landed, and is right.
pub async fn a_claim_settles_a_commit_whose_reply_was_lost<F: SinkFixture>() {
    let (fixture, destination) = loaded::<F>().await;
    let mut writer = Writer::start(&*destination, "p").await;
    for yields in [0, 1, 10, 100, 1_000, 10_000] {
        let start = writer.claim.lane.totals.read;
        writer.stage(start..start + 10).await;
        tokio::select! {
            biased;
            outcome = writer.commit() => assert_eq!(outcome, Outcome::Committed),
            () = async { for _ in 0..yields { tokio::task::yield_now().await } } => {}
        }
        writer.claim_again().await.unwrap();
        let read = writer.claim.lane.totals.read;
        assert!([start, start + 10].contains(&read), "{read} after a commit of 10 from {start}");
        assert_eq!(writer.claim.position, position_at(read));
        assert_once(&fixture.rows().await, 0..read);
    }
}

/// The claim landed and the process never heard of it. It must not take itself for a successor.
pub async fn a_claim_whose_reply_was_lost_can_be_repeated<F: SinkFixture>() {
    let (_fixture, destination) = loaded::<F>().await;
    let mut claimant = Claimant::new(Nonce(7));
    let lost = destination.sink(&pipeline("p")).claim(&mut claimant).await.unwrap();
    let repeated = destination.sink(&pipeline("p")).claim(&mut claimant).await.unwrap();
    assert!(repeated.fence.owner().token > lost.fence.owner().token);
    assert_eq!(repeated.position, position_at(10));
}

/// The destination itself checks the token, even where a lock keeps other writers out.
pub async fn a_fence_from_an_earlier_claim_commits_nothing<F: SinkFixture>() {
    let (fixture, destination) = loaded::<F>().await;
    let mut writer = Writer::start(&*destination, "p").await;
    let latest = writer.sink.claim(&mut writer.claimant).await.unwrap();
    writer.sink.check(&latest.fence).await.unwrap();
    let error = writer.try_store(data::orders(10..20), Care::Fast).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Fenced, "{error}");
    writer.claim_again().await.unwrap();
    assert_eq!(writer.claim.position, position_at(10));
    assert_once(&fixture.rows().await, 0..10);
    assert_eq!(writer.sink.check(&latest.fence).await.unwrap_err().kind, ErrorKind::Fenced);
}
