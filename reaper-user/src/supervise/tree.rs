//! Finds the job's processes: the descendants of this process, and nothing else.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Job;
use super::allow::Allowed;
use super::lineage::{Lineage, Origin};
use super::process::{Identity, Process};
use reaper_core::answer::Answer;
use reaper_core::program::{Certainty, Role};

/// A larger tree is ended over several looks.
const MAX_PER_LOOK: usize = 65_536;

pub struct Member {
    pub process: Process,
    pub origin: Origin,
    /// `None` where it is the wrapper.
    pub parent: Option<Identity>,
    pub is_command: bool,
    /// It has an allowed name, or may have one, or an ancestor does.
    pub is_allowed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// It is certain that all that remain are allowed.
    OnlyAllowed,
    OthersMayRemain,
    CutShort,
}

pub struct Tree {
    root: Identity,
    command: Option<Identity>,
    allowed: Allowed,
    has_allow_list: bool,
    /// Orphans whose parent was never seen, and that are yet to be judged by `allowed`.
    strangers: FxHashSet<Identity>,
    lineage: Lineage,
    kernel_lists_children: bool,
    was_cut_short: bool,
}

impl Tree {
    pub fn new(job: &Job, root: Identity, command: Option<Identity>) -> Self {
        Self {
            root,
            command,
            allowed: Allowed::new(job.allow.clone()),
            has_allow_list: !job.allow.is_empty(),
            strangers: FxHashSet::default(),
            lineage: Lineage::new(&job.command),
            kernel_lists_children: Path::new("/proc/thread-self/children").exists(),
            was_cut_short: false,
        }
    }

    pub fn command_name(&self) -> Arc<str> {
        self.lineage.command_name()
    }

    /// Dead ones included. None of these PIDs can pass to another process until it is collected.
    pub fn own_children(&self) -> Vec<u32> {
        let children = Children::read(self.kernel_lists_children);
        self.root.find().map_or(Vec::new(), |root| children.of(&root))
    }

    /// Visits the live members, parents first. One that moves meanwhile may be missed until the
    /// next look.
    pub fn look(&mut self, must_end: impl Fn() -> bool, visit: impl FnMut(&Member)) -> Look {
        if self.has_allow_list && !self.find_what_the_allowed_left(&must_end) {
            return Look::CutShort;
        }
        self.walk(must_end, visit)
    }

    /// Says whether it got through. Whoever may have left a new orphan must be known before that is judged.
    fn find_what_the_allowed_left(&mut self, must_end: impl Fn() -> bool) -> bool {
        if self.walk(must_end, |_| {}) == Look::CutShort {
            return false;
        }
        self.allowed.look_for_lost_children();
        for stranger in self.strangers.drain() {
            if self.allowed.may_have_left(stranger) {
                self.lineage.note_allowed_ancestor(stranger);
            }
        }
        true
    }

    fn walk(&mut self, must_end: impl Fn() -> bool, mut visit: impl FnMut(&Member)) -> Look {
        // What a look did not reach has not gone.
        if !std::mem::take(&mut self.was_cut_short) {
            self.lineage.begin_look();
        }
        let Some(root) = self.root.find() else {
            return Look::OthersMayRemain;
        };
        let children = Children::read(self.kernel_lists_children);
        let own_children = children.of(&root);
        let mut allowed_own_children = 0;
        // Newest first, which is the best chance of catching one that keeps forking and exiting.
        let mut queue: Vec<_> =
            own_children.iter().map(|&pid| (pid, Lister::new(self.root))).collect();
        for _ in 0..MAX_PER_LOOK {
            let Some((pid, lister)) = queue.pop() else {
                break;
            };
            if must_end() {
                self.was_cut_short = true;
                return Look::CutShort;
            }
            let Some(member) = self.admit(pid, lister) else {
                continue;
            };
            let is_unread = member.origin.program.certainty == Certainty::Unread;
            let is_stranger = self.strangers.contains(&member.process.identity);
            let is_too_early = (is_stranger && self.allowed.may_leave(member.process.identity))
                || (self.has_allow_list && is_unread && !member.origin.is_stuck);
            if is_too_early && !member.is_command && !member.is_allowed {
                // The next look can tell whether it is allowed.
                continue;
            }
            // Listed before the visit, whose signal may send them to another parent.
            let below = children.of(&member.process).into_iter().enumerate();
            queue.extend(below.map(|(place, pid)| (pid, Lister::of(&member, place))));
            allowed_own_children += usize::from(lister.identity == self.root && member.is_allowed);
            visit(&member);
        }
        let only_allowed =
            allowed_own_children == own_children.len() && self.own_children() == own_children;
        if only_allowed { Look::OnlyAllowed } else { Look::OthersMayRemain }
    }

    /// A listed PID is only a hint, because it may have been reused since. The proof of descent
    /// is that the opened process names a parent that is a member, and still is afterwards.
    fn admit(&mut self, pid: u32, lister: Lister) -> Option<Member> {
        let Lister { identity: lister, is_allowed: lister_is_allowed, may_have_adopted } = lister;
        let process = Process::open(pid).filter(Process::is_alive)?;
        let parent = match process.parent {
            parent if parent == self.root.pid => None,
            parent if parent == lister.pid && lister.find().is_some() => Some(lister),
            _ => return None,
        };
        let identity = process.identity;
        let is_command = self.command.is_some_and(|command| command.may_be(identity));
        if self.has_allow_list
            && !is_command
            && (parent.is_none() || may_have_adopted)
            && !self.lineage.is_known(identity)
        {
            self.strangers.insert(identity);
        }
        let origin = match is_command {
            true => self.lineage.note_command(&process),
            false => self.lineage.note(&process, Some(lister).filter(|&it| it != self.root)),
        };
        if lister_is_allowed {
            self.lineage.note_allowed_ancestor(identity);
        }
        // In the midst of an exec it has no name for a moment, which allows nothing.
        let is_named = self.allowed.names(&process, &origin) != Answer::No
            && !origin.is_helper
            && (origin.is_stuck || origin.program.certainty != Certainty::Unread);
        let is_allowed =
            !is_command && (is_named || lister_is_allowed || origin.has_allowed_ancestor);
        if is_allowed {
            self.allowed.note_member(identity);
        }
        Some(Member { process, origin, parent, is_command, is_allowed })
    }
}

/// The process that has a PID among its children.
#[derive(Clone, Copy)]
struct Lister {
    identity: Identity,
    is_allowed: bool,
    may_have_adopted: bool,
}

impl Lister {
    fn new(identity: Identity) -> Self {
        Self { identity, is_allowed: false, may_have_adopted: false }
    }

    /// `/proc` does not show who is a subreaper. An init starts one child, and adopts the rest.
    fn of(member: &Member, place: usize) -> Self {
        let is_init = member.origin.is_helper || Role::of(member.origin.name()).is_known_adopter();
        Self {
            identity: member.process.identity,
            is_allowed: member.is_allowed,
            may_have_adopted: is_init && place > 0,
        }
    }
}

enum Children {
    ListedByKernel,
    /// For kernels without `CONFIG_PROC_CHILDREN`: every process, by parent.
    Scanned(FxHashMap<u32, Vec<u32>>),
}

impl Children {
    fn read(kernel_lists_children: bool) -> Self {
        if kernel_lists_children {
            return Self::ListedByKernel;
        }
        let mut by_parent = FxHashMap::<u32, Vec<u32>>::default();
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for process in pids.filter_map(Process::open) {
            by_parent.entry(process.parent).or_default().push(process.identity.pid);
        }
        Self::Scanned(by_parent)
    }

    fn of(&self, parent: &Process) -> Vec<u32> {
        match self {
            Self::ListedByKernel => parent.listed_children(),
            Self::Scanned(all) => all.get(&parent.identity.pid).cloned().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    fn tree_below(pid: u32) -> Tree {
        let job = Job { command: vec!["sh".into()], ..Job::default() };
        Tree::new(&job, Process::open(pid).unwrap().identity, None)
    }

    #[test]
    fn only_descendants_are_found_with_or_without_the_kernels_lists() {
        let script = r#"sh -c 'sh -c "echo \$PPID \$\$; read _"; :'; :"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        let line = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let expected: Vec<u32> = line.split(' ').map(|pid| pid.parse().unwrap()).collect();

        let mut tree = tree_below(shell.id());
        for kernel_lists_children in [tree.kernel_lists_children, false] {
            tree.kernel_lists_children = kernel_lists_children;
            let mut found = Vec::new();
            let look = tree.look(|| false, |member| found.push(member.process.identity.pid));
            assert_eq!(look, Look::OthersMayRemain);
            assert_eq!(found, expected);
        }

        // As if a listed PID had been reused by a stranger, and then as if its lister's had.
        assert!(tree.admit(std::process::id(), Lister::new(tree.root)).is_none());
        let lister = Process::open(expected[0]).unwrap().identity;
        assert!(tree.admit(expected[1], Lister::new(lister)).is_some());
        assert!(
            tree.admit(expected[1], Lister::new(Identity { start_ticks: 1, ..lister })).is_none()
        );
        shell.wait().unwrap();
    }
}
