//! Which deaths the history keeps, and what it says of each.

use reaper_common::record::signal_flag::{HAS_HANDLER, ONLY_THREAD, PARENT_DEATH};

use super::incidents::Pod;
use crate::history::Query;
use crate::report::{DeathCause, KeptDeath};
use crate::signal::{SIGHUP, SIGKILL, SIGTERM};
use crate::simulation::machine::Stop;
use crate::simulation::truth::{Group, Id, MILLISECOND, MINUTE, SECOND};

impl Pod {
    fn deaths(&mut self) -> Vec<KeptDeath> {
        self.machine.run_for(2 * MINUTE);
        self.machine.search(Query::default()).deaths
    }

    pub fn kill_a_child(&mut self, name: &'static str, sender: Id) -> Id {
        let child = self.child(name);
        self.machine.kernel.kill(child, SIGKILL, Some(sender));
        self.machine.run_for(10 * MILLISECOND);
        child
    }
}

#[test]
fn a_sweeper_an_exec_session_and_a_node_shell_look_different_long_after() {
    let mut pod = Pod::running("app");
    let kernel = &mut pod.machine.kernel;
    let cron = kernel.run_in(Group::Service, 0, "cron");
    let parents =
        [cron, kernel.enter(pod.runtime, pod.init, "sh"), kernel.run_in(Group::Jobs, 0, "bash")];
    let mut last = 0;
    for parent in parents {
        let sender = pod.machine.kernel.run(parent, "pkill");
        last = pod.kill_a_child("worker", sender);
        pod.machine.kernel.end(sender, 0);
    }
    let inner_pid = pod.machine.kernel[last].numbers[1].to_string();
    pod.machine.run_for(2 * SECOND);
    pod.machine.kernel.end(parents[1], 0);
    pod.machine.kernel.end(pod.init, 0);
    pod.machine.restart(Stop::Killed, |machine| machine.outside.checkpoint = None);
    pod.machine.run_for(60 * MINUTE);

    let senders =
        pod.deaths().into_iter().rev().map(|death| death.signals[0].sender.clone().unwrap());
    let senders: Vec<_> =
        senders.map(|one| (one.lineage.join(" "), one.workload.unwrap(), one.entered)).collect();
    let expected = [
        ("cron pkill", "app.service", false),
        ("sh pkill", "c1c1c1c1c1c1", true),
        ("bash pkill", "/lab/jobs", false),
    ];
    assert_eq!(
        senders,
        expected.map(|(lineage, workload, entered)| (lineage.into(), workload.into(), entered))
    );
    for (what, inside, count) in
        [("worker", None, 3), ("c1c1c1c1c1c1", None, 3), (&*inner_pid, Some("c1c1"), 1)]
    {
        assert_eq!(pod.machine.explain(what, inside).unwrap().deaths.len(), count, "{what}");
    }
    assert!(pod.machine.explain("worker", Some("app.service")).is_err());
}

#[test]
fn a_parent_death_signal_is_no_kill() {
    let mut pod = Pod::running("app");
    let child = pod.child("helper");
    pod.machine.kernel.kill_with(child, SIGKILL, Some(pod.init), PARENT_DEATH | ONLY_THREAD);
    let [death] = &pod.deaths()[..] else { panic!() };
    assert_eq!((death.cause, &death.death.sender), (DeathCause::ParentDeath, &None));
    assert_eq!(death.death.to_string(), "ended by its parent-death signal (SIGKILL)");
    assert!(death.signals[0].to_string().contains("the thread that forked it ended"));
}

#[test]
fn a_parents_kill_is_not_kept_but_is_explained_with_every_signal() {
    let mut pod = Pod::running("su");
    let (service, shell) =
        (pod.child("service"), pod.machine.kernel.run_in(Group::Jobs, 0, "bash"));
    pod.machine.kernel.signal(service, SIGTERM, shell, HAS_HANDLER);
    pod.machine.run_for(2 * SECOND);
    pod.machine.kernel.kill(service, SIGKILL, Some(pod.init));
    assert_eq!(pod.deaths(), []);
    pod.machine.restart(Stop::Orderly, |_| ());
    let signals = pod.machine.explain("service", None).unwrap().process.unwrap().signals;
    let told = signals
        .iter()
        .map(|one| format!("{} {}", one.signal, one.sender.as_ref().unwrap().process.name));
    assert_eq!(told.collect::<Vec<_>>(), ["SIGTERM bash", "SIGKILL su"]);
}

#[test]
fn what_dies_in_a_stop_is_not_kept_unless_the_container_lives_on() {
    for (signal, does_end, kept) in [(SIGTERM, true, 0), (SIGHUP, false, 1)] {
        let mut pod = Pod::running("dumb-init");
        let shell = pod.child("sh");
        let grandchild = pod.machine.kernel.run(shell, "server");
        pod.ask_to_stop(signal, HAS_HANDLER);
        pod.machine.kernel.kill(grandchild, SIGTERM, Some(pod.init));
        pod.machine.run_for(5 * SECOND);
        if does_end {
            pod.machine.kernel.end(pod.init, 0);
        }
        assert_eq!(pod.deaths().len(), kept);
    }
}

#[test]
fn a_pid_1_that_is_killed_behind_its_runtimes_back_is_kept() {
    for signal in [SIGKILL, SIGTERM] {
        let mut pod = Pod::running("app");
        pod.child("worker");
        let killer = pod.machine.kernel.run_in(Group::Jobs, 0, "pkill");
        if signal == SIGTERM {
            pod.machine.kernel.signal(pod.init, SIGTERM, killer, HAS_HANDLER);
            pod.machine.kernel.end(pod.init, 0);
        }
        pod.machine.kernel.kill(pod.init, SIGKILL, Some(killer));
        let names: Vec<_> = pod.deaths().into_iter().map(|death| death.process.name).collect();
        assert_eq!(names, ["app".into()]);
    }
}

#[test]
fn a_storm_takes_few_lines_and_pushes_no_rare_death_out() {
    let mut pod = Pod::running("app");
    let [noisy, sweeper] =
        ["watchdog", "sweeper"].map(|name| pod.machine.kernel.run_in(Group::Jobs, 0, name));
    pod.kill_a_child("early", sweeper);
    for number in 0..3000 {
        // Half of the victims have a name of their own.
        let name = if number % 2 == 0 { "probe" } else { format!("job-{number}").leak() };
        pod.kill_a_child(name, noisy);
        pod.machine.run_for(SECOND);
    }
    pod.kill_a_child("late", sweeper);
    pod.machine.restart(Stop::Orderly, |_| ());
    let deaths = pod.deaths();
    assert_eq!(deaths.iter().map(|death| death.count).sum::<u64>(), 3002);
    for name in ["early", "late"] {
        assert!(deaths.iter().any(|death| &*death.process.name == name), "{name}");
    }
    let lines = pod.machine.outside.history.split(|&byte| byte == b'\n').count();
    assert!(lines < 60, "{lines}");
}
