//! The sidecar's socket, `--access`, and series only for workloads in trouble.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use reaper_tests::{Lab, abandon, assert_fits, container_id, needs, wait_for};
use serde_json::{Value, json};

fn as_sidecar(lab: &Lab, request: Value) -> Value {
    let mut socket = UnixStream::connect(lab.scratch.join("kube.sock")).unwrap();
    writeln!(socket, "{request}").unwrap();
    serde_json::from_str(&BufReader::new(socket).lines().next().unwrap().unwrap()).unwrap()
}

#[test]
fn the_sidecar_gives_labels_that_a_rule_acts_on_and_can_order_nothing() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let names = format!("[names]\nhost_root = {:?}\nkubelet_logs = ['/logs']", lab.scratch.path());
    lab.policy(&format!("mode = 'on'\n{names}"), &["labels = { tidy = 'yes' }"]);
    std::fs::create_dir(lab.scratch.join("logs")).unwrap();
    let socket = format!("--kube-socket={}", lab.scratch.join("kube.sock").display());
    let daemon = lab.daemon_with(&["--orphan-grace=1s", &socket]);
    let [(spared, of_spared), (ended, of_ended)] = ["no", "yes"].map(|tidy| {
        let id = container_id();
        lab.scratch.write(&format!("logs/web-{tidy}_shop_app-{id}.log"), "");
        let cgroup = format!("pod1_{tidy}.slice:cri-containerd:{id}");
        let pod = json!({
            "namespace": "shop", "name": format!("web-{tidy}"), "uid": format!("1-{tidy}"), "is_gone": false,
            "owner": {"kind": "Deployment", "name": "web"}, "labels": {"tidy": tidy}, "images": {"app": "web:1"},
        });
        (abandon(lab.under_owner_in(&cgroup, "exec ./worker 600"), "worker"), pod)
    });
    let id = lab.finding_id(&spared.workload, "abandoned", 1);
    for request in [
        json!({"request": "clean", "finding": id, "force": true}),
        json!({"request": "watch", "all": true, "args": true}),
        json!({"request": "reload"}),
    ] {
        assert_fits(&as_sidecar(&lab, request), json!({"Err": "~only for reading"}));
    }

    as_sidecar(&lab, json!({"request": "pods", "pods": [of_spared, of_ended]}));
    assert_fits(&lab.last_record(&ended.workload), json!({"result": "done"}));
    spared.root.assert_alive();
    let owner = json!({"kind": "Deployment", "name": "web"});
    assert_fits(&lab.row(&spared.workload), json!({"owner": owner, "image": "web:1"}));
    let labels = [("pod", "web-no"), ("owner_name", "web"), ("image", "web:1")];
    daemon.wait_for_metric("reaper_workload_info", &labels, 1);
    wait_for("the action's notice", || {
        let notices = as_sidecar(&lab, json!({"request": "notices"}));
        let is_it = |one: &Value| one["reason"] == "Terminated" && one["pod"] == "web-yes";
        notices["Ok"].as_array()?.iter().any(is_it).then_some(())
    });
}

#[test]
fn an_observer_refuses_to_act_and_to_turn_rules_on() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let _daemon = lab.daemon_with(&["--orphan-grace=1s", "--access=observe"]);
    let leak = lab.leak("worker");
    let id = lab.finding_id(&leak.workload, "abandoned", 1);
    let refusal = json!({"result": "refused", "refusal": "~access is \"observe\""});
    assert_fits(&lab.clean(&id, &["--yes", "--force"]), refusal);
    lab.enforce(&["name = 'worker'"]);
    let reload = lab.reaper(&["reload"]).output().unwrap();
    assert!(String::from_utf8_lossy(&reload.stderr).contains("terminate needs"), "{reload:?}");
    leak.root.assert_alive();
}

#[test]
fn only_a_troubled_workload_has_series_if_so_configured() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let daemon = lab.daemon();
    let healthy = lab.under_tini("healthy", "setsid -f ./helper 600");
    let leak = lab.leak("worker");
    for workload in [&healthy, &leak.workload] {
        daemon.wait_for_metric("reaper_orphans", &[("cgroup", workload.path())], 1);
    }
    lab.configure("[metrics]\nseries = 'troubled'");
    lab.text(&["reload"]);
    let page = wait_for("a new scrape", || {
        Some(daemon.get("/metrics").1).filter(|page| !page.contains(healthy.path()))
    });
    assert!(page.contains(leak.workload.path()));
}
