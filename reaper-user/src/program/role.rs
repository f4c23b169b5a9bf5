//! Programs that reaper knows by name. A name can be forged, so a role only ever spares a
//! process or picks the advice.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A container runtime or shim.
    Runtime,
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
            "systemd" | "init" | "openrc-init" | "runit" | "runsvdir" | "s6-svscan" => {
                Self::ServiceManager
            }
            "tini" | "tini-static" | "docker-init" | "podman-init" | "dumb-init" | "catatonit"
            | "pause" | "reaper" => Self::Init,
            "sshd" | "sshd-session" | "dropbear" | "login" | "su" | "sudo" | "cron" | "crond"
            | "atd" | "screen" | "tmux" | "tmux: server" | "mosh-server" | "gnome-shell"
            | "gnome-terminal-" | "plasmashell" | "konsole" => Self::Login,
            _ if ["containerd-shim", "runc:["].iter().any(|start| name.starts_with(start)) => {
                Self::Runtime
            }
            _ => Self::Application,
        }
    }
}
