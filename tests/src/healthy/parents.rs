//! Parents and threads that do their duty in an unusual way.

use super::Shape;

pub const WORKERS_OF_PID_1: Shape = Shape {
    name: "workers-of-pid-1",
    start: |it| {
        it.write(
            "pool.py",
            "import os, signal\n\
             for _ in range(6):\n    if os.fork() == 0: break\n\
             signal.pause()\n",
        );
        let script = format!("{}/pool.py", it.name);
        it.workloads.push(it.lab.workload(&it.next_id(), &["python3", &script]));
        it.expect(7, "python");
    },
};

/// `ps` shows it as Z while its other thread runs.
pub const DEAD_MAIN_THREAD: Shape = Shape {
    name: "dead-main-thread",
    start: |it| {
        it.write(
            "threads.py",
            "import ctypes, threading, time\n\
             threading.Thread(target=time.sleep, args=[9000]).start()\n\
             ctypes.CDLL(None).pthread_exit(None)\n",
        );
        it.spawn("python3 threads.py");
        it.expect_where(1, |row| row.state == 'Z');
    },
};

pub const IGNORED_SIGCHLD: Shape = Shape {
    name: "ignored-sigchld",
    start: |it| {
        it.write(
            "ignorer.py",
            "import os, signal\n\
             signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n\
             for _ in range(20):\n    if os.fork() == 0: os._exit(0)\n\
             open('forked', 'w').close(); signal.pause()\n",
        );
        it.spawn("python3 ignorer.py");
        it.wait_for_file("forked");
        it.expect(1, "python");
    },
};

/// Waits for its child 12 s late, so it is healthy only under the default zombie grace.
/// It is in its telling state once it has waited.
pub const LATE_WAITER: Shape = Shape {
    name: "late-waiter",
    start: |it| {
        it.write(
            "late.py",
            "import os, signal, time\n\
             if os.fork() == 0: os._exit(0)\n\
             time.sleep(12); os.wait(); open('waited', 'w').close(); signal.pause()\n",
        );
        it.spawn("python3 late.py");
        it.wait_for_file("waited");
        it.expect(1, "python");
    },
};

/// A thread forks a child and exits; then a thread other than the leader calls exec.
pub const THREADS: Shape = Shape {
    name: "threads",
    start: |it| {
        it.write(
            "threads.py",
            "import os, signal, threading\n\
             def become(): os.execv('server', ['server', '9000'])\n\
             def fork():\n    if os.fork() == 0: become()\n\
             forker = threading.Thread(target=fork); forker.start(); forker.join()\n\
             threading.Thread(target=become).start(); signal.pause()\n",
        );
        it.spawn("python3 threads.py");
        it.expect(2, "server");
    },
};

/// Two thousand short processes, all waited for.
pub const BUILD: Shape = Shape {
    name: "build",
    start: |it| {
        it.write("Makefile", "all: $(shell seq -f t%g 1000)\nt%:\n\t@/bin/true; :\n");
        it.run("make -j8");
        it.expect(1, "sleep");
    },
};
