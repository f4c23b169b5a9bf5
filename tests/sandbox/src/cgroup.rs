//! A cgroup with a PID limit, on v1, hybrid and v2 hosts.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

const MOUNTS: &str = "/sys/fs/cgroup";

/// Which hierarchies of a hybrid host a cgroup is made in. Other hosts have only one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hierarchies {
    All,
    PidsOnly,
    /// Every other v1 controller too, as a kubelet or a container engine needs.
    WithControllers,
}

/// Dropping it kills its members and removes it, with everything below.
pub struct Cgroup {
    /// One per hierarchy, the one with the pids controller first.
    directories: Vec<PathBuf>,
    path: String,
}

impl Cgroup {
    /// Makes a uniquely named cgroup that holds at most `pids_max` tasks.
    pub fn new(hierarchies: Hierarchies, pids_max: u32) -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let name = format!("reaper-sandbox-{}-{serial}", std::process::id());
        let mounts = Path::new(MOUNTS);
        // On v2 the caller's own cgroup has processes, so it cannot hand a controller down.
        let (mut parents, mut path) = (vec![mounts.to_owned()], String::new());
        if !mounts.join("cgroup.controllers").exists() {
            let own = fs::read_to_string("/proc/self/cgroup")?;
            let own_path = |marker| {
                let (_, path) = own.lines().find_map(|line| line.split_once(marker))?;
                Some(path.trim_end_matches('/'))
            };
            path = own_path(":pids:").context("this host has no pids cgroup controller")?.into();
            parents = vec![format!("{MOUNTS}/pids{path}").into()];
            if hierarchies == Hierarchies::WithControllers {
                parents.extend(own.lines().filter_map(other_v1_directory));
            }
            if hierarchies != Hierarchies::PidsOnly && mounts.join("unified/cgroup.procs").exists()
            {
                parents.push(format!("{MOUNTS}/unified{}", own_path("0::").unwrap_or("")).into());
            }
        }
        let cgroup = Self::below(&parents, &path, &name)?;
        cgroup.set_pids_max(pids_max)?;
        Ok(cgroup)
    }

    /// Makes a cgroup below this one, with no limit of its own.
    pub fn child(&self, name: &str) -> Result<Self> {
        Self::below(&self.directories, &self.path, name)
    }

    fn below(parents: &[PathBuf], parent_path: &str, name: &str) -> Result<Self> {
        let control = parents[0].join("cgroup.subtree_control");
        if fs::read_to_string(&control).is_ok_and(|enabled| !enabled.contains("pids")) {
            fs::write(&control, "+pids")
                .with_context(|| format!("cannot enable pids in {}", control.display()))?;
        }
        let mut cgroup = Self { directories: Vec::new(), path: format!("{parent_path}/{name}") };
        for directory in parents.iter().map(|parent| parent.join(name)) {
            fs::create_dir(&directory)
                .with_context(|| format!("cannot make the cgroup {}", directory.display()))?;
            cgroup.directories.push(directory.clone());
            inherit_cpuset(&directory)?;
        }
        Ok(cgroup)
    }

    pub fn set_pids_max(&self, pids_max: u32) -> Result<()> {
        Ok(fs::write(self.pids_directory().join("pids.max"), pids_max.to_string())?)
    }

    /// The first number in one of the pids controller's files.
    pub fn pids_figure(&self, file: &str) -> Result<u64> {
        let text = fs::read_to_string(self.pids_directory().join(file))?;
        let figure = text.split_whitespace().find_map(|word| word.parse().ok());
        figure.with_context(|| format!("no number in {file}"))
    }

    /// The directory for `reaper --cgroup`: the v2 one where there is a choice.
    pub fn directory(&self) -> &Path {
        &self.directories[self.directories.len() - 1]
    }

    pub fn pids_directory(&self) -> &Path {
        &self.directories[0]
    }

    /// As in `/proc/PID/cgroup`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The live processes in this cgroup, without those below it.
    pub fn members(&self) -> Vec<u32> {
        members(self.pids_directory())
    }

    /// Makes `command` start inside this cgroup, and ignore no signal. A test runner under `nohup`
    /// would hand down an ignored SIGHUP, which reaper takes for the mark of a daemon.
    pub fn adopt(&self, command: &mut Command) -> Result<()> {
        let open = |directory: &PathBuf| File::create(directory.join("cgroup.procs"));
        let lists = self.directories.iter().map(open).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the hook only calls write(2) and signal(2), which are safe between fork and exec,
        // and installs no handler.
        unsafe {
            command.pre_exec(move || {
                for list in &lists {
                    rustix::io::write(list, b"0")?;
                }
                for signal in 1..=libc::SIGSYS {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            });
        }
        Ok(())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for directory in &self.directories {
            if crate::poll(Duration::from_secs(20), || remove(directory).ok()).is_none() {
                eprintln!("could not remove the cgroup {}", directory.display());
            }
        }
    }
}

/// The directory for a line of `/proc/self/cgroup`, unless it is for pids or v2, or not mounted.
fn other_v1_directory(line: &str) -> Option<PathBuf> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    let directory = PathBuf::from(format!("{MOUNTS}/{}{path}", controllers.replace("name=", "")));
    (!matches!(controllers, "" | "pids") && directory.is_dir()).then_some(directory)
}

/// A new v1 cpuset has no CPU and no memory, so nothing could join it.
fn inherit_cpuset(directory: &Path) -> Result<()> {
    if directory.join("cpuset.effective_cpus").exists() {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(directory.join(file), fs::read(directory.with_file_name(file))?)?;
        }
    }
    Ok(())
}

fn members(directory: &Path) -> Vec<u32> {
    let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|line| line.parse().ok()).collect()
}

fn remove(directory: &Path) -> Result<()> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Ok(());
    };
    // Still being a member after the open proves that the handle is not to a reused PID.
    let open =
        |pid: u32| Some((pid, pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?));
    let handles: Vec<_> = members(directory).into_iter().take(256).filter_map(open).collect();
    let still_members = members(directory);
    for (_, handle) in handles.iter().filter(|(pid, _)| still_members.contains(pid)) {
        let _ = pidfd_send_signal(handle, Signal::KILL);
    }
    let below = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    let remaining = below.filter(|path| remove(path).is_err()).count();
    ensure!(remaining == 0, "cgroups remain below");
    Ok(fs::remove_dir(directory)?)
}
