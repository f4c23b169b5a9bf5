//! A fact that is missing spares, and evidence against a kill is kept.

use reaper_common::record::class;
use serde_json::Value;

use super::stored_files::{json_lines, with_checksums};
use super::{APP, CONTAINER, ENFORCE, FAILURE, INIT, Machine, SERVICE};
use crate::output::Signal;
use crate::report::{ActionResult, Kind, Severity};
use crate::signal::{SIGKILL, SIGTERM};
use crate::simulation::kernel::{Into, Kernel, Step};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{File, Group, Habit, Id, MINUTE, SECOND};

const NAMED: &str = "[[enforce.rule]]\naction = 'terminate'\nname = 'worker'\n";

impl Kernel {
    /// Its launcher is the caller's to end.
    pub(super) fn start_server(&mut self, launcher: Id) -> Id {
        let server = self.run(launcher, "worker");
        self.take(server, Step::Setsid);
        self.open(server, class::LISTENER, None);
        server
    }

    pub(super) fn start_nohup_job(&mut self, launcher: Id) -> Id {
        let job = self.run(launcher, "nohup");
        self[job].files[0] = File { number: 1, class: class::FILE, inode: 2, ..File::default() };
        self.take(job, Step::Exec("worker"));
        job
    }
}

impl Machine {
    pub(super) fn visit(&mut self, server: Id) {
        let client = self.kernel.run(INIT, "client");
        self.kernel.connect(client, server);
        self.run_for(MINUTE);
        self.kernel.hang_up(server);
        self.kernel.end(client, 0);
    }
}

/// Of two abandoned servers, the first has had a client.
fn with_two_servers() -> (Machine, [Id; 2]) {
    let mut machine = Machine::calm(NAMED);
    let servers = [(); 2].map(|()| machine.kernel.start_server(APP));
    machine.kernel.end(APP, FAILURE);
    machine.rest();
    machine.visit(servers[0]);
    assert_eq!(machine.targets(), [servers[1]]);
    (machine, servers)
}

#[test]
fn a_server_that_has_had_a_client_stays_wanted_and_one_that_ran_unwatched_may_be() {
    for (stop, runs, is_unused_ended) in [
        (Stop::Orderly, false, true),
        (Stop::Killed, false, true),
        (Stop::Orderly, true, false),
        (Stop::Killed, true, false),
    ] {
        let (mut machine, [used, unused]) = with_two_servers();
        machine.restart(stop, |machine| {
            machine.kernel.run_for(SECOND);
            (0..u8::from(runs)).for_each(|_| machine.kernel.wake(unused));
        });
        machine.rest();
        assert_eq!(machine.targets(), Vec::from_iter(is_unused_ended.then_some(unused)));
        let findings = machine.status().findings;
        let of_used = findings.iter().find(|finding| finding.pids == [machine.kernel.pid(used)]);
        assert_eq!(
            of_used.map(|finding| (finding.severity, &finding.now)),
            Some((Severity::Info, &None))
        );
    }
}

#[test]
fn after_a_checkpoint_that_kept_no_clients_they_are_unknown() {
    let (mut machine, _) = with_two_servers();
    let ids = |machine: &Machine| -> Vec<_> {
        machine
            .status()
            .findings
            .into_iter()
            .map(|finding| (finding.id, finding.severity))
            .collect()
    };
    machine.rest();
    let before = ids(&machine);
    machine.restart(Stop::Orderly, |machine| {
        let mut lines = json_lines(machine.outside.checkpoint.as_ref().unwrap());
        for line in lines.iter_mut().filter_map(|line| line.as_object_mut()?.values_mut().next()) {
            for newer in ["has_all_evidence", "marks", "subject", "watch"] {
                if let Value::Object(fields) = line {
                    fields.remove(newer);
                }
            }
        }
        machine.outside.checkpoint = Some(with_checksums(&lines));
    });
    machine.rest();
    let refusals = machine.refusals().join("\n");
    assert!(
        refusals.contains("clients that reaper could not see") && refusals.contains("is wanted"),
        "{refusals}"
    );
    assert_eq!(ids(&machine), before);
}

#[test]
fn a_request_can_hide_among_more_clients_than_a_scan_keeps() {
    for (clients, is_ended) in [(3, true), (70, false)] {
        let mut machine = Machine::calm(NAMED);
        let server = machine.kernel.start_server(APP);
        (0..clients).for_each(|_| machine.kernel.accept(server, 8000));
        machine.abandon();
        machine.kernel.wake(server);
        machine.rest();
        assert_eq!(machine.targets() == [server], is_ended);
    }
}

#[test]
fn a_server_may_have_had_clients_before_the_daemon_started() {
    let (mut machine, ()) = Machine::calm_after("", |kernel| {
        let launcher = kernel.run(APP, "job");
        let server = kernel.start_server(launcher);
        kernel.pipe_output(server, APP);
        kernel.end(launcher, FAILURE);
        kernel.run_for(MINUTE);
    });
    machine.rest();
    let id = machine.finding(Kind::OutputHeld).id;
    let refusal = machine.order(&id, false, 0, None).unwrap().plan.refusal.unwrap();
    assert!(refusal.contains("clients that reaper could not see"), "{refusal}");
}

#[test]
fn later_failures_of_its_kind_take_nothing_from_a_wanted_server() {
    let mut machine = Machine::calm(NAMED);
    let step = machine.kernel.run(APP, "step");
    let server = machine.kernel.start_nohup_job(step);
    machine.kernel.listen(server, 8000);
    machine.kernel.end(step, SIGTERM);
    machine.repeat(3, MINUTE, |kernel| {
        let step = kernel.run(APP, "step");
        kernel.end(step, FAILURE);
    });
    assert!(machine.refusals()[0].contains("it shows that it is wanted"));
}

#[test]
fn a_failed_scan_takes_nothing_from_a_nohup_job_or_a_server() {
    let mut machine = Machine::calm(&format!("[enforce]\nmode = 'on'\n{NAMED}"));
    machine.faults.fails_scans = true;
    machine.kernel.start_nohup_job(APP);
    let server = machine.kernel.start_server(APP);
    let stray = machine.kernel.run(APP, "worker");
    machine.kernel.end(APP, FAILURE);
    machine.visit(server);
    machine.rest();
    machine.faults.fails_scans = false;
    machine.rest();
    assert_eq!(machine.signalled(), [stray]);
}

#[test]
fn an_exec_that_was_not_seen_may_have_been_nohup() {
    let (mut older, _) = Machine::calm_after(NAMED, |kernel| kernel.start_nohup_job(APP));
    let mut lossy = Machine::calm(NAMED);
    let job = lossy.kernel.run(APP, "sh");
    lossy.kernel[job].files[0].class = class::FILE;
    lossy.losing(|kernel| kernel.take(job, Step::Exec("nohup")));
    lossy.kernel.take(job, Step::Exec("worker"));
    for machine in [&mut older, &mut lossy] {
        machine.run_for(MINUTE);
        machine.kernel.end(APP, FAILURE);
        machine.rest();
        assert!(
            machine.refusals()[0].contains("did not see how it was started, so it may be wanted")
        );
    }
}

#[test]
fn a_sigkill_of_what_may_be_only_its_adopter_takes_nothing_from_a_nohup_job() {
    let (mut machine, _) = Machine::calm_after(NAMED, |kernel| {
        kernel[APP].is_subreaper = true;
        let launcher = kernel.fork(APP, Into::Same).unwrap();
        kernel.start_nohup_job(launcher);
        kernel.end(launcher, FAILURE);
    });
    machine.kernel.end(APP, SIGKILL);
    machine.rest();
    assert!(machine.refusals()[0].contains("it may be wanted"));
}

#[test]
fn a_unit_whose_files_cannot_be_read_may_keep_its_processes() {
    let mut machine = Machine::calm(NAMED);
    machine.faults.fails_units = true;
    let main = machine.kernel.run_in(SERVICE, 0, "make");
    let worker = machine.kernel.run(main, "worker");
    machine.kernel.end(main, FAILURE);
    machine.rest();
    assert!(machine.refusals()[0].contains("its unit's files could not be read"));
    machine.faults.fails_units = false;
    machine.rest();
    assert_eq!(machine.targets(), [worker]);
}

impl Machine {
    pub(super) fn signalled(&self) -> Vec<Id> {
        let mut all: Vec<_> = self.outside.signals.iter().map(|&(id, ..)| id).collect();
        all.dedup();
        all
    }
}

#[test]
fn a_frozen_tree_waits_for_the_thaw_and_force_does_not_reach_it() {
    let mut machine = Machine::calm(ENFORCE);
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel.frozen.insert(CONTAINER, 0);
    machine.abandon();
    let finding = machine.finding(Kind::Abandoned);
    assert_eq!(finding.now, None);
    assert!(finding.enforcement.unwrap().ends_with("its cgroup is frozen"));
    assert_eq!(machine.clean(&finding.id, true, 0).unwrap().result, ActionResult::Refused);
    assert!(machine.signalled().is_empty());
    machine.kernel.frozen.clear();
    machine.run_for(10 * SECOND);
    assert_eq!(machine.signalled(), [worker]);
}

#[test]
fn waking_at_the_thaw_after_a_long_freeze_does_not_make_a_rule_wait_again() {
    let mut machine = Machine::calm(&format!("{ENFORCE}after = '5m'"));
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel.frozen.insert(CONTAINER, 0);
    machine.abandon();
    machine.run_for(1800 * SECOND);
    machine.kernel.frozen.clear();
    machine.kernel.wake(worker);
    machine.run_for(40 * SECOND);
    assert_eq!(machine.signalled(), [worker]);
}

#[test]
fn a_freeze_during_the_grace_keeps_sigkill_back() {
    let mut machine = Machine::calm("");
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel[worker].on_sigterm = Some(|kernel, _| _ = kernel.frozen.insert(CONTAINER, 0));
    machine.abandon();
    let action = machine.clean(&machine.finding(Kind::Abandoned).id, false, 0).unwrap();
    assert_eq!(
        (action.result, &*action.survivors[0].reason),
        (ActionResult::Incomplete, "its cgroup is frozen")
    );
    assert!(machine.outside.signals.iter().all(|&(_, signal, _)| signal == Signal::Terminate));
}

#[test]
fn no_sigkill_is_sent_without_a_snapshot_that_could_show_a_freeze() {
    let mut machine = Machine::calm(ENFORCE);
    let worker = machine.kernel.run(APP, "worker");
    machine.kernel[worker].on_sigterm = Some(|_, _| ());
    machine.kernel.end(APP, FAILURE);
    machine.run_until(|machine| !machine.outside.signals.is_empty());
    machine.faults.fails_snapshots = true;
    machine.rest();
    assert!(machine.kernel[worker].is_alive());
}

#[test]
fn an_application_that_adopts_needs_its_flag_until_it_is_seen_to_leave_zombies() {
    let mut machine = Machine::calm("");
    machine.kernel.take(INIT, Step::Exec("postgres"));
    machine.kernel[INIT].habit = Habit::WaitsForItsOwn;
    let launcher = machine.kernel.run(APP, "job");
    machine.kernel.run(launcher, "worker");
    machine.kernel.end(launcher, FAILURE);
    machine.rest();
    let finding = machine.finding(Kind::Abandoned);
    assert_eq!(finding.now, Some(format!("reaper clean {} --app-adopter", finding.id)));
    let refusal = machine.order(&finding.id, false, 0, None).unwrap().plan.refusal.unwrap();
    assert!(refusal.ends_with("add --app-adopter"), "{refusal}");

    let zombie = machine.kernel.leave_behind(APP, "helper");
    machine.kernel.end(zombie, 0);
    machine.rest();
    assert_eq!(machine.finding(Kind::Abandoned).now, Some(format!("reaper clean {}", finding.id)));
    let held = machine.clean(&finding.id, false, 0).unwrap().held.unwrap();
    let command = cfg!(target_arch = "x86_64").then(|| machine.finding(Kind::UnreapedOrphans).now);
    assert_eq!((&*held.adopter.name, held.command), ("postgres", command.flatten()));
}

#[test]
fn workloads_take_turns_and_a_finding_says_what_it_waits_for() {
    let config = ENFORCE.replace("mode = 'on'", "mode = 'on'\nmax_actions_per_minute = 1");
    let mut machine = Machine::calm(&format!("{config}after = '2m'"));
    let runtime = machine.kernel.start_runtime();
    let quiet = machine.kernel.start_under(runtime, 1, "tini");
    let abandon = |kernel: &mut Kernel, parent, culprit| {
        let launcher = kernel.run(parent, culprit);
        let worker = kernel.run(launcher, "worker");
        kernel.end(launcher, FAILURE);
        worker
    };
    let leak_steadily = |kernel: &mut Kernel| {
        ["a", "b", "c", "d", "e"].into_iter().for_each(|culprit| _ = abandon(kernel, APP, culprit));
    };
    machine.repeat(3, MINUTE, leak_steadily);
    let worker = abandon(&mut machine.kernel, quiet, "job");
    let outlook = |machine: &mut Machine| {
        machine.review();
        let mut findings = machine.status().findings.into_iter();
        findings.find(|finding| finding.cgroup == Group::Container(1).path())?.enforcement
    };
    machine.run_for(90 * SECOND + SECOND / 2);
    let who = format!("rule 1 will end worker (PID {}", machine.kernel.pid(worker));
    let said = outlook(&mut machine).unwrap();
    assert!(said.starts_with(&who) && said.ends_with("in 30s"), "{said}");
    machine.repeat(2, MINUTE, leak_steadily);
    assert!(machine.signalled().contains(&worker));
    let mut outlooks =
        machine.status().findings.into_iter().filter_map(|finding| finding.enforcement);
    assert!(outlooks.any(|outlook| outlook.contains("in its workload's turn")));
}
