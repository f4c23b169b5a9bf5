//! A crowd mostly runs a few programs, and needs each name only once.

use std::sync::Arc;

use rustc_hash::FxHashSet;

const MAX_NAMES: usize = 256;

#[derive(Default)]
pub(super) struct SharedNames(FxHashSet<Arc<str>>);

impl SharedNames {
    pub fn share(&mut self, name: &mut Arc<str>) {
        if let Some(known) = self.0.get(name) {
            return name.clone_from(known);
        }
        if self.0.len() == MAX_NAMES {
            self.0.clear();
        }
        self.0.insert(name.clone());
    }
}
