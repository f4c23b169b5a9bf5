//! However many zombies there are, each pause takes only a few.

use std::time::{Duration, Instant};

use reaper_tests::{needs, wait_until};

use crate::stage::{Stage, caller, collect_all};
use crate::task;

#[test]
fn ten_thousand_zombies_under_sleep_take_many_pauses() {
    needs!();
    let stage = Stage::sleep();
    stage.cgroup.set_pids_max(10_002).unwrap();
    let zombies = stage.leak(10_000);
    assert_eq!(zombies.len(), 10_000);
    let started = Instant::now();
    let outcome = collect_all(&caller(&stage.scratch), stage.pid(), &zombies);
    let elapsed = started.elapsed();
    let (pauses, count) = (&outcome["pauses"], outcome["collected"].as_array().unwrap().len());
    let [longest, total]: [Duration; 2] = ["longest_pause", "total_pause"]
        .map(|field| serde_json::from_value(outcome[field].clone()).unwrap());
    println!(
        "{count} zombies in {elapsed:.2?}: {pauses} pauses, {total:.2?}, longest {longest:.2?}"
    );
    assert!(pauses.as_u64().unwrap() * 64 >= count as u64);
    wait_until("the PIDs to be free", || stage.cgroup.pids_figure("pids.current").unwrap() == 1);
    task::await_state(stage.pid(), 'S');
}
