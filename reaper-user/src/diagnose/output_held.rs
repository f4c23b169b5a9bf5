//! `output-held`: a reader waits for an end of file that only orphans stand in the way of.

use std::collections::BTreeMap;

use reaper_common::record::class;
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::{Channel, Held};
use super::finding::{Subject, evidence_of_adoption};
use super::{Case, Finding, OrphanTree, Sight};
use crate::lineage::{Key, Process};
use crate::report::{Evidence, Kind, ProcessRef};

struct Hold<'a> {
    holder: &'a Process,
    reader: &'a Process,
    output: &'a Held,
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
    fn of(case: Case<'a>, root_of: &FxHashMap<Key, Key>, output: &Held) -> Option<Self> {
        let (scene, mut ends) = (case.scene, Self::default());
        let all = scene.facts.channels.ends(Channel::of(output)?);
        for end in all.filter(|end| !scene.has_ended(end.holder)) {
            let root = root_of.get(&end.holder).copied();
            if (end.class, end.inode) == (output.class, output.inode) {
                ends.writing_roots.insert(root?);
            } else if let Some(reader) = scene.table.get(end.holder)
                && reader.workload() == Some(case.workload.id)
            {
                ends.readers.entry(root).or_insert(reader);
            }
        }
        Some(ends)
    }
}

pub(super) fn find(case: Case<'_>, trees: &[OrphanTree]) -> Vec<Finding> {
    let orphaned = trees.iter().filter(|tree| case.tally.orphans.binary_search(&tree.root).is_ok());
    let root_of: FxHashMap<_, _> = orphaned
        .clone()
        .flat_map(|tree| tree.members.iter().map(|&member| (member, tree.root)))
        .collect();
    // One finding for each reader and name, so that a runner's many leftovers are not many findings.
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut known = FxHashMap::default();
    for tree in orphaned {
        let Some(hold) = case
            .processes(&tree.members)
            .find_map(|holder| hold(case, &root_of, &mut known, holder))
        else {
            continue;
        };
        let root_name = case.scene.table.get(tree.root).map_or("", Process::name);
        if !case.ignores(Kind::OutputHeld, hold.holder, root_name) {
            groups
                .entry((hold.reader.key, hold.holder.name()))
                .or_default()
                .push((hold, tree.clone()));
        }
    }
    groups.into_values().filter_map(|group| make(case, group)).collect()
}

fn hold<'a>(
    case: Case<'a>,
    root_of: &FxHashMap<Key, Key>,
    known: &mut FxHashMap<(u32, u64), Option<Ends<'a>>>,
    holder: &'a Process,
) -> Option<Hold<'a>> {
    let (scene, channels) = (case.scene, &case.scene.facts.channels);
    let own_root = root_of.get(&holder.key);
    channels.outputs(holder.key).filter(|output| output.class != class::PIPE_READ).find_map(
        |output| {
            let Ends { readers, writing_roots } = known
                .entry((output.class, output.inode))
                .or_insert_with(|| Ends::of(case, root_of, output))
                .as_ref()?;
            // Whoever reads is outside the trees, or in one that was there before the command ran.
            let earlier = scene.table.ancestors(holder).map(|ancestor| ancestor.key);
            let trees = earlier.filter(|root| Some(root) != own_root).map(Some).chain([None]);
            let (root, reader) = trees
                .filter_map(|root| Some((root, *readers.get(&root)?)))
                .min_by_key(|(_, reader)| reader.key)?;
            let writes_too = root.is_some_and(|root| writing_roots.contains(&root));
            (!writes_too).then_some(Hold { holder, reader, output })
        },
    )
}

fn make(case: Case<'_>, group: Vec<(Hold<'_>, OrphanTree)>) -> Option<Finding> {
    let (holds, trees): (Vec<_>, Vec<_>) = group.into_iter().unzip();
    let Hold { holder, reader, output } = *holds.first()?;
    let evidence = match case.scene.sight {
        // Some of the pipe's holders may be hidden from this user.
        Sight::Unprivileged => Evidence::Guessed,
        _ => evidence_of_adoption(case.scene.table.get(trees.first()?.root)?),
    };
    let mut finding = Finding::new(case, Kind::OutputHeld, Subject::Living(holder), evidence);
    finding.set_trees(case, trees);
    let (name, holder, reader) =
        (holder.name(), ProcessRef::from(holder), ProcessRef::from(reader));
    let stream = if output.number == 1 { "stdout" } else { "stderr" };
    let medium = if output.class == class::SOCKET_PAIR { "socket" } else { "pipe" };
    let others = match holds.len() - 1 {
        0 => String::new(),
        more => format!(" So do {more} more like it."),
    };
    finding.report.headline = format!("{name} keeps {} waiting for output", reader.name);
    finding.report.summary = format!(
        "The command has exited, but the orphan {holder} still holds its {stream} {medium}, so {reader} sees no end of file.{others}"
    );
    finding.detail("holder", holder.to_string());
    finding.detail("reader", reader.to_string());
    finding.report.reader = Some(reader);
    finding.report.fix =
        format!("redirect its output ({name} >log 2>&1 &), or run the command under `reaper run`");
    finding.report.will_not_help =
        Some("an init, waiting longer, killing the command (it has exited)".into());
    Some(finding)
}
