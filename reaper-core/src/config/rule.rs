//! An `[[enforce.rule]]`.

use std::time::Duration;

use serde::Deserialize;

use super::selector::{LabelPatterns, Pattern, Selector};
use crate::report::{ActionKind, Kind};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, written [[enforce.rule]]")]
pub struct Rule {
    action: ActionKind,
    #[serde(default = "abandoned")]
    pub kinds: Vec<Kind>,
    namespace: Option<Pattern>,
    pod: Option<Pattern>,
    container: Option<Pattern>,
    cgroup: Option<Pattern>,
    unit: Option<Pattern>,
    user: Option<Pattern>,
    name: Option<Pattern>,
    owner: Option<Pattern>,
    labels: Option<LabelPatterns>,
    /// How long a tree's root must have been an orphan.
    #[serde(default = "a_minute", deserialize_with = "super::duration")]
    pub after: Duration,
    #[serde(default)]
    pub app_adopter: bool,
}

fn abandoned() -> Vec<Kind> {
    vec![Kind::Abandoned]
}

fn a_minute() -> Duration {
    Duration::from_secs(60)
}

impl Rule {
    pub fn selector(&self) -> Selector<'_> {
        Selector {
            namespace: self.namespace.as_ref(),
            pod: self.pod.as_ref(),
            container: self.container.as_ref(),
            cgroup: self.cgroup.as_ref(),
            unit: self.unit.as_ref(),
            user: self.user.as_ref(),
            name: self.name.as_ref(),
            owner: self.owner.as_ref(),
            labels: self.labels.as_ref(),
        }
    }

    /// `*` names nothing.
    pub fn gives_a_name(&self) -> bool {
        self.name.as_ref().is_some_and(Pattern::is_particular)
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let fix = "use \"abandoned\", \"output-held\" or \"multiplying\"";
        if self.action == ActionKind::Collect {
            return Err(
                "a rule cannot collect; use action = \"terminate\", or `reaper clean` by hand"
                    .into(),
            );
        }
        if self.kinds.is_empty() {
            return Err(format!("`kinds` is empty; {fix}"));
        }
        if let Some(kind) = self.kinds.iter().find(|kind| kind.tree_guards().is_none()) {
            return Err(format!("\"{kind}\" has no live tree that a rule may terminate; {fix}"));
        }
        let is_only_by_hand =
            |kind: &&Kind| kind.tree_guards().is_some_and(|it| it.is_only_by_hand);
        if let Some(kind) = self.kinds.iter().find(is_only_by_hand) {
            return Err(format!("only `reaper clean` by hand acts on \"{kind}\"; {fix}"));
        }
        if !self.selector().is_particular() {
            return Err(
                "this rule selects nothing in particular; give labels, or a namespace, owner, pod, container, \
                        cgroup, unit, user or name other than \"*\""
                    .into(),
            );
        }
        self.selector().mistake().map_or(Ok(()), |mistake| Err(mistake.into()))
    }

    /// Why it may never act, sound as it is.
    pub(super) fn warning(&self) -> Option<&'static str> {
        let needs_name =
            |kind: &Kind| kind.tree_guards().is_some_and(|one| one.needs_name.is_some());
        if self.kinds.iter().all(needs_name) && !self.gives_a_name() {
            return Some("it reaches a multiplying tree only if it gives a `name`");
        }
        self.selector().has_overlong_name().then_some(
            "the kernel keeps 15 bytes of a program's name, so its `name` fits only a script",
        )
    }
}
