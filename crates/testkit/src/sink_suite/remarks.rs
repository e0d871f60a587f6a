//! Dead letters and rewinds are stored with the commit that they belong to.

use semel_core::{
    Care, DeadLetter, Destination, LetterId, LetterState, Outcome, Remark, SplitId, StoredLetter,
};

use super::{SinkFixture, loaded};
use crate::{data::assert_once, writer::Writer};

fn letter(offset: u64) -> DeadLetter {
    let (origin, reason, context) =
        (format!("it's line {offset}"), "why ☃".to_owned(), r#"{"version":1}"#.to_owned());
    DeadLetter { split: SplitId("test".into()), offset, origin, reason, bytes: (0..=255).collect(), context }
}

async fn all(destination: &dyn Destination) -> Vec<StoredLetter> {
    let mut letters: Vec<StoredLetter> = Vec::new();
    while let page =
        destination.dead_letters(letters.last().map_or(LetterId(0), |last| last.id)).await.unwrap()
        && !page.is_empty()
    {
        letters.extend(page);
    }
    letters
}

/// Byte for byte and in order, and not at all if their transaction is given up.
pub async fn dead_letters_commit_with_the_records<F: SinkFixture>() {
    let (fixture, destination) = loaded::<F>().await;
    let (mut writer, letters) =
        (Writer::start(&*destination, "p").await, (0..100).map(letter).collect::<Vec<_>>());
    for commits in [false, true] {
        writer.claim_again().await.unwrap();
        assert_eq!((writer.claim.pending_letters, all(&*destination).await), (0, Vec::new()));
        writer.stage(10..20).await;
        writer.sink.remark(Remark::SetAside(letters.clone())).await.unwrap();
        if commits {
            assert_eq!(writer.commit().await, Outcome::Committed);
        }
    }
    writer.close().await;
    assert_eq!(Writer::start(&*destination, "p").await.claim.pending_letters, 100);
    assert_eq!(all(&*destination).await.into_iter().map(|stored| stored.letter).collect::<Vec<_>>(), letters);
    assert_once(&fixture.rows().await, 0..20);
}

/// With the records of its replay, and only once.
pub async fn a_dead_letter_is_resolved_once<F: SinkFixture>() {
    let (fixture, destination) = loaded::<F>().await;
    let mut writer = Writer::start(&*destination, "p").await;
    writer.begin(Care::Fast).await.unwrap();
    writer.sink.remark(Remark::SetAside(vec![letter(1), letter(2)])).await.unwrap();
    assert_eq!(writer.commit().await, Outcome::Committed);
    let resolve = Remark::Resolve(all(&*destination).await[0].id, LetterState::Replayed);
    for commits in [false, true] {
        writer.claim_again().await.unwrap();
        writer.stage(10..11).await;
        writer.sink.remark(resolve.clone()).await.unwrap();
        if commits {
            assert_eq!(writer.commit().await, Outcome::Committed);
        }
    }
    writer.stage(10..11).await;
    writer.sink.remark(resolve).await.expect_err("it is not pending");
    writer.sink.abort().await;
    let states: Vec<LetterState> = all(&*destination).await.iter().map(|letter| letter.state).collect();
    assert_eq!(
        (states, destination.status().await.unwrap()[0].pending_letters),
        (vec![LetterState::Replayed, LetterState::Pending], 1)
    );
    assert_once(&fixture.rows().await, 0..11);
}

/// It outlives later runs.
pub async fn a_rewind_leaves_a_record<F: SinkFixture>() {
    let (_fixture, destination) = loaded::<F>().await;
    let mut writer = Writer::start(&*destination, "p").await;
    writer.begin(Care::Fast).await.unwrap();
    writer.sink.remark(Remark::Rewind("to somewhere".into())).await.unwrap();
    assert_eq!(writer.commit().await, Outcome::Committed);
    writer.close().await;
    Writer::start(&*destination, "p").await.close().await;
    let rewinds = destination.status().await.unwrap().remove(0).rewinds;
    assert!(matches!(&rewinds[..], [only] if only.ends_with("to somewhere")), "{rewinds:?}");
}
