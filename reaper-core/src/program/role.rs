//! Programs that reaper knows by name. A name can be forged, so by itself a role only ever spares
//! a process or picks the advice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A container runtime or shim.
    Runtime,
    /// Runs containers or jobs, or keeps up their network or files. It is spared as a runtime is,
    /// but is not known to collect what it adopts.
    RuntimeHelper,
    ServiceManager,
    /// Made to be PID 1, and collects whatever it adopts.
    Init,
    /// Starts people's sessions and jobs, and does not own what those leave behind.
    Login,
    Application,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let starts_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        match name {
            "containerd" | "conmon" | "conmonrs" | "crio" | "crun" | "dockerd" | "k3s"
            | "k3s-agent" | "k3s-server" | "kubelet" | "lxc-start" | "podman" | "runc"
            | "runsc" | "systemd-nspawn" | "youki" | "cri-dockerd" | "buildkitd" => Self::Runtime,
            "nomad" | "k0s" | "rke2" | "kubelite" | "lxd" | "lxcfs" | "incusd" | "slurmd"
            | "slurmstepd" | "sysbox-runc" | "sysbox-fs" | "sysbox-mgr" | "nerdctl" | "pasta"
            | "pasta.avx2" | "passt" | "passt.avx2" | "slirp4netns" | "fuse-overlayfs"
            | "aardvark-dns" | "netavark" | "docker-proxy" => Self::RuntimeHelper,
            // OpenShift's pause.
            "pod" => Self::RuntimeHelper,
            "systemd" | "init" | "openrc-init" | "runit" | "runsvdir" | "s6-svscan" => {
                Self::ServiceManager
            }
            "tini" | "tini-static" | "docker-init" | "podman-init" | "dumb-init" | "catatonit"
            | "pause" | "reaper" => Self::Init,
            "sshd" | "sshd-session" | "dropbear" | "login" | "su" | "sudo" | "cron" | "crond"
            | "atd" | "screen" | "tmux" | "tmux: server" | "mosh-server" | "gnome-shell"
            | "gnome-terminal-" | "plasmashell" | "konsole" => Self::Login,
            _ if starts_with(&["containerd-shim", "runc:["]) => Self::Runtime,
            // Runtimes run a copy of themselves from memory.
            _ if starts_with(&["memfd:", "buildah", "rootlesskit", "rootlessport"]) => {
                Self::RuntimeHelper
            }
            _ => Self::Application,
        }
    }

    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Runtime | Self::RuntimeHelper)
    }

    /// Whether it is made to collect what it adopts, and to think nothing of how that ended.
    pub fn is_known_adopter(self) -> bool {
        matches!(self, Self::Runtime | Self::ServiceManager | Self::Init)
    }
}
