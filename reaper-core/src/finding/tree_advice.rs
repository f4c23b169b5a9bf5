//! What to change so that a tree ends with its parent. It offers only what the facts allow.

use super::{Abandoned, Facts, Group, Parent};

pub(super) fn fix(facts: &Facts, leak: &Abandoned) -> String {
    let (name, fix) = (&leak.newest_root.name, tie_to_parent(facts, leak));
    let setting = supervisors_setting(leak);
    if leak.wanted.is_some() && leak.unasked_for.is_none() {
        let setting = setting.map(|setting| format!(", and {setting}")).unwrap_or_default();
        return format!(
            "nothing, if {name} is meant to stay; an [[ignore]] for it hides this. Otherwise end it{setting}"
        );
    }
    let fix = setting.map_or(fix.clone(), |setting| format!("{setting}. Failing that, {fix}"));
    match leak.looks_like_server {
        true => format!("if it is meant to stay, add an [[ignore]] for {name}; otherwise {fix}"),
        false => fix,
    }
}

fn tie_to_parent(facts: &Facts, leak: &Abandoned) -> String {
    let (owner, name, circumstances) =
        (facts.culprit_name(), &leak.newest_root.name, &leak.circumstances);
    if let Some(supervisor) = &circumstances.failing_supervisor {
        return format!(
            "end {name} so that {0} can start its own, and from then on restart it through {0} instead of upgrading it live",
            supervisor.name
        );
    }
    if circumstances.parent == Parent::Connection {
        return format!(
            "tie {name} to its connection: ask for a terminal (ssh -tt), or have it exit when its stdin closes"
        );
    }
    if leak.has_lost_pipes {
        let server =
            facts.origins.first().and_then(|origin| origin.runs.as_deref()).unwrap_or(name);
        return format!(
            "have {server} exit at the end of its stdin, or have {owner} start it in a process group and end that group before it exits"
        );
    }
    if leak.death.oom {
        return format!("find out why {owner} runs out of memory, and {}", wrap(facts, leak));
    }
    let origin = facts.origins.first();
    let is_probe = origin.is_some_and(|origin| origin.entered && origin.lineage.len() <= 2);
    match leak.death.signal.as_deref() {
        None if matches!(circumstances.parent, Parent::Unchangeable) => wrap(facts, leak),
        None => {
            format!(
                "have {owner} end its children when it fails, or start it under {}",
                wrapper(leak)
            )
        }
        Some(_) if is_probe => {
            let exec = match circumstances.parent {
                Parent::ShellWithOneChild => format!("have {owner} exec it, or "),
                _ => String::new(),
            };
            format!(
                "a probe or exec command is killed while {name} still runs: {exec}bound it with `timeout` inside the container"
            )
        }
        Some(signal) => after_a_signal(facts, leak, signal),
    }
}

fn after_a_signal(facts: &Facts, leak: &Abandoned, signal: &str) -> String {
    let (owner, name, circumstances) =
        (facts.culprit_name(), &leak.newest_root.name, &leak.circumstances);
    let caller = circumstances.caller.as_ref().map(|caller| &caller.name);
    let can_be_passed_on = matches!(signal, "SIGTERM" | "SIGINT" | "SIGHUP");
    match (circumstances.group, circumstances.parent) {
        (Group::Signalled, _) => {
            format!(
                "{name} got {signal} too, and ran on: have it exit on {signal}, or {}",
                wrap(facts, leak)
            )
        }
        (_, Parent::ShellWithOneChild) if can_be_passed_on => {
            format!(
                "{signal} reached only {owner}: have it exec its command, or start it under {}",
                wrapper(leak)
            )
        }
        (Group::OfParent | Group::Shared, Parent::Pipeline) => format!(
            "{signal} reached only {owner}, which waits for a pipeline: drop the pipe, or have {} signal a process group with all of it",
            caller.map_or("the sender", |caller| caller)
        ),
        (_, Parent::ShellWithChildren | Parent::Pipeline | Parent::Program) if can_be_passed_on => {
            format!(
                "{signal} reached only {owner}: have it pass the signal on to its children, or start it under {}",
                wrapper(leak)
            )
        }
        (group @ (Group::Own | Group::OwnSession), _) => format!(
            "{name} is in a {} of its own, where no signal for {owner} reaches it: {}",
            if group == Group::Own { "process group" } else { "session" },
            wrap(facts, leak)
        ),
        (group @ (Group::OfParent | Group::Shared), _) if caller.is_some() => {
            let how = match group {
                Group::OfParent => format!("kill the process group of {owner}"),
                _ => format!("give {owner} a process group and kill that group"),
            };
            format!(
                "{} kills only {owner}: have it {how}, or start {owner} under {}",
                facts.at_fault_name(),
                wrapper(leak)
            )
        }
        _ => format!("end the tree with its owner: {}", wrap(facts, leak)),
    }
}

/// What works however the parent ends.
fn wrap(facts: &Facts, leak: &Abandoned) -> String {
    let owner = facts.culprit_name();
    let other_way = match leak.circumstances.parent {
        Parent::Program => ", or have it set PR_SET_PDEATHSIG on its children",
        _ => "",
    };
    format!("start {owner} under {}{other_way}", wrapper(leak))
}

fn wrapper(leak: &Abandoned) -> &'static str {
    if leak.circumstances.supervision.is_some() { "`reaper run --service`" } else { "`reaper run`" }
}

/// A supervisor reaches what is left only when it stops the service or sees it end.
fn supervisors_setting(leak: &Abandoned) -> Option<&'static str> {
    let circumstances = &leak.circumstances;
    let supervision = circumstances.supervision.as_ref().filter(|one| one.has_lost_main)?;
    match supervision.supervisor.as_deref() {
        _ if circumstances.failing_supervisor.is_some() => None,
        None | Some("systemd") => Some("set KillMode=control-group in its unit"),
        Some("supervisord")
            if circumstances.caller.is_some() && circumstances.group < Group::Signalled =>
        {
            Some("set stopasgroup=true and killasgroup=true for it in supervisord")
        }
        Some(_) => None,
    }
}
