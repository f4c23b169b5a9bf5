//! The daemon is stopped until its ring overflows, and processes come and go unseen.

use reaper_tests::{
    ABANDON_BY_SIGKILL, END_EVERY_SLEEP, Lab, Storm, Workload, container_id, needs, signal,
    wait_until,
};
use rustix::process::Signal;

use crate::checks::assert_converges;

const AFTER_GO: &str = "until [ -e go ]; do sleep 0.05; done";

fn overflow_the_ring(storm: &mut Storm) {
    storm.run("fork 12000");
}

fn sleeps(workload: &Workload) -> usize {
    workload.processes().iter().filter(|row| row.comm == "sleep" && !row.is_zombie()).count()
}

#[test]
fn the_loss_is_counted_and_nothing_is_judged_on_what_was_lost() {
    needs!("tini");
    let lab = Lab::default();
    lab.configure(END_EVERY_SLEEP);
    let daemon = lab.daemon();
    let (watch, mut storm) = (lab.watch(&[]), lab.storm());
    // In the gap one server is started as `server &`, one job ends, and one parent begins.
    let healthy = lab.under_tini(
        &container_id(),
        &format!(
            "sleep 1000 & job=$!
             sh -c 'sleep 1000 >/dev/null 2>&1 & touch begun; {AFTER_GO}'
             kill $job; wait $job
             sh -c 'sleep 1000 >/dev/null 2>&1 &'
             sh -c 'sleep 1000; true' & touch finished; wait"
        ),
    );
    lab.wait_for_file("begun");
    assert_converges(&lab, &healthy);

    daemon.signal(Signal::STOP);
    overflow_the_ring(&mut storm);
    lab.scratch.write("go", "");
    lab.wait_for_file("finished");
    let born_unseen = lab.under_tini(&container_id(), "sh -c 'sleep 1000; true'; true");
    wait_until("the sleeps", || (sleeps(&healthy), sleeps(&born_unseen)) == (3, 1));
    daemon.signal(Signal::CONT);

    let gap = watch.wait_for("gap", |gap| gap["at"] == "kernel");
    for workload in [&healthy, &born_unseen, &storm.workload] {
        assert_converges(&lab, workload);
    }
    let metrics = daemon.metrics();
    assert!(gap["lost"].as_u64().unwrap() > 1000);
    assert!(metrics.sum("reaper_events_lost_total", &[]) >= gap["lost"].as_u64());
    assert!(metrics.sum("reaper_resyncs_total", &[]) >= Some(1));
    assert!(daemon.log().contains("events were lost in the kernel"));

    let canary = lab.under_tini(&container_id(), ABANDON_BY_SIGKILL);
    watch.wait_for("action", |event| event["action"]["result"] == "done");
    for event in [watch.events("finding"), watch.events("action")].concat() {
        assert_eq!(event["cgroup"], canary.path(), "{event:#}");
    }
    assert_eq!((sleeps(&healthy), sleeps(&born_unseen)), (3, 1));
}

#[test]
fn an_orphan_that_ended_in_the_gap_raises_no_finding() {
    needs!("tini");
    let lab = Lab::default();
    let daemon = lab.daemon();
    let (watch, mut storm) = (lab.watch(&[]), lab.storm());
    daemon.signal(Signal::STOP);
    // The ring still takes the orphaning, and the exec that shows the new parent.
    let script = "sh -c '(sleep 1.5; exec tail -f /dev/null) & kill -9 $$'";
    let workload = lab.under_tini(&container_id(), script);
    let orphan = workload.process("tail");
    overflow_the_ring(&mut storm);
    signal(orphan.pid, Signal::KILL);
    wait_until("its reap", || workload.processes().iter().all(|row| row.pid != orphan.pid));
    daemon.signal(Signal::CONT);

    watch.wait_for("gap", |_| true);
    let canary = lab.under_tini(&container_id(), ABANDON_BY_SIGKILL);
    watch.wait_for("finding", |event| event["cgroup"] == canary.path());
    for event in watch.events("finding") {
        assert_eq!(event["cgroup"], canary.path(), "{event:#}");
    }
    assert_converges(&lab, &workload);
}

#[test]
fn zombies_made_in_the_gap_are_found() {
    needs!();
    let lab = Lab::default();
    let daemon = lab.daemon();
    let mut storm = lab.storm();
    daemon.signal(Signal::STOP);
    overflow_the_ring(&mut storm);
    storm.run("zombies 40");
    daemon.signal(Signal::CONT);

    daemon.wait_for_metric("reaper_zombies", &[("cgroup", storm.workload.path())], 40);
    assert_converges(&lab, &storm.workload);
    assert!(daemon.metrics().sum("reaper_events_lost_total", &[]) > Some(0));
}
