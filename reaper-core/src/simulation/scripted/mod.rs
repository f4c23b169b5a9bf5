//! Histories that are written out, on a calm machine and at the default graces.

mod actions;
mod advice;
mod deaths;
mod guards;
mod incidents;
mod limits;
mod live;
mod pace;
mod permits;
mod pods;
mod populations;
mod races;
mod reach;
mod reparents;
mod restarts;
mod secrets;
mod shared_limits;
mod stored_files;
mod true_records;
mod usage;
mod usage_verdicts;
mod verdicts;

use super::kernel::{Into, Kernel, Setting, Step};
use super::machine::Machine;
use super::rules::ORPHAN_GRACE;
use super::truth::{Group, Id, MILLISECOND, SECOND};
use crate::enforce::guards::Authority;
use crate::enforce::plan::{self, PlanRequest, Planned};
use crate::engine::Reported;
use crate::history::Query;
use crate::lineage::Process;
use crate::report::{self, Kind};
use crate::signal::SIGKILL;
use crate::views::{self, Past, Question, Within};

/// The container's PID 1, `tini`, and its child, `make`.
const INIT: Id = 1;
const APP: Id = 2;
const CONTAINER: Group = Group::Container(0);
const SERVICE: Group = Group::Service;
const FAILURE: u32 = 1 << 8;
/// Ends whatever is abandoned.
const ENFORCE: &str =
    "[enforce]\nmode = 'on'\n[[enforce.rule]]\naction = 'terminate'\ncgroup = '/lab/*'\n";

impl Machine {
    /// With one container, and a daemon that has this configuration.
    fn calm(config: &str) -> Self {
        Self::calm_after(config, |_| ()).0
    }

    /// `earlier` happens before the daemon starts.
    fn calm_after<T>(config: &str, earlier: impl FnOnce(&mut Kernel) -> T) -> (Self, T) {
        let mut kernel = Kernel::boot(0, Setting { is_scoped: true, ..Setting::default() });
        kernel.fork(0, Into::New);
        kernel.take(INIT, Step::Migrate(CONTAINER));
        kernel.take(INIT, Step::Exec("tini"));
        assert_eq!(kernel.run(INIT, "make"), APP);
        let outcome = earlier(&mut kernel);
        let mut machine = Self::new(kernel, config);
        machine.wait_until_ready();
        (machine, outcome)
    }

    fn losing<T>(&mut self, what: impl FnOnce(&mut Kernel) -> T) -> T {
        self.kernel.loss = 100;
        let outcome = what(&mut self.kernel);
        self.kernel.loss = 0;
        outcome
    }

    /// Does something so many times, with this pause after each.
    fn repeat(&mut self, times: u64, pause: u64, what: impl Fn(&mut Kernel)) {
        for _ in 0..times {
            what(&mut self.kernel);
            self.run_for(pause);
        }
    }

    /// Until the graces are over, and the daemon has noticed.
    fn rest(&mut self) {
        self.run_for(ORPHAN_GRACE + 6 * SECOND);
    }

    /// Has the init kill the application, and rests.
    fn abandon(&mut self) {
        self.kernel.kill(APP, SIGKILL, Some(INIT));
        self.rest();
    }

    fn process(&self, id: Id) -> &Process {
        self.entry(id).expect("it is in the table")
    }

    fn reparents(&self) -> &[Reported] {
        &self.core.events.transitions.reparents
    }

    fn status(&self) -> report::Status {
        views::status(&self.core, Within(None), false)
    }

    fn search(&self, query: Query) -> report::History {
        let mut search = views::begin_search(&self.core, Within(None), query, None);
        search.take_file("history", &self.outside.history_file());
        search.finish(report::AnsweredBy::Daemon)
    }

    fn explain(&self, what: &str, inside: Option<&str>) -> anyhow::Result<report::Story> {
        let question = Question::parse(what, inside.map(String::from))?;
        let focus = question.focus(&self.core.model, Within(None), &<_>::default())?;
        let mut past = Past::default();
        for query in &focus.queries {
            if past.is_empty() {
                past.add(query, self.search(query.clone()), 0);
            }
        }
        views::story(&self.core, Within(None), &focus, &past)
    }

    #[track_caller]
    fn finding(&self, kind: Kind) -> report::Finding {
        let findings = self.status().findings;
        let found = findings.iter().find(|finding| finding.kind == kind).cloned();
        found.unwrap_or_else(|| panic!("there is no {kind} among {findings:#?}"))
    }

    /// One for each finding, by the first rule or else as `reaper clean --force` would make it.
    fn plans(&mut self) -> Vec<Planned> {
        self.review();
        let (model, own) = (&self.core.model, &<_>::default());
        let rule = model.config.enforce.rules().next();
        let authority =
            rule.map_or(Authority::Hand { force: true, app_adopter: false }, Authority::Rule);
        let request = PlanRequest { authority, own, only: None };
        self.core.tracker.current().map(|finding| plan::make(model, finding, &request)).collect()
    }

    /// What those plans would touch.
    fn targets(&mut self) -> Vec<Id> {
        let keys = self.plans().into_iter().flat_map(|planned| planned.targets);
        keys.map(|key| self.kernel.id_of(key)).collect()
    }

    /// Why they would touch nothing.
    fn refusals(&mut self) -> Vec<String> {
        assert!(self.targets().is_empty());
        self.plans().into_iter().filter_map(|planned| planned.plan.refusal).collect()
    }
}

impl Kernel {
    fn run(&mut self, parent: Id, name: &'static str) -> Id {
        let child = self.fork(parent, Into::Same).unwrap();
        self.take(child, Step::Exec(name));
        child
    }

    /// A container runtime on the host.
    fn start_runtime(&mut self) -> Id {
        self.run_in(Group::Runtime, 0, "containerd-shim")
    }

    fn run_in(&mut self, group: Group, parent: Id, name: &'static str) -> Id {
        let process = self.run(parent, name);
        self.take(process, Step::Migrate(group));
        process
    }

    /// A container. Gives its PID 1.
    fn start_under(&mut self, runtime: Id, number: u8, name: &'static str) -> Id {
        let init = self.fork(runtime, Into::New).unwrap();
        self.take(init, Step::Migrate(Group::Container(number)));
        self.take(init, Step::Exec(name));
        init
    }

    /// As `kubectl exec` and probes do.
    fn enter(&mut self, runtime: Id, beside: Id, name: &'static str) -> Id {
        let entered = self.fork(runtime, Into::NamespaceOf(beside)).unwrap();
        self.take(entered, Step::Migrate(self[beside].group));
        self.take(entered, Step::Exec(name));
        entered
    }

    /// One that does not end it.
    fn signal(&mut self, id: Id, signal: u32, sender: Id, flags: u32) {
        self.tick();
        self.on_signal(id, signal, Some(sender), flags);
    }

    /// The whole exit, and the wait.
    fn end(&mut self, id: Id, status: u32) {
        self.take(id, Step::Exit(status));
        self.run_for(MILLISECOND / 10);
    }

    /// A job that exits 0 and leaves this program running.
    fn leave_behind(&mut self, parent: Id, name: &'static str) -> Id {
        let job = self.run(parent, "job");
        let left = self.run(job, name);
        self.end(job, 0);
        left
    }
}
