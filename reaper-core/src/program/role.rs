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
            | "atd" | "screen" | "tmux" | "mosh-server" | "gnome-shell" | "plasmashell"
            | "konsole" => Self::Login,
            _ => family(name).map_or(Self::Application, |&(_, role)| role),
        }
    }

    /// The start that gives this name its role, if the rest can be anything.
    pub(super) fn family_of(name: &str) -> Option<&'static str> {
        family(name).map(|&(start, _)| start)
    }

    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Runtime | Self::RuntimeHelper)
    }

    /// Whether it is made to collect what it adopts, and to think nothing of how that ended.
    pub fn is_known_adopter(self) -> bool {
        matches!(self, Self::Runtime | Self::ServiceManager | Self::Init)
    }
}

fn family(name: &str) -> Option<&'static (&'static str, Role)> {
    const FAMILIES: [(&str, Role); 6] = [
        ("containerd-shim", Role::Runtime),
        // Runtimes run a copy of themselves from memory.
        ("memfd:", Role::RuntimeHelper),
        ("buildah", Role::RuntimeHelper),
        ("rootlesskit", Role::RuntimeHelper),
        ("rootlessport", Role::RuntimeHelper),
        ("gnome-terminal-", Role::Login),
    ];
    FAMILIES.iter().find(|(start, _)| name.starts_with(start))
}
