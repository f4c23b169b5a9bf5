//! An empty machine within this one: its own cgroups, PIDs, mounts and network, with no route
//! out. That is tidiness, not security: a privileged pod can still reach the real machine.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use reaper_sandbox::{Cgroup, Container, Hierarchies};
use tempfile::TempDir;

use super::wait::{catch_interrupts, wait_for};
use crate::shell::{self, Run};

/// The first node's.
pub const ADDRESS: &str = "10.88.0.1";
pub const SUBNET: &str = "10.88.0.0/24";
const MAX_TASKS: u32 = 4096;
/// `init.sh` gives the node its own of these.
const HIDDEN: [&str; 3] = ["/opt", "/run", "/var"];

/// Dropping it ends every process, and removes every mount, cgroup and file but the logs.
pub struct Node {
    // Fields drop in this order, which is the only one that works.
    container: Container,
    services: Cgroup,
    cgroup: Cgroup,
    scratch: TempDir,
    logs: PathBuf,
    search_path: OsString,
    /// 1 or 2, as in its name and its address.
    pub number: u8,
}

impl Node {
    /// Runs `scenario` on a new node, and tears that down whatever happens. `name` is that of
    /// its log folder. Programs are found in `folders`, then on the machine.
    pub fn with(
        name: &str,
        folders: &[PathBuf],
        scenario: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        Self::start(name, folders, 1)?.host(scenario)
    }

    /// The same with a second node, on this one's network.
    pub fn with_neighbour(&self, scenario: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let folders: Vec<_> = std::env::split_paths(&self.search_path).collect();
        let logs = self.logs.join("node2").display().to_string();
        Self::start(&logs, &folders, 2)?.host(|second| {
            // From the first node's network, but with the machine's PIDs.
            let mut ip = shell::command("nsenter");
            ip.arg(format!("--target={}", self.container.pid())).arg("--net");
            ip.args([
                "ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns",
            ]);
            ip.arg(second.container.pid().to_string()).run()?;
            for node in [self, second] {
                node.run("ip", &["link", "set", "cable", "master", "pods", "up"])?;
            }
            scenario(second)
        })
    }

    fn host(self, scenario: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        scenario(&self).context(format!("logs are in {}", self.logs.display())).and(self.stop())
    }

    fn start(name: &str, folders: &[PathBuf], number: u8) -> Result<Self> {
        ensure!(shell::is_root(), "the test node needs root; try `sudo -E env PATH=\"$PATH\" ...`");
        catch_interrupts()?;
        let scratch = tempfile::Builder::new().prefix("reaper-node-").tempdir()?;
        let logs = shell::target_directory().join("e2e").join(name);
        for needed in [shell::root(), &shell::cache(), scratch.path(), &logs] {
            let is_hidden = HIDDEN.iter().any(|hidden| needed.starts_with(hidden));
            ensure!(
                !is_hidden,
                "move {} out of {HIDDEN:?}, which the node hides",
                needed.display()
            );
        }
        if logs.exists() {
            fs::remove_dir_all(&logs)?;
        }
        fs::create_dir_all(&logs)?;
        let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        let search_path = std::env::join_paths(folders.iter().chain(&system))?;

        let cgroup = Cgroup::new(Hierarchies::WithControllers, MAX_TASKS)?;
        let mut init = shell::command("unshare");
        init.env_clear().env("PATH", &search_path);
        init.args(["--cgroup", "--ipc", "--uts", "bash", "xtask/src/cluster/init.sh"]);
        init.arg(scratch.path()).arg(number.to_string());
        log_to(&mut init, &logs.join("init.log"))?;
        let mut container = Container::start(&cgroup, init)?;
        let is_ready = wait_for("the node's init", || match container.init.try_wait()? {
            Some(_) => Ok(false),
            None => Ok(fs::metadata(scratch.path().join("ready"))?.is_file()),
        })?;
        ensure!(is_ready, "the node did not start: {}", fs::read_to_string(logs.join("init.log"))?);
        let services = cgroup.child("services")?;
        Ok(Self { container, services, cgroup, scratch, logs, search_path, number })
    }

    /// A command that runs on the node, at the top of the checkout, in a bare environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = shell::command("nsenter");
        command.env_clear().env("PATH", &self.search_path).env("HOME", self.scratch.path());
        command.arg(format!("--target={}", self.container.pid()));
        command.args(["--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts"]);
        command.arg(format!("--wdns={}", shell::root().display())).arg(program);
        self.services.adopt(&mut command)?;
        Ok(command)
    }

    /// Runs a program to its end and gives its stdout, trimmed. An error has its stderr too.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = self.command(program)?.args(arguments).output()?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        let (status, words) = (output.status, arguments.join(" "));
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        ensure!(status.success(), "`{program} {words}`: {status}: {stderr} {stdout}");
        Ok(stdout)
    }

    /// Starts a program that runs until the node ends, with a log named after it.
    pub fn serve(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = self.command("setsid")?;
        command.args(["--fork", program]).args(arguments);
        log_to(&mut command, &self.logs.join(format!("{program}.log")))?;
        command.run()
    }

    /// A path that is the same on the node and off it.
    pub fn scratch(&self, name: &str) -> String {
        self.scratch.path().join(name).display().to_string()
    }

    /// Writes a scratch file and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.scratch(name);
        Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, content).with_context(|| format!("cannot write {path}"))?;
        Ok(path)
    }

    /// The directory for `reaper --cgroup` in a pod with `hostPID`: all the node, and no more.
    pub fn whole_cgroup(&self) -> Result<String> {
        let below_mounts = self.cgroup.directory().strip_prefix("/sys/fs/cgroup")?;
        let hierarchy = ["unified", "pids"].into_iter().find(|name| below_mounts.starts_with(name));
        Ok(format!("/proc/1/root/sys/fs/cgroup/{}", hierarchy.unwrap_or_default()))
    }

    /// A file of the pids controller, with the node's PIDs. `cgroup` is as `/proc` spells it there.
    pub fn pids_file(&self, cgroup: &str, file: &str) -> Result<String> {
        let is_v1 = self.cgroup.pids_directory().starts_with("/sys/fs/cgroup/pids");
        let hierarchy = if is_v1 { "/pids" } else { "" };
        self.run("cat", &[&format!("/sys/fs/cgroup{hierarchy}{cgroup}/{file}")])
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }

    /// Drops the node, and fails if anything of it is left.
    fn stop(self) -> Result<()> {
        let init = PathBuf::from(format!("/proc/{}/ns/pid", self.container.pid()));
        let namespace = fs::read_link(&init)?;
        let folders = [self.cgroup.directory(), self.cgroup.pids_directory(), self.scratch.path()];
        let folders = folders.map(Path::to_owned);
        drop(self);
        // PID 1 is the last of its namespace to go, and the mounts go with it.
        ensure!(
            fs::read_link(init).ok() != Some(namespace),
            "the node's processes are still there"
        );
        for folder in folders {
            ensure!(!folder.exists(), "{} was left behind", folder.display());
        }
        Ok(())
    }
}

fn log_to(command: &mut Command, path: &Path) -> Result<()> {
    let log = File::create(path)?;
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    Ok(())
}
