//! Brings a job that forks and exits without pause to a halt, so that the sweep can end it.
//!
//! Such a job lives on the PIDs that the wrapper frees for it. So its zombies are left uncollected
//! for as long as it grows, and under a PID limit it runs into that. If it starves the wrapper,
//! its orphans are stopped first, which costs far less than to describe and kill them.

use rustc_hash::FxHashSet;

use super::process::directory_of;
use super::signals;
use super::tree::{Member, Tree};

/// A job with no PID limit must not fill the host with zombies on the wrapper's account.
const MAX_UNCOLLECTED: usize = 4096;
const MAX_PASSES: usize = 64;

#[derive(Default)]
pub struct Brake {
    /// The job has starved the wrapper.
    pub is_on: bool,
    children: usize,
    /// The children that were sent SIGSTOP since the last collection.
    stopped: FxHashSet<u32>,
    allowed: FxHashSet<u32>,
}

impl Brake {
    /// Says whether it found any that had not been stopped.
    pub fn stop_orphans(&mut self, tree: &Tree) -> bool {
        let before = self.stopped.len();
        for _ in 0..MAX_PASSES {
            let mut children = tree.own_children();
            children.retain(|&pid| !self.allowed.contains(&pid) && self.stopped.insert(pid));
            if children.is_empty() {
                break;
            }
            // The newest are the likeliest to be alive.
            for &pid in children.iter().rev() {
                let _ = directory_of(pid).and_then(|child| signals::send(child, libc::SIGSTOP));
            }
        }
        self.stopped.len() > before
    }

    /// One that no look had met may have been stopped with the rest.
    pub fn release(&mut self, allowed: &Member) {
        let pid = allowed.process.identity.pid;
        if self.allowed.insert(pid) && self.stopped.contains(&pid) {
            let _ = signals::send(&allowed.process, libc::SIGCONT);
        }
    }

    /// `has_news` says that the latest look found a new process, or was cut short.
    pub fn lets_collect(&mut self, tree: &Tree, has_news: bool) -> bool {
        let children = tree.own_children().len();
        let has_grown = children > std::mem::replace(&mut self.children, children);
        if (has_news || has_grown) && (self.is_on || children < MAX_UNCOLLECTED) {
            return false;
        }
        self.stopped.clear();
        true
    }
}
