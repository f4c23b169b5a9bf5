//! The shipped alert rules, also at a pace that a test can wait for.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use regex::{Captures, Regex};

use crate::{deploy, shell};

pub fn as_shipped() -> Result<String> {
    Ok(fs::read_to_string(shell::root().join(deploy::ALERTS))?)
}

/// Each minute of a `for` becomes a second. Nothing else is changed.
pub fn with_short_holds() -> Result<String> {
    Ok(Regex::new(r"(  for: \d+)m\n")?.replace_all(&as_shipped()?, "${1}s\n").into())
}

/// Every hold, window and rate, as if a minute took this long.
pub fn at_the_pace_of(minute: Duration, rules: &str) -> Result<String> {
    let seconds = minute.as_secs();
    let scale = |time: &Captures| {
        let minutes = time[1].parse::<u64>().unwrap_or(0) * if &time[2] == "h" { 60 } else { 1 };
        format!("{}s", minutes * seconds)
    };
    let scaled = Regex::new(r"\b(\d+)([mh])\b")?.replace_all(rules, scale);
    Ok(scaled.replace(") * 60", &format!(") * {seconds}")))
}

#[test]
fn a_faster_pace_leaves_no_minute() {
    let rules = "rate(a[5m] offset 1h) * 60 < 3600\nfor: 10m";
    let faster = at_the_pace_of(Duration::from_secs(2), rules).unwrap();
    assert_eq!(faster, "rate(a[10s] offset 120s) * 2 < 3600\nfor: 20s");
}
