//! Loads and attaches the kernel programs, and runs the iterators.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{MapData, PerCpuArray};
use aya::programs::{BtfTracePoint, Iter, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use reaper_common::blank::Setting;
use reaper_common::layout::Fact;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::blanks::Blanks;
use super::hooks::Hooks;
use super::iterator::read_all;
use super::lookup::program;
use super::ring::{Ring, ring_bytes};
use super::skips::{Reporters, STAND_INS};
use super::{Layout, Mounts, Pass, Record, Scope, TOO_SLOW, Viewpoint};
use crate::host::clock;
use reaper_core::diagnose::{Skips, Watchlist};
use reaper_core::time::Moment;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("programs.o");

/// Each program is named after its tracepoint. Ends come first, so no birth is seen without one.
const TRACEPOINTS: [&str; 6] = [
    "sched_process_free",
    "signal_generate",
    "sched_process_exit",
    "cgroup_attach_task",
    "sched_process_exec",
    "sched_process_fork",
];
const ITERATORS: [(&str, &str); 3] =
    [("locate", "task"), ("descriptors", "task_file"), ("activity", "task")];

/// This process may not load eBPF programs.
#[derive(Debug)]
pub struct NoPrivilege;

impl std::fmt::Display for NoPrivilege {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            "no privilege to load eBPF programs. Run as root (sudo), or with CAP_BPF and \
             CAP_PERFMON; in a container, make it privileged, outside any user namespace",
        )
    }
}

impl std::error::Error for NoPrivilege {}

pub struct Programs {
    ebpf: Ebpf,
    /// For each of [`TRACEPOINTS`], the programs that were loaded.
    loaded: Vec<Reporters>,
    /// The one for snapshots.
    snapshot: String,
    pub ring: Ring,
    hooks: Hooks,
    lost: PerCpuArray<MapData, u64>,
    rescued: PerCpuArray<MapData, u64>,
}

impl Programs {
    /// From here on every event is recorded.
    pub fn attach(mounts: &Mounts, scope: Option<&Scope>) -> Result<(Self, Viewpoint)> {
        require_release()?;
        require_privilege()?;
        let layout = Layout::of_running_kernel()?;
        raise_locked_memory_limit();
        let mut programs = Self::load(&layout, mounts, scope).map_err(explain)?;
        let mut viewpoint = programs.locate()?;
        for (name, loaded) in TRACEPOINTS.into_iter().zip(&programs.loaded) {
            attach(&mut programs.ebpf, name, loaded)
                .with_context(|| format!("cannot attach to {name}"))?;
        }
        let mounts = mounts.list.iter().chain(scope.map(|scope| &scope.0));
        viewpoint.directories = mounts.map(|mount| mount.as_directory(mount.inode)).collect();
        viewpoint.scope = scope.map(|Scope(mount)| (mount.hierarchy, mount.inode));
        viewpoint.scope_path = scope.and_then(Scope::path);
        Ok((programs, viewpoint))
    }

    fn load(layout: &Layout, mounts: &Mounts, scope: Option<&Scope>) -> Result<Self> {
        let (hierarchy, id) = scope.map_or((0, 0), |Scope(at)| (at.hierarchy as u64, at.inode));
        let ring_bytes = ring_bytes();
        let object = Blanks::new(layout)
            .with(Setting::ScopeId, id)
            .with(Setting::ScopeHierarchy, hierarchy)
            .with(Setting::HasPidsV1, mounts.has_pids_v1)
            .with(Setting::IsInRootNamespace, is_in_root_namespace())
            .with(Setting::WakeAt, ring_bytes / 4)
            .fill_in(bytemuck::cast_slice(OBJECT));
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global(aya_log::LEVEL, &(log::max_level() as u8), true)
            .map_max_entries("RECORDS", ring_bytes)
            .map_max_entries("AYA_LOGS", 64 << 10)
            .load(bytemuck::cast_slice(&object))?;
        let diagnostics = EbpfLogger::init(&mut ebpf)?;
        let btf = Btf::from_sys_fs()?;
        for (name, target) in ITERATORS {
            program::<Iter>(&mut ebpf, name)?.load(target, &btf).context(name)?;
        }
        let snapshot = load_either("snapshot", |name| {
            Ok(program::<Iter>(&mut ebpf, name)?.load("task", &btf)?)
        })?;
        let loaded = TRACEPOINTS.iter().map(|name| load_reporters(&mut ebpf, name, &btf, layout));
        let loaded = loaded.collect::<Result<_>>()?;
        let hooks = Hooks::load(&mut ebpf, &btf)?;
        drop(btf);
        let mut map = |name| ebpf.take_map(name).with_context(|| format!("no map {name}"));
        let ring = Ring::new(map("RECORDS")?, ring_bytes, diagnostics)?;
        let (lost, rescued) = (map("LOST")?.try_into()?, map("RESCUED")?.try_into()?);
        Ok(Self { ebpf, loaded, snapshot, ring, hooks, lost, rescued })
    }

    fn locate(&mut self) -> Result<Viewpoint> {
        let (mut viewpoint, mut is_found) = (Viewpoint::default(), false);
        read_all(self.open_iterator("locate")?, |record| match record {
            Record::Cgroup(cgroup) => viewpoint.cgroups.push(*cgroup),
            Record::Observer(seen) => {
                is_found = seen.own.tgid != 0;
                viewpoint.cgroup_roots = seen.cgroup_roots;
            }
            _ => {}
        })?;
        ensure!(is_found, "the task iterator did not find reaper itself");
        Ok(viewpoint)
    }

    pub fn snapshot(&mut self, each: impl FnMut(&Record<'_>)) -> Result<()> {
        let name = self.snapshot.clone();
        read_all(self.open_iterator(&name)?, each).context("cannot list the processes")
    }

    pub fn pass(&mut self, iterator: &str) -> Result<Pass> {
        let file = self.open_iterator(iterator)?;
        Ok(Box::new(move |deadline, each| Ok(read_all(Until(file, deadline), each)?)))
    }

    pub fn count_traffic(&mut self, watchlist: Arc<Watchlist>) {
        self.hooks.count_traffic(&mut self.ebpf, watchlist);
    }

    pub fn rest_costly_hooks(&mut self, now: Moment) {
        self.hooks.rest_if_costly(&mut self.ebpf, now);
    }

    pub fn skips(&self) -> Skips {
        self.hooks.skips(&self.ebpf)
    }

    fn open_iterator(&mut self, name: &str) -> Result<File> {
        let iterator: &mut Iter = program(&mut self.ebpf, name)?;
        let link = iterator.attach()?;
        Ok(iterator.take_link(link)?.into_file()?)
    }

    /// Records that found the ring full, and events that no program was run for.
    pub fn lost(&mut self) -> u64 {
        let dropped = self.lost.get(&0, 0).map_or(0, |per_cpu| per_cpu.iter().sum());
        let skipped = self.loaded.iter_mut().map(|loaded| loaded.lost(&self.ebpf, &self.rescued));
        dropped + skipped.sum::<u64>()
    }
}

fn is_in_root_namespace() -> bool {
    const ROOT_PID_NAMESPACE: u64 = 0xefff_fffc;
    rustix::fs::stat("/proc/self/ns/pid").is_ok_and(|it| it.st_ino == ROOT_PID_NAMESPACE)
}

struct Until(File, Moment);

impl Read for Until {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if clock::now() > self.1 { Err(io::Error::other(TOO_SLOW)) } else { self.0.read(buffer) }
    }
}

fn load_reporters(
    ebpf: &mut Ebpf,
    tracepoint: &str,
    btf: &Btf,
    layout: &Layout,
) -> Result<Reporters> {
    let can_be_skipped = layout.has(Fact::PreemptibleTracepoints);
    let stand_ins = STAND_INS.iter().find(|stand_ins| can_be_skipped && stand_ins.of == tracepoint);
    for &name in stand_ins.iter().flat_map(|stand_ins| stand_ins.programs) {
        program::<RawTracePoint>(ebpf, name)?.load().context(name)?;
    }
    Ok(Reporters::new(load_for_tracepoint(ebpf, tracepoint, btf)?, stand_ins))
}

/// The kernel runs a tracepoint's programs in the order in which they were attached.
fn attach(ebpf: &mut Ebpf, tracepoint: &str, reporters: &Reporters) -> Result<()> {
    if reporters.first == tracepoint {
        program::<RawTracePoint>(ebpf, tracepoint)?.attach(tracepoint)?;
    } else {
        program::<BtfTracePoint>(ebpf, &reporters.first)?.attach()?;
    }
    let Some(stand_ins) = reporters.stand_ins else { return Ok(()) };
    for name in stand_ins.programs {
        program::<RawTracePoint>(ebpf, name)?.attach(stand_ins.attached_to)?;
    }
    Ok(())
}

fn load_for_tracepoint(ebpf: &mut Ebpf, tracepoint: &str, btf: &Btf) -> Result<String> {
    let has_twin = ebpf.program(&format!("typed_{tracepoint}")).is_some();
    let mut load = |name: &str| match name == tracepoint {
        true => Ok(program::<RawTracePoint>(ebpf, name)?.load()?),
        false => Ok(program::<BtfTracePoint>(ebpf, name)?.load(tracepoint, btf)?),
    };
    if has_twin {
        return load_either(tracepoint, load);
    }
    load(tracepoint).context(tracepoint.to_owned())?;
    Ok(tracepoint.into())
}

/// Prefers the program's typed twin, if the verifier takes that. Gives the name of the one loaded.
fn load_either(name: &str, mut load: impl FnMut(&str) -> Result<()>) -> Result<String> {
    let typed = format!("typed_{name}");
    let Err(error) = load(&typed) else { return Ok(typed) };
    log::info!("this kernel refuses {typed}, so a slower program does its work");
    log::debug!("{error:#}");
    load(name).context(name.to_owned())?;
    Ok(name.into())
}

pub fn require_privilege() -> Result<()> {
    let held = rustix::thread::capabilities(None)?.effective;
    let suffices = |needed| held.contains(needed);
    ensure!(
        suffices(CapabilitySet::SYS_ADMIN) || suffices(CapabilitySet::BPF | CapabilitySet::PERFMON),
        NoPrivilege
    );
    Ok(())
}

/// Gives the kernel's release, unless that is too old.
pub fn require_release() -> Result<String> {
    let release = reaper_core::text::printable(rustix::system::uname().release().to_bytes());
    let numbers: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    ensure!(
        numbers[..] >= [5, 10][..],
        "this is Linux {release}, and reaper needs 5.10 or later. `reaper status` and `reaper run` work without it"
    );
    Ok(release)
}

/// Only kernels before 5.11 charge maps to it, so a refusal is no failure.
fn raise_locked_memory_limit() {
    let mut limit = getrlimit(Resource::Memlock);
    limit.current = limit.maximum;
    let unlimited = rustix::process::Rlimit { current: None, maximum: None };
    let _ =
        setrlimit(Resource::Memlock, unlimited).or_else(|_| setrlimit(Resource::Memlock, limit));
}

/// The verifier's log runs to thousands of lines, of which the last say what is wrong.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let code =
        error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>()?.raw_os_error());
    if code == Some(libc::EPERM) {
        return NoPrivilege.into();
    }
    let text = format!("{error:#}");
    log::debug!("{text}");
    let is_statistic = |line: &&str| {
        ["verification time", "stack depth", "processed "]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines: Vec<_> = text.lines().filter(|line| !is_statistic(line)).collect();
    let lines = lines.iter().map(|line| line.trim_start_matches(": "));
    let ending = lines.clone().skip(lines.len().saturating_sub(3)).collect::<Vec<_>>().join("; ");
    anyhow!(
        "the kernel refused reaper's programs ({}): {ending}. reaper needs Linux 5.10 or later \
         with BTF, and no confidentiality lockdown; REAPER_LOG=debug shows the whole log",
        error.to_string().lines().next().unwrap_or_default()
    )
}
