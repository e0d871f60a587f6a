//! Frozen copiers, cut connections and restarts.

use semel_testkit::{
    data::{assert_once, count, csv},
    postgres::{Database, Pooler, Server},
    process::{Program, wait_until},
    proxy::{Fault, Proxy},
};

use crate::workspace::{Workspace, freeze_when};

const KEYED: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, amount numeric, zip text, note text)";

/// A way to name a request: what it contains, and how many such requests come before it.
type Point = (&'static str, usize);

/// Thirty orders in three commits, through a proxy.
struct Scene {
    here: Workspace,
    database: Database<'static>,
    proxy: Proxy,
}

impl Scene {
    fn new() -> Self {
        let database = Server::shared().database();
        Self {
            here: Workspace::with("o.csv", csv(0..30)),
            proxy: Proxy::start(database.server.port()),
            database,
        }
    }

    fn reset(&self, has_key: bool) {
        self.database.sql(&format!(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; {}",
            if has_key { KEYED } else { "" }
        ));
    }

    fn copy(&self, port: u16) -> Program {
        self.here.semel(&[
            "copy",
            "o.csv",
            &self.database.address_at(port, "orders"),
            "--batch",
            "10",
            "--json",
        ])
    }

    /// The steps of a claim and of a commit, or in the long run every request that a run makes.
    fn points(&self, has_key: bool) -> Vec<Point> {
        self.reset(has_key);
        self.proxy.arm("never", 0, Fault::Hold);
        self.copy(self.proxy.port()).run().assert_exit(0);
        // The last few say goodbye, and some requests may arrive together.
        let all = (0..self.proxy.requests() - 8).map(|skip| ("", skip));
        let chosen = [
            ("CREATE TABLE", 1),
            ("COMMIT\0", 0),
            ("PGCOPY", 0),
            ("INTO \"public\".semel_positions", 1),
            ("SET records_read", 1),
            ("COMMIT\0", 1),
            ("COMMIT\0", 3),
        ];
        chosen.into_iter().chain(all.take(count(0, usize::MAX))).collect()
    }

    #[track_caller]
    fn assert_done(&self) {
        assert_once(&self.database.rows("orders"), 0..30);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_that_is_cut_at_any_point_loses_and_doubles_nothing() {
    let scene = Scene::new();
    for (pattern, skip) in scene.points(false) {
        for fault in [Fault::LoseRequest, Fault::LoseReply] {
            scene.reset(false);
            scene.proxy.arm(pattern, skip, fault);
            let summary = scene.copy(scene.proxy.port()).run().assert_exit(0).json();
            assert!(
                scene.proxy.has_fired() && summary["written"] == 30,
                "{fault:?} at {pattern:?} {skip}: {summary}"
            );
            scene.assert_done();
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_is_never_answered_or_arrives_late_counts_once() {
    let scene = Scene::new();
    for fault in [Fault::Silence, Fault::Delay] {
        scene.reset(false);
        scene.proxy.arm("COMMIT\0", 2, fault);
        scene
            .copy(scene.proxy.port())
            .args(["--dest-option", "reply_timeout=2"])
            .run()
            .assert_exit(0)
            .assert_says("trying again");
        scene.proxy.release();
        scene.assert_done();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copier_that_is_frozen_at_any_point_is_replaced_and_then_writes_nothing() {
    let scene = Scene::new();
    for has_key in [true, false] {
        for (pattern, skip) in scene.points(has_key) {
            scene.reset(has_key);
            scene.proxy.arm(pattern, skip, Fault::Hold);
            let mut zombie = scene.copy(scene.proxy.port()).spawn();
            wait_until("the request is held", || scene.proxy.has_fired());
            zombie.freeze();
            let had_claimed = scene.database.count("SELECT count(*) FROM semel_pipelines") == 1;
            // With no retry, each wait for a lock has a bound, and all of them together are under 10 s.
            scene.copy(scene.database.server.port()).args(["--retry-for", "0s"]).run().assert_exit(0);
            scene.proxy.release();
            zombie.thaw();
            let thawed = zombie.wait();
            // One that had not looked at the lane yet is a new start. One at its very end has nothing left to do.
            let may_succeed = pattern.is_empty() && (!had_claimed || thawed.json()["written"] == 30);
            assert!(
                thawed.status.code() == Some(3) || (may_succeed && thawed.status.success()),
                "at {pattern:?} {skip}: {thawed:?}"
            );
            scene.assert_done();
        }
    }
}

fn replace_one_frozen_in_mid_copy(database: &Database<'_>, port: u16) {
    let here = Workspace::with("o.csv", csv(0..100_000));
    database.sql(KEYED);
    let copy = here.semel(&["copy", "o.csv", &database.address_at(port, "orders")]);
    let mut zombie = copy.args(["--batch", "100000"]).spawn();
    let progress = "SELECT tuples_processed FROM pg_stat_progress_copy WHERE datname = current_database()";
    freeze_when(&mut zombie, || database.count(progress) > 0);
    copy.args(["--retry-for", "0s"]).run().assert_exit(0);
    zombie.thaw();
    zombie.wait().assert_exit(3).assert_says("fenced");
    assert_once(&database.rows("orders"), 0..100_000);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copier_frozen_in_mid_copy_does_not_hold_up_the_primary_key() {
    replace_one_frozen_in_mid_copy(&Server::shared().database(), Server::shared().port());
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn nor_does_it_behind_a_pool_of_two() {
    replace_one_frozen_in_mid_copy(&Server::shared().database(), Pooler::start(Server::shared()).port());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_zombie_that_may_not_be_ended_is_named_and_stopped_by_the_token_alone() {
    for (pattern, skip) in [("SET records_read", 1), ("COMMIT\0", 2)] {
        let scene = Scene::new();
        let role = format!("successor_{}", scene.database.name);
        scene.proxy.arm(pattern, skip, Fault::Hold);
        let mut zombie = scene.copy(scene.proxy.port()).spawn();
        wait_until("the request is held", || scene.proxy.has_fired());
        zombie.freeze();
        scene
            .database
            .sql(&format!("CREATE ROLE {role} LOGIN; GRANT pg_read_all_data, pg_write_all_data TO {role}"));
        let successor =
            scene.copy(scene.database.server.port()).args(["--dest-option", &format!("user={role}")]).run();
        successor.assert_exit(0).assert_says(if skip == 1 {
            "pg_terminate_backend("
        } else {
            "read 20 records"
        });
        scene.proxy.release();
        zombie.thaw();
        zombie.wait().assert_exit(3);
        scene.assert_done();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn of_runs_that_start_together_one_goes_on() {
    let scene = Scene::new();
    let follow = scene.copy(scene.database.server.port()).args(["--follow"]);
    let mut runs: Vec<_> = (0..4).map(|_| follow.spawn()).collect();
    wait_until("three have given way", || {
        runs.iter_mut().filter_map(|run| run.has_ended().then_some(())).count() >= 3
    });
    wait_until("all is copied", || scene.database.count("SELECT count(*) FROM orders") >= 30);
    runs.iter_mut().for_each(|run| run.terminate());
    let mut statuses: Vec<_> = runs.into_iter().map(|run| run.wait().status.code().unwrap()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 3, 3, 3]);
    scene.assert_done();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn restarts_of_the_server_lose_and_double_nothing() {
    let (server, restarts) = (Server::start(), count(2, 10));
    let (database, total) = (server.database(), 30_000 * restarts);
    // Commits must be durable although the server's default is not.
    database.sql(&format!("ALTER DATABASE {} SET synchronous_commit = off", database.name));
    let here = Workspace::with("o.csv", csv(0..total));
    let mut running =
        here.semel(&["copy", "o.csv", &database.address("orders"), "--batch", "100", "--json"]).spawn();
    let mut before = 0;
    for mode in ["immediate", "fast"].into_iter().cycle().take(restarts as usize) {
        wait_until("there is new progress", || database.count("SELECT count(*) FROM orders") > before);
        let acknowledged = database.count("SELECT count(*) FROM orders");
        server.restart(mode);
        before = database.count("SELECT count(*) FROM orders");
        assert!(
            acknowledged <= before && before < total && !running.has_ended(),
            "{acknowledged} rows, then {before}"
        );
    }
    assert_eq!(running.wait().assert_exit(0).json()["written"], total);
    assert_once(&database.rows("orders"), 0..total);
}
