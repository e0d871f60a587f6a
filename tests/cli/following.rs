//! Files that grow, rotate and are truncated, with kills between.

use std::{
    fs::{self, File},
    io::Write,
};

use semel_testkit::{data::jsonl, process::wait_until};

use crate::workspace::{Workspace, gzip, stop};

fn rotate(here: &Workspace) {
    for number in (1..9).rev().filter(|number| here.path(&format!("app.log.{number}")).exists()) {
        here.rename(&format!("app.log.{number}"), &format!("app.log.{}", number + 1));
    }
    here.rename("app.log", "app.log.1");
}

fn assert_in_order(here: &Workspace, count: u64) {
    here.assert_orders(0..count);
    assert_eq!(here.sql("SELECT count(*) FROM orders WHERE id + 1 <> rowid"), "0");
}

#[test]
fn rotation_by_renaming_is_followed_while_running_and_while_down() {
    for source in ["app.log", "app.log*", "."] {
        let here = Workspace::with("app.log", jsonl(0..10));
        let mut old_handle = File::options().append(true).open(here.path("app.log")).unwrap();
        let follower = here.follow(source);
        here.await_records(10);
        rotate(&here);
        old_handle.write_all(jsonl(10..15).as_bytes()).unwrap();
        here.append("app.log", jsonl(15..25));
        here.await_records(25);
        assert!(follower.kill().was_killed());

        here.append("app.log", jsonl(25..30));
        for ids in [30..40, 40..50] {
            rotate(&here);
            here.append("app.log", jsonl(ids));
        }
        here.write("app.log.2.gz", gzip(here.read("app.log.2")));
        here.remove("app.log.2");
        here.remove("app.log.3");
        let follower = here.follow(source);
        here.await_records(50);
        stop(follower);
        assert_in_order(&here, 50);
    }
}

#[test]
fn rotations_from_before_the_first_run_are_not_read() {
    let here = Workspace::with("app.log.1", jsonl(100..110));
    here.write("app.log", jsonl(0..5));
    here.copy("app.log", &[]).assert_exit(0);
    rotate(&here);
    here.write("app.log", jsonl(5..9));
    here.copy("app.log", &[]).assert_exit(0);
    assert_in_order(&here, 9);
}

#[test]
fn many_quick_rotations_lose_and_double_nothing() {
    let here = Workspace::with("app.log", jsonl(0..1));
    let follower = here.follow("app.log");
    here.await_records(1);
    for id in 1..240 {
        here.append("app.log", jsonl(id..id + 1));
        if id % 30 == 0 {
            rotate(&here);
        }
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
    here.await_records(240);
    stop(follower);
    assert_in_order(&here, 240);
}

#[test]
fn a_file_that_is_moved_out_of_sight_is_read_to_its_end() {
    let here = Workspace::with("app.log", jsonl(0..5));
    let mut follower = here.follow("app.log");
    here.await_records(5);
    follower.freeze();
    here.append("app.log", jsonl(5..8));
    fs::create_dir(here.path("old")).unwrap();
    here.rename("app.log", "old/app.log");
    here.append("app.log", jsonl(8..10));
    follower.thaw();
    here.await_records(10);
    stop(follower);
    assert_in_order(&here, 10);
}

#[test]
fn copy_and_truncate_is_finished_from_the_copy() {
    let here = Workspace::with("app.log", jsonl(0..10));
    let mut follower = here.follow("app.log");
    here.await_records(10);
    follower.freeze();
    here.append("app.log", jsonl(10..15));
    here.write("app.log.1", here.read("app.log"));
    here.write("app.log", jsonl(15..60));
    follower.thaw();
    here.await_records(60);
    stop(follower);
    assert_in_order(&here, 60);
}

#[test]
fn truncation_under_a_writer_that_does_not_append_stops_the_run() {
    let here = Workspace::new();
    let mut writer = File::create(here.path("app.log")).unwrap();
    writer.write_all(jsonl(0..80_000).as_bytes()).unwrap();
    let follower = here.follow("app.log");
    here.await_records(80_000);
    fs::copy(here.path("app.log"), here.path("app.log.1")).unwrap();
    writer.set_len(0).unwrap();
    writer.write_all(jsonl(80_000..80_003).as_bytes()).unwrap();
    follower.wait().assert_exit(4).assert_says("truncated");
    assert_eq!(here.sql("SELECT count(*) FROM orders"), "80000");
}

#[test]
fn a_file_that_is_truncated_and_regrows_without_a_copy_stops_the_run() {
    let here = Workspace::with("app.log", jsonl(0..10));
    let mut follower = here.follow("app.log");
    here.await_records(10);
    follower.freeze();
    here.write("app.log", jsonl(100..150));
    follower.thaw();
    follower.wait().assert_exit(4).assert_says("app.log has changed");
    here.copy("app.log", &[]).assert_exit(4);
    here.assert_orders(0..10);
}

#[test]
fn a_partial_last_record_waits_for_its_rest() {
    let whole = "id,note\r\n1,one\r\n2,\"sn☃w\r\nman\"\r\n".as_bytes();
    let after = |text: &str| {
        whole.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
    };
    // In a cell, in a character, after a newline within quotes, before the line end, and between CR and LF.
    for cut in [after("2,"), after("sn") + 1, after("w\r\n"), after("man\""), whole.len() - 1] {
        let here = Workspace::with("o.csv", &whole[..cut]);
        let follower = here.follow("o.csv");
        here.await_records(1);
        assert!(follower.kill().was_killed());
        assert_eq!(here.committed(), 1);
        here.append("o.csv", &whole[cut..]);
        here.copy("o.csv", &[]).assert_exit(0);
        assert_eq!(here.sql("SELECT id, note FROM orders"), "1|one\n2|sn☃w\r\nman");
    }
}

#[test]
fn rotation_ends_a_last_line() {
    let here = Workspace::with("app.log", "one\ntwo");
    let follower = here.follow("app.log");
    here.await_records(1);
    rotate(&here);
    here.append("app.log", "three\nfo");
    here.await_records(3);
    stop(follower);
    assert_eq!(here.sql("SELECT line FROM orders"), "one\ntwo\nthree");
}

#[test]
fn an_encoding_holds_across_a_kill() {
    let (first, rest) = ("naïve,id\nZoë,1\n", "Åsa,2\nRené,3\n");
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.chars().filter_map(|letter| u8::try_from(letter).ok()).collect(),
    ];
    for encode in encodings {
        let here = Workspace::with("o.csv", encode(&format!("\u{feff}{first}")));
        let follower = here.follow("o.csv");
        here.await_records(1);
        assert!(follower.kill().was_killed());
        here.append("o.csv", encode(rest));
        here.copy("o.csv", &[]).assert_exit(0);
        assert_eq!(here.sql("SELECT naïve, id FROM orders"), "Zoë|1\nÅsa|2\nRené|3");
    }
}

#[test]
fn a_follower_waits_for_files_and_never_takes_a_growing_copy_for_a_new_one() {
    let here = Workspace::new();
    let follower = here.follow("in/*.jsonl");
    wait_until("it has looked", || follower.stderr().contains("waiting for it"));
    here.write("in/a.jsonl", jsonl(0..40));
    here.await_records(40);
    for piece in jsonl(0..40).as_bytes().chunks(50) {
        here.append("in/b.jsonl", piece);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    here.write("in/c.jsonl", jsonl(40..41));
    here.await_records(41);
    stop(follower).assert_says("in/b.jsonl: skipped: it is a copy");
    here.assert_orders(0..41);
}

#[test]
fn a_log_that_always_opens_with_the_same_line_is_told_from_its_rotation() {
    let here = Workspace::with("app.log", "banner\n");
    here.copy("app.log", &[]).assert_exit(0);
    here.append("app.log", "old\n");
    rotate(&here);
    here.append("app.log", "banner\nnew\n");
    here.copy("app.log", &[]).assert_exit(0);
    assert_eq!(here.sql("SELECT line FROM orders"), "banner\nold\nbanner\nnew");

    let here = Workspace::with("app.log", "banner\n");
    here.copy("app.log", &[]).assert_exit(0);
    here.append("app.log.1", "banner\nold\n");
    here.write("app.log", "banner\nnew\n");
    here.copy("app.log", &[]).assert_exit(4).assert_says("go on differently");
}

#[test]
fn a_file_that_rotates_before_its_first_record_was_read_is_not_lost() {
    for (source, first) in [("app.log", "app.log"), ("*.log", "other.log")] {
        let here = Workspace::with(first, "");
        here.write("app.log.1", jsonl(100..101));
        here.copy(source, &[]).assert_exit(0).assert_says("app.log.1: skipped");
        std::thread::sleep(std::time::Duration::from_millis(20));
        here.append("app.log", jsonl(0..3));
        rotate(&here);
        here.append("app.log", jsonl(3..5));
        here.copy(source, &[]).assert_exit(0);
        assert_in_order(&here, 5);
    }
}
