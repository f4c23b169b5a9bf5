//! Units, users and modules in rules and ignore entries, and `reaper clean PID`.

use reaper_tests::{Lab, NOBODY, Workload, assert_fits, needs, wait_until};
use serde_json::json;

/// In a cgroup with this path, a script fails and leaves `command` running.
fn leave(lab: &Lab, path: &[&str], command: &str) -> (Workload, Vec<reaper_tests::Cgroup>) {
    let mut cgroups = vec![lab.scope.child(path[0]).unwrap()];
    for name in &path[1..] {
        cgroups.insert(0, cgroups[0].child(name).unwrap());
    }
    let script = format!("sh -c '{command} & sleep 0.5; exit 1'; exec sleep infinity");
    let init = ["tini", "--", "sh", "-c", &script];
    (lab.workload_in(cgroups.remove(0), &init), cgroups)
}

#[test]
fn a_rule_selects_by_unit_or_user_and_an_ignore_entry_spares_by_them() {
    needs!("setpriv", "tini");
    let lab = Lab::default().with_leaks();
    let rules = ["unit = 'ci-*'\nname = 'worker'", "user = 'nobody'\nname = 'worker'"];
    lab.enforce_ignoring("unit = 'ci-keep'", &rules);
    let _daemon = lab.quick_daemon();
    let as_nobody = format!("setpriv --reuid {NOBODY} ./worker 600");
    let spared = [("ci-keep.service", &*as_nobody), ("web.service", "./worker 600")];
    let spared = spared.map(|(unit, command)| leave(&lab, &[unit], command));
    let kept = spared.each_ref().map(|(workload, _)| workload.find("worker"));
    lab.finding_in(&spared[1].0, "abandoned");
    let slice = format!("user-{NOBODY}.slice");
    for (path, command, label) in [
        (&["ci-runner.service"][..], "./worker 600", "ci-runner.service"),
        (&["nightly.service"], &as_nobody, "nightly.service"),
        (&[&slice, "session-66.scope"], "./worker 600", "nobody/session-66.scope"),
    ] {
        let (workload, _slices) = &leave(&lab, path, command);
        assert_fits(&lab.last_record(workload), json!({"result": "done", "workload": label}));
    }
    kept.iter().for_each(|worker| worker.assert_alive());
}

#[test]
fn guests_and_batch_jobs_have_their_own_names_and_no_rule_reaches_further_for_it() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let rules = [
        "container = 'web'",
        "cgroup = '*/job_1'",
        "user = 'root'\ncgroup = '*/lxc*'",
        "unit = 'canary'",
    ];
    let rules = rules.map(|selector| format!("{selector}\nname = 'worker'"));
    lab.enforce_ignoring("name = 'x'", &rules.each_ref().map(String::as_str));
    let _daemon = lab.quick_daemon();
    let (guest, _above) = &leave(&lab, &["lxc.payload.web", "cron.service"], "./worker 600");
    let (job, _above) = &leave(&lab, &["slurmstepd.scope", "job_1"], "./worker 600");
    for (workload, name) in [(guest, "web"), (job, "slurmstepd.scope/job_1")] {
        assert_eq!(lab.finding_in(workload, "abandoned")["workload"], name);
    }
    assert_fits(&lab.row(guest), json!({"container": "web", "unit": null, "user": null}));
    let (canary, _) = &leave(&lab, &["canary.service"], "./worker 600");
    lab.last_record(canary);
    [guest, job].iter().for_each(|workload| workload.find("worker").assert_alive());
}

#[test]
fn a_rule_reaches_a_module_only_by_the_name_that_is_shown_and_either_name_ignores_it() {
    needs!("python3", "tini");
    for (ignored, rule, is_ended) in [
        ("x", "celery", true),
        ("x", "python3", false),
        ("celery", "celery", false),
        ("python3", "celery", false),
    ] {
        let lab = Lab::default().with_leaks();
        lab.scratch.write("celery.py", "import time; time.sleep(600)");
        lab.enforce_ignoring(
            &format!("name = '{ignored}'"),
            &[&format!("name = '{{{rule},worker}}'")],
        );
        let _daemon = lab.quick_daemon();
        let (workload, _) = &leave(&lab, &["app.service"], "python3 -m celery");
        if is_ended {
            let action = json!({"result": "done", "freed": [{"name": "celery"}]});
            assert_fits(&lab.last_record(workload), action);
            continue;
        }
        wait_until("the orphan", || lab.row(workload)["orphans"] == 1);
        let (canary, _) = &leave(&lab, &["canary.service"], "./worker 600");
        lab.last_record(canary);
        assert_eq!(lab.row(workload)["orphans"], 1);
        assert_eq!(
            lab.findings().iter().any(|one| one["cgroup"] == workload.path()),
            ignored == "x"
        );
    }
}

#[test]
fn one_orphans_tree_is_ended_by_its_pid_under_the_usual_guards() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.alias("/bin/sleep", "cache");
    lab.configure("[[ignore]]\nname = 'cache'\nkinds = ['multiplying']");
    let _daemon = lab.daemon_with(&[]);
    lab.scratch.write("daemon.sh", "./worker 600; :");
    let workload = lab.under_tini("app", "setsid -f sh daemon.sh; setsid -f ./cache 600");
    let [root, worker, cache] = ["daemon.sh", "worker", "cache"].map(|name| workload.find(name));
    wait_until("two orphans", || lab.row(&workload)["orphans"] == 2);
    let clean = |pid: u32, flags: &[&str]| lab.clean(&pid.to_string(), flags);
    assert_fits(
        &clean(root.pid, &["--yes"]),
        json!({"result": "refused", "refusal": "~add --force"}),
    );
    assert_fits(&clean(cache.pid, &["--yes", "--force"]), json!({"refusal": "~ignores it"}));
    for (pid, cause) in [
        (worker.pid, "in the tree of the orphan daemon.sh"),
        (workload.container.pid(), "no live orphan"),
    ] {
        let output = lab.clean_command(&pid.to_string(), &["--yes", "--force"]).output().unwrap();
        assert!(
            output.status.code() == Some(3)
                && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
    assert!(lab.records().is_empty());

    assert_fits(&clean(root.pid, &["--yes", "--force"]), json!({"result": "done", "forced": true}));
    [root, worker].iter().for_each(|one| one.assert_ended());
    cache.assert_alive();
    assert_eq!(lab.records().len(), 2);
}
