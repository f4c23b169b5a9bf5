//! The table's own bookkeeping, recounted for the simulation.

use rustc_hash::FxHashMap;

use super::process::Standing;
use super::table::is_unneeded;
use super::{Key, Table};

impl Table {
    /// Gives a rule that is broken, and the entry that breaks it.
    pub fn audit(&self) -> Result<(), (&'static str, Key)> {
        let mut holds: FxHashMap<Key, u32> = FxHashMap::default();
        let origins = self.all().filter_map(|process| process.origin);
        let former_parents =
            self.unsettled.values().filter(|one| one.holds_it).map(|unsettled| unsettled.from);
        for key in origins.chain(former_parents).chain(self.remembered.iter().copied()) {
            *holds.entry(key).or_default() += 1;
        }
        let gone = self.all().filter(|process| process.standing == Standing::Gone).count();
        for process in self.all() {
            let is_child = |&key: &Key| {
                self.get(key).is_some_and(|child| child.is_watched() && child.parent == process.key)
            };
            let rule = match () {
                () if process.holds != holds.get(&process.key).copied().unwrap_or(0) => {
                    "holds are counted right"
                }
                () if !process.children.iter().all(is_child) => "only children are listed",
                () if process.standing == Standing::Gone && is_unneeded(process) => {
                    "the dead that nobody needs are forgotten"
                }
                () if gone != self.gone.total() => "the dead are counted right",
                () if self.len() - gone != self.present.total() => "the others are counted right",
                () if self.is_unsettled(process.key) && !process.is_watched() => {
                    "only the watched are unsettled"
                }
                () => continue,
            };
            return Err((rule, process.key));
        }
        Ok(())
    }
}
