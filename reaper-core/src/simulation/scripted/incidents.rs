//! `stop-ignored` and `misread-exit`, and what only looks like them.

use reaper_common::record::signal_flag::{DROPPED, HAS_HANDLER, SET_TO_IGNORE};

use super::{FAILURE, Machine};
use crate::history::Query;
use crate::report::{Finding, Kind, Severity};
use crate::signal::{SIGHUP, SIGKILL, SIGQUIT, SIGTERM};
use crate::simulation::kernel::Kernel;
use crate::simulation::truth::{Habit, Id, MILLISECOND, MINUTE, SECOND};

const SIGWINCH: u32 = 28;

/// A container beside its runtime.
pub struct Pod {
    pub machine: Machine,
    pub runtime: Id,
    pub init: Id,
}

impl Pod {
    pub fn running(name: &'static str) -> Self {
        Self::configured("", name)
    }

    fn configured(config: &str, name: &'static str) -> Self {
        let mut machine = Machine::calm(config);
        let runtime = machine.kernel.start_runtime();
        let init = machine.kernel.start_under(runtime, 1, name);
        machine.run_for(2 * SECOND);
        Self { machine, runtime, init }
    }

    pub fn child(&mut self, name: &'static str) -> Id {
        self.machine.kernel.run(self.init, name)
    }

    pub fn ask_to_stop(&mut self, signal: u32, flags: u32) {
        self.machine.run_for(MINUTE);
        self.machine.kernel.signal(self.init, signal, self.runtime, flags);
    }

    pub fn kill_after(&mut self, grace: u64) -> Vec<Finding> {
        self.machine.run_for(grace);
        self.machine.kernel.kill(self.init, SIGKILL, Some(self.runtime));
        self.incidents()
    }

    pub fn incidents(&mut self) -> Vec<Finding> {
        self.machine.run_for(20 * SECOND);
        self.machine.status().resolved.into_iter().filter(Finding::is_incident).collect()
    }

    /// The runtime kills a probe's shell, and the check below it fails later.
    pub fn fail_a_check(&mut self, status: u32) -> Id {
        let kernel = &mut self.machine.kernel;
        let shell = kernel.enter(self.runtime, self.init, "sh");
        let check = kernel.run(shell, "pg_isready");
        kernel.kill(shell, SIGKILL, Some(self.runtime));
        self.machine.run_for(SECOND);
        self.machine.kernel.end(check, status);
        check
    }

    pub fn signal_all(&mut self, children: &[Id], signal: u32) {
        for &child in children {
            self.machine.kernel.signal(child, signal, self.init, HAS_HANDLER);
        }
    }
}

#[track_caller]
fn only(mut findings: Vec<Finding>, kind: Kind) -> Finding {
    assert_eq!(findings.iter().map(|one| one.kind).collect::<Vec<_>>(), [kind], "{findings:#?}");
    findings.remove(0)
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_shell_that_drops_sigterm_is_told_to_exec_its_one_server() {
    let mut pod = Pod::running("sh");
    pod.child("server");
    pod.ask_to_stop(SIGTERM, DROPPED);
    let finding = only(pod.kill_after(30 * SECOND), Kind::StopIgnored);
    assert_has(&finding.summary, &["killed 30s later", "no handler", "server (PID", "never got"]);
    assert_has(&finding.fix, &["`exec server`"]);
    assert_eq!(finding.severity, Severity::Warning);

    // The metrics keep it for a quarter of an hour, and the history for good.
    let in_metrics = |machine: &Machine| {
        let mut shown = machine.core.tracker.in_metrics(machine.core.model.now);
        shown.any(|one| machine.core.counters.has_own_series(one.workload))
    };
    pod.machine.run_for(14 * MINUTE);
    assert!(in_metrics(&pod.machine));
    pod.machine.run_for(120 * MINUTE);
    assert!(!in_metrics(&pod.machine));
    let history = pod.machine.search(Query::default());
    assert_eq!((history.findings, history.deaths), (vec![finding], vec![]));
}

#[test]
fn each_way_to_miss_a_stop_has_its_own_fix() {
    type Shape = (&'static str, &'static [&'static str], u32, &'static str, Severity);
    let shapes: [Shape; 9] = [
        ("sh", &["web", "queue"], DROPPED, "trap SIGTERM", Severity::Warning),
        ("sh", &["server"], HAS_HANDLER, "`exec server`", Severity::Warning),
        ("npm", &["server"], HAS_HANDLER, "pass it on to server", Severity::Warning),
        (
            "app",
            &[],
            DROPPED,
            "have app handle SIGTERM, or run it under an init",
            Severity::Warning,
        ),
        ("app", &[], DROPPED | SET_TO_IGNORE, "STOPSIGNAL", Severity::Warning),
        ("app", &[], HAS_HANDLER, "longer grace period", Severity::Warning),
        ("nginx", &["nginx", "nginx"], HAS_HANDLER, "longer grace period", Severity::Warning),
        ("sleep", &[], DROPPED, "run under an init", Severity::Info),
        ("sh", &["tail"], DROPPED, "run under an init", Severity::Info),
    ];
    for (name, children, flags, fix, severity) in shapes {
        let mut pod = Pod::running(name);
        children.iter().for_each(|child| _ = pod.child(child));
        pod.ask_to_stop(SIGTERM, flags);
        let finding = only(pod.kill_after(10 * SECOND), Kind::StopIgnored);
        assert_has(&finding.fix, &[fix]);
        assert_eq!(finding.severity, severity, "{finding:#?}");
    }
}

#[test]
fn the_signal_is_followed_through_an_init_to_whoever_kept_it() {
    for (has_server, fix) in [(true, "have sh start the server with exec"), (false, "longer grace")]
    {
        let mut pod = Pod::running("tini");
        let child = pod.child(if has_server { "sh" } else { "httpd" });
        has_server.then(|| pod.machine.kernel.run(child, "server"));
        pod.ask_to_stop(SIGWINCH, 0);
        pod.signal_all(&[child], SIGWINCH);
        let finding = only(pod.kill_after(30 * SECOND), Kind::StopIgnored);
        assert_has(&finding.summary, &["tini (PID", "sent SIGWINCH", "passed on to"]);
        assert_has(&finding.fix, &[fix]);
        assert_eq!(finding.at_fault.unwrap().pid, pod.machine.kernel.pid(child));
    }
}

#[test]
fn a_trap_that_runs_a_stop_command_is_a_drain() {
    let mut pod = Pod::running("sh");
    pod.child("server");
    pod.ask_to_stop(SIGTERM, HAS_HANDLER);
    pod.child("serverctl");
    assert_has(&only(pod.kill_after(30 * SECOND), Kind::StopIgnored).fix, &["longer grace"]);
}

#[test]
fn a_signal_that_is_still_pending_was_never_taken() {
    let mut pod = Pod::running("app");
    pod.machine.kernel[pod.init].is_stuck = true;
    pod.ask_to_stop(SIGTERM, HAS_HANDLER);
    assert_has(&only(pod.kill_after(30 * SECOND), Kind::StopIgnored).summary, &["never took it"]);
}

#[test]
fn an_orderly_stop_a_forced_one_and_an_old_reload_raise_nothing() {
    let mut orderly = Pod::running("app");
    orderly.ask_to_stop(SIGTERM, HAS_HANDLER);
    orderly.machine.run_for(25 * SECOND);
    orderly.machine.kernel.end(orderly.init, 0);
    assert_eq!(orderly.incidents(), []);
    for (signal, flags, pause) in
        [(SIGTERM, DROPPED, 50 * MILLISECOND), (SIGHUP, HAS_HANDLER, 10 * MINUTE)]
    {
        let mut pod = Pod::running("app");
        pod.ask_to_stop(signal, flags);
        assert_eq!(pod.kill_after(pause), []);
    }
}

#[test]
fn an_ignore_entry_hides_an_incident() {
    let mut pod = Pod::configured("[[ignore]]\nname = 'app'\nkinds = ['stop-ignored']", "app");
    pod.ask_to_stop(SIGTERM, DROPPED);
    assert_eq!(pod.kill_after(30 * SECOND), []);
}

#[test]
fn a_database_that_restarts_at_each_failed_check_is_one_finding() {
    let mut pod = Pod::running("postgres");
    let backends = [(); 3].map(|()| pod.child("postgres"));
    let mut check = 0;
    for _ in 0..100 {
        check = pod.fail_a_check(2 << 8);
        pod.signal_all(&backends, SIGQUIT);
        pod.machine.run_for(9 * SECOND);
    }
    let finding = only(pod.incidents(), Kind::MisreadExit);
    let inner_pid = pod.machine.kernel[check].numbers[1];
    let logged = format!("pg_isready (PID {inner_pid} as postgres sees it), which exited 2");
    assert_has(&finding.summary, &[&logged, "SIGQUIT to 3 of its own children"]);
    assert_has(&finding.fix, &["under an init", "a longer timeout"]);
    assert_has(&finding.details.last().unwrap().text, &["100 times"]);
    let lines = pod.machine.outside.history.split(|&byte| byte == b'\n').count();
    assert!(lines < 15, "{lines}");
    let story = pod.machine.explain(&inner_pid.to_string(), Some("c1c1")).unwrap();
    assert_eq!(
        (&*story.process.unwrap().process.name, story.findings),
        ("pg_isready", vec![finding])
    );
}

#[test]
fn an_adopter_that_exits_at_once_has_misread_too() {
    let mut pod = Pod::running("launcher");
    pod.child("worker");
    pod.fail_a_check(FAILURE);
    pod.machine.kernel.end(pod.init, FAILURE);
    assert_has(&only(pod.incidents(), Kind::MisreadExit).summary, &["launcher exited 1"]);
}

#[test]
fn any_other_reason_to_signal_excuses_the_adopter() {
    type Before = fn(&mut Pod, Id);
    let looks_alike: [(&str, &'static str, u32, Before); 7] = [
        ("an init", "tini", FAILURE, |_, _| {}),
        ("a success", "app", 0, |_, _| {}),
        ("no wait", "app", FAILURE, |pod, _| {
            pod.machine.kernel[pod.init].habit = Habit::WaitsForItsOwn
        }),
        ("a stop", "app", FAILURE, |pod, _| pod.ask_to_stop(SIGTERM, HAS_HANDLER)),
        ("a habit", "app", FAILURE, |pod, worker| {
            pod.signal_all(&[worker], SIGTERM);
            pod.machine.run_for(MINUTE);
        }),
        ("tolerance", "app", FAILURE, |pod, _| {
            pod.fail_a_check(FAILURE);
            pod.machine.run_for(MINUTE);
        }),
        ("its own child's failure", "app", FAILURE, |pod, _| {
            let failing = pod.child("job");
            let delay = SECOND - MILLISECOND;
            pod.machine.kernel.schedule(
                delay,
                failing,
                crate::simulation::kernel::Step::Exit(FAILURE),
            );
        }),
    ];
    for (case, name, status, before) in looks_alike {
        let mut pod = Pod::running(name);
        let worker = pod.child("worker");
        before(&mut pod, worker);
        pod.fail_a_check(status);
        pod.signal_all(&[worker], SIGTERM);
        assert_eq!(pod.incidents(), [], "{case}");
    }
}

#[test]
fn an_hour_of_a_supervisor_among_failing_checks_raises_nothing() {
    for seed in 0..5 {
        let mut pod = Pod::running("manager");
        pod.machine.kernel.dice.0 = seed;
        let steady = pod.child("steady");
        let restart = |kernel: &mut Kernel, init, is_failure: bool| {
            let worker = kernel.run(init, "worker");
            kernel.run_for(MILLISECOND);
            match is_failure {
                true => kernel.end(worker, FAILURE),
                false => kernel.kill(worker, SIGTERM, Some(init)),
            }
        };
        for _ in 0..600 {
            match pod.machine.kernel.dice.below(3) {
                0 => _ = pod.fail_a_check(FAILURE),
                1 => restart(&mut pod.machine.kernel, pod.init, false),
                _ => {
                    restart(&mut pod.machine.kernel, pod.init, true);
                    pod.signal_all(&[steady], SIGTERM);
                }
            }
            let pause = pod.machine.kernel.dice.below(10 * SECOND);
            pod.machine.run_for(pause);
        }
        assert_eq!(pod.incidents(), [], "seed {seed}");
    }
}
