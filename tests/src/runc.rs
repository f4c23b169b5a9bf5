//! A real runc container, made of the host's own programs, below a test's cgroup.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::{Cgroup, ProcessRow, Scratch, wait_for, wait_until};

const SYSTEM_FOLDERS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"];
const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Sees the system's folders read-only, and the scratch folder at its usual path.
/// Dropping it deletes the container.
pub struct Runc<'a> {
    cgroup: &'a Cgroup,
    name: String,
    bundle: PathBuf,
    /// `runc run` stays as PID 1's parent, as a shim would.
    runtime: Option<Child>,
    pid: u32,
}

impl<'a> Runc<'a> {
    /// Returns once PID 1 runs `command`. `seccomp` is the `linux.seccomp` of an OCI configuration.
    pub fn start(
        cgroup: &'a Cgroup,
        scratch: &'a Scratch,
        command: &[&str],
        seccomp: Option<Value>,
    ) -> Self {
        let bundle = tempfile::Builder::new().prefix("runc-").tempdir_in(scratch.path());
        let bundle = bundle.unwrap().keep();
        let name = format!("reaper-{}", bundle.file_name().unwrap().display());
        // On v1 runc takes a relative path from its own cgroup, in each hierarchy.
        let path = if is_v2(cgroup) { format!("{}/{name}", cgroup.path()) } else { name.clone() };
        let configuration = configuration(scratch.path(), &path, command, seccomp);
        fs::write(bundle.join("config.json"), configuration.to_string()).unwrap();
        fs::create_dir(bundle.join("rootfs")).unwrap();

        let mut container = Self { cgroup, name, bundle, runtime: None, pid: 0 };
        let mut run = container.runc();
        run.args(["run", "--no-new-keyring", "--pid-file", "pid", &container.name]);
        let runtime = container.runtime.insert(run.stdout(Stdio::null()).spawn().unwrap());
        let pid = wait_for("runc to start the container", || {
            assert_eq!(runtime.try_wait().unwrap(), None, "runc ended");
            fs::read_to_string(container.bundle.join("pid")).ok()?.trim().parse().ok()
        });
        wait_until("the container's command to start", || {
            !ProcessRow::read(pid).expect("the container ended").comm.starts_with("runc:")
        });
        container.pid = pid;
        container
    }

    /// PID 1's number outside the container.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// `runc exec`, ready to be run. It exits with the command's status.
    pub fn exec(&self, command: &[&str]) -> Command {
        let mut exec = self.runc();
        exec.args(["exec", &self.name]).args(command);
        exec
    }

    /// `runc kill`, as a shim runs it.
    #[track_caller]
    pub fn kill(&self, signal: &str) {
        assert!(self.runc().args(["kill", &self.name, signal]).status().unwrap().success());
    }

    fn runc(&self) -> Command {
        let mut runc = self.runc_outside();
        // A v2 cgroup that hands controllers down cannot hold processes itself.
        if !is_v2(self.cgroup) {
            self.cgroup.adopt(&mut runc).unwrap();
        }
        runc
    }

    fn runc_outside(&self) -> Command {
        let mut runc = Command::new("runc");
        runc.current_dir(&self.bundle).stdin(Stdio::null());
        runc.arg("--root").arg(self.bundle.join("state"));
        runc
    }
}

impl Drop for Runc<'_> {
    fn drop(&mut self) {
        // From outside, since the cgroup may be too full to start runc.
        let _ = self.runc_outside().args(["delete", "--force", &self.name]).output();
        if let Some(runtime) = &mut self.runtime {
            let _ = runtime.kill();
            let _ = runtime.wait();
        }
    }
}

fn is_v2(cgroup: &Cgroup) -> bool {
    cgroup.pids_directory().join("cgroup.controllers").exists()
}

fn configuration(scratch: &Path, cgroup: &str, command: &[&str], seccomp: Option<Value>) -> Value {
    let bind = |path: &Path, access| json!({"destination": path, "source": path, "type": "bind", "options": ["bind", access]});
    let mut mounts = vec![
        json!({"destination": "/proc", "source": "proc", "type": "proc"}),
        json!({"destination": "/dev", "source": "tmpfs", "type": "tmpfs"}),
        bind(scratch, "rw"),
    ];
    let system = SYSTEM_FOLDERS.iter().map(Path::new).filter(|folder| folder.exists());
    mounts.extend(system.map(|folder| bind(folder, "ro")));
    let namespaces = ["pid", "mount", "network", "ipc", "uts"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "mounts": mounts,
        "process": {
            "args": command,
            "cwd": scratch,
            "env": [PATH],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {},
            "noNewPrivileges": true,
        },
        "linux": {"cgroupsPath": cgroup, "namespaces": namespaces, "seccomp": seccomp},
    })
}
