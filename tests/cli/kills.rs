//! `kill -9` at random moments, into a local file. Databases get the same in `flights`.

use semel_testkit::{data, kill_loop::KillLoop};

use crate::workspace::Workspace;

#[test]
fn a_local_file_ends_with_each_record_once() {
    let (total, mut kills) = (data::count(30_000, 300_000), KillLoop::new(data::count(4, 30)));
    while kills.needs_another_round() {
        let here = Workspace::with("o.jsonl", data::jsonl(0..total));
        let committed = || {
            here.semel(&["status", "o.csv", "--json"]).run().json()["pipelines"][0]["read"]
                .as_u64()
                .unwrap_or(0)
        };
        kills.run_to_end(&here.semel(&["copy", "o.jsonl", "o.csv", "--batch", "200"]), total, committed);
        let rows: Vec<data::Row> =
            csv::Reader::from_path(here.path("o.csv")).unwrap().deserialize().map(Result::unwrap).collect();
        data::assert_once(&rows, 0..total);
    }
}
