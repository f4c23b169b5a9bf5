//! `output-held`: a reader waits for an end of file that only orphans stand in the way of.

use std::collections::BTreeMap;

use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame::starter_of;
use super::channels::{Channel, OpenFile};
use super::finding::{Subject, evidence_of_adoption};
use super::{Coverage, Finding, OrphanTree, WorkloadView};
use crate::finding::{Leak, OutputHeld};
use crate::lineage::{Key, Process};
use crate::report::{Evidence, Kind};

struct BlockedOutput<'a> {
    holder: &'a Process,
    reader: &'a Process,
    output: &'a OpenFile,
}

/// Worked out once for each output, since thousands of orphans can share one.
#[derive(Default)]
struct Ends<'a> {
    /// In this workload, the oldest reader of each tree by its root, and of those in no tree.
    readers: FxHashMap<Option<Key>, &'a Process>,
    writing_roots: FxHashSet<Key>,
}

impl<'a> Ends<'a> {
    /// `None` unless every writer is in an orphan's tree.
    fn of(
        view: WorkloadView<'a>,
        root_of: &FxHashMap<Key, Key>,
        output: &OpenFile,
    ) -> Option<Self> {
        let (model, mut ends) = (view.model, Self::default());
        let all = model.probed.channels.ends(Channel::of(output)?);
        for end in all.filter(|end| !model.has_let_go(end.holder)) {
            let root = root_of.get(&end.holder).copied();
            if (end.class, end.inode) == (output.class, output.inode) {
                ends.writing_roots.insert(root?);
            } else if let Some(reader) = model.table.get(end.holder)
                && reader.workload() == Some(view.workload.id)
            {
                ends.readers.entry(root).or_insert(reader);
            }
        }
        Some(ends)
    }
}

/// Also gives who waits for each tree, whether or not that tree is ignored.
pub(super) fn find(view: WorkloadView<'_>, trees: &[OrphanTree]) -> (Vec<Finding>, Vec<Key>) {
    let orphaned =
        trees.iter().filter(|tree| view.tally.orphans.binary_search(&tree.root()).is_ok());
    let root_of: FxHashMap<_, _> = orphaned
        .clone()
        .flat_map(|tree| tree.members.iter().map(|&member| (member, tree.root())))
        .collect();
    // By names, so that the many leftovers of a runner, or of a pool of them, are one finding.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let (mut known, mut readers) = (FxHashMap::default(), Vec::new());
    for tree in orphaned {
        let Some(blocked) = view
            .processes(&tree.members)
            .find_map(|holder| blocked_output(view, &root_of, &mut known, holder))
        else {
            continue;
        };
        readers.push(blocked.reader.key);
        if !view.ignores(Kind::OutputHeld, blocked.holder, view.model.table.get(tree.root())) {
            groups
                .entry((blocked.reader.name(), blocked.holder.name()))
                .or_default()
                .push((blocked, tree.clone()));
        }
    }
    (groups.into_values().filter_map(|group| make(view, group)).collect(), readers)
}

fn blocked_output<'a>(
    view: WorkloadView<'a>,
    root_of: &FxHashMap<Key, Key>,
    known: &mut FxHashMap<(u16, u64), Option<Ends<'a>>>,
    holder: &'a Process,
) -> Option<BlockedOutput<'a>> {
    let (model, channels) = (view.model, &view.model.probed.channels);
    let own_root = root_of.get(&holder.key);
    channels.outputs(holder.key).filter(|output| output.class != class::PIPE_READ).find_map(
        |output| {
            let Ends { readers, writing_roots } = known
                .entry((output.class, output.inode))
                .or_insert_with(|| Ends::of(view, root_of, output))
                .as_ref()?;
            // Whoever reads is outside the trees, or in one that was there before the command ran.
            let earlier = model.table.ancestors(holder).map(|ancestor| ancestor.key);
            let trees = earlier.filter(|root| Some(root) != own_root).map(Some).chain([None]);
            let (root, reader) = trees
                .filter_map(|root| Some((root, *readers.get(&root)?)))
                .min_by_key(|(_, reader)| reader.key)?;
            let writes_too = root.is_some_and(|root| writing_roots.contains(&root));
            (!writes_too).then_some(BlockedOutput { holder, reader, output })
        },
    )
}

fn make(view: WorkloadView<'_>, group: Vec<(BlockedOutput<'_>, OrphanTree)>) -> Option<Finding> {
    let (all, trees): (Vec<_>, Vec<_>) = group.into_iter().unzip();
    let BlockedOutput { holder, reader, output } = *all.first()?;
    let evidence = match view.model.coverage {
        // Some of the pipe's holders may be hidden from this user.
        Coverage::Unprivileged => Evidence::Guessed,
        _ => evidence_of_adoption(view.model.table.get(trees.first()?.root())?),
    };
    let leak = Leak::OutputHeld(OutputHeld {
        trees: trees.len(),
        reader: reader.into(),
        is_stdout: output.number == 1,
        is_socket: output.class == class::SOCKET_PAIR,
    });
    let mut finding = Finding::new(view, leak, Subject::Living(holder), evidence);
    let root = view.model.table.get(trees.first()?.root())?;
    if let Some(starter) = starter_of(&view.model.table, root) {
        finding.facts.at_fault = Some(starter.into());
    }
    finding.set_trees(view, trees);
    Some(finding)
}
