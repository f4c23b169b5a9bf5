//! However many zombies there are, each pause takes only a few.

use std::time::{Duration, Instant};

use reaper_tests::{Solo, needs, procfs, wait_until};

#[test]
fn ten_thousand_zombies_under_sleep_take_many_pauses() {
    needs!();
    let solo = Solo::sleep();
    solo.cgroup.set_pids_max(10_002).unwrap();
    let zombies = solo.leak(10_000);
    assert_eq!(zombies.len(), 10_000);
    let started = Instant::now();
    let outcome = solo.collect_all(&zombies);
    let elapsed = started.elapsed();
    let (pauses, count) = (&outcome["pauses"], outcome["collected"].as_array().unwrap().len());
    let [longest, total]: [Duration; 2] = ["longest_pause", "total_pause"]
        .map(|field| serde_json::from_value(outcome[field].clone()).unwrap());
    println!(
        "{count} zombies in {elapsed:.2?}: {pauses} pauses, {total:.2?}, longest {longest:.2?}"
    );
    assert!(pauses.as_u64().unwrap() * 64 >= count as u64);
    wait_until("the PIDs to be free", || solo.cgroup.pids_figure("pids.current").unwrap() == 1);
    procfs::wait_for_state(solo.pid(), 'S');
}
