//! Turns a mistake in the file into its line and the likely fix.

use crate::text::printable;

const MAX_QUOTED_CHARACTERS: usize = 100;

pub struct Mistake {
    offset: usize,
    message: String,
}

impl Mistake {
    pub fn at(offset: usize, message: String) -> Self {
        Self { offset, message }
    }

    pub fn from_toml(error: &toml::de::Error, text: &str) -> Self {
        let mut mistake =
            Self::at(error.span().map_or(0, |span| span.start), error.message().trim().into());
        if let Some(fix) = fix(&mistake.message, mistake.line(text).1) {
            mistake.message = format!("{}; {fix}", mistake.message);
        }
        mistake
    }

    pub fn in_file(self, file: &str, text: &str) -> anyhow::Error {
        let (number, line) = self.line(text);
        let line: String = line.trim().chars().take(MAX_QUOTED_CHARACTERS).collect();
        let (message, line) = (printable(self.message.as_bytes()), printable(line.as_bytes()));
        anyhow::anyhow!("{file}, line {number}: {message}\n    {line}")
    }

    fn line<'a>(&self, text: &'a str) -> (usize, &'a str) {
        let before = text.bytes().take(self.offset).filter(|&byte| byte == b'\n').count();
        (before + 1, text.lines().nth(before).unwrap_or_default())
    }
}

fn fix(message: &str, line: &str) -> Option<String> {
    let value =
        line.split_once('=').map(|(_, value)| value.split('#').next().unwrap_or(value).trim());
    if message.starts_with("unknown") {
        // serde puts the wrong word in backticks, and then each right one.
        let mut words = message.split('`').skip(1).step_by(2);
        let wrong = words.next()?.to_lowercase();
        let likeness = words.map(|right| (strsim::jaro_winkler(&wrong, right), right));
        let best =
            likeness.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(likeness, _)| *likeness > 0.8);
        return best
            .map(|(_, right)| format!("did you mean `{right}`?"))
            .or_else(|| home_of(&wrong));
    }
    match value {
        _ if line.contains(['“', '”', '‘', '’']) => Some("use straight quotes".into()),
        _ if line.contains('\u{a0}') => Some("replace the no-break space with a plain one".into()),
        _ if line.contains('\r') => Some("save the file with LF or CRLF line endings".into()),
        _ if line.trim_start().starts_with("```") => Some("remove the Markdown fence lines".into()),
        _ if message.contains("expected u32") => {
            Some("write a whole number without quotes, like 10".into())
        }
        _ if message.contains("expected a boolean") => {
            Some("write true or false, without quotes".into())
        }
        _ if message.contains("expected a sequence") => Some(match value {
            Some(value) => format!("write a list: [{value}]"),
            None => format!("double the brackets: [{}]", line.trim()),
        }),
        Some("true" | "false") if line.trim_start().starts_with("mode") => {
            Some("write \"off\", \"dry-run\" or \"on\"".into())
        }
        Some(value)
            if !message.contains('"')
                && !message.starts_with("duplicate")
                && is_bare_text(value) =>
        {
            Some(format!("put the value in quotes: \"{value}\""))
        }
        None if line.contains(':') => Some("this is TOML: write key = \"value\"".into()),
        _ => None,
    }
}

fn is_bare_text(value: &str) -> bool {
    !value.is_empty() && !value.contains(['"', '\'', '[', '{']) && value.parse::<f64>().is_err()
}

fn home_of(key: &str) -> Option<String> {
    let table = match key {
        "zombie_grace" | "orphan_grace" => "[observe]",
        "keep" | "max_size" => "[history]",
        "mode" | "term_grace" | "max_actions_per_minute" | "audit_log" => "[enforce]",
        "rule" | "rules" | "action" | "after" | "app_adopter" => "[[enforce.rule]]",
        _ => return None,
    };
    Some(format!("it belongs under {table}"))
}
