//! A fact that may be unknown. It has no default and is no `bool`, so that "could not read" cannot
//! pass for "no".

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Answer {
    Yes,
    No,
    Unknown(Doubt),
}

/// Why a fact is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    Cgroup,
    /// A workload can give its own sub-cgroups any name.
    OwnCgroupName,
    ContainerNames,
    PodLabels,
    User,
    Name,
    Descriptors,
    /// An exec fell before the daemon's start, or into a gap.
    Exec,
    /// For a time since its orphaning, nobody looked for its clients.
    Clients,
    /// No hook counts the traffic of one of its sockets, or one has missed some.
    Traffic,
    RemoteClient,
    Unwatched,
    JustWatched,
    Blocked,
    UnitFile,
    Freezer,
    Adopter,
    /// The latest snapshot stepped over it.
    Unseen,
}

impl Answer {
    /// For what was really read.
    pub fn known(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }

    pub fn and(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Yes => other(),
            Self::No => Self::No,
            Self::Unknown(_) if other() == Self::No => Self::No,
            Self::Unknown(_) => self,
        }
    }

    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        !(!self).and(|| !other())
    }

    pub fn any(answers: impl IntoIterator<Item = Self>) -> Self {
        let mut answers = answers.into_iter();
        let mut so_far = Self::No;
        while so_far != Self::Yes
            && let Some(answer) = answers.next()
        {
            so_far = so_far.or(|| answer);
        }
        so_far
    }

    /// For a search that may have missed something: finding nothing then shows nothing.
    pub fn unless_missed(self, doubt: Option<Doubt>) -> Self {
        self.or(|| doubt.map_or(Self::No, Self::Unknown))
    }
}

impl std::ops::Not for Answer {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Yes => Self::No,
            Self::No => Self::Yes,
            Self::Unknown(_) => self,
        }
    }
}

impl std::fmt::Display for Doubt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Cgroup => "its cgroup's path is unknown",
            Self::OwnCgroupName => "its workload has named that cgroup itself",
            Self::ContainerNames => "its container's names are unknown",
            Self::PodLabels => "its pod's owner and labels are unknown",
            Self::User => "its user's name is unknown",
            Self::Name => "one of its names or its culprit's is unknown",
            Self::Descriptors => "its pipes and sockets could not be listed now",
            Self::Exec => "reaper did not see how it was started",
            Self::Clients => "it may have had clients that reaper could not see",
            Self::Traffic => "it runs, and not all traffic on its sockets can be seen",
            Self::RemoteClient => "it holds a client on another machine, whose age is unknown",
            Self::Unwatched => "reaper is not watching its use",
            Self::JustWatched => "reaper has only just begun to watch its use",
            Self::Blocked => "it is in uninterruptible sleep",
            Self::UnitFile => "its unit's files could not be read",
            Self::Freezer => "its cgroup's files could not be read",
            Self::Adopter => "its adopter is unknown",
            Self::Unseen => "the latest snapshot did not show it",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::{No, Unknown, Yes};
    use super::*;

    #[test]
    fn an_answer_is_certain_only_if_the_unknown_part_cannot_change_it() {
        let unknown = Unknown(Doubt::Name);
        for (first, second, both, either) in [
            (Yes, No, No, Yes),
            (Yes, unknown, unknown, Yes),
            (No, unknown, No, unknown),
            (unknown, unknown, unknown, unknown),
        ] {
            for (first, second) in [(first, second), (second, first)] {
                assert_eq!((first.and(|| second), first.or(|| second)), (both, either));
                assert_eq!(Answer::any([first, second]), either);
            }
        }
        assert_eq!((!unknown, Answer::any([])), (unknown, No));
    }
}
