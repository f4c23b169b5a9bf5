//! Workloads that look like leaks and are not.

use reaper_tests::{Lab, can_run, healthy};

#[test]
fn healthy_shapes_start_and_survive() {
    if !can_run(healthy::PROGRAMS) {
        return;
    }
    let lab = Lab::default();
    let running = healthy::start(&lab, healthy::ALL);
    running.iter().for_each(healthy::Healthy::assert_unharmed);
}
