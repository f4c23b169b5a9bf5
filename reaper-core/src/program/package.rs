//! Many packages call their script the same, so such a script is shown with its folder.

/// Folders that packages have within them.
const INNER_FOLDERS: [&[u8]; 8] =
    [b"bin", b"build", b"cjs", b"dist", b"esm", b"lib", b"out", b"src"];

pub fn is_entry_point(file: &[u8]) -> bool {
    let Some(dot) = file.iter().rposition(|&byte| byte == b'.') else { return false };
    matches!(
        (&file[..dot], &file[dot + 1..]),
        (b"index" | b"cli", b"js" | b"mjs" | b"cjs" | b"ts") | (b"__main__", b"py")
    )
}

/// `None` if the script's own name says enough, or its path says no more.
pub fn of(path: &[u8]) -> Option<&[u8]> {
    let mut parts = path.rsplit(|&byte| byte == b'/');
    if !is_entry_point(parts.next()?) {
        return None;
    }
    // Neither `.` nor a release's number names it.
    let is_named = |folder: &&[u8]| folder.first().is_some_and(u8::is_ascii_alphabetic);
    parts.filter(is_named).find(|folder| !INNER_FOLDERS.contains(folder))
}
