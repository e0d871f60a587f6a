//! Addresses, TLS, passwords and grants.

use std::{fs, os::unix::fs::PermissionsExt};

use semel_testkit::{
    data::{assert_once, csv},
    postgres::{PASSWORD, Server},
};

use crate::workspace::Workspace;

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_checked_as_far_as_sslmode_asks() {
    let (here, database) = (Workspace::with("o.csv", csv(0..5)), Server::shared().database());
    let (port, certificate) = (database.server.port(), database.server.certificate());
    let trusted = format!("&sslrootcert={}", certificate.display());
    let cases = [
        ("localhost", "verify-full", &*trusted, 0),
        ("127.0.0.1", "verify-ca", &trusted, 0),
        ("127.0.0.1", "require", "", 0),
        ("127.0.0.1", "prefer", "", 0),
        ("127.0.0.1", "allow", "", 0),
        ("127.0.0.1", "verify-full", &trusted, 2),
        ("localhost", "verify-full", "", 2),
        ("127.0.0.1", "disable", "", 2),
    ];
    for (host, mode, root, status) in cases {
        let address = format!(
            "postgres://secured@{host}:{port}/{}?table=orders&hostaddr=127.0.0.1&sslmode={mode}{root}",
            database.name
        );
        here.semel(&["copy", "o.csv", &address]).env("PGPASSWORD", PASSWORD).run().assert_exit(status);
    }
    assert_once(&database.rows("orders"), 0..5);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_password_comes_from_anywhere_and_is_shown_nowhere() {
    let (here, database) = (Workspace::with("o.csv", csv(0..5)), Server::shared().database());
    let rest = format!("127.0.0.1:{}/{}?table=orders", database.server.port(), database.name);
    let (with, without, wrong) = (
        format!("postgres://secured:s3cr3t%2Fp%40ss@{rest}"),
        format!("postgres://secured@{rest}"),
        format!("postgres://secured:s3cr3tX@{rest}"),
    );
    here.write("p.toml", format!("source = 'o.csv'\ndestination = 'postgres://secured:${{SECRET}}@{rest}'"));
    here.write("db.properties", format!("# comment\npassword={PASSWORD}\n"));
    let check = |arguments: &[&str], status| {
        let finished = here.semel(arguments).env("SECRET", PASSWORD).run();
        assert!(!format!("{:?}", finished.assert_exit(status)).contains("s3cr3t"), "{finished:?}");
    };
    check(&["copy", "o.csv", &with], 0);
    check(&["explain", "o.csv", &with], 0);
    check(&["status", &with, "--json"], 0);
    check(&["run", "p.toml"], 0);
    check(&["copy", "o.csv", &without, "--dest-config", "db.properties"], 0);
    check(&["copy", "o.csv", &without], 2);
    check(&["copy", "o.csv", &wrong], 2);
    check(&["copy", &with, "o.csv"], 2);
    check(&["copy", "o.csv", "o.csv", &with], 2);
    check(&["explain", &with], 2);
    here.write(".pgpass", format!("127.0.0.1:*:*:secured:{PASSWORD}\n"));
    fs::set_permissions(here.path(".pgpass"), fs::Permissions::from_mode(0o600)).unwrap();
    check(&["copy", "o.csv", &without], 0);
    assert!(
        !database.sql("SELECT p::text, s::text FROM semel_pipelines p, semel_positions s").contains("s3cr3t")
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn variables_and_a_socket_stand_in_for_the_address() {
    let (here, database) = (Workspace::with("orders.csv", csv(0..5)), Server::shared().database());
    let copy = here
        .semel(&["copy", "orders.csv", "postgres://?table=shop.orders"])
        .env("PGHOST", database.server.socket_folder());
    copy.env("PGPORT", database.server.port().to_string())
        .env("PGUSER", "postgres")
        .env("PGDATABASE", &database.name)
        .run()
        .assert_exit(0);
    assert_once(&database.rows("shop.orders"), 0..5);
    assert_eq!(database.sql("SELECT records_written FROM shop.semel_pipelines"), "5");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_grants_that_explain_lists_are_enough() {
    let (here, database) = (Workspace::with("o.csv", csv(0..5)), Server::shared().database());
    here.semel(&["copy", "o.csv", &database.address("orders")]).run().assert_exit(0);
    here.write("o.csv", csv(0..9));
    database.sql("CREATE ROLE loader LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON semel_pipelines, semel_positions, semel_tables TO loader");
    let address = database.address("orders") + "&user=loader";
    here.semel(&["explain", "o.csv", &address]).run().assert_exit(1).assert_says("GRANT INSERT ON");
    database.sql("GRANT INSERT ON orders TO loader");
    here.semel(&["copy", "o.csv", &address]).run().assert_exit(0);
    assert_once(&database.rows("orders"), 0..9);
}
