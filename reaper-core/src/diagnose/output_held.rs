//! `output-held`: a reader waits for an end of file that only orphans stand in the way of.

use std::collections::BTreeMap;

use reaper_common::record::class;
use reaper_common::usage::descriptor_flag::AWAITED;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blame::starter_of;
use super::channels::{Channel, OpenFile};
use super::finding::{Subject, evidence_of_adoption};
use super::usage::{SHORTEST_WATCH, Watched};
use super::{Coverage, Finding, Model, OrphanTree, WorkloadView};
use crate::finding::{Leak, OutputHeld};
use crate::lineage::{Key, Process, Work};
use crate::report::{Evidence, Kind, Severity};

/// By the roots of the trees that hold them.
#[derive(Default)]
pub(super) struct HeldOutputs<'a> {
    outputs: BTreeMap<Key, (BlockedOutput<'a>, OrphanTree)>,
    /// Who waits for each tree, whether or not that tree is ignored.
    pub readers: Vec<Key>,
}

struct BlockedOutput<'a> {
    holder: &'a Process,
    reader: &'a Process,
    /// The reader has it as its stdin.
    is_filtered: bool,
    output: &'a OpenFile,
}

/// Worked out once for each output, since thousands of orphans can share one.
#[derive(Default)]
struct Ends<'a> {
    /// In this workload, the oldest reader of each tree by its root, and of those in no tree.
    readers: FxHashMap<Option<Key>, (&'a Process, &'a OpenFile)>,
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
            // /proc does not show who waits.
            let is_awaited = end.is(AWAITED) || model.coverage == Coverage::Unprivileged;
            if end.is_same_end(output) {
                ends.writing_roots.insert(root?);
            } else if let Some(reader) = model.table.get(end.holder)
                && reader.workload() == Some(view.workload.id)
                && is_awaited
            {
                ends.readers.entry(root).or_insert((reader, end));
            }
        }
        Some(ends)
    }
}

pub(super) fn find<'a>(view: WorkloadView<'a>, trees: &[OrphanTree]) -> HeldOutputs<'a> {
    let orphaned =
        trees.iter().filter(|tree| view.tally.orphans.binary_search(&tree.root()).is_ok());
    let root_of: FxHashMap<_, _> = orphaned
        .clone()
        .flat_map(|tree| tree.members.iter().map(|&member| (member, tree.root())))
        .collect();
    let (mut known, mut held) = (FxHashMap::default(), HeldOutputs::default());
    for tree in orphaned {
        let mut holders = view.processes(&tree.members);
        let blocked = holders.find_map(|holder| blocked_output(view, &root_of, &mut known, holder));
        let Some((blocked, root)) = blocked.zip(view.model.table.get(tree.root())) else {
            continue;
        };
        if blocked.is_filtered && may_keep_writing(view.model, root) {
            continue;
        }
        held.readers.push(blocked.reader.key);
        if !view.ignores(Kind::OutputHeld, blocked.holder, Some(root)) {
            held.outputs.insert(root.key, (blocked, tree.clone()));
        }
    }
    held
}

/// Whether a filter passes on what the tree writes, or a look that is due may yet show that.
fn may_keep_writing(model: &Model, root: &Process) -> bool {
    let Some(watched) = model.watched(root) else { return false };
    let Some(passed_on) = watched.watch.last_passed_on else {
        return model.coverage == Coverage::Continuous
            && watched.is_whole()
            && watched.length() < SHORTEST_WATCH;
    };
    // A server that is in use logs when it has something to say.
    if root.last_asked_as_orphan().is_some() {
        return true;
    }
    // What it wrote as it started says nothing of later.
    match passed_on <= model.end_of_first_grace(root) {
        true => {
            watched.watch.looked_at - passed_on
                < model.config.observe.orphan_grace.max(SHORTEST_WATCH)
        }
        false => watched.is_recent(Some(passed_on)),
    }
}

impl HeldOutputs<'_> {
    /// One bug is one finding. So where an `abandoned` tree holds output, that finding says so.
    pub fn into_findings(
        mut self,
        view: WorkloadView<'_>,
        abandoned: &mut [Finding],
    ) -> Vec<Finding> {
        for finding in abandoned.iter_mut().filter(|it| it.facts.severity > Severity::Info) {
            let Leak::Abandoned(leak) = &mut finding.facts.leak else { continue };
            for tree in &mut finding.trees {
                if let Some((blocked, _)) = self.outputs.remove(&tree.root()) {
                    (tree.holds_output, leak.reader) = (true, Some(blocked.reader.into()));
                }
            }
        }
        // By names, so that the many leftovers of a runner, or of a pool of them, are one finding.
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (blocked, tree) in self.outputs.into_values() {
            let names = (blocked.reader.name(), blocked.holder.name());
            groups.entry(names).or_default().push((blocked, tree));
        }
        groups.into_values().filter_map(|group| make(view, group)).collect()
    }
}

fn blocked_output<'a>(
    view: WorkloadView<'a>,
    root_of: &FxHashMap<Key, Key>,
    known: &mut FxHashMap<(u8, u64), Option<Ends<'a>>>,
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
            let (root, (reader, end)) = trees
                .filter_map(|root| Some((root, *readers.get(&root)?)))
                .min_by_key(|(_, (reader, _))| reader.key)?;
            let writes_too = root.is_some_and(|root| writing_roots.contains(&root));
            // A server's own logger, as Apache's is, is no caller.
            let is_its_own = model.table.ancestors(reader).any(|it| Some(&it.key) == own_root);
            let is_filtered = end.number == 0;
            (!writes_too && !is_its_own).then_some(BlockedOutput {
                holder,
                reader,
                is_filtered,
                output,
            })
        },
    )
}

fn make(view: WorkloadView<'_>, group: Vec<(BlockedOutput<'_>, OrphanTree)>) -> Option<Finding> {
    let may_be_log = group.iter().all(|(blocked, tree)| {
        let Some(root) = view.model.table.get(tree.root()) else { return false };
        let writes_as_it_serves = |watched: Watched<'_>| {
            watched.is_serving()
                && watched.look.work == Work::Writes
                && watched.is_recent(watched.watch.last_worked)
        };
        (blocked.is_filtered && root.last_asked_as_orphan().is_some())
            || view.model.watched(root).is_some_and(writes_as_it_serves)
    });
    let (all, trees): (Vec<_>, Vec<_>) = group.into_iter().unzip();
    let BlockedOutput { holder, reader, output, .. } = *all.first()?;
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
        may_be_log,
    });
    let mut finding = Finding::new(view, leak, Subject::Living(holder), evidence);
    let root = view.model.table.get(trees.first()?.root())?;
    if let Some(starter) = starter_of(&view.model.table, root) {
        finding.facts.at_fault = Some(starter.into());
    }
    finding.set_trees(view, trees);
    if may_be_log {
        finding.facts.severity = Severity::Info;
    }
    Some(finding)
}
