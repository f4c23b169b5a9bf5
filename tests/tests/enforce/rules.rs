//! Which trees a rule reaches.

use std::fs;

use reaper_tests::{
    Daemon, EVERY_KIND, Lab, Leak, ProcessHandle, Workload, abandon, container_id, needs, text,
    wait_until,
};
use rustix::process::Signal;

use crate::outcomes::{assert_refused, assert_result, expect_spared, planned};

const ANY_NAME: &str = "cgroup = \"*reaper-sandbox*\"\nname = \"*\"";

fn change_rules(lab: &Lab, daemon: &Daemon, rules: &[&str]) {
    lab.enforce(rules);
    daemon.signal(Signal::HUP);
}

#[track_caller]
fn assert_no_record(lab: &Lab, workload: &Workload) {
    let record = lab.records().into_iter().find(|one| one["cgroup"] == workload.path());
    assert_eq!(record, None);
}

#[test]
fn rules_do_nothing_until_the_mode_is_set() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.policy("", &["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    lab.finding_id(&leak.workload, "abandoned", 1);
    let later = lab.leak("keeper");
    lab.finding_id(&later.workload, "abandoned", 1);
    leak.root.assert_alive();
    assert_eq!(lab.records().len(), 0);
    change_rules(&lab, &daemon, &["name = \"worker\""]);
    leak.root.wait_for_end();
}

#[test]
fn what_may_be_a_service_needs_its_name() {
    needs!("nohup", "python3", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&[&format!("{EVERY_KIND}\n{ANY_NAME}")]);
    let daemon = lab.quick_daemon();
    let server = "import signal, socket\ns = socket.create_server(('127.0.0.1', 0))\n\
                  open('listening', 'w').close(); signal.pause()";
    lab.scratch.write("server.py", server);
    let with_a_server = lab.under_owner("python3 server.py & exec ./worker 600");
    lab.wait_for_file("listening");
    let gateway = lab.under_owner(
        "for n in 1 2 3 4 5; do setsid -f ./worker 600; sleep 0.1; done; exec sleep 600",
    );
    let leaks = [
        (
            abandon(lab.under_owner_in("job", "exec ./worker 600"), "worker"),
            "it is outside any container",
        ),
        (abandon(lab.under_owner("exec nohup ./worker 600"), "worker"), "it ignores SIGHUP"),
        (abandon(with_a_server, "worker"), "it holds a listening socket"),
        (Leak { root: gateway.find("worker"), workload: gateway }, "it is multiplying"),
    ];
    let plain = lab.leak("worker");
    assert_eq!(lab.last_record(&plain.workload)["by"], "rule 1");
    plain.root.assert_ended();
    for (leak, reason) in &leaks {
        expect_spared(&daemon, &leak.root, &format!("{reason}; a rule must give its name"));
    }
    change_rules(&lab, &daemon, &[&format!("{EVERY_KIND}\nname = \"work*\"")]);
    for (leak, _) in &leaks {
        assert_result(&lab.last_record(&leak.workload), "done");
        leak.root.assert_ended();
    }
}

#[test]
fn nginx_workers_without_their_master_serve_on_until_a_rule_names_nginx() {
    needs!("nginx", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&[&format!("{EVERY_KIND}\n{ANY_NAME}\napp_adopter = true")]);
    let daemon = lab.quick_daemon();
    lab.scratch.write(
        "nginx.conf",
        "daemon off; pid nginx.pid; worker_processes 2; events {}
        http {
            access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
            fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
            server { listen 127.0.0.1:8080; return 200; }
        }",
    );
    let workload = lab.under_owner(r#"exec nginx -p "$PWD" -c nginx.conf -e error.log"#);
    let nginx = || workload.processes().into_iter().filter(|row| row.comm == "nginx");
    wait_until("a master and two workers", || nginx().count() == 3);
    let mut workers: Vec<_> = nginx().filter_map(ProcessHandle::of).collect();
    workers.remove(0).kill();
    for worker in &workers {
        expect_spared(&daemon, worker, "it holds a listening socket");
    }
    change_rules(&lab, &daemon, &["name = \"nginx\""]);
    let action = lab.last_record(&workload);
    assert!(text(&action["warnings"][0]).contains("may have clients"), "{action:#}");
    workers.iter().for_each(ProcessHandle::assert_ended);
}

#[test]
fn under_an_application_a_rule_needs_app_adopter() {
    needs!("python3");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let workload = lab.under_deaf_init(&container_id(), "sh owner.sh 'exec ./worker 600'");
    let leak = abandon(workload, "worker");
    expect_spared(&daemon, &leak.root, "its adopter is an application");
    change_rules(&lab, &daemon, &["name = \"worker\"\napp_adopter = true"]);
    let action = lab.last_record(&leak.workload);
    assert_result(&action, "done");
    assert_eq!(action["trees"][0]["adopter"]["name"], "deaf.py");
    assert!(text(&action["warnings"][0]).contains("may stay as zombies"), "{action:#}");
    assert_eq!(leak.workload.zombies()[0].pid, leak.root.pid);
}

#[test]
fn every_selector_of_a_rule_must_match_and_an_ignore_entry_beats_it() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let settings = format!(
        "mode = \"on\"
        [names]\nhost_root = {:?}\nkubelet_logs = [\"/logs\"]
        [[ignore]]\npod = \"web-precious\"
        [[ignore]]\npod = \"web-owned\"\nname = \"owner.sh\"",
        lab.scratch.path()
    );
    let rules = [
        "namespace = \"shop\"\npod = \"web-*\"\ncontainer = \"app\"\ncgroup = \"*/kept-*\"\nname = \"worker\"",
        "name = \"helper\"\nafter = \"1h\"",
        "name = \"jail\"\nkinds = [\"output-held\", \"multiplying\"]",
    ];
    lab.policy(&settings, &rules);
    fs::create_dir(lab.scratch.join("logs")).unwrap();
    let _daemon = lab.quick_daemon();
    let leak = |names: &str, cgroup: &str, name: &str| {
        let id = container_id();
        lab.scratch.write(&format!("logs/{names}-{id}.log"), "");
        abandon(lab.under_owner_in(&format!("{cgroup}-{id}"), &format!("exec ./{name} 600")), name)
    };
    let ignored =
        ["web-precious_shop_app", "web-owned_shop_app"].map(|one| leak(one, "kept", "worker"));
    let unselected = [
        leak("web-1_bank_app", "kept", "worker"),
        leak("db-1_shop_app", "kept", "worker"),
        leak("web-1_shop_proxy", "kept", "worker"),
        leak("web-1_shop_app", "other", "worker"),
        leak("web-1_shop_app", "kept", "keeper"),
        leak("web-1_shop_app", "kept", "helper"),
        leak("web-1_shop_app", "kept", "jail"),
    ];
    for leak in &unselected {
        lab.finding_id(&leak.workload, "abandoned", 1);
    }
    let selected = leak("web-1_shop_app", "kept", "worker");
    assert_eq!(lab.last_record(&selected.workload)["workload"], "shop/web-1/app");
    selected.root.assert_ended();
    for leak in ignored.iter().chain(&unselected) {
        assert_no_record(&lab, &leak.workload);
        leak.root.assert_alive();
    }
}

#[test]
fn a_container_whose_names_are_unknown_may_be_the_ignored_one() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let ignore = "mode = \"on\"\n[[ignore]]\nnamespace = \"bank\"\nname = \"{owner.sh,keeper}\"";
    lab.policy(ignore, &["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let leak = lab.leak("worker");
    expect_spared(&daemon, &leak.root, "its container's names are unknown");
}

#[test]
fn an_ignore_entry_may_spell_out_a_name_that_the_kernel_cuts_short() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let name = "a-daemon-with-a-long-name";
    lab.alias("/bin/sleep", name);
    lab.policy(&format!("mode = \"on\"\n[[ignore]]\nname = {name:?}"), &["name = \"a-*\""]);
    let _daemon = lab.quick_daemon();
    let leak = lab.leak(name);
    lab.act_on_canary();
    lab.act_on_canary();
    leak.root.assert_alive();
}

#[test]
fn after_counts_from_the_orphaning() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\"\nafter = \"2s\""]);
    let _daemon = lab.quick_daemon();
    let (old, young) = (lab.under_owner("exec ./worker 600"), lab.leak("worker"));
    young.root.wait_for_end();
    let began = std::time::Instant::now();
    abandon(old, "worker").root.wait_for_end();
    assert!(began.elapsed().as_secs() >= 2);
}

#[test]
fn a_parent_that_exited_0_leaves_a_target_only_if_output_is_held() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let start = |script| {
        let workload = lab.under_tini(&container_id(), script);
        Leak { root: workload.find("worker"), workload }
    };
    let quiet = start("sh -c './worker 600 &'");
    let holder = start("sh -c './worker 600 &' | cat; : >got-eof");
    lab.finding_id(&holder.workload, "output-held", 1);
    let failed =
        start("sh -c './worker 600 & sleep 0.2; until [ -e fail ]; do sleep 0.1; done; exit 1'");
    lab.scratch.write("fail", "");
    let action = lab.last_record(&failed.workload);
    assert_eq!(action["trees"][0]["origin"]["cause"], "parent-failed");
    holder.root.assert_alive();

    change_rules(&lab, &daemon, &[&format!("{EVERY_KIND}\nname = \"worker\"")]);
    assert_eq!(planned(&lab.last_record(&holder.workload)), [holder.root.pid]);
    lab.wait_for_file("got-eof");
    lab.act_on_canary();
    quiet.root.assert_alive();
}

#[test]
fn a_leak_from_before_the_daemon_started_is_left_to_a_person() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let leak = lab.leak("worker");
    let daemon = lab.quick_daemon();
    expect_spared(&daemon, &leak.root, "the finding is only guessed");
}

#[test]
fn nothing_is_ended_on_a_history_with_a_gap() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["name = \"worker\""]);
    let daemon = lab.quick_daemon();
    let unseen_death = lab.under_owner("exec ./worker 600");
    let unseen_birth =
        lab.under_owner("until [ -e go ]; do sleep 0.1; done; ./keeper 600 & exec ./worker 600");
    unseen_death.find("worker");
    unseen_birth.find("owner.sh");

    lab.stop_and_flood(&daemon, &unseen_death);
    let unseen_death = abandon(unseen_death, "worker");
    lab.scratch.write("go", "");
    let keeper = unseen_birth.find("keeper");
    unseen_birth.find("worker");
    daemon.signal(Signal::CONT);
    wait_until("a resync", || daemon.metrics().sum("reaper_resyncs_total", &[]) > Some(0));

    let unseen_birth = abandon(unseen_birth, "worker");
    expect_spared(&daemon, &unseen_birth.root, "part of its history was lost");
    assert_result(&lab.act_on_canary(), "done");
    unseen_death.root.assert_alive();
    let finding = lab.finding_id(&unseen_birth.workload, "abandoned", 2);
    assert_refused(&lab.clean(&finding, &["--yes"]), "add --force");
    assert_result(&lab.clean(&finding, &["--yes", "--force"]), "done");
    keeper.assert_ended();
}
