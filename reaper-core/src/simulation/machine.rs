//! A simulated kernel with a daemon on it, and what a person can do there.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::checks::{Judge, Score};
use super::host::{Daemon, Faults, Outside};
use super::kernel::Kernel;
use super::rules::Rule;
use super::truth::{Group, Id, MILLISECOND, SECOND};
use crate::checkpoint::{self, Site};
use crate::config::Config;
use crate::diagnose::Coverage;
use crate::input::{Approval, Order, Ticket};
use crate::lineage::Process;
use crate::report::{Action, AnsweredBy};
use crate::time::{Calendar, Clocks, Moment};
use crate::workload::{CgroupDirectory, Viewpoint};
use crate::{Core, Input, Restored, Setup};

/// 2026-01-01
const BOOTED: Duration = Duration::from_secs(1_767_225_600);

pub struct Machine {
    pub kernel: Kernel,
    pub core: Core,
    pub daemon: Daemon,
    pub faults: Faults,
    /// What the daemons have written and done.
    pub outside: Outside,
    pub site: Site,
    config: String,
    /// For a random history: its seed, its rules, and where it is scored.
    pub trial: Option<(u64, Vec<Rule>, Rc<RefCell<Score>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It writes a last checkpoint.
    Orderly,
    Killed,
}

impl Machine {
    /// The daemon runs from the first [`Self::run_for`] on.
    pub fn new(mut kernel: Kernel, config: &str) -> Self {
        let scope = kernel.setting.is_scoped.then_some((0, Group::LAB_ID));
        let mut machine = Self {
            core: attach(&mut kernel, config),
            kernel,
            daemon: Daemon::default(),
            faults: Faults::default(),
            outside: Outside::default(),
            site: Site { boot_id: "first".into(), pid_namespace: 1, scope },
            config: config.into(),
            trial: None,
        };
        machine.core.restore(machine.site.clone(), Restored::Nothing);
        machine
    }

    pub fn wait_until_ready(&mut self) {
        self.run_until(|machine| machine.daemon.ready_at > 0);
    }

    pub fn run_for(&mut self, time: u64) {
        let until = self.kernel.now + time;
        self.carry_out_all();
        while self.kernel.now < until {
            self.step(until);
        }
    }

    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let until = self.kernel.now + 3600 * SECOND;
        self.carry_out_all();
        while !is_done(self) {
            assert!(self.kernel.now < until, "it did not happen within an hour");
            self.step(until);
        }
    }

    /// As `reaper status` asks for one.
    pub fn review(&mut self) {
        let ticket = self.new_ticket();
        self.give(Input::Review(ticket));
        self.run_until(|machine| machine.daemon.reviewed == Some(ticket));
    }

    /// `race` happens between the drain and the walk of the next snapshot.
    pub fn review_racing(&mut self, race: impl FnOnce(&mut Kernel) + 'static) {
        self.faults.race = Some(Box::new(race));
        self.review();
    }

    /// As `reaper clean --yes` does, when `caller` runs it.
    pub fn clean(&mut self, finding: &str, force: bool, caller: Id) -> Result<Action, String> {
        let plan = self.order(finding, force, caller, None)?.plan;
        let roots = plan.trees.iter().map(|tree| tree.root).collect();
        let spared = plan.spared.iter().map(|one| one.process.pid).collect();
        let finding = if finding.parse::<u32>().is_ok() { finding } else { &plan.finding };
        self.order(finding, force, caller, Some(Approval { roots, spared }))
    }

    pub fn order(
        &mut self,
        finding: &str,
        force: bool,
        caller: Id,
        approved: Option<Approval>,
    ) -> Result<Action, String> {
        let (finding, caller_pid) = (finding.into(), self.kernel.pid(caller));
        let order = Order {
            finding,
            force,
            app_adopter: false,
            approved,
            within: None,
            caller_pid,
            caller_uid: 0,
        };
        let ticket = self.new_ticket();
        self.give(Input::Clean(ticket, order));
        self.run_until(|machine| machine.daemon.cleaned.is_some());
        self.daemon.cleaned.take().unwrap()
    }

    pub fn reload(&mut self, config: &str) {
        self.give(Input::ReloadBegan);
        self.daemon.is_reloading = true;
        self.run_for(5 * MILLISECOND);
        self.daemon.is_reloading = false;
        self.config = config.into();
        self.give(Input::Reloaded(Ok(Box::new(parse(config)))));
    }

    /// `meanwhile` happens while no daemon runs.
    pub fn restart<T>(&mut self, stop: Stop, meanwhile: impl FnOnce(&mut Self) -> T) -> T {
        if stop == Stop::Orderly {
            self.drain();
            self.give(Input::Stop);
            self.carry_out_all();
            self.run_until(|machine| !machine.core.is_acting());
            self.drain();
            self.outside.checkpoint = self.core.checkpoint();
        }
        self.kernel.narrate(format_args!("  the daemon stops: {stop:?}"));
        self.kernel.restarts += 1;
        self.judge().inspect(|judge| judge.events());
        self.kernel.detach();
        let outcome = meanwhile(self);
        let restored = match self.outside.checkpoint.as_deref().map(checkpoint::decode) {
            None => Restored::Nothing,
            Some(Ok(checkpoint)) => Restored::Checkpoint(Box::new(checkpoint)),
            Some(Err(why)) => Restored::Skipped(format!("{why:?}")),
        };
        self.daemon = Daemon::default();
        self.core = attach(&mut self.kernel, &self.config);
        self.core.restore(self.site.clone(), restored);
        for task in
            self.kernel.tasks.iter_mut().filter(|one| self.core.model.table.get(one.key).is_none())
        {
            task.fork_was_sent = false;
            task.fork_was_lost = false;
        }
        self.wait_until_ready();
        outcome
    }

    pub fn entry(&self, id: Id) -> Option<&Process> {
        self.core.model.table.get(self.kernel[id].key)
    }

    pub fn judge(&self) -> Option<Judge<'_>> {
        let (seed, rules, score) = self.trial.as_ref()?;
        Some(Judge { seed: *seed, machine: self, kernel: &self.kernel, rules, score })
    }

    pub fn give(&mut self, input: Input) {
        self.core.handle(clocks(&mut self.kernel), input);
    }

    fn new_ticket(&mut self) -> Ticket {
        Ticket(self.kernel.next_serial())
    }
}

pub fn clocks(kernel: &mut Kernel) -> Clocks {
    let calendar = Calendar { booted: BOOTED, namespace_offset: 0 };
    Clocks { now: Moment(kernel.tick()), cpu: Duration::from_nanos(kernel.cpu), calendar }
}

fn parse(config: &str) -> Config {
    Config::parse(config.as_bytes(), "simulation.toml").unwrap()
}

fn attach(kernel: &mut Kernel, config: &str) -> Core {
    kernel.attached_at = Some(kernel.tick());
    let viewpoint = Viewpoint {
        cgroup_roots: [Group::ROOT_ID, 0],
        cgroups: kernel.announce(None),
        scope: kernel.setting.is_scoped.then_some((0, Group::LAB_ID)),
        directories: vec![CgroupDirectory {
            hierarchy: 0,
            id: Group::ROOT_ID,
            path: "/sys/fs/cgroup".into(),
            can_have_limit: false,
        }],
        ..Viewpoint::default()
    };
    let (config, coverage) = (parse(config), Coverage::Continuous);
    Core::new(Setup { viewpoint, config, coverage, role: AnsweredBy::Daemon }, clocks(kernel))
}
