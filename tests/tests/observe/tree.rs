//! `reaper tree`

use reaper_tests::{Lab, assert_fits, container_id, needs};
use serde_json::json;

/// Depth, name and state of each process that is watched.
fn outline(lab: &Lab, target: &str) -> Vec<String> {
    let mut nodes = lab.tree(target);
    nodes.retain(|node| node["state"] != "outside");
    let top = nodes[0]["depth"].as_u64().unwrap();
    let line = |node: &serde_json::Value| {
        let [name, state] = ["name", "state"].map(|part| node[part].as_str().unwrap());
        format!("{} {name} {state}", node["depth"].as_u64().unwrap() - top)
    };
    nodes.iter().map(line).collect()
}

#[test]
fn an_orphan_hangs_below_its_dead_ancestors_whatever_names_it() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, watch) = (lab.daemon(), lab.watch(&[]));
    let id = container_id();
    lab.scratch.write("job.sh", "./family orphan failed\nexit 0\n");
    let _other = lab.family("other", "reaping", "stay");
    let workload = lab.run_under_adopter(&id, "reaping", "sh job.sh");
    lab.expect_reparents(&watch, &workload, 1);
    let orphan = workload.process("family").pid.to_string();
    let expected =
        ["0 adopter alive", "1 sh reaped", "2 job.sh reaped", "3 family reaped", "4 family alive"];
    let directory = workload.cgroup.directory().to_str().unwrap();
    for target in [&orphan, workload.path(), directory, &id, &id[..12]] {
        assert_eq!(outline(&lab, target), expected, "{target}");
    }
    let text = lab.text(&["tree", &orphan]);
    assert!(text.contains("dead, exited 7") && text.contains("adopted by adopter"), "{text}");
}

#[test]
fn with_no_daemon_it_takes_one_look() {
    needs!();
    let lab = Lab::default().with_families();
    let workload = lab.family("one", "reaping", "brood dead 2 1");
    assert_eq!(lab.json(&["tree"])["source"], "snapshot");
    assert_eq!(
        outline(&lab, workload.path()),
        ["0 adopter alive", "1 family alive", "2 family zombie", "2 family zombie"]
    );
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    lab.install_family_as("a\x1b[2J\nb");
    let workload = lab.workload("x\x1b[1my", &["./a\x1b[2J\nb", "stay"]);
    lab.wait_for_file("ready");
    let text = lab.text(&["tree"]);
    assert!(!text.contains('\x1b') && text.lines().all(|line| !line.starts_with('b')), "{text}");
    let node = lab.node(workload.container.pid());
    assert_fits(&node, json!({"state": "alive", "ns_pid": 1}));
}

#[test]
fn an_unknown_target_is_an_error() {
    needs!();
    let lab = Lab::default().with_families();
    let (_daemon, _watch) = (lab.daemon(), lab.watch(&[]));
    let output = lab.reaper(&["tree", "no-such-pod"]).output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8(output.stderr).unwrap().contains("no-such-pod"));
}
