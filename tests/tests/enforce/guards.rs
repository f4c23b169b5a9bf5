//! What is never signalled, even with `--force`.

use std::time::{Duration, Instant};

use reaper_tests::{Cgroup, Hierarchies, needs, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::held::Held;
use crate::stage::{
    EVERY_KIND, Leak, Stage, abandon, action_from, assert_listed, assert_refused, assert_result,
    await_log, move_into, pids, text,
};

const FORCE: &[&str] = &["--yes", "--force"];

fn shell(stage: &Stage, script: &str) {
    assert!(stage.command(&["sh", "-ec", script]).status().unwrap().success());
}

#[test]
fn an_init_an_entered_command_a_runtime_and_an_ignored_member_are_spared() {
    needs!("nsenter", "pgrep", "tini", "unshare");
    let stage = Stage::new();
    stage.configure("[[ignore]]\nname = \"keeper\"\n[enforce]\nterm_grace = \"500ms\"");
    let daemon = stage.start();
    stage.scratch.write(
        "root.sh",
        "(./innocent 600 & exec ./containerd-shim 600) & (./helper 600 & exec ./keeper 600) &
        unshare -pf ./jail 600 & until jail=$(pgrep -x jail); do sleep 0.05; done
        nsenter -t $jail -p ./visitor 600 & wait",
    );
    let leak = abandon(stage.owned("exec sh root.sh"), "root.sh");
    let spared = [
        ("jail", "namespace's init"),
        ("visitor", "live exec command"),
        ("containerd-shim", "container runtime"),
        ("innocent", "belongs to a process that is spared"),
        ("keeper", "ignores it"),
        ("helper", "belongs to a process that is spared"),
    ];
    let spared = spared.map(|(name, reason)| (Held::find(&leak.workload, name), reason));
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 9), FORCE);
    assert_result(&action, "incomplete");
    assert_eq!(pids(&action["freed"]).len(), 3, "the root, unshare and nsenter: {action:#}");
    for (process, reason) in &spared {
        assert_listed(&action, "spared", process, reason);
        assert_listed(&action, "survivors", process, reason);
    }

    // They are orphans now, and as safe as before.
    stage.enforce(&[&format!("{EVERY_KIND}\nname = \"{{jail,visitor,containerd-shim}}\"")]);
    daemon.signal(Signal::HUP);
    stage.control();
    spared.iter().for_each(|(process, _)| process.assert_alive());
}

#[test]
fn a_sandbox_ends_through_the_children_of_its_init() {
    needs!("tini", "unshare");
    let stage = Stage::new();
    let _daemon = stage.start();
    let workload = stage.owned("unshare -pf sh -c './worker 600; :' & exec ./keeper 600");
    let worker = Held::find(&workload, "worker");
    let leak = abandon(workload, "keeper");
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 4), FORCE);
    assert_eq!(action["spared"][0]["ns_pid"], 1, "{action:#}");
    worker.assert_ended();
    wait_until("the init to exit", || leak.workload.cgroup.members().len() == 2);
}

#[test]
fn a_member_that_moved_to_another_workload_or_out_of_sight_is_spared() {
    needs!("tini");
    let stage = Stage::new();
    let inside = stage.scope.child("other").unwrap();
    let outside = Cgroup::new(Hierarchies::All, 10).unwrap();
    let _daemon = stage.start();
    let job = "./keeper 600 & ./innocent 600 & exec ./worker 600";
    let leak = abandon(stage.owned(job), "worker");
    let [keeper, innocent] = ["keeper", "innocent"].map(|name| Held::find(&leak.workload, name));
    let question = stage.ask(&stage.finding_in(&leak.workload, "abandoned", 3));
    shell(&stage, &move_into(&inside, &keeper.pid.to_string()));
    shell(&stage, &move_into(&outside, &innocent.pid.to_string()));
    let action = question.answer("y\n");
    assert_result(&action, "done");
    assert_eq!(pids(&action["freed"]), [leak.root.pid]);
    assert_listed(&action, "spared", &keeper, "another workload");
    innocent.assert_alive();
}

#[test]
fn a_member_that_becomes_protected_during_the_grace_gets_no_sigkill() {
    needs!("tini");
    let stage = Stage::new();
    let other = stage.scope.child("other").unwrap();
    stage.configure("[[ignore]]\nname = \"keeper\"\n[enforce]\nterm_grace = \"5s\"");
    let _daemon = stage.start();
    let on_sigterm = |name, answer: &str| {
        stage.scratch.write(name, format!("trap '{answer}' TERM; ./worker 600 & wait; wait"));
    };
    on_sigterm("mover.sh", &format!("{}; exec ./innocent 600", move_into(&other, "0")));
    on_sigterm("changer.sh", "exec ./keeper 600");
    let workload = stage.owned("sh mover.sh & sh changer.sh & trap '' TERM; exec ./helper 600");
    let [mover, changer] = ["mover.sh", "changer.sh"].map(|name| Held::find(&workload, name));
    let leak = abandon(workload, "helper");
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 5), FORCE);
    leak.root.assert_ended();
    assert_listed(&action, "spared", &mover, "another workload");
    assert_listed(&action, "spared", &changer, "ignores it");
}

#[test]
fn a_move_during_the_grace_counts_even_if_its_record_is_lost() {
    needs!("python3", "tini");
    const GRACE: Duration = Duration::from_secs(4);
    let stage = Stage::new();
    let other = stage.scope.child("other").unwrap();
    stage.configure(&format!("[enforce]\nterm_grace = \"{GRACE:?}\""));
    let daemon = stage.start();
    let leak = abandon(stage.owned("./keeper 600 & trap '' TERM; exec ./worker 600"), "worker");
    let keeper = Held::find(&leak.workload, "keeper");
    let finding = stage.finding_in(&leak.workload, "abandoned", 2);
    let clean = stage.clean_command(&finding, FORCE).spawn().unwrap();
    keeper.await_end();
    let termed = Instant::now();
    stage.blind(&daemon, &leak.workload);
    shell(&stage, &move_into(&other, &leak.root.pid.to_string()));
    wait_until("SIGKILL to be due", || termed.elapsed() > GRACE);
    daemon.signal(Signal::CONT);
    assert_listed(&action_from(clean), "spared", &leak.root, "another workload");
}

#[test]
fn an_orphan_that_was_given_another_cgroup_is_safe_from_rules() {
    needs!("tini");
    let stage = Stage::new();
    let refuge = stage.scope.child("refuge").unwrap();
    stage.enforce(&[]);
    let daemon = stage.start();
    let leak = stage.leak("worker");
    stage.finding_in(&leak.workload, "abandoned", 1);
    shell(&stage, &move_into(&refuge, &leak.root.pid.to_string()));
    stage.enforce(&["name = \"worker\""]);
    daemon.signal(Signal::HUP);
    await_log(&daemon, "reloaded the configuration");
    stage.control();
    leak.root.assert_alive();
    assert!(stage.findings().iter().all(|finding| finding["cgroup"] != refuge.path()));
}

#[test]
fn nothing_outside_the_cgroup_of_the_daemon_or_of_the_command_is_touched() {
    needs!("tini");
    let (stage, elsewhere) = (Stage::new(), Stage::new());
    stage.enforce(&[]);
    let _daemon = stage.start();
    let (foreign, near, far) =
        (elsewhere.leak("canary"), stage.leak("worker"), stage.leak("worker"));
    let finding = stage.finding_in(&far.workload, "abandoned", 1);
    let narrower = near.workload.cgroup.directory().to_str().unwrap();
    let output = stage.clean_command(&finding, &["--yes", "--cgroup", narrower]).output().unwrap();
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    stage.control();
    [foreign.root, near.root, far.root].iter().for_each(Held::assert_alive);
}

#[test]
fn a_tree_from_which_the_command_is_run_is_spared() {
    needs!("tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let script = format!(
        "./worker 600 & until [ -s id ]; do sleep 0.05; done
        {} clean $(cat id) --yes --force --json >action; : >asked; wait",
        stage.reaper_in_a_script()
    );
    stage.scratch.write("root.sh", script);
    let leak = abandon(stage.owned("exec sh root.sh"), "root.sh");
    let worker = Held::find(&leak.workload, "worker");
    stage.scratch.write("id", text(&stage.finding("abandoned", |_| true)["id"]));
    stage.wait_for_file("asked");
    let action: Value = serde_json::from_str(&stage.scratch.read("action")).unwrap();
    assert_refused(&action, "reaper runs in it or below it");
    [leak.root, worker].iter().for_each(Held::assert_alive);
}

#[test]
fn a_tree_in_which_the_daemon_runs_is_spared() {
    needs!("tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"root.sh\""]);
    let daemon = format!("{} daemon --orphan-grace 300ms 2>log; :", stage.reaper_in_a_script());
    stage.scratch.write("root.sh", daemon);
    let workload = stage.owned("exec sh root.sh");
    wait_for("the daemon", || stage.scratch.read("log").find("ready:"));
    let leak = abandon(workload, "root.sh");
    wait_for("its verdict", || stage.scratch.read("log").find("reaper runs in it or below it"));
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

fn with_detached(stage: &Stage) -> (Leak, [Held; 4]) {
    stage.scratch.write("root.py", DETACHER);
    let script = "./visitor 600 | sh owner.sh 'exec python3 root.py' 9<&0";
    let workload = stage.under_tini(&stage.container_id(), script);
    let others =
        ["innocent", "helper", "keeper", "visitor"].map(|name| Held::find(&workload, name));
    (abandon(workload, "root.py"), others)
}

#[test]
fn of_what_a_tree_detached_only_its_private_helpers_end() {
    needs!("python3", "tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let (leak, [alone, helper, shared, outsider]) = with_detached(&stage);
    let action = stage.clean(&stage.finding_in(&leak.workload, "abandoned", 2), FORCE);
    assert_result(&action, "done");
    [leak.root, helper].iter().for_each(Held::assert_ended);
    assert_listed(&action, "spared", &alone, "no helper of this tree");
    assert_listed(&action, "spared", &shared, "no helper of this tree");
    outsider.assert_alive();
}

#[test]
fn what_the_plan_showed_as_spared_is_not_ended_after_all() {
    needs!("python3", "tini");
    let stage = Stage::new();
    let _daemon = stage.start();
    let (leak, [_, _, shared, outsider]) = with_detached(&stage);
    let finding = stage.finding_in(&leak.workload, "abandoned", 2);
    let question = stage.ask(&finding);
    outsider.kill();
    assert_refused(&question.answer("y\n"), "no longer spares keeper");
    shared.assert_alive();
    assert_result(&stage.clean(&finding, FORCE), "done");
    shared.assert_ended();
}
