//! The identity of a file: hashes of how it begins.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

/// The offset of the first rung. Each later one is at twice the offset of the one before.
const FIRST_RUNG: u64 = 32;

/// The hash of a file's content before an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub offset: u64,
    #[serde(with = "hex")]
    pub hash: u128,
}

/// Short hashes at doubling offsets. They can show that a short file is not the start of a longer one
/// that is gone. They never show that it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rungs(Vec<u32>);

impl Rungs {
    pub fn agree(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(one, other)| one == other)
    }

    /// The rung at `offset`, which is a power of two.
    pub fn at(&self, offset: u64) -> Option<u32> {
        self.0.get((offset / FIRST_RUNG).ilog2() as usize).copied()
    }
}

/// Hashes content from its start.
#[derive(Clone, Default)]
pub struct Digest {
    hasher: Xxh3Default,
    offset: u64,
    rungs: Rungs,
}

impl Digest {
    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let rung = FIRST_RUNG << self.rungs.0.len();
            let (now, later) = bytes.split_at((bytes.len() as u64).min(rung - self.offset) as usize);
            self.hasher.update(now);
            self.offset += now.len() as u64;
            if self.offset == rung {
                self.rungs.0.push(self.hasher.digest128() as u32);
            }
            bytes = later;
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { offset: self.offset, hash: self.hasher.digest128() }
    }

    pub fn rungs(&self) -> &Rungs {
        &self.rungs
    }
}

mod hex {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(hash: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{hash:032x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(D::Error::custom)
    }
}
