//! What to change, in the words of the runtime at hand.

use crate::lineage::{Cause, Process, WorkloadKind};
use crate::program::Role;
use crate::report::Origin;
use crate::workload::Workload;
use crate::workload::names::Runtime;

pub fn resume(stopped: &Process) -> String {
    format!("resume it (kill -CONT {}), or release the debugger that holds it", stopped.pid)
}

pub fn for_adopter(workload: &Workload, adopter: Option<&Process>) -> String {
    let Some(adopter) = adopter else { return "make the adopter wait for what it adopts".into() };
    let name = adopter.name();
    if adopter.role() != Role::Application {
        return format!("{name} should collect these: find out why it is stuck, or upgrade it");
    }
    if !adopter.is_init() {
        return format!(
            "make {name} wait for any child, not only its own, or stop it being a subreaper \
             (PR_SET_CHILD_SUBREAPER); an init above it never gets these"
        );
    }
    let how = match workload.runtime() {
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
pub fn at_the_source(origins: &[Origin]) -> Option<String> {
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

pub fn for_abandoned(workload: &Workload, owner: &str, origin: &Origin) -> String {
    let tie = match workload.kind {
        WorkloadKind::Service => {
            format!(
                "start {owner} under `reaper run` or, if it is the unit's main process, set KillMode=control-group"
            )
        }
        _ => format!(
            "start {owner} under `reaper run`, or have it set PR_SET_PDEATHSIG on its children"
        ),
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
        (Some(_), Some(sender)) if caller == Some(&sender.name) => format!(
            "{} kills only {owner}: have it give {owner} a process group and kill that group, or start {owner} under `reaper run`",
            sender.name
        ),
        (None, _) => {
            format!("have {owner} end its children when it fails, or start it under `reaper run`")
        }
        _ => format!("end the tree with its owner: {tie}"),
    }
}
