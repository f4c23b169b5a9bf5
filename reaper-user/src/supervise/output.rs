//! Whether a process holds the stdout or stderr that the wrapper was given.

use std::ffi::CString;

use rustix::fs::{AtFlags, Mode, readlink, readlinkat, statat};

use super::process::Process;

const MAX_DESCRIPTORS_SEARCHED: usize = 4096;

/// Targets of `/proc` links, such as `pipe:[4711]`. Comparing these, unlike `stat`, cannot block
/// on a dead file server.
pub struct Output(Vec<CString>);

impl Output {
    pub fn own() -> Self {
        let target = |descriptor| readlink(format!("/proc/self/fd/{descriptor}"), []).ok();
        Self([1, 2].into_iter().filter_map(target).filter(|it| **it != *c"/dev/null").collect())
    }

    /// `None` if its descriptors cannot be read, or are too many to search.
    pub fn is_held_by(&self, process: &Process) -> Option<bool> {
        let directory = process.descriptor_directory()?;
        let mut descriptors = process.numbered_entries(&directory)?;
        for descriptor in descriptors.by_ref().take(MAX_DESCRIPTORS_SEARCHED) {
            let link = format!("{directory}/{descriptor}");
            // The link's own mode tells a pipe's writing end from its reading end.
            let is_for_writing = || {
                statat(process, &link, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
            };
            match readlinkat(process, &link, []) {
                Ok(target) if self.0.contains(&target) && is_for_writing() => return Some(true),
                Err(rustix::io::Errno::ACCESS) => return None,
                _ => {}
            }
        }
        descriptors.next().is_none().then_some(false)
    }
}
