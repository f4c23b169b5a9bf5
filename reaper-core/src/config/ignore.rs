//! The `[[ignore]]` entries. A finding is left out only if an entry is known to cover it, while a
//! process is spared whenever an entry may.

use serde::Deserialize;
use toml::Spanned;

use super::errors::Mistake;
use super::selector::{Candidate, Reach, Selector, with_selector};
use crate::answer::Answer;
use crate::program::Names;
use crate::report::Kind;

#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Ignores(Vec<Spanned<Ignore>>);

with_selector! {
    #[derive(Debug)]
    Ignore, written "a table, written [[ignore]]" {
        kinds: Option<Vec<Kind>>,
    }
}

impl Ignores {
    /// With no `kind`, entries of every kind count.
    pub fn cover(&self, kind: Option<Kind>, candidate: Candidate<'_>) -> Answer {
        let of_kind = self.entries().filter(|entry| {
            entry.kinds.as_ref().zip(kind).is_none_or(|(kinds, kind)| kinds.contains(&kind))
        });
        Answer::any(of_kind.map(|entry| entry.selector.matches(candidate, Reach::Wide)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn select_by_cgroup(&self) -> bool {
        self.entries().any(|entry| entry.selector.cgroup.is_some())
    }

    pub(super) fn select_by_pod_record(&self) -> bool {
        self.entries().any(|entry| entry.selector.needs_pod_record())
    }

    pub fn select_by_name(&self) -> bool {
        self.entries().any(|entry| entry.selector.name.is_some())
    }

    pub fn name_patterns_matching(&self, names: Names<'_>) -> Vec<String> {
        let patterns = self.entries().filter_map(|entry| entry.selector.name.as_ref());
        let matching = patterns.filter(|pattern| pattern.names(names) == Answer::Yes);
        matching.map(|pattern| pattern.text().into()).collect()
    }

    /// One text for each entry, which is the same wherever that entry is written.
    pub fn fingerprints(&self) -> Vec<String> {
        let spell = |entry: &Ignore| serde_json::json!([entry.selector, entry.kinds]).to_string();
        self.entries().map(spell).collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Ignore> {
        self.0.iter().map(Spanned::get_ref)
    }

    pub(super) fn check(&self) -> Result<(), Mistake> {
        for entry in &self.0 {
            let mistake = match entry.get_ref() {
                Ignore { kinds: Some(kinds), .. } if kinds.is_empty() => {
                    "`kinds` is empty; list some, or leave the key out to ignore every kind"
                }
                ignore if ignore.kinds.is_none() && !ignore.selector.is_particular() => {
                    "this would ignore everything; give labels, or a name, namespace, owner, pod, container, cgroup, unit or user other than \"*\""
                }
                ignore => match ignore.selector.mistake() {
                    Some(mistake) => mistake,
                    None => continue,
                },
            };
            return Err(Mistake::at(entry.span().start, mistake.into()));
        }
        Ok(())
    }
}
