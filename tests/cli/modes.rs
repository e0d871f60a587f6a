//! Keyed modes, transforms, and the options that guard a table.

use std::collections::BTreeMap;

use semel_testkit::data::count;

use crate::{
    either::{Either, on_both},
    workspace::Workspace,
};

on_both!(
    a_tenth_added_many_times_is_exact,
    a_total_outgrows_64_bits,
    keyed_modes_match_a_model_with_constraints_whatever_the_batch,
    a_tombstone_may_empty_the_table,
    a_partial_upsert_is_checked_as_the_row_that_it_makes,
    a_changed_recipe_must_be_accepted,
    new_columns_and_new_tables_are_the_users_choice,
    a_key_needs_a_unique_index_and_a_value,
    names_from_data_stay_names,
);

const SUM: [&str; 6] = ["--mode", "sum", "--key", "id", "--sum", "n"];

fn a_tenth_added_many_times_is_exact(is_postgres: bool) {
    let (it, times) = (Either::new(is_postgres), count(20_000, 1_000_000));
    it.copy("o.csv", "id,n,other\n".to_owned() + &"a,0.1,x\n".repeat(times), &SUM).run().assert_exit(0);
    assert_eq!(it.sql("SELECT * FROM orders"), format!("a|{}.0", times / 10));
}

fn a_total_outgrows_64_bits(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.copy("o.csv", format!("id,n\na,{0}\nb,\nb,1\na,{0}\nc,\n", i64::MAX), &SUM).run().assert_exit(0);
    assert_eq!(it.sql("SELECT * FROM orders ORDER BY id"), "a|18446744073709551614\nb|1\nc|");
}

/// A record that the table would refuse is a dead letter even if a later one of its key replaces it.
fn keyed_modes_match_a_model_with_constraints_whatever_the_batch(is_postgres: bool) {
    let mut random = fastrand::Rng::with_seed(2);
    let records: Vec<(u8, Option<i64>, bool)> = (0..250)
        .map(|_| (random.u8(..12), (random.u8(..30) > 0).then(|| random.i64(-5..30)), random.u8(..9) == 0))
        .collect();
    let spell = |(id, n, deletes): &(u8, Option<i64>, bool)| {
        serde_json::json!({"id": id, "n": n, "_deleted": deletes}).to_string() + "\n"
    };
    for (mode, check) in
        ["ignore", "upsert", "sum"].into_iter().flat_map(|mode| [(mode, ""), (mode, "CHECK (n >= 0)")])
    {
        let (mut model, mut bad) = (BTreeMap::new(), 0);
        for (id, n, deletes) in &records {
            let held = model.get(id).copied();
            let new =
                if mode == "sum" { held.map_or(*n, |held: i64| Some(held + n.unwrap_or(0))) } else { *n };
            match new.filter(|new| check.is_empty() || *new >= 0) {
                _ if *deletes && mode == "upsert" => drop(model.remove(id)),
                None => bad += 1,
                Some(new) => drop(model.insert(*id, held.filter(|_| mode == "ignore").unwrap_or(new))),
            }
        }
        let expected: Vec<String> = model.iter().map(|(id, n)| format!("{id}|{n}")).collect();
        for batch in count(&["1000"][..], &["1", "7", "1000"]) {
            let it = Either::new(is_postgres);
            it.execute(&format!("CREATE TABLE orders (id int PRIMARY KEY, n int NOT NULL {check})"));
            let copy = it.copy(
                "o.jsonl",
                records.iter().map(spell).collect::<String>(),
                &["--mode", mode, "--key", "id", "--batch", batch],
            );
            let copy = copy
                .args(["--on-error", "dead-letter", "--new-columns", "ignore", "--json"])
                .args(&SUM[if mode == "sum" { 4 } else { 6 }..]);
            let summary = copy.run().assert_exit(0).json();
            assert_eq!(
                (it.sql("SELECT * FROM orders ORDER BY id"), &summary["dead_letters"]),
                (expected.join("\n"), &bad.into()),
                "{mode} {check} {batch}"
            );
        }
    }
}

fn a_partial_upsert_is_checked_as_the_row_that_it_makes(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.execute("CREATE TABLE orders (id int PRIMARY KEY, name text NOT NULL, low int DEFAULT 0, high int DEFAULT 0, CHECK (low <= high))");
    let text = r#"{"id":1,"name":"x","low":1,"high":9}
                  {"low":5,"id":1}
                  {"id":1}
                  {"id":2,"name":"y"}
                  {"id":3,"high":1}"#;
    it.copy("o.jsonl", text, &["--mode", "upsert", "--key", "id"]).run().assert_exit(5).assert_says("line 5");
    assert_eq!(it.sql("SELECT * FROM orders ORDER BY id"), "1|x|5|9\n2|y|0|0");
}

fn a_tombstone_may_empty_the_table(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let options = ["--mode", "upsert", "--key", "id", "--jq", "if .gone then null else del(.gone) end"];
    let copy = it.copy("o.csv", "id,n,gone\n1,5,FALSE\n1,6,FALSE\n", &options);
    for (more, rows) in [("", "1|6"), ("1,,TRUE\n9,,TRUE\n", ""), ("2,7,FALSE\n", "2|7")] {
        it.here.append("o.csv", more);
        copy.run().assert_exit(0);
        assert_eq!(it.sql("SELECT * FROM orders"), rows);
    }
}

fn a_changed_recipe_must_be_accepted(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.copy("o.csv", "id,n\n1,2\n", &["--jq", "{id, n: (.n * 0.1)}"]).run().assert_exit(0);
    let changed = it.copy("o.csv", "id,n\n1,2\n2,3\n", &["--jq", "{id, n: (.n * 0.2)}"]);
    changed.run().assert_exit(2).assert_says("--jq '{id, n: (.n * 0.1)}'").assert_says("--accept-change");
    changed.args(["--accept-change"]).run().assert_exit(0);
    changed.run().assert_exit(0);
    assert_eq!(it.sql("SELECT * FROM orders ORDER BY id"), "1|0.2\n2|0.6");
}

fn new_columns_and_new_tables_are_the_users_choice(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let copy = it.copy("o.csv", "Order ID,extra\n1,2\n", &[]);
    copy.args(["--no-create"]).run().assert_exit(2).assert_says("orders doesn't exist");
    it.execute("CREATE TABLE orders (order_id int)");
    copy.args(["--no-create"]).run().assert_exit(2).assert_says("semel_pipelines doesn't exist");
    copy.run().assert_exit(5).assert_says("\"extra\" has no column");
    copy.args(["--no-create", "--new-columns", "ignore"]).run().assert_exit(0);
    for more in ["2,3\n", "3,4.5\n"] {
        it.here.append("o.csv", more);
        copy.args(["--new-columns", "add"]).run().assert_exit(0);
    }
    assert_eq!(it.sql("SELECT * FROM orders ORDER BY 1"), "1|\n2|3\n3|4.5");
}

fn a_key_needs_a_unique_index_and_a_value(is_postgres: bool) {
    let it = Either::new(is_postgres);
    it.execute("CREATE TABLE orders (id int, n int)");
    let copy = it.copy("o.csv", "id,n\n1,1\n,2\n", &["--mode", "upsert"]);
    copy.run().assert_exit(2).assert_says("needs a key");
    copy.args(["--key", "id"]).run().assert_exit(2).assert_says("no unique index");
    it.execute("CREATE UNIQUE INDEX by_id ON orders (id)");
    copy.args(["--key", "id"]).run().assert_exit(5).assert_says("o.csv, line 3: field \"id\" is null");
    assert_eq!(it.sql("SELECT * FROM orders"), "1|1");
}

fn names_from_data_stay_names(is_postgres: bool) {
    let it = Either::new(is_postgres);
    let (name, long) = ("x\"); DROP TABLE orders; --'$1", "é".repeat(600));
    let record =
        serde_json::json!({name: 1, "select": "'", "xmin": 2, &long: 3, long + "2": 4}).to_string() + "\n";
    it.copy("o.jsonl", record.repeat(2), &["--mode", "upsert", "--key", name, "--batch", "1"])
        .run()
        .assert_exit(0);
    assert_eq!(it.sql("SELECT * FROM orders"), "1|'|2|3|4");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_are_equal_when_the_server_says_so_and_any_type_can_be_upserted() {
    let it = Either::new(true);
    it.execute(
        "CREATE TYPE mood AS ENUM ('calm', 'cross');
         CREATE TABLE orders (n int GENERATED ALWAYS AS IDENTITY, host inet, rate numeric, mood mood, tags int[], at timestamp, bits bit(2), UNIQUE (host, rate))",
    );
    let text = r#"{"host":"::1","rate":1.0,"mood":"calm","tags":[1],"at":"2024-01-01 10:00","bits":"10"}
                  {"host":"0::1","rate":1.00,"mood":"cross","tags":[2,3],"at":"2024-01-02 10:00","bits":"01"}
                  {"host":"::2","rate":1,"bits":"101"}"#;
    it.copy("o.jsonl", text, &["--mode", "upsert", "--key", "host,rate"])
        .run()
        .assert_exit(5)
        .assert_says("line 3");
    assert_eq!(
        it.sql("SELECT host, mood, tags, at, bits FROM orders"),
        "::1|cross|{2,3}|2024-01-02 10:00:00|01"
    );
}

#[test]
fn a_program_filters_reshapes_and_fans_out() {
    let here = Workspace::with("o.csv", "id,qty,price\n1,1,9.99\n2,3,19.99\n");
    let view = |program| here.semel(&["copy", "o.csv", "-", "--jq", program]).run();
    assert_eq!(
        view("select(.qty > 1) | {id, total: (.qty * .price)}").stdout,
        "{\"id\":2,\"total\":59.97}\n"
    );
    assert_eq!(
        view("{at: $offset, n: range(.qty - 1)}").stdout,
        "{\"at\":22,\"n\":0}\n{\"at\":22,\"n\":1}\n"
    );
    assert_eq!(
        view("{n: (1 / (.id - 2))}").assert_exit(5).assert_says("o.csv, line 3: --jq: cannot divide").stdout,
        "{\"n\":-1}\n"
    );
    view("{a: env.HOME}").assert_exit(2).assert_says("`env` is not available");
    // More than fits in one piece.
    here.write("o.csv", "id\n".to_owned() + &"1\n".repeat(40));
    assert_eq!(view("{n: range(300), pad: (\"x\" * 1000)}").assert_exit(0).stdout.lines().count(), 12_000);
}

#[test]
fn csv_that_we_write_holds_no_formula() {
    let here = Workspace::with("o.jsonl", "{\"=a\":\"=1+1\",\"n\":-1}\n");
    here.semel(&["copy", "o.jsonl", "o.csv"]).run().assert_exit(0).assert_says("formula");
    assert_eq!(here.read("o.csv"), "'=a,n\n'=1+1,-1\n");
}
