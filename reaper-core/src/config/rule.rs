//! An `[[enforce.rule]]`.

use std::time::Duration;

use super::pattern::Pattern;
use super::selector::{Candidate, Reach, Selector, with_selector};
use crate::answer::Answer;
use crate::report::{ActionKind, Kind};

with_selector! {
    #[derive(Clone, Debug, PartialEq)]
    Rule, written "a table, written [[enforce.rule]]" {
        action: ActionKind,
        #[serde(default = "abandoned")]
        pub kinds: Vec<Kind>,
        /// How long a tree's root must have been an orphan.
        #[serde(default = "a_minute", deserialize_with = "super::duration")]
        pub after: Duration,
        #[serde(default)]
        pub app_adopter: bool,
    }
}

fn abandoned() -> Vec<Kind> {
    vec![Kind::Abandoned]
}

fn a_minute() -> Duration {
    Duration::from_secs(60)
}

impl Rule {
    pub fn selects(&self, kind: Kind, root: Candidate<'_>) -> Answer {
        Answer::known(self.kinds.contains(&kind)).and(|| self.selector.matches(root, Reach::Narrow))
    }

    /// `*` names nothing.
    pub fn gives_a_name(&self) -> bool {
        self.selector.name.as_ref().is_some_and(Pattern::is_particular)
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
        if !self.selector.is_particular() {
            return Err(
                "this rule selects nothing in particular; give labels, or a namespace, owner, pod, container, \
                        cgroup, unit, user or name other than \"*\""
                    .into(),
            );
        }
        self.selector.mistake().map_or(Ok(()), |mistake| Err(mistake.into()))
    }

    /// Why it may never act, sound as it is.
    pub(super) fn warning(&self) -> Option<&'static str> {
        let needs_name = |kind: &Kind| kind.tree_guards().is_some_and(|one| one.needs_name);
        (self.kinds.iter().all(needs_name) && !self.gives_a_name())
            .then_some("it reaches a multiplying tree only if it gives a `name`")
    }
}
