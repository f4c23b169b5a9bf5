//! What lies beyond `--cgroup` stays unseen, and reaper claims no more of it than it knows.

use std::time::{Duration, Instant};

use reaper_tests::{Lab, container_id, move_to, needs, signal, wait_until};
use rustix::process::Signal;

/// The kernel programs remember which cgroups are inside, in fewer slots than this.
#[test]
fn hundreds_of_cgroups_inside_let_none_outside_pass() {
    needs!();
    const CGROUPS: usize = 600;
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default());
    let (mut inside, mut outside) = (lab.storm(), elsewhere.storm());
    let (_daemon, watch) = (lab.daemon(), lab.watch(&["--all"]));
    for storm in [&mut inside, &mut outside] {
        storm.run(&format!("cgroups {CGROUPS}"));
    }
    lab.catch_up(&watch);
    let exits = watch.events("exit");
    assert_eq!(exits.iter().filter(|exit| exit["name"] == "storm").count(), CGROUPS);
}

#[test]
fn the_grace_starts_when_a_parent_ends_outside() {
    needs!();
    const GRACE: Duration = Duration::from_secs(2);
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default());
    let away = elsewhere.scope.child("away").unwrap();
    let _daemon = lab.daemon_with(&["--orphan-grace", &format!("{}s", GRACE.as_secs())]);
    let job = "for n in 1 2 3 4 5; do ./family stay & sleep 0.6; done; : >forked; wait";
    lab.scratch.write("parent.sh", job);
    let workload = lab.under_adopter(&container_id(), "reaping", "sh parent.sh; :");
    lab.wait_for_file("forked");
    let (parent, all_born) = (workload.find("parent.sh"), Instant::now());
    move_to(&away, parent.pid);
    wait_until("the workers to be older than the grace", || all_born.elapsed() > GRACE);
    let ended = Instant::now();
    parent.kill();
    lab.finding_in(&workload, "multiplying");
    assert!(ended.elapsed() >= GRACE);
}

#[test]
fn a_parent_outside_that_begins_to_adopt_is_no_longer_a_certain_creator() {
    needs!();
    let (lab, elsewhere) = (Lab::default().with_families(), Lab::default());
    let away = elsewhere.scope.child("away").unwrap();
    let parent = "trap 'exec ./adopter deaf sleep 600' USR1; ./family stay & wait";
    lab.scratch.write("parent.sh", parent);
    let workload = lab.under_adopter(&container_id(), "reaping", "sh parent.sh; :");
    let (child, parent) = (workload.find("family"), workload.find("parent.sh"));
    move_to(&away, parent.pid);
    let _daemon = lab.daemon();
    assert_eq!(lab.node(child.pid)["parentage"], "own");
    signal(parent.pid, Signal::USR1);
    wait_until("the doubt", || lab.node(child.pid)["parentage"] == "unknown");
}
