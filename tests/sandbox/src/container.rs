//! A process that is PID 1 of its own PID, mount and network namespaces.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::Cgroup;

/// Dropping it kills its PID 1, and with that everything inside.
pub struct Container {
    pub init: Child,
    /// The thread that forked PID 1 lives until this closes. Should the whole program be
    /// killed, the death of that thread takes the container along.
    _parent_thread: mpsc::Sender<()>,
}

impl Container {
    pub fn start(cgroup: &Cgroup, mut init: Command) -> Result<Self> {
        cgroup.adopt(&mut init)?;
        // SAFETY: the hook only makes system calls, with no allocation or lock.
        unsafe { init.pre_exec(become_init) };
        let program = init.get_program().to_owned();
        let (report, started) = mpsc::channel();
        let (parent_thread, dropped) = mpsc::channel();
        thread::spawn(move || {
            let _ = report.send(spawn_in_new_namespaces(init));
            let _ = dropped.recv();
        });
        let init = started.recv()?.with_context(|| format!("cannot start {program:?} as PID 1"))?;
        Ok(Self { init, _parent_thread: parent_thread })
    }

    /// PID 1's number outside the container.
    pub fn pid(&self) -> u32 {
        self.init.id()
    }

    /// Starts `command` inside, as `kubectl exec` does: in its own session, with its parent outside.
    /// The caller must wait for it, or the container cannot end.
    pub fn enter(&self, cgroup: &Cgroup, mut command: Command) -> Result<Child> {
        let namespace = |kind| File::open(format!("/proc/{}/ns/{kind}", self.pid()));
        let (pids, mounts, network) = (namespace("pid")?, namespace("mnt")?, namespace("net")?);
        cgroup.adopt(&mut command)?;
        // SAFETY: the hook only makes system calls, with no allocation or lock.
        unsafe {
            command.pre_exec(move || {
                move_into_link_name_space(mounts.as_fd(), None)?;
                move_into_link_name_space(network.as_fd(), None)?;
                setsid()?;
                Ok(())
            });
        }
        let spawner = thread::spawn(move || {
            move_into_link_name_space(pids.as_fd(), None)?;
            command.spawn()
        });
        Ok(spawner.join().map_err(|_| anyhow!("the spawning thread panicked"))??)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.init.kill();
        // Not a plain wait: an entered command that nobody collected would block it for ever.
        crate::poll(std::time::Duration::from_secs(20), || self.init.try_wait().transpose());
    }
}

fn spawn_in_new_namespaces(mut init: Command) -> io::Result<Child> {
    // SAFETY: the descriptor table stays shared, and this thread exists only to fork once.
    unsafe { unshare_unsafe(UnshareFlags::NEWPID | UnshareFlags::NEWNET) }?;
    raise_loopback()?;
    init.spawn()
}

fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn become_init() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    setsid()?;
    // A pipe from the test's caller would lead outside each tree. Linux 5.10 refuses the flag.
    // SAFETY: the call takes no pointer, and closes nothing before the exec.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    // SAFETY: a forked child has one thread, so no other can lose its descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    Ok(mount(c"proc", c"/proc", c"proc", MountFlags::empty(), None)?)
}
