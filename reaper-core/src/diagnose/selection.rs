//! What the configuration's selectors say of a process.

use super::Model;
use crate::answer::Answer;
use crate::config::{Candidate, Rule};
use crate::kind::Kind;
use crate::lineage::Process;
use crate::program::Names;
use crate::workload::Workload;

impl Model {
    /// Whether an ignore entry covers a process under any of these names. With no `kind`, entries
    /// of every kind count. With no `process`, only its workload and the names are known.
    pub fn is_ignored<'a>(
        &self,
        workload: &Workload,
        kind: Option<Kind>,
        process: Option<&Process>,
        names: impl IntoIterator<Item = Names<'a>>,
    ) -> Answer {
        let ignore = &self.config.ignore;
        if ignore.is_empty() {
            return Answer::No;
        }
        let with_cgroups = process.filter(|_| ignore.select_by_cgroup());
        let cgroups = with_cgroups.and_then(|process| self.workloads.paths_of(process.cgroups));
        let user = process.and_then(|process| self.user_of(process));
        let names: Vec<_> = names.into_iter().collect();
        let (cgroups, user) = (cgroups.as_deref(), user.as_ref());
        ignore.cover(kind, Candidate { workload, names: &names, cgroups, user })
    }

    /// Whether there is to be no finding about this process, with these `others` in it.
    pub(super) fn hides<'a>(
        &self,
        workload: &Workload,
        kind: Kind,
        process: Option<&'a Process>,
        others: impl IntoIterator<Item = Names<'a>>,
    ) -> bool {
        let names = process.map(Process::names).into_iter().chain(others);
        self.is_ignored(workload, Some(kind), process, names) == Answer::Yes
    }

    pub fn is_selected(
        &self,
        rule: &Rule,
        workload: &Workload,
        kind: Kind,
        root: &Process,
    ) -> bool {
        // The name that stands in for an unread one may be that of the script's interpreter.
        let names = [Names::only(root.name()).assuming(!root.is_unread())];
        let user = self.user_of(root);
        let root = Candidate { workload, names: &names, cgroups: None, user: user.as_ref() };
        rule.selects(kind, root) == Answer::Yes
    }
}
