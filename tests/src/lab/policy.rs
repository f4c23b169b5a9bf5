//! Rules for the daemon to act by.

use serde_json::Value;

use crate::Lab;

pub const EVERY_KIND: &str = r#"kinds = ["abandoned", "output-held", "multiplying"]"#;

/// A whole file. It ends every `sleep` that a finding holds, a second after it was orphaned.
pub const END_EVERY_SLEEP: &str = r#"
[enforce]
mode = "on"
[[enforce.rule]]
action = "terminate"
kinds = ["abandoned", "output-held", "multiplying"]
name = "sleep"
after = "1s"
"#;

pub(super) const SHORT_TERM_GRACE: &str = "[enforce]\nterm_grace = \"500ms\"";

impl Lab {
    /// `settings` follow `[enforce]`. The rule for [`Self::act_on_canary`] comes after `rules`.
    pub fn policy(&self, settings: &str, rules: &[&str]) {
        let mut toml = format!("{SHORT_TERM_GRACE}\n{settings}\n");
        for rule in rules.iter().chain([&"name = \"canary\""]) {
            let after = if rule.contains("after =") { "" } else { "after = \"0s\"" };
            toml += &format!("[[enforce.rule]]\naction = \"terminate\"\n{after}\n{rule}\n");
        }
        self.configure(&toml);
    }

    pub fn enforce(&self, rules: &[&str]) {
        self.policy("mode = \"on\"", rules);
    }

    /// `ignore` is the body of an `[[ignore]]` entry.
    pub fn enforce_ignoring(&self, ignore: &str, rules: &[&str]) {
        self.policy(&format!("mode = \"on\"\n[[ignore]]\n{ignore}"), rules);
    }

    /// A rule that selects whatever is abandoned here.
    pub fn everywhere(&self) -> String {
        format!("cgroup = \"{}/*\"", self.scope.path())
    }

    /// Leaks a canary and gives its rule's action. By then the rules have seen every earlier finding.
    #[track_caller]
    pub fn act_on_canary(&self) -> Value {
        let canary = self.leak("canary");
        self.last_record(&canary.workload)
    }
}
