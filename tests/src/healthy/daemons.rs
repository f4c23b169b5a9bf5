//! Programs that orphan a process on purpose.

use super::{Healthy, Shape};

const NGINX_CONF: &str = "
    pid nginx.pid; error_log error.log; worker_processes 2; events {}
    http {
        access_log off;
        client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
        uwsgi_temp_path tmp; scgi_temp_path tmp;
        server { listen 127.0.0.1:8080; return 200; }
    }";

/// By its full path, which a binary upgrade needs.
const START_NGINX: &str = r#""$(command -v nginx)" -p "$PWD" -c nginx.conf -e error.log"#;

/// nginx, redis, tmux and `start-stop-daemon -b`.
pub const DAEMONS: Shape = Shape {
    name: "daemons",
    start: |it| {
        it.write("nginx.conf", NGINX_CONF);
        it.run(&format!(
            r#"{START_NGINX}
            redis-server --daemonize yes --save '' --bind 127.0.0.1 --pidfile "$PWD/redis.pid"
            tmux -S tmux.sock -f /dev/null new -d 'exec ./server 9000'
            start-stop-daemon -S -b -m -p "$PWD/server.pid" -x "$PWD/server" -- 9000"#
        ));
        it.expect(3, "nginx");
        it.expect_orphans(1, "redis");
        it.expect_orphans(1, "tmux");
        it.expect(2, "server");
    },
};

/// With and without `nohup`, from a shell that exits 0.
pub const BACKGROUND_JOBS: Shape = Shape {
    name: "background-jobs",
    start: |it| {
        it.run("sh -c 'nohup ./server 9000 >log 2>&1 &'; sh -c './server 9000 >log 2>&1 &'");
        it.expect_orphans(2, "server");
    },
};

/// The old master quits and leaves the new one orphaned.
pub const NGINX_UPGRADE: Shape = Shape {
    name: "nginx-upgrade",
    start: |it| {
        it.write("nginx.conf", NGINX_CONF);
        it.run(&format!(
            r#"{START_NGINX}
            until [ -s nginx.pid ] && [ "$(pgrep -c nginx)" = 3 ]; do sleep 0.1; done
            old=$(cat nginx.pid); kill -USR2 $old
            until [ "$(pgrep -c nginx)" = 6 ]; do sleep 0.1; done
            kill -QUIT $old
            while [ -e /proc/$old ]; do sleep 0.1; done"#
        ));
        it.expect(3, "nginx");
    },
};

/// A detached `git gc`, held in its repack until the last check lets it finish.
pub const GIT_GC: Shape = Shape {
    name: "git-gc",
    start: |it| {
        it.run(
            r#"mkdir helpers; mkfifo gate
            cat >helpers/git <<END
#!/bin/sh
if [ "\$1" = repack ]; then : >"$PWD/repacking"; read go <"$PWD/gate"; fi
exec "$(command -v git)" "\$@"
END
            chmod +x helpers/git; git init -q repo; cd repo
            for file in a b; do
                echo $file >$file; git add $file
                git -c user.name=test -c user.email=test@localhost commit -qm $file; git repack -q
            done
            GIT_EXEC_PATH="$PWD/../helpers" git -c gc.autoPackLimit=1 gc --auto --quiet; cd .."#,
        );
        it.wait_for_file("repacking");
        it.expect(2, "git");
        it.last_check = Some(finish_gc);
    },
};

fn finish_gc(it: &Healthy<'_>) {
    it.write("gate", "go\n");
    let packs = it.lab.scratch.join(it.name).join("repo/.git/objects/pack");
    crate::wait_until("git gc to leave one pack", || {
        let files = std::fs::read_dir(&packs).unwrap().flatten();
        files.filter(|file| file.path().extension().is_some_and(|end| end == "pack")).count() == 1
    });
}

/// Six Chromiums from one launcher, each with two crash handlers that detach.
pub const BROWSERS: Shape = Shape {
    name: "browsers",
    start: |it| {
        it.write(
            "launcher.js",
            "const flags = `--headless --no-sandbox --disable-gpu --disable-quic --no-first-run
                --disable-background-networking --disable-component-update --disable-sync
                --remote-debugging-port=0 about:blank`.split(/\\s+/);
            for (let n = 0; n < 6; n++) {
                const profile = `--user-data-dir=${process.cwd()}/profile-${n}`;
                require('child_process').spawn('chromium', [profile, ...flags]).stderr.resume();
            }",
        );
        it.spawn("TMPDIR=$PWD node launcher.js");
        it.expect_orphans(12, "chrome_crashpad");
        let launcher = it.newest().process("node").pid;
        it.expect_where(6, |row| row.parent == launcher);
    },
};

/// Orphans whose output somebody reads for as long as they run.
pub const LOGGERS: Shape = Shape {
    name: "loggers",
    start: |it| {
        it.write(
            "journal.py",
            "import os, socket\n\
             listener = socket.socket(socket.AF_UNIX); listener.bind('new'); listener.listen()\n\
             os.rename('new', 'journal'); streams = []\n\
             while True: streams.append(listener.accept())\n",
        );
        it.write(
            "service.py",
            "import os, socket\n\
             log = socket.socket(socket.AF_UNIX); log.connect('journal')\n\
             os.dup2(log.fileno(), 1); os.dup2(log.fileno(), 2)\n\
             if os.fork() == 0: os.setsid(); os.execv('server', ['server', '9000'])\n",
        );
        it.spawn("python3 journal.py");
        it.wait_for_file("journal");
        it.run("python3 service.py; sh -c 'nohup ./server 9000 2>&1 | logger -u journal &'");
        it.expect_orphans(2, "server");
        it.expect_orphans(1, "logger");

        // The test stands for the runtime, which reads the container's log pipe.
        let script = format!("setsid -f {}/server 9000; exec sleep infinity >/dev/null", it.name);
        let mut init = it.lab.command(&["tini", "--", "sh", "-c", &script]);
        init.stdout(std::process::Stdio::piped());
        let cgroup = it.lab.scope.child(&it.next_id()).unwrap();
        let container = crate::Container::start(&cgroup, init).unwrap();
        it.workloads.push(crate::Workload { container, cgroup });
        it.expect_orphans(1, "server");
    },
};
