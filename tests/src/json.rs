//! Reads reaper's JSON, and holds it against a pattern.

use serde_json::Value;

/// Whether `value` has all that `pattern` has. `"~text"` asks for a string that holds the text,
/// and a list of objects for some element to fit each.
pub fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(_), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, pattern)| value.get(key).is_some_and(|value| fits(value, pattern))),
        (Value::Array(all), Value::Array(wanted)) if wanted.iter().any(Value::is_object) => {
            wanted.iter().all(|pattern| all.iter().any(|value| fits(value, pattern)))
        }
        (Value::String(text), Value::String(wanted)) if wanted.starts_with('~') => {
            text.contains(&wanted[1..])
        }
        _ => value == pattern,
    }
}

#[track_caller]
pub fn assert_fits(value: &Value, pattern: Value) {
    assert!(fits(value, &pattern), "expected {pattern:#}\nin {value:#}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// The `pid` of each object in a list, sorted.
pub fn pids(processes: &Value) -> Vec<u32> {
    let processes = processes.as_array().unwrap().iter();
    let mut pids: Vec<_> = processes.map(|one| one["pid"].as_u64().unwrap() as u32).collect();
    pids.sort_unstable();
    pids
}

/// Leaves out a last line that is still being written.
pub(crate) fn whole_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}
