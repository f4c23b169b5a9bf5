//! The healthy workloads, under the widest policy that can be written.

use reaper_tests::{healthy, needs};

use crate::stage::{EVERY_KIND, Stage, assert_result};

#[test]
fn no_rule_signals_a_healthy_workload() {
    needs!();
    if !reaper_tests::can_run(healthy::PROGRAMS) {
        return;
    }
    let stage = Stage::for_runc();
    let selectors = healthy::NAMES.iter().map(|name| format!("name = {name:?}"));
    let rules: Vec<_> = selectors
        .chain(["cgroup = \"*reaper-sandbox*\"".into()])
        .map(|selector| format!("{selector}\n{EVERY_KIND}\napp_adopter = true"))
        .collect();
    let rules: Vec<_> = rules.iter().map(String::as_str).collect();
    stage.policy("mode = \"on\"\nmax_actions_per_minute = 1000", &rules);
    // The late waiter needs the default grace for zombies.
    let daemon = stage.daemon_with(&["--orphan-grace", "300ms"]);
    let lab = &*stage;
    std::thread::scope(|scope| {
        let late_waiter = scope.spawn(|| healthy::LATE_WAITER.start(lab));
        let mut running = healthy::start(lab, healthy::ALL);
        running.push(late_waiter.join().unwrap());

        let control = stage.control();
        assert_result(&control, "done");
        let records = stage.records();
        assert!(records.iter().all(|record| record["id"] == control["id"]), "{records:#?}");
        running.iter().for_each(healthy::Healthy::assert_unharmed);

        // A daemon that has no history of them is no bolder.
        drop(daemon);
        let _daemon = stage.daemon_with(&["--orphan-grace", "300ms"]);
        assert_result(&stage.control(), "done");
        assert_eq!(stage.records().len(), 4, "{:#?}", stage.records());
    });
}
