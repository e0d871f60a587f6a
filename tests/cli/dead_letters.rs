//! Bad records are set aside once, and resolved once.

use semel_testkit::{data::count, kill_loop::KillLoop};

use crate::{
    either::{Either, on_both},
    workspace::Workspace,
};

on_both!(
    bad_rows_of_each_kind_are_set_aside_once_through_kills,
    a_replay_that_is_killed_doubles_nothing,
    a_flood_stops_the_run_until_letters_are_resolved,
    the_outputs_of_one_record_are_written_together_or_not_at_all,
    a_refusal_at_commit_is_a_dead_letter_too,
    a_letter_is_replayed_as_its_file_was_read,
);

const ASIDE: [&str; 2] = ["--on-error", "dead-letter"];

fn letters(it: &Either, options: &[&str]) -> Vec<serde_json::Value> {
    it.semel(&["dead-letters", "list", "--json"], options).run().assert_exit(0).json()["dead_letters"]
        .as_array()
        .unwrap()
        .clone()
}

fn bad_rows_of_each_kind_are_set_aside_once_through_kills(is_postgres: bool) {
    let (total, mut kills) = (count(6_000, 60_000), KillLoop::new(count(3, 30)));
    let line = |id: u64| match id % 211 {
        1 => format!("{{\"id\":{id},"),
        2 => format!("{{\"id\":{id},\"n\":\"fails the program\"}}"),
        3 => format!("{{\"id\":{id},\"n\":-1}}"),
        4 => format!("{{\"id\":{id},\"n\":0.25}}"),
        5 => "{\"id\":0,\"n\":1}".to_owned(),
        6 => format!("{{\"id\":{id},\"n\":1,\"unknown\":1}}"),
        _ => format!("{{\"id\":{id},\"n\":1}}"),
    };
    let (bad, good): (Vec<u64>, Vec<u64>) = (0..total).partition(|id| (1..=6).contains(&(id % 211)));
    while kills.needs_another_round() {
        let it = Either::new(is_postgres);
        it.execute("CREATE TABLE orders (id int PRIMARY KEY, n int CHECK (n > 0))");
        let copy = it.copy("o.jsonl", (0..total).map(|id| line(id) + "\n").collect::<String>(), &ASIDE);
        kills.run_to_end(&copy.args(["--jq", ".n += 1", "--batch", "100"]), total, || it.committed());
        assert!(
            it.sql("SELECT id FROM orders WHERE n = 2 ORDER BY id")
                .lines()
                .map(|id| id.parse::<u64>().unwrap())
                .eq(good.iter().copied())
        );
        let mut found: Vec<_> = letters(&it, &[])
            .iter()
            .map(|letter| (letter["origin"].to_string(), letter["text"].as_str().unwrap().to_owned()))
            .collect();
        let mut expected: Vec<_> =
            bad.iter().map(|id| (format!("\"o.jsonl, line {}\"", id + 1), line(*id))).collect();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

fn a_replay_that_is_killed_doubles_nothing(is_postgres: bool) {
    let (total, mut kills) = (count(600, 6_000), KillLoop::new(count(3, 30)));
    while kills.needs_another_round() {
        let it = Either::new(is_postgres);
        it.execute("CREATE TABLE orders (id int)");
        it.copy("o.csv", (0..total).fold("id,n\n".to_owned(), |text, id| format!("{text}{id},1\n")), &ASIDE)
            .run()
            .assert_exit(0);
        it.execute("ALTER TABLE orders ADD COLUMN n int");
        let replay = it.semel(&["dead-letters", "replay"], &["--batch", "5"]);
        kills.run_to_end(&replay, total, || {
            it.count("SELECT count(*) FROM semel_dead_letters WHERE state = 'replayed'")
        });
        assert_eq!(it.sql("SELECT count(DISTINCT id), sum(n) FROM orders"), format!("{total}|{total}"));
        assert!(letters(&it, &[]).is_empty());
    }
}

fn a_flood_stops_the_run_until_letters_are_resolved(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let text = b"{\"id\":1}\n\xff\n{\"id\":\"a\"}\n{\"id\":2}\n{\"id\":\"b\"}\n[]\n[]\n{\"id\":3}\n";
    let copy = it.copy("o.jsonl", text, &ASIDE).args(["--max-dead-letters", "2", "--jq", ".id += 0"]);
    for _ in 0..2 {
        copy.run().assert_exit(5).assert_says("o.jsonl, line 5").assert_says("--max-dead-letters");
    }
    assert_eq!(
        (it.sql("SELECT sum(id) FROM orders"), &letters(&it, &[])[0]["hex"]),
        ("3".to_owned(), &"ff".into())
    );
    it.semel(&["dead-letters", "discard"], &["--dry-run"])
        .run()
        .assert_exit(0)
        .assert_says("would discard 2");
    assert_eq!(it.semel(&["status"], &["--json"]).run().json()["pipelines"][0]["pending_dead_letters"], 2);
    it.semel(&["dead-letters", "discard"], &[]).run().assert_exit(0);
    copy.run().assert_exit(5).assert_says("o.jsonl, line 7");
    it.semel(&["dead-letters", "discard"], &["--id", &letters(&it, &[])[0]["id"].to_string()])
        .run()
        .assert_exit(0);
    copy.run().assert_exit(0);
    assert_eq!(
        (it.sql("SELECT sum(id) FROM orders"), letters(&it, &[]).len(), letters(&it, &["--all"]).len()),
        ("6".to_owned(), 2, 5)
    );
}

fn the_outputs_of_one_record_are_written_together_or_not_at_all(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.execute("CREATE TABLE orders (n int UNIQUE)");
    let text = "{\"a\":[1,2]}\n{\"a\":[3,1,4]}\n{\"a\":[5,6.5]}\n{\"a\":[3,5]}\n";
    let summary =
        it.copy("o.jsonl", text, &ASIDE).args(["--jq", "{n: .a[]}", "--json"]).run().assert_exit(0).json();
    assert_eq!(it.sql("SELECT n FROM orders ORDER BY n"), "1\n2\n3\n5");
    assert_eq!([&summary["read"], &summary["written"], &summary["dead_letters"]], [4, 4, 2]);
    let replay = it.semel(&["dead-letters", "replay"], &[]);
    replay.run().assert_exit(5).assert_says("2 dead letters still bad");
    let corrected = replay.args(["--jq", "{n: (.a[] * 100)}"]);
    corrected.run().assert_exit(2).assert_says("--accept-change");
    corrected.args(["--accept-change"]).run().assert_exit(0);
    assert_eq!(it.sql("SELECT n FROM orders WHERE n > 9 ORDER BY n"), "100\n300\n400\n500\n650");
}

fn a_refusal_at_commit_is_a_dead_letter_too(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.execute("CREATE TABLE known (id int PRIMARY KEY); INSERT INTO known VALUES (1), (3); CREATE TABLE orders (id int REFERENCES known DEFERRABLE INITIALLY DEFERRED)");
    it.copy("o.csv", "id\n1\n2\n3\n4\n1\n", &ASIDE).run().assert_exit(0).assert_says("2 dead letters");
    it.execute("INSERT INTO known VALUES (4)");
    it.semel(&["dead-letters", "replay"], &[]).run().assert_exit(5).assert_says("o.csv, line 3");
    assert_eq!(
        (it.sql("SELECT id FROM orders ORDER BY id"), letters(&it, &[]).len()),
        ("1\n1\n3\n4".to_owned(), 1)
    );
}

fn a_letter_is_replayed_as_its_file_was_read(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.execute("CREATE TABLE orders (name text, price text, note text)");
    it.copy("o.csv", b"name;price;note\nZo\xeb;1,5;x\nRen\xe9;2,5\n", &ASIDE)
        .args(["--null", "NA"])
        .run()
        .assert_exit(0);
    it.here.remove("o.csv");
    let replay = it.semel(&["dead-letters", "replay"], &[]);
    replay.args(["--dry-run"]).run().assert_exit(5).assert_says("the row has 2 cells");
    it.execute(&format!(
        "UPDATE semel_dead_letters SET bytes = {}",
        if is_postgres { "bytes || ';NA'" } else { "x'52656ee93b322c353b4e41'" }
    ));
    replay.run().assert_exit(0);
    assert_eq!(
        it.sql("SELECT name, price, coalesce(note, 'null') FROM orders ORDER BY price"),
        "Zoë|1.5|x\nRené|2.5|null"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn poison_rows_are_dead_letters_and_an_outage_makes_none() {
    let it = Either::new(true);
    let database = it.postgres.as_ref().unwrap();
    it.execute("CREATE TABLE orders (id int CHECK (id <> 70), note text, doc jsonb)");
    let line = |id| {
        format!(
            "{{\"id\":{id},\"note\":\"{}\",\"doc\":[\"{}\"]}}\n",
            if id == 10 { "\\u0000" } else { "" },
            if id == 40 { "\\u0000" } else { "" }
        )
    };
    let follow = it.copy("o.jsonl", (0..100).map(line).collect::<String>(), &ASIDE).args(["--follow"]);
    let follower = follow.spawn();
    semel_testkit::process::wait_until("all are read", || it.committed() == 100);
    let set_read_only = |is_on| {
        it.execute(&format!(
            "BEGIN READ WRITE; ALTER DATABASE {} SET default_transaction_read_only = {is_on}; COMMIT",
            database.name
        ))
    };
    set_read_only(true);
    it.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'semel%'");
    it.here.append("o.jsonl", (100..200).map(line).collect::<String>());
    semel_testkit::process::wait_until("it has been refused", || follower.stderr().contains("read-only"));
    set_read_only(false);
    semel_testkit::process::wait_until("the rest is read", || it.committed() == 200);
    let texts: Vec<String> =
        letters(&it, &[]).iter().map(|letter| letter["text"].as_str().unwrap().to_owned() + "\n").collect();
    assert_eq!(
        (it.sql("SELECT count(DISTINCT id), count(*) FROM orders"), texts),
        ("197|197".to_owned(), [10, 40, 70].map(line).to_vec())
    );

    // A replay doesn't fence the run.
    it.execute("ALTER TABLE orders DROP CONSTRAINT orders_id_check");
    it.semel(&["dead-letters", "replay"], &[]).run().assert_exit(5).assert_says("replayed 1 dead letter");
    it.here.append("o.jsonl", line(200));
    semel_testkit::process::wait_until("it goes on", || it.committed() == 201);
    crate::workspace::stop(follower);
}

#[test]
fn a_local_file_keeps_dead_letters_too() {
    let here = Workspace::with("o.jsonl", "{\"a\":1}\n{\"a\":\"2\"}\nbroken\n");
    here.write(
        "p.toml",
        "source = 'o.jsonl'\ndestination = 'out.csv'\non_error = 'dead-letter'\njq = '.a += 1'\n",
    );
    here.semel(&["run", "p.toml"]).run().assert_exit(0);
    assert!(
        here.semel(&["dead-letters", "list", "out.csv"])
            .run()
            .stdout
            .contains("o.jsonl, line 3: a record must be a JSON object")
    );
    let replay =
        ["dead-letters", "replay", "p.toml", "--id", "1", "--jq", ".a |= tonumber + 1", "--accept-change"];
    for arguments in [&replay[..], &replay, &["run", "p.toml"]] {
        here.semel(arguments).run().assert_exit(0);
    }
    assert_eq!(here.read("out.csv"), "a\n2\n3\n");
}

#[test]
fn a_record_over_a_limit_or_a_runaway_program_costs_only_that_record() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
    let here = Workspace::with(
        "o.jsonl",
        format!("{{\"id\":1}}\n{deep}\n{{\"id\":0}}\n{}\n{{\"id\":2}}\n", "x".repeat(17 << 20)),
    );
    here.copy("o.jsonl", &[&ASIDE[..], &["--jq", "until(.id > 0; .)"]].concat()).assert_exit(0);
    assert_eq!(here.sql("SELECT group_concat(id) FROM orders"), "1,2");
    assert_eq!(
        here.sql("SELECT count(*), sum(length(bytes)) FROM semel_dead_letters WHERE reason LIKE '%limit%'"),
        format!("4|{}", (17 << 20) + deep.len() + 8)
    );
}
