//! The control socket's file.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use rustix::process::umask;

use super::control::Caller;
use reaper_core::text::shown_path;

/// Dropping it removes the file, unless another has taken its place.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

/// Call before any other thread makes files, because this changes the umask for a moment.
pub fn bind(path: &Path, caller: Caller) -> Result<(UnixListener, SocketFile)> {
    let shown = shown_path(path);
    let (flag, mask) = match caller {
        Caller::Root => ("--socket", 0o177),
        Caller::Sidecar => ("--kube-socket", 0o111),
    };
    let cannot =
        || format!("cannot make the control socket {shown} (choose another path with {flag})");
    match fs::symlink_metadata(path) {
        Ok(found) if !found.file_type().is_socket() => {
            bail!("{shown} exists and is not a socket. Choose another path with {flag}")
        }
        Ok(_) => match UnixStream::connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                fs::remove_file(path).with_context(cannot)?
            }
            Err(error) => return Err(error).with_context(cannot),
            Ok(_) => bail!(
                "the socket {shown} is in use by another daemon. Stop that one, or choose another path with {flag}"
            ),
        },
        Err(_) => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            folder.map_or(Ok(()), fs::create_dir_all).with_context(cannot)?;
        }
    }
    let former = umask(Mode::from_raw_mode(mask));
    let listener = UnixListener::bind(path);
    umask(former);
    let listener = listener.with_context(cannot)?;
    listener.set_nonblocking(true)?;
    Ok((listener, SocketFile { path: path.into(), inode: fs::symlink_metadata(path)?.ino() }))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
