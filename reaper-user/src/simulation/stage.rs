//! A calm machine with an observer, for histories that are written out.

use super::kernel::{Into, Kernel, Setting, Step};
use super::observer::Observer;
use super::rules::{self, ORPHAN_GRACE};
use super::truth::{Group, Id, MILLISECOND, SECOND};
use crate::diagnose::{Pressure, diagnose};
use crate::enforce::plan::{self, Authority, Mandate};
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

    pub fn losing<T>(&mut self, what: impl FnOnce(&mut Kernel) -> T) -> T {
        self.kernel.loss = 100;
        let outcome = what(&mut self.kernel);
        self.kernel.loss = 0;
        outcome
    }

    pub fn rest(&mut self) {
        self.observer.idle(&mut self.kernel, ORPHAN_GRACE + 2 * SECOND);
    }

    pub fn entry(&self, id: Id) -> &Process {
        self.observer.entry(&self.kernel, id).expect("it is in the table")
    }

    /// What `reaper clean --force` would touch, over all findings.
    pub fn targets(&mut self) -> Vec<Id> {
        self.observer.review(&mut self.kernel);
        let scene = self.observer.scene(&self.kernel);
        let mandate = Mandate { authority: Authority::Hand { force: true }, own: &[], only: None };
        let findings = diagnose(&scene, &mut Pressure::default());
        let keys = findings.iter().flat_map(|one| plan::make(&scene, one, &mandate).targets);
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
