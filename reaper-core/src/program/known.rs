//! Programs whose purpose decides who is blamed and what is advised. None of this allows a signal.

use super::Role;
use super::options::Interpreter;

/// A shell with no script.
pub fn is_bare_shell(name: &str) -> bool {
    Interpreter::recognise(name.as_bytes()).is_some_and(|known| known.is_shell)
}

/// It starts jobs by the clock, and does not mind whether the last has ended.
pub fn is_scheduler(name: &str) -> bool {
    matches!(name, "cron" | "crond" | "atd" | "anacron" | "fcron" | "supercronic" | "go-crond")
}

/// It starts a program again whenever that exits.
pub fn is_supervisor(name: &str) -> bool {
    const NAMES: [&str; 11] = [
        "supervisord",
        "runsv",
        "s6-supervise",
        "supervise",
        "supervise-daemo",
        "supervise-daemon",
        "circusd",
        "monit",
        "immortal",
        "forever",
        "PM2",
    ];
    NAMES.contains(&name) || Role::of(name) == Role::ServiceManager
}

/// It runs a command for a client on the network.
pub fn is_remote_login(name: &str) -> bool {
    matches!(name, "sshd" | "sshd-session" | "dropbear")
}

/// It only runs another command, or sends a signal, as it is told to.
pub fn is_utility(name: &str) -> bool {
    const NAMES: &str = "busybox chpst chronic chroot chrt daemonize env flock gosu ionice kill \
        killall nice nohup nsenter pkill prlimit run-parts runuser setlock setpriv setsid \
        start-stop-daem start-stop-daemon stdbuf su-exec taskset time timeout unshare xargs";
    NAMES.split(' ').any(|known| known == name)
}

/// Whether its users can change what it does, as they cannot with `sh`, `timeout` or `sshd`.
pub fn can_be_changed(name: &str) -> bool {
    Role::of(name) == Role::Application
        && !(is_bare_shell(name) || is_utility(name) || is_scheduler(name) || is_supervisor(name))
}

/// What it starts is chosen by somebody else, so whoever started it is not to blame for that.
pub fn starts_for_others(name: &str) -> bool {
    let is_user_switch = matches!(name, "su" | "sudo");
    is_scheduler(name)
        || is_supervisor(name)
        || (Role::of(name) != Role::Application && !is_user_switch)
}

/// People use it to send signals by hand.
pub fn is_killing_tool(name: &str) -> bool {
    matches!(name, "kill" | "killall" | "pkill" | "top" | "htop" | "fuser")
}

/// It does no work, and only keeps a container or a script from ending.
pub fn is_placeholder(name: &str) -> bool {
    matches!(name, "sleep" | "tail" | "cat")
}

/// It fetches or finds a program, runs it as a child, and waits.
pub fn is_launcher(name: &str) -> bool {
    const NAMES: &str = "bunx npm npm-cli.js npx npx-cli.js pdm pnpm pnpx uv uvx yarn yarn.js";
    NAMES.split(' ').any(|known| known == name)
}

/// The first word of a `comm` that may be a title, if reaper knows that word anyway.
pub(super) fn word_in(comm: &[u8]) -> Option<&str> {
    let comm = str::from_utf8(comm).ok()?;
    let word = comm.split([' ', ':']).next()?;
    if let Some(family) = Role::family_of(comm) {
        return Some(family);
    }
    let is_known = Role::of(word) != Role::Application
        || Interpreter::recognise(word.as_bytes()).is_some()
        || [is_scheduler, is_supervisor, is_utility, is_killing_tool, is_launcher]
            .iter()
            .any(|is_listed| is_listed(word));
    is_known.then_some(word)
}

/// What `ps` shows for the process of `reaper run` that holds a job's orphans.
pub const KEEPER: &std::ffi::CStr = c"run-keeper";
