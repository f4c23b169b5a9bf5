//! Ends what is left of the job: SIGTERM, and SIGKILL for what outlasts that.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{Pid, WaitStatus};

use super::brake::Brake;
use super::children::{self, Remaining};
use super::output::Output;
use super::process::Identity;
use super::report::{Leftover, Leftovers, MAX_LISTED, Outcome};
use super::signals;
use super::starvation::Starvation;
use super::tree::{Look, Member, Tree};

/// Past this many, processes get SIGKILL only and are not counted.
const MAX_TRACKED: usize = 65_536;
/// After SIGKILL, how long nothing may end before the rest are taken to be unable to. On a
/// loaded machine, exits can wait seconds for a lock in the kernel.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Bounds the killing where something that may not be signalled keeps starting more.
const LONGEST_KILLING: Duration = Duration::from_secs(15);
/// The same for a job that starves the wrapper, which then gets through only a few at a time.
const LONGEST_STARVED_KILLING: Duration = Duration::from_secs(300);
/// However short the grace, every process gets its SIGTERM unless the job starves the wrapper.
const SHORTEST_STARVATION: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

struct Target {
    /// The look that first signalled it.
    look: u64,
    outcome: Outcome,
}

struct Sweep<'a> {
    output: &'a Output,
    look: u64,
    targets: FxHashMap<Identity, Target>,
    listed: Vec<(Identity, Leftover)>,
    leak_count: usize,
}

/// `changed` hears of every child that is collected on the way.
pub fn sweep(
    tree: &mut Tree,
    output: &Output,
    term_grace: Duration,
    mut changed: impl FnMut(Pid, WaitStatus),
) -> Leftovers {
    let mut sweep =
        Sweep { output, look: 0, targets: FxHashMap::default(), listed: Vec::new(), leak_count: 0 };
    let kill_at = Instant::now() + term_grace;
    let mut last_progress = kill_at;
    let (mut pause, mut brake, mut may_collect) = (SHORTEST_PAUSE, Brake::default(), true);
    let is_finished = loop {
        let mut has_progressed = false;
        if may_collect {
            let remaining = children::collect(|pid, status| {
                has_progressed |= children::exit_status(status).is_some();
                changed(pid, status);
            });
            if remaining == Remaining::None {
                return sweep.conclude(Vec::new(), true);
            }
        }
        let now = Instant::now();
        let is_killing = sweep.look > 0 && now >= kill_at;
        has_progressed |= is_killing && brake.is_on && brake.stop_orphans(tree);
        let tracked_before = sweep.targets.len();
        sweep.look += 1;
        let starvation = Starvation::watch(SHORTEST_STARVATION);
        let must_end = || Instant::now() >= kill_at && starvation.has_begun();
        let look = tree.look(must_end, |member| match member.is_allowed {
            true => brake.release(member),
            false if is_killing => sweep.kill(member),
            false => sweep.terminate(member),
        });
        brake.is_on |= look == Look::CutShort;
        let has_news = sweep.targets.len() > tracked_before || look == Look::CutShort;
        may_collect = Instant::now() < kill_at || brake.lets_collect(tree, has_news);
        if has_progressed || has_news {
            (last_progress, pause) = (Instant::now().max(kill_at), SHORTEST_PAUSE);
        }
        let longest = if brake.is_on { LONGEST_STARVED_KILLING } else { LONGEST_KILLING };
        if look == Look::OnlyAllowed || now > (last_progress + STUCK_AFTER).min(kill_at + longest) {
            break look == Look::OnlyAllowed;
        }
        if look != Look::CutShort {
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let mut allowed = Vec::new();
    let starvation = Starvation::watch(LONGEST_KILLING);
    tree.look(
        || starvation.has_begun(),
        |member| {
            if member.is_allowed {
                brake.release(member);
            }
            if member.is_allowed && !member.origin.is_helper && allowed.len() < MAX_LISTED {
                allowed.push(sweep.describe(member, Outcome::Allowed));
            }
        },
    );
    sweep.conclude(allowed, is_finished)
}

impl Sweep<'_> {
    fn terminate(&mut self, member: &Member) {
        // What a process starts after its SIGTERM is likely its clean-up, and shares its time.
        let parent = member.parent.and_then(|parent| self.targets.get(&parent));
        let is_clean_up = member.parent.is_some() && parent.is_none_or(|it| it.look < self.look);
        if !is_clean_up && self.is_new(member) {
            self.track(member);
            self.signal(member, libc::SIGTERM, Outcome::Terminated);
            // A stopped process acts on SIGTERM only once it runs.
            let _ = signals::send(&member.process, libc::SIGCONT);
        }
    }

    fn kill(&mut self, member: &Member) {
        if self.is_new(member) {
            // Keeps it from forking while it is described.
            let _ = signals::send(&member.process, libc::SIGSTOP);
            self.track(member);
        }
        self.signal(member, libc::SIGKILL, Outcome::Killed);
    }

    fn signal(&mut self, member: &Member, signal: i32, if_sent: Outcome) {
        let outcome = match signals::send(&member.process, signal) {
            Ok(()) => if_sent,
            Err(Errno::SRCH) => return,
            Err(_) => Outcome::Refused,
        };
        if let Some(target) = self.targets.get_mut(&member.process.identity) {
            target.outcome = outcome;
        }
    }

    fn is_new(&self, member: &Member) -> bool {
        self.targets.len() < MAX_TRACKED && !self.targets.contains_key(&member.process.identity)
    }

    fn track(&mut self, member: &Member) {
        let identity = member.process.identity;
        self.targets.insert(identity, Target { look: self.look, outcome: Outcome::Exited });
        if !member.is_command && !member.origin.is_helper {
            self.leak_count += 1;
            if self.listed.len() < MAX_LISTED {
                self.listed.push((identity, self.describe(member, Outcome::Exited)));
            }
        }
    }

    fn describe(&self, member: &Member, outcome: Outcome) -> Leftover {
        Leftover {
            pid: member.process.identity.pid,
            origin: member.origin.clone(),
            held_output: self.output.is_held_by(&member.process),
            outcome,
        }
    }

    fn conclude(self, allowed: Vec<Leftover>, all_ended: bool) -> Leftovers {
        let settle = |(identity, leftover): (Identity, Leftover)| {
            let is_alive = !all_ended && identity.find().is_some_and(|it| it.is_alive());
            let outcome = match (self.targets[&identity].outcome, is_alive) {
                (Outcome::Refused, true) => Outcome::Refused,
                (Outcome::Refused, false) => Outcome::Exited,
                (_, true) => Outcome::Survived,
                (outcome, false) => outcome,
            };
            Leftover { outcome, ..leftover }
        };
        let mut leaked: Vec<_> = self.listed.into_iter().map(settle).collect();
        // One that took an allowed name after its SIGTERM was left running after all.
        leaked.retain(|leak| !allowed.iter().any(|it| it.pid == leak.pid));
        leaked.sort_by_key(|leak| leak.pid);
        let unlisted = self.leak_count.saturating_sub(MAX_LISTED);
        Leftovers { leaked, unlisted, allowed, all_ended }
    }
}
