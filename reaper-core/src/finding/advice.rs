//! What to change, in the words of the runtime at hand. It follows from a finding's facts alone.

use super::{
    AdopterHabit, Blocker, Excuse, Facts, Group, Leak, Outlook, ParentHabit, PidPressure, PidUsers,
    Pile, Piled, PilingUp, Setting, Source, UnreapedOrphans, tree_advice,
};
use crate::lineage::Cause;
use crate::report::Origin;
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
        Leak::Abandoned(leak) => tree_advice::fix(facts, leak),
        Leak::MaybeAbandoned(_) | Leak::Picked(_) => {
            "check that nothing uses it; keep `reaper daemon` running to learn who leaves the next one"
                .into()
        }
        Leak::OutputHeld(_) => format!(
            "redirect its output ({name} >log 2>&1 &), or run the command under `reaper run`"
        ),
        Leak::Multiplying(leak) => for_multiplying(facts, &leak.source),
        Leak::PilingUp(leak) => for_pile(facts, leak),
        Leak::LockHeld(_) => format!(
            "close the lock's descriptor for {name}: use `flock --close`, or have {} start it with that descriptor closed",
            facts.at_fault_name()
        ),
        Leak::PidPressure(pressure) => for_pressure(facts, pressure),
        Leak::StopIgnored(leak) => facts.fix_for_stop(leak),
        Leak::MisreadExit(leak) => facts.fix_for_misread(leak),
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
        Leak::Abandoned(leak) if leak.circumstances.group >= Group::Signalled => {
            "signalling the parent's process group, an init, killing only the root"
        }
        Leak::Abandoned(_) | Leak::MaybeAbandoned(_) | Leak::Picked(_) => {
            "an init (it collects only the dead), killing only the root, killing by name"
        }
        Leak::OutputHeld(_) => "an init, waiting longer, killing the command (it has exited)",
        Leak::Multiplying(_) => "an init (it collects only the dead), killing them once",
        Leak::PilingUp(_) => "an init (these are not orphans), killing them once",
        Leak::LockHeld(_) => {
            "waiting longer, killing the waiter, removing the file (the waiter has it open)"
        }
        Leak::PidPressure(pressure) => match pressure.users {
            PidUsers::Leak { .. } => "a higher limit, which only buys time",
            PidUsers::Zombies | PidUsers::AdoptedZombies => "signalling the zombies",
            PidUsers::Unknown => return None,
            PidUsers::Orphans => "an init (it collects only the dead), a higher limit",
            PidUsers::Threads | PidUsers::LiveProcesses | PidUsers::Jobs => {
                "an init or a clean-up: these are not zombies"
            }
        },
        Leak::StuckExit(_) => "SIGKILL (it is already dying)",
        Leak::StopIgnored(leak) => leak.will_not_help(),
        Leak::MisreadExit(_) => "looking for a crash in its own children",
    })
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
        ParentHabit::InheritedMask => format!(
            "have {} restore the signal mask before it starts {name}, so that SIGCHLD is not blocked",
            facts.at_fault.as_ref().map_or("its launcher", |launcher| &launcher.name)
        ),
        ParentHabit::DoesNotWait => format!(
            "make {name} wait for every child that it starts, on error and timeout paths too"
        ),
    }
}

fn for_pressure(facts: &Facts, pressure: &PidPressure) -> String {
    let (name, setting) = (facts.at_fault_name(), name_of_setting(pressure));
    match &pressure.users {
        PidUsers::Leak { leak, .. } => fix(facts, leak),
        PidUsers::Zombies => for_parent(facts, ParentHabit::DoesNotWait),
        PidUsers::AdoptedZombies => fix_for_adopter(name, pressure.runtime),
        PidUsers::Orphans if facts.culprit.is_some() => end_what_it_starts(facts),
        PidUsers::Orphans => end_what_is_started(facts),
        PidUsers::Threads => {
            format!("bound the threads of {name}, or raise {setting} if it needs them")
        }
        PidUsers::LiveProcesses => format!(
            "bound how many processes {name} runs at once, or raise {setting} if it needs them"
        ),
        PidUsers::Jobs => {
            format!("give {name} a timeout, or raise {setting} if all its runs are needed")
        }
        PidUsers::Unknown if matches!(pressure.outlook, Outlook::RefusedEarlier { .. }) => {
            "keep `reaper daemon` running to learn what fills it the next time".into()
        }
        PidUsers::Unknown => format!("run less under this limit, or raise {setting}"),
    }
}

/// Where nothing more is known of it.
pub fn fix_for_adopter(name: &str, runtime: Option<Runtime>) -> String {
    let how = how_to_add_an_init(runtime);
    format!("have {name} collect what it adopts or, if it is PID 1, run under an init: {how}")
}

pub fn fix_for_early_exit(parent: &str, child: &str) -> String {
    format!(
        "{parent} exits before {child}: have it wait for {child} or end it, or start it under `reaper run`. \
         If {child} is meant to go on, add an [[ignore]] for it"
    )
}

pub(super) fn name_of_setting(PidPressure { setting, limit, .. }: &PidPressure) -> String {
    match setting {
        Setting::PodPidsLimit => "the kubelet's podPidsLimit".into(),
        Setting::KubeletReserved => {
            "the PIDs that the kubelet's systemReserved and kubeReserved leave to pods".into()
        }
        Setting::CrioPidsLimit => "CRI-O's pids_limit".into(),
        Setting::PidsLimitFlag => "--pids-limit".into(),
        Setting::DefaultTasksMax => "systemd's DefaultTasksMax=".into(),
        Setting::TasksMax(unit) => format!("TasksMax= of {unit}"),
        Setting::PidsMax => "the cgroup's pids.max".into(),
        Setting::LimitNproc => "the unit's LimitNPROC=".into(),
        Setting::ContainerUlimit => "the container's nproc ulimit".into(),
        Setting::Ulimit => "the user's nproc limit (ulimit -u, limits.conf)".into(),
        Setting::NamespacePidMax => "kernel.pid_max of its PID namespace".into(),
        Setting::Sysctl => format!("kernel.{}", limit.name),
    }
}

fn end_what_it_starts(facts: &Facts) -> String {
    let (program, name) = (facts.at_fault_name(), facts.leaked_name());
    format!("have {program} end {name} when its job is done, or give {name} an idle timeout")
}

fn end_what_is_started(facts: &Facts) -> String {
    format!("have whatever starts {} end it, or give it an idle timeout", facts.leaked_name())
}

fn for_multiplying(facts: &Facts, source: &Source) -> String {
    match source {
        Source::Supervisor(supervisor) => {
            format!(
                "run {} in the foreground under {supervisor}, and end the copies",
                facts.at_fault_name()
            )
        }
        Source::Profile => format!(
            "have the profile use the {0} that already runs, or end {0} at logout",
            facts.leaked_name()
        ),
        Source::Program => end_what_it_starts(facts),
        Source::Command | Source::Unknown => end_what_is_started(facts),
    }
}

fn for_pile(facts: &Facts, leak: &PilingUp) -> String {
    let name = &leak.name;
    match leak.pile {
        _ if leak.excuse == Some(Excuse::Clients) => {
            "if the clients should have gone, give their connections an idle timeout".into()
        }
        Pile::Children if leak.members == Some(Piled::Draining) => format!(
            "bound the drain: have {} end a worker some time after asking it to stop, as worker_shutdown_timeout does in nginx",
            facts.at_fault_name()
        ),
        Pile::Children if leak.members == Some(Piled::Browsers) => format!(
            "have {} close each {name} in a `finally` block, so that an error does not skip that",
            facts.at_fault_name()
        ),
        Pile::Children if name == facts.at_fault_name() => {
            format!("have {name} end each of its workers when its purpose is over")
        }
        Pile::Children => {
            format!("have {} end each {name} when its purpose is over", facts.at_fault_name())
        }
        Pile::Jobs { .. } => {
            format!("give {name} a lock and a timeout, as in `flock -n FILE timeout 10m {name}`")
        }
        Pile::Probes => format!("give {name} a timeout of its own, as in `timeout 10 {name}`"),
        Pile::Sessions => "give the sessions an idle timeout, such as TMOUT in the shell".into(),
    }
}

pub(super) fn how_to_add_an_init(runtime: Option<Runtime>) -> &'static str {
    match runtime {
        Some(Runtime::Kubernetes) => "tini as the entrypoint, or shareProcessNamespace: true",
        Some(Runtime::Docker) => {
            "docker run --init, init: true in Compose, or tini as the entrypoint"
        }
        Some(Runtime::Podman) => "podman run --init, or tini as the entrypoint",
        None => "tini as the entrypoint, or the runtime's --init",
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
    let how = how_to_add_an_init(leak.runtime);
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
