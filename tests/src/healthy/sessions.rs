//! Jobs that are meant to outlast the login or the service that started them.

use super::Shape;

/// One job's interactive shell exits non-zero, and the other's dies of SIGHUP.
pub const NOHUP_AFTER_LOGOUT: Shape = Shape {
    name: "nohup-after-logout",
    start: |it| {
        it.write(
            "terminal.py",
            r#"
import os, pty, time
for name, ending in [('failed', 'exit 3'), ('hung-up', ':')]:
    shell, terminal = pty.fork()
    if shell == 0: os.execlp('bash', 'bash', '--norc', '-i')
    typed = f'nohup sh -c ": >{name}; exec ./server 9000" >log 2>&1 &\n'
    os.write(terminal, typed.encode())
    while not os.path.exists(name): time.sleep(0.05)
    os.write(terminal, f'{ending}\n'.encode())
    if ending == ':': os.close(terminal)
    os.waitpid(shell, 0)
"#,
        );
        it.run("python3 terminal.py");
        it.expect_orphans(2, "server");
    },
};

/// Jobs move to cgroups of their own, and then their sshd is killed and their cron restarted.
pub const LOGINS: Shape = Shape {
    name: "logins",
    start: |it| {
        let mut script = String::new();
        for (service, signal) in [("sshd", "KILL"), ("cron", "TERM")] {
            let session = it.lab.scope.child(&format!("session-{service}.scope")).unwrap();
            let [pids, other] = [session.pids_directory(), session.directory()]
                .map(|directory| format!("echo 0 >{}/cgroup.procs", directory.display()));
            script += &format!(
                r#"cp "$(command -v sh)" {service}
                ./{service} -c '({pids}; {other}; : >{service}.in; exec ./server 9000); :' &
                until [ -e {service}.in ]; do sleep 0.05; done; kill -{signal} $!; wait $! || :
                "#
            );
            it.cgroups.push(session);
        }
        it.run(&script);
        it.expect_orphans(2, "server");
    },
};
