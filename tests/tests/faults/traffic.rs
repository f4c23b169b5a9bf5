//! Heavy traffic that passes the hooks' tracepoints.

use reaper_tests::{Daemon, Lab, container_id, loopback, needs, usage, wait_until};

const SERVER: &str = "import socket
door = socket.create_server('door', family=socket.AF_UNIX)
open('ready', 'w')
while True: door.accept()
";

#[test]
fn hooks_rest_beside_it_until_a_sleeping_server_wakes() {
    needs!("python3", "tini");
    let lab = Lab::default();
    lab.scratch.write("server.py", SERVER);
    let mut command = lab.reaper(&["daemon", "--orphan-grace", "3s"]);
    command.env("REAPER_HOOKS", "tracepoint");
    let daemon = Daemon::start(command, lab.scratch.join("daemon.log"));
    let links_at_rest = usage::links(daemon.process.id());
    let has_hooks = || usage::links(daemon.process.id()) > links_at_rest;
    let script = "python3 server.py & until [ -e ready ]; do sleep 0.1; done; exit 1";
    let _workload = lab.under_tini(&container_id(), script);
    lab.finding("abandoned", |finding| finding["use"] == "idle");
    wait_until("the hooks to rest", || {
        loopback::rates();
        !has_hooks()
    });

    let knock = || std::os::unix::net::UnixStream::connect(lab.scratch.join("door")).unwrap();
    knock();
    lab.finding("abandoned", |finding| finding["use"] == "unknown");
    wait_until("the hooks to come back", has_hooks);
    knock();
    lab.finding("abandoned", |finding| finding["use"] == "serving");
}
