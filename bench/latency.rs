//! What a commit costs, and how long a takeover and a lone record take.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, Instant},
};

use semel_testkit::{
    data,
    postgres::Server,
    process::{Program, wait_until},
};

use crate::{
    input::Input,
    measure::{medians, output, seconds},
};

const FILES: u64 = 10_000;
const COMMITS: u64 = 1_000;

/// The time of a run with many one-record commits, less that of a run with none.
pub fn many_files(input: &Input) {
    let database = Server::shared().database();
    for (name, address) in [("SQLite", "sqlite:files.db?table="), ("PostgreSQL", &database.address(""))] {
        let folder = |contender: usize| format!("into_{name}_{contender}");
        let copy =
            |contender: usize| input.copy(&folder(contender), &format!("{address}{}", folder(contender)));
        for (contender, files) in [(0, 1), (1, FILES)] {
            fs::create_dir(input.path(&folder(contender))).unwrap();
            (0..files).for_each(|id| {
                fs::write(input.path(&format!("{}/{id}.csv", folder(contender))), data::csv(id..id + 1))
                    .unwrap()
            });
            std::thread::sleep(Duration::from_millis(100));
            output(&mut copy(contender));
        }
        let mut next = FILES;
        let [one, many] = medians(|contender| {
            let idle = seconds(&mut copy(contender));
            next += COMMITS;
            fs::write(
                input.path(&format!("{}/{next}.csv", folder(contender))),
                data::csv(next..next + COMMITS),
            )
            .unwrap();
            (seconds(copy(contender).args(["--batch", "1"])) - idle) * 1_000.0 / COMMITS as f64
        });
        println!("  a commit into {name}: {one:.2} ms with one file loaded, {many:.2} ms with {FILES}");
    }
}

pub fn takeover_and_lone_record(input: &Input) {
    let database = Server::shared().database();
    let semel = Program::new(env!("CARGO_BIN_EXE_semel"), input.path(""));
    let copy = semel.args(["copy", "orders.csv", &database.address("t"), "--follow"]);
    let rows = || database.count("SELECT coalesce(max(id) + 1, 0) FROM t");
    fs::write(input.path("orders.csv"), data::csv(0..1_000_000)).unwrap();
    let [takeover] = medians(|_| {
        database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TABLE t (id bigint PRIMARY KEY, amount numeric, zip text, note text)");
        let mut zombie = copy.args(["--commit-interval", "1h"]).spawn();
        wait_until("it is in mid-COPY", || {
            database.count("SELECT tuples_processed FROM pg_stat_progress_copy") > 0
        });
        zombie.freeze();
        let (began, _successor) = (Instant::now(), copy.spawn());
        wait_until("the successor has committed", || rows() > 0);
        began.elapsed().as_secs_f64()
    });
    println!(
        "  from the start of a successor to its first commit, past a run frozen in mid-COPY: {takeover:.2} s"
    );

    let (_follower, mut next) = (copy.spawn(), 1_000_000);
    wait_until("it has caught up", || rows() == next);
    let [visible] = medians(|_| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(300..400)));
        File::options()
            .append(true)
            .open(input.path("orders.csv"))
            .unwrap()
            .write_all(data::csv_rows(next..next + 1).as_bytes())
            .unwrap();
        let began = Instant::now();
        next += 1;
        wait_until("the record is visible", || rows() == next);
        began.elapsed().as_secs_f64()
    });
    println!("  from appending a lone record to seeing it in PostgreSQL: {visible:.2} s");
}
