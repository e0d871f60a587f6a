use semel_formats::read::ReadOptions;
use std::{fs, io::Write, marker::PhantomData, ops::Range};

use semel_connectors::SourceOptions;
use semel_core::Source;
use semel_testkit::{data, source_suite::SourceFixture};
use tempfile::TempDir;

trait Style {
    const ADDRESS: &str;

    /// The file that takes these orders, and the bytes to append to it.
    fn piece(ids: Range<u64>, is_first: bool) -> (String, Vec<u8>);
}

struct Fixture<S> {
    folder: TempDir,
    is_empty: bool,
    style: PhantomData<S>,
}

impl<S: Style> SourceFixture for Fixture<S> {
    async fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), is_empty: true, style: PhantomData }
    }

    async fn append(&mut self, ids: Range<u64>) {
        let (name, bytes) = S::piece(ids, std::mem::take(&mut self.is_empty));
        let file = fs::File::options().append(true).create(true).open(self.folder.path().join(name));
        file.unwrap().write_all(&bytes).unwrap();
    }

    async fn replace(&mut self, ids: Range<u64>) {
        let (name, bytes) = S::piece(ids, true);
        fs::write(self.folder.path().join(name), bytes).unwrap();
    }

    fn source(&self, follow: bool) -> Box<dyn Source> {
        let address = self.folder.path().join(S::ADDRESS);
        semel_connectors::source(
            address.to_str().unwrap(),
            &SourceOptions {
                follow,
                read: ReadOptions { keeps_originals: true, ..Default::default() },
                ..Default::default()
            },
        )
        .unwrap()
    }
}

fn csv(ids: Range<u64>, is_first: bool) -> String {
    if is_first { data::csv(ids) } else { data::csv_rows(ids) }
}

macro_rules! style {
    ($module:ident, $address:literal, |$ids:ident, $is_first:ident| $piece:expr) => {
        mod $module {
            use super::*;

            struct This;

            impl Style for This {
                const ADDRESS: &str = $address;

                fn piece($ids: Range<u64>, $is_first: bool) -> (String, Vec<u8>) {
                    $piece
                }
            }

            semel_testkit::source_suite!(Fixture<This>);
        }
    };
}

style!(plain_csv, "o.csv", |ids, is_first| ("o.csv".into(), csv(ids, is_first).into()));

style!(utf16_csv, "o.csv", |ids, is_first| (
    "o.csv".into(),
    csv(ids, is_first).encode_utf16().flat_map(u16::to_le_bytes).collect()
));

style!(gzip_members, "*.gz", |ids, is_first| {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(csv(ids, is_first).as_bytes()).unwrap();
    ("o.csv.gz".into(), encoder.finish().unwrap())
});

style!(zstd_frames, "o.jsonl.zst", |ids, _is_first| (
    "o.jsonl.zst".into(),
    zstd::encode_all(data::jsonl(ids).as_bytes(), 1).unwrap()
));

style!(json_arrays, "o.json", |ids, _is_first| (
    "o.json".into(),
    format!("[{}]", data::jsonl(ids).trim_end().replace('\n', ",\n")).into()
));

style!(folder, "", |ids, is_first| (
    format!("part-{}.csv", if is_first { 0 } else { ids.start }),
    data::csv(ids).into()
));
