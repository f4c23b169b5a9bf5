//! Everything that the daemon ever said of one set-up.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::daemon::NAMELESS_RULE;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

/// What a finding claims. The worst sorts last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub severity: Severity,
    pub kind: String,
    pub at_fault: String,
}

#[derive(Default)]
pub struct Sightings {
    /// The last that each finding said with each claim, while it was open if it ever was.
    findings: BTreeMap<(Claim, String), Value>,
    actions: Vec<Value>,
    /// The names of those that fired.
    pub alerts: BTreeSet<String>,
}

impl Severity {
    pub fn label(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl Sightings {
    pub fn note_finding(&mut self, finding: &Value) -> Result<()> {
        let claim = Claim {
            severity: Severity::deserialize(&finding["severity"])?,
            kind: finding["kind"].as_str().context("a finding has no kind")?.into(),
            at_fault: finding["at_fault"]["name"].as_str().unwrap_or("nobody").into(),
        };
        let key = (claim, finding["id"].to_string());
        if finding["resolved"].is_null() || !self.findings.contains_key(&key) {
            self.findings.insert(key, finding.clone());
        }
        Ok(())
    }

    pub fn note_action(&mut self, action: Value) {
        self.actions.push(action);
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.findings.keys().map(|(claim, _)| claim)
    }

    /// The broadest rule that would have signalled something.
    pub fn signalled_by(&self) -> Option<&'static str> {
        let is_nameless = self.actions.iter().any(|action| action["by"] == NAMELESS_RULE);
        let rule = if is_nameless { "a nameless rule" } else { "a naming rule" };
        (!self.actions.is_empty()).then_some(rule)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let findings = self.findings.values().rev().collect::<Vec<_>>();
        let lists = [("findings.json", findings), ("actions.json", self.actions.iter().collect())];
        for (name, list) in lists.iter().filter(|(_, list)| !list.is_empty()) {
            fs::write(folder.join(name), serde_json::to_string_pretty(list)?)?;
        }
        Ok(())
    }
}
