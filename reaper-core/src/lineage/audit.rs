//! The table's own bookkeeping, recounted for the simulation.

use rustc_hash::FxHashMap;

use super::process::Standing;
use super::retention::is_unneeded;
use super::{Key, Table};

impl Table {
    /// Gives a rule that is broken, and the entry that breaks it.
    pub fn audit(&self) -> Result<(), (&'static str, Key)> {
        let mut references: FxHashMap<Key, u32> = FxHashMap::default();
        let birth_parents = self.all().filter_map(|process| process.birth_parent());
        let former_parents =
            self.pending.values().filter(|one| one.has_reference).map(|pending| pending.from);
        for key in birth_parents.chain(former_parents).chain(self.remembered.iter().copied()) {
            *references.entry(key).or_default() += 1;
        }
        let gone = self.all().filter(|process| process.standing == Standing::Gone).count();
        for process in self.all() {
            let is_child = |key: Key| {
                self.get(key).is_some_and(|child| child.is_watched() && child.parent == process.key)
            };
            let counted = references.get(&process.key).copied().unwrap_or(0);
            let is_gone = process.standing == Standing::Gone;
            let rules = [
                ("references are counted right", process.references == counted),
                ("only children are listed", process.children.iter().all(is_child)),
                ("the dead that nobody needs are forgotten", !(is_gone && is_unneeded(process))),
                ("the dead are counted right", gone == self.gone.total()),
                ("the others are counted right", self.size() - gone == self.present.total()),
                (
                    "only the watched have a pending adoption",
                    process.is_watched() || !self.has_pending_adoption(process.key),
                ),
            ];
            if let Some((rule, _)) = rules.into_iter().find(|(_, is_kept)| !is_kept) {
                return Err((rule, process.key));
            }
        }
        Ok(())
    }
}
