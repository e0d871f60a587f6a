//! What the names of files say: which are rotations of another, and which come first.

use std::cmp::Reverse;

use semel_formats::read::FileName;

/// A name that rotation has lengthened: `app.log.2.gz` or `app.log-20240301`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation<'a> {
    /// The name of the live file.
    pub base: &'a str,
    suffix: &'a str,
}

impl<'a> Rotation<'a> {
    /// It takes a whole path as well as a name.
    pub fn of(name: &'a str) -> Option<Self> {
        let name = FileName::without_compression(name);
        let base = name
            .trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, '.' | '-' | '_'));
        let suffix = &name[base.len()..];
        // Digits before the first separator belong to the base, as in `log4.1`.
        let (base, suffix) = name.split_at(base.len() + suffix.find(['.', '-', '_'])?);
        let is_whole =
            !base.is_empty() && !base.ends_with('/') && suffix.ends_with(|last: char| last.is_ascii_digit());
        is_whole.then_some(Self { base, suffix })
    }

    /// How many times it has been rotated, if its suffix is a count and not a date.
    fn count(&self) -> Option<u16> {
        self.suffix
            .strip_prefix('.')
            .filter(|count| count.len() <= 3 && !count.starts_with('0'))?
            .parse()
            .ok()
    }
}

/// The name of the live file that this one is, or is a rotation of.
pub fn base(name: &str) -> &str {
    Rotation::of(name).map_or(name, |rotation| rotation.base)
}

/// Sorts by name, with `part-2` before `part-10`, and a file's rotations before it, oldest first.
pub fn reading_order(path: &str) -> impl Ord + use<> {
    let rotation = Rotation::of(path);
    let age = rotation.map(|rotation| (Reverse(rotation.count()), padded(rotation.suffix)));
    (padded(base(path)), rotation.is_none(), age, path.to_owned())
}

fn padded(name: &str) -> Vec<u8> {
    let mut padded = Vec::with_capacity(name.len() + 20);
    for run in name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            padded.extend(std::iter::repeat_n(b'0', 20_usize.saturating_sub(run.len())));
        }
        padded.extend_from_slice(run);
    }
    padded
}

/// Whether a program is likely to be writing this file still, or keeps it for itself.
pub fn is_temporary(name: &str) -> bool {
    let endings = [".tmp", ".temp", ".part", ".partial", ".crdownload", ".filepart", ".swp", "~"];
    name.starts_with("~$") || endings.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_oldest_first() {
        let expected = [
            "app.log.10.gz",
            "app.log.2",
            "app.log.1",
            "app.log",
            "b.log-20240229",
            "b.log-20240301.gz",
            "b.log",
            "part-2.csv",
            "part-10.csv",
            "x.001",
            "x.002",
        ];
        let mut names = expected;
        names.reverse();
        names.sort_by_key(|name| reading_order(name));
        assert_eq!(names, expected);
    }

    #[test]
    fn a_base_keeps_its_own_digits() {
        for (name, expected) in
            [("/l/log4.1", "/l/log4"), ("a.log.2024-03-01", "a.log"), ("2024.csv", "2024.csv")]
        {
            assert_eq!(base(name), expected);
        }
    }
}
