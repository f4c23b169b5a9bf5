//! Waits for findings.

use std::time::Duration;

use serde_json::Value;

use crate::{Lab, PATIENCE, Workload, fits, text};

impl Lab {
    #[track_caller]
    pub fn findings(&self) -> Vec<Value> {
        self.json(&["status"])["findings"].as_array().unwrap().clone()
    }

    /// Waits for a finding of this kind that `holds` accepts.
    #[track_caller]
    pub fn finding(&self, kind: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let is_it = |finding: &Value| finding["kind"] == kind && holds(finding);
        self.wait_for_finding(&format!("such a finding of the kind {kind}"), PATIENCE, is_it)
    }

    #[track_caller]
    pub fn finding_in(&self, workload: &Workload, kind: &str) -> Value {
        self.finding(kind, |finding| finding["cgroup"] == workload.path())
    }

    /// Waits until the finding has `count` processes, and gives its id for [`Self::clean`].
    #[track_caller]
    pub fn finding_id(&self, workload: &Workload, kind: &str, count: usize) -> String {
        let is_it = |one: &Value| one["cgroup"] == workload.path() && one["count"] == count;
        text(&self.finding(kind, is_it)["id"]).into()
    }

    /// Waits for a finding that [`fits`], and checks that the terminal form shows it.
    #[track_caller]
    pub fn expect_finding(&self, pattern: Value) -> Value {
        let is_it = |finding: &Value| fits(finding, &pattern);
        let found = self.wait_for_finding(&format!("{pattern:#}"), PATIENCE * 2, is_it);
        let shown = self.text(&["status"]);
        println!("{shown}");
        let id = found["caused_by"].as_str().or(found["id"].as_str()).unwrap();
        assert!(shown.contains(id), "{shown}");
        found
    }

    /// As [`Self::expect_finding`], and there is no other finding.
    #[track_caller]
    pub fn expect_only_finding(&self, pattern: Value) -> Value {
        let found = self.expect_finding(pattern);
        let all = self.findings();
        assert_eq!(all.len(), 1, "{:#}", Value::from(all));
        found
    }

    #[track_caller]
    fn wait_for_finding(
        &self,
        wanted: &str,
        timeout: Duration,
        is_it: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut findings = Vec::new();
        let found = reaper_sandbox::poll(timeout, || {
            findings = self.findings();
            findings.iter().find(|finding| is_it(finding)).cloned()
        });
        let Some(found) = found else {
            let log = self.scratch.read("workloads.log");
            panic!("expected {wanted}\namong {:#}\n{log}", Value::from(findings));
        };
        found
    }
}
