//! Leaks to find and to act on.

use crate::{Lab, ProcessHandle, Workload, container_id};

/// Leaves one zombie to PID 1.
pub const LEAK_A_ZOMBIE: &str = "sh -c 'sleep 0.1 &'";
/// Leaves a `sleep` whose parent has failed.
pub const ABANDON_A_SLEEP: &str = "sh -c 'sleep 9000 & exit 1'";
/// Leaves a `sleep` whose parent was killed.
pub const ABANDON_BY_SIGKILL: &str = "sh -c 'sleep 1000 & kill -9 $$'";

const OWNER: &str = r#"sh -c "$1" & wait"#;
/// Each is `sleep` under another name.
const PROGRAMS: &str = "canary containerd-shim helper innocent jail keeper visitor worker";

/// An abandoned tree.
pub struct Leak {
    pub root: ProcessHandle,
    pub workload: Workload,
}

impl Lab {
    /// Installs `owner.sh` and the programs that it can leak, and shortens `term_grace`.
    pub fn with_leaks(self) -> Self {
        self.scratch.write("owner.sh", OWNER);
        PROGRAMS.split(' ').for_each(|name| self.alias("/bin/sleep", name));
        self.configure(super::policy::SHORT_TERM_GRACE);
        self
    }

    /// Makes `./name` run `program`.
    pub fn alias(&self, program: &str, name: &str) {
        std::os::unix::fs::symlink(program, self.scratch.join(name)).unwrap();
    }

    /// A container in which `owner.sh` runs `job`, under tini.
    pub fn under_owner(&self, job: &str) -> Workload {
        self.under_owner_in(&container_id(), job)
    }

    pub fn under_owner_in(&self, cgroup: &str, job: &str) -> Workload {
        let script = r#"sh owner.sh "$0"; exec sleep infinity"#;
        self.workload(cgroup, &["tini", "--", "sh", "-c", script, job])
    }

    /// A container with one abandoned process of this name.
    #[track_caller]
    pub fn leak(&self, name: &str) -> Leak {
        abandon(self.under_owner(&format!("exec ./{name} 600")), name)
    }
}

/// Waits for the root to run, and kills its owner.
#[track_caller]
pub fn abandon(workload: Workload, root: &str) -> Leak {
    let root = workload.find(root);
    workload.find("owner.sh").kill();
    Leak { root, workload }
}
