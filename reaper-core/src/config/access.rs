//! Which actions reaper has been given the privileges for.

use std::str::FromStr;

use crate::kind::ActionKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Observe,
    Terminate,
    #[default]
    Full,
}

impl Access {
    /// Root may signal root's processes with no capability, so the kernel alone would not refuse.
    pub fn refusal(self, action: ActionKind) -> Option<String> {
        let needed = match action {
            ActionKind::Terminate => Self::Terminate,
            ActionKind::Collect => Self::Full,
        };
        let (given, at_least) = (self.label(), needed.label());
        (self < needed).then(|| {
            format!(
                "reaper's access is \"{given}\", and {action} needs \"{at_least}\" (the chart's `access`, or --access)"
            )
        })
    }

    fn label(self) -> &'static str {
        match self {
            Self::Observe => "observe",
            Self::Terminate => "terminate",
            Self::Full => "full",
        }
    }
}

impl FromStr for Access {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Observe, Self::Terminate, Self::Full].into_iter();
        all.find(|one| one.label() == text).ok_or("use observe, terminate or full")
    }
}
