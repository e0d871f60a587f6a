//! Which files are read, and how a file is recognised.

use std::fs;

use semel_testkit::data::{self, csv, jsonl};

use crate::workspace::{Workspace, gzip};

#[test]
fn new_contents_under_an_old_inode_never_get_the_old_offset() {
    let old = jsonl(1_000..1_100);
    let same_size = old.replace("\"id\":1", "\"id\":2");
    for new in [jsonl(2_000..2_150), same_size] {
        let here = Workspace::with("in/a.jsonl", &old);
        here.copy("in", &[]).assert_exit(0);
        here.write("in/a.jsonl", &new);
        here.copy("in", &[]).assert_exit(4).assert_says("in/a.jsonl has changed");
        here.assert_orders(1_000..1_100);
        here.rename("in/a.jsonl", "in/b.jsonl");
        here.copy("in", &[]).assert_exit(0);
        let total = 100 + new.lines().count();
        assert_eq!(here.sql("SELECT count(*), count(DISTINCT id) FROM orders"), format!("{total}|{total}"));
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed() {
    let here = Workspace::with("o.csv", csv(0..5_000));
    std::thread::sleep(std::time::Duration::from_millis(60));
    here.copy("o.csv", &[]).assert_exit(0);
    assert!(here.sql("SELECT mark FROM semel_positions").contains("finished"));
    let modified = fs::metadata(here.path("o.csv")).unwrap().modified().unwrap();
    here.write("o.csv", csv(0..5_000).replace("plain 2500", "PLAIN 2500"));
    fs::File::open(here.path("o.csv")).unwrap().set_modified(modified).unwrap();
    here.copy("o.csv", &[]).assert_exit(4);
}

#[test]
fn a_changed_file_can_be_skipped_or_read_again() {
    let here = Workspace::with("in/a.csv", csv(0..5));
    here.copy("in", &[]).assert_exit(0);
    here.write("in/a.csv", csv(8..12));
    here.write("in/b.csv", csv(5..8));
    here.copy("in", &["--if-changed", "skip"]).assert_exit(0).assert_says("in/a.csv: skipped");
    here.assert_orders(0..8);
    for _ in 0..2 {
        here.copy("in", &["--if-changed", "restart"]).assert_exit(0);
        here.assert_orders(0..12);
    }
    here.write("backup.csv", csv(0..5));
    here.copy("backup.csv", &[]).assert_exit(0);
    here.assert_orders(0..12);
}

#[test]
fn a_file_lands_once_however_it_is_named_moved_globbed_or_compressed() {
    let here = Workspace::with("in/a.csv", csv(0..10));
    for source in ["in/a.csv", "./in/../in/a.csv", "in/*.csv", "in", "**/*.csv"] {
        here.copy(source, &[]).assert_exit(0);
    }
    here.remove("in/a.csv");
    here.write("done/b.csv.gz", gzip(csv(0..15)));
    here.copy("done", &[]).assert_exit(0).assert_says("known by its content");
    here.assert_orders(0..15);
}

#[test]
fn a_copy_is_skipped_and_named_unless_asked_for() {
    let here = Workspace::with("in/a.csv", csv(0..10));
    here.write("in/b.csv", csv(0..10));
    here.write("in/c.csv", csv(0..4));
    let finished = here.copy("in", &[]);
    finished
        .assert_exit(0)
        .assert_says("in/b.csv: skipped: it is a copy of in/a.csv")
        .assert_says("in/c.csv: skipped");
    here.assert_orders(0..10);
    for _ in 0..2 {
        here.copy("in", &["--copies", "load"]).assert_exit(0);
        assert_eq!(here.committed(), 24);
    }
}

#[test]
fn a_shared_header_or_first_row_is_no_match() {
    let wide = format!(
        "id,{}\n",
        "w".repeat(900) + &(0..9).map(|column| format!(",{column}{}", "w".repeat(900))).collect::<String>()
    );
    for header in ["id,a,b,c,d,e,f,g,h,i,j\n", &wide] {
        let file =
            |ids: &[u32]| ids.iter().fold(header.to_owned(), |text, id| format!("{text}{id},,,,,,,,,,\n"));
        let here = Workspace::with("in/empty.csv", header);
        here.write("in/a.csv", file(&[1, 2, 3]));
        here.write("in/b.csv", file(&[1, 4]));
        here.copy("in", &[]).assert_exit(0).assert_says("in/empty.csv: it holds no records");
        here.remove("in/a.csv");
        here.write("in/c.csv", file(&[5]));
        here.copy("in", &[]).assert_exit(0);
        assert_eq!(here.sql("SELECT group_concat(id) FROM orders"), "1,2,3,1,4,5");
    }
}

#[test]
fn doubt_stops_the_run() {
    let here = Workspace::with("in/a.csv", csv(0..10));
    here.copy("in", &[]).assert_exit(0);
    here.write("in/b.csv", csv(0..12));
    here.copy("in", &[])
        .assert_exit(4)
        .assert_says("in/b.csv begins with all the records read from in/a.csv");
    here.remove("in/a.csv");
    here.write("in/b.csv", csv(0..9));
    here.copy("in", &[]).assert_exit(4).assert_says("in/b.csv may be the start of in/a.csv");
    here.assert_orders(0..10);
}

#[test]
fn a_partly_read_file_that_has_vanished_is_reported() {
    let here = Workspace::with("in/a.jsonl", jsonl(0..5) + "broken\n" + &jsonl(100..105));
    here.copy("in", &[]).assert_exit(5);
    here.remove("in/a.jsonl");
    here.write("in/b.jsonl", jsonl(5..8));
    here.copy("in", &[])
        .assert_exit(4)
        .assert_says("in/a.jsonl is gone, and only its first 5 records were read");
    here.copy("in", &["--if-changed", "skip"]).assert_exit(0);
    here.copy("in", &[]).assert_exit(0);
    here.assert_orders(0..8);
}

#[test]
fn a_last_line_without_a_line_end_is_a_record_that_may_not_grow() {
    let here = Workspace::new();
    here.append("o.csv", "id,amount\n1,10\n2,20");
    here.copy("o.csv", &[]).assert_exit(0);
    here.append("o.csv", "\n3,30");
    here.copy("o.csv", &[]).assert_exit(0);
    here.append("o.csv", "0\n");
    here.copy("o.csv", &[]).assert_exit(4);
    assert_eq!(here.sql("SELECT * FROM orders"), "1|10\n2|20\n3|30");
}

#[test]
fn a_fresh_file_is_left_to_settle() {
    let here = Workspace::with("in/old.csv", csv(0..3));
    here.append("in/new.csv", csv(3..6));
    here.copy("in", &["--settle", "50s"]).assert_exit(0).assert_says("in/new.csv: skipped for now");
    here.assert_orders(0..3);
    here.write("in/new.csv", csv(3..6));
    here.copy("in", &["--settle", "50s"]).assert_exit(0);
    here.assert_orders(0..6);
}

#[test]
fn a_folder_is_read_in_order_and_what_is_left_out_is_named() {
    let here = Workspace::with("part-10.csv", csv(2..3));
    here.write("part-9.csv", csv(0..2));
    here.write("sub/x.jsonl", jsonl(3..4));
    for name in [".hidden.csv", "upload.csv.part", "photo.png"] {
        here.write(name, csv(50..51));
    }
    for _ in 0..2 {
        let finished = here.semel(&["copy", ".", "all.jsonl"]).run();
        finished
            .assert_exit(0)
            .assert_says(".hidden.csv: skipped")
            .assert_says("upload.csv.part: skipped")
            .assert_says("photo.png: skipped");
        assert_eq!(here.read("all.jsonl"), jsonl(0..4));
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_stops_the_run_until_it_is_whole() {
    let whole = [gzip(csv(0..3_000)), gzip(data::csv_rows(3_000..6_000))].concat();
    let here = Workspace::with("o.csv.gz", &whole[..whole.len() * 3 / 4]);
    here.copy("o.csv.gz", &[]).assert_exit(5).assert_says("cut short");
    here.assert_orders(0..here.committed());
    here.write("o.csv.gz", whole);
    here.copy("o.csv.gz", &[]).assert_exit(0);
    here.assert_orders(0..6_000);
}
