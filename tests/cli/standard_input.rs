//! Standard input is a pipeline of its own.

use std::io::Write;

use semel_testkit::{
    data::{csv, csv_rows},
    process::Finished,
};

use crate::workspace::{ORDERS, Workspace, gzip};

fn pipe(here: &Workspace, input: impl AsRef<[u8]>, options: &[&str]) -> Finished {
    let mut running = here.semel(&["copy", "-", ORDERS]).args(options).spawn();
    // It may stop reading early.
    let _ = running.stdin().write_all(input.as_ref());
    running.wait()
}

#[test]
fn a_rerun_skips_what_is_stored_and_other_input_needs_another_name() {
    let here = Workspace::new();
    pipe(&here, csv(0..10), &[]).assert_exit(0);
    pipe(&here, gzip(csv(0..20_000)), &[]).assert_exit(0);
    for other in [csv(20_000..20_005), csv(0..5), String::new()] {
        pipe(&here, other, &[]).assert_exit(4).assert_says("--name");
    }
    pipe(&here, csv(20_000..20_005), &["--name", "second"]).assert_exit(0);
    here.assert_orders(0..20_005);
}

#[test]
fn records_are_committed_while_the_input_is_open_and_survive_a_kill() {
    let here = Workspace::new();
    let mut running = here.semel(&["copy", "-", ORDERS]).spawn();
    let mut input = running.stdin();
    input.write_all(csv(0..3).as_bytes()).unwrap();
    here.await_records(3);
    input.write_all((csv_rows(3..4) + "4,4.").as_bytes()).unwrap();
    here.await_records(4);
    assert!(running.kill().was_killed());
    pipe(&here, csv(0..9), &[]).assert_exit(0);
    here.assert_orders(0..9);
}

#[test]
fn a_batch_that_is_rolled_back_is_read_again_from_memory() {
    let here = Workspace::new();
    here.execute("CREATE TABLE orders (id INTEGER CHECK (id <> 29000), amount TEXT, zip TEXT, note TEXT)");
    pipe(&here, csv(0..30_000), &[]).assert_exit(5).assert_says("standard input, line 34802");
    here.assert_orders(0..29_000);
}
