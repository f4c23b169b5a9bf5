//! What a finding says has happened. `advice` says what to do about it.

use super::Facts;
use crate::duration::brief;
use crate::report::Detail;

pub(super) struct Account {
    pub headline: String,
    pub summary: String,
    pub details: Vec<Detail>,
}

impl Account {
    pub fn new(headline: String, summary: String) -> Self {
        Self { headline, summary, details: Vec::new() }
    }

    pub fn with_common_details(mut self, facts: &Facts) -> Self {
        if let Some(ports) = facts.listed_ports() {
            self.detail("listens on", ports);
        }
        if facts.repeats > 0 {
            self.detail(
                "repeats",
                format!("it has happened {} times", u64::from(facts.repeats) + 1),
            );
        }
        if let Some(far) = &facts.forecast {
            let (name, max) = (far.limit.name, far.limit.max);
            self.detail(
                "forecast",
                format!("at this rate it fills {name} ({max}) in about {}", brief(far.time)),
            );
        }
        self
    }

    pub fn detail(&mut self, label: &str, text: String) {
        self.details.push(Detail { label: label.into(), text });
    }
}

/// The singular or the plural form of a verb.
pub(super) fn agree(count: usize, one: &'static str, many: &'static str) -> &'static str {
    if count == 1 { one } else { many }
}
