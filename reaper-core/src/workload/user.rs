//! Whose a workload or a process is.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// On the host.
    pub uid: u32,
    /// `None` if `/etc/passwd` does not have it.
    pub name: Option<String>,
}

impl User {
    pub fn answers_to(&self, target: &str) -> bool {
        self.name.as_deref() == Some(target)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{}", self.uid),
        }
    }
}
