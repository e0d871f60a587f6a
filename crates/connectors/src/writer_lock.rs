//! Keeps a second writer away from a destination that is a file, and tells it who is in the way.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use semel_core::{Error, Pipeline, Result, limits::WRITER_WAIT};

use crate::address::side_file;

/// The operating system releases it when its process ends, however that happens.
pub struct WriterLock {
    path: PathBuf,
    _file: File,
}

/// The path with its links followed, so that all ways to a file lead to the same side files.
pub fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl WriterLock {
    pub fn acquire(target: &Path, pipeline: &Pipeline) -> Result<Self> {
        let (path, began) = (side_file(&resolved(target), ".semel-lock"), Instant::now());
        loop {
            match Self::try_acquire(&path, pipeline) {
                Ok(Some(lock)) => return Ok(lock),
                Ok(None) if began.elapsed() < WRITER_WAIT => std::thread::sleep(Duration::from_millis(10)),
                Ok(None) => break,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    let error = Error::usage(format!("the folder of {} doesn't exist", target.display()));
                    return Err(error.hint("create it, or correct the path"));
                }
                Err(cause) => return Err(Error::failed(format!("can't lock {}: {cause}", path.display()))),
            }
        }
        let holder = fs::read_to_string(&path).unwrap_or_default();
        let holder = if holder.is_empty() { "another semel" } else { holder.trim_end() };
        Err(Error::failed(format!(
            "{} takes one writer at a time, and is in use by {holder}",
            target.display()
        ))
        .hint("wait for that run to end, or stop it"))
    }

    fn try_acquire(path: &Path, pipeline: &Pipeline) -> io::Result<Option<Self>> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
        // The holder before us may have removed this file between our opening and our locking.
        if fs::metadata(path).ok().map(|named| named.ino()) != Some(file.metadata()?.ino()) {
            return Ok(None);
        }
        file.set_len(0)?;
        writeln!(file, "process {}, running pipeline {}", std::process::id(), pipeline.name)?;
        Ok(Some(Self { path: path.to_owned(), _file: file }))
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
