//! Appending to the log, rotating it, and reading it back.

use super::{FORMAT, Record};
use crate::config::LogConfig;
use crate::error::{Context, Error, Result};
use cudagate_formats::text;
use cudagate_system::ensure;
use cudagate_system::files::{self, Identity};
use cudagate_system::trust;
use rustix::fs::OFlags;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A start does not wait longer than this for its turn at the log.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

fn generation(path: &Path, number: u32) -> PathBuf {
    if number == 0 { path.to_owned() } else { path.with_added_extension(number.to_string()) }
}

/// A log's rotated files, oldest first. Some numbers may be missing.
pub fn rotated(path: &Path) -> Vec<PathBuf> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let number = |file: PathBuf| {
        files::name(&file).strip_prefix(files::name(path))?.strip_prefix('.')?.parse::<u32>().ok()
    };
    let numbers: std::collections::BTreeSet<_> =
        files::list(folder).into_iter().filter_map(number).filter(|number| *number > 0).collect();
    numbers.into_iter().rev().map(|number| generation(path, number)).collect()
}

/// Best effort: a full disk or a rootless start loses the record, not the container.
pub fn append(config: &LogConfig, record: &Record) {
    if config.enabled
        && let Err(error) = try_append(config, record)
    {
        tracing::warn!("the start is not recorded: {error}");
    }
}

fn try_append(config: &LogConfig, record: &Record) -> Result<()> {
    let line = text::printable_json(&serde_json::to_string(record)?).into_owned() + "\n";
    let folder = config.path.parent().ok_or(Error::NoLogFolder)?;
    files::create_folders(folder)?;
    trust::check_folder(folder)?;
    // Another start may rotate the file between its being opened and being locked.
    for _ in 0..16 {
        let flags = OFlags::RDWR
            | OFlags::APPEND
            | OFlags::CREATE
            | OFlags::NOFOLLOW
            | OFlags::NONBLOCK
            | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(&config.path, flags, 0o640.into())?);
        ensure!(files::lock(&file, LOCK_TIMEOUT), Error::LogLocked);
        let stat = rustix::fs::fstat(&file)?;
        ensure!(trust::weakness(&stat).is_none(), Error::LogNotTrusted);
        let opened = Identity::from(&stat);
        if !Identity::of(&config.path).is_some_and(|current| current.is_same_file(&opened)) {
            continue;
        }
        if opened.size > 0 && opened.size + line.len() as u64 > config.max_bytes {
            rotate(config)?;
            continue;
        }
        // A start that was killed while writing leaves half a line.
        let mut last = [b'\n'];
        _ = file.read_at(&mut last, opened.size.saturating_sub(1));
        let separator = if last == [b'\n'] { "" } else { "\n" };
        return file
            .write_all(separator.as_bytes())
            .and_then(|()| file.write_all(line.as_bytes()))
            .or_else(|_| file.set_len(opened.size))
            .map_err(Into::into);
    }
    Ok(())
}

fn rotate(config: &LogConfig) -> std::io::Result<()> {
    if config.keep == 0 {
        return std::fs::remove_file(&config.path);
    }
    for number in (1..config.keep.min(1000)).rev() {
        _ = std::fs::rename(generation(&config.path, number), generation(&config.path, number + 1));
    }
    std::fs::rename(&config.path, generation(&config.path, 1))
}

/// Visits each record of a log and its rotated files, oldest first, with its line. Returns a note
/// for each line that could not be read.
pub fn read<E: From<Error>>(
    path: &Path,
    mut visit: impl FnMut(Record, &str) -> Result<(), E>,
) -> Result<Vec<String>, E> {
    let mut paths = rotated(path);
    if paths.is_empty() || path.exists() {
        paths.push(path.to_owned());
    }
    // All are opened first, so that a rotation meanwhile neither skips nor repeats one.
    let open = |path: &PathBuf| {
        File::open(path).with_context(|| format!("cannot read the log {}", path.display()))
    };
    let files = paths.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut skipped = Vec::new();
    for (path, file) in paths.iter().zip(files) {
        for (number, line) in (1..).zip(BufReader::with_capacity(1 << 20, file).split(b'\n')) {
            let line = line.with_context(|| format!("cannot read the log {}", path.display()))?;
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            match serde_json::from_str::<Record>(line) {
                Ok(record) if record.format <= FORMAT => visit(record, line)?,
                Ok(record) => skipped.push(format!(
                    "{}:{number}: format {} is for a later cudagate",
                    path.display(),
                    record.format
                )),
                Err(_) if line.is_empty() => {}
                Err(error) => skipped
                    .push(format!("{}:{number}: not a whole record: {error}", path.display())),
            }
        }
    }
    Ok(skipped)
}
