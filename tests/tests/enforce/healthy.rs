//! The healthy workloads, under the widest policy that can be written.

use reaper_tests::{EVERY_KIND, Hierarchies, Lab, healthy, needs};

use crate::outcomes::assert_result;

#[test]
fn no_rule_signals_a_healthy_workload() {
    needs!();
    if !reaper_tests::can_run(healthy::PROGRAMS) {
        return;
    }
    // On a hybrid host runc picks a place of its own in the v2 hierarchy.
    let lab = Lab::on(Hierarchies::PidsOnly).with_leaks();
    let selectors = healthy::NAMES.iter().map(|name| format!("name = {name:?}"));
    let rules: Vec<_> = selectors
        .chain(["cgroup = \"*reaper-sandbox*\"".into()])
        .map(|selector| format!("{selector}\n{EVERY_KIND}\napp_adopter = true"))
        .collect();
    let rules: Vec<_> = rules.iter().map(String::as_str).collect();
    lab.policy("mode = \"on\"\nmax_actions_per_minute = 1000", &rules);
    // The late waiter needs the default grace for zombies.
    let daemon = lab.daemon_with(&["--orphan-grace", "300ms"]);
    std::thread::scope(|scope| {
        let late_waiter = scope.spawn(|| healthy::LATE_WAITER.start(&lab));
        let mut running = healthy::start(&lab, healthy::ALL);
        running.push(late_waiter.join().unwrap());

        let control = lab.act_on_canary();
        assert_result(&control, "done");
        let records = lab.records();
        assert!(records.iter().all(|record| record["id"] == control["id"]), "{records:#?}");
        running.iter().for_each(healthy::Healthy::assert_unharmed);

        // A daemon that has no history of them is no bolder.
        drop(daemon);
        lab.forget_state();
        let daemon = lab.daemon_with(&["--orphan-grace", "300ms"]);
        assert!(!daemon.log().contains("restored"), "{}", daemon.log());
        assert_result(&lab.act_on_canary(), "done");
        assert_eq!(lab.records().len(), 4, "{:#?}", lab.records());
    });
}
