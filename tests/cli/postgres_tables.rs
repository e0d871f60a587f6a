//! Tables in PostgreSQL: ours, and the user's.

use semel_testkit::{
    data::csv,
    postgres::{Database, Server},
    process::{Finished, wait_until},
};

use crate::workspace::Workspace;

fn load(database: &Database<'_>, table: &str, name: &str, text: &str, options: &[&str]) -> Finished {
    Workspace::with(name, text).semel(&["copy", name, &database.address(table)]).args(options).run()
}

fn types(database: &Database<'_>, table: &str) -> String {
    database.sql(&format!("SELECT string_agg(udt_name, ' ' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = '{table}'"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_table_gets_real_types_and_widens_whatever_the_batch() {
    let text = r#"{"a":1,"b":1,"c":"x","d":null,"e":"2024-02-29","f":true,"g":"2024-02-29T10:00:00+05:30"}
                  {"a":18446744073709551616.50,"b":"007","c":{"k":[1.50]},"d":7,"e":"2024-03-01","h":"2024-02-29 10:00"}"#;
    for batch in ["1", "2"] {
        let database = Server::shared().database();
        load(&database, "t", "o.jsonl", text, &["--batch", batch])
            .assert_exit(0)
            .assert_says("created table public.t");
        assert_eq!(types(&database, "t"), "numeric text jsonb int8 date bool timestamptz timestamp");
        let expected = "1|1|\"x\"||2024-02-29|t|2024-02-29 04:30:00+00|\n18446744073709551616.50|007|{\"k\": [1.50]}|7|2024-03-01|||2024-02-29 10:00:00";
        assert_eq!(database.sql("SELECT * FROM t ORDER BY a"), expected);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn binary_numerics_are_what_the_server_would_parse() {
    let (database, mut random) = (Server::shared().database(), fastrand::Rng::with_seed(1));
    let numbers = (0..2_000).map(|_| {
        let [whole, fraction] = [(); 2].map(|()| random.u128(..) >> random.u8(..128));
        let exponent = if random.bool() { format!("e{}", random.i8(..)) } else { String::new() };
        let number = format!(
            "{}{whole}.{}{fraction}{exponent}",
            if random.bool() { "-" } else { "" },
            "0".repeat(random.usize(..6))
        );
        format!("{{\"n\":{number},\"t\":\"{number}\"}}\n")
    });
    load(&database, "t", "o.jsonl", &numbers.collect::<String>(), &[]).assert_exit(0);
    assert_eq!(
        (&*types(&database, "t"), &*database.sql("SELECT count(*) FROM t WHERE n::text = t::numeric::text")),
        ("numeric text", "2000")
    );
}

const RICH: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE DOMAIN cents AS numeric(6, 2) CHECK (VALUE >= 0) DEFAULT 0.5;
    CREATE TABLE t (
        id int GENERATED ALWAYS AS IDENTITY, region text NOT NULL DEFAULT 'eu', key uuid, mood mood, tags text[], rates numeric(3, 1)[],
        price cents, twice numeric GENERATED ALWAYS AS (price * 2) STORED, small int2, real float4, code varchar(3), day date,
        at timestamptz(0), wait interval, host inet, doc jsonb, \"Odd \"\"name\" bytea
    ) PARTITION BY LIST (region);
    CREATE TABLE t_eu PARTITION OF t FOR VALUES IN ('eu'); CREATE TABLE t_us PARTITION OF t FOR VALUES IN ('us')";

#[test]
#[ignore = "needs PostgreSQL"]
fn the_users_table_works_whatever_it_has() {
    let database = Server::shared().database();
    database.sql(RICH);
    let json = r#"{"key":"123e4567-e89b-12d3-a456-426614174000","mood":"calm","price":1.5,"small":-7,"real":0.1,"code":"äöü","at":"2024-01-01 10:00+01"}
                  {"region":"us","tags":["a\"\\,\t",null],"rates":[[1.5],[2]],"wait":"90 min","host":"10.0.0.1","doc":"s","Odd \"name":"\\x01","price":null}
                  {}"#;
    load(&database, "t", "o.jsonl", json, &[]).assert_exit(0);
    load(
        &database,
        "t",
        "o.csv",
        "ID,Tags,doc,day,at\n9,\"{x,y}\",\"{\"\"a\"\":1}\",2024-02-29,infinity\n",
        &[],
    )
    .assert_exit(0);
    let expected = [
        "1|eu|123e4567-e89b-12d3-a456-426614174000|calm|||1.50|3.00|-7|0.1|äöü||2024-01-01 09:00:00+00||||",
        "2|us|||{\"a\\\"\\\\,\t\",NULL}|{{1.5},{2.0}}||||||||01:30:00|10.0.0.1|\"s\"|\\x01",
        "3|eu|||||0.50|1.00|||||||||",
        "9|eu|||{x,y}||0.50|1.00||||2024-02-29|infinity|||{\"a\": 1}|",
    ];
    assert_eq!(database.sql("SELECT * FROM t ORDER BY id"), expected.join("\n"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_does_not_fit_names_its_file_line_and_column() {
    let database = Server::shared().database();
    database.sql(RICH);
    let cases = [
        ("price", "1.005"),
        ("price", "10000"),
        ("price", "-1"),
        ("small", "32768"),
        ("small", "1.5"),
        ("real", "0.123456789"),
        ("code", "\"abc \""),
        ("code", "\"a\\u0000\""),
        ("doc", "[\"\\u0000\"]"),
        ("day", "\"2024-01-01 10:00\""),
        ("day", "\"today\""),
        ("at", "\"2024-01-01 10:00:00.5\""),
        ("wait", "\"0.0000001 s\""),
        ("rates", "[1.25]"),
        ("rates", "\"{1.25}\""),
        ("mood", "\"glad\""),
        ("key", "\"nope\""),
        ("host", "\"nope\""),
        ("twice", "1"),
        ("region", "null"),
        ("region", "\"asia\""),
        ("unknown", "1"),
    ];
    for (number, (column, value)) in cases.into_iter().enumerate() {
        let text = format!("{{\"small\":1}}\n{{\"small\":2}}\n{{\"{column}\":{value}}}\n{{\"small\":3}}\n");
        let finished = load(&database, "t", "o.jsonl", &text, &["--name", &number.to_string()]);
        finished.assert_exit(5).assert_says("o.jsonl, line 3: ").assert_says(column);
    }
    assert_eq!(
        database.sql("SELECT count(*), sum(small) FROM t"),
        format!("{}|{}", 2 * cases.len(), 3 * cases.len())
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_constraint_that_waits_for_the_commit_names_its_line() {
    let database = Server::shared().database();
    database.sql("CREATE TABLE t (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    load(&database, "t", "o.csv", "id\n1\n2\n3\n2\n5\n", &[])
        .assert_exit(5)
        .assert_says("o.csv, line 5: duplicate key");
    assert_eq!(database.sql("SELECT sum(id) FROM t"), "6");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_that_fails_once_moves_neither_rows_nor_position() {
    let database = Server::shared().database();
    database.sql(
        "CREATE TABLE t (id int, amount numeric, zip text, note text); CREATE SEQUENCE tries;
         CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF nextval('tries') = 1 THEN RAISE 'not now'; END IF; RETURN NEW; END $$;
         CREATE TRIGGER once BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 4) EXECUTE FUNCTION once()",
    );
    assert_eq!(load(&database, "t", "o.csv", &csv(0..10), &["--json"]).assert_exit(0).json()["written"], 10);
    semel_testkit::data::assert_once(&database.rows("t"), 0..10);
    assert_eq!(database.sql("SELECT last_value FROM tries"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_time_zone_changes_a_value() {
    let text =
        "plain,zoned\n2023-03-12 02:30,2023-03-12 02:30\n2023-03-12 02:30+05:30,2023-03-12 02:30+05:30\n";
    // An interval makes it a text COPY.
    for (zone, text) in [
        ("UTC", text),
        ("America/New_York", text),
        ("America/New_York", &text.replace('\n', ",\n").replacen(",\n", ",wait\n", 1)),
    ] {
        let (here, database) = (Workspace::with("o.csv", text), Server::shared().database());
        database.sql(&format!("CREATE TABLE t (plain timestamp, zoned timestamptz, wait interval); ALTER DATABASE {} SET timezone = '{zone}'", database.name));
        here.semel(&["copy", "o.csv", &database.address("t")])
            .env("TZ", zone)
            .env("PGTZ", zone)
            .run()
            .assert_exit(0);
        assert_eq!(
            database.sql("SELECT plain, zoned FROM t"),
            "2023-03-12 02:30:00|2023-03-12 02:30:00+00\n2023-03-11 21:00:00|2023-03-11 21:00:00+00"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_changes_during_the_run_takes_the_values_or_names_the_field() {
    for (last_change, last_record, field) in
        [("SELECT 1", "{\"c\":1}\n", "\"c\""), ("ALTER TABLE t DROP b", "{\"b\":1}\n", "\"b\"")]
    {
        let (here, database) = (Workspace::with("o.jsonl", "{\"a\":1}\n"), Server::shared().database());
        database.sql("CREATE TABLE t (a bigint)");
        let follower = here.semel(&["copy", "o.jsonl", &database.address("t"), "--follow"]).spawn();
        wait_until("the first row is there", || database.count("SELECT count(*) FROM t") == 1);
        database.sql("ALTER TABLE t ADD b int, ALTER a TYPE float8");
        here.append("o.jsonl", "{\"a\":2,\"b\":3}\n");
        wait_until("the second row is there", || database.sql("SELECT * FROM t") == "1|\n2|3");
        database.sql(last_change);
        here.append("o.jsonl", last_record);
        follower.wait().assert_exit(5).assert_says(&format!("field {field} has no column"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replaced_table_stops_the_run_and_a_restored_dump_does_not() {
    let (here, database) = (Workspace::with("o.csv", "a\n1\n"), Server::shared().database());
    let copy = here.semel(&["copy", "o.csv", &database.address("t")]);
    let rebuild = |table: &str| {
        database.sql(&format!("CREATE TABLE n (LIKE {table} INCLUDING ALL); INSERT INTO n TABLE {table}; DROP TABLE {table}; ALTER TABLE n RENAME TO {table}"))
    };
    copy.run().assert_exit(0);
    rebuild("t");
    copy.run().assert_exit(4).assert_says("replaced");
    rebuild("semel_pipelines");
    here.append("o.csv", "2.5\n");
    copy.run().assert_exit(0);
    assert_eq!(database.sql("TABLE t"), "1\n2.5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_renamed_table_is_not_loaded_again() {
    let (here, database) = (Workspace::with("o.csv", "a\n1\n"), Server::shared().database());
    database.sql("CREATE TABLE t (a int)");
    here.semel(&["copy", "o.csv", &database.address("t")]).run().assert_exit(0);
    database.sql("ALTER TABLE t RENAME TO u");
    here.semel(&["copy", "o.csv", &database.address("u")])
        .run()
        .assert_exit(4)
        .assert_says("when that was named t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_view_and_a_table_with_row_level_security_are_written_without_copy() {
    let (here, database) = (Workspace::with("o.csv", "a\n1\n-2\n"), Server::shared().database());
    here.semel(&["copy", "o.csv", &database.address("t")]).run().assert_exit(0);
    database.sql("CREATE VIEW v AS TABLE t; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (a > 0);
                  CREATE ROLE tenant LOGIN; GRANT pg_read_all_data, pg_write_all_data TO tenant");
    here.semel(&["copy", "o.csv", &database.address("v")]).run().assert_exit(0);
    here.append("o.csv", "30\n");
    here.semel(&["copy", "o.csv", &(database.address("t") + "&user=tenant")]).run().assert_exit(0);
    assert_eq!(database.sql("SELECT sum(a) FROM t"), "28");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_broken_trigger_is_no_outage_and_a_json_default_stays_json() {
    let (here, database) = (Workspace::with("o.jsonl", "{\"m\":[1]}\n"), Server::shared().database());
    let copy = here.semel(&["copy", "o.jsonl", &database.address("t")]);
    copy.run().assert_exit(0);
    here.append("o.jsonl", "{}\n{\"m\":[2]}\n");
    database.sql(
        "ALTER TABLE t ALTER m SET DEFAULT '{}';
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO missing VALUES (1); END $$;
         CREATE TRIGGER f BEFORE INSERT ON t EXECUTE FUNCTION f()",
    );
    copy.run().assert_exit(1).assert_says("\"missing\" does not exist");
    database.sql("DROP TRIGGER f ON t");
    copy.run().assert_exit(0);
    assert_eq!(database.sql("SELECT m FROM t ORDER BY m::text"), "[1]\n[2]\n{}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_server_would_cut_from_a_time_or_a_name_is_refused() {
    let database = Server::shared().database();
    database.sql("CREATE TABLE t (a time, b name, c varchar(3)[], d numeric)");
    for (column, cell) in [("a", "10:00:00+05:30"), ("b", &"é".repeat(40)), ("c", "\"{\"\"abc  \"\"}\"")] {
        load(&database, "t", "o.csv", &format!("{column}\n{cell}\n"), &[]).assert_exit(5);
    }
    load(&database, "t", "o.csv", "a,d\n10:00 pm,NaN\n", &[]).assert_exit(0);
    assert_eq!(database.sql("SELECT a, d FROM t"), "22:00:00|NaN");
}
