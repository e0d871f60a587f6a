//! Moving a position by hand.

use semel_testkit::{data::jsonl, process::wait_until};

use crate::either::{Either, on_both};

on_both!(
    a_bad_record_can_be_skipped,
    a_rewind_says_what_will_double_and_leaves_a_record,
    a_vanished_file_can_be_given_up,
    a_letter_that_is_read_again_is_not_replayed_too
);

fn a_bad_record_can_be_skipped(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let copy = it.copy("o.jsonl", jsonl(0..3) + "broken\n" + &jsonl(3..5), &[]);
    copy.run().assert_exit(5);
    assert_eq!(
        it.semel(&["rewind"], &["--to", "past-record", "--json"]).run().assert_exit(0).json()["skipped"],
        1
    );
    copy.run().assert_exit(0);
    it.here.append("o.jsonl", jsonl(5..9));
    assert_eq!(it.semel(&["rewind"], &["--to", "latest", "--json"]).run().json()["skipped"], 4);
    copy.run().assert_exit(0);
    assert_eq!(it.sql("SELECT count(*), sum(id) FROM orders"), "5|10");
}

fn a_rewind_says_what_will_double_and_leaves_a_record(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.here.write("in/a.jsonl", jsonl(0..4));
    it.here.write("in/b.jsonl", jsonl(4..10));
    let (copy, rewind) = (it.semel(&["copy", "in"], &[]), it.semel(&["rewind"], &["--to"]));
    let status = || it.semel(&["status"], &["--json"]).run().json()["pipelines"][0].clone();
    copy.run().assert_exit(0);
    let before = status();
    assert!(
        rewind
            .args(["earliest", "--dry-run"])
            .run()
            .stdout
            .contains("would read 10 records again, and double")
    );
    rewind.args(["2026-01-01T00:00:00Z"]).run().assert_exit(2).assert_says("can't be rewound to a time");
    rewind.args(["0"]).run().assert_exit(2).assert_says("--split");
    rewind
        .args(["7", "--split", "in/b.jsonl"])
        .run()
        .assert_exit(2)
        .assert_says("no record of that file starts at byte 7");
    assert_eq!(status(), before);

    rewind.args([&jsonl(4..8).len().to_string(), "--split", "in/b.jsonl"]).run().assert_exit(0);
    copy.run().assert_exit(0);
    assert_eq!(it.sql("SELECT id FROM orders GROUP BY id HAVING count(*) > 1 ORDER BY id"), "8\n9");
    assert!(status()["rewinds"][0].as_str().unwrap().contains("2 records to read again"));

    it.execute("DROP TABLE orders");
    rewind.args(["earliest"]).run().assert_exit(0);
    copy.run().assert_exit(0);
    assert_eq!(it.sql("SELECT count(*), sum(id) FROM orders"), "10|45");
}

fn a_letter_that_is_read_again_is_not_replayed_too(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let copy = it.copy("o.csv", "id\n1\nx\n", &["--on-error", "dead-letter"]);
    let replay = it.semel(&["dead-letters", "replay"], &["--jq", ".", "--accept-change"]);
    copy.args(["--jq", ".id += 1"]).run().assert_exit(0);
    it.execute("DELETE FROM orders");
    replay.run().assert_exit(4).assert_says("is empty");
    assert!(it.semel(&["rewind"], &["--to", "earliest"]).run().stdout.contains("1 pending dead letters"));
    copy.args(["--accept-change"]).run().assert_exit(0);
    replay.run().assert_exit(0);
    assert_eq!(it.sql("SELECT id FROM orders ORDER BY id"), "1\nx");
}

fn a_vanished_file_can_be_given_up(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.here.write("in/a.jsonl", jsonl(0..3) + "broken\n");
    let copy = it.semel(&["copy", "in"], &[]);
    copy.run().assert_exit(5);
    it.here.remove("in/a.jsonl");
    copy.run().assert_exit(4);
    it.semel(&["rewind"], &["--to", "past-gap"]).run().assert_exit(0);
    copy.run().assert_exit(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rewind_fences_whoever_is_running() {
    let it = Either::new(true);
    let follower = it.copy("o.jsonl", jsonl(0..3), &["--follow"]).spawn();
    wait_until("it has caught up", || it.committed() == 3);
    it.semel(&["rewind"], &["--to", "earliest"]).run().assert_exit(0);
    follower.wait().assert_exit(3);
    assert_eq!(it.sql("SELECT count(*) FROM orders"), "3");
}
