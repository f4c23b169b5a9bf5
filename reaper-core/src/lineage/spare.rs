//! The memory of forgotten entries, for new ones. Reaps come in batches, which are too large for
//! the allocator's own cache.

use super::Process;

const MAX_SPARE: usize = 512;

#[derive(Default)]
#[expect(clippy::vec_box, reason = "the boxes are what is kept")]
pub(super) struct SpareEntries(Vec<Box<Process>>);

impl SpareEntries {
    #[inline(always)]
    pub fn boxed(&mut self, process: Process) -> Box<Process> {
        let Some(mut entry) = self.0.pop() else { return Box::new(process) };
        *entry = process;
        entry
    }

    pub fn keep(&mut self, entry: Box<Process>) {
        if self.0.len() < MAX_SPARE {
            self.0.push(entry);
        }
    }
}
