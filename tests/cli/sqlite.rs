//! Tables in SQLite: ours, and the user's.

use semel_testkit::data::csv;

use crate::workspace::{ORDERS, Workspace, stop};

#[test]
fn a_new_table_gets_real_types() {
    let here = Workspace::with(
        "o.jsonl",
        r#"{"i":1,"d":0.10,"z":"007","b":true,"day":"2024-02-29","at":"2024-02-29T10:00:00Z","j":{"a":[1]},"n":null}"#,
    );
    here.copy("o.jsonl", &[]).assert_exit(0);
    let types = here.sql("SELECT group_concat(type, ' ') FROM pragma_table_info('orders')");
    assert_eq!(types, "INTEGER DECIMAL_TEXT TEXT BOOLEAN DATE TIMESTAMPTZ JSON_TEXT TEXT");
    assert_eq!(
        here.sql("SELECT typeof(i), d, z, b, date(at), j ->> '$.a[0]' FROM orders"),
        "integer|0.10|007|1|2024-02-29|1"
    );
}

#[test]
fn widening_keeps_values_and_what_the_user_has_added() {
    let here = Workspace::with("o.jsonl", "{\"a\":1,\"b\":true,\"c\":\"x\"}\n");
    here.copy("o.jsonl", &[]).assert_exit(0);
    here.execute(
        "CREATE INDEX by_a ON orders (a); CREATE VIEW v AS SELECT a FROM orders; ALTER TABLE orders ADD COLUMN mine DEFAULT 'm';
         CREATE TRIGGER frozen BEFORE UPDATE ON orders BEGIN SELECT raise(ABORT, 'no'); END",
    );
    here.append("o.jsonl", "{\"a\":\"01\",\"b\":2,\"c\":[1],\"new\":5}\n");
    here.copy("o.jsonl", &[]).assert_exit(0).assert_says("widened column \"a\" from integer to text");
    assert_eq!(here.sql("SELECT * FROM orders"), "1|true|\"x\"|m|\n01|2|[1]|m|5");
    assert_eq!(here.sql("SELECT count(*) FROM v WHERE a = '1'"), "1");
    assert_eq!(here.sql("PRAGMA integrity_check"), "ok");
}

#[test]
fn the_users_table_keeps_its_defaults_and_refuses_what_it_would_change() {
    let table =
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, qty INT, price REAL, total DECIMAL(9,2), code STRING,
                 state TEXT DEFAULT 'new', twice AS (qty * 2))";
    let cases = [
        (r#"{"qty":1.5}"#, "\"qty\""),
        (r#"{"qty":9223372036854775808}"#, "\"qty\""),
        (r#"{"price":0.12345678901234567890123}"#, "\"price\""),
        (r#"{"total":"much"}"#, "\"total\""),
        (r#"{"code":"007"}"#, "\"code\""),
        (r#"{"code":"1.10"}"#, "\"code\""),
        (r#"{"twice":4}"#, "\"twice\""),
        (r#"{"other":4}"#, "\"other\""),
        (r#"{"id":1}"#, "orders.id"),
    ];
    for (bad, column) in cases {
        let here =
            Workspace::with("o.jsonl", format!("{{\"qty\":2,\"price\":0.1}}\n{{\"state\":null}}\n{bad}\n"));
        here.execute(table);
        here.copy("o.jsonl", &[]).assert_exit(5).assert_says("o.jsonl, line 3: ").assert_says(column);
        assert_eq!(here.sql("SELECT * FROM orders"), "1|2|0.1|||new|4\n2||||||");
    }
}

#[test]
fn a_refusal_that_ends_the_transaction_or_comes_at_commit_still_names_its_line() {
    let tables = [
        "CREATE TABLE orders (id INTEGER, zip UNIQUE ON CONFLICT ROLLBACK); INSERT INTO orders VALUES (-1, 'z70')",
        "CREATE TABLE known (id INTEGER PRIMARY KEY); INSERT INTO known WITH n (i) AS (SELECT 0 UNION SELECT i + 1 FROM n LIMIT 70) SELECT i FROM n;
         CREATE TABLE orders (id INTEGER REFERENCES known DEFERRABLE INITIALLY DEFERRED, zip)",
    ];
    for table in tables {
        let here = Workspace::with(
            "o.csv",
            (0..100).fold("id,zip\n".to_owned(), |text, id| format!("{text}{id},z{id}\n")),
        );
        here.execute(table);
        here.copy("o.csv", &[]).assert_exit(5).assert_says("o.csv, line 72: ");
        assert_eq!(here.sql("SELECT count(*), max(id) FROM orders WHERE id >= 0"), "70|69");
    }
}

#[test]
fn rows_and_position_move_together_when_the_database_is_full() {
    let here = Workspace::with("o.csv", csv(0..20_000));
    here.copy("o.csv", &["--batch", "1000", "--dest-option", "max_page_count=60"])
        .assert_exit(1)
        .assert_says("full");
    assert!((1_000..20_000).contains(&here.committed()));
    here.assert_orders(0..here.committed());
    here.copy("o.csv", &[]).assert_exit(0);
    here.assert_orders(0..20_000);
}

#[test]
fn a_table_that_changes_during_the_run_takes_the_values_or_names_the_field() {
    let here = Workspace::with("o.jsonl", "{\"a\":1}\n");
    here.execute("CREATE TABLE orders (a INTEGER)");
    let follower = here.follow("o.jsonl");
    here.await_records(1);
    here.execute("ALTER TABLE orders ADD COLUMN b INTEGER");
    here.append("o.jsonl", "{\"a\":2,\"b\":3}\n");
    here.await_records(2);
    assert_eq!(here.sql("SELECT * FROM orders"), "1|\n2|3");
    here.execute("ALTER TABLE orders DROP COLUMN b");
    here.append("o.jsonl", "{\"a\":4,\"b\":5}\n");
    follower.wait().assert_exit(5).assert_says("field \"b\" has no column");
}

#[test]
fn a_table_that_is_replaced_or_emptied_stops_the_run() {
    for harm in [
        "DELETE FROM orders",
        "CREATE TABLE t AS SELECT * FROM orders LIMIT 1; DROP TABLE orders; ALTER TABLE t RENAME TO orders",
    ] {
        let here = Workspace::with("o.csv", csv(0..5));
        let follower = here.follow("o.csv");
        here.await_records(5);
        here.execute(harm);
        here.append("o.csv", semel_testkit::data::csv_rows(5..6));
        follower.wait().assert_exit(4).assert_says("--accept-change");
    }
}

#[test]
fn another_program_that_holds_the_database_is_named_and_waited_for() {
    let here = Workspace::with("o.csv", csv(0..5));
    let holder = here.database();
    holder.execute_batch("CREATE TABLE other (a); BEGIN IMMEDIATE").unwrap();
    here.copy("o.csv", &[]).assert_exit(1).assert_says(&format!("locked by process {}", std::process::id()));
    drop(holder);
    let follower = here.semel(&["copy", "o.csv", ORDERS, "--follow"]).spawn();
    here.await_records(5);
    stop(follower);
}
