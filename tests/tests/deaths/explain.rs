//! The ways to ask `explain`, `status` and `tree` about something.

use std::process::Output;

use reaper_tests::{Lab, Workload, assert_fits, needs, wait_until};
use serde_json::json;

fn start_server(lab: &Lab, unit: &str) -> Workload {
    let script = "import socket, sys, time\n\
                  s = socket.create_server(('127.0.0.1', 8080)); open(sys.argv[1], 'w'); time.sleep(600)";
    lab.scratch.write("web.py", script);
    let cgroup = lab.scope.child(unit).unwrap();
    let workload = lab.workload_in(cgroup, &["tini", "--", "python3", "web.py", unit]);
    lab.wait_for_file(unit);
    workload
}

#[track_caller]
fn complaint(lab: &Lab, arguments: &[&str]) -> String {
    let Output { status, stderr, .. } = lab.reaper(arguments).output().unwrap();
    assert_eq!(status.code(), Some(3), "{arguments:?}");
    String::from_utf8(stderr).unwrap()
}

#[test]
fn a_live_process_is_found_by_port_name_inner_pid_and_target() {
    needs!("python3", "tini");
    let lab = Lab::default();
    let shop = start_server(&lab, "shop.service");
    let server = shop.process("python3");
    let is_it = json!({"process": {"pid": server.pid, "name": "web.py"}});
    assert_fits(&lab.json(&["explain", ":8080"]), is_it.clone());

    let _daemon = lab.daemon();
    let _blog = start_server(&lab, "blog.service");
    for what in [":8080", "web.py", &server.ns_pid.to_string()] {
        assert_fits(&lab.json(&["explain", what, "--in", "shop"]), is_it.clone());
    }
    assert_fits(
        &lab.json(&["explain", "web.py"]),
        json!({"others": [{"workload": "blog.service"}]}),
    );
    assert_fits(&lab.json(&["explain", "shop"]), json!({"process": {"name": "tini"}}));
    let choices = complaint(&lab, &["explain", ":8080"]);
    assert!(
        choices.contains("in blog.service") && choices.contains("in shop.service"),
        "{choices}"
    );

    let workloads = &lab.json(&["status", "shop"])["workloads"];
    assert_eq!(
        (workloads.as_array().unwrap().len(), &workloads[0]["unit"]),
        (1, &json!("shop.service"))
    );
    for (arguments, cause) in [
        (&["explain", ":8081"][..], "no watched process listens on port 8081"),
        (&["explain", ":http"], "is no port"),
        (&["explain", "nothing"], "no finding, workload or process called nothing"),
        (&["explain", "77", "--in", "shop"], "nothing of PID 77 in shop"),
        (&["explain", "shop", "--markdown"], "takes a finding's id"),
        (&["status", "nothing"], "is called nothing"),
    ] {
        let said = complaint(&lab, arguments);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn siblings_that_are_alike_share_a_line_unless_all_are_asked_for() {
    needs!("python3");
    let lab = Lab::default();
    let _daemon = lab.daemon();
    let workload =
        lab.under_deaf_init("zombies", "for _ in $(seq 62); do sh -c 'sleep 0.5 &'; done");
    wait_until("the zombies", || workload.zombies().len() == 62);
    wait_until("one line for all", || {
        let tree = lab.text(&["tree", workload.path()]);
        tree.contains("sleep ×62") && tree.lines().count() < 8
    });
    println!("{}", lab.text(&["tree", workload.path()]));
    assert_eq!(lab.text(&["tree", workload.path(), "--all"]).matches("zombie, ").count(), 62);
}
