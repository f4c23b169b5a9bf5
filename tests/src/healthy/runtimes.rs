//! What container runtimes do.

use super::Shape;
use crate::{ProcessRow, Runc, wait_until};

/// Long commands whose parents are outside the namespace: as `kubectl exec`, and by `nsenter`.
pub const ENTERED: Shape = Shape {
    name: "entered",
    start: |it| {
        it.run(":");
        let (workload, server) = (it.newest(), it.lab.scratch.join(it.name).join("server"));
        let (server, target) = (server.to_str().unwrap(), workload.container.pid().to_string());
        let exec = workload.container.enter(&workload.cgroup, it.lab.command(&[server, "9000"]));
        let mut nsenter = it.lab.command(&["nsenter", "-t", &target, "-p", server, "9000"]);
        // Not in the container's cgroup, where the end of the container would take it along.
        let outside = it.lab.scope.child("nsenter").unwrap();
        outside.adopt(&mut nsenter).unwrap();
        it.cgroups.push(outside);
        it.entered.extend([exec.unwrap(), nsenter.spawn().unwrap()]);
        it.expect(2, "server");
    },
};

/// Its init is killed, and the kernel kills all its members.
pub const STOPPED_CONTAINER: Shape = Shape {
    name: "stopped-container",
    start: |it| {
        it.spawn("setsid -f ./server 9000; sh -c './server 9000 & ./server 9000; :'");
        it.expect(3, "server");
        it.survivors.clear();
        let init = &mut it.workloads[0].container.init;
        init.kill().unwrap();
        init.wait().unwrap();
    },
};

/// runc starts a container and probes that succeed, and one runtime has many daemonized shims.
pub const RUNTIME: Shape = Shape {
    name: "runtime",
    start: |it| {
        it.spawn(
            r#"cp server containerd-shim-runc-v2; cp "$(command -v sh)" containerd
            ./containerd -c 'for n in 1 2 3 4 5 6; do setsid -f ./containerd-shim-runc-v2 9000; done
                ./server 9000; :'"#,
        );
        it.expect_orphans(6, "containerd-shim");
        it.expect(1, "server");

        let command = ["tini", "--", "sleep", "infinity"];
        let runc = Runc::start(&it.lab.scope, &it.lab.scratch, &command, None);
        for _ in 0..3 {
            assert!(runc.exec(&["sh", "-c", "/bin/true; :"]).status().unwrap().success());
        }
        wait_until("tini to run", || ProcessRow::read(runc.pid()).unwrap().comm == "tini");
        it.survivors.extend(ProcessRow::read(runc.pid()));
        it.runc = Some(runc);
    },
};
