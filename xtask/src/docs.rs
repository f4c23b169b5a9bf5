//! Checks the manual's links, and its figures against the constants that they link to.

use std::fs;
use std::path::{Path, PathBuf};

use crate::shell;

const UNITS: [(&str, u64); 11] = [
    ("", 1),
    ("bytes", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("s", 1),
    ("minutes", 60),
    ("hour", 3600),
    ("hours", 3600),
    ("day", 86_400),
    ("days", 86_400),
];

struct Link {
    page: PathBuf,
    text: String,
    target: String,
}

fn links() -> Vec<Link> {
    let pages = fs::read_dir(shell::root().join("docs")).unwrap().map(|it| it.unwrap().path());
    let mut links = Vec::new();
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(|name| shell::root().join(name))) {
        let content = fs::read_to_string(&page).unwrap();
        for (at, _) in content.match_indices("](") {
            let text = content[..at].rsplit_once('[').unwrap().1.into();
            let target = content[at + 2..].split_once(')').unwrap().0.into();
            links.push(Link { page: page.clone(), text, target });
        }
    }
    links
}

impl Link {
    /// The file's content, and what follows the `#`.
    fn follow(&self) -> (String, &str) {
        let (file, part) = self.target.split_once('#').unwrap_or((&self.target, ""));
        let path = if file.is_empty() { self.page.clone() } else { self.page.with_file_name(file) };
        let content = fs::read_to_string(&path);
        (content.unwrap_or_else(|_| panic!("{} links to {file}", self.page.display())), part)
    }

    fn is_to_a_constant(&self) -> bool {
        self.target.contains(".rs#")
    }
}

fn has_heading(page: &str, anchor: &str) -> bool {
    page.lines().filter(|line| line.starts_with('#')).any(|line| {
        let title = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "") == anchor
    })
}

/// Of a number, a product or a shift, which may be the seconds of a `Duration`.
fn value_of(expression: &str) -> u64 {
    let plain = expression.trim_start_matches("Duration::from_secs(").trim_end_matches(')');
    if let Some((number, shift)) = plain.split_once(" << ") {
        return value_of(number) << value_of(shift);
    }
    let number = |text: &str| text.replace(['_', ','], "").parse::<u64>().expect(expression);
    plain.split(" * ").map(number).product()
}

#[test]
fn every_link_leads_somewhere() {
    let alerts = fs::read_to_string(shell::root().join(crate::deploy::ALERTS)).unwrap();
    let runbooks = alerts.lines().filter_map(|line| line.split_once("runbook_url: "));
    let runbooks = runbooks.map(|(_, target)| Link {
        page: shell::root().join("README.md"),
        text: String::new(),
        target: target.into(),
    });
    for link in links().into_iter().chain(runbooks).filter(|link| !link.is_to_a_constant()) {
        let (content, anchor) = link.follow();
        let is_there = anchor.is_empty() || has_heading(&content, anchor);
        assert!(is_there, "{} links to {}", link.page.display(), link.target);
    }
}

#[test]
fn every_bound_is_what_its_constant_says() {
    let bounds: Vec<_> = links().into_iter().filter(Link::is_to_a_constant).collect();
    assert!(bounds.iter().filter(|link| link.page.ends_with(Path::new("bounds.md"))).count() > 50);
    for link in bounds {
        let (source, name) = link.follow();
        let line = source.lines().find(|line| line.contains(&format!("const {name}: ")));
        let expression = line.expect(&link.target).split_once(" = ").unwrap().1;
        let (number, unit) = link.text.split_once(' ').unwrap_or((&link.text, ""));
        let (_, factor) = UNITS.iter().find(|(known, _)| *known == unit).expect(&link.text);
        let actual = value_of(expression.trim_end_matches(';'));
        assert_eq!(value_of(number) * factor, actual, "{}", link.target);
    }
}
