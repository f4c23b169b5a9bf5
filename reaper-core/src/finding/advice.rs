//! What to change, in the words of the runtime at hand. It follows from a finding's facts alone.

use super::{
    Abandoned, AdopterHabit, Blocker, Facts, Leak, ParentHabit, PidPressure, PidUsers,
    UnreapedOrphans,
};
use crate::lineage::Cause;
use crate::report::{Evidence, Origin};
use crate::workload::names::Runtime;

/// `leak` is the finding's own or, for PID pressure, that of its cause.
pub(super) fn fix(facts: &Facts, leak: &Leak) -> String {
    let name = facts.culprit_name();
    match leak {
        Leak::UnreapedOrphans(leak) => {
            let doubt = match leak.unknown_parentage {
                0 => "",
                _ => "; if they are its own children, it must wait for them, and an init will not help",
            };
            for_adopter(facts, leak) + doubt
        }
        Leak::UnreapedChildren(leak) => for_parent(facts, leak.habit),
        Leak::Abandoned(leak) if leak.looks_like_server => format!(
            "if it is meant to stay, add an [[ignore]] for {}; otherwise {}",
            leak.newest_root.name,
            for_abandoned(facts, leak)
        ),
        Leak::Abandoned(leak) => for_abandoned(facts, leak),
        Leak::MaybeAbandoned(_) => {
            "check that nothing uses it; keep `reaper daemon` running to learn who leaves the next one"
                .into()
        }
        Leak::OutputHeld(_) => format!(
            "redirect its output ({name} >log 2>&1 &), or run the command under `reaper run`"
        ),
        Leak::Multiplying(_) => format!(
            "give {} an idle timeout, or have {name} end it when its job is done",
            facts.leaked_name()
        ),
        Leak::PidPressure(pressure) => for_pressure(facts, pressure),
        Leak::StuckExit(leak) => match leak.blocker {
            Blocker::InKernel => format!(
                "see /proc/{}/stack, and release the filesystem, device or freezer that it names",
                culprit_pid(facts)
            ),
            Blocker::Stopped => resume(facts),
            Blocker::DoesNotCollect => format!("make {name} wait for that process, or end {name}"),
        },
    }
}

pub(super) fn will_not_help(leak: &Leak) -> Option<&'static str> {
    Some(match leak {
        Leak::UnreapedOrphans(_) => "signalling the zombies, killing the process group",
        Leak::UnreapedChildren(_) => "an init (these are not orphans), signalling the zombies",
        Leak::Abandoned(_) | Leak::MaybeAbandoned(_) => {
            "an init (it collects only the dead), killing only the root, killing by name"
        }
        Leak::OutputHeld(_) => "an init, waiting longer, killing the command (it has exited)",
        Leak::Multiplying(_) => {
            "an init (it collects only the dead), killing the job's process group"
        }
        Leak::PidPressure(pressure) => match pressure.users {
            PidUsers::Leak { .. } => "a higher limit, which only buys time",
            PidUsers::Zombies => return None,
            PidUsers::Orphans => "an init (it collects only the dead), a higher limit",
            PidUsers::Threads | PidUsers::LiveProcesses => {
                "an init or a clean-up: these are not zombies"
            }
        },
        Leak::StuckExit(_) => "SIGKILL (it is already dying)",
    })
}

/// The command that helps at once, if there is one.
pub(super) fn relief(leak: &Leak, id: &str, evidence: Evidence) -> Option<String> {
    let needs_force = match leak {
        Leak::UnreapedOrphans(leak) => {
            leak.can_be_collected.then_some(leak.adopter_is_subreaper)?
        }
        Leak::Abandoned(_)
        | Leak::MaybeAbandoned(_)
        | Leak::OutputHeld(_)
        | Leak::Multiplying(_) => evidence == Evidence::Guessed,
        Leak::PidPressure(PidPressure {
            users: PidUsers::Leak { id, evidence, leak, .. }, ..
        }) => {
            return relief(leak, id, *evidence);
        }
        Leak::UnreapedChildren(_) | Leak::PidPressure(_) | Leak::StuckExit(_) => return None,
    };
    Some(format!("reaper clean {id}{}", if needs_force { " --force" } else { "" }))
}

fn culprit_pid(facts: &Facts) -> String {
    facts.culprit.as_ref().map_or("PID".into(), |culprit| culprit.pid.to_string())
}

fn resume(facts: &Facts) -> String {
    format!("resume it (kill -CONT {}), or release the debugger that holds it", culprit_pid(facts))
}

fn for_parent(facts: &Facts, habit: ParentHabit) -> String {
    let name = facts.culprit_name_or("the parent");
    match habit {
        ParentHabit::Stopped => resume(facts),
        ParentHabit::Tracer => {
            format!("make {name} wait for every tracee that exits (waitpid with __WALL), or end it")
        }
        ParentHabit::InheritedByExec => format!(
            "fix the entrypoint or wrapper: wait for background jobs before it runs exec {name}, or start it without exec"
        ),
        ParentHabit::DoesNotWait => format!(
            "make {name} wait for every child that it starts, on error and timeout paths too"
        ),
    }
}

fn for_pressure(facts: &Facts, pressure: &PidPressure) -> String {
    let name = facts.culprit_name_or("the workload");
    let setting = match pressure.runtime {
        _ if pressure.limit.cgroup.is_none() => &format!("kernel.{}", pressure.limit.name),
        Some(Runtime::Kubernetes) => "the kubelet's podPidsLimit",
        Some(Runtime::Docker | Runtime::Podman) => "--pids-limit",
        None if pressure.is_in_unit => "TasksMax=",
        None => "pids.max",
    };
    match &pressure.users {
        PidUsers::Leak { leak, .. } => fix(facts, leak),
        PidUsers::Zombies => "have their parent or adopter collect them sooner".into(),
        PidUsers::Orphans => format!(
            "have whatever starts {} end it, or give it an idle timeout",
            facts.leaked_name()
        ),
        PidUsers::Threads => {
            format!("bound the threads of {name}, or raise {setting} if it needs them")
        }
        PidUsers::LiveProcesses => format!(
            "bound how many processes {name} runs at once, or raise {setting} if it needs them"
        ),
    }
}

fn for_adopter(facts: &Facts, leak: &UnreapedOrphans) -> String {
    let Some(adopter) = &facts.culprit else {
        return "make the adopter wait for what it adopts".into();
    };
    let name = &adopter.name;
    if leak.habit == AdopterHabit::Stopped {
        return resume(facts);
    }
    if !leak.adopter_is_application {
        return format!("{name} should collect these: find out why it is stuck, or upgrade it");
    }
    if leak.adopter_is_subreaper {
        return format!(
            "make {name} wait for any child, not only its own, or stop it being a subreaper \
             (PR_SET_CHILD_SUBREAPER); an init above it never gets these"
        );
    }
    let how = match leak.runtime {
        Some(Runtime::Kubernetes) => "tini as the entrypoint, or shareProcessNamespace: true",
        Some(Runtime::Docker) => {
            "docker run --init, init: true in Compose, or tini as the entrypoint"
        }
        Some(Runtime::Podman) => "podman run --init, or tini as the entrypoint",
        None => "tini as the entrypoint, or the runtime's --init",
    };
    format!(
        "run under an init: {how}. PID 1 is {name}, and an init that is only in the image does nothing"
    )
}

/// How to make fewer orphans, where the origins suggest a way.
pub(super) fn at_the_source(origins: &[Origin]) -> Option<String> {
    origins.iter().find_map(|origin| match origin.cause? {
        Cause::ParentKilled if origin.entered => Some(format!(
            "a probe or exec command is killed before {} ends: raise its timeout, or have the shell exec it",
            origin.name()
        )),
        Cause::Detached if origin.name() == "git" => {
            Some("git detaches its maintenance: set maintenance.autoDetach and gc.autoDetach to false".into())
        }
        Cause::ParentExited if origin.parent_name() != origin.name() && origins.iter().all(is_orderly) => Some(format!(
            "{} exits before {}: have it wait, or exec its last command",
            origin.parent_name(),
            origin.name()
        )),
        _ => None,
    })
}

fn is_orderly(origin: &Origin) -> bool {
    origin.cause != Some(Cause::ParentKilled)
}

fn for_abandoned(facts: &Facts, leak: &Abandoned) -> String {
    let owner = facts.culprit_name();
    let tie = match leak.is_in_service {
        true => format!(
            "start {owner} under `reaper run` or, if it is the unit's main process, set KillMode=control-group"
        ),
        false => format!(
            "start {owner} under `reaper run`, or have it set PR_SET_PDEATHSIG on its children"
        ),
    };
    let Some(origin) = facts.origins.first() else {
        return format!("end the tree with its owner: {tie}");
    };
    let name = origin.name();
    let caller = origin.lineage.iter().rev().nth(2);
    match (origin.signal.as_deref(), origin.sender.as_ref()) {
        _ if origin.oom => format!(
            "find out why {owner} runs out of memory, and end the tree with its owner: {tie}"
        ),
        (Some(_), _) if origin.entered && caller.is_none() => format!(
            "a probe or exec command is killed while {name} still runs: have {owner} exec it, or bound it with `timeout` inside the container"
        ),
        (Some(signal @ ("SIGTERM" | "SIGINT" | "SIGHUP")), _) => format!(
            "{signal} reached only {owner}: have it exec its command or pass the signal on, or start it under `reaper run`"
        ),
        (Some(_), Some(sender)) if caller.is_some_and(|caller| **caller == *sender.name) => {
            format!(
                "{} kills only {owner}: have it give {owner} a process group and kill that group, or start {owner} under `reaper run`",
                sender.name
            )
        }
        (None, _) => {
            format!("have {owner} end its children when it fails, or start it under `reaper run`")
        }
        _ => format!("end the tree with its owner: {tie}"),
    }
}
