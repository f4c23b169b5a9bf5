//! A finding as a bug report. It leaves the operator's site, so it names nothing of that site.

use reaper_core::program::Role;
use reaper_core::report::Finding;
use reaper_core::workload::is_within;

use super::Page;
use super::status::source;

const MAX_SOURCES: usize = 5;

impl Page {
    pub fn bug_report(&mut self, finding: &Finding, kernel: &str) {
        let prose = |text: &str| escaped(&without_site(finding, text));
        let at_fault = finding.at_fault.as_ref().or(finding.culprit.as_ref());
        let title = match at_fault.filter(|one| !finding.headline.contains(&*one.name)) {
            Some(program) => format!("{}: {}", program.name, finding.headline),
            None => finding.headline.clone(),
        };
        self.line(format!("# {}\n\n## What happened\n", prose(&title)));
        self.line(prose(&finding.summary) + "\n");
        let details = finding.details.iter().map(|one| (&*one.label, one.text.clone()));
        let details = details.chain(finding.use_seen.clone().map(|seen| ("use", seen)));
        self.list(details.chain(at_fault.map(|one| ("at fault", one.name.to_string()))), prose);
        if !finding.origins.is_empty() {
            self.line("## Lineage\n");
            for origin in finding.origins.iter().take(MAX_SOURCES) {
                let mut origin = origin.clone();
                origin.lineage.retain(|name| Role::of(name) != Role::Runtime);
                // Nothing in an indented line is markup.
                self.line(format!("    {}", without_site(finding, &source(finding, &origin))));
            }
            self.line("");
        }
        self.line(format!("## Fix\n\nTo fix it, {}.\n", prose(&finding.fix)));
        if let Some(text) = &finding.will_not_help {
            self.line(format!("What will not help: {}.\n", prose(text)));
        }
        self.line("## Environment\n");
        let found_by = format!(
            "reaper {}, as `{}` ({})",
            env!("CARGO_PKG_VERSION"),
            finding.kind,
            finding.evidence
        );
        let image = finding.image.clone().unwrap_or("unknown".into());
        let facts =
            [("image", image), ("kernel", format!("Linux {kernel}")), ("found by", found_by)];
        self.list(facts.into_iter(), escaped);
        self.text.pop();
    }

    fn list<'a>(
        &mut self,
        items: impl Iterator<Item = (&'a str, String)>,
        write: impl Fn(&str) -> String,
    ) {
        items.for_each(|(label, text)| self.line(format!("- {label}: {}", write(&text))));
        self.line("");
    }
}

/// A cgroup's path holds a pod's id or a unit's name. Which runtime a site uses is of no concern.
fn without_site(finding: &Finding, text: &str) -> String {
    let senders = finding.origins.iter().filter_map(|origin| origin.sender.as_ref());
    let runtimes: Vec<_> =
        senders.map(|one| &*one.name).filter(|name| Role::of(name) == Role::Runtime).collect();
    let replace = |word: &str| {
        let core = word.trim_end_matches([')', ',', '.']);
        let is_cgroup = core.starts_with('/')
            && (is_within(&finding.cgroup, core) || is_within(core, &finding.cgroup));
        match core {
            _ if is_cgroup => word.replacen(core, "a cgroup around it", 1),
            _ if runtimes.contains(&core) => word.replacen(core, "the container runtime", 1),
            _ => word.into(),
        }
    };
    text.split(' ').map(replace).collect::<Vec<_>>().join(" ")
}

/// Names come from containers, and must make no link, image, tag or mention. Pairs of backticks
/// are kept for reaper's own commands: what is between them is shown as it is.
fn escaped(text: &str) -> String {
    let has_only_pairs = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    let (mut safe, mut is_code, mut previous) = (String::new(), false, ' ');
    for character in text.chars() {
        match character {
            '`' if has_only_pairs => is_code = !is_code,
            _ if is_code => {}
            // Within a word it means nothing.
            '_' if previous.is_alphanumeric() => {}
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '~' | '#' | '|' | '$' => {
                safe.push('\\')
            }
            // A backslash does not stop a mention.
            '@' if !previous.is_alphanumeric() => {
                safe += "@&#8203;";
                previous = character;
                continue;
            }
            _ => {}
        }
        safe.push(character);
        previous = character;
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::escaped;

    #[test]
    fn a_name_is_never_markup() {
        assert_eq!(escaped("![x](y) <b> _a_ `"), r"!\[x\](y) \<b\> \_a_ \`");
        assert_eq!(escaped("@team app@sha256"), "@&#8203;team app@sha256");
        assert_eq!(escaped("run `exec <a>` for pg_isready"), "run `exec <a>` for pg_isready");
    }
}
