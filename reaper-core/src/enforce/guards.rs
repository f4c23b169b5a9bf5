//! The processes that are never signalled, whoever asks. A guard that lacks a fact spares.

use rustc_hash::FxHashSet;

use crate::answer::{Answer, Doubt};
use crate::diagnose::Model;
use crate::lineage::Process;
use crate::report::Kind;
use crate::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    Own,
    Moved,
    Runtime,
    MayBeHandover,
    MayBeSession,
    Entered,
    Ignored(Option<Doubt>),
    Init,
}

/// What an action is about.
#[derive(Clone, Copy)]
pub struct GuardContext<'a> {
    pub workload: &'a Workload,
    pub kind: Kind,
    /// A person has picked the tree by its PID, so ignore entries of every kind apply.
    pub is_by_pid: bool,
    /// The PIDs of reaper, of the command that asked, and of their ancestors.
    pub own: &'a FxHashSet<u32>,
}

impl Protection {
    pub fn of(model: &Model, context: GuardContext<'_>, process: &Process) -> Option<Self> {
        if context.own.contains(&process.pid) {
            return Some(Self::Own);
        }
        let is_in_workload =
            process.is_watched() && process.workload() == Some(context.workload.id);
        if !is_in_workload || process.pid == 0 {
            return Some(Self::Moved);
        }
        if process.role().is_runtime() {
            return Some(Self::Runtime);
        }
        if model.is_entered(process) {
            return Some(Self::Entered);
        }
        if let Some(ignored) = Self::of_ignored(model, context, process, process) {
            return Some(ignored);
        }
        if process.is_init() {
            return Some(Self::Init);
        }
        let may_be_handover = process.adoption.as_ref().is_some_and(|one| one.may_be_handover);
        may_be_handover.then_some(Self::MayBeHandover)
    }

    /// What the ignore entries say of `leaked`, under the name of `named`: itself, or its culprit.
    pub fn of_ignored(
        model: &Model,
        context: GuardContext<'_>,
        leaked: &Process,
        named: &Process,
    ) -> Option<Self> {
        // No zombie's command line can be read. Only an interpreter's would have said more.
        let is_plain_zombie =
            leaked.key == named.key && named.ending.is_some() && !named.program.is_interpreter();
        let names = named.names();
        let names = names.assuming(names.are_all || (named.is_unread() && is_plain_zombie));
        let kind = Some(context.kind).filter(|_| !context.is_by_pid);
        match model.is_ignored(context.workload, kind, Some(leaked), [names]) {
            Answer::Yes => Some(Self::Ignored(None)),
            Answer::Unknown(doubt) => Some(Self::Ignored(Some(doubt))),
            Answer::No => None,
        }
    }

    /// A browser's sandbox is a namespace, and what runs in it is as abandoned as the browser.
    pub fn covers_descendants(self) -> bool {
        self != Self::Init
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Own => "reaper runs in it or below it",
            Self::Moved => "it is in another workload",
            Self::Runtime => "it is a container runtime, or a helper of one",
            Self::MayBeHandover => {
                "names suggest that a runtime or a service manager started it and means to keep it"
            }
            Self::MayBeSession => "names suggest that it belongs to a login or a scheduled job",
            Self::Entered => "it is a live exec command",
            Self::Ignored(None) => "the configuration ignores it",
            Self::Ignored(Some(Doubt::Cgroup)) => {
                "its cgroup's path is unknown, so an ignore entry may cover it"
            }
            Self::Ignored(Some(Doubt::ContainerNames)) => {
                "its container's names are unknown, so an ignore entry may cover it"
            }
            Self::Ignored(Some(Doubt::PodLabels)) => {
                "its pod's owner and labels are unknown, so an ignore entry may cover it"
            }
            Self::Ignored(Some(Doubt::User)) => {
                "its user's name is unknown, so an ignore entry may cover it"
            }
            Self::Ignored(Some(Doubt::Name)) => {
                "its name or its culprit's is unknown, so an ignore entry by name may cover it"
            }
            Self::Ignored(_) => "the configuration ignores it",
            Self::Init => "it is a PID namespace's init",
        }
    }
}
