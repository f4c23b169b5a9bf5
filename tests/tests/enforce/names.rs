//! What is spared by its name or its cgroup, also where that is hard to tell.

use reaper_tests::{
    Lab, ProcessHandle, SHORT_GRACES, abandon, action_from, container_id, drop_capabilities, needs,
    procfs, text, wait_until,
};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use crate::outcomes::{assert_listed, assert_refused, expect_spared};

const FORCE: &[&str] = &["--yes", "--force"];

#[test]
fn an_interpreter_that_set_its_title_before_reaper_came_is_covered_by_any_name() {
    needs!("node", "perl", "tini");
    let lab = Lab::default().with_leaks();
    lab.scratch.write("keep.pl", "$0 = 'worker: idle'; open F, '>perl-ready'; sleep 600;");
    lab.scratch.write(
        "keep.js",
        "process.title = 'node'; require('fs').writeFileSync('node-ready', ''); setTimeout(() => 0, 6e5)",
    );
    let workloads =
        ["perl keep.pl", "node keep.js"].map(|job| lab.under_owner(&format!("exec {job}")));
    ["perl-ready", "node-ready"].iter().for_each(|file| lab.wait_for_file(file));
    lab.enforce_ignoring("name = \"keep.*\"", &[&lab.everywhere()]);
    let _daemon = lab.quick_daemon();
    for (workload, title) in workloads.iter().zip(["worker: idle", "node"]) {
        let titled = ProcessHandle::of(workload.process(title)).unwrap();
        workload.find("owner.sh").kill();
        let action = lab.clean(&lab.finding_id(workload, "abandoned", 1), FORCE);
        assert_refused(&action, "is unknown, so an ignore entry may cover it");
        lab.act_on_canary();
        titled.assert_alive();
    }
}

#[test]
fn a_title_can_spare_a_process_and_never_brings_it_under_a_rule() {
    needs!("perl", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce_ignoring("name = \"kept: *\"", &["name = \"{other.pl,worker}\""]);
    let _daemon = lab.quick_daemon();
    let titled = |script: &str, title: &str| {
        lab.scratch.write(script, format!("$0 = '{title}'; sleep 600;"));
        let workload = lab.under_owner(&format!("exec perl {script}"));
        let process = ProcessHandle::of(workload.process(title)).unwrap();
        workload.find("owner.sh").kill();
        (process, workload)
    };
    let spared = [titled("other.pl", "kept: idle"), titled("mine.pl", "worker")];
    let (ended, _workload) = titled("other.pl", "busy");
    ended.wait_for_end();
    lab.act_on_canary();
    spared.iter().for_each(|(process, _)| process.assert_alive());
}

const CHANGER: &str = "trap 'exec sh keep.sh' TERM; : >ready; ./worker 600 & wait";
const KEEPER: &str = ": >changed; while :; do sleep 1; done";

#[test]
fn an_exec_between_two_looks_through_proc_is_noticed() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[[ignore]]\nname = \"keep.sh\"\n[enforce]\nterm_grace = \"2s\"");
    lab.scratch.write("job.sh", CHANGER);
    lab.scratch.write("keep.sh", KEEPER);
    // /proc proves an adoption only by the orphan's session.
    let workload = lab.under_tini(&container_id(), "setsid -w sh -c 'sh job.sh &'");
    let [root, worker] = ["job.sh", "worker"].map(|name| workload.find(name));
    let status = lab.first_look(&SHORT_GRACES);
    let mut clean = lab.clean_command(text(&status["findings"][0]["id"]), FORCE);
    let lacking = [CapabilitySet::BPF, CapabilitySet::SYS_ADMIN];
    drop_capabilities(&mut clean, &lacking);
    assert_listed(&action_from(clean.spawn().unwrap()), "spared", &root, "ignore");
    worker.assert_ended();
}

#[test]
fn an_exec_whose_record_is_lost_is_noticed_though_the_program_stays_the_same() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    lab.configure("[[ignore]]\nname = \"keep.sh\"");
    let daemon = lab.quick_daemon();
    lab.scratch.write("job.sh", CHANGER);
    lab.scratch.write("keep.sh", KEEPER);
    let leak = abandon(lab.under_owner("exec sh job.sh"), "job.sh");
    lab.finding_id(&leak.workload, "abandoned", 2);
    lab.stop_and_flood(&daemon, &leak.workload);
    leak.root.signal(Signal::TERM);
    wait_until("the exec", || procfs::arguments(leak.root.pid) == ["sh", "keep.sh"]);
    daemon.signal(Signal::CONT);
    assert_eq!(lab.json(&["explain", &leak.root.pid.to_string()])["process"]["name"], "keep.sh");
    assert_eq!(lab.findings(), Vec::<serde_json::Value>::new());
}

#[test]
fn an_entry_for_a_cgroup_within_a_workload_protects_what_is_there_and_below() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    let container = || lab.scope.child(&format!("libpod-{}.scope", container_id())).unwrap();
    let containers = [(); 3].map(|()| container());
    let inner = containers[0].child("container").unwrap();
    let exact = format!("cgroup = \"{}\"", inner.path());
    lab.enforce_ignoring(
        &format!("{exact}\n[[ignore]]\ncgroup = \"*/mine\""),
        &[&lab.everywhere()],
    );
    let daemon = lab.quick_daemon();
    let leak_in = |cgroup| {
        let init = ["tini", "--", "sh", "-c", "sh owner.sh 'exec ./worker 600'; exec sleep 600"];
        abandon(lab.workload_in(cgroup, &init), "worker")
    };
    let ignored = leak_in(inner.child("service").unwrap());
    // Any workload can make a cgroup of this name, so it spares but does not hide.
    let self_named = leak_in(containers[1].child("mine").unwrap());
    expect_spared(&daemon, &self_named.root, "its workload has named that cgroup itself");
    leak_in(containers[2].child("container").unwrap()).root.wait_for_end();
    ignored.root.assert_alive();
    let cgroups: Vec<_> = lab.findings().iter().map(|one| one["cgroup"].clone()).collect();
    assert!(cgroups.contains(&containers[1].path().into()), "{cgroups:?}");
    assert!(!cgroups.contains(&containers[0].path().into()), "{cgroups:?}");
}

#[test]
fn a_bound_datagram_socket_is_a_listener() {
    needs!("python3", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&[&lab.everywhere()]);
    let daemon = lab.quick_daemon();
    // A client that connects changes the server's state in the kernel.
    let server = "import signal, socket, sys
address = sys.argv[1].replace('@', '\\0')
server, client = (socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) for _ in range(2))
server.bind(address); client.connect(address); open(sys.argv[1] + '.ready', 'w'); signal.pause()";
    lab.scratch.write("log.py", server);
    for address in ["log.sock", "@log"] {
        let workload = lab.under_owner(&format!("exec python3 log.py {address}"));
        lab.wait_for_file(&format!("{address}.ready"));
        let leak = abandon(workload, "log.py");
        expect_spared(&daemon, &leak.root, "it holds a listening socket");
    }
}

#[test]
fn the_helpers_of_runtimes_are_spared_and_are_no_known_adopters() {
    needs!("tini");
    const HELPERS: &str = "nomad k0s rke2 kubelite lxd incusd slurmstepd sysbox-runc nerdctl buildah \
        pasta slirp4netns rootlesskit rootlessport fuse-overlayfs aardvark-dns docker-proxy pod memfd:runc";
    let lab = Lab::default().with_leaks();
    HELPERS.split(' ').for_each(|name| lab.alias("/bin/sleep", name));
    lab.enforce(&[&lab.everywhere()]);
    let daemon = lab.quick_daemon();
    let workload = lab.under_owner(&format!("for name in {HELPERS}; do ./$name 600 & done; wait"));
    let helpers: Vec<_> = HELPERS.split(' ').map(|name| workload.find(name)).collect();
    workload.find("owner.sh").kill();

    std::fs::create_dir(lab.scratch.join("bin")).unwrap();
    lab.alias("/usr/bin/tini", "bin/nomad");
    let init = ["bin/nomad", "--", "sh", "-c", "sh owner.sh 'exec ./worker 600'; exec sleep 600"];
    let adopted = abandon(lab.workload(&container_id(), &init), "worker");
    expect_spared(&daemon, &adopted.root, "its adopter is an application");
    lab.act_on_canary();
    helpers.iter().for_each(ProcessHandle::assert_alive);
}

#[test]
fn executors_outlast_the_restart_of_their_agent_with_no_finding() {
    needs!("tini");
    let lab = Lab::default().with_leaks();
    lab.alias("/bin/dash", "nomad");
    lab.enforce(&[&lab.everywhere()]);
    let _daemon = lab.quick_daemon();
    let agent = "./nomad -c '(./worker 600; :) & exit 1'";
    let workload = lab.under_tini("nomad.service", agent);
    let worker = workload.find("worker");
    lab.act_on_canary();
    worker.assert_alive();
    assert!(lab.findings().iter().all(|finding| finding["cgroup"] != workload.path()));
}

#[test]
fn a_runtimes_name_without_its_privilege_spares_but_hides_nothing() {
    needs!("setpriv", "tini", "unshare");
    let lab = Lab::default().with_leaks();
    lab.alias("/bin/dash", "runc");
    lab.enforce(&[&lab.everywhere()]);
    let daemon = lab.quick_daemon();
    for launcher in [
        "setpriv --reuid 65534",
        "setpriv --bounding-set -sys_admin",
        "unshare --user --map-root-user",
    ] {
        let script = format!("{launcher} ./runc -c './worker 600 & kill -9 $$'");
        let workload = lab.under_tini(&container_id(), &script);
        let worker = workload.find("worker");
        lab.finding_id(&workload, "abandoned", 1);
        daemon.wait_for_metric("reaper_orphans", &[("cgroup", workload.path())], 1);
        expect_spared(&daemon, &worker, "names suggest that a runtime");
    }
}

#[test]
fn an_owner_that_only_calls_itself_an_init_or_a_runtime_is_still_multiplying() {
    needs!("setpriv", "tini");
    let lab = Lab::default().with_leaks();
    lab.enforce(&["kinds = [\"multiplying\"]\nname = \"worker\""]);
    let daemon = lab.quick_daemon();
    for name in ["dumb-init", "containerd", "cron"] {
        lab.alias("/bin/dash", name);
        let jobs = "for n in 1 2 3 4 5; do setsid -f ./worker 600; sleep 0.1; done; sleep 600; :";
        let script = format!("setpriv --reuid 65534 ./{name} -c '{jobs}'");
        let workload = lab.under_tini(&container_id(), &script);
        lab.finding_id(&workload, "multiplying", 5);
        let worker = workload.find("worker");
        expect_spared(&daemon, &worker, "names suggest");
    }
}
