//! A calm machine with an observer, for histories that are written out.

use super::kernel::{Into, Kernel, Setting, Step};
use super::observer::Observer;
use super::rules;
use super::truth::{Group, Id, MILLISECOND, SECOND};
use crate::config::Config;
use crate::diagnose::{Pressure, diagnose};
use crate::enforce::plan::{self, Authority, Mandate, Planned};
use crate::lineage::Process;

pub struct Stage {
    pub kernel: Kernel,
    pub observer: Observer,
    /// A container's PID 1, `tini`.
    pub init: Id,
    /// Its child, `make`.
    pub app: Id,
}

impl Stage {
    pub fn new() -> Self {
        Self::after(|_, _| ()).0
    }

    /// `earlier` gets the application, before the observer starts.
    pub fn after<T>(earlier: impl FnOnce(&mut Kernel, Id) -> T) -> (Self, T) {
        let mut kernel = Kernel::boot(0, Setting { is_scoped: true, ..Setting::default() });
        let init = kernel.fork(0, Into::New).unwrap();
        kernel.take(init, Step::Migrate(Group::Container(0)));
        kernel.take(init, Step::Exec("tini"));
        let app = kernel.run(init, "make");
        let outcome = earlier(&mut kernel, app);
        let observer = Observer::attach(&mut kernel, rules::config(&[]), 0);
        (Self { kernel, observer, init, app }, outcome)
    }

    /// The graces are the default ones, unless the text sets them.
    pub fn configured(mut self, toml: &str) -> Self {
        self.observer.config = Config::parse(toml.as_bytes(), "stage.toml").unwrap();
        self
    }

    pub fn losing<T>(&mut self, what: impl FnOnce(&mut Kernel) -> T) -> T {
        self.kernel.loss = 100;
        let outcome = what(&mut self.kernel);
        self.kernel.loss = 0;
        outcome
    }

    pub fn rest(&mut self) {
        let grace = self.observer.config.observe.orphan_grace.as_nanos() as u64;
        self.observer.idle(&mut self.kernel, grace + 2 * SECOND);
    }

    pub fn entry(&self, id: Id) -> &Process {
        self.observer.entry(&self.kernel, id).expect("it is in the table")
    }

    /// One for each finding, by the first rule or else as `reaper clean --force` would make it.
    pub fn plans(&self) -> Vec<Planned> {
        let (scene, own) = (self.observer.scene(&self.kernel), &<_>::default());
        let rule = self.observer.config.enforce.rules().next();
        let authority = rule.map_or(Authority::Hand { force: true }, Authority::Rule);
        let findings = diagnose(&scene, &mut Pressure::default());
        findings
            .iter()
            .map(|one| plan::make(&scene, one, &Mandate { authority, own, only: None }))
            .collect()
    }

    /// What those plans would touch, after a review.
    pub fn targets(&mut self) -> Vec<Id> {
        self.observer.review(&mut self.kernel);
        let keys = self.plans().into_iter().flat_map(|planned| planned.targets);
        keys.map(|key| self.kernel.id_of(key)).collect()
    }
}

impl Kernel {
    pub fn run(&mut self, parent: Id, name: &'static str) -> Id {
        let child = self.fork(parent, Into::Same).unwrap();
        self.take(child, Step::Exec(name));
        child
    }

    /// The whole exit, and the wait.
    pub fn end(&mut self, id: Id, status: u32) {
        self.take(id, Step::Exit(status));
        self.run_for(MILLISECOND / 10);
    }
}
