//! Reads what reaper prints with `--json`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

pub struct Status(pub Value);

impl Status {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(serde_json::from_str(text)?))
    }

    /// The first workload that has these fields.
    pub fn workload(&self, fields: Value) -> Result<&Value> {
        find(&self.0["workloads"], &fields)
    }

    /// The first open finding that has these fields.
    pub fn finding(&self, fields: Value) -> Result<&Value> {
        find(&self.0["findings"], &fields)
    }

    /// The open findings, then the resolved ones.
    pub fn every_finding(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["findings"]).chain(list(&self.0["resolved"]))
    }
}

pub fn find<'a>(items: &'a Value, fields: &Value) -> Result<&'a Value> {
    let found = list(items).find(|item| has(item, fields));
    found.with_context(|| format!("nothing has {fields} in {items}"))
}

/// Fields that `wanted` leaves out may be anything, and so may a list's later items.
pub fn expect(actual: &Value, wanted: Value) -> Result<()> {
    ensure!(has(actual, &wanted), "expected {wanted} in {actual}");
    Ok(())
}

fn has(actual: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, field)| has(&actual[key], field)),
        Value::Array(items) => items.iter().enumerate().all(|(at, item)| has(&actual[at], item)),
        _ => actual == wanted,
    }
}

/// Holds `reaper clean --json` to having collected at least this many zombies.
pub fn expect_collected(printed: &str, at_least: usize) -> Result<Value> {
    let action: Value = serde_json::from_str(printed)?;
    expect(&action, json!({"action": "collect", "result": "done"}))?;
    ensure!(list(&action["freed"]).count() >= at_least, "fewer than {at_least} freed: {action}");
    Ok(action)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("found {value} where text belongs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wanted_fields_must_match() {
        let actual = json!({"pod": "web", "origins": [{"count": 2, "entered": true}]});
        assert!(has(&actual, &json!({"origins": [{"entered": true}], "unit": null})));
        for wrong in [json!({"pod": null}), json!({"unit": "a"}), json!({"origins": [{}, 1]})] {
            assert!(!has(&actual, &wrong), "{wrong}");
        }
    }
}
