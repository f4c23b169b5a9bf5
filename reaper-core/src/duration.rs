//! Durations as people write and read them.

use std::time::Duration;

/// Keeps every sum of a duration and a clock reading far from overflow.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// Parses `15s`, `5 min`, `1h 30m` or `0`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let shown = crate::text::printable(text.as_bytes());
    let text = text.trim().replace('\u{a0}', " ");
    // humantime reads a capital M as months, which is never what its writer meant here.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("\"{shown}\" is longer than a year")),
        Err(_) if text.parse::<f64>().is_ok_and(|n| n.is_finite() && n > 0.0) => {
            Err(format!("\"{shown}\" needs a unit, as in \"{text}s\" or \"{text}m\""))
        }
        Err(_) => Err(format!(
            "\"{shown}\" is not a duration; write it like \"500ms\", \"15s\", \"5m\" or \"1h 30m\""
        )),
    }
}

/// At most two units: `45s`, `3m 20s`, `2h 5m`, `18d`.
pub fn brief(duration: Duration) -> String {
    const UNITS: [(u64, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s")];
    let seconds = duration.as_secs();
    let Some(at) = UNITS.iter().position(|&(size, _)| seconds >= size) else {
        return match duration.subsec_millis() {
            0 => "0s".into(),
            millis => format!("{millis}ms"),
        };
    };
    let (size, unit) = UNITS[at];
    match UNITS.get(at + 1) {
        Some(&(small, small_unit)) if seconds % size >= small => {
            format!("{}{unit} {}{small_unit}", seconds / size, seconds % size / small)
        }
        _ => format!("{}{unit}", seconds / size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_agree() {
        for text in ["5m", "5 min", " 5 minutes ", "300s", "5M", "4m 60s", "5\u{a0}min"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(300)), "{text}");
        }
        assert_eq!(parse("0"), Ok(Duration::ZERO));
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
    }

    #[test]
    fn errors_say_how_to_mend() {
        assert!(parse("15").unwrap_err().contains("\"15s\""));
        assert!(parse("soon").unwrap_err().contains("not a duration"));
        assert!(parse("-5s").unwrap_err().contains("not a duration"));
        assert!(parse("900 years").unwrap_err().contains("longer than a year"));
    }

    #[test]
    fn brief_keeps_two_units() {
        let shown = [0, 45, 200, 7500, 18 * 86_400 + 59].map(|s| brief(Duration::from_secs(s)));
        assert_eq!(shown, ["0s", "45s", "3m 20s", "2h 5m", "18d"]);
    }
}
