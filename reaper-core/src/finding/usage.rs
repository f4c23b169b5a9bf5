//! What was seen of the use of a finding's trees, and its words. They never say "unused": shared
//! memory, signals and a timer that has yet to fire cannot be seen.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::answer::Doubt;
use crate::duration::brief;
use crate::lineage::{StandingUse, Work};
use crate::report::Use;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub state: Use,
    pub trees: usize,
    pub watched: Duration,
    /// How long ago each was last noticed.
    pub asked: Option<Duration>,
    pub worked: Option<Duration>,
    pub work: Work,
    pub standing: Option<StandingUse>,
    pub doubt: Option<Doubt>,
}

impl Usage {
    pub fn unknown(doubt: Doubt) -> Self {
        Self {
            state: Use::Unknown,
            trees: 1,
            watched: Duration::ZERO,
            asked: None,
            worked: None,
            work: Work::Unseen,
            standing: None,
            doubt: Some(doubt),
        }
    }

    /// The busier decides, and the times hold for both.
    pub fn with(self, other: Self) -> Self {
        let latest = |first: Option<Duration>, second| first.into_iter().chain(second).min();
        Self {
            trees: self.trees + other.trees,
            watched: self.watched.min(other.watched),
            asked: latest(self.asked, other.asked),
            worked: latest(self.worked, other.worked),
            ..if other.state > self.state { other } else { self }
        }
    }

    /// A clause, such as `nothing has asked it for anything in 3h`.
    pub fn seen(&self) -> String {
        let (one, any) = if self.trees == 1 { ("it", "it") } else { ("one of them", "them") };
        let quiet = |last: Option<Duration>| last.map_or(self.watched, |ago| ago.min(self.watched));
        let unasked =
            format!("nothing has asked {any} for anything in {}", brief(quiet(self.asked)));
        match (self.state, self.standing) {
            (Use::Serving, Some(StandingUse::NewClient)) => {
                format!("{one} holds a client that started after it was orphaned")
            }
            (Use::Serving, Some(StandingUse::OfAncestor)) => {
                format!("{one} has connected to the listener of a living ancestor")
            }
            (Use::Serving, None) => format!("a request to {one} {}", noticed(self.asked)),
            (Use::Working, _) if self.watched.is_zero() => format!("{one} {}", self.work.words()),
            (Use::Working, _) => format!("{one} {}, but {unasked}", self.work.words()),
            (Use::Idle, _) if quiet(self.worked) == quiet(self.asked) => {
                format!("{unasked}, and no work was seen")
            }
            (Use::Idle, _) => {
                format!("{unasked}, and no work was seen in {}", brief(quiet(self.worked)))
            }
            (Use::Unknown, _) => {
                let doubt = self.doubt.unwrap_or(Doubt::Unwatched);
                if self.trees == 1 { doubt.to_string() } else { format!("of one of them, {doubt}") }
            }
        }
    }
}

/// `was last noticed 3h ago`
fn noticed(ago: Option<Duration>) -> String {
    match ago.filter(|ago| ago.as_secs() > 0) {
        Some(ago) => format!("was last noticed {} ago", brief(ago)),
        None => "has just been noticed".into(),
    }
}

impl Work {
    fn words(self) -> &'static str {
        match self {
            Self::Writes => "writes",
            Self::Forks => "starts processes",
            Self::Talks => "uses sockets of its own",
            Self::Computes => "takes more than 1% of a core",
            Self::Unseen => "runs, and may do work that cannot be seen",
        }
    }
}
