//! All that one process is called, to match a pattern against. None of it is to be shown.

use super::{COMM_BYTES, Certainty, Program, cut};
use crate::text::{printable, raw, until_nul};

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub shown: &'a str,
    aliases: &'a [String],
    comm: &'a [u8],
    /// The shown name is only `comm`, and so may be cut.
    is_unread: bool,
    /// Otherwise it has a name that reaper does not know.
    pub are_all: bool,
}

impl Program {
    /// `comm` is what `ps` shows now.
    pub fn names<'a>(&'a self, comm: &'a [u8]) -> Names<'a> {
        Names {
            shown: &self.name,
            aliases: self.aliases(),
            comm: until_nul(comm),
            is_unread: self.certainty != Certainty::Known,
            are_all: self.certainty == Certainty::Known,
        }
    }
}

impl<'a> Names<'a> {
    /// A name that was noted earlier, and is all that is left of its process.
    pub fn only(shown: &'a str) -> Self {
        Self { shown, aliases: &[], comm: b"", is_unread: false, are_all: true }
    }

    pub fn unknown() -> Self {
        Self { are_all: false, ..Self::only("") }
    }

    pub fn assuming(self, are_all: bool) -> Self {
        Self { are_all, ..self }
    }

    /// Those of its files, each also as `ps` would cut it, and its title.
    pub fn any(&self, matches: impl Fn(&str) -> bool) -> bool {
        let as_cut = |name: &str| name.len() > COMM_BYTES && matches(&printable(cut(&raw(name))));
        self.files().any(|name| matches(name) || as_cut(name))
            || self.title().is_some_and(|title| matches(&title))
    }

    /// What `ps` shows, if that is not from one of its files.
    pub fn title(&self) -> Option<String> {
        let is_from_file =
            self.files().any(|name| name.as_bytes() == self.comm || cut(&raw(name)) == self.comm);
        (!self.comm.is_empty() && !is_from_file).then(|| printable(self.comm))
    }

    /// The start of a name whose end the kernel may have cut off.
    pub fn stump(&self) -> Option<String> {
        if self.comm.len() < COMM_BYTES {
            return None;
        }
        let is_only_comm = self.is_unread && raw(self.shown) == self.comm;
        if is_only_comm { Some(self.shown.into()) } else { self.title() }
    }

    fn files(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let all = std::iter::once(self.shown).chain(self.aliases.iter().map(String::as_str));
        all.filter(|name| !name.is_empty())
    }
}
