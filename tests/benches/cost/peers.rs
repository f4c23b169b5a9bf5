//! The tools that are measured. A peer's output goes to `/dev/null`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use reaper_tests::{Cgroup, Daemon, Hierarchies, Lab, Storm, wait_until};
use rustix::process::{Signal, set_parent_process_death_signal};

use reaper_tests::usage;

const BPFTRACE: &str = r#"
    tracepoint:sched:sched_process_fork { printf("fork %d %d\n", args->parent_pid, args->child_pid); }
    tracepoint:sched:sched_process_exit { printf("exit %d\n", args->pid); }
    tracepoint:sched:sched_process_free { printf("free %d\n", args->pid); }"#;
const WITH_TRACEFS: &str =
    r#"cd /sys/kernel/tracing; [ -e events ] || mount -t tracefs none "$PWD"; exec "$@""#;

/// Something that is told of each process. Dropping it ends it.
pub enum Tracer {
    Reaper(Daemon),
    Peer(Peer),
    Empty { _programs: Vec<OwnedFd> },
}

pub struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Tracer {
    /// Returns once it reports the storm's processes.
    pub fn start(name: &str, lab: &Lab, storm: &mut Storm) -> Self {
        let arguments: &[&str] = match name {
            "reaper" => return Self::Reaper(lab.daemon_with(&[])),
            "empty programs" => return Self::Empty { _programs: crate::empty::attach() },
            "bpftrace" => &["-e", BPFTRACE],
            "forkstat" => &["-c", "-e", "fork,exec,exit"],
            _ => &[],
        };
        let mut command =
            lab.command(&["unshare", "--mount", "sh", "-c", WITH_TRACEFS, "sh", name]);
        command.args(arguments).stdout(Stdio::null());
        // SAFETY: the hook only makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut peer = Peer(command.spawn().unwrap());
        wait_until(name, || {
            let has_ended = peer.0.try_wait().unwrap().is_some();
            assert!(!has_ended, "{name} ended:\n{}", lab.scratch.read("workloads.log"));
            let before = usage::bytes_written(peer.0.id());
            storm.run("fork 1000");
            usage::bytes_written(peer.0.id()) > before + 8192
        });
        Self::Peer(peer)
    }

    /// Seconds of CPU: its process's, and its eBPF programs'.
    pub fn used(&self) -> [f64; 2] {
        let pid = match self {
            Self::Reaper(daemon) => daemon.process.id(),
            Self::Peer(peer) => peer.0.id(),
            Self::Empty { .. } => return [0.0, usage::programs_cpu(std::process::id())],
        };
        [usage::cpu(pid), usage::programs_cpu(pid)]
    }
}

/// process-exporter, inside the storm's namespaces, so that it sees the processes that reaper does.
pub struct Exporter {
    process: Peer,
    _cgroup: Cgroup,
}

impl Exporter {
    const ADDRESS: &str = "127.0.0.1:9256";

    pub fn start(lab: &Lab, storm: &Storm) -> Self {
        let groups = "process_names:\n  - name: '{{.Comm}}'\n    cmdline: ['.+']\n";
        let mut command = lab.command(&["prometheus-process-exporter"]);
        command.arg("-config.path").arg(lab.scratch.write("exporter.yaml", groups));
        command.args(["-web.listen-address", Self::ADDRESS]);
        let cgroup = Cgroup::new(Hierarchies::All, 200).unwrap();
        let process = Peer(storm.workload.container.enter(&cgroup, command).unwrap());
        let exporter = Self { process, _cgroup: cgroup };
        wait_until("process-exporter", || exporter.scrape().is_ok());
        exporter
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn scrape(&self) -> std::io::Result<String> {
        let network = File::open(format!("/proc/{}/ns/net", self.pid()))?;
        let connect = move || {
            rustix::thread::move_into_link_name_space(network.as_fd(), None)?;
            TcpStream::connect(Self::ADDRESS)
        };
        let (mut stream, mut answer) =
            (std::thread::spawn(connect).join().unwrap()?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    }
}
