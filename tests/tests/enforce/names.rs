//! What is spared by its name or its cgroup, also where that is hard to tell.

use std::os::unix::process::CommandExt;

use reaper_tests::{needs, wait_until};
use rustix::process::Signal;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::held::{Held, arguments};
use crate::stage::{
    GRACES, Stage, abandon, action_from, assert_listed, assert_refused, await_spared, text,
};

const FORCE: &[&str] = &["--yes", "--force"];

#[test]
fn an_interpreter_that_set_its_title_before_reaper_came_is_covered_by_any_name() {
    needs!("node", "perl", "tini");
    let stage = Stage::new();
    stage.scratch.write("keep.pl", "$0 = 'worker: idle'; open F, '>perl-ready'; sleep 600;");
    stage.scratch.write(
        "keep.js",
        "process.title = 'node'; require('fs').writeFileSync('node-ready', ''); setTimeout(() => 0, 6e5)",
    );
    let workloads = ["perl keep.pl", "node keep.js"].map(|job| stage.owned(&format!("exec {job}")));
    ["perl-ready", "node-ready"].iter().for_each(|file| stage.wait_for_file(file));
    stage.enforce_ignoring("name = \"keep.*\"", &[&stage.everywhere()]);
    let _daemon = stage.start();
    for (workload, title) in workloads.iter().zip(["worker: idle", "node"]) {
        let titled = Held::of(workload.process(title)).unwrap();
        Held::find(workload, "owner.sh").kill();
        let action = stage.clean(&stage.finding_in(workload, "abandoned", 1), FORCE);
        assert_refused(&action, "an ignore entry by name may cover it");
        stage.control();
        titled.assert_alive();
    }
}

#[test]
fn a_title_that_reaper_saw_being_set_changes_nothing() {
    needs!("perl", "tini");
    let stage = Stage::new();
    stage.enforce_ignoring("name = \"keep.pl\"", &["name = \"other.pl\""]);
    let _daemon = stage.start();
    stage.scratch.write("other.pl", "$0 = 'keep.pl'; sleep 600;");
    let workload = stage.owned("exec perl other.pl");
    let titled = Held::of(workload.process("keep.pl")).unwrap();
    Held::find(&workload, "owner.sh").kill();
    titled.await_end();
}

const CHANGER: &str = "trap 'exec sh keep.sh' TERM; : >ready; ./worker 600 & wait";
const KEEPER: &str = ": >changed; while :; do sleep 1; done";

#[test]
fn an_exec_between_two_looks_through_proc_is_noticed() {
    needs!("tini");
    let stage = Stage::new();
    stage.configure("[[ignore]]\nname = \"keep.sh\"\n[enforce]\nterm_grace = \"2s\"");
    stage.scratch.write("job.sh", CHANGER);
    stage.scratch.write("keep.sh", KEEPER);
    // /proc proves an adoption only by the orphan's session.
    let workload = stage.under_tini(&stage.container_id(), "setsid -w sh -c 'sh job.sh &'");
    let [root, worker] = ["job.sh", "worker"].map(|name| Held::find(&workload, name));
    let status = stage.json(&[&["status"], &GRACES[..]].concat());
    let mut clean = stage.clean_command(text(&status["findings"][0]["id"]), FORCE);
    let lacking = [CapabilitySet::BPF, CapabilitySet::SYS_ADMIN];
    // SAFETY: the hook only makes system calls.
    unsafe {
        clean.pre_exec(move || {
            Ok(lacking.into_iter().try_for_each(remove_capability_from_bounding_set)?)
        });
    }
    assert_listed(&action_from(clean.spawn().unwrap()), "spared", &root, "ignore");
    worker.assert_ended();
}

#[test]
fn an_exec_whose_record_is_lost_is_noticed_though_the_program_stays_the_same() {
    needs!("python3", "tini");
    let stage = Stage::new();
    stage.configure("[[ignore]]\nname = \"keep.sh\"");
    let daemon = stage.start();
    stage.scratch.write("job.sh", CHANGER);
    stage.scratch.write("keep.sh", KEEPER);
    let leak = abandon(stage.owned("exec sh job.sh"), "job.sh");
    stage.finding_in(&leak.workload, "abandoned", 2);
    stage.blind(&daemon, &leak.workload);
    leak.root.signal(Signal::TERM);
    wait_until("the exec", || arguments(leak.root.pid) == ["sh", "keep.sh"]);
    daemon.signal(Signal::CONT);
    assert_eq!(stage.json(&["explain", &leak.root.pid.to_string()])["process"]["name"], "keep.sh");
    assert_eq!(stage.findings(), Vec::<serde_json::Value>::new());
}

#[test]
fn an_entry_for_a_cgroup_within_a_workload_protects_what_is_there_and_below() {
    needs!("tini");
    let stage = Stage::new();
    let container =
        || stage.scope.child(&format!("libpod-{}.scope", stage.container_id())).unwrap();
    let containers = [(); 3].map(|()| container());
    let inner = containers[0].child("container").unwrap();
    let exact = format!("cgroup = \"{}\"", inner.path());
    stage.enforce_ignoring(
        &format!("{exact}\n[[ignore]]\ncgroup = \"*/mine\""),
        &[&stage.everywhere()],
    );
    let daemon = stage.start();
    let leak_in = |cgroup| {
        let init = ["tini", "--", "sh", "-c", "sh owner.sh 'exec ./worker 600'; exec sleep 600"];
        abandon(stage.workload_in(cgroup, &init), "worker")
    };
    let ignored = leak_in(inner.child("service").unwrap());
    // Any workload can make a cgroup of this name, so it spares but does not hide.
    let self_named = leak_in(containers[1].child("mine").unwrap());
    await_spared(&daemon, &self_named.root, "the configuration ignores it");
    leak_in(containers[2].child("container").unwrap()).root.await_end();
    ignored.root.assert_alive();
    let cgroups: Vec<_> = stage.findings().iter().map(|one| one["cgroup"].clone()).collect();
    assert!(cgroups.contains(&containers[1].path().into()), "{cgroups:?}");
    assert!(!cgroups.contains(&containers[0].path().into()), "{cgroups:?}");
}

#[test]
fn a_bound_datagram_socket_is_a_listener() {
    needs!("python3", "tini");
    let stage = Stage::new();
    stage.enforce(&[&stage.everywhere()]);
    let daemon = stage.start();
    // A client that connects changes the server's state in the kernel.
    let server = "import signal, socket, sys
address = sys.argv[1].replace('@', '\\0')
server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
server.bind(address); client.connect(address); open(sys.argv[1] + '.ready', 'w'); signal.pause()";
    stage.scratch.write("log.py", server);
    for address in ["log.sock", "@log"] {
        let workload = stage.owned(&format!("exec python3 log.py {address}"));
        stage.wait_for_file(&format!("{address}.ready"));
        let leak = abandon(workload, "log.py");
        await_spared(&daemon, &leak.root, "it may hold a listening socket");
    }
}

#[test]
fn the_helpers_of_runtimes_are_spared_and_are_no_known_adopters() {
    needs!("tini");
    const HELPERS: &str = "nomad k0s rke2 kubelite lxd incusd slurmstepd sysbox-runc nerdctl buildah \
        pasta slirp4netns rootlesskit rootlessport fuse-overlayfs aardvark-dns docker-proxy pod memfd:runc";
    let stage = Stage::new();
    HELPERS.split(' ').for_each(|name| stage.alias("/bin/sleep", name));
    stage.enforce(&[&stage.everywhere()]);
    let daemon = stage.start();
    let workload = stage.owned(&format!("for name in {HELPERS}; do ./$name 600 & done; wait"));
    let helpers: Vec<_> = HELPERS.split(' ').map(|name| Held::find(&workload, name)).collect();
    Held::find(&workload, "owner.sh").kill();

    std::fs::create_dir(stage.scratch.join("bin")).unwrap();
    stage.alias("/usr/bin/tini", "bin/nomad");
    let init = ["bin/nomad", "--", "sh", "-c", "sh owner.sh 'exec ./worker 600'; exec sleep 600"];
    let adopted = abandon(stage.workload(&stage.container_id(), &init), "worker");
    await_spared(&daemon, &adopted.root, "its adopter is an application");
    stage.control();
    helpers.iter().for_each(Held::assert_alive);
}

#[test]
fn executors_outlast_the_restart_of_their_agent_with_no_finding() {
    needs!("tini");
    let stage = Stage::new();
    stage.alias("/bin/dash", "nomad");
    stage.enforce(&[&stage.everywhere()]);
    let _daemon = stage.start();
    let agent = "./nomad -c '(./worker 600; :) & exit 1'";
    let workload = stage.under_tini("nomad.service", agent);
    let worker = Held::find(&workload, "worker");
    stage.control();
    worker.assert_alive();
    assert!(stage.findings().iter().all(|finding| finding["cgroup"] != workload.path()));
}

#[test]
fn a_runtimes_name_without_its_privilege_spares_but_hides_nothing() {
    needs!("setpriv", "tini", "unshare");
    let stage = Stage::new();
    stage.alias("/bin/dash", "runc");
    stage.enforce(&[&stage.everywhere()]);
    let daemon = stage.start();
    for launcher in [
        "setpriv --reuid 65534",
        "setpriv --bounding-set -sys_admin",
        "unshare --user --map-root-user",
    ] {
        let script = format!("{launcher} ./runc -c './worker 600 & kill -9 $$'");
        let workload = stage.under_tini(&stage.container_id(), &script);
        let worker = Held::find(&workload, "worker");
        stage.finding_in(&workload, "abandoned", 1);
        daemon.wait_for_metric("reaper_orphans", &[("cgroup", workload.path())], 1);
        await_spared(&daemon, &worker, "names suggest that a runtime");
    }
}

#[test]
fn an_owner_that_only_calls_itself_an_init_or_a_runtime_is_still_multiplying() {
    needs!("setpriv", "tini");
    let stage = Stage::new();
    stage.enforce(&["kinds = [\"multiplying\"]\nname = \"worker\""]);
    let daemon = stage.start();
    for name in ["dumb-init", "containerd", "cron"] {
        stage.alias("/bin/dash", name);
        let jobs = "for n in 1 2 3 4 5; do setsid -f ./worker 600; done; sleep 600; :";
        let script = format!("setpriv --reuid 65534 ./{name} -c '{jobs}'");
        let workload = stage.under_tini(&stage.container_id(), &script);
        stage.finding_in(&workload, "multiplying", 5);
        let worker = Held::find(&workload, "worker");
        await_spared(&daemon, &worker, "names suggest");
    }
}
