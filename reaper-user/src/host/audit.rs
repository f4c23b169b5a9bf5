//! The audit log: one JSON [`Action`] a line. It is opened for each record, so it can be rotated.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use reaper_core::report::Action;
use reaper_core::text::shown_path;

const SEARCHED_BYTES: u64 = 16 << 20;

/// Returns once the record is on disk.
pub fn append(path: &Path, action: &Action) -> Result<()> {
    write(path, action).with_context(|| format!("cannot write the audit log {}", shown_path(path)))
}

/// Says if a record could not be written now, and makes no file.
pub fn check(path: &Path) -> Result<()> {
    super::files::check_writable(path).with_context(|| format!("every action would fail: the audit log {} cannot be written (choose another with --audit-log)", shown_path(path)))
}

fn write(path: &Path, action: &Action) -> io::Result<()> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        fs::create_dir_all(folder)?;
    }
    let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    let (found, mut last) = (file.metadata()?, [b'\n']);
    if found.is_file() && found.len() > 0 {
        file.read_exact_at(&mut last, found.len() - 1)?;
    }
    // A full disk may have cut the record before this one short.
    let mut line = if last == [b'\n'] { Vec::new() } else { vec![b'\n'] };
    serde_json::to_writer(&mut line, action)?;
    line.push(b'\n');
    file.write_all(&line)?;
    if found.is_file() { file.sync_data() } else { Ok(()) }
}

/// The last record of each of the latest actions that `keep` gives back, oldest first.
pub fn search(
    path: &Path,
    most: usize,
    keep: impl Fn(Action) -> Option<Action>,
) -> Result<Vec<Action>> {
    let mut rotated = path.as_os_str().to_owned();
    rotated.push(".1");
    let mut found: VecDeque<Action> = VecDeque::new();
    for path in [Path::new(&rotated), path] {
        let take = |action: Action| {
            if let Some(action) = keep(action) {
                found.retain(|earlier| earlier.id != action.id);
                found.push_back(action);
                found.drain(..found.len().saturating_sub(most));
            }
        };
        read_end(path, take).with_context(|| format!("cannot read {}", shown_path(path)))?;
    }
    Ok(found.into())
}

fn read_end(path: &Path, mut take: impl FnMut(Action)) -> Result<()> {
    let about = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        about => about?,
    };
    ensure!(about.is_file(), "it is not a regular file");
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(about.len().saturating_sub(SEARCHED_BYTES)))?;
    for line in BufReader::new(file).split(b'\n') {
        // The first line is most likely cut, and a full disk may have cut others.
        if let Ok(action) = serde_json::from_slice(&line?) {
            take(action);
        }
    }
    Ok(())
}
