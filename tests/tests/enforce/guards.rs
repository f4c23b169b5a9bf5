//! What is never signalled, even with `--force`.

use std::time::{Duration, Instant};

use reaper_tests::{
    Cgroup, EVERY_KIND, Hierarchies, Lab, Leak, ProcessHandle, abandon, action_from, container_id,
    move_script, move_to, needs, pids, text, wait_until,
};
use rustix::process::Signal;
use serde_json::Value;

use crate::outcomes::{assert_listed, assert_refused, assert_result};

const FORCE: &[&str] = &["--yes", "--force"];

#[test]
fn an_init_an_entered_command_a_runtime_and_an_ignored_member_are_spared() {
    needs!("nsenter", "pgrep", "tini", "unshare");
    let lab = Lab::default().with_leaks();
    lab.configure("[[ignore]]\nname = \"keeper\"\n[enforce]\nterm_grace = \"500ms\"");
    let daemon = lab.quick_daemon();
    lab.scratch.write(
        "root.sh",
        "(./innocent 600 & exec ./containerd-shim 600) & (./helper 600 & exec ./keeper 600) &
        unshare -pf ./jail 600 & until jail=$(pgrep -x jail); do sleep 0.05; done
        nsenter -t $jail -p ./visitor 600 & wait",
    );
    let leak = abandon(lab.under_owner("exec sh root.sh"), "root.sh");
    let spared = [
        ("jail", "namespace's init"),
        ("visitor", "live exec command"),
        ("containerd-shim", "container runtime"),
        ("innocent", "belongs to a process that is spared"),
        ("keeper", "ignores it"),
        ("helper", "belongs to a process that is spared"),
    ];
    let spared = spared.map(|(name, reason)| (leak.workload.find(name), reason));
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 9), FORCE);
    assert_result(&action, "incomplete");
    assert_eq!(pids(&action["freed"]).len(), 3, "the root, unshare and nsenter: {action:#}");
    for (process, reason) in &spared {
        assert_listed(&action, "spared", process, reason);
        assert_listed(&action, "survivors", process, reason);
    }

    // They are orphans now, and as safe as before.
    lab.enforce(&[&format!("{EVERY_KIND}\nname = \"{{jail,visitor,containerd-shim}}\"")]);
    daemon.signal(Signal::HUP);
    lab.act_on_canary();
    spared.iter().for_each(|(process, _)| process.assert_alive());
}

#[test]
fn a_sandbox_ends_through_the_children_of_its_init() {
    needs!("tini", "unshare");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let workload = lab.under_owner("unshare -pf sh -c './worker 600; :' & exec ./keeper 600");
    let worker = workload.find("worker");
    let leak = abandon(workload, "keeper");
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 4), FORCE);
    assert_eq!(action["spared"][0]["ns_pid"], 1, "{action:#}");
    worker.assert_ended();
    wait_until("the init to exit", || leak.workload.cgroup.members().len() == 2);
}

#[test]
fn a_member_that_moved_to_another_workload_or_out_of_sight_is_spared() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let inside = lab.scope.child("other").unwrap();
    let outside = Cgroup::new(Hierarchies::All, 10).unwrap();
    let _daemon = lab.quick_daemon();
    let job = "./keeper 600 & ./innocent 600 & exec ./worker 600";
    let leak = abandon(lab.under_owner(job), "worker");
    let [keeper, innocent] = ["keeper", "innocent"].map(|name| leak.workload.find(name));
    let question = lab.ask(&lab.finding_id(&leak.workload, "abandoned", 3));
    move_to(&inside, keeper.pid);
    move_to(&outside, innocent.pid);
    let action = question.answer("y\n");
    assert_result(&action, "done");
    assert_eq!(pids(&action["freed"]), [leak.root.pid]);
    assert_listed(&action, "spared", &keeper, "another workload");
    innocent.assert_alive();
}

#[test]
fn a_member_that_becomes_protected_during_the_grace_gets_no_sigkill() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let other = lab.scope.child("other").unwrap();
    lab.configure("[[ignore]]\nname = \"keeper\"\n[enforce]\nterm_grace = \"5s\"");
    let _daemon = lab.quick_daemon();
    let on_sigterm = |name, answer: &str| {
        lab.scratch.write(name, format!("trap '{answer}' TERM; ./worker 600 & wait; wait"));
    };
    on_sigterm("mover.sh", &format!("{}; exec ./innocent 600", move_script(&other, "0")));
    on_sigterm("changer.sh", "exec ./keeper 600");
    let workload = lab.under_owner("sh mover.sh & sh changer.sh & trap '' TERM; exec ./helper 600");
    let [mover, changer] = ["mover.sh", "changer.sh"].map(|name| workload.find(name));
    let leak = abandon(workload, "helper");
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 5), FORCE);
    leak.root.assert_ended();
    assert_listed(&action, "spared", &mover, "another workload");
    assert_listed(&action, "spared", &changer, "ignores it");
}

#[test]
fn a_move_during_the_grace_counts_even_if_its_record_is_lost() {
    needs!("python3", "tini");
    const GRACE: Duration = Duration::from_secs(4);
    let lab = Lab::default().with_leaks();
    let other = lab.scope.child("other").unwrap();
    lab.configure(&format!("[enforce]\nterm_grace = \"{GRACE:?}\""));
    let daemon = lab.quick_daemon();
    let leak = abandon(lab.under_owner("./keeper 600 & trap '' TERM; exec ./worker 600"), "worker");
    let keeper = leak.workload.find("keeper");
    let finding = lab.finding_id(&leak.workload, "abandoned", 2);
    let clean = lab.clean_command(&finding, FORCE).spawn().unwrap();
    keeper.wait_for_end();
    let termed = Instant::now();
    lab.stop_and_flood(&daemon, &leak.workload);
    move_to(&other, leak.root.pid);
    wait_until("SIGKILL to be due", || termed.elapsed() > GRACE);
    daemon.signal(Signal::CONT);
    assert_listed(&action_from(clean), "spared", &leak.root, "another workload");
}

#[test]
fn an_orphan_that_was_given_another_cgroup_is_safe_from_rules() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let refuge = lab.scope.child("refuge").unwrap();
    lab.enforce(&[]);
    let daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    lab.finding_id(&leak.workload, "abandoned", 1);
    move_to(&refuge, leak.root.pid);
    lab.enforce(&["name = \"worker\""]);
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("reloaded the configuration");
    lab.act_on_canary();
    leak.root.assert_alive();
    assert!(lab.findings().iter().all(|finding| finding["cgroup"] != refuge.path()));
}

#[test]
fn nothing_outside_the_cgroup_of_the_daemon_or_of_the_command_is_touched() {
    needs!("tini");
    let (lab, elsewhere) = (Lab::default().with_leaks(), Lab::default().with_leaks());
    lab.enforce(&[]);
    let _daemon = lab.quick_daemon();
    let (foreign, near, far) = (elsewhere.leak("canary"), lab.leak("worker"), lab.leak("worker"));
    let finding = lab.finding_id(&far.workload, "abandoned", 1);
    let narrower = near.workload.cgroup.directory().to_str().unwrap();
    let output = lab.clean_command(&finding, &["--yes", "--cgroup", narrower]).output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    lab.act_on_canary();
    [foreign.root, near.root, far.root].iter().for_each(ProcessHandle::assert_alive);
}

#[test]
fn a_tree_from_which_the_command_is_run_is_spared() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let script = format!(
        "./worker 600 & until [ -s id ]; do sleep 0.05; done
        {} clean $(cat id) --yes --force --json >action; : >asked; wait",
        lab.reaper_in_a_script()
    );
    lab.scratch.write("root.sh", script);
    let leak = abandon(lab.under_owner("exec sh root.sh"), "root.sh");
    let worker = leak.workload.find("worker");
    lab.scratch.write("id", text(&lab.finding("abandoned", |_| true)["id"]));
    lab.wait_for_file("asked");
    let action: Value = serde_json::from_str(&lab.scratch.read("action")).unwrap();
    assert_refused(&action, "reaper runs in it or below it");
    [leak.root, worker].iter().for_each(ProcessHandle::assert_alive);
}

#[test]
fn a_tree_in_which_the_daemon_runs_is_spared() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"root.sh\""]);
    let daemon = format!("{} daemon --orphan-grace 300ms 2>log; :", lab.reaper_in_a_script());
    lab.scratch.write("root.sh", daemon);
    let workload = lab.under_owner("exec sh root.sh");
    lab.scratch.wait_for_text("log", "ready:");
    let leak = abandon(workload, "root.sh");
    lab.scratch.wait_for_text("log", "reaper runs in it or below it");
    leak.root.assert_alive();
}

/// The root detaches three processes: one alone, one on a pipe to the root, and one on a pipe
/// that a process outside the tree holds too.
const DETACHER: &str = "
import os, signal
def detach(name, *kept):
    if os.fork() == 0:
        os.setsid()
        for end in kept: os.set_inheritable(end, True)
        if os.fork() == 0: os.execv(name, ['./' + name, '600'])
        os._exit(0)
    os.wait()
os.set_inheritable(9, False); os.closerange(10, 4096)
detach('innocent')
detach('helper', os.pipe()[0])
detach('keeper', 9)
signal.pause()";

fn with_detached(lab: &Lab) -> (Leak, [ProcessHandle; 4]) {
    lab.scratch.write("root.py", DETACHER);
    let script = "./visitor 600 | sh owner.sh 'exec python3 root.py' 9<&0";
    let workload = lab.under_tini(&container_id(), script);
    let others = ["innocent", "helper", "keeper", "visitor"].map(|name| workload.find(name));
    (abandon(workload, "root.py"), others)
}

#[test]
fn of_what_a_tree_detached_only_its_private_helpers_end() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let (leak, [alone, helper, shared, outsider]) = with_detached(&lab);
    let action = lab.clean(&lab.finding_id(&leak.workload, "abandoned", 2), FORCE);
    assert_result(&action, "done");
    [leak.root, helper].iter().for_each(ProcessHandle::assert_ended);
    assert_listed(&action, "spared", &alone, "no helper of this tree");
    assert_listed(&action, "spared", &shared, "no helper of this tree");
    outsider.assert_alive();
}

#[test]
fn what_the_plan_showed_as_spared_is_not_ended_after_all() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.quick_daemon();
    let (leak, [_, _, shared, outsider]) = with_detached(&lab);
    let finding = lab.finding_id(&leak.workload, "abandoned", 2);
    let question = lab.ask(&finding);
    outsider.kill();
    assert_refused(&question.answer("y\n"), "no longer spares keeper");
    shared.assert_alive();
    assert_result(&lab.clean(&finding, FORCE), "done");
    shared.assert_ended();
}
