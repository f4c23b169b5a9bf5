//! Exactly the given zombies are taken, and only while they are what the plan saw.

use reaper_tests::{ProcessRow, Scratch, Solo, collect_call, needs, procfs, wait_for};
use serde_json::json;

#[test]
fn an_own_childs_status_waits_for_its_parent() {
    needs!("python3");
    let script = "
import os, sys
child = os.fork() or os._exit(42)
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
print('ready', flush=True)
sys.stdin.read()
print(os.WEXITSTATUS(os.waitpid(child, 0)[1]))";
    let solo = Solo::program(Scratch::default(), "python3", &["-c", script]).ready();
    solo.collect_all(&solo.leak(5));
    assert_eq!(solo.finish(), "42");
}

#[test]
fn what_is_not_the_named_zombie_of_this_adopter_is_left() {
    needs!();
    let (solo, other) = (Solo::sleep(), Solo::sleep());
    solo.run("sh", &["-c", "sleep 600 &"]);
    let [alive] = solo.children()[..] else { panic!("not one orphan") };
    let [wanted, reused, unnamed] = solo.leak(3)[..] else { panic!("not three zombies") };
    // Inside its container this has the number that `wanted` has in ours.
    let foreign = other.leak(3)[2];
    assert_eq!(inner_pid(foreign), inner_pid(wanted));

    let mut job = solo.collect_job(&[reused, alive, foreign, wanted, wanted]);
    job["zombies"][0]["start_ticks"] = json!(1);
    let answer = wait_for("the adopter to stop in time", || {
        let answer = collect_call::call(&mut collect_call::command(&solo.scratch, "--call"), &job);
        (collect_call::refusal(&answer) != "did-not-stop").then_some(answer)
    });
    assert_eq!(answer["outcome"]["collected"], json!([wanted]));
    let left = json!([[reused, "gone"], [alive, "alive"], [foreign, "other-parent"]]);
    assert_eq!(answer["outcome"]["left"], left);
    assert_eq!(solo.children(), [alive, reused, unnamed]);
    assert!(procfs::is_zombie(foreign));
}

fn inner_pid(pid: u32) -> u32 {
    ProcessRow::read(pid).unwrap().ns_pid
}

#[test]
fn a_process_whose_leader_alone_has_exited_is_left_without_a_pause() {
    needs!();
    let solo = Solo::sleep();
    let script =
        format!("sleep 600 | {} dead-leader 0 >/dev/null &", solo.fixture_path().display());
    solo.run("sh", &["-c", &script]);
    let leader = wait_for("the leader to exit", || {
        solo.children().into_iter().find(|&pid| procfs::state(pid) == Some('Z'))
    });
    let outcome = &solo.call("--call", &[leader])["outcome"];
    assert_eq!((&outcome["left"], &outcome["pauses"]), (&json!([[leader, "alive"]]), &json!(0)));
}

#[test]
fn a_zombie_from_a_deeper_namespace_is_named_as_its_adopter_knows_it() {
    needs!();
    let solo = Solo::sleep();
    let zombies = solo.leak_with(&["nested-orphan"]);
    assert_eq!(inner_pid(zombies[0]), 1);
    solo.collect_all(&zombies);
}

#[test]
fn a_malformed_job_is_an_error() {
    needs!();
    let scratch = Scratch::default();
    for job in ["", "{\"adopter\": {\"pid\": -1}}", "{\"adopter\":{\"pid\":0,\"start_ticks\":0},"] {
        let answer = collect_call::call(&mut collect_call::command(&scratch, "--"), &job);
        let reason = answer["end"]["Err"]["failed"].as_str().unwrap();
        assert!(reason.starts_with("cannot read the job: "), "{reason}");
    }
}
