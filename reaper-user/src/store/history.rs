//! The history is a row of numbered files. Only the last grows, and the first is the first to go.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use reaper_core::checkpoint::Unreadable;
use reaper_core::config::Retention;
use reaper_core::history::{self, Search};
use reaper_core::text::shown_path;

use super::{Folder, own_file, read_own_file};

/// A file takes so large a part of the size and of the age, so that no more than that goes at once.
const PARTS: u32 = 16;
/// A reader has one file in memory at a time. The line that passes this is the file's last.
const FULL_AT_MOST: u64 = 2 << 20;
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_HEADER_BYTES: u64 = 1024;

struct Segment {
    /// When it was begun, in milliseconds since 1970.
    number: u64,
    path: PathBuf,
    bytes: u64,
    written: SystemTime,
}

pub(super) fn number_of(name: &str) -> Option<u64> {
    name.strip_prefix("history-")?.strip_suffix(".log")?.parse().ok()
}

/// The oldest first.
fn list(folder: &Path) -> io::Result<Vec<Segment>> {
    let describe = |entry: fs::DirEntry| {
        let (number, about) = (number_of(entry.file_name().to_str()?)?, entry.metadata().ok()?);
        let written = about.modified().ok()?;
        about.is_file().then(|| Segment { number, path: entry.path(), bytes: about.len(), written })
    };
    let mut segments: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    segments.sort_unstable_by_key(|segment| segment.number);
    Ok(segments)
}

pub fn search_history(folder: &Path, search: &mut Search) -> Result<()> {
    let shown = shown_path(folder);
    let segments = match list(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            search
                .notes
                .push(format!("There is no history in {shown}; `reaper daemon` keeps one."));
            return Ok(());
        }
        listed => listed.with_context(|| format!("cannot read the history in {shown}"))?,
    };
    for segment in segments.iter().rev() {
        if search.is_cut() {
            break;
        }
        let name = shown_path(&segment.path);
        match read_own_file(&segment.path, MAX_FILE_BYTES) {
            // A daemon may have just made it, or removed it.
            Ok(file) if file.is_empty() => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(file) => search.take_file(&name, &file),
            Err(error) => search.notes.push(format!("{name} was skipped: {error}.")),
        }
    }
    Ok(())
}

impl Segment {
    fn header(&self) -> Result<(), Unreadable> {
        history::check_header(&read_own_file(&self.path, MAX_HEADER_BYTES).unwrap_or_default())
    }

    fn age(&self) -> Duration {
        self.written.elapsed().unwrap_or_default()
    }
}

impl Folder {
    /// `lines` are whole ones, and may be none.
    pub fn append_to_history(&self, lines: &[u8], retention: Retention) -> Result<()> {
        let appended = self.append(lines, retention);
        // Also after a failure, since a full disk needs the room most.
        appended.and(self.expire(retention)).with_context(|| shown_path(&self.path))
    }

    fn append(&self, mut lines: &[u8], retention: Retention) -> io::Result<()> {
        if retention.keep.is_zero() || retention.max_size == 0 {
            return Ok(());
        }
        let full_at = (retention.max_size / u64::from(PARTS)).clamp(1, FULL_AT_MOST);
        while !lines.is_empty() {
            let mut file = self.open_last(full_at, retention.keep / PARTS)?;
            let room =
                full_at.saturating_sub(file.metadata()?.len()).min(lines.len() as u64) as usize;
            let rest_of_line = lines[room..].iter().position(|&byte| byte == b'\n');
            let (now, later) =
                lines.split_at(rest_of_line.map_or(lines.len(), |more| room + more + 1));
            file.write_all(now)?;
            file.sync_data()?;
            lines = later;
        }
        Ok(())
    }

    /// Ready for a line. It is a new file if the last is full, old, damaged or from a newer reaper.
    fn open_last(&self, full_at: u64, longest: Duration) -> io::Result<File> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let last = list(&self.path)?.pop();
        let can_grow = |last: &&Segment| {
            let age = Duration::from_millis(now.saturating_sub(last.number));
            last.bytes < full_at && age < longest && last.header().is_ok()
        };
        if let Some(last) = last.as_ref().filter(can_grow) {
            let (mut file, mut end) = (own_file().read(true).append(true).open(&last.path)?, [0]);
            file.read_exact_at(&mut end, last.bytes - 1)?;
            // A crash or a full disk has torn its last line.
            if end != *b"\n" {
                file.write_all(b"\n")?;
            }
            return Ok(file);
        }
        // The clock may have been set back.
        let number = now.max(last.map_or(0, |last| last.number.saturating_add(1)));
        let path = self.path.join(format!("history-{number}.log"));
        let mut file = own_file().append(true).create_new(true).open(&path)?;
        file.write_all(&history::header()).inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(file)
    }

    /// A newer reaper's files neither count nor go.
    fn expire(&self, retention: Retention) -> io::Result<()> {
        let mut segments = list(&self.path)?;
        segments.retain(|segment| !matches!(segment.header(), Err(Unreadable::Newer(_))));
        let mut total: u64 = segments.iter().map(|segment| segment.bytes).sum();
        for segment in segments {
            if total > retention.max_size || segment.age() >= retention.keep {
                fs::remove_file(&segment.path)?;
                total -= segment.bytes;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use reaper_core::history::{Entry, Query, What};
    use reaper_core::report::AnsweredBy;
    use reaper_core::time::Timestamp;

    use super::*;

    const A_DAY: Duration = Duration::from_secs(86_400);
    const SMALL: Retention = Retention { keep: A_DAY, max_size: 16 << 10 };

    fn lines(times: std::ops::Range<u64>) -> Vec<u8> {
        let mut lines = Vec::new();
        for time in times.map(Timestamp) {
            Entry { time, workload: None, what: What::Gap { from: time, from_is_exact: true } }
                .append_to(&mut lines);
        }
        lines
    }

    fn times_in(folder: &Folder) -> Vec<u64> {
        let mut search = Search::new(Query::default());
        search_history(&folder.path, &mut search).unwrap();
        let gaps = search.finish(AnsweredBy::Snapshot).gaps;
        gaps.iter().rev().map(|gap| Timestamp::parse(&gap.to).unwrap().0).collect()
    }

    #[test]
    fn the_oldest_goes_first_and_the_size_is_kept_to() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::lock(place.path()).unwrap();
        for batch in 0..10 {
            folder.append_to_history(&lines(batch * 100..batch * 100 + 100), SMALL).unwrap();
        }
        let total: u64 = list(place.path()).unwrap().iter().map(|one| one.bytes).sum();
        assert!((SMALL.max_size * 9 / 10..=SMALL.max_size).contains(&total), "{total}");
        let times = times_in(&folder);
        assert_eq!(times, (times[0]..1000).collect::<Vec<_>>());
    }

    #[test]
    fn an_old_file_goes_unless_a_newer_reaper_wrote_it() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::lock(place.path()).unwrap();
        folder.append_to_history(&lines(0..3), SMALL).unwrap();
        let newer = place.path().join("history-1.log");
        fs::write(&newer, "876524fd {\"format\":\"reaper history\",\"version\":99}\n").unwrap();
        for segment in list(place.path()).unwrap() {
            File::open(segment.path).unwrap().set_modified(SystemTime::now() - A_DAY).unwrap();
        }
        folder.append_to_history(&[], SMALL).unwrap();
        let left: Vec<_> = list(place.path()).unwrap().into_iter().map(|one| one.path).collect();
        assert_eq!(left, [newer]);
    }

    #[test]
    fn a_line_after_a_torn_one_is_whole() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folder::lock(place.path()).unwrap();
        folder.append_to_history(&lines(0..2), SMALL).unwrap();
        let last = list(place.path()).unwrap().remove(0);
        File::options().write(true).open(&last.path).unwrap().set_len(last.bytes - 5).unwrap();
        folder.append_to_history(&lines(2..3), SMALL).unwrap();
        assert_eq!(times_in(&folder), [0, 2]);
    }
}
