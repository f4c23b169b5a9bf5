//! Snapshots from `/proc`, in the same records as the kernel programs', for a user who may not
//! load those. It has no exec counts, no subreaper flags and no peers of sockets.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};

use anyhow::{Context, Result, bail, ensure};
use procfs::FromRead;
use procfs::process::Stat;
use reaper_common::record::{
    Allowance, Cgroup, Change, DEEPER_CGROUPS, Descriptor, Header, Key, MAX_CGROUP_DEPTH, PIDS_V1,
    Sighting, class, flag,
};
use reaper_core::answer::Answer;
use rustix::thread::CapabilitySet;

use super::mounts::hierarchy_of;
use super::{Mounts, Record, Scope, TOO_SLOW, Viewpoint};
use crate::host::{clock, freezer};
use reaper_core::program::is_plain_word;
use reaper_core::text::{printable, raw, until_nul};
use reaper_core::time::Moment;

const PF_EXITING: u32 = 0x4;
const PF_FORKNOEXEC: u32 = 0x40;
const SIGCHLD_BIT: u64 = 1 << 16;
const PF_KTHREAD: u32 = 0x20_0000;
const MAX_ANCESTORS: usize = 64;

pub struct ProcScan {
    scope: Option<(usize, String)>,
    /// Stands in for each process's count of execs, since any may have made one between two looks.
    looks: u16,
}

struct Row {
    sighting: Sighting,
    parent: u32,
    tracer: u32,
    /// 0 if its leader is outside our PID namespace.
    group: u32,
    /// `RLIMIT_NPROC`, if that applies to it.
    max_tasks: Option<u64>,
    paths: [Option<String>; 2],
}

impl ProcScan {
    pub fn new(mounts: &Mounts, scope: Option<&Scope>) -> Result<(Self, Viewpoint)> {
        let scope = match scope {
            Some(Scope(at)) => match &at.root {
                Some(path) => {
                    Some((at.hierarchy, printable(path.trim_end_matches('/').as_bytes())))
                }
                None => bail!("without privilege, --cgroup must be below a mount of this process"),
            },
            None => None,
        };
        let located =
            mounts.list.iter().filter_map(|at| Some(at.as_directory(id_of(at.root.as_ref()?))));
        let of_init = |(hierarchy, path): (usize, Option<String>)| {
            path.map_or(Vec::new(), |path| components(hierarchy, &path).collect())
        };
        stat(std::process::id()).context("/proc is not mounted")?;
        let viewpoint = Viewpoint {
            cgroup_roots: [id_of(""); 2],
            cgroups: (0..).zip(paths_of(1)).flat_map(of_init).collect(),
            directories: located.collect(),
            scope_path: scope.as_ref().map(|(_, path)| path.clone()),
            scope: scope.as_ref().map(|(hierarchy, path)| (*hierarchy, id_of(path))),
        };
        Ok((Self { scope, looks: 0 }, viewpoint))
    }

    pub fn snapshot(&mut self, mut each: impl FnMut(&Record<'_>)) -> Result<()> {
        self.looks = self.looks.wrapping_add(1);
        let rows: HashMap<_, _> = pids()?.filter_map(|pid| Some((pid, row(pid)?))).collect();
        let key_of = |pid| rows.get(&pid).map_or(Key::default(), |row: &Row| row.sighting.task.key);
        let [mounts, own_cgroups] =
            ["mountinfo", "cgroup"].map(|file| text(std::process::id(), file).unwrap_or_default());
        let mut frozen = HashMap::new();
        let mut announced = std::collections::HashSet::new();
        let mut tasks_of_user: HashMap<_, u64> = HashMap::new();
        for Row { sighting, .. } in rows.values() {
            *tasks_of_user.entry(sighting.uid).or_default() += u64::from(sighting.threads.max(1));
        }
        for row in rows.values() {
            let mut sighting = row.sighting;
            sighting.task.parent = key_of(row.parent);
            sighting.tracer = key_of(row.tracer);
            sighting.task.execs = self.looks;
            if row.group != 0 && !rows.contains_key(&row.group) {
                sighting.task.flags |= flag::GROUP_LOST_LEADER;
            }
            // A path can be too long for /proc to show, and is then most likely below an ancestor's.
            let upwards = std::iter::successors(Some(row), |row| rows.get(&row.parent));
            let shown = upwards.take(MAX_ANCESTORS).find(|row| row.paths != [None, None]);
            let mut paths = shown.unwrap_or(row).paths.each_ref();
            // A zombie's v1 path reads as the root. Its parent's is the best guess.
            if sighting.task.flags & (flag::ZOMBIE | flag::EXITING) != 0 {
                paths[PIDS_V1] = rows.get(&row.parent).map_or(&None, |row| &row.paths[PIDS_V1]);
            }
            if !self.covers(paths) {
                each(&Record::Outsider(Change { header: sighting.header, task: sighting.task }));
                continue;
            }
            for (hierarchy, path) in paths.iter().enumerate() {
                let Some(path) = path else { continue };
                sighting.task.cgroups[hierarchy] = id_of(path);
                if announced.insert((hierarchy, path)) {
                    components(hierarchy, path).for_each(|cgroup| each(&Record::Cgroup(cgroup)));
                }
            }
            let memberships = frozen.entry(text(sighting.task.pid, "cgroup").unwrap_or_default());
            let read = |text: &String| freezer::is_frozen(text, &own_cgroups, &mounts);
            sighting.task.flags |= match memberships.or_insert_with_key(read) {
                Answer::Yes => flag::FROZEN,
                Answer::No => 0,
                Answer::Unknown(_) => flag::MAY_BE_FROZEN,
            };
            each(&Record::Sighting(sighting));
            let (process, current) = (sighting.task.key, tasks_of_user[&sighting.uid]);
            if let Some(max) = row.max_tasks.filter(|&max| current * 20 >= max) {
                let header = Header { value: sighting.uid, ..sighting.header };
                each(&Record::UserLimit(Allowance { header, process, max, current }));
            }
        }
        Ok(())
    }

    fn covers(&self, paths: [&Option<String>; 2]) -> bool {
        self.scope.as_ref().is_none_or(|(hierarchy, scope)| {
            let below = paths[*hierarchy].as_ref().and_then(|path| path.strip_prefix(scope));
            below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
        })
    }
}

fn pids() -> Result<impl Iterator<Item = u32>> {
    let entries = fs::read_dir("/proc").context("cannot list /proc")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn text(pid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_read(text(pid, "stat")?.as_bytes()).ok()
}

fn key(stat: &Stat) -> Key {
    Key { started: clock::calendar().moment_of_ticks(stat.starttime).0, tgid: stat.pid as u64 }
}

fn row(pid: u32) -> Option<Row> {
    let stat = stat(pid).filter(|stat| stat.flags & PF_KTHREAD == 0)?;
    let status = text(pid, "status")?;
    let numbers = |name| -> Vec<u32> {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        line.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let own_numbers = numbers("NSpid:");
    let is_zombie = stat.state == 'Z' && stat.num_threads <= 1;
    let is_admin = is_admin(&status);
    let flags = [
        (flag::ADMIN, is_admin),
        (flag::HOST_ADMIN, is_admin && is_in_hosts_user_namespace(pid)),
        (flag::SESSION_LEADER, stat.session == stat.pid),
        (flag::TERMINAL, stat.tty_nr != 0),
        (flag::ZOMBIE, is_zombie),
        (flag::EXITING, stat.flags & PF_EXITING != 0 && stat.state != 'Z'),
        (flag::DUMPS_CORE, numbers("CoreDumping:") == [1]),
        (flag::STOPPED, matches!(stat.state, 'T' | 't')),
        (flag::BLOCKED, stat.state == 'D'),
        (flag::IGNORES_HANGUP, stat.sigignore & 1 != 0),
        (flag::BLOCKS_SIGCHLD, stat.blocked & SIGCHLD_BIT != 0),
        (flag::HANDLES_SIGCHLD, stat.sigcatch & SIGCHLD_BIT != 0),
        (flag::GROUP_LEADER, stat.pgrp == stat.pid),
        (flag::GROUP_IS_SESSION, stat.pgrp == stat.session),
        (flag::ONLY_FORKED, stat.flags & PF_FORKNOEXEC != 0),
        (flag::WORKS_IN_ROOT_FOLDER, may_work_in_root_folder(pid)),
    ];
    let mut sighting = Sighting {
        header: Header { kind: 0, value: stat.exit_code.unwrap_or(0) as u32, time: clock::now().0 },
        threads: stat.num_threads as u32,
        session: numbers("NSsid:").pop().unwrap_or(0),
        pid_namespace: fs::metadata(format!("/proc/{pid}/ns/pid")).map_or(0, |it| it.ino() as u32),
        uid: numbers("Uid:").first().copied().unwrap_or(0),
        ..Sighting::default()
    };
    let task = &mut sighting.task;
    task.key = key(&stat);
    task.pid = pid;
    task.ns_pid = *own_numbers.last().unwrap_or(&pid);
    task.level = own_numbers.len().saturating_sub(1) as u16;
    task.flags = flags.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).sum();
    fill(&mut task.comm, fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?);
    if is_named_after_file(pid, until_nul(&task.comm)) {
        task.flags |= flag::NAMED_AFTER_FILE;
    }
    let tracer = numbers("TracerPid:").pop().unwrap_or(0);
    let max_tasks = (sighting.uid != 0 && !is_zombie).then(|| max_tasks(pid)).flatten();
    let (parent, group) = (stat.ppid as u32, stat.pgrp as u32);
    Some(Row { sighting, parent, tracer, group, max_tasks, paths: paths_of(pid) })
}

/// Another user's executable cannot be read, which leaves as little to go by as a zombie has.
fn is_named_after_file(pid: u32, comm: &[u8]) -> bool {
    match fs::read_link(format!("/proc/{pid}/exe")) {
        Ok(path) => path.file_name().is_some_and(|file| file.as_encoded_bytes().starts_with(comm)),
        Err(_) => is_plain_word(comm),
    }
}

fn max_tasks(pid: u32) -> Option<u64> {
    let limits = text(pid, "limits")?;
    let line = limits.lines().find_map(|line| line.strip_prefix("Max processes"))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Another user's folders cannot be read.
fn may_work_in_root_folder(pid: u32) -> bool {
    let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).ok();
    link("cwd") == link("root")
}

fn is_admin(status: &str) -> bool {
    let digits = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let bits = digits.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    CapabilitySet::from_bits_retain(bits.unwrap_or(0)).contains(CapabilitySet::SYS_ADMIN)
}

fn is_in_hosts_user_namespace(pid: u32) -> bool {
    text(pid, "uid_map").is_some_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

/// Cut as the kernel programs cut them.
fn paths_of(pid: u32) -> [Option<String>; 2] {
    let mut paths = [None, None];
    let lines = fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    // Escaped, since a lossy decoding would name another cgroup.
    for line in lines.split(|&byte| byte == b'\n').map(printable) {
        if let Some((hierarchy, path)) = hierarchy_of(&line).zip(line.splitn(3, ':').nth(2)) {
            let path = path.trim_end_matches(" (deleted)");
            paths[hierarchy] = Some(match path.match_indices('/').nth(MAX_CGROUP_DEPTH - 2) {
                Some((at, _)) => format!("{}/{DEEPER_CGROUPS}", &path[..at]),
                None => path.to_owned(),
            });
        }
    }
    paths
}

/// Stands in for the kernel's id, which only a visible directory would give away.
fn id_of(path: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(path.trim_end_matches('/')) | 1
}

fn components(hierarchy: usize, path: &str) -> impl Iterator<Item = Cgroup> {
    let own = Some(path.trim_end_matches('/'));
    let ancestors = std::iter::successors(own, |path| Some(path.rsplit_once('/')?.0));
    ancestors.take(MAX_CGROUP_DEPTH).map(move |path| {
        let (parent, name) = path.rsplit_once('/').map_or((0, ""), |(up, name)| (id_of(up), name));
        let header = Header { value: hierarchy as u32, ..Header::default() };
        let mut cgroup = Cgroup { header, id: id_of(path), parent, name: [0; 256] };
        fill(&mut cgroup.name, &raw(name));
        cgroup
    })
}

fn fill(buffer: &mut [u8], text: &[u8]) {
    let length = text.len().min(buffer.len() - 1);
    buffer[..length].copy_from_slice(&text[..length]);
}

/// The pipes, sockets, stdout and stderr of the processes whose descriptors this user may list.
pub fn descriptors(deadline: Moment, each: &mut dyn FnMut(Descriptor)) -> Result<()> {
    for pid in pids()? {
        let Some(holder) = stat(pid).as_ref().map(key) else { continue };
        let mut is_shown = false;
        for entry in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
            ensure!(clock::now() <= deadline, TOO_SLOW);
            let Ok(target) = fs::read_link(entry.path()) else { continue };
            is_shown = true;
            if let Some(found) = descriptor(holder, &entry, &target.to_string_lossy()) {
                each(found);
            }
        }
        if !is_shown {
            each(Descriptor { holder, class: class::UNKNOWN, ..Descriptor::default() });
        }
    }
    Ok(())
}

fn descriptor(holder: Key, entry: &fs::DirEntry, target: &str) -> Option<Descriptor> {
    let number = entry.file_name().to_str()?.parse().ok()?;
    let (is_pipe, is_output) = (target.starts_with("pipe:"), matches!(number, 1 | 2));
    let header = Header { value: number, ..Header::default() };
    if target.starts_with("socket:") && !is_output {
        return Some(Descriptor { header, holder, class: class::UNKNOWN, ..Descriptor::default() });
    }
    if !is_pipe && !is_output {
        return None;
    }
    let file = fs::metadata(entry.path()).ok()?;
    let class = match entry.metadata().ok()?.permissions().mode() & 0o200 {
        0 if is_pipe => class::PIPE_READ,
        _ if is_pipe => class::PIPE_WRITE,
        _ if file.is_file() => class::FILE,
        _ if file.file_type().is_char_device() && file.rdev() == 0x103 => class::NOWHERE,
        _ => class::OTHER,
    };
    Some(Descriptor { header, holder, inode: file.ino(), class, ..Descriptor::default() })
}
