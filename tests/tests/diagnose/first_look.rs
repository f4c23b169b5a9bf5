//! `reaper status` where the leak came first and there is no daemon.

use reaper_tests::{LEAK_A_ZOMBIE, Lab, Workload, assert_fits, container_id, needs, wait_until};
use serde_json::{Value, json};

/// PID 1 has a zombie of its own, one adopted from a plain wrapper, and one from another session.
fn mixed_zombies(lab: &Lab) -> Workload {
    lab.scratch.write(
        "app.py",
        "import os, signal, sys\n\
         if os.fork() == 0: os._exit(0)\n\
         os.system(sys.argv[1]); os.system('setsid -w ' + sys.argv[1]); signal.pause()",
    );
    let workload = lab.workload(&container_id(), &["python3", "app.py", LEAK_A_ZOMBIE]);
    wait_until("three zombies", || {
        workload.zombies().iter().filter(|one| one.parent == workload.container.pid()).count() == 3
            && workload.processes().len() == 4
    });
    workload
}

#[test]
fn adoption_is_proven_where_it_can_be_and_doubted_elsewhere() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let mixed = mixed_zombies(&lab);
    lab.scratch.write("parent.py", "import os, signal\nif os.fork(): signal.pause()");
    let own = lab.under_tini(&container_id(), "python3 parent.py");
    wait_until("a zombie", || own.zombies().len() == 1);
    let adopted = |doubtful| {
        json!({"kind": "unreaped-orphans", "cgroup": mixed.path(), "count": 3, "evidence": "proven",
               "culprit": {"name": "app.py", "ns_pid": 1}, "since": null,
               "origins": [{"cause": "unknown", "sender": null}],
               "details": [{"text": format!("~unknown for {doubtful}")}],
               "fix": "~if they are its own children"})
    };
    let unwaited = |evidence| {
        json!({"kind": "unreaped-children", "cgroup": own.path(), "evidence": evidence,
               "culprit": {"name": "parent.py"}})
    };
    let (root, nobody) = (lab.first_look(&[]), lab.first_look_unprivileged(&[]));
    assert_fits(&root, json!({"findings": [adopted(1), unwaited("proven")]}));
    assert_fits(&nobody, json!({"findings": [adopted(2), unwaited("guessed")]}));
    assert!(root["notes"].to_string().contains("no daemon"), "{root:#}");
    assert!(nobody["notes"].to_string().contains("Run as root"), "{nobody:#}");

    let ids = |status: &Value| -> Vec<Value> {
        status["findings"].as_array().unwrap().iter().map(|one| one["id"].clone()).collect()
    };
    assert_eq!(ids(&root), ids(&nobody));
    assert_eq!(ids(&root), ids(&lab.first_look(&[])));
    let story = lab.json(&["explain", ids(&root)[0].as_str().unwrap()]);
    assert_fits(&story, json!({"source": "snapshot", "process": {"state": "zombie"}}));
    let _daemon = lab.daemon();
    for id in ids(&root) {
        lab.expect_finding(json!({"id": id}));
    }
}

#[test]
fn zombies_of_unknown_parentage_get_both_remedies() {
    needs!("python3");
    let lab = Lab::default();
    lab.scratch.write("app.py", "import os, signal\nif os.fork(): signal.pause()");
    let workload = lab.workload(&container_id(), &["python3", "app.py"]);
    wait_until("a zombie", || workload.zombies().len() == 1);
    let finding =
        lab.expect_finding(json!({"kind": "unreaped-orphans", "evidence": "guessed", "now": null}));
    for remedy in ["~run under an init", "~it must wait for them"] {
        assert_fits(&finding["fix"], remedy.into());
    }
}

#[test]
fn a_container_that_filled_up_before_anyone_looked() {
    needs!("python3");
    let lab = Lab::default();
    let cgroup = lab.scope.child(&container_id()).unwrap();
    cgroup.set_pids_max(30).unwrap();
    lab.scratch.write(
        "app.py",
        "import os, signal\nwhile os.system('setsid -f true') == 0: pass\nopen('full', 'w'); signal.pause()",
    );
    let _workload = lab.workload_in(cgroup, &["python3", "app.py"]);
    lab.wait_for_file("full");
    let pressure = json!({"kind": "pid-pressure", "severity": "critical", "summary": "~zombies hold",
                          "headline": "~forks have been refused", "culprit": {"name": "app.py"}});
    let tasks = json!({"max": 30, "refused": 1, "seconds_to_refusal": 0});
    for status in [lab.first_look(&[]), lab.first_look_unprivileged(&[])] {
        assert_fits(&status, json!({"findings": [pressure], "workloads": [{"tasks": tasks}]}));
    }
    lab.expect_finding(pressure);
}

#[test]
fn a_live_orphan_with_none_of_a_daemons_habits_is_a_guess() {
    needs!("tini");
    let lab = Lab::default();
    let script = "sh -c 'tail -f /dev/null & exit 1'; setsid -f sleep 9000; : >up";
    let workload = lab.under_tini(&container_id(), script);
    lab.wait_for_file("up");
    let guess = json!({"kind": "abandoned", "evidence": "guessed", "severity": "info", "culprit": null,
                       "pids": [workload.process("tail").pid], "summary": "~is unknown"});
    lab.configure("[observe]\norphan_grace = '500ms'");
    lab.expect_only_finding(guess);
    lab.text(&["status", "--check"]);
}

#[test]
fn a_daemon_is_no_guess_under_an_init_that_writes_to_dev_null_too() {
    needs!("tini");
    let lab = Lab::default();
    let script = "setsid -w sh -c 'cd /; sleep 9000 >/dev/null &'
                  setsid -w sh -c 'tail -f /dev/null &'
                  : >up; exec sleep 9000";
    let init = r#"exec tini -- sh -c "$0" >/dev/null"#;
    let workload = lab.workload(&container_id(), &["sh", "-c", init, script]);
    lab.wait_for_file("up");
    lab.configure("[observe]\norphan_grace = '500ms'");
    lab.expect_only_finding(json!({"kind": "abandoned", "pids": [workload.process("tail").pid]}));
}

#[test]
fn check_fails_for_a_warning_and_plain_status_does_not() {
    needs!("python3");
    let lab = Lab::default();
    assert!(lab.text(&["status", "--check"]).contains("No leaks"));
    let _workload = mixed_zombies(&lab);
    assert!(lab.text(&["status"]).contains("WARNING"));
    assert_eq!(lab.reaper(&["status", "--check"]).output().unwrap().status.code(), Some(1));
}

#[test]
fn live_leaks_are_seen_and_what_cannot_be_judged_is_not_called_no_leak() {
    needs!("python3", "tini");
    let lab = Lab::default();
    lab.configure("[observe]\norphan_grace = '500ms'");
    let daemon =
        lab.image("tini -- sh -c 'setsid -f redis 9000; exec sleep 9000'", &[("redis", "")]);
    daemon.process("redis");
    let shown = lab.text(&["status"]);
    assert!(shown.contains("No findings") && shown.contains("Not judged"), "{shown}");

    let convert = |output| {
        format!(
            "wrapper = sp.Popen(['wrapper'], start_new_session=True, stdout={output})\n\
             while not os.path.exists('up'): time.sleep(0.05)\n\
             wrapper.kill(); wrapper.wait(); del wrapper; signal.pause()"
        )
    };
    let office =
        [("sp.PIPE", "~no reader"), ("sp.DEVNULL", "~leader is gone")].map(|(output, sign)| {
            let files = [
                ("app.py", &*convert(output)),
                ("wrapper", "soffice 9000 & : >up; wait"),
                ("soffice", ""),
            ];
            (lab.image("tini -- app.py", &files), sign)
        });
    let viewers = "while True: sp.Popen(['ffmpeg', '9000']); time.sleep(0.3)";
    let pile = lab.image("tini -- stream.py", &[("stream.py", viewers), ("ffmpeg", "")]);
    lab.expect_finding(
        json!({"kind": "piling-up", "cgroup": pile.path(), "culprit": {"name": "stream.py"}}),
    );
    lab.expect_finding(
        json!({"kind": "piling-up", "summary": "~keeps growing", "evidence": "guessed"}),
    );
    for status in [lab.first_look(&[]), lab.first_look_unprivileged(&[])] {
        assert_fits(&status, json!({"findings": [{"kind": "piling-up"}]}));
    }
    for (workload, sign) in &office {
        lab.expect_finding(json!({"kind": "abandoned", "cgroup": workload.path(), "severity": "info", "summary": sign}));
    }
}

#[test]
fn a_forecast_is_only_a_guess() {
    needs!("python3");
    let lab = Lab::default();
    let workload = lab.image("leak.py", &[("leak.py", "while os.fork(): time.sleep(0.1)")]);
    workload.cgroup.set_pids_max(1000).unwrap();
    lab.finding("pid-pressure", |one| one["evidence"] == "guessed");
}

#[test]
fn a_user_finds_their_own_leaked_browser() {
    needs!("chromium", "python3", "setpriv", "tini");
    let lab = Lab::default();
    let scrape = "sp.Popen(['chromium', '--headless', '--no-sandbox', '--disable-gpu', '--user-data-dir=profile', \
                  '--disable-background-networking', '--remote-debugging-port=0', 'about:blank'], start_new_session=True)\n\
                  while not os.path.exists('profile/DevToolsActivePort'): time.sleep(0.05)";
    let start =
        "setpriv --reuid 65534 --regid 65534 --clear-groups scrape.py; : >left; exec sleep 9000";
    let workload = lab.image("tini -- start", &[("start", start), ("scrape.py", scrape)]);
    wait_until("the browser", || lab.file_of(&workload, "left").exists());
    let browser = json!({"findings": [{"kind": "abandoned", "summary": "~a headless browser"}]});
    assert_fits(&lab.first_look_unprivileged(&["--orphan-grace", "200ms"]), browser);
}
