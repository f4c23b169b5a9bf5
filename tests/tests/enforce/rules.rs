//! Which trees a rule reaches.

use std::fs;

use reaper_tests::{Daemon, needs, wait_until};
use rustix::process::Signal;

use crate::held::Held;
use crate::stage::{
    EVERY_KIND, Leak, Stage, abandon, assert_refused, assert_result, await_spared, planned, text,
};

const ANY_NAME: &str = "cgroup = \"*reaper-sandbox*\"\nname = \"*\"";

fn change_rules(stage: &Stage, daemon: &Daemon, rules: &[&str]) {
    stage.enforce(rules);
    daemon.signal(Signal::HUP);
}

#[test]
fn rules_do_nothing_until_the_mode_is_set() {
    needs!("tini");
    let stage = Stage::new();
    stage.policy("", &["name = \"worker\""]);
    let daemon = stage.start();
    let leak = stage.leak("worker");
    stage.finding_in(&leak.workload, "abandoned", 1);
    let later = stage.leak("keeper");
    stage.finding_in(&later.workload, "abandoned", 1);
    leak.root.assert_alive();
    assert_eq!(stage.records().len(), 0);
    change_rules(&stage, &daemon, &["name = \"worker\""]);
    leak.root.await_end();
}

#[test]
fn what_may_be_a_service_needs_its_name() {
    needs!("nohup", "python3", "tini");
    let stage = Stage::new();
    stage.enforce(&[&format!("{EVERY_KIND}\n{ANY_NAME}")]);
    let daemon = stage.start();
    let server = "import signal, socket\ns = socket.create_server(('127.0.0.1', 0))\n\
                  open('listening', 'w').close(); signal.pause()";
    stage.scratch.write("server.py", server);
    let with_a_server = stage.owned("python3 server.py & exec ./worker 600");
    stage.wait_for_file("listening");
    let gateway =
        stage.owned("for n in 1 2 3 4 5; do setsid -f ./worker 600; done; exec sleep 600");
    let leaks = [
        (
            abandon(stage.owned_in("job", "exec ./worker 600"), "worker"),
            "it is outside any container",
        ),
        (abandon(stage.owned("exec nohup ./worker 600"), "worker"), "it ignores SIGHUP"),
        (abandon(with_a_server, "worker"), "it may hold a listening socket"),
        (Leak { root: Held::find(&gateway, "worker"), workload: gateway }, "it is multiplying"),
    ];
    let plain = stage.leak("worker");
    assert_eq!(stage.last_record(&plain.workload)["by"], "rule 1");
    plain.root.assert_ended();
    for (leak, reason) in &leaks {
        await_spared(&daemon, &leak.root, &format!("{reason}, so a rule must give its name"));
    }
    change_rules(&stage, &daemon, &[&format!("{EVERY_KIND}\nname = \"work*\"")]);
    for (leak, _) in &leaks {
        assert_result(&stage.last_record(&leak.workload), "done");
        leak.root.assert_ended();
    }
}

#[test]
fn nginx_workers_without_their_master_serve_on_until_a_rule_names_nginx() {
    needs!("nginx", "tini");
    let stage = Stage::new();
    stage.enforce(&[&format!("{EVERY_KIND}\n{ANY_NAME}\napp_adopter = true")]);
    let daemon = stage.start();
    stage.scratch.write(
        "nginx.conf",
        "daemon off; pid nginx.pid; worker_processes 2; events {}
        http {
            access_log off; client_body_temp_path tmp; proxy_temp_path tmp;
            fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
            server { listen 127.0.0.1:8080; return 200; }
        }",
    );
    let workload = stage.owned(r#"exec nginx -p "$PWD" -c nginx.conf -e error.log"#);
    let nginx = || workload.processes().into_iter().filter(|row| row.comm == "nginx");
    wait_until("a master and two workers", || nginx().count() == 3);
    let mut workers: Vec<_> = nginx().filter_map(Held::of).collect();
    workers.remove(0).kill();
    for worker in &workers {
        await_spared(&daemon, worker, "it may hold a listening socket");
    }
    change_rules(&stage, &daemon, &["name = \"nginx\""]);
    let action = stage.last_record(&workload);
    assert!(text(&action["warnings"][0]).contains("may have clients"), "{action:#}");
    workers.iter().for_each(Held::assert_ended);
}

#[test]
fn under_an_application_a_rule_needs_app_adopter() {
    needs!("python3");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\""]);
    let daemon = stage.start();
    let workload = stage.under_deaf_init(&stage.container_id(), "sh owner.sh 'exec ./worker 600'");
    let leak = abandon(workload, "worker");
    await_spared(&daemon, &leak.root, "its adopter is an application");
    change_rules(&stage, &daemon, &["name = \"worker\"\napp_adopter = true"]);
    let action = stage.last_record(&leak.workload);
    assert_result(&action, "done");
    assert_eq!(action["trees"][0]["adopter"]["name"], "deaf.py");
    assert!(text(&action["warnings"][0]).contains("may stay as zombies"), "{action:#}");
    assert_eq!(leak.workload.zombies()[0].pid, leak.root.pid);
}

#[test]
fn every_selector_of_a_rule_must_match_and_an_ignore_entry_beats_it() {
    needs!("tini");
    let stage = Stage::new();
    let settings = format!(
        "mode = \"on\"
        [names]\nhost_root = {:?}\nkubelet_logs = [\"/logs\"]
        [[ignore]]\npod = \"web-precious\"
        [[ignore]]\npod = \"web-owned\"\nname = \"owner.sh\"",
        stage.scratch.path()
    );
    let rules = [
        "namespace = \"shop\"\npod = \"web-*\"\ncontainer = \"app\"\ncgroup = \"*/kept-*\"\nname = \"worker\"",
        "name = \"helper\"\nafter = \"1h\"",
        "name = \"jail\"\nkinds = [\"output-held\", \"multiplying\"]",
    ];
    stage.policy(&settings, &rules);
    fs::create_dir(stage.scratch.join("logs")).unwrap();
    let _daemon = stage.start();
    let leak = |names: &str, cgroup: &str, name: &str| {
        let id = stage.container_id();
        stage.scratch.write(&format!("logs/{names}-{id}.log"), "");
        abandon(stage.owned_in(&format!("{cgroup}-{id}"), &format!("exec ./{name} 600")), name)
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
        stage.finding_in(&leak.workload, "abandoned", 1);
    }
    let selected = leak("web-1_shop_app", "kept", "worker");
    assert_eq!(stage.last_record(&selected.workload)["workload"], "shop/web-1/app");
    selected.root.assert_ended();
    for leak in ignored.iter().chain(&unselected) {
        stage.assert_no_record(&leak.workload);
        leak.root.assert_alive();
    }
}

#[test]
fn a_container_whose_names_are_unknown_may_be_the_ignored_one() {
    needs!("tini");
    let stage = Stage::new();
    let ignore = "mode = \"on\"\n[[ignore]]\nnamespace = \"bank\"\nname = \"{owner.sh,keeper}\"";
    stage.policy(ignore, &["name = \"worker\""]);
    let daemon = stage.start();
    let leak = stage.leak("worker");
    await_spared(&daemon, &leak.root, "its container's names are unknown");
}

#[test]
fn an_ignore_entry_may_spell_out_a_name_that_the_kernel_cuts_short() {
    needs!("tini");
    let stage = Stage::new();
    let name = "a-daemon-with-a-long-name";
    stage.alias("/bin/sleep", name);
    stage.policy(&format!("mode = \"on\"\n[[ignore]]\nname = {name:?}"), &["name = \"a-*\""]);
    let _daemon = stage.start();
    let leak = stage.leak(name);
    stage.control();
    stage.control();
    leak.root.assert_alive();
}

#[test]
fn after_counts_from_the_orphaning() {
    needs!("tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\"\nafter = \"2s\""]);
    let _daemon = stage.start();
    let (old, young) = (stage.owned("exec ./worker 600"), stage.leak("worker"));
    young.root.await_end();
    let began = std::time::Instant::now();
    abandon(old, "worker").root.await_end();
    assert!(began.elapsed().as_secs() >= 2);
}

#[test]
fn a_parent_that_exited_0_leaves_a_target_only_if_output_is_held() {
    needs!("tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\""]);
    let daemon = stage.start();
    let start = |script| {
        let workload = stage.under_tini(&stage.container_id(), script);
        Leak { root: Held::find(&workload, "worker"), workload }
    };
    let quiet = start("sh -c './worker 600 &'");
    let holder = start("sh -c './worker 600 &' | cat; : >got-eof");
    stage.finding_in(&holder.workload, "output-held", 1);
    let failed =
        start("sh -c './worker 600 & sleep 0.2; until [ -e fail ]; do sleep 0.1; done; exit 1'");
    stage.scratch.write("fail", "");
    let action = stage.last_record(&failed.workload);
    assert_eq!(action["trees"][0]["origin"]["cause"], "parent-failed");
    holder.root.assert_alive();

    change_rules(&stage, &daemon, &[&format!("{EVERY_KIND}\nname = \"worker\"")]);
    assert_eq!(planned(&stage.last_record(&holder.workload)), [holder.root.pid]);
    stage.wait_for_file("got-eof");
    stage.control();
    quiet.root.assert_alive();
}

#[test]
fn a_leak_from_before_the_daemon_started_is_left_to_a_person() {
    needs!("tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\""]);
    let leak = stage.leak("worker");
    let daemon = stage.start();
    await_spared(&daemon, &leak.root, "its lineage was not witnessed");
}

#[test]
fn nothing_is_ended_on_a_history_with_a_gap() {
    needs!("python3", "tini");
    let stage = Stage::new();
    stage.enforce(&["name = \"worker\""]);
    let daemon = stage.start();
    let unseen_death = stage.owned("exec ./worker 600");
    let unseen_birth =
        stage.owned("until [ -e go ]; do sleep 0.1; done; ./keeper 600 & exec ./worker 600");
    Held::find(&unseen_death, "worker");
    Held::find(&unseen_birth, "owner.sh");

    stage.blind(&daemon, &unseen_death);
    let unseen_death = abandon(unseen_death, "worker");
    stage.scratch.write("go", "");
    let keeper = Held::find(&unseen_birth, "keeper");
    Held::find(&unseen_birth, "worker");
    daemon.signal(Signal::CONT);
    wait_until("a resync", || daemon.metrics().sum("reaper_resyncs_total", &[]) > Some(0));

    let unseen_birth = abandon(unseen_birth, "worker");
    await_spared(&daemon, &unseen_birth.root, "part of its history was lost");
    assert_result(&stage.control(), "done");
    unseen_death.root.assert_alive();
    let finding = stage.finding_in(&unseen_birth.workload, "abandoned", 2);
    assert_refused(&stage.clean(&finding, &["--yes"]), "add --force");
    assert_result(&stage.clean(&finding, &["--yes", "--force"]), "done");
    keeper.assert_ended();
}
