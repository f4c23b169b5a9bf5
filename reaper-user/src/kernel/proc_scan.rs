//! Snapshots from `/proc`, in the same records as the kernel programs', for a user who may not
//! load those. It has no exec counts, no subreaper flags and no peers of sockets.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};

use anyhow::{Context, Result, bail};
use procfs::FromRead;
use procfs::process::Stat;
use reaper_common::record::{
    Cgroup, Change, Descriptor, Header, Key, MAX_CGROUP_DEPTH, PIDS_V1, Sighting, class, flag,
};

use super::mounts::hierarchy_of;
use super::{MAX_DESCRIPTORS, Mounts, Record, Scope, Viewpoint};
use crate::clock::Moment;
use crate::text::{printable, raw};

const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;

pub struct ProcScan {
    scope: Option<(usize, String)>,
}

struct Row {
    sighting: Sighting,
    parent: u32,
    tracer: u32,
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
            mounts.list.iter().filter_map(|at| Some((id_of(at.root.as_ref()?), at.clone())));
        let viewpoint = Viewpoint {
            own: stat(std::process::id()).map(|stat| key(&stat)).context("/proc is not mounted")?,
            cgroup_roots: [id_of(""); 2],
            cgroups: Vec::new(),
            directories: located.collect(),
            scope: scope.as_ref().map(|(hierarchy, path)| (*hierarchy, id_of(path))),
        };
        Ok((Self { scope }, viewpoint))
    }

    pub fn snapshot(&self, mut each: impl FnMut(Record<'_>)) -> Result<()> {
        let rows: HashMap<_, _> = pids()?.filter_map(|pid| Some((pid, row(pid)?))).collect();
        let key_of = |pid| rows.get(&pid).map_or(Key::default(), |row: &Row| row.sighting.task.key);
        let mut announced = std::collections::HashSet::new();
        for row in rows.values() {
            let mut sighting = row.sighting;
            (sighting.task.parent, sighting.tracer) = (key_of(row.parent), key_of(row.tracer));
            let mut paths = row.paths.each_ref();
            // A zombie's v1 path reads as the root. Its parent's is the best guess.
            if sighting.task.flags & (flag::ZOMBIE | flag::EXITING) != 0 {
                paths[PIDS_V1] = rows.get(&row.parent).map_or(&None, |row| &row.paths[PIDS_V1]);
            }
            if !self.covers(paths) {
                each(Record::Outsider(Change { header: sighting.header, task: sighting.task }));
                continue;
            }
            for (hierarchy, path) in paths.iter().enumerate() {
                let Some(path) = path else { continue };
                sighting.task.cgroups[hierarchy] = id_of(path);
                if announced.insert((hierarchy, path)) {
                    components(hierarchy, path).for_each(|cgroup| each(Record::Cgroup(cgroup)));
                }
            }
            each(Record::Sighting(sighting));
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
    Key { started: Moment::from_ticks(stat.starttime).0, tgid: stat.pid as u64 }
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
    let flags = [
        (flag::SESSION_LEADER, stat.session == stat.pid),
        (flag::TERMINAL, stat.tty_nr != 0),
        (flag::ZOMBIE, is_zombie),
        (flag::EXITING, stat.flags & PF_EXITING != 0 && stat.state != 'Z'),
        (flag::STOPPED, matches!(stat.state, 'T' | 't')),
        (flag::BLOCKED, stat.state == 'D'),
        (flag::IGNORES_HANGUP, stat.sigignore & 1 != 0),
    ];
    let mut sighting = Sighting {
        header: Header {
            kind: 0,
            value: stat.exit_code.unwrap_or(0) as u32,
            time: Moment::now().0,
        },
        threads: stat.num_threads as u32,
        session: numbers("NSsid:").pop().unwrap_or(0),
        pid_namespace: fs::metadata(format!("/proc/{pid}/ns/pid")).map_or(0, |found| found.ino()),
        ..Sighting::default()
    };
    let task = &mut sighting.task;
    (task.key, task.pid, task.ns_pid) = (key(&stat), pid, *own_numbers.last().unwrap_or(&pid));
    task.level = own_numbers.len().saturating_sub(1) as u32;
    task.flags = flags.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).sum();
    fill(&mut task.comm, fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?);
    let mut paths = [None, None];
    let lines = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    // Escaped, since a lossy decoding would name another cgroup.
    for line in lines.split(|&byte| byte == b'\n').map(printable) {
        if let Some((hierarchy, path)) = hierarchy_of(&line).zip(line.splitn(3, ':').nth(2)) {
            paths[hierarchy] = Some(path.trim_end_matches(" (deleted)").to_owned());
        }
    }
    let tracer = numbers("TracerPid:").pop().unwrap_or(0);
    Some(Row { sighting, parent: stat.ppid as u32, tracer, paths })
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

/// The pipes, stdout and stderr of the processes whose descriptors this user may list.
pub fn descriptors() -> Result<Vec<Descriptor>> {
    let of_process = |pid| {
        let holder = key(&stat(pid)?);
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        Some(entries.filter_map(move |entry| descriptor(holder, &entry)))
    };
    let found: Vec<_> = pids()?.filter_map(of_process).flatten().take(MAX_DESCRIPTORS).collect();
    anyhow::ensure!(found.len() < MAX_DESCRIPTORS, "more than {MAX_DESCRIPTORS} are open");
    Ok(found)
}

fn descriptor(holder: Key, entry: &fs::DirEntry) -> Option<Descriptor> {
    let number = entry.file_name().to_str()?.parse().ok()?;
    let target = fs::read_link(entry.path()).ok()?;
    let is_pipe = target.to_str().is_some_and(|target| target.starts_with("pipe:"));
    if !is_pipe && !matches!(number, 1 | 2) {
        return None;
    }
    let file = fs::metadata(entry.path()).ok()?;
    let class = match entry.metadata().ok()?.permissions().mode() & 0o200 {
        0 if is_pipe => class::PIPE_READ,
        _ if is_pipe => class::PIPE_WRITE,
        _ if file.is_file() || (file.file_type().is_char_device() && file.rdev() == 0x103) => {
            class::FILE
        }
        _ => class::OTHER,
    };
    let header = Header { value: number, ..Header::default() };
    Some(Descriptor { header, holder, inode: file.ino(), class, ..Descriptor::default() })
}
